"""Collectives and messages, in their blocking and non-blocking forms.

They take NumPy arrays and any other buffer. One that is strided is copied, and written back when
the call has ended; one that is read-only where it would be written is refused. `dtype` takes the
bytes for another type, as in dtype="bf16". An `out` that is left out is the data itself where the
two have one size, and otherwise a new array.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Literal, TypeVar

from muster import _native
from muster._callbacks import CallbackThread
from muster._values import Duration, as_array, milliseconds
from muster.errors import DeadlineError, InvalidArgumentError, MusterError

Buffer = Any
Op = Literal["sum", "prod", "min", "max", "and", "or", "xor", "avg"] | _native.Reduction
Counts = Sequence[int]
"""One count of elements for each rank."""

Result = TypeVar("Result")

ALLREDUCE, ALLGATHER, BROADCAST, BARRIER, REDUCE, REDUCE_SCATTER = range(1, 7)
REDUCE_SCATTERV, ALLGATHERV, GATHER, SCATTER, ALLTOALL, ALLTOALLV = range(7, 13)

# How the native module runs a collective, and which kinds of message it starts.
BLOCKING, STARTED, INLINE = range(3)
RECEIVE, SEND, RECEIVE_UP_TO = range(3)


class Request:
    """A call that runs while the program goes on. Its buffers are in use until it has ended."""

    __slots__ = ("_callbacks", "_handle", "_result", "source")

    def __init__(self, handle: _native.Request, result: Buffer, callbacks: CallbackThread) -> None:
        self._handle = handle
        self._callbacks = callbacks
        self._result = result
        self.source: int | None = None
        """The rank at the other end of a message, once `wait` has returned; otherwise None."""

    def done(self) -> bool:
        """Returns whether the call has ended, in success or failure. It does not block."""
        return self._handle.test()

    def wait(self, timeout: Duration | None = None) -> Buffer:
        """Waits for the call, and returns or raises what the blocking call would.

        If `timeout` passes first, it raises DeadlineError and the call goes on. Any thread may
        wait, and may do so more than once."""
        seconds = None if timeout is None else milliseconds("timeout", timeout) / 1000
        source = self._handle.wait(seconds)
        if source is None:
            raise DeadlineError(f"the call has not ended in {seconds} s, and goes on")
        self.source = source if source >= 0 else None
        return self._result

    def add_done_callback(self, callback: Callable[["Request"], object]) -> None:
        """Calls `callback(request)` once the call has ended, in success or failure.

        A communicator's callbacks run one at a time on a thread of its own, and those of
        collectives run in the collectives' order. A callback may start other calls, and wait for
        them."""

        def run() -> None:
            with contextlib.suppress(MusterError):
                self.wait()
            callback(self)

        self._callbacks.add(self._handle, run)


def wait_all(requests: Iterable[Request]) -> list[Buffer]:
    """Waits for all the requests, and returns their results in order. If any failed, it raises the
    first failure once all have ended."""
    results, failures = [], []
    for request in requests:
        try:
            results.append(request.wait())
        except Exception as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return results


class Calls(Generic[Result]):
    """The collectives. On a Communicator each blocks and returns its output; on
    `Communicator.start` each returns a Request for that output.

    They raise InvalidArgumentError for a buffer of the wrong size or type, MismatchError if the
    ranks disagree on a call, and AbortedError if the communicator has failed."""

    rank: int
    """The caller's rank in the communicator."""
    size: int
    """The number of members."""
    _mode = BLOCKING

    def __init__(self, handle: _native.Comm, callbacks: CallbackThread) -> None:
        self._handle = handle
        self._callbacks = callbacks
        self.rank, self.size, _ = handle.describe()

    def _call(
        self,
        operation: int,
        data: Buffer,
        out: Buffer,
        op: Op | None = None,
        root: int = 0,
        counts: Counts | None = None,
        out_counts: Counts | None = None,
        dtype: str | None = None,
    ) -> Result:
        handle = self._handle.call(
            operation, data, out, op, root, counts, out_counts, dtype, self._mode, 0
        )
        result = data if out is None else out
        outcome: Any = result if handle is None else Request(handle, result, self._callbacks)
        return outcome  # type: ignore[no-any-return]

    def _allocate(self, data: Buffer, counts: Iterable[int] | None = None, *, splits: bool) -> Any:
        """Returns a new array of the type of `data`. It has the sum of `counts` if those are given,
        one rank's block if the call `splits` the data, and otherwise a block for every rank."""
        import numpy as np

        try:
            like = as_array(data)
            shape = like.shape
            if counts is not None:
                shape = (sum(counts),)
            elif not splits:
                shape = (self.size, *shape)
            elif shape and shape[0] % self.size == 0:
                shape = shape[1:] if shape[0] == self.size else (shape[0] // self.size, *shape[1:])
            else:
                shape = (like.size // self.size,)
            return np.empty(shape, like.dtype)
        except (TypeError, ValueError, MemoryError) as error:
            self._handle.skip()
            raise InvalidArgumentError(f"no out can be made from data: {error}") from error

    def allreduce(
        self, data: Buffer, out: Buffer = None, *, op: Op = "sum", dtype: str | None = None
    ) -> Result:
        """Reduces all ranks' data with `op`, and returns the result, which is the same bytes on
        every rank. Without `out`, the result replaces the data."""
        return self._call(ALLREDUCE, data, out, op, 0, None, None, dtype)

    def reduce(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        op: Op = "sum",
        root: int = 0,
        dtype: str | None = None,
    ) -> Result:
        """Reduces all ranks' data with `op` into the root's `out`, or without one into its data,
        and returns that buffer. The other ranks' buffers stay as they are."""
        return self._call(REDUCE, data, out, op, root, dtype=dtype)

    def reduce_scatter(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        op: Op = "sum",
        counts: Counts | None = None,
        dtype: str | None = None,
    ) -> Result:
        """Reduces all ranks' data with `op`, and returns this rank's block of the result. The
        blocks are equal, or have the sizes in `counts`, which must be the same on all ranks."""
        if out is None:
            own = None if counts is None else counts[self.rank : self.rank + 1]
            out = self._allocate(data, own, splits=True)
        operation = REDUCE_SCATTER if counts is None else REDUCE_SCATTERV
        return self._call(operation, data, out, op, counts=counts, dtype=dtype)

    def allgather(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        counts: Counts | None = None,
        dtype: str | None = None,
    ) -> Result:
        """Returns all ranks' data on every rank: stacked along a new first axis, or with `counts`
        joined end to end."""
        if out is None:
            out = self._allocate(data, counts, splits=False)
        operation = ALLGATHER if counts is None else ALLGATHERV
        return self._call(operation, data, out, out_counts=counts, dtype=dtype)

    def gather(
        self, data: Buffer, out: Buffer = None, *, root: int = 0, dtype: str | None = None
    ) -> Result:
        """Returns all ranks' data on the root, stacked along a new first axis. The other ranks need
        no `out`."""
        if out is None and self.rank == root:
            out = self._allocate(data, splits=False)
        return self._call(GATHER, data, out, root=root, dtype=dtype)

    def scatter(
        self, data: Buffer, out: Buffer, *, root: int = 0, dtype: str | None = None
    ) -> Result:
        """Copies each rank's block of the root's data into that rank's `out`, and returns `out`. On
        the other ranks, `data` may be None."""
        return self._call(SCATTER, data, out, root=root, dtype=dtype)

    def alltoall(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        counts: Counts | None = None,
        out_counts: Counts | None = None,
        dtype: str | None = None,
    ) -> Result:
        """Sends block r of the data to rank r, receives block r of the output from it, and returns
        the output.

        The blocks are equal, or have the sizes in `counts` going out and in `out_counts` coming in.
        If only one list is given, it stands for both."""
        if counts is None and out_counts is None:
            return self._call(ALLTOALL, data, out, dtype=dtype)
        if out is None and out_counts is not None:
            out = self._allocate(data, out_counts, splits=False)
        leaving = out_counts if counts is None else counts
        arriving = counts if out_counts is None else out_counts
        return self._call(ALLTOALLV, data, out, None, 0, leaving, arriving, dtype)

    def broadcast(self, data: Buffer, *, root: int = 0, dtype: str | None = None) -> Result:
        """Copies the root's data into every other rank's `data`, and returns `data`."""
        return self._call(BROADCAST, data, None, root=root, dtype=dtype)

    def barrier(self) -> Result:
        """Completes once every rank has called it."""
        return self._call(BARRIER, None, None)


class Starter(Calls[Request]):
    """The non-blocking calls of a communicator, each of which returns a Request. Collectives run in
    the order in which they were started. Messages all advance together."""

    _mode = STARTED

    def send(self, data: Buffer, to: int, *, tag: int = 0, dtype: str | None = None) -> Request:
        """Starts sending the data to rank `to`, and returns its Request."""
        return Request(
            self._handle.start_message(SEND, data, to, tag, dtype), None, self._callbacks
        )

    def receive(
        self, out: Buffer, source: int | None = None, *, tag: int = 0, dtype: str | None = None
    ) -> Request:
        """Starts receiving a message into `out`, from rank `source` or else from any rank, and
        returns its Request."""
        handle = self._handle.start_message(RECEIVE, out, source, tag, dtype)
        return Request(handle, out, self._callbacks)
