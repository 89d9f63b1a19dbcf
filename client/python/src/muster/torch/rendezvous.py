"""Finding the rank, the size and a store for init_process_group."""

import importlib
import os
import urllib.parse
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from muster.errors import InvalidArgumentError
from muster.torch import session
from muster.torch.store import Store

# The package has a function of the same name.
_handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
_stock_env_handler = _handlers["env"]

# PyTorch keeps only the C++ half of a store alive.
_stores: list[Store] = []


def _has_scheduler() -> bool:
    return bool(os.environ.get("MUSTER_SCHEDULER", "").strip())


def _meet(url: str, **_: Any) -> Iterator[tuple[Any, int, int]]:
    """muster://[HOST:PORT][/JOB]"""
    parts = urllib.parse.urlsplit(url)
    query = dict(urllib.parse.parse_qsl(parts.query))
    if unknown := set(query) - {"rank", "world_size", "use_libuv"}:
        raise InvalidArgumentError(f"{url} has {', '.join(sorted(unknown))}, which means nothing")
    rank, size = (int(query.get(name, -1)) for name in ("rank", "world_size"))
    node = session.node(
        scheduler=parts.netloc or None,
        job=urllib.parse.unquote(parts.path.strip("/")) or None,
        rank=rank if rank >= 0 else None,
        workers=size if size >= 0 else None,
    )
    with node.world() as world:
        rank, size, generation = world.rank, world.size, world.progress.generation
    if not (parts.netloc or _has_scheduler()) and size == 1:
        yield dist.HashStore(), 0, 1
    else:
        _stores.append(Store(node, f"torch/{generation}/"))
        yield _stores[-1], rank, size


def _meet_by_default(url: str, **options: Any) -> Iterator[tuple[Any, int, int]]:
    if not _has_scheduler() and os.environ.get("MASTER_ADDR"):
        yield from _stock_env_handler(url, **options)
        return
    for store, rank, size in _meet(url):
        os.environ.setdefault("RANK", str(rank))
        os.environ.setdefault("WORLD_SIZE", str(size))
        yield store, rank, size


def register() -> None:
    _handlers["muster"] = _meet
    _handlers["env"] = _meet_by_default
