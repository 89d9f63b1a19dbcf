"""The optimisers that a parameter server can run."""

from dataclasses import dataclass, fields

from muster._values import real
from muster.errors import InvalidArgumentError


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, with optional momentum."""

    learning_rate: float
    momentum: float = 0


@dataclass(frozen=True)
class Adam:
    """Adam. In a table, every row that has ever had a gradient moves at every update."""

    learning_rate: float
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


@dataclass(frozen=True)
class LazyAdam(Adam):
    """Adam that moves only the rows of a table that were pushed."""


@dataclass(frozen=True)
class FTRL:
    """Follow the regularised leader, with L1 and L2 regularisation."""

    learning_rate: float
    l1: float = 0
    l2: float = 0
    initial_accumulator: float = 0.1


Optimizer = SGD | Adam | FTRL

_KINDS = {LazyAdam: 3, SGD: 1, Adam: 2, FTRL: 4}
_FIELDS = "learning_rate", "momentum", "beta1", "beta2", "epsilon", "l1", "l2"
# For these settings, the library would take 0 to mean the default.
_NEVER_ZERO = "beta2", "epsilon", "initial_accumulator"


def to_c(optimizer: Optimizer) -> tuple[float, ...]:
    """Checks an optimiser, and returns the tuple that the native module takes."""
    kind = next((number for one, number in _KINDS.items() if isinstance(optimizer, one)), None)
    if kind is None:
        raise InvalidArgumentError(
            f"optimizer is {optimizer!r:.80}; expected an SGD, an Adam, a LazyAdam or an FTRL"
        )
    given = {one.name: getattr(optimizer, one.name) for one in fields(optimizer)}
    values = {name: real(name, given.get(name, 0)) for name in (*_FIELDS, "initial_accumulator")}
    for name in _NEVER_ZERO:
        if name in given and values[name] == 0:
            raise InvalidArgumentError(f"{name} is 0; expected a number above 0")
    return kind, "beta1" in given, *values.values()
