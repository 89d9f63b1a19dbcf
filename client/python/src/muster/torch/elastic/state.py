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
    """Returns the part of a state that JSON can hold, and appends its tensors to `tensors`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    is_tensor = isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
    if is_tensor and (value.is_cpu or value.is_cuda):
        if value.layout == torch.strided:
            tensors.append(value)
            return ["tensor", str(value.dtype).removeprefix("torch."), list(value.shape)]
        if value.is_sparse:
            # Coalescing would change the rounding of later sums, so the entries go as they are.
            parts = (outline(part, tensors) for part in (value._indices(), value._values()))
            return ["sparse", list(value.shape), value.is_coalesced(), *parts]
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
        f"{path} is of type {type(value).__name__}; only initialised dense or COO tensors, "
        "numbers, text, lists and dicts can be copied to other ranks"
    )


def _rebuild(shape: Any, comm: muster.Communicator, root: int) -> Any:
    """Reverses `outline`, and receives each tensor in the order in which `outline` listed it."""
    if not isinstance(shape, list):
        return shape
    kind, *items = shape
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_rebuild(item, comm, root) for item in items)
    if kind in _MAPPINGS:
        pairs = [(_rebuild(key, comm, root), _rebuild(item, comm, root)) for key, item in items]
        return _MAPPINGS[kind](dict(pairs))
    if kind == "sparse":
        size, is_coalesced, *parts = items
        indices, values = (_rebuild(part, comm, root) for part in parts)
        return torch.sparse_coo_tensor(
            indices, values, size, is_coalesced=is_coalesced, check_invariants=True
        )
    dtype = vars(torch).get(items[0])
    if kind != "tensor" or not isinstance(dtype, torch.dtype):
        raise muster.MusterError(f"the state that came has something unknown: {shape!r:.80}")
    tensor = torch.empty(items[1], dtype=dtype, device="cpu")
    comm.broadcast(lend(tensor), root=root)
    return tensor


def broadcast(comm: muster.Communicator, state: Any, root: int) -> Any:
    """Returns the root's state. The other ranks get a new copy, whose tensors are on the CPU."""
    if comm.rank != root:
        return _rebuild(json.loads(comm.allgather_bytes(b"")[root]), comm, root)
    tensors: list[torch.Tensor] = []
    comm.allgather_bytes(json.dumps(outline(state, tensors)).encode())
    for tensor in tensors:
        comm.broadcast(lend(flatten([tensor])), root=root)
    return state
