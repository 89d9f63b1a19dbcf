"""Deciding whether a default group is the job that this process was started for.

It is not if it has another size than the job, or if this process is a rank's child, such as an
evaluation script or the process that writes an asynchronous checkpoint.
"""

import datetime
import os
from typing import Any

import torch.distributed as dist

from muster.torch import session

_PLACE_VARIABLE = "MUSTER_TORCH_PLACE"


def has_scheduler() -> bool:
    return bool(os.environ.get("MUSTER_SCHEDULER", "").strip())


def number_in(variable: str) -> int | None:
    """Reads a number from a variable. A value that is not a number is left for the library to
    refuse by name."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def stated_timeout(timeout: datetime.timedelta | None, variable: str) -> float | None:
    """Returns the timeout in seconds, or None to let Muster's variable decide. The variable wins if
    it is set and the timeout equals PyTorch's default, since the script then probably chose none.
    To PyTorch, 0 means no limit."""
    is_default = timeout == dist.default_pg_timeout and os.environ.get(variable, "").strip()
    return None if timeout is None or is_default else timeout.total_seconds() or float("inf")


def _describe_place() -> str:
    names = "RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "MUSTER_JOB", "MUSTER_NODE_ID"
    return " ".join(os.environ.get(name, "") for name in names)


def show_place_to_children(joined: session.Session) -> None:
    """Lets child processes see that this process holds the rank, for as long as the default group
    exists."""
    if joined.node.job:
        os.environ[_PLACE_VARIABLE] = f"{os.getpid()} {_describe_place()}"
        joined.closers.append(_hide_place)


def _hide_place(_has_succeeded: bool) -> None:
    os.environ.pop(_PLACE_VARIABLE, None)


def has_parents_place() -> bool:
    """Whether the variables are still those of an ancestor's default group. Children that are meant
    to form a group of their own get another port, or start when that group has ended."""
    holder, _, place = os.environ.get(_PLACE_VARIABLE, "").partition(" ")
    return place == _describe_place() and holder != str(os.getpid())


def join(
    rank: int | None, size: int | None, timeout: datetime.timedelta | None
) -> session.Session | None:
    """Joins the job as its rank, or gives None if the group is not the job. The rank and the size
    are those that the script asks for, if any."""
    job_size = number_in("MUSTER_LAUNCH_SIZE") or number_in("MUSTER_WORKERS")
    if size is not None and job_size not in (None, size):
        return None
    settings: dict[str, Any] = {"join_timeout": stated_timeout(timeout, "MUSTER_JOIN_TIMEOUT")}
    # Values that only repeat the launcher's are left to the scheduler, which knows of changes.
    if rank != number_in("MUSTER_LAUNCH_RANK"):
        settings["rank"] = rank
    if job_size is None:
        settings["workers"] = size
    joined = session.join_as_rank(**settings)
    # If this process is a rank's child, the library has made it a job of one, with no job's name.
    if has_scheduler() and not joined.node.job:
        joined.end(None)
        return None
    return joined
