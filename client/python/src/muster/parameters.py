"""A worker's client of the parameter server: dense tensors and embedding tables of float32, which
the job's `musterd server` processes hold and optimise.

```python
with muster.join() as node, Parameters(node) as parameters:
    parameters.init_dense("w", initial, SGD(0.1))
    for batch in batches:
        parameters.push({"w": gradient(parameters.pull()["w"], batch)})
```
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from muster._values import (
    Duration,
    by_name,
    choice,
    contiguous,
    milliseconds,
    real,
    text,
    whole,
)
from muster.errors import InvalidArgumentError, NotFoundError, StepsLostError
from muster.node import Node
from muster.optimizers import FTRL, SGD, Adam, LazyAdam, Optimizer, to_c

__all__ = ["FTRL", "SGD", "Adam", "Gradient", "LazyAdam", "Optimizer", "Parameters", "Status"]

Floats = NDArray[np.float32]
Gradient = NDArray[Any] | tuple[ArrayLike, NDArray[Any]]
"""An array for a dense tensor, or for a table a tuple of ids and their rows. The rows of a repeated
id are summed."""

_Form = TypeVar("_Form")
_MOST = 2**64 - 1


@dataclass(frozen=True)
class Status:
    """A worker's progress on the parameter servers. Parameters.status returns it."""

    step: int
    """How many steps this worker has completed. One that joins late starts above 0."""
    servers: int
    contributors: int
    """How many workers contributed to the step of the last push: the fewest that any server
    counted."""
    was_counted: bool
    """Whether every server counted the last push."""
    losses: int
    """How often this worker has heard that a restarted server lost steps."""
    lost_steps: range
    """The steps that were lost the last time. Steps count from 1. The range is empty if the loss
    names no step."""


def _ids(name: str, ids: ArrayLike) -> NDArray[np.uint64]:
    what = f'the ids for "{name}"'
    try:
        array = np.asarray(ids)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{what} are no array: {error}") from None
    if array.size == 0:
        return np.empty(array.shape, np.uint64)
    if array.dtype.kind == "f" and not isinstance(ids, np.ndarray):
        # NumPy makes floats of a list whose integers lie on both sides of 2^63.
        exact = np.asarray(ids, object)
        if all(isinstance(one, int | np.integer) and one >= 0 for one in exact.flat):
            array = exact.astype(np.uint64)
    if array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{what} have dtype {array.dtype}; expected integers")
    if array.dtype.kind == "i" and array.min() < 0:
        raise InvalidArgumentError(f"{what} include {array.min()}; expected 0 or more")
    wide = array.view(np.uint64) if array.dtype == np.int64 else array.astype(np.uint64, copy=False)
    checked: NDArray[np.uint64] = contiguous(what, wide)
    return checked


def _output(what: str, out: Floats | None, shape: tuple[int, ...]) -> Floats:
    if out is None:
        return np.empty(shape, np.float32)
    contiguous(what, out, np.float32, shape)
    if not (out.flags.aligned and out.flags.writeable):
        raise InvalidArgumentError(f"{what} is unaligned or read-only, but the call writes to it")
    return out


def _find(name: str, forms: Mapping[str, _Form], kind: str, call: str) -> _Form:
    if text("name", name) not in forms:
        raise NotFoundError(f'this worker knows no {kind} "{name}"; every worker calls {call}')
    return forms[name]


