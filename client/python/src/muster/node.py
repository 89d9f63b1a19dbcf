"""Joining a job, and the node that represents this process in it."""

import atexit
import contextlib
import os
import struct
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakSet

from muster import _native
from muster._values import Duration, choice, milliseconds, printable, whole
from muster.communicator import Communicator, common_options, describe, is_clean_exit
from muster.errors import MusterError
from muster.events import Events
from muster.services import KeyValueStore, Routes

if TYPE_CHECKING:
    from muster.parameters import Parameters

_CHOICES = {
    "role": ("worker", "server"),
    "on_failure": ("abort", "wait", "shrink"),
    "order": ("locality", "id"),
    "transport": ("auto", "tls", "plaintext"),
    "cuda_implementation": ("staged", "nccl"),
}


@dataclass(frozen=True)
class Colleague:
    """Describes a node of the same job. Node.colleagues returns these."""

    node_id: str
    role: str
    """Either "worker" or "server"."""
    rank: int
    is_departing: bool
    """Whether a scale-in will take the node's rank when its world next forms."""


def _forming_options(join_timeout: Duration | None) -> dict[str, object]:
    if join_timeout is None:
        return {}
    return {"join_timeout": milliseconds("join_timeout", join_timeout, 1)}


class Node:
    """One member of a job, which muster.join returns. A thread of its own keeps it alive while
    Python is busy.

    Leaving its `with` block finishes and closes it. If an exception leaves the block, the node's
    communicators fail with the exception's message, and the node is lost with that as the cause.
    The same happens to a node that is still open when an exception ends the program."""

    id: str
    """The node's id in its job."""
    locality: str
    """The name of the node's host, or its MUSTER_LOCALITY."""
    job: str
    """The job's name, which is empty for a node without a scheduler."""

    def __init__(self, handle: _native.Node) -> None:
        self._handle = handle
        self._is_open = True
        self._pid = os.getpid()
        self._communicators: WeakSet[Communicator] = WeakSet()
        self._parameters: WeakSet[Parameters] = WeakSet()
        self.id, _, self.locality, _, self.job = handle.describe()
        self.kv = KeyValueStore(handle)
        """The job's KeyValueStore."""
        self.routes = Routes(handle)
        """The job's Routes."""
        self.events = Events(handle)
        """The node's queue of Events."""
        _nodes.add(self)

    @property
    def rank(self) -> int:
        """The node's rank within its role. Shrinking and scaling in may lower it."""
        return self._handle.describe()[1]

    def __repr__(self) -> str:
        return f"<muster.Node {self.id!r}>"

    def __enter__(self) -> "Node":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            if self._is_open and self._pid == os.getpid():
                if error is None or is_clean_exit(error):
                    self.finish()
                else:
                    self._fail_with(error)
        finally:
            self.close()

    def _fail_with(self, error: BaseException) -> None:
        for communicator in list(self._communicators):
            communicator._pass_on(error)
        # The program's own exception matters more than a scheduler that is away.
        with contextlib.suppress(MusterError):
            self.fail(describe(error))

    def finish(self) -> None:
        """Tells the scheduler that this node's work is done, and waits up to `finish_timeout` for
        the other nodes."""
        self._close_parameters()
        self._handle.finish()

    def close(self) -> None:
        """Closes the node, and ends the calls that other threads are waiting in. Unless the node
        has finished, the others see it as lost."""
        self._is_open = False
        try:
            self.events.listen(None)
            self._close_parameters()
        finally:
            self._handle.close()

    def _close_parameters(self) -> None:
        for parameters in list(self._parameters):
            parameters.close()

    def abort(self, message: str = "") -> None:
        """Fails the whole job, with the message as the cause."""
        self._handle.abort(printable(message))

    def fail(self, message: str = "") -> None:
        """Declares this node lost, with the message as the cause. The job's failure policy then
        applies."""
        self._handle.fail(printable(message))

    def world(
        self,
        *,
        join_timeout: Duration | None = None,
        op_timeout: Duration | None = None,
        algorithm: str | None = None,
        reproducible: bool = False,
    ) -> Communicator:
        """Waits until all ranks of this node's role have asked for the world, and returns their
        communicator. After a loss, call it again for a new one."""
        options = common_options(op_timeout, algorithm, reproducible)
        options |= _forming_options(join_timeout)
        return Communicator(self._handle, self._handle.form(**options), self._communicators)

    def group(
        self,
        key: str,
        size: int,
        *,
        rank: int | None = None,
        device: int | None = None,
        device_type: str | None = None,
        ring_order: Sequence[int] = (),
        links: Mapping[int, int] | None = None,
        join_timeout: Duration | None = None,
        op_timeout: Duration | None = None,
        algorithm: str | None = None,
        reproducible: bool = False,
    ) -> Communicator:
        """Waits for the first `size` members that name this key, and returns their communicator.
        Either all members choose their rank, or none does.

        A node may be a member once for each device, from a thread each. Its devices are ordered by
        `ring_order`, or else by `links`, which gives the strength of this device's link to each
        other device."""
        options = common_options(op_timeout, algorithm, reproducible)
        options |= _forming_options(join_timeout)
        for name, number in (("rank", rank), ("device", device)):
            options |= {} if number is None else {name: whole(name, number)}
        options |= {} if device_type is None else {"device_type": device_type}
        pairs = [number for pair in (links or {}).items() for number in pair]
        for name, numbers in (("ring_order", ring_order), ("links", pairs)):
            options[name] = struct.pack(f"{len(numbers)}i", *(whole(name, n) for n in numbers))
        handle = self._handle.form(key=key, size=whole("size", size, 1), **options)
        return Communicator(self._handle, handle, self._communicators)

    def barrier(self, name: str, size: int | None = None, timeout: Duration | None = None) -> None:
        """Waits until `size` nodes, or by default all of this role, have reached the barrier of
        that name. It goes through the scheduler, so it needs no communicator."""
        self._handle.barrier(
            name,
            0 if size is None else whole("size", size, 1),
            0 if timeout is None else milliseconds("timeout", timeout, 1),
        )

    def colleagues(self) -> list[Colleague]:
        """Returns the nodes that hold a rank and have not finished, including this one, with the
        workers first."""
        return [
            Colleague(node_id, _CHOICES["role"][role - 1], rank, is_departing)
            for node_id, role, rank, is_departing in self._handle.colleagues()
        ]

    def log(self, line: str) -> None:
        """Adds a line to what `muster logs` shows."""
        self._handle.log(printable(line))

    def set_step(self, step: int) -> None:
        """Records which step this node's state is at, as after loading a checkpoint."""
        self._handle.set_step(step)

    def request_leave(self) -> None:
        """Asks to give up this node's rank at the next commit, so that no other rank's call fails.
        A signal handler may call this."""
        self._handle.request_leave()


