"""Long messages over several connections. Localities stand for hosts here."""

import collections
import itertools
import os
import re
import signal
from pathlib import Path

import pytest
from harness import (
    LINK_FAILED,
    PEER_LOST,
    SCRIPTED_RANK,
    Cluster,
    answers,
    check_failure,
    links_of,
    run,
    succeed,
    until,
)
from harness.proxy import Proxy
from network import HUB, NO_DIALS, far_link, limit_rate

RELAY = ["--relay-listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0"]
LONG = "allreduce count=1000000"


def world(cluster, *own_settings, prefix=(), **settings):
    """A number of stripes that is stated is used even on loopback."""
    settings = {"workers": len(own_settings), "stripes": 4} | settings
    ranks = [
        cluster.node(
            *prefix, SCRIPTED_RANK, **{"node_id": f"n{i}", "locality": f"h{i}"} | settings | own
        )
        for i, own in enumerate(own_settings)
    ]
    succeed(ranks, "join", "form")
    return ranks


def carried_bytes(cluster, rank):
    """Returns what each of the rank's connections has carried, except that to the scheduler."""
    table = run("nsenter", "-t", rank.pid, "-n", "ss", "-HOtnpi").stdout.splitlines()
    own = [row for row in table if f"pid={rank.pid}," in row and f"{cluster.address} " not in row]
    return [sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", row))) for row in own]


def await_stripes(cluster, ranks, count, command=LONG):
    """Repeats the call until so many of the last rank's connections have carried much of it."""

    def are_used():
        succeed(ranks, command)
        return sum(size > 500000 for size in carried_bytes(cluster, ranks[-1])) >= count

    until(are_used)
    assert len(carried_bytes(cluster, ranks[-1])) == count


def stripe_threads(rank):
    names = collections.Counter()
    for task in Path(f"/proc/{rank.pid}/task").iterdir():
        try:
            names[(task / "comm").read_text().strip()] += 1
        except OSError:
            continue
    return names["muster-stripes"]


@pytest.mark.parametrize(
    ("path", "dial_only"), [("direct", (0, 0)), ("reversed", (0, 1)), ("relayed", (1, 1))]
)
def test_the_first_long_message_opens_stripes_on_the_links_path(spawn, certs, path, dial_only):
    cluster = Cluster(spawn, certs, flags=RELAY)
    ranks = world(cluster, *({"dial_only": only} for only in dial_only))
    succeed(ranks, "allreduce count=50000")
    assert len(carried_bytes(cluster, ranks[1])) == 1
    await_stripes(cluster, ranks, 4)
    assert links_of(ranks)[0] == ["-", f"tls/{path}"]
    succeed(ranks, "barrier", "finish", "free comm")
    until(lambda: cluster.metrics()["muster_relay_links"] == 0)


@pytest.mark.parametrize(("transport", "threads"), [("tls", 2), ("plaintext", 0)])
def test_every_collective_is_right_on_stripes(cluster, transport, threads):
    ranks = world(cluster, {}, {}, {"stripes": 3}, transport=transport, link_threads=threads)
    await_stripes(cluster, ranks, 6)
    operations = "allreduce reduce broadcast allgather reduce_scatter alltoall gather scatter"
    succeed(ranks, *(f"{operation} count=300001" for operation in operations.split()))
    assert [stripe_threads(rank) for rank in ranks] == [threads] * 3


def test_tagged_messages_are_striped(cluster):
    """Messages have a link in each direction."""
    await_stripes(cluster, world(cluster, {}, {}, stripes=2), 4, "try shift count=1000000")


def test_the_lower_of_two_limits_holds(cluster):
    await_stripes(cluster, world(cluster, {"stripes": 8}, {"stripes": 1}), 1)
    await_stripes(cluster, world(cluster, {"stripes": 8}, {"stripes": 8}, job="wide"), 8)


def test_stripes_leave_the_program_most_of_its_files(cluster):
    ranks = world(cluster, {}, {}, prefix=["prlimit", "--nofile=47"], stripes=8)
    await_stripes(cluster, ranks, 1 + 47 // 8)
    succeed(ranks, "free comm", "form key=again size=2")
    await_stripes(cluster, ranks, 1 + 47 // 8)


def test_a_link_goes_on_without_stripes_that_cannot_open(lan):
    site = lan(2).serve()
    ranks = site.world(1, 2)
    succeed(ranks, "barrier")
    site.filter(2, f"{NO_DIALS} drop")
    succeed(ranks, f"{LONG} times=3", "finish", "free comm")


def test_two_hosts_use_four_stripes_by_default(lan):
    site = lan(2).serve()
    await_stripes(site.cluster, site.world(1, 2), 4)


def test_ranks_of_one_host_use_stripes_once_a_connection_proves_slow(lan):
    site = lan(1).serve()
    limit_rate(site.hosts[1], 400, "lo")
    await_stripes(site.cluster, site.world(1, 1, transport="tls", link_threads=0), 4)


@pytest.mark.lengthy
@pytest.mark.usefixtures("namespaces")
def test_a_thread_comes_and_goes_with_an_idle_core(cluster, tmp_path):
    """The ranks read a made-up /proc/stat. The last two share a host and its two cores."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("this needs two cores")
    stat = tmp_path / "stat"
    stat.touch()
    ticks = itertools.count(10**9, 10**4)

    def pass_idle_time():
        with stat.open("r+") as file:
            file.write("cpu  0\n" + "".join(f"cpu{core} 0 0 0 {next(ticks)}\n" for core in cores))
        return stripe_threads(ranks[0])

    script = f'mount --bind {stat} /proc/stat && exec taskset -c {cores[0]},{cores[1]} "$0"'
    prefix = ["unshare", "--mount", "sh", "-c", script]
    shared = {"locality": "shared"}
    ranks = world(cluster, {}, shared, shared, prefix=prefix, transport="tls")
    await_stripes(cluster, ranks, 8)
    until(pass_idle_time)
    assert [stripe_threads(rank) for rank in ranks[1:]] == [0, 0]
    succeed(ranks, LONG)
    until(lambda: stripe_threads(ranks[0]) == 0)


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_a_rank_that_is_lost_in_a_striped_call_is_named(cluster, how):
    ranks = world(cluster, {}, {}, {}, link_threads=1, node_timeout="5s")
    await_stripes(cluster, ranks, 8)
    for rank in ranks:
        rank.tell(f"{LONG} times=1000000000")
    ranks[1].send_signal(how)
    for rank in ranks[::2]:
        check_failure(rank.answer(), "ABORTED", PEER_LOST, "node n1", blamed=1)
    ranks[1].kill()


@pytest.mark.lengthy
def test_stripes_are_encrypted_and_one_that_is_cut_fails_the_link(cluster):
    with Proxy() as proxy:
        ranks = world(cluster, {}, {"listen": proxy.target, "advertise": proxy.address})
        await_stripes(cluster, ranks, 4)
        succeed(ranks, "say swordfish")
        assert not any(b"swordfish" in stream for stream in proxy.streams)
        kept, proxy.sockets = proxy.sockets[:-2], proxy.sockets[-2:]
        proxy.cut()
        proxy.sockets = kept
        for result in answers(ranks, LONG):
            check_failure(result, "ABORTED", LINK_FAILED, "the link from rank")


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["auto", "tls"])
def test_sums_are_the_same_over_a_far_link_with_its_deep_pipeline(lan, transport):
    site = lan(2).serve()
    with far_link(site.hosts[HUB], [site.hosts[1], site.hosts[2]], 20):
        hashes = set()
        for interface in ("eth0", "far*"):
            ranks = site.world(1, 1, 2, interface=interface, job=interface[:3], transport=transport)
            hashes |= {result["value"] for result in succeed(ranks, "try parts count=9000001")}
            succeed(ranks, "reduce_scatter count=3000001", "finish")
    assert len(hashes) == 1
