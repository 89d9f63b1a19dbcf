"""The NCCL plug-in, under a driver that calls it as NCCL does. Localities stand for hosts here."""

import signal

import pytest
from harness import (
    BUILD,
    MUSTER,
    NEVER,
    WAIT_LIMIT_S,
    Cluster,
    environment,
    plain_build_only,
    run,
    until,
)
from harness.proxy import Proxy
from harness.pythons import RANKS, launch

CASES = BUILD / "bin/net_cases"
PLUGIN = BUILD / "lib/libnccl-net-muster.so"
RELAY = ["--relay-listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0"]
SYSTEM_ERROR, INVALID_USAGE, REMOTE_ERROR = (f"result {number}: Muster: " for number in (2, 5, 6))


@pytest.fixture
def start(tmp_path):
    """Starts one driver for each dictionary of settings, as a launcher on each host would."""

    def start_ranks(cluster, case, *own_settings, how=(), prefixes=None, **settings):
        ranks = []
        for rank, own in enumerate(own_settings):
            variables = {"NCCL_NET": "muster", "NCCL_NET_PLUGIN": PLUGIN, "RANK": rank}
            variables |= {"WORLD_SIZE": len(own_settings)} | own.pop("variables", {})
            command = ["env", *(f"{name}={value}" for name, value in variables.items())]
            command = [*(prefixes[rank] if prefixes else ()), *command, CASES, tmp_path, case, *how]
            place = {"node_id": f"n{rank}", "rank": rank, "locality": f"h{rank}"}
            place["workers"] = len(own_settings)
            ranks.append(cluster.node(*command, **place | settings | own))
        return ranks

    return start_ranks


def check_done(cluster, ranks):
    assert [rank.line() for rank in ranks] == ["done"] * len(ranks)
    assert [rank.wait(WAIT_LIMIT_S) for rank in ranks] == [0] * len(ranks)
    cluster.await_state("FINISHED")


def check_ends(ranks, beginning, *parts):
    for line in (rank.line() for rank in ranks):
        assert line.startswith(beginning), line
        assert all(part in line for part in parts), line


@pytest.mark.parametrize(
    ("size", "how", "settings"),
    [
        (2, [], {"stripes": 4, "link_threads": 1}),
        pytest.param(3, ["attaches"], {}, marks=pytest.mark.lengthy),
        (2, ["attaches"], {"locality": "one"}),
    ],
    ids=["striped", "three", "shared memory"],
)
def test_messages_of_every_size_arrive_in_order_before_and_after_unloading(
    cluster, start, size, how, settings
):
    check_done(cluster, start(cluster, "exchange", *({} for _ in range(size)), how=how, **settings))


@pytest.mark.parametrize("case", ["stalled", "abandon"])
@pytest.mark.parametrize("settings", [{"stripes": 4}, {"locality": "one"}], ids=["tls", "memory"])
def test_one_connection_does_not_harm_another(cluster, start, case, settings):
    check_done(cluster, start(cluster, case, {}, {}, **settings))


@pytest.mark.parametrize(("dial_only", "is_relayed"), [((0, 1), False), ((1, 1), True)])
def test_ranks_that_cannot_be_dialled_are_reached(spawn, certs, start, dial_only, is_relayed):
    cluster = Cluster(spawn, certs, flags=RELAY)
    check_done(cluster, start(cluster, "ring", *({"dial_only": only} for only in dial_only)))
    assert (cluster.metrics()["muster_relay_bytes_total"] > 10**7) == is_relayed


@pytest.mark.parametrize(("transport", "is_readable"), [("auto", False), ("plaintext", True)])
def test_the_data_passes_the_nodes_one_port_and_cannot_be_read(
    cluster, start, transport, is_readable
):
    with Proxy() as first, Proxy() as second:
        places = [{"listen": one.target, "advertise": one.address} for one in (first, second)]
        check_done(cluster, start(cluster, "ring", *places, transport=transport))
        for proxy in (first, second):
            assert sum(map(len, proxy.streams)) > 10**7
            assert any(b"gradient" in stream for stream in proxy.streams) == is_readable


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_rank_is_named_to_all_others(cluster, start, how):
    timeout = "3s" if how == signal.SIGSTOP else NEVER
    ranks = start(cluster, "endless", {}, {}, {}, node_timeout=timeout)
    check_ends(ranks, "running")
    ranks[1].send_signal(how)
    check_ends(ranks[::2], REMOTE_ERROR, "rank 1 (node n1) was lost")
    ranks[1].kill()


@pytest.mark.slow
def test_a_path_that_goes_silent_fails_the_call(lan, start):
    site = lan(2).serve()
    prefixes = [site.on(1), site.on(2)]
    ranks = start(site.cluster, "endless", {}, {}, prefixes=prefixes, node_timeout="3s")
    check_ends(ranks, "running")
    site.filter(1, "ip saddr 10.77.0.2 drop")
    check_ends(ranks, REMOTE_ERROR, "no packet has got through")


