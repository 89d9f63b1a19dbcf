"""Comparing named values between ranks, and failing on all ranks with the same message."""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

import muster

_MOST_NAMES = 3
_MOST_RANKS = 8


def gather_if_different(world: muster.Communicator, value: Any) -> list[Any] | None:
    """Returns every rank's value, or None if all are equal. If they are, only a hash travels."""
    text = json.dumps(value).encode()
    digests = world.allgather(np.frombuffer(hashlib.sha256(text).digest(), np.uint8))
    if (digests == digests[0]).all():
        return None
    return [json.loads(one) for one in world.allgather_bytes(text)]


def _name_ranks(ranks: Sequence[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]} has"
    more = f" and {len(ranks) - _MOST_RANKS} more" if len(ranks) > _MOST_RANKS else ""
    return f"ranks {', '.join(map(str, ranks[:_MOST_RANKS]))}{more} have"


def describe(names: Sequence[str], tables: Mapping[int, Mapping[str, Any]]) -> str:
    """Says which ranks have which value, for the first few names. `tables` is by rank."""
    parts = []
    for name in names[:_MOST_NAMES]:
        holders: dict[str, list[int]] = {}
        for rank, table in tables.items():
            holders.setdefault(str(table.get(name, "nothing")), []).append(rank)
        views = [f"{_name_ranks(ranks)} {value}" for value, ranks in holders.items()]
        parts.append(f"{name} ({'; '.join(views[:_MOST_RANKS])})")
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(parts) + more


def fail_together(world: muster.Communicator, message: str) -> NoReturn:
    """Raises MismatchError. Every rank must call this. Without the barrier, a fast rank's exit
    could fail the call in which a slow rank is still learning of the mismatch, and the slow rank
    would take that for a loss and train on."""
    with contextlib.suppress(muster.MusterError):
        world.barrier()
    error = muster.MismatchError(message)
    error.reason = muster.Reason.MISMATCH
    raise error


def require_equal(world: muster.Communicator, table: Mapping[str, Any], complaint: str) -> None:
    """Raises MismatchError on all ranks unless all have the same table, in the same order."""
    tables = gather_if_different(world, table)
    if tables is None:
        return
    names = dict.fromkeys(name for one in tables for name in one)
    differing = [name for name in names if any(t.get(name) != tables[0].get(name) for t in tables)]
    if not differing:
        places = [{name: f"it in place {i}" for i, name in enumerate(one)} for one in tables]
        differing = [name for name in names if any(t[name] != places[0][name] for t in places)]
        tables = places
    fail_together(world, f"{complaint} {describe(differing, dict(enumerate(tables)))}")
