"""Nodes that only dial out, and the relay's guards. Localities stand for hosts here."""

import base64
import hmac
import select
import signal
import socket

import pytest
from harness import (
    CURL_JSON,
    LINK_FAILED,
    MUSTER,
    MUSTERD,
    PEER_FINISHED,
    PEER_LOST,
    WAIT_LIMIT_S,
    Cluster,
    answers,
    check_failure,
    links_of,
    run,
    succeed,
    until,
)
from harness.proxy import Proxy

FLAGS = ["--relay-listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0"]


@pytest.fixture
def relayed(spawn, certs):
    return Cluster(spawn, certs, flags=FLAGS)


def world(cluster, *dial_only, **settings):
    settings |= {"workers": len(dial_only)}
    ranks = [
        cluster.scripted_rank(node_id=f"n{i}", locality=f"h{i}", dial_only=only, **settings)
        for i, only in enumerate(dial_only)
    ]
    succeed(ranks, "join", "form")
    return ranks


def test_each_pair_takes_the_shortest_path_that_it_has(relayed):
    ranks = world(relayed, 1, 0, 1, 0)
    succeed(ranks, "sweep most=20000", "try letters", "try shift count=3000000")
    assert links_of(ranks) == [
        ["-", "tls/direct", "tls/relayed", "tls/direct"],
        ["tls/direct", "-", "tls/reversed", "tls/direct"],
        ["tls/relayed", "tls/reversed", "-", "tls/direct"],
        ["tls/direct", "tls/direct", "tls/direct", "-"],
    ]
    assert ranks[1].ask("do detour to=2")["text"] == "node n2 only dials out"
    check_failure(ranks[0].ask("do detour to=4"), "INVALID_ARGUMENT", 0, "ranks are 0 to 3")
    assert run(MUSTER, "status", *relayed.flags("admin")).stdout.count("dials out") == 2
    succeed(ranks, "finish", "free comm")
    until(lambda: relayed.metrics()["muster_relay_links"] == 0)


def test_ranks_of_one_host_need_no_relay(cluster):
    ranks = cluster.world(2, dial_only=1)
    succeed(ranks, "barrier")
    assert links_of(ranks)[0] == ["-", "memory/direct"]


@pytest.mark.lengthy
def test_without_a_relay_the_error_says_what_to_do(cluster):
    words = "node n1 only dials out; node n0 only dials out; the scheduler has no relay (--relay-"
    for result in answers(world(cluster, 1, 1), "barrier"):
        check_failure(result, "ABORTED", LINK_FAILED, words)


@pytest.mark.lengthy
def test_an_advertised_address_is_not_gone_round(relayed):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        ranks = [
            relayed.scripted_rank(locality="a", workers=2, advertise=address),
            relayed.scripted_rank(locality="b", workers=2, dial_only=1),
        ]
        succeed(ranks, "join", "form")
        for result in answers(ranks, "barrier"):
            check_failure(result, "ABORTED", LINK_FAILED, f"back to {address}", "MUSTER_ADVERTISE")


@pytest.mark.parametrize("transport", ["tls", "plaintext"])
def test_the_relay_sees_only_ciphertext(spawn, certs, transport):
    with Proxy() as proxy:
        flags = ["--relay-listen", proxy.target, "--relay-advertise", proxy.address]
        ranks = world(Cluster(spawn, certs, flags=flags), 1, 1, transport=transport)
        assert [result["value"] for result in succeed(ranks, "say swordfish")] == [1, 1]
        seen = b"".join(proxy.streams)
        assert len(seen) > 400000
        assert b"swordfish" not in seen


@pytest.mark.parametrize("sender", [0, 1])
def test_what_was_sent_arrives_after_its_sender_has_gone(relayed, sender):
    ranks = world(relayed, sender, 1, finish_timeout=0)
    succeed(ranks[:1], "try send to=1 count=20000", "finish", "free comm", "free node")
    succeed(ranks[1:], "try receive from=0 count=20000")
    check_failure(ranks[1].ask("try receive from=0"), "ABORTED", PEER_FINISHED, blamed=0)


def test_a_late_receiver_holds_up_only_its_sender(relayed):
    late, others = world(relayed, 1, 1, job="late"), world(relayed, 1, 1)
    succeed(late, "barrier")
    late[0].tell("broadcast count=20000000")
    until(lambda: relayed.job("late")["waitingFor"] == ["n1"])
    succeed(others, "allreduce count=1000000")
    assert relayed.metrics()["muster_relay_bytes_total"] < 60e6
    succeed(late[1:], "broadcast count=20000000")
    assert late[0].answer()["status"] == "OK"


@pytest.mark.parametrize("first_call", ["do links", "barrier"])
@pytest.mark.lengthy
def test_a_death_is_named_and_the_rest_go_on(relayed, first_call):
    ranks = world(relayed, 1, 1, 1, on_failure="shrink")
    succeed(ranks, first_call)
    ranks[1].kill()
    for result in answers(ranks[::2], "barrier"):
        check_failure(result, "ABORTED", PEER_LOST, blamed=1)
    succeed(ranks[::2], "form", "allreduce count=1000", "finish")


