"""Averaging one step's gradients, without touching the model until the step is committed."""

import zlib
from collections.abc import Mapping

import torch

import muster
from muster.torch.tensors import dtype_of, flatten, lend, unflatten


def _wide(dtype: torch.dtype) -> torch.dtype:
    """A sum over samples could overflow 16 bits."""
    return torch.promote_types(dtype, torch.float32)


class Averager:
    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._model = model
        self._optimizer = optimizer
        self._flat: dict[torch.dtype, torch.Tensor] = {}
        self._averages: list[tuple[torch.Tensor, torch.Tensor | None]] = []
        self._buffers: list[tuple[torch.Tensor, list[torch.Tensor]]] = []

    def _lay_out(self, parameters: list[torch.Tensor]) -> list[torch.Tensor]:
        """A place for each, in one tensor for each type."""
        places = {}
        for dtype in dict.fromkeys(_wide(parameter.dtype) for parameter in parameters):
            group = [parameter for parameter in parameters if _wide(parameter.dtype) == dtype]
            sizes = [parameter.numel() for parameter in group]
            if dtype not in self._flat or len(self._flat[dtype]) != sum(sizes):
                self._flat[dtype] = torch.empty(sum(sizes), dtype=dtype, device="cpu")
            for parameter, part in zip(group, self._flat[dtype].split(sizes), strict=True):
                places[parameter] = part.view(parameter.shape)
        return [places[parameter] for parameter in parameters]

    @torch.no_grad()  # type: ignore[misc]
    def exchange(
        self, world: muster.Communicator, samples: float, metrics: Mapping[str, float]
    ) -> dict[str, float]:
        """Weighs each rank by its samples, and gives the metrics' averages."""
        parameters = [p for group in self._optimizer.param_groups for p in group["params"]]
        parameters = [parameter for parameter in parameters if parameter.requires_grad]
        names = sorted(metrics)
        mark = zlib.crc32(repr(names).encode())
        head = [samples, mark, *(samples * metrics[name] if samples else 0 for name in names)]
        uses = [bool(samples) and parameter.grad is not None for parameter in parameters]
        tally = torch.tensor([*head, *uses], dtype=torch.float64, device="cpu")
        world.allreduce(lend(tally), dtype="f64")
        total, marks, *sums = tally.tolist()
        if marks != mark * world.size:
            raise muster.MismatchError(f"ranks disagree on the metrics: this one gave {names}")

        places = self._lay_out(parameters)
        for parameter, place, is_used in zip(parameters, places, uses, strict=True):
            if not is_used:
                place.zero_()
            elif (
                parameter.grad.is_sparse or parameter.grad.dtype != place.dtype or parameter.is_cuda
            ):
                place.copy_(parameter.grad.to_dense()).mul_(samples / total)
            else:
                torch.mul(parameter.grad, samples / total, out=place)
        for dtype in dict.fromkeys(place.dtype for place in places):
            world.allreduce(lend(self._flat[dtype]), dtype=dtype_of(self._flat[dtype]))
        found = zip(parameters, places, sums[len(names) :], strict=True)
        self._averages = [
            (parameter, place if users else None) for parameter, place, users in found
        ]
        self._share_buffers(world)
        pairs = zip(names, sums, strict=False)
        return {name: value / total if total else float("nan") for name, value in pairs}

    def _share_buffers(self, world: muster.Communicator) -> None:
        """Rank 0's, as under DistributedDataParallel. Each rank's forward pass changed its own."""
        buffers = list(self._model.buffers())
        self._buffers = []
        for dtype in dict.fromkeys(buffer.dtype for buffer in buffers):
            group = [buffer for buffer in buffers if buffer.dtype == dtype]
            flat = flatten(group).flatten().clone()
            world.broadcast(lend(flat))
            self._buffers.append((flat, group))

    @torch.no_grad()  # type: ignore[misc]
    def apply(self) -> None:
        for parameter, average in self._averages:
            parameter.grad = None if average is None else average.to(parameter)
        for flat, group in self._buffers:
            unflatten(flat, group)
