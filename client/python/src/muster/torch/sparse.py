"""Summing sparse tensors, as the gradients of sparse embeddings need."""

import json

import torch

import muster
from muster._native import in_default_float_mode
from muster.torch.tensors import flatten, lend, overwrite


def _read(raw: bytes, dtype: torch.dtype) -> torch.Tensor:
    return torch.frombuffer(bytearray(raw), dtype=dtype) if raw else torch.empty(0, dtype=dtype)


def allreduce(comm: muster.Communicator, tensor: torch.Tensor) -> None:
    """Sums a sparse tensor in place. Every rank gets all ranks' entries, and adds them up in the
    same order."""
    own = in_default_float_mode(tensor.detach().cpu().coalesce)
    form = json.dumps([str(own.dtype), list(own.shape), own.sparse_dim()]).encode()
    forms = comm.allgather_bytes(form)
    if other := next((rank for rank in range(comm.size) if forms[rank] != forms[0]), None):
        error = muster.MismatchError(
            f"ranks disagree on a sparse tensor: rank 0 has {forms[0]!r}, "
            f"rank {other} has {forms[other]!r}"
        )
        error.rank, error.reason = other, muster.Reason.MISMATCH
        raise error
    indices = _read(b"".join(comm.allgather_bytes(lend(flatten([own.indices().t()])))), torch.int64)
    values = _read(b"".join(comm.allgather_bytes(lend(flatten([own.values()])))), own.dtype)
    indices = indices.view(-1, own.sparse_dim()).t()
    values = values.view(indices.shape[1], *own.shape[own.sparse_dim() :])
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True)
    overwrite(tensor, in_default_float_mode(total.coalesce).to(tensor.device))