@pytest.mark.lengthy
def test_a_restart_breaks_relayed_links_and_a_detour_waits_for_it(spawn, certs, tmp_path):
    flags = ["--relay-listen", "127.0.0.3:0"]
    cluster = Cluster(spawn, certs, "127.0.0.3:0", state=tmp_path / "state.db", flags=flags)
    ranks = world(cluster, 1, 1)
    cluster.stop()
    for rank in ranks:
        rank.tell("barrier")
    cluster.start()
    assert [rank.answer()["status"] for rank in ranks] == ["OK", "OK"]
    cluster.restart()
    for result in answers(ranks, "barrier"):
        check_failure(result, "ABORTED", LINK_FAILED, "it ran through the scheduler's relay")
    succeed(ranks, "form", "allreduce count=1000", "finish")


@pytest.mark.lengthy
def test_a_detour_does_not_wait_for_ever(cluster):
    ranks = world(cluster, 0, 1, on_failure="wait", scheduler_timeout="2s")
    cluster.stop()
    check_failure(ranks[0].ask("barrier"), "ABORTED", LINK_FAILED, cluster.address)


@pytest.mark.lengthy
def test_something_else_at_the_relays_address_is_named(spawn, certs):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        cluster = Cluster(spawn, certs, flags=[*FLAGS, "--relay-advertise", address])
        ranks = world(cluster, 1, 1)
        ranks[1].send_signal(signal.SIGSTOP)
        ranks[0].tell("barrier")
        with other.accept()[0] as connection:
            connection.sendall(b"SSH-2.0-OpenSSH\r\n")
            check_failure(ranks[0].answer(), "ABORTED", LINK_FAILED, address, "not a Muster relay")


class Members:
    """Two members of one group that have no process, and a node that is in another."""

    def __init__(self, cluster, spawn, job="job"):
        self.cluster = cluster
        self.leases = cluster.control_nodes(job, "abc", features=["peer-signal"])
        command = cluster.curl_command("Scheduler/CompleteGroup", "node", *CURL_JSON)
        asking = [
            spawn(*command[:-1], f'{{"lease":"{lease}","key":"k","size":2}}', command[-1])
            for lease in self.leases[:2]
        ]
        (self.id,) = {call.answer()["communicatorId"] for call in asking}

    def signal(self, lease=0, http_status=200, **fields):
        signal = {"type": "SIGNAL_TYPE_MEET_AT_RELAY", "communicatorId": self.id, "toRank": 1}
        body = {"lease": self.leases[lease], "signal": signal | fields}
        return self.cluster.call("Scheduler/SignalPeer", body, http_status=http_status)

    def tickets(self, spawn, **fields):
        """Rank 0's, and that which rank 1 finds in its events."""
        command = self.cluster.curl_command("Scheduler/WatchEvents", "node", "-N", *CURL_JSON)
        events = spawn(*command[:-1], f'{{"lease":"{self.leases[1]}"}}', command[-1])
        events.answer()
        own = self.signal(**fields)["ticket"]
        return own, events.answer()["signal"]["ticket"]


def connect(cluster):
    host, port = cluster.relay_address.split(":")
    return socket.create_connection((host, int(port)), WAIT_LIMIT_S)


def read_all(connection):
    return connection.makefile("rb").read()


def visit(cluster, ticket, challenge=None):
    connection = connect(cluster)
    opening = connection.makefile("rb").read(32)
    assert opening[:16] == b"MUSTER RELAY 1\r\n"
    text, secret = (base64.b64decode(ticket[name]) for name in ("pass", "secret"))
    proof = hmac.digest(secret, challenge or opening[16:], "sha256")
    connection.sendall(bytes([len(text)]) + text + proof)
    return connection


def test_only_members_of_one_group_get_tickets(relayed, spawn):
    members = Members(relayed, spawn)
    assert "not a member" in members.signal(2, None)["message"]
    assert members.signal(1, 403)["message"] == "rank 0 is not node b"
    for fields in ({"toRank": 2}, {"toRank": -1}, {"toRank": 0}, {"type": 9}, {"message": "\x1b"}):
        assert members.signal(0, 400, **fields)["code"] == "invalid_argument"
    relayed.call("Scheduler/SignalPeer", {"lease": members.leases[0]}, http_status=400)
    assert "ticket" in members.signal()
    relayed.admin("EvictNode", job="job", nodeId="b")
    assert "ticket" not in members.signal(0, None)


