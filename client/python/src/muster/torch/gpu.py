"""Collectives on CUDA tensors."""

from collections.abc import Sequence
from typing import Any

import torch

import muster
from muster import calls
from muster.torch.tensors import dtype_of, flatten, parts_of, room_for, set_apart, unflatten

Tensors = Sequence[torch.Tensor]
OPERATIONS = calls.ALLREDUCE, calls.REDUCE_SCATTER, calls.ALLGATHER, calls.BROADCAST


def has(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cuda)


def place_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns the ordinal of the tensor's device, and the stream that is current there."""
    return tensor.device.index, torch.cuda.current_stream(tensor.device).cuda_stream


def find_fault(operation: int, inputs: Tensors, outputs: Tensors, size: int) -> str | None:
    """Returns why the sizes of the inputs and the outputs do not fit, or None if they do."""
    given, room = (sum(tensor.numel() for tensor in tensors) for tensors in (inputs, outputs))
    gathers, scatters = operation == calls.ALLGATHER, operation == calls.REDUCE_SCATTER
    if given * (size if gathers else 1) != room * (size if scatters else 1):
        return f"on {size} ranks, an input of {given} elements does not fit an output of {room}"
    return None


class Device:
    """A communicator's calls on GPU memory. All go through the device of its first such call."""

    def __init__(self, comm: muster.Communicator, device: torch.device) -> None:
        self._comm = comm
        self._device = device

    def run(
        self, operation: int, inputs: Tensors, outputs: Tensors, op: Any, root: int, timeout_ms: int
    ) -> None:
        """Runs a collective. It has ended on the device when this returns, so no result of a failed
        call is ever used."""
        data = flatten(inputs, stays=True)
        data = data if data.device == self._device else data.to(self._device)
        out = data if outputs is inputs else room_for(outputs, stays=True)
        out = out if out.device == self._device else torch.empty_like(out, device=self._device)
        if outputs is not inputs:
            data = set_apart(operation, data, out, self._comm.rank)
        count = min(data.numel(), out.numel()) * parts_of(data)
        buffers = data.data_ptr(), out.data_ptr(), count, dtype_of(data)
        device, stream = place_of(data)
        self._comm._handle.call_on_gpu(device, stream, operation, *buffers, op, root, timeout_ms)
        if out is not outputs[0]:
            unflatten(out.view(-1), outputs)
            for device in {tensor.device for tensor in outputs if tensor.is_cuda}:
                torch.cuda.current_stream(device).synchronize()
