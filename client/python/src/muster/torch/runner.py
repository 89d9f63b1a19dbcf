"""Running one group's calls on its communicator: staging tensors, timeouts, and the group's end."""

import contextlib
import datetime
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

import muster
from muster import calls
from muster._values import LONGEST_MS, milliseconds
from muster.communicator import is_clean_exit
from muster.torch import gpu, interrupts, sparse
from muster.torch.groups import Group
from muster.torch.tensors import dtype_of, flatten, lend, room_for, set_apart, unflatten
from muster.torch.work import Work

Tensors = Sequence[Tensor]
Counts = Sequence[Sequence[int] | None]

_UNSET_TIMEOUT = datetime.timedelta(milliseconds=-1)
_EXIT_GRACE_S = 2


class Runner:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._comm = group.communicator
        # A signal handler may make a call while the thread that it interrupted holds this.
        self._lock = threading.RLock()
        self._device: gpu.Device | None = None
        self._uncopied: list[Work] = []
        self.collectives_run = 0
        interrupts.listen()
        group.session.closers.append(self._close)

    def refuse(self, why: str) -> NoReturn:
        """A refused call still counts, so that the ranks' later calls stay paired."""
        with self._lock:
            self._comm._handle.skip()
        # NCCL does not count calls.
        if self._device is not None:
            self._comm.abort(why)
        raise muster.InvalidArgumentError(why)

    def _read_timeout_ms(self, options: Any) -> int:
        """Returns the call's timeout, or 0 for the group's."""
        if getattr(options, "config", None) is not None:
            self.refuse("a call on Muster takes no config; set the group's options with MUSTER_*")
        if options is None or (timeout := options.timeout) == _UNSET_TIMEOUT:
            return 0
        if timeout < datetime.timedelta(0):
            self.refuse(f"the timeout is {timeout.total_seconds()} s; it must not be negative")
        return milliseconds("timeout", timeout) or LONGEST_MS

    def run(
        self,
        operation: int,
        inputs: Tensors,
        outputs: Tensors,
        options: Any,
        op: Any = None,
        counts: Counts = (None, None),
    ) -> Work:
        """Each list travels as one buffer. The call is in place if they are the same list."""
        if inputs and outputs and inputs[0].dtype != outputs[0].dtype:
            self.refuse(f"the input is {inputs[0].dtype}, but the output {outputs[0].dtype}")
        timeout_ms, root = self._read_timeout_ms(options), getattr(options, "rootRank", 0)
        is_async = options is None or options.asyncOp
        self.collectives_run += 1
        if self._uncopied:
            self.copy_back(waits=not is_async)
        if operation in gpu.OPERATIONS and gpu.has(inputs[0]) and self._uses_device():
            return self._run_on_device(operation, inputs, outputs, op, root, timeout_ms)

        data = flatten(inputs) if inputs else None
        out = data if outputs is inputs else room_for(outputs) if outputs else None
        if data is not None and out is not None and outputs is not inputs:
            data = set_apart(operation, data, out, self._comm.rank)
        like = out if data is None else data
        buffers = lend(data), None if outputs is inputs else lend(out)
        dtype = None if like is None else dtype_of(like)
        mode = calls.STARTED if is_async else calls.INLINE
        with self._lock:
            handle = self._comm._handle.call(
                operation, *buffers, op, root, counts[0], counts[1], dtype, mode, timeout_ms
            )
            if handle is not None:
                self._group.session.last_requests[id(self)] = handle

        conclude = _copier(out, outputs) if outputs and out is not outputs[0] else None
        if operation == calls.BARRIER and self._uncopied:
            conclude = partial(self.copy_back, waits=False)
        work = Work(self._comm, self._request(handle), list(outputs or inputs), conclude)
        if not is_async:
            work.wait()
        elif conclude is not None and outputs:
            with self._lock:
                self._uncopied.append(work)
        return work

    def _request(self, handle: Any) -> muster.Request | None:
        return None if handle is None else muster.Request(handle, None, self._comm._callbacks)

    def _uses_device(self) -> bool:
        """Gloo lets one rank give a tensor on a GPU where another's is on the CPU. Only staging
        through the host allows that."""
        return self._group.backend_name != "gloo"

    def _run_on_device(
        self, operation: int, inputs: Tensors, outputs: Tensors, op: Any, root: int, timeout_ms: int
    ) -> Work:
        self._device = self._device or gpu.Device(self._comm, inputs[0].device)
        if why := gpu.find_fault(operation, inputs, outputs, self._comm.size):
            self.refuse(why)
        with self._lock:
            self._device.run(operation, inputs, outputs, op, root, timeout_ms)
        return Work(self._comm, None, list(outputs))

    def sum_sparse(self, tensor: Tensor, options: Any) -> None:
        timeout_ms = self._read_timeout_ms(options)
        with self._lock:
            # The timeout is for the wait until all ranks have come. The sum itself takes none.
            if timeout_ms:
                self.run(calls.BARRIER, (), (), options).wait()
            sparse.allreduce(self._comm, tensor)

    def copy_back(self, *, waits: bool) -> None:
        """A later call that has ended shows that earlier ones have, even without their wait."""
        for work in list(self._uncopied):
            if waits:
                with contextlib.suppress(muster.MusterError):
                    work.wait()
            if not work.is_completed():
                break
            with self._lock, contextlib.suppress(ValueError):
                self._uncopied.remove(work)

    def send(self, tensor: Tensor, rank: int, tag: int) -> Work:
        """Messages are bytes, as Gloo's are."""
        request = self._comm.start.send(lend(flatten([tensor])), rank, tag=tag)
        return Work(self._comm, request, [tensor], is_message=True)

    def receive(self, tensor: Tensor, rank: int | None, tag: int) -> Work:
        """A shorter message leaves the rest of the tensor as it was."""
        out = flatten([tensor])
        handle = self._comm._handle.start_message(calls.RECEIVE_UP_TO, lend(out), rank, tag, None)
        conclude = None if out is tensor else _copier(out, [tensor])
        return Work(self._comm, self._request(handle), [tensor], conclude, is_message=True)

    def _close(self, has_succeeded: bool) -> None:
        """Collectives that were started and never waited for still take part."""
        latest = self._group.session.last_requests.pop(id(self), None)
        if has_succeeded and latest is not None:
            with contextlib.suppress(muster.MusterError):
                latest.wait(None)
            self.copy_back(waits=False)
        self._comm.close()

    def shut_down(self) -> None:
        session = self._group.session
        if self._close not in session.closers:
            return
        session.closers.remove(self._close)
        error = sys.exc_info()[1]
        if error is None or is_clean_exit(error):
            self._close(has_succeeded=True)
            if self._group.ends_session:
                session.end(None)
            return
        # This is a `finally` or an `except` block, so the exception may or may not end the program.
        # If it does, the peers must get its message before they find the communicator closed.
        closing = threading.Timer(_EXIT_GRACE_S, self._close, [True])
        closing.daemon = True
        closing.start()
        if self._group.ends_session:
            session.leave_to_exit()


def _copier(flat: Tensor | None, tensors: Tensors) -> Callable[[], None]:
    """Returns the function that copies a call's result into its tensors. Any thread may run it, so
    on a GPU it uses the stream that the call was made on."""
    if not tensors[0].is_cuda:
        return partial(unflatten, flat, tensors)
    stream = torch.cuda.current_stream(tensors[0].device)

    def copy() -> None:
        with torch.cuda.stream(stream):
            unflatten(flat, tensors)

    return copy