def test_a_receive_learns_that_its_sender_has_closed(cluster, start):
    ranks = start(cluster, "closed", {}, {})
    check_ends(ranks[:1], REMOTE_ERROR, "rank 1 (node n1) has closed its end")


def test_a_message_that_exceeds_its_receive_fails_both_ranks(cluster, start):
    ranks = start(cluster, "oversize", {}, {})
    check_ends(ranks[:1], INVALID_USAGE, "rank 1 sent 100 bytes, and rank 0 had room for 10")
    check_ends(ranks[1:], "result", "rank 1 sent 100 bytes")


@pytest.mark.parametrize(
    ("case", "settings", "result", "words"),
    [
        ("huge", {}, INVALID_USAGE, "larger than 1 GiB"),
        ("flood", {}, REMOTE_ERROR, "opened more than 4096 streams"),
        ("lonely", {"op_timeout": "300ms"}, SYSTEM_ERROR, "no rank has connected for 300 ms"),
    ],
)
def test_each_limit_is_named(cluster, start, case, settings, result, words):
    check_ends(start(cluster, case, {}, **settings), result, words)


@pytest.mark.parametrize(
    ("handle", "words"),
    [(b"\2\0", "does not use this plug-in"), (b"muster handle 1\0stranger", "is not a member")],
)
def test_a_handle_leads_only_to_members(cluster, start, tmp_path, handle, words):
    (tmp_path / "handle.0.7").write_bytes(handle.ljust(128, b"\0"))
    check_ends(start(cluster, "stranger", {}), INVALID_USAGE, words)


def test_a_program_that_has_joined_is_not_replaced(cluster, start):
    check_ends(start(cluster, "ring", {}, how=["joins"]), INVALID_USAGE, "call muster_nccl_attach")


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"NCCL_NET_PLUGIN": "/none.so"}, "/none.so: cannot open"),
        ({"NCCL_NET_PLUGIN": "libm.so.6"}, "must be the path of this release's"),
        ({"NCCL_NET": "Socket"}, "NCCL would not use Muster's links"),
    ],
)
def test_all_hear_why_one_rank_cannot_have_the_plug_in(cluster, start, variables, words):
    ranks = start(cluster, "ring", {}, {"variables": variables}, how=["attaches"])
    check_ends(ranks, "carry NCCL's traffic", "on rank 1", words)


def test_listening_does_not_wait_for_ranks_that_have_not_joined(cluster, start, tmp_path):
    (rank,) = start(cluster, "lonely", {"workers": 2})
    until((tmp_path / "handle.0.0").exists)
    rank.kill()


def test_a_join_that_fails_says_why(cluster, start):
    ranks = start(cluster, "lonely", {"workers": 2, "join_timeout": "300ms"})
    check_ends(ranks, "result", "Muster: accept: join job")


def test_under_the_launcher_a_program_that_knows_nothing_of_muster_uses_it(tmp_path):
    assert launch(2, CASES, tmp_path, "ring").stdout.split() == ["done"] * 2


def nccl_variables(*flags, **variables):
    command = (
        MUSTER,
        "run",
        "-n",
        1,
        *flags,
        "--",
        "sh",
        "-c",
        'echo "$NCCL_NET|$NCCL_NET_PLUGIN$NCCL_IB_DISABLE"',
    )
    result = run(*command, env=environment() | variables)
    return result.stdout.strip(), "--transport plaintext" in result.stderr


def test_the_launcher_leaves_nccl_no_other_network_unless_told_to():
    ours, plaintext = f"muster|{PLUGIN}1", ["--transport", "plaintext"]
    assert nccl_variables() == (ours, False)
    assert nccl_variables(NCCL_NET="IB", NCCL_NET_PLUGIN="ofi") == (ours, True)
    assert nccl_variables(*plaintext, NCCL_NET="IB", NCCL_NET_PLUGIN="ofi") == ("IB|ofi", False)
    assert nccl_variables(*plaintext, NCCL_NET="muster", NCCL_NET_PLUGIN="x") == ("|", False)


def test_the_launcher_mentions_rdma_once(cluster, namespaces):
    script = (
        "mount -t tmpfs none /mnt && cp -a /dev/null /dev/urandom /mnt && mkdir /mnt/infiniband && "
        'touch /mnt/nvidiactl /mnt/infiniband/uverbs0 && mount --bind /mnt /dev && exec "$@"'
    )
    launcher = MUSTER, "run", "-n", 2, *cluster.flags("node"), "--job", "job", "--", "true"
    errors = run("unshare", "--mount", "sh", "-c", script, "-", *launcher, status=None).stderr
    assert errors.count("this host has RDMA, which is faster for NCCL") == 1, errors


@plain_build_only
@pytest.mark.lengthy
def test_pytorchs_nccl_groups_get_a_network(each_torch_python, tmp_path):
    library = BUILD / "lib/libnet_cases_library.so"
    output = launch(3, *each_torch_python, RANKS / "nccl_groups.py", library, tmp_path).stdout
    assert output.count("done") == 3 + 3 + 2