class Parameters:
    """A worker's connection to every server of the node's job. Every call waits out servers that
    restart or scale, and takes effect once. It takes one call at a time, and closes with its node.

    Synchronously, a step is the mean of one push from each worker. Asynchronously, each push is
    applied as it comes, and a worker may lead the slowest by `staleness` pushes. Others wait for a
    living worker for `step_timeout`, 5 minutes; a call waits for servers for `timeout`, 10 minutes.

    If a server's restart took the weights back, the next call raises StepsLostError, once. With
    `on_lost_steps="warn"`, it gives a RuntimeWarning instead, and goes on from those weights.
    """

    def __init__(
        self,
        node: Node,
        *,
        mode: Literal["synchronous", "asynchronous"] = "synchronous",
        staleness: int = 0,
        step_timeout: Duration | None = None,
        timeout: Duration | None = None,
        on_lost_steps: Literal["raise", "warn"] = "raise",
    ) -> None:
        if not isinstance(node, Node):
            raise InvalidArgumentError(f"node is {node!r:.80}; expected what muster.join gives")
        choice("on_lost_steps", on_lost_steps, ("raise", "warn"))
        self._warns = on_lost_steps == "warn"
        self._handle = node._handle.open_parameters(
            choice("mode", mode, ("synchronous", "asynchronous")),
            whole("staleness", staleness),
            0 if step_timeout is None else milliseconds("step_timeout", step_timeout, 1),
            0 if timeout is None else milliseconds("timeout", timeout, 1),
        )
        node._parameters.add(self)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._widths: dict[str, int] = {}

    def __enter__(self) -> "Parameters":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the client, so that no step waits for this worker afterwards. It ends a call that
        another thread is waiting in."""
        self._handle.close()

    def init_dense(self, name: str, initial: Floats, optimizer: Optimizer) -> None:
        """Declares a dense tensor. Every worker calls this before it uses the name, and the first
        caller's values are kept.

        It raises AlreadyExistsError if the size or the optimiser differs from the first
        caller's."""
        values = contiguous(f'tensor "{text("name", name)}"', initial, np.float32)
        self._call(self._handle.init_dense, name, values, to_c(optimizer))
        self._shapes[name] = values.shape

    def init_table(
        self,
        name: str,
        width: int,
        optimizer: Optimizer,
        *,
        rows: int | None = None,
        seed: int = 0,
        init_scale: float = 0,
    ) -> None:
        """Declares an embedding table, as `init_dense` does a dense tensor. Its ids are below
        `rows`, or by default below 2**64.

        A row takes no memory until it is written. Until then it is uniform between -init_scale and
        init_scale, and depends only on the seed and its id.
        """
        columns = whole("width", width, 1)
        self._call(
            self._handle.init_table,
            text("name", name),
            0 if rows is None else whole("rows", rows, 1, _MOST),
            columns,
            whole("seed", seed, 0, _MOST),
            real("init_scale", init_scale),
            to_c(optimizer),
        )
        self._widths[name] = columns

    def pull(self, which: Iterable[str] | Mapping[str, Floats] | None = None) -> dict[str, Floats]:
        """Reads dense tensors, and returns them by name. `which` is None for all of them, some
        names, or a dict of arrays to read into.

        It raises NotFoundError for a name that this worker has not declared."""
        names = self._shapes if which is None else [which] if isinstance(which, str) else which
        if not isinstance(names, Iterable):
            raise InvalidArgumentError(f"which is {which!r:.80}; expected names, or arrays by name")
        given = which if isinstance(which, Mapping) else {text("name", one): None for one in names}
        arrays = {
            name: _output(f'the array for "{name}"', out, self._shape(name))
            for name, out in given.items()
        }
        self._call(self._handle.pull, tuple(arrays.items()))
        return arrays

    def look_up(self, name: str, ids: ArrayLike, out: Floats | None = None) -> Floats:
        """Returns a table's row for each id, in the shape of the ids with the width added as the
        last axis. It raises NotFoundError for a table that this worker has not declared."""
        checked = _ids(name, ids)
        rows = _output("out", out, (*checked.shape, self._width(name)))
        self._call(self._handle.look_up, name, checked, rows)
        return rows

    def set_rows(self, name: str, ids: ArrayLike, rows: Floats) -> None:
        """Overwrites rows at once, outside any step, and leaves the optimiser's state as it is. The
        rows are on the servers' disks when it returns, so set many in one call."""
        self._call(self._handle.set_rows, name, *self._rows(name, ids, rows))

    def push(
        self,
        gradients: Mapping[str, Gradient],
        learning_rate: float | Mapping[str, float] | None = None,
    ) -> None:
        """Sends this worker's gradients, which ends its step. `learning_rate`, one number for all
        or a dict by name, applies to this update only.

        In synchronous mode it waits until the step has been applied, and what a worker leaves out
        counts as zero in the mean. `status` says whether a push that came late was counted.

        A push that would make a weight infinite raises InvalidArgumentError, and changes
        nothing."""
        pairs = by_name("gradients", gradients, "arrays")
        rates = _rates(learning_rate, gradients)
        self._call(
            self._handle.push,
            tuple((name, *self._gradient(name, one), rates.get(name, 0)) for name, one in pairs),
        )

    def checkpoint(self) -> None:
        """Waits until every server has a checkpoint of all that it has applied."""
        self._call(self._handle.checkpoint)

    @property
    def status(self) -> Status:
        """This worker's Status as of its last call. Reading it contacts no server."""
        step, servers, contributors, was_counted, losses, first, last = self._handle.status()
        lost = range(first, last + 1) if last else range(0)
        return Status(step, servers, contributors, was_counted, losses, lost)

    def _call(self, call: Callable[..., None], *arguments: object) -> None:
        while True:
            try:
                return call(*arguments)
            except StepsLostError as error:
                if not self._warns:
                    raise
                warnings.warn(str(error), RuntimeWarning, stacklevel=3)

    def _shape(self, name: str) -> tuple[int, ...]:
        return _find(name, self._shapes, "dense tensor", "init_dense")

    def _width(self, name: str) -> int:
        return _find(name, self._widths, "table", "init_table")

    def _rows(self, name: str, ids: ArrayLike, rows: Any) -> tuple[object, object]:
        checked = _ids(name, ids)
        shape = (*checked.shape, self._width(name))
        return checked, contiguous(f'the array of rows for "{name}"', rows, np.float32, shape)

    def _gradient(self, name: str, gradient: Any) -> tuple[object, object]:
        what = f'the gradient of "{name}"'
        if isinstance(gradient, tuple) and len(gradient) == 2 and name not in self._shapes:
            ids, rows = self._rows(name, *gradient)
            return rows, ids
        if name in self._widths:
            raise InvalidArgumentError(f"{what} is no tuple of ids and rows, as a table's must be")
        return contiguous(what, gradient, np.float32, self._shape(name)), None


def _rates(given: float | Mapping[str, float] | None, names: Mapping[str, Any]) -> dict[str, float]:
    if given is None:
        return {}
    rates = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    for name, rate in rates.items():
        if name not in names:
            raise InvalidArgumentError(f"learning_rate has {name!r}, but the gradients do not")
        # The library would take 0 to mean the optimiser's own rate.
        if real("learning_rate", rate) == 0:
            raise InvalidArgumentError("learning_rate is 0; expected a number above 0")
    return {name: float(rate) for name, rate in rates.items()}