_nodes: WeakSet[Node] = WeakSet()


def uncaught_exception() -> BaseException | None:
    """Returns, for an exit handler, the exception that is ending the program. Python does not keep
    SystemExit, and at its prompt an exception ends nothing."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


@atexit.register
def _report_uncaught_exception() -> None:
    if (error := uncaught_exception()) is not None:
        for node in list(_nodes):
            if node._is_open and node._pid == os.getpid():
                node._fail_with(error)


def _convert(name: str, value: Any) -> object:
    if name in _CHOICES:
        return choice(name, value, _CHOICES[name])
    if name.endswith(("_timeout", "_time")):
        return milliseconds(name, value, name not in ("settle_time", "finish_timeout"))
    if name in ("rank", "servers", "workers", "min_workers", "stripes", "link_threads"):
        return whole(name, value, name in ("workers", "min_workers", "stripes"))
    if name in ("insecure", "dial_only"):
        return int(bool(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def join(
    scheduler: str | None = None,
    *,
    tls_dir: str | os.PathLike[str] | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    tls_server_name: str | None = None,
    insecure: bool = False,
    job: str | None = None,
    run_id: str | None = None,
    role: Literal["worker", "server"] | None = None,
    node_id: str | None = None,
    rank: int | None = None,
    workers: int | None = None,
    servers: int | None = None,
    on_failure: Literal["abort", "wait", "shrink"] | None = None,
    min_workers: int | None = None,
    settle_time: Duration | None = None,
    order: Literal["locality", "id"] | None = None,
    transport: Literal["auto", "tls", "plaintext"] | None = None,
    node_timeout: Duration | None = None,
    join_timeout: Duration | None = None,
    op_timeout: Duration | None = None,
    scheduler_timeout: Duration | None = None,
    finish_timeout: Duration | None = None,
    listen: str | None = None,
    advertise: str | None = None,
    interface: str | None = None,
    dial_only: bool = False,
    locality: str | None = None,
    stripes: int | None = None,
    link_threads: int | None = None,
    cuda_implementation: Literal["staged", "nccl"] | None = None,
    nccl_path: str | os.PathLike[str] | None = None,
) -> Node:
    """Registers with the scheduler, waits until the node has a rank, and returns the Node.

    A setting that is left out comes from the variable of the same name, such as MUSTER_TLS_DIR; so
    under `muster run` nothing is needed. Without a scheduler, the node is rank 0 of 1.

    It raises InvalidArgumentError for a bad setting, and another MusterError if the node cannot
    join."""
    given = {name: value for name, value in locals().items() if value is not None}
    return Node(_native.join(**{name: _convert(name, value) for name, value in given.items()}))
