"""Collectives on CUDA tensors."""

from collections.abc import Sequence
from typing import Any

import torch

import muster
from muster import calls
from muster.torch.tensors import dtype_of, flatten, parts_of, room_for, unflatten

Tensors = Sequence[torch.Tensor]
OPERATIONS = calls.ALLREDUCE, calls.REDUCE_SCATTER, calls.ALLGATHER, calls.BROADCAST


def has(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cuda)


def place_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Its device's ordinal, and the stream that is current there."""
    return tensor.device.index, torch.cuda.current_stream(tensor.device).cuda_stream


def find_fault(operation: int, inputs: Tensors, outputs: Tensors, size: int) -> str | None:
    if len(devices := {str(tensor.device) for tensor in (*inputs, *outputs)}) > 1:
        return f"one call has tensors on {' and '.join(sorted(devices))}"
    given, room = (sum(tensor.numel() for tensor in tensors) for tensors in (inputs, outputs))
    gathers, scatters = operation == calls.ALLGATHER, operation == calls.REDUCE_SCATTER
    if given * (size if gathers else 1) != room * (size if scatters else 1):
        return f"on {size} ranks, an input of {given} elements does not fit an output of {room}"
    return None


def run(
    comm: muster.Communicator, operation: int, inputs: Tensors, outputs: Tensors, op: Any, root: int
) -> None:
    """It has ended on the device when this returns, so no result of a failed call is ever used."""
    data = flatten(inputs, stays=True)
    out = data if outputs is inputs else room_for(outputs, stays=True)
    count = min(data.numel(), out.numel()) * parts_of(data)
    addresses = data.data_ptr(), out.data_ptr()
    comm._handle.call_on_gpu(
        *place_of(data), operation, *addresses, count, dtype_of(data), op, root
    )
    unflatten(out, outputs)
    if out is not outputs[0] and out.is_cuda:
        torch.cuda.current_stream(out.device).synchronize()
