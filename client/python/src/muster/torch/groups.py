"""Forming the communicator of a new process group."""

import datetime
import hashlib
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import muster
from muster.torch import own_job, placement, session

_has_replaced_gloo = False


@dataclass(frozen=True)
class Group:
    backend_name: str
    """What the script called the backend: muster, gloo or nccl."""
    key: str
    """Empty for the world."""
    communicator: muster.Communicator
    session: session.Session
    ends_session: bool


def replaces_gloo() -> bool:
    keeps = os.environ.get("MUSTER_KEEP_GLOO", "").strip().lower()
    if keeps not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise muster.InvalidArgumentError(f"MUSTER_KEEP_GLOO is {keeps!r}; expected 1 or 0")
    return placement.has_scheduler() and keeps in ("", "0", "false", "no", "off")


def _announce_gloo(rank: int) -> None:
    """Says that Muster replaces Gloo. A rank's children, which are not in the job, do not repeat
    it."""
    global _has_replaced_gloo
    if rank == 0 and not _has_replaced_gloo and session.of_rank() is not None:
        sys.stderr.write(
            "muster: Gloo's groups run on Muster's links; "
            "`muster run --keep-gloo` keeps the real Gloo, unencrypted\n"
        )
    _has_replaced_gloo = True


def warn_of_options(pg_options: Any) -> None:
    """Warns that pg_options are ignored. Gloo accepts another backend's options too, so a script
    that passes them must still run."""
    if pg_options is not None:
        kind = type(pg_options).__qualname__
        warnings.warn(f"pg_options ({kind}) has no effect on Muster's links", stacklevel=2)


def _timeouts(timeout: datetime.timedelta) -> dict[str, Any]:
    return {
        "op_timeout": placement.stated_timeout(timeout, "MUSTER_OP_TIMEOUT"),
        "join_timeout": placement.stated_timeout(timeout, "MUSTER_JOIN_TIMEOUT"),
    }


def _key(*parts: object) -> str:
    """Returns a short, distinct key for a group. PyTorch's own names may be long, and groups with
    different members may share one."""
    return f"{parts[0]!s:.40}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:8]}"


def form(backend_name: str, options: Any) -> Group:
    """Forms a new process group's communicator. Each member calls this, with the options that
    PyTorch gives a backend."""
    group = _form(backend_name, options)
    if backend_name == "gloo":
        _announce_gloo(options.group_rank)
    return group


def _form(backend_name: str, options: Any) -> Group:
    if getattr(options, "enable_reconfigure", False):
        raise muster.InvalidArgumentError(
            "enable_reconfigure is not supported; muster.torch.Elastic goes on after a loss"
        )
    ranks, rank, size = list(options.global_ranks_in_group), options.group_rank, options.group_size
    timeouts = _timeouts(options.timeout)
    joined = session.of_world()
    if ranks and joined is not None:
        key = _key(options.group_id, ranks)
        comm = joined.node.group(key, size, rank=rank, **timeouts)
        return Group(backend_name, key, comm, joined, ends_session=False)

    if joined is None and not ranks and (placement.has_scheduler() or session.of_rank()):
        joined = placement.join(rank, size, options.timeout)
    joined = joined or own_job.join(options.store, rank, size, timeouts["join_timeout"])
    comm = joined.node.world(**timeouts)
    if (comm.rank, comm.size) != (rank, size):
        comm.close()
        raise muster.MismatchError(
            f"PyTorch has rank {rank} of {size}, but the job gave {comm.rank} of {comm.size}"
        )
    if not ranks:
        session.set_world(joined)
    return Group(backend_name, "", comm, joined, ends_session=not joined.ends_after_nccl)


def split(parent: Group, name: str, ranks: Sequence[int], timeout: datetime.timedelta) -> Group:
    """Forms a subgroup's communicator. Each of the given ranks of the parent calls this."""
    key = _key(name, parent.key, list(ranks))
    rank = list(ranks).index(parent.communicator.rank)
    comm = parent.session.node.group(key, len(ranks), rank=rank, **_timeouts(timeout))
    return Group(parent.backend_name, key, comm, parent.session, ends_session=False)
