"""One generation of a group. Its members never change."""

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
    node_id: str
    locality: str
    device: int
    task: int
    """Its node's number among the communicator's."""
    task_members: int
    is_local: bool
    """Its node is the caller's."""
    step: int
    address: str
    is_dial_only: bool


@dataclass(frozen=True)
class Link:
    carrier: str
    """shared memory, tls or plaintext."""
    path: str
    """direct, reversed or relayed."""
    detour: str
    """On the lower rank, why the paths before that one were not taken."""


@dataclass(frozen=True)
class Progress:
    epoch: int
    generation: int
    step: int
    """The most that any member had committed, plus this world's commits."""
    source: int
    """The lowest rank that came with the most."""
    is_copy_needed: bool
    is_behind: bool


@dataclass(frozen=True)
class Commit:
    step: int
    is_committed: bool
    objector: int | None
    """The lowest rank that voted against."""
    is_resize_due: bool
    """All should close this world, and ask for the next."""
    is_leaving: bool


def common_options(
    op_timeout: Duration | None, algorithm: str | None, reproducible: bool
) -> dict[str, object]:
    options: dict[str, object] = {"reproducible": int(bool(reproducible))}
    if op_timeout is not None:
        options["op_timeout"] = milliseconds("op_timeout", op_timeout, 1)
    return options if algorithm is None else options | {"algorithm": algorithm}


class Communicator(Calls[Buffer]):
    """Every member makes the same collectives in the same order, from one thread at a time. Any
    thread may send and receive meanwhile.

    A failure sticks to it: close it, and ask for another. An exception that leaves its `with` block
    fails the other members' calls, with the exception's words.
    """

    def __init__(
        self, node: _native.Node, handle: _native.Comm, siblings: "WeakSet[Communicator]"
    ) -> None:
        super().__init__(handle, CallbackThread())
        self._node = node
        self._siblings = siblings
        siblings.add(self)
        self.task_count = handle.describe()[2]
        """How many nodes its members are."""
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
        """It waits for no peer. A call that is still running fails, on every member."""
        self._handle.close()

    def abort(self, message: str = "") -> None:
        """Fails it on every member, but not the job. Any thread may call this."""
        self._handle.abort(printable(message))

    def set_op_timeout(self, timeout: Duration) -> None:
        """For the calls that this member starts from now on."""
        self._handle.set_op_timeout(milliseconds("timeout", timeout, 1))

    def member(self, rank: int) -> Member:
        return Member(*self._handle.member(rank)[0])

    def link(self, rank: int) -> Link | None:
        """How collectives reach that rank, once one has."""
        carrier, path, detour = self._handle.member(rank)[1]
        carriers, paths = ("shared memory", "tls", "plaintext"), ("direct", "reversed", "relayed")
        return Link(carriers[carrier - 1], paths[path - 1], detour) if path else None

    def allgather_bytes(self, data: Buffer) -> list[bytes]:
        """Every rank gets all ranks' bytes, whose lengths may differ."""
        return self._handle.gather_bytes(data)

    def send(self, data: Buffer, to: int, *, tag: int = 0, dtype: str | None = None) -> None:
        """It ends once the link has taken the data, which for a long one needs the receiver."""
        self.start.send(data, to, tag=tag, dtype=dtype).wait()

    def receive(
        self, out: Buffer, source: int | None = None, *, tag: int = 0, dtype: str | None = None
    ) -> int:
        """Takes the oldest message with that tag, from that rank or else any, and gives its sender.
        Its count and type must be those of `out`."""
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
        """Both at once, so that a permutation cannot block. A rank of None leaves that half out."""
        import numpy as np

        if to is not None and source is not None and np.may_share_memory(data, out):
            raise InvalidArgumentError("data and out overlap")
        requests = [] if to is None else [self.start.send(data, to, tag=tag, dtype=dtype)]
        if source is not None:
            requests.append(self.start.receive(out, source, tag=tag, dtype=dtype))
        wait_all(requests)
        return out

    def add_reduction(self, combine: Callable[[Any, Any], Any], dtype: Any) -> _native.Reduction:
        """Gives an `op` for elements of a NumPy type. `combine` takes two arrays of them and gives
        a third; it must be associative and commutative. All members add the same, in one order."""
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
        """Members that give the same colour get a new communicator, ranked by key and then as here.
        Those that give None get none."""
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
        """Waits until all members have described the same collective. `shape` is that of one block.
        Nobody needs to know the root: each says only whether it is."""
        return Instance(self, key, operation, shape, dtype, op, is_source)

    @property
    def progress(self) -> Progress:
        """Of a world: who has the newest state, and who needs it."""
        return Progress(*self._handle.progress())

    def sync_state(self, state: Buffer) -> None:
        """On a new world: gives every member the newest state. A failure leaves it as it was."""
        self._handle.sync_state(state)

    def commit(self, vote: bool = True) -> Commit:
        """Ends a step of the world. Apply the step only if this says that it is committed."""
        step, is_committed, objector, is_resize_due, is_leaving = self._handle.commit(vote)
        return Commit(
            step, is_committed, objector if objector >= 0 else None, is_resize_due, is_leaving
        )


def is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, RemovedError | GeneratorExit) or (
        isinstance(error, SystemExit) and not error.code
    )


def describe(error: BaseException) -> str:
    """If an error of Muster's led to this one, its words are added. By them the scheduler knows
    that this rank is a victim, and not the cause."""
    words = f"{type(error).__name__}: {error}".removesuffix(": ")
    cause, seen = error, {id(error)}
    while not isinstance(cause, MusterError):
        earlier = cause.__cause__ or cause.__context__
        if earlier is None or id(earlier) in seen:
            return words
        cause = earlier
        seen.add(id(cause))
    return words if str(cause) in words else f"{words:.120}, after {cause}"
