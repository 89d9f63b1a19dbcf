"""Finding the rank, the size and a store for init_process_group."""

import datetime
import importlib
import os
import sys
import urllib.parse
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from muster.errors import InvalidArgumentError, MismatchError
from muster.torch import placement, session
from muster.torch.store import Store

Meeting = Iterator[tuple[Any, int, int]]

# The attribute torch.distributed.rendezvous is a function, which hides the module of that name.
_handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
_stock_handlers = dict(_handlers)

# The stores are kept here, since PyTorch keeps only the C++ half of a store alive.
_stores: list[Store] = []


def _read_query(url: str) -> tuple[int | None, int | None]:
    """Returns the rank and the size that were passed to init_process_group."""
    query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(url).query))
    if unknown := set(query) - {"rank", "world_size", "use_libuv"}:
        raise InvalidArgumentError(f"{url} has {', '.join(sorted(unknown))}, which means nothing")
    rank, size = (int(query.get(name, -1)) for name in ("rank", "world_size"))
    return rank if rank >= 0 else None, size if size >= 0 else None


def _meet_on(joined: session.Session, url: str) -> tuple[Any, int, int]:
    with joined.node.world() as world:
        rank, size, generation = world.rank, world.size, world.progress.generation
    asked_rank, asked_size = _read_query(url)
    if asked_rank not in (None, rank) or asked_size not in (None, size):
        raise MismatchError(
            f"init_process_group asked for rank {asked_rank} of {asked_size}, "
            f"but the job gave rank {rank} of {size}"
        )
    session.set_world(joined)
    if not joined.node.job:
        return dist.HashStore(), rank, size
    _stores.append(Store(joined.node, f"torch/{generation}/"))
    return _stores[-1], rank, size


def _meet_at_address(
    url: str, timeout: datetime.timedelta | None = None, **options: Any
) -> Meeting:
    """Handles an address of the form muster://[HOST:PORT][/JOB]."""
    parts = urllib.parse.urlsplit(url)
    job = urllib.parse.unquote(parts.path.strip("/"))
    if not parts.netloc and not job:
        yield from _meet(f"env://?{parts.query}", timeout=timeout, **options)
        return
    rank, size = _read_query(url)
    joined = session.join_as_rank(
        scheduler=parts.netloc or None,
        job=job or None,
        rank=rank,
        workers=size,
        join_timeout=placement.stated_timeout(timeout, "MUSTER_JOIN_TIMEOUT"),
    )
    yield _meet_on(joined, url)


def _meet(url: str, timeout: datetime.timedelta | None = None, **options: Any) -> Meeting:
    """Handles env:// and tcp://, which go through the scheduler if the group is its job."""
    scheme = urllib.parse.urlsplit(url).scheme
    has_address = scheme == "tcp" or bool(os.environ.get("MASTER_ADDR"))
    if not placement.has_scheduler() and has_address:
        yield from _meet_as_pytorch_does(url, scheme, timeout, options)
        return

    rank, size = _read_query(url)
    if (rank, size) == (None, None) and scheme == "env" and placement.has_parents_place():
        sys.stderr.write("muster: a rank's child with the rank's own variables runs alone\n")
        os.environ |= {"RANK": "0", "WORLD_SIZE": "1"}
        rank, size = 0, 1
    if placement.number_in("MUSTER_LAUNCH_SIZE") is not None:
        rank = placement.number_in("RANK") if rank is None else rank
        size = placement.number_in("WORLD_SIZE") if size is None else size
    if (joined := placement.join(rank, size, timeout)) is not None:
        store, rank, size = _meet_on(joined, url)
        os.environ["RANK"] = os.environ["MUSTER_LAUNCH_RANK"] = str(rank)
        os.environ["WORLD_SIZE"] = os.environ["MUSTER_LAUNCH_SIZE"] = str(size)
        placement.show_place_to_children(joined)
        yield store, rank, size
    elif size in (None, 1):
        session.set_world(None)
        yield dist.HashStore(), 0, 1
    else:
        yield from _meet_as_pytorch_does(url, scheme, timeout, options)


def _meet_as_pytorch_does(
    url: str, scheme: str, timeout: datetime.timedelta | None, options: dict[str, Any]
) -> Meeting:
    session.set_world(None)
    limit = dist.default_pg_timeout if timeout is None else timeout
    yield from _stock_handlers[scheme](url, timeout=limit, **options)


def register() -> None:
    _handlers.update(muster=_meet_at_address, env=_meet, tcp=_meet)
