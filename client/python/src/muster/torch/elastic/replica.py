"""What every rank holds a copy of: the model, its optimisers and the extras."""

import gc
import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

import muster


def is_optimizer(value: Any) -> bool:
    """Returns whether the value acts as an optimiser. Wrappers around one often do not derive from
    Optimizer, so this checks only attributes."""
    return hasattr(value, "param_groups") and hasattr(value, "step")


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return list(chain.from_iterable(group["params"] for group in optimizer.param_groups))


def form_of(tensor: Tensor) -> str:
    """The tensor's type and shape, as in "float32[3, 4]"."""
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def are_identical(left: Sequence[Any], right: Sequence[Any]) -> bool:
    """Compares by identity, since `==` on tensors would compare their elements."""
    return len(left) == len(right) and all(map(operator.is_, left, right))


def instances_of(kind: type) -> list[Any]:
    """Returns every instance in this process. It takes tens of milliseconds."""
    return [value for value in gc.get_objects() if issubclass(type(value), kind)]


def _attributes_of(holder: Any) -> Iterator[Any]:
    for value in getattr(holder, "__dict__", {}).values():
        yield from value if isinstance(value, list | tuple) else [value]


def as_optimizers(given: Any) -> list[Optimizer]:
    is_many = isinstance(given, Iterable) and not is_optimizer(given)
    optimizers = list(given) if is_many else [given]
    for optimizer in optimizers:
        if not is_optimizer(optimizer):
            raise muster.InvalidArgumentError(
                f"an optimiser is of type {type(optimizer).__name__}; expected a "
                "torch.optim.Optimizer, or a list of them"
            )
    if len(set(map(id, optimizers))) < len(optimizers):
        raise muster.InvalidArgumentError("an optimiser is listed twice, and would step twice")
    return optimizers


class Replica:
    """Gives the parameters, buffers and optimisers names that are the same on all ranks, and
    notices when the script changes them."""

    def __init__(self, model: nn.Module, optimizers: Any, extras: Sequence[Any]) -> None:
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise muster.InvalidArgumentError(
                "Elastic averages the gradients itself: give it the model without its "
                "DistributedDataParallel"
            )
        if not isinstance(model, nn.Module):
            raise muster.InvalidArgumentError(
                f"model is of type {type(model).__name__}; expected a torch.nn.Module"
            )
        for index, extra in enumerate(extras):
            if not (hasattr(extra, "state_dict") and hasattr(extra, "load_state_dict")):
                raise muster.InvalidArgumentError(
                    f"extras[{index}] is of type {type(extra).__name__}, which lacks state_dict "
                    "or load_state_dict"
                )
        self.model = model
        self.optimizers = as_optimizers(optimizers)
        """The optimisers that step() steps."""
        self.extras = list(extras)
        self.unlisted: list[Optimizer] = []
        """Optimisers of the same parameters that the script made but did not pass."""
        self.parameters: dict[str, Tensor] = {}
        """Every parameter of the modules and the optimisers, once each."""
        self.version = 0
        """Rises whenever a module, a parameter, an optimiser or an extra comes or goes."""
        self._outside_names: dict[Tensor, str] = {}
        self._members: list[Iterable[Any]] = []
        self._buffer_tables: dict[str, Any] = {}
        self._objects: list[Any] = []
        self._index()
        self.unlisted = self._find_unlisted()
        self.refresh()

    def _find_unlisted(self) -> list[Optimizer]:
        """Finds optimisers of our parameters that the script did not pass. A newcomer needs their
        state too, or its steps would differ."""
        listed = set(map(id, self.named_optimizers().values()))
        places = {parameter: place for place, parameter in enumerate(self.parameters.values())}

        def order(optimizer: Optimizer) -> tuple[list[int], str]:
            shared = [places[p] for p in parameters_of(optimizer) if p in places]
            return shared, type(optimizer).__name__

        def search() -> list[Optimizer]:
            found = [one for one in instances_of(Optimizer) if is_optimizer(one)]
            # An optimiser inside another one is that one's to save and to load.
            wrappers = [*found, *self.named_optimizers().values()]
            known = listed.union(*(map(id, _attributes_of(one)) for one in wrappers))
            return [one for one in found if id(one) not in known and order(one)[0]]

        if not search():
            return []
        # An optimiser that is already garbage may have been collected on some ranks only.
        gc.collect()
        return sorted(search(), key=order)

    def named_optimizers(self) -> dict[str, Optimizer]:
        named: dict[str, Optimizer] = {}
        for role in ("optimizers", "extras", "unlisted"):
            for index, one in enumerate(getattr(self, role)):
                if is_optimizer(one) and all(one is not other for other in named.values()):
                    named[f"{role}[{index}]"] = one
        return named

    def _list_objects(self) -> list[Any]:
        """Lists the objects whose identities show a change of structure. This runs in every step,
        where model.parameters() would be many times too slow."""
        objects = [*self.optimizers, None, *self.extras, *chain.from_iterable(self._members)]
        for optimizer in self.named_optimizers().values():
            for group in optimizer.param_groups:
                objects += group["params"]
                objects.append(None)
        return objects

    def refresh(self) -> None:
        """Brings `parameters` and `version` up to date with what the script has changed."""
        if not are_identical(self._list_objects(), self._objects):
            self._index()

    def _index(self) -> None:
        roots = {"": self.model}
        roots |= {f"extras[{i}]": e for i, e in enumerate(self.extras) if isinstance(e, nn.Module)}
        optimized = dict.fromkeys(
            chain.from_iterable(map(parameters_of, self.named_optimizers().values()))
        )
        names: dict[Tensor, str] = {}
        self._members, self._buffer_tables = [], {}
        for prefix, root in roots.items():
            # A module among the extras that nothing trains, such as a metric, keeps its buffers.
            is_trained = root is self.model or any(p in optimized for p in root.parameters())
            for name, parameter in root.named_parameters(prefix):
                names.setdefault(parameter, name)
            for name, module in root.named_modules(prefix=prefix):
                # These are live views of the module's dicts, which show later changes.
                self._members += [module._modules.values(), module._parameters.values()]
                if is_trained:
                    self._buffer_tables[name] = module._buffers
        outside = self._outside_names
        for parameter in optimized:
            if parameter not in names:
                name = f"parameter {len(outside)} outside the model"
                names[parameter] = outside.setdefault(parameter, name)
        self.parameters = {name: parameter for parameter, name in names.items()}
        self._objects = self._list_objects()
        self.version += 1

    def trained_parameters(self) -> dict[str, Tensor]:
        """Returns the parameters of the model and of the optimisers. It leaves out those of extras
        such as a moving average, which one rank may maintain alone."""
        trained = set(self.model.parameters())
        trained.update(*map(parameters_of, self.named_optimizers().values()))
        return {name: one for name, one in self.parameters.items() if one in trained}

    def buffer_places(self) -> list[tuple[str, Any, str, Tensor]]:
        """Returns each dense buffer with its module's name, the module's table and its key
        there."""
        return [
            (module, table, key, buffer)
            for module, table in self._buffer_tables.items()
            if table
            for key, buffer in table.items()
            if buffer is not None and buffer.layout == torch.strided
        ]

    def buffers(self) -> dict[str, Tensor]:
        places = self.buffer_places()
        return {f"{module}.{key}".lstrip("."): buffer for module, _, key, buffer in places}
