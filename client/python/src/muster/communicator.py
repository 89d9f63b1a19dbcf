"""A communicator is one generation of a group. Its members never change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Any
from weakref import WeakSet

from muster import _native
from muster._callbacks import CallbackThread
from muster._values import Duration, milliseconds, printable, whole
from muster.calls import Buffer, Calls, Starter, wait_all
from muster.errors import AbortedError, InvalidArgumentError, MusterError, RemovedError
from muster.instance import Instance


@dataclass(frozen=True)
class Member:
    """Describes one rank of a communicator. Communicator.member returns it."""

    node_id: str
    locality: str
    device: int
    task: int
    """The number of the member's node among the communicator's nodes."""
    task_members: int
    """How many members that node has."""
    is_local: bool
    """Whether the member's node is the caller's."""
    step: int
    address: str
    is_dial_only: bool


@dataclass(frozen=True)
class Link:
    """Describes the connection to another rank. Communicator.link returns it."""

    carrier: str
    """One of "shared memory", "tls" and "plaintext"."""
    path: str
    """One of "direct", "reversed" and "relayed"."""
    detour: str
    """On the lower of the two ranks, why the preferred paths were not taken."""


@dataclass(frozen=True)
class Progress:
    """Says which member of a world has the newest state, and whether any needs a copy."""

    epoch: int
    generation: int
    step: int
    """The highest step that any member had committed, plus this world's commits."""
    source: int
    """The lowest rank that joined with the highest step."""
    is_copy_needed: bool
    is_behind: bool


@dataclass(frozen=True)
class Commit:
    """The outcome of Communicator.commit."""

    step: int
    is_committed: bool
    objector: int | None
    """The lowest rank that voted against the step, or None."""
    is_resize_due: bool
    """Whether all members should close this world, and ask for the next."""
    is_leaving: bool


def common_options(
    op_timeout: Duration | None, algorithm: str | None, reproducible: bool
) -> dict[str, object]:
    """Converts the options that every way of forming a communicator takes."""
    options: dict[str, object] = {"reproducible": int(bool(reproducible))}
    if op_timeout is not None:
        options["op_timeout"] = milliseconds("op_timeout", op_timeout, 1)
    return options if algorithm is None else options | {"algorithm": algorithm}


