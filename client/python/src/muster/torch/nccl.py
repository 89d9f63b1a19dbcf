"""Puts the traffic of PyTorch's own NCCL groups on Muster's links.

NCCL sends through Muster's network plug-in, which needs a communicator with both ends of each
connection. So before PyTorch makes an NCCL group, its members form one and attach it. If the
default group has one, that serves all the others.
"""

import functools
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import muster
from muster import _native
from muster.torch import groups, placement, session

_attachments: list[_native.NcclAttachment] = []
_has_whole_world = False
# The sessions that were started only for NCCL's sake, and that end with the default group.
_own_sessions: list[session.Session] = []


def _detach_all(_has_succeeded: bool = True) -> None:
    global _has_whole_world
    _has_whole_world = False
    while _attachments:
        _attachments.pop().close()


def _attach(size: int, rank: int, ranks: list[int], store: Any, name: str, timeout: Any) -> None:
    global _has_whole_world
    options = SimpleNamespace(
        global_ranks_in_group=ranks,
        group_rank=rank,
        group_size=size,
        group_id=f"nccl {name}",
        store=dist.PrefixStore(f"muster-nccl/{name}/", store),
        timeout=timeout,
    )
    had_session = session.of_world() is not None
    group = groups.form("nccl", options)
    if not had_session:
        _own_sessions.append(group.session)
    with group.communicator as comm:
        _attachments.append(comm.attach_nccl())
    _has_whole_world = not ranks
    if _detach_all not in group.session.closers:
        group.session.closers.append(_detach_all)


def _needs_network(backend: str) -> bool:
    backends = c10d.BackendConfig(backend).get_device_backend_map().values()
    return not _has_whole_world and any(str(one).startswith("nccl") for one in backends)


def _wrap_group_creation() -> None:
    stock = c10d._new_process_group_helper

    @functools.wraps(stock)
    def new_group(*place: Any, **details: Any) -> Any:
        size, rank, ranks, backend, store, name, *_ = place
        is_member = not ranks or dist.get_rank() in ranks
        if is_member and os.environ.get("NCCL_NET") == "muster" and _needs_network(backend):
            _attach(size, rank, list(ranks), store, name, details["timeout"])
        return stock(*place, **details)

    c10d._new_process_group_helper = new_group


def _wrap_destruction() -> None:
    stock = c10d._update_default_pg

    @functools.wraps(stock)
    def update_default(group: Any) -> None:
        stock(group)
        if group is not None:
            return
        _detach_all()
        while _own_sessions:
            own = _own_sessions.pop()
            if own is session.of_world():
                session.set_world(None)
            if own is not session.of_rank():
                own.end(None)

    c10d._update_default_pg = update_default


def _forget_in_child() -> None:
    _detach_all()
    _own_sessions.clear()


def register() -> None:
    """Within a job, has NCCL load this package's plug-in, as `muster run` does for any program."""
    is_plaintext = os.environ.get("MUSTER_TRANSPORT", "").strip().lower() == "plaintext"
    if not placement.has_scheduler() or is_plaintext:
        return
    plugin = Path(muster.__file__).with_name("lib") / "libnccl-net-muster.so"
    os.environ["NCCL_NET"] = "muster"
    os.environ["NCCL_NET_PLUGIN"] = str(plugin.resolve())
    os.environ["NCCL_NET_PLUGIN_REF_COUNT"] = "1"
    _wrap_group_creation()
    _wrap_destruction()
    os.register_at_fork(after_in_child=_forget_in_child)
