"""Puts the traffic of PyTorch's own NCCL groups on Muster's links.

NCCL sends through Muster's network plug-in, which needs a communicator with both ends of each
connection. So before PyTorch makes an NCCL group, its members form one and attach it. If the
default group has one, that serves all the others. All are kept until the default group ends.
"""

import functools
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import muster
from muster import _native
from muster.communicator import is_clean_exit
from muster.torch import groups, placement, session

# The first arguments of PyTorch's function that makes every group.
_PLACE = "group_size", "group_rank", "global_ranks_in_group", "backend", "store", "group_name"

_attachments: list[_native.NcclAttachment] = []
_sessions: list[session.Session] = []
"""The sessions that end with the default group, after its NCCL has."""
_has_whole_world = False
_is_shrinking = False


def _export_variables() -> None:
    """Sets what `muster run` sets, but with this package's own plug-in."""
    if (network := os.environ.get("NCCL_NET", "muster")) != "muster":
        sys.stderr.write(
            f"muster: NCCL uses Muster's encrypted links, not NCCL_NET={network!r}; "
            "`muster run --transport plaintext` leaves NCCL its own\n"
        )
    plugin = Path(muster.__file__).with_name("lib") / "libnccl-net-muster.so"
    os.environ["NCCL_NET"] = "muster"
    os.environ["NCCL_NET_PLUGIN"] = str(plugin.resolve())
    os.environ["NCCL_NET_PLUGIN_REF_COUNT"] = os.environ["NCCL_IB_DISABLE"] = "1"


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
        timeout=dist.default_pg_timeout if timeout is None else timeout,
    )
    group = groups.form("nccl", options)
    with group.communicator as comm:
        _attachments.append(comm.attach_nccl())
    _has_whole_world = not ranks
    if group.ends_session:
        group.session.ends_after_nccl = True
        _sessions.append(group.session)
    if _detach_all not in group.session.closers:
        group.session.closers.append(_detach_all)


def _new_group(stock: Any, *arguments: Any, **details: Any) -> Any:
    place = [*arguments, *(details.pop(name) for name in _PLACE[len(arguments) :])]
    size, rank, ranks, backend, store, name, *_ = place
    backends = c10d.BackendConfig(backend).get_device_backend_map().values()
    if any(str(one).startswith("nccl") for one in backends):
        # The script may have changed them since it imported PyTorch.
        _export_variables()
        # A group without ranks, beside a default group, has members from outside that one.
        is_member = dist.get_rank() in ranks if ranks else not dist.is_initialized()
        if is_member and not _has_whole_world:
            _attach(size, rank, list(ranks), store, name, details.get("timeout"))
    return stock(*place, **details)


def _update_default_group(stock: Any, group: Any) -> None:
    """PyTorch sets the default group to None once it has shut down all of its backends."""
    stock(group)
    if group is not None or _is_shrinking:
        return
    _detach_all()
    error = sys.exc_info()[1]
    while _sessions:
        ended = _sessions.pop()
        ended.end(None) if error is None or is_clean_exit(error) else ended.leave_to_exit()


def _finish_shrinking(stock: Any, *arguments: Any, **keywords: Any) -> Any:
    """This destroys the default group, but its successor goes on with the same NCCL network."""
    global _is_shrinking
    _is_shrinking = True
    try:
        return stock(*arguments, **keywords)
    finally:
        _is_shrinking = False


def _forget_in_child() -> None:
    _detach_all()
    _sessions.clear()


def register() -> None:
    """Within a job, has NCCL use the plug-in, unless the transport is plaintext."""
    is_plaintext = os.environ.get("MUSTER_TRANSPORT", "").strip().lower() == "plaintext"
    if not placement.has_scheduler() or is_plaintext:
        return
    _export_variables()
    for name, wrapper in (
        ("_new_process_group_helper", _new_group),
        ("_update_default_pg", _update_default_group),
        ("_finalize_shrunk_group", _finish_shrinking),
    ):
        stock = getattr(c10d, name)
        setattr(c10d, name, functools.wraps(stock)(functools.partial(wrapper, stock)))
    os.register_at_fork(after_in_child=_forget_in_child)