def test_only_the_two_tickets_of_one_link_are_joined(relayed, spawn):
    members = Members(relayed, spawn)
    first, second = members.tickets(spawn)
    others = [members.tickets(spawn, isForMessages=True)[1]]
    others.append(Members(relayed, spawn, "other").tickets(spawn)[1])
    forged = first | {"pass": second["pass"]}
    for refused in (visit(relayed, forged), visit(relayed, first, challenge=bytes(16))):
        assert refused.recv(9) == b"T"

    strays = [visit(relayed, ticket) for ticket in others]
    twins = [visit(relayed, first) for _ in range(2)]
    (superseded,) = select.select(twins, [], [], WAIT_LIMIT_S)[0]
    assert superseded.recv(9) == b""
    twins.remove(superseded)
    assert relayed.metrics()["muster_relay_joined_links_total"] == 0

    near, far = twins[0], visit(relayed, second)
    assert near.recv(1) == far.recv(1) == b"J"
    near.sendall(b"hello")
    near.shutdown(socket.SHUT_WR)
    assert read_all(far) == b"hello"
    far.sendall(b"bye")
    far.close()
    assert read_all(near) == b"bye"
    assert not select.select(strays, [], [], 0)[0]
    assert first["secret"] not in relayed.process.logged()


def test_junk_and_idle_connections_harm_nobody(spawn, certs):
    cluster = Cluster(spawn, certs, flags=FLAGS, prefix=["prlimit", "--nofile=400"])
    idle = [connect(cluster) for _ in range(500)]
    for _ in range(100):
        with connect(cluster) as junk:
            junk.sendall(b"G")
            assert read_all(junk)[32:] == b"T"
    succeed(world(cluster, 1, 1), "allreduce count=1000")
    assert len(read_all(idle[0])) == 32
    assert cluster.process.logged().count("no valid ticket") in range(20, 100)
    assert cluster.metrics()["muster_relay_refusals_total"] == 100


@pytest.mark.lengthy
def test_the_limit_on_links_is_named(spawn, certs):
    cluster = Cluster(spawn, certs, flags=FLAGS, prefix=["prlimit", "--nofile=100"])
    ranks = world(cluster, *[1] * 5)
    succeed(ranks, "barrier", "alltoall count=1")
    assert cluster.metrics()["muster_relay_links"] == 10
    more = world(cluster, 1, 1, job="more")
    for result in answers(more, "barrier"):
        check_failure(result, "ABORTED", LINK_FAILED, "at its limit of links")
    assert "its limit of 10 links" in cluster.process.logged()
    succeed(ranks, "barrier", "finish", "free comm")
    until(lambda: cluster.metrics()["muster_relay_links"] == 0)
    succeed(more, "form", "barrier")


def test_stripes_leave_most_of_the_relay_to_links(spawn, certs):
    cluster = Cluster(spawn, certs, flags=FLAGS, prefix=["prlimit", "--nofile=120"])
    ranks = world(cluster, 1, 1)
    succeed(ranks, "allreduce count=1000000")
    until(lambda: cluster.metrics()["muster_relay_links"] == 12 // 4)
    succeed(world(cluster, *[1] * 4, job="more"), "alltoall count=1")
    succeed(ranks, "allreduce count=1000000")
    assert cluster.metrics()["muster_relay_links"] == 12 // 4 + 6


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--relay-advertise", "a:1"], "--relay-advertise needs --relay-listen"),
        (["--relay-listen", "70000"], '--relay-listen is "70000"'),
        (["--relay-listen", "0", "--relay-advertise", "0.0.0.0:1"], "cannot be dialled"),
        (["--relay-listen", "0", "--relay-advertise", "1-2"], "expected one port"),
    ],
)
def test_bad_flags_are_refused(flags, words):
    assert words in run(MUSTERD, "scheduler", "--insecure", *flags, status=2).stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"dial_only": 1, "advertise": "a"}, "nothing to advertise"),
        ({"dial_only": 1, "listen": "0.0.0.0:7500"}, "listens on loopback"),
        ({"dial_only": 1, "interface": "lo"}, "listens on loopback"),
        ({"listen": "7500-7501", "advertise": "7500"}, "of the same length"),
        ({"advertise": "fe80::1"}, "is link-local"),
        ({"interface": "lo", "listen": "127.0.0.1"}, "only one of them"),
        ({"listen": "7500-7501", "advertise": "7500-7502"}, "of the same length"),
        ({"advertise": "[::]:7500"}, "cannot be dialled"),
        ({"advertise": "[fe80::1%eth0]:7500"}, "has a zone"),
        ({"interface": "10.0.0.0/33"}, "0 to 32 bits"),
        ({"interface": "10.0.0/8"}, "networks such as"),
        ({"interface": "eth0,,eth1"}, "with commas between"),
    ],
)
def test_bad_settings_are_refused(cluster, settings, words):
    result = cluster.scripted_rank(workers=1, **settings).ask("join")
    names = [f"MUSTER_{name.upper()}" for name in settings]
    check_failure(result, "INVALID_ARGUMENT", 0, words, *names)
