"""The backend: a process group on a communicator."""

import contextlib
import datetime
import hashlib
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

import muster
from muster import calls
from muster.communicator import describe, is_clean_exit
from muster.torch import gpu, interrupts, session, sparse
from muster.torch.completer import Completer
from muster.torch.tensors import (
    COMPLEX_DTYPES,
    DTYPES,
    dtype_of,
    flatten,
    lend,
    parts_of,
    room_for,
    unflatten,
)
from muster.torch.work import Work

_WORDS = {"SUM": "sum", "PRODUCT": "prod", "MIN": "min", "MAX": "max", "AVG": "avg"}
_WORDS |= {"BAND": "and", "BOR": "or", "BXOR": "xor"}
_OPS: dict[Any, Any] = {getattr(dist.ReduceOp, name): word for name, word in _WORDS.items()}

Tensors = Sequence[Tensor]


def _with_short_forms(method: Callable[..., Work]) -> Callable[..., Work]:
    """PyTorch turns those, such as broadcast(tensor, root), into the form with options."""
    stock = getattr(dist.ProcessGroup, method.__name__)

    @wraps(method)
    def dispatch(group: "ProcessGroup", *arguments: Any, **keywords: Any) -> Work:
        is_full = arguments and (arguments[-1] is None or hasattr(arguments[-1], "timeout"))
        return (method if is_full else stock)(group, *arguments, **keywords)

    return dispatch


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """`communicator` is the one that it runs on."""

    def __init__(self, node: muster.Node, comm: muster.Communicator, *, is_default: bool) -> None:
        super().__init__(comm.rank, comm.size)
        self.communicator = comm
        self._node = node
        self._is_default = is_default
        self._name = self._description = ""
        self._lock = threading.Lock()
        self._completer = Completer(comm)
        self._latest: Any = None
        self._has_used_gpu = False
        self._uncopied: list[Work] = []
        interrupts.watch(self._completer)
        session.close_first(self._close)

    def _refuse(self, why: str) -> NoReturn:
        with self._lock:
            self.communicator._handle.skip()
        # NCCL would pair this rank's next call with the one that the others made.
        if self._has_used_gpu:
            self.communicator.abort(why)
        raise muster.InvalidArgumentError(why)

    def _check(self, tensors: Tensors, count: int | None = None) -> Tensors:
        if len(tensors) != (count or max(len(tensors), 1)):
            self._refuse(f"there are {len(tensors)} tensors in a list that needs {count or 'some'}")
        if why := _find_fault(tensors):
            self._refuse(why)
        return tensors

    def _op(self, options: Any, tensor: Tensor) -> Any:
        op = "sum" if options is None else _OPS.get(options.reduceOp.op)
        dtype = tensor.dtype
        if dtype == torch.bool and op == "sum":
            return "or"
        if op is None or (dtype == torch.bool and op == "avg"):
            self._refuse(f"{options.reduceOp.op} is not supported on {dtype}")
        if dtype not in DTYPES and not (dtype in COMPLEX_DTYPES and op in ("sum", "avg")):
            self._refuse(f"{dtype} has no {op}")
        return op

    def _run(
        self,
        operation: int,
        inputs: Tensors,
        outputs: Tensors,
        options: Any,
        op: Any = None,
        counts: Sequence[Sequence[int] | None] = (None, None),
    ) -> Work:
        """Each list travels as one buffer. It is in place if they are the same list."""
        if inputs and outputs and inputs[0].dtype != outputs[0].dtype:
            self._refuse(f"the input is {inputs[0].dtype}, but the output {outputs[0].dtype}")
        is_on_gpu = any(gpu.has(tensors[0]) for tensors in (inputs, outputs) if tensors)
        is_async = getattr(options, "asyncOp", True) and not is_on_gpu
        if self._uncopied:
            self._copy_back(waits=not is_async)
        if is_on_gpu and operation in gpu.OPERATIONS:
            return self._run_on_gpu(operation, inputs, outputs, op, getattr(options, "rootRank", 0))
        data = flatten(inputs) if inputs else None
        out = data if outputs is inputs else room_for(outputs) if outputs else None
        like = out if data is None else data
        with self._lock:
            handle = self.communicator._handle.call(
                operation,
                lend(data),
                None if outputs is inputs else lend(out),
                op,
                getattr(options, "rootRank", 0),
                counts[0],
                counts[1],
                None if like is None else dtype_of(like),
                # The quicker, blocking form would keep other threads from sending meanwhile.
                is_async or threading.active_count() > 1,
            )
            self._latest = handle
        conclude = partial(unflatten, out, outputs) if outputs and out is not outputs[0] else None
        if operation == calls.BARRIER and self._uncopied:
            conclude = partial(self._copy_back, waits=False)
        request = None if handle is None else muster.Request(handle, None)
        work = Work(request, list(outputs or inputs), conclude, self._completer.add_collective)
        if not is_async:
            work.wait()
        elif conclude is not None and outputs:
            with self._lock:
                self._uncopied.append(work)
        return work

    def _run_on_gpu(
        self, operation: int, inputs: Tensors, outputs: Tensors, op: Any, root: int
    ) -> Work:
        self._has_used_gpu = True
        if why := gpu.find_fault(operation, inputs, outputs, self.communicator.size):
            self._refuse(why)
        with self._lock:
            gpu.run(self.communicator, operation, inputs, outputs, op, root)
        return Work(None, list(outputs))

    def _copy_back(self, *, waits: bool) -> None:
        """A later call that has ended shows that earlier ones have, even without their wait."""
        for work in list(self._uncopied):
            if waits:
                with contextlib.suppress(muster.MusterError):
                    work.wait()
            if not work.is_completed():
                break
            with self._lock, contextlib.suppress(ValueError):
                self._uncopied.remove(work)

    def _run_each(self, method: Callable[..., Work], *lists: Sequence[Any], options: Any) -> Work:
        if len({len(items) for items in lists}) > 1:
            self._refuse("the lists of inputs and outputs differ in length")
        works = [method(*arguments, options) for arguments in zip(*lists, strict=True)]

        def conclude() -> None:
            for work in works:
                work.wait()

        tensors = [tensor for work in works for tensor in work._tensors]
        last = works[-1]._request if works else None
        return Work(last, tensors, conclude, self._completer.add_collective)

    @_with_short_forms
    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        if len(tensors) == 1 and tensors[0].is_sparse and tensors[0].is_cpu:
            if self._op(opts, tensors[0]) != "sum":
                self._refuse("sparse tensors can only be summed")
            with self._lock:
                sparse.allreduce(self.communicator, tensors[0])
            return Work(None, list(tensors))
        op = self._op(opts, self._check(tensors, 1)[0])
        return self._run(calls.ALLREDUCE, tensors, tensors, opts, op)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        op = self._op(opts, self._check(tensors)[0])
        return self._run(calls.ALLREDUCE, tensors, tensors, opts, op)

    @_with_short_forms
    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        op = self._op(opts, self._check(tensors, 1)[0])
        return self._run(calls.REDUCE, tensors, tensors, opts, op)

    @_with_short_forms
    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._run(calls.BROADCAST, self._check(tensors, 1), tensors, opts)

    def barrier(self, opts: Any = None) -> Work:
        return self._run(calls.BARRIER, (), (), opts)

    def _blocks(self, lists: Sequence[Tensors]) -> Tensors:
        return self._check(lists[0] if len(lists) == 1 else (), self.communicator.size)

    @_with_short_forms
    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        blocks = self._blocks(outputs)
        counts = _count(blocks)
        operation = calls.ALLGATHER if len(set(counts)) == 1 else calls.ALLGATHERV
        return self._run(operation, self._check(inputs, 1), blocks, opts, None, (None, counts))

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._run(calls.ALLGATHER, self._check([input]), self._check([output]), opts)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        """There is a list of outputs for each rank."""
        columns = [[column] for column in zip(*outputs, strict=True)]
        return self._run_each(self.allgather, columns, [[item] for item in inputs], options=opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return self._run_each(self.all_gather_single, outputs, inputs, options=opts)

    def _blocks_if_root(self, lists: Sequence[Tensors], options: Any, like: Tensor) -> Tensors:
        if getattr(options, "rootRank", 0) != self.communicator.rank:
            return ()
        blocks = self._blocks(lists)
        if any(block.numel() != like.numel() for block in blocks):
            self._refuse(f"the root's tensors must all have {like.numel()} elements")
        return blocks

    @_with_short_forms
    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        blocks = self._blocks_if_root(outputs, opts, self._check(inputs, 1)[0])
        return self._run(calls.GATHER, inputs, blocks, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        is_root = getattr(opts, "rootRank", 0) == self.communicator.rank
        outputs = self._check([output]) if is_root else ()
        return self._run(calls.GATHER, self._check([input]), outputs, opts)

    @_with_short_forms
    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        blocks = self._blocks_if_root(inputs, opts, self._check(outputs, 1)[0])
        return self._run(calls.SCATTER, blocks, outputs, opts)

    @_with_short_forms
    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        blocks = self._blocks(inputs)
        counts = _count(blocks)
        operation = calls.REDUCE_SCATTER if len(set(counts)) == 1 else calls.REDUCE_SCATTERV
        op = self._op(opts, self._check(outputs, 1)[0])
        return self._run(operation, blocks, outputs, opts, op, (counts, None))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        inputs, outputs = self._check([input]), self._check([output])
        return self._run(calls.REDUCE_SCATTER, inputs, outputs, opts, self._op(opts, input))

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return self._run_each(self.reduce_scatter_single, outputs, inputs, options=opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        counts = [_count(self._blocks([blocks])) for blocks in (inputs, outputs)]
        return self._run(calls.ALLTOALLV, inputs, outputs, opts, None, counts)

    def _count_rows(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        size = self.communicator.size
        if tensor.dim() == 0 or (not rows and len(tensor) % size != 0):
            self._refuse(
                f"{size} ranks cannot share the rows of shape {tuple(tensor.shape)} evenly"
            )
        row = tensor.shape[1:].numel() * parts_of(tensor)
        return [count * row for count in rows or [len(tensor) // size] * size]

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: Sequence[int],
        input_rows: Sequence[int],
        opts: Any = None,
    ) -> Work:
        inputs, outputs = self._check([input]), self._check([output])
        counts = self._count_rows(input, input_rows), self._count_rows(output, output_rows)
        return self._run(calls.ALLTOALLV, inputs, outputs, opts, None, counts)

    # Earlier releases of PyTorch use these names.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: Tensors, rank: int, tag: int) -> Work:
        data = flatten(_one_message(tensors))
        with self._lock:
            request = self.communicator.start.send(lend(data), rank, tag=tag, dtype=dtype_of(data))
        return Work(request, list(tensors), None, self._completer.add_message)

    def recv(self, tensors: Tensors, rank: int | None, tag: int) -> Work:
        out = room_for(_one_message(tensors))
        with self._lock:
            request = self.communicator.start.receive(lend(out), rank, tag=tag, dtype=dtype_of(out))
        conclude = partial(unflatten, out, tensors)
        return Work(request, list(tensors), conclude, self._completer.add_message)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    recvAnysource = recv_anysource

    def monitored_barrier(self, timeout: datetime.timedelta, wait_all_ranks: bool = False) -> None:
        """The error names all who are late."""
        size = None if self._is_default else self.communicator.size
        self._node.barrier(f"torch/{self._name}", size, timeout)

    def abort(self) -> None:
        self.communicator.abort("its process group was aborted")

    def _close(self, has_succeeded: bool) -> None:
        """Collectives that were started and never waited for still take part."""
        if has_succeeded and self._latest is not None:
            with contextlib.suppress(muster.MusterError):
                self._latest.wait(None)
            self._copy_back(waits=False)
        self.communicator.close()
        self._completer.close()

    def shutdown(self) -> None:
        # As in `finally: dist.destroy_process_group()`.
        error = sys.exc_info()[1]
        has_succeeded = error is None or is_clean_exit(error)
        if error is not None and not has_succeeded:
            self.communicator.abort(describe(error))
        session.forget(self._close)
        self._close(has_succeeded)
        if self._is_default:
            session.end(None if has_succeeded else error)

    def getBackendName(self) -> str:
        return "muster"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _get_backend(self, device: Any) -> "ProcessGroup":
        return self

    @property
    def _device_types(self) -> list[Any]:
        """While it sets a group up, PyTorch takes any to mean a C++ backend to attach to."""
        return [torch.device("cpu")] if self in dist.distributed_c10d._world.pg_map else []

    def __repr__(self) -> str:
        return f"<muster.torch.ProcessGroup: rank {self.rank()} of {self.size()}>"


def _find_fault(tensors: Tensors) -> str | None:
    for tensor in tensors:
        is_reachable = tensor.is_cpu or tensor.is_cuda
        if not is_reachable or tensor.layout != torch.strided or tensor.is_quantized:
            found = f"{tensor.dtype} on {tensor.device}, {tensor.layout}"
            return f"a tensor is {found}; Muster takes dense ones on the CPU or on CUDA"
        if tensor.dtype != tensors[0].dtype:
            return f"one list has both {tensors[0].dtype} and {tensor.dtype}"
    return None


def _one_message(tensors: Tensors) -> Tensors:
    if why := _find_fault(tensors) if len(tensors) == 1 else "a message is one tensor":
        raise muster.InvalidArgumentError(why)
    return tensors


def _count(tensors: Tensors) -> list[int]:
    return [tensor.numel() * parts_of(tensor) for tensor in tensors]


def create(options: Any, _: Any) -> ProcessGroup:
    """What PyTorch calls on each member of a new group."""
    ranks, rank, size = options.global_ranks_in_group, options.group_rank, options.group_size
    if ranks and not session.has_node() and size != dist.get_world_size():
        raise muster.InvalidArgumentError(
            'a subgroup on Muster needs the default group to have met there: use "muster://"'
        )
    node = session.node(rank=dist.get_rank() if ranks else rank, workers=size)
    timeout = None if options.timeout == dist.default_pg_timeout else options.timeout
    if ranks:
        key = hashlib.sha256(repr(list(ranks)).encode()).hexdigest()[:8]
        comm = node.group(f"{options.group_id}-{key}", size, rank=rank, op_timeout=timeout)
    else:
        comm = node.world(op_timeout=timeout)
    if (comm.rank, comm.size) != (rank, size):
        comm.close()
        raise muster.MismatchError(
            f"PyTorch has rank {rank} of {size}, but the job gave {comm.rank} of {comm.size}"
        )
    return ProcessGroup(node, comm, is_default=not ranks)
