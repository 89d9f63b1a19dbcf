"""Registers Muster with PyTorch: as the backend "muster", and within a job in place of Gloo."""

import functools
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import rpc
from torch.nn.parallel import DistributedDataParallel

import muster
from muster._autoload import BACKEND_RELEASE, torch_release
from muster.torch import groups, nccl, rendezvous
from muster.torch.collectives import Collectives


@functools.cache
def register() -> None:
    """Registers the backend "muster" and the address "muster://" with PyTorch. Importing
    muster.torch calls this, and further calls do nothing."""
    if torch_release() >= BACKEND_RELEASE:
        from muster.torch import backend

        backend.register()
    else:
        from muster.torch import process_group

        process_group.register()
    rendezvous.register()
    nccl.register()
    _replace_fp16_hook()
    if groups.replaces_gloo() and rpc.is_available():
        _warn_of_rpc()
    if groups.replaces_gloo():
        dist.Backend.default_device_backend_map["cuda"] = "muster"


def _find(group: Any) -> Collectives | None:
    for device in group._device_types:
        backend = group._get_backend(device)
        if isinstance(backend := getattr(backend, "wrapped_pg", backend), Collectives):
            return backend
    return None


def communicator(group: Any = None) -> muster.Communicator:
    """Returns the communicator that a process group runs on, by default the default group's. It
    raises InvalidArgumentError if the group does not run on Muster."""
    if (backend := _find(group or dist.distributed_c10d._get_default_group())) is None:
        raise muster.InvalidArgumentError("the process group does not run on Muster")
    return backend.communicator


def _warn_of_rpc() -> None:
    stock = rpc.backend_registry.init_backend

    @functools.wraps(stock)
    def init_backend(*arguments: Any, **keywords: Any) -> Any:
        if keywords.get("rank") in (None, 0):
            sys.stderr.write("muster: torch.distributed.rpc uses its own links, unencrypted\n")
        return stock(*arguments, **keywords)

    rpc.backend_registry.init_backend = init_backend


def _replace_fp16_hook() -> None:
    """DDP's built-in FP16 hook needs a future that holds a C++ list of tensors, which Python cannot
    make. On Muster's groups, PyTorch's own Python form of that hook takes its place."""
    stock = DistributedDataParallel._register_builtin_comm_hook

    @functools.wraps(stock)
    def register_hook(model: torch.nn.Module, comm_hook_type: Any) -> None:
        group = model.process_group
        if comm_hook_type != dist.BuiltinCommHookType.FP16_COMPRESS or _find(group) is None:
            stock(model, comm_hook_type)
            return
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

        model.logger._set_comm_hook_name(str(comm_hook_type))
        dist._register_comm_hook(model.reducer, group, default_hooks.fp16_compress_hook)

    DistributedDataParallel._register_builtin_comm_hook = register_hook
