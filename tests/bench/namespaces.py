"""Hosts for a benchmark, as network namespaces around a scheduler."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import network
from daemon import Scheduler


@contextlib.contextmanager
def cluster(
    programs: Path, host_count: int, flags: Sequence[str] = ()
) -> Iterator[tuple[Scheduler, str, list[str]]]:
    """Yields a scheduler on a bridge, the bridge's network namespace, and those of the hosts."""
    with (
        tempfile.TemporaryDirectory() as directory,
        network.hosts(host_count) as (hub, hosts),
        Scheduler(
            programs,
            Path(directory),
            keeps_state=False,
            host=network.HUB_ADDRESS,
            prefix=network.inside(hub),
            flags=flags,
        ) as scheduler,
    ):
        yield scheduler, hub, hosts