class Communicator(Calls[Buffer]):
    """A fixed set of ranks that exchange data. Node.world, Node.group and `split` return one.

    Every member makes the same collectives in the same order, from one thread at a time. Any thread
    may send and receive meanwhile.

    Once a communicator has failed, it stays failed: close it, and ask for another. An exception
    that leaves its `with` block fails the other members' calls with the exception's message."""

    def __init__(
        self, node: _native.Node, handle: _native.Comm, siblings: "WeakSet[Communicator]"
    ) -> None:
        super().__init__(handle, CallbackThread())
        self._node = node
        self._siblings = siblings
        siblings.add(self)
        self.task_count = handle.describe()[2]
        """The number of nodes that the members belong to."""
        self.start = Starter(handle, self._callbacks)
        """The same calls without blocking: `request = world.start.allreduce(data)`."""

    def __repr__(self) -> str:
        return f"<muster.Communicator: rank {self.rank} of {self.size}>"

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._pass_on(error)
        self.close()

    def _pass_on(self, error: BaseException | None) -> None:
        if error is not None and not is_clean_exit(error) and not isinstance(error, AbortedError):
            self.abort(describe(error))

    def close(self) -> None:
        """Closes the communicator without waiting for any peer. A call that is still running fails,
        on every member."""
        self._handle.close()

    def abort(self, message: str = "") -> None:
        """Fails the communicator on every member with this message, but does not fail the job. Any
        thread may call this."""
        self._handle.abort(printable(message))

    def set_op_timeout(self, timeout: Duration) -> None:
        """Sets the timeout of the calls that this member starts from now on."""
        self._handle.set_op_timeout(milliseconds("timeout", timeout, 1))

    def member(self, rank: int) -> Member:
        """Returns a description of the member with that rank."""
        return Member(*self._handle.member(rank)[0])

    def link(self, rank: int) -> Link | None:
        """Returns how collectives reach that rank, or None if none has reached it yet."""
        carrier, path, detour = self._handle.member(rank)[1]
        carriers, paths = ("shared memory", "tls", "plaintext"), ("direct", "reversed", "relayed")
        return Link(carriers[carrier - 1], paths[path - 1], detour) if path else None

    def allgather_bytes(self, data: Buffer) -> list[bytes]:
        """Returns every rank's bytes, in order of rank. Their lengths may differ."""
        return self._handle.gather_bytes(data)

    def send(self, data: Buffer, to: int, *, tag: int = 0, dtype: str | None = None) -> None:
        """Sends the data to rank `to`. It returns once the link has taken the data, which for a
        long message means waiting for the receiver."""
        self.start.send(data, to, tag=tag, dtype=dtype).wait()

    def receive(
        self, out: Buffer, source: int | None = None, *, tag: int = 0, dtype: str | None = None
    ) -> int:
        """Receives the oldest message with that tag into `out`, from rank `source` or else from any
        rank, and returns the sender's rank. The message's count and type must be those of `out`."""
        request = self.start.receive(out, source, tag=tag, dtype=dtype)
        request.wait()
        assert request.source is not None
        return request.source

    def send_receive(
        self,
        data: Buffer,
        to: int | None,
        out: Buffer,
        source: int | None,
        *,
        tag: int = 0,
        dtype: str | None = None,
    ) -> Buffer:
        """Sends and receives at once, so that a permutation cannot deadlock, and returns `out`.

        A rank of None leaves that half out. It raises InvalidArgumentError if `data` and `out`
        overlap."""
        import numpy as np

        if to is not None and source is not None and np.may_share_memory(data, out):
            raise InvalidArgumentError("data and out overlap")
        requests = [] if to is None else [self.start.send(data, to, tag=tag, dtype=dtype)]
        if source is not None:
            requests.append(self.start.receive(out, source, tag=tag, dtype=dtype))
        wait_all(requests)
        return out

    def add_reduction(self, combine: Callable[[Any, Any], Any], dtype: Any) -> _native.Reduction:
        """Returns a new `op` that reduces elements of a NumPy type with a Python function.

        `combine` takes two arrays of such elements and returns a third; it must be associative and
        commutative. All members add the same reductions in the same order. A type that holds Python
        objects raises InvalidArgumentError."""
        import numpy as np

        element = np.dtype(dtype)
        if element.hasobject:
            raise InvalidArgumentError("dtype holds Python objects, which are never sent")

        def on_bytes(left: bytes, right: bytes) -> bytes:
            arrays = (np.frombuffer(bytearray(side), element) for side in (left, right))
            return np.asarray(combine(*arrays), element.base).tobytes()

        return self._handle.add_reduction(on_bytes, element.itemsize, np.empty(0, element.base))

    def split(
        self,
        colour: int | None,
        key: int = 0,
        *,
        op_timeout: Duration | None = None,
        algorithm: str | None = None,
        reproducible: bool = False,
    ) -> "Communicator | None":
        """Returns a new communicator of the members that give the same colour, ranked by key and
        then by their rank here. Every member must call it. Those whose colour is None get None."""
        handle = self._node.form(
            parent=self._handle,
            colour=-1 if colour is None else whole("colour", colour),
            order=whole("key", key, -(2**31)),
            **common_options(op_timeout, algorithm, reproducible),
        )
        return None if handle is None else Communicator(self._node, handle, self._siblings)

    def resolve(
        self,
        key: str,
        operation: str,
        shape: Sequence[int] = (),
        dtype: Any = "float32",
        *,
        op: str = "sum",
        is_source: bool = False,
    ) -> Instance:
        """Waits until all members have described the same collective under `key`, and returns an
        Instance that runs it.

        `shape` is that of one block. No member needs to know the root: each says only, by
        `is_source`, whether it is the root."""
        return Instance(self, key, operation, shape, dtype, op, is_source)

    def attach_nccl(self) -> _native.NcclAttachment:
        """Lets NCCL reach this communicator's members over Muster's links, for as long as the
        result is kept and not closed. Every member calls this before it starts NCCL. PyTorch's
        groups need no such call."""
        return self._handle.attach_nccl()

    @property
    def progress(self) -> Progress:
        """For a world, which member has the newest state, and whether any needs a copy of it."""
        return Progress(*self._handle.progress())

    def sync_state(self, state: Buffer) -> None:
        """On a new world, copies the newest state into every member's `state`. If it fails, the
        buffer stays as it was."""
        self._handle.sync_state(state)

    def commit(self, vote: bool = True) -> Commit:
        """Ends a step of the world with this member's vote, and returns the outcome. Apply the step
        only if the outcome says that it is committed."""
        step, is_committed, objector, is_resize_due, is_leaving = self._handle.commit(vote)
        return Commit(
            step, is_committed, objector if objector >= 0 else None, is_resize_due, is_leaving
        )


def is_clean_exit(error: BaseException) -> bool:
    """Returns whether the exception ends a block or the program without being a failure."""
    return isinstance(error, RemovedError | GeneratorExit) or (
        isinstance(error, SystemExit) and not error.code
    )


def describe(error: BaseException) -> str:
    """Returns the exception as a message for other nodes. If a MusterError led to it, that error's
    message is added, which tells the scheduler that this rank is a victim and not the cause."""
    words = f"{type(error).__name__}: {error}".removesuffix(": ")
    cause, seen = error, {id(error)}
    while not isinstance(cause, MusterError):
        earlier = cause.__cause__ or cause.__context__
        if earlier is None or id(earlier) in seen:
            return words
        cause = earlier
        seen.add(id(cause))
    return words if str(cause) in words else f"{words:.120}, after {cause}"
