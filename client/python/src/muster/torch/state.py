"""Copying state dicts between ranks without pickle: their shape as JSON, and then each tensor."""

import collections
import json
from typing import Any

import numpy as np
import torch

import muster
from muster.torch.tensors import flatten, lend

_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"counter": collections.Counter, "dict": dict}


def outline(value: Any, tensors: list[torch.Tensor], path: str = "state") -> Any:
    """What JSON can hold of it. Its tensors are added to the list."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    if is_dense and (value.is_cpu or value.is_cuda):
        tensors.append(value)
        return ["tensor", str(value.dtype).removeprefix("torch."), list(value.shape)]
    for name, sequence in _SEQUENCES.items():
        if isinstance(value, sequence):
            return [name, *(outline(item, tensors, f"{path}[{i}]") for i, item in enumerate(value))]
    for name, mapping in _MAPPINGS.items():
        if isinstance(value, mapping):
            pairs = (
                [outline(part, tensors, f"{path}[{pair[0]!r}]") for part in pair]
                for pair in value.items()
            )
            return [name, *pairs]
    raise muster.InvalidArgumentError(
        f"{path} is of type {type(value).__name__}; only dense tensors, numbers, text, "
        "lists and dicts can be copied to other ranks"
    )


def rebuild(shape: Any, tensors: list[torch.Tensor]) -> Any:
    """The reverse, with new tensors that are still to be filled."""
    if not isinstance(shape, list):
        return shape
    kind, *items = shape
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](rebuild(item, tensors) for item in items)
    if kind in _MAPPINGS:
        pairs = [(rebuild(key, tensors), rebuild(item, tensors)) for key, item in items]
        return _MAPPINGS[kind](dict(pairs))
    dtype = vars(torch).get(items[0])
    if kind != "tensor" or not isinstance(dtype, torch.dtype):
        raise muster.MusterError(f"the state that came has something unknown: {shape!r:.80}")
    tensors.append(torch.empty(items[1], dtype=dtype, device="cpu"))
    return tensors[-1]


def broadcast(comm: muster.Communicator, state: Any, root: int) -> Any:
    """The root's state; on the others, as a new copy."""
    tensors: list[torch.Tensor] = []
    is_root = comm.rank == root
    text = json.dumps(outline(state, tensors)).encode() if is_root else b""
    text = comm.allgather_bytes(text)[root]
    if not is_root:
        state = rebuild(json.loads(text), tensors)
    for tensor in tensors:
        comm.broadcast(lend(flatten([tensor])), root=root)
    return state
