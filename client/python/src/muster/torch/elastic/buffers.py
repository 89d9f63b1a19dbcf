"""A model's buffers, such as batch norm's statistics, which each rank's forward pass changes."""

import operator
from typing import Any

import torch
from torch import Tensor

import muster
from muster.torch.elastic.replica import Replica
from muster.torch.tensors import lend

_ALIGNMENT = 16
_form = operator.attrgetter("shape", "dtype", "device")


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copies in inference mode, which may write to any tensor, even one that an evaluation made."""
    if targets:
        with torch.inference_mode():
            torch._foreach_copy_(targets, sources)


class Buffers:
    """A committed step leaves all ranks with rank 0's buffers, as DistributedDataParallel does.
    A failed step is done again, so it leaves each rank with the buffers that it started from."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._places: list[tuple[str, Any, str, Tensor]] = []
        self._saved: list[Tensor] = []
        self._saved_forms: list[Any] = []
        self._message = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._parts: list[Tensor] = []

    def current(self) -> list[Tensor]:
        return [place[-1] for place in self._replica.buffer_places()]

    def save(self) -> None:
        self._places = self._replica.buffer_places()
        buffers = [place[-1] for place in self._places]
        forms = list(map(_form, buffers))
        if forms != self._saved_forms:
            self._saved, self._saved_forms = list(map(torch.empty_like, buffers)), forms
        _copy(self._saved, buffers)

    def restore(self) -> None:
        """Restores the saved values. If a forward pass has put another tensor in a buffer's place,
        the original is put back too."""
        for (_, table, key, buffer), saved in zip(self._places, self._saved, strict=True):
            if key in table and _form(buffer) == _form(saved):
                table[key] = buffer
                _copy([buffer], [saved])

    def lay_out(self, buffers: list[Tensor]) -> None:
        """Gives each buffer, whatever its type, a place in one message."""
        sizes = [-(-buffer.nbytes // _ALIGNMENT) * _ALIGNMENT for buffer in buffers]
        self._message = torch.zeros(sum(sizes), dtype=torch.uint8, device="cpu")
        self._parts = [
            part[: buffer.nbytes].view(buffer.dtype).view(buffer.shape)
            for buffer, part in zip(buffers, self._message.split(sizes), strict=True)
        ]

    def exchange(self, world: muster.Communicator, buffers: list[Tensor]) -> None:
        """Fetches rank 0's values, and leaves the buffers as they are."""
        if buffers and world.size > 1:
            if world.rank == 0:
                _copy(self._parts, buffers)
            world.broadcast(lend(self._message))

    def apply(self, world: muster.Communicator, buffers: list[Tensor]) -> None:
        if world.rank != 0:
            _copy(buffers, self._parts)
