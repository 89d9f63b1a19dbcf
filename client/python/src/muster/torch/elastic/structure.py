"""Following a model or an optimiser that the script changes during the run."""

import operator
import zlib
from typing import Any

import numpy as np
import torch

import muster
from muster.torch.elastic import comparison, state
from muster.torch.elastic.replica import Replica, form_of
from muster.torch.tensors import overwrite

_attributes = operator.attrgetter("shape", "dtype", "device")


class Structure:
    """The parameters, buffers and optimisers that all ranks last agreed to have."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._agreed: Any = None
        self._shared: dict[torch.Tensor, str] = {}
        self.mark_shared()

    def mark_shared(self) -> None:
        """Notes that the present parameters started from the same values on all ranks."""
        self._replica.refresh()
        self._shared = {one: form_of(one) for one in self._replica.parameters.values()}

    def forget(self) -> None:
        """Makes the next step compare the structure, as the first step of a world must."""
        self._agreed = None

    def _signature(self, buffers: list[torch.Tensor]) -> Any:
        replica = self._replica
        return replica.version, list(map(_attributes, [*replica.parameters.values(), *buffers]))

    def has_changed(self, buffers: list[torch.Tensor]) -> bool:
        return bool(self._signature(buffers) != self._agreed)

    def agree(self, world: muster.Communicator, step: int) -> None:
        """Raises MismatchError on all ranks unless all made the same change."""
        replica = self._replica
        buffers = replica.buffers()
        table = {name: form_of(one) for name, one in (replica.parameters | buffers).items()}
        names = {parameter: name for name, parameter in replica.parameters.items()}
        for name, optimizer in replica.named_optimizers().items():
            table[name] = type(optimizer).__name__
            for index, group in enumerate(optimizer.param_groups):
                members = [names[parameter] for parameter in group["params"]]
                table[f"{name}.param_groups[{index}]"] = (
                    f"{len(members)} parameters, whose names have the checksum "
                    f"{zlib.crc32(repr(members).encode()):08x}"
                )
        table |= {f"extras[{i}]": type(extra).__name__ for i, extra in enumerate(replica.extras)}
        complaint = f"ranks have different models or optimisers at step {step}: they differ in"
        comparison.require_equal(world, table, complaint)
        self._share_new_parameters(world)
        self._agreed = self._signature(list(buffers.values()))

    def _share_new_parameters(self, world: muster.Communicator) -> None:
        """Makes new parameters equal on all ranks, since each rank draws a new layer's weights from
        its own generator. All take those of the lowest rank that already had the layer, or else
        rank 0's."""
        parameters = list(self._replica.parameters.values())
        is_new = [self._shared.get(one) != form_of(one) for one in parameters]
        are_new = world.allgather(np.array(is_new, np.uint8))
        for index in np.flatnonzero(are_new.any(0)):
            root = int(are_new[:, index].argmin())
            values = state.broadcast(world, parameters[index], root)
            if world.rank != root:
                overwrite(parameters[index], values)
        self.mark_shared()
