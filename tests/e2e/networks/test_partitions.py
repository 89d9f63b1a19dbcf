"""Firewalls, lost packets and partitions, between hosts."""

import signal

import network
import pytest
from harness import (
    LINK_FAILED,
    PEER_LOST,
    STEPPER,
    TIMEOUT,
    answers,
    check_failure,
    links_of,
    plain_build_only,
    succeed,
    until,
)
from network import HUB, HUB_ADDRESS, NO_DIALS, ipv4

REJECT = "reject with tcp reset"
RELAY = ("--relay-listen", ":7472", "--ops-listen", "127.0.0.1:7480")


@pytest.mark.parametrize("how", [REJECT, "drop"])
def test_a_firewall_is_found_and_the_dial_reversed(lan, how):
    site = lan(2).serve()
    site.filter(2, f"{NO_DIALS} {how}")
    ranks = site.world(1, 2)
    succeed(ranks[:1], "try send to=1")
    succeed(ranks[1:], "try receive from=0")
    succeed(ranks, "form", "allreduce count=1000000")
    assert links_of(ranks) == [["-", "tls/reversed"], ["tls/reversed", "-"]]
    assert ranks[0].ask("do detour to=1")["text"] == "", "the path was not remembered"
    until(lambda: "a peer could not dial node n1" in site.cluster.process.logged())


@pytest.mark.lengthy
def test_two_firewalls_are_found_and_the_relay_used(lan):
    site = lan(2).serve(*RELAY)
    for host in (1, 2):
        site.filter(host, f"{NO_DIALS} drop")
    ranks = site.world(1, 2)
    succeed(ranks, "allreduce count=1000000")
    assert links_of(ranks)[0] == ["-", "tls/relayed"]
    first, second = site.addresses()
    assert ranks[0].ask("do detour to=1")["text"] == (
        f"connect to {second}: Connection timed out; connect back to {first}: Connection timed out"
    )
    site.filter(2)
    succeed(ranks, "form", "barrier")
    assert links_of(ranks)[0] == ["-", "tls/direct"]


def test_four_ranks_that_only_dial_out(lan):
    site = lan(4).serve(*RELAY)
    for host in range(1, 5):
        site.filter(host, f"{NO_DIALS} drop")
    ranks = site.world(1, 2, 3, 4, dial_only=1)
    succeed(ranks, "allreduce count=3000000", "alltoall count=9")
    assert {link for links in links_of(ranks) for link in links} == {"-", "tls/relayed"}
    assert all(site.listeners(host)[0].startswith("127.0.0.1:") for host in range(1, 5))
    assert site.cluster.metrics()["muster_relay_bytes_total"] > 6 * 4 * 3000000
    succeed(ranks, "finish")


def test_a_node_behind_a_nat_needs_no_setting(lan):
    site = lan(3).serve()
    site.ip(3, "link set eth0 down")
    site.ip(2, f"link add name inner type veth peer name inner netns {site.hosts[3]}")
    for host in (2, 3):
        site.ip(host, f"address add 192.168.5.{host}/24 dev inner")
        site.ip(host, "link set inner up")
    site.ip(3, "route add 10.77.0.0/24 via 192.168.5.2")
    network.run_in(site.hosts[2], "sysctl", "-qw", "net.ipv4.ip_forward=1")
    chain = "chain out { type nat hook postrouting priority 100; oif eth0 masquerade; }"
    network.nft(site.hosts[2], f"table ip test {{\n{chain}\n}}")
    ranks = site.world(1, 3)
    succeed(ranks, "allreduce count=100000", "try letters")
    assert links_of(ranks)[0] == ["-", "tls/reversed"]
    warning = next(c for c in site.doctor(3).answer()["checks"] if c["outcome"] == "warning")
    assert f"dial 192.168.5.3, but the scheduler sees this host as {ipv4(2)}" in warning["message"]


@pytest.mark.parametrize(
    ("how", "words"),
    [(REJECT, "refused"), pytest.param("drop", "timed out", marks=plain_build_only)],
)
def test_a_blocked_pair_is_named_with_both_addresses(lan, how, words):
    site = lan(3).serve()
    site.separate(2, 3, how)
    ranks = site.world(1, 2, 3)
    _, second, third = site.addresses()
    expected = [f"connect to {third}: Connection {words}", f"connect back to {second}", "no relay"]
    for result in answers(ranks, "alltoall count=9 times=2"):
        check_failure(result, "ABORTED", LINK_FAILED, "rank 1 (node n1) to rank 2", *expected)


def test_a_short_op_timeout_names_the_address_too(lan):
    site = lan(2).serve()
    site.separate(1, 2)
    ranks = site.world(1, 2, op_timeout="1s")
    check_failure(ranks[0].ask("barrier"), "DEADLINE_EXCEEDED", TIMEOUT, site.addresses()[1])


@pytest.mark.lengthy
def test_a_slow_dial_gets_a_second_chance_and_needs_no_scheduler(lan):
    site = lan(2).serve()
    ranks = site.world(1, 2)
    site.cluster.process.send_signal(signal.SIGSTOP)
    # Each dial has a port of its own, so this drops all of the first and lets the second in.
    port = site.listeners(2)[0].rpartition(":")[2]
    network.nft(
        site.hosts[2],
        f"""table inet test {{
            set first {{ type inet_service; size 1; flags dynamic; }}
            chain input {{
                type filter hook input priority 0
                tcp dport {port} add @first {{ tcp sport }}
                tcp dport {port} tcp sport @first drop
            }}
        }}""",
    )
    succeed(ranks, "barrier")
    assert links_of(ranks)[0] == ["-", "tls/direct"]


@pytest.mark.lengthy
def test_a_path_that_is_cut_is_noticed_without_the_scheduler(lan):
    site = lan(2).serve()
    ranks = site.world(1, 2, node_timeout="3s")
    succeed(ranks, "barrier")
    site.cluster.process.send_signal(signal.SIGSTOP)
    site.filter(1, f"ip saddr {ipv4(2)} drop")
    check_failure(ranks[0].ask("barrier"), "ABORTED", LINK_FAILED, "no packet has got through")


@pytest.mark.slow
@plain_build_only
def test_time_that_a_link_lay_idle_is_no_silence(lan):
    site = lan(2).serve()
    ranks = site.world(1, 2, node_timeout="8s")
    succeed(ranks, "barrier", "compute ms=9000")
    site.filter(2, f"ip saddr {ipv4(1)} meta l4proto tcp counter drop")
    for rank in ranks:
        rank.tell("barrier times=2")
    until(lambda: int(site.cluster.job()["nodes"][1].get("call", {}).get("elapsedMs", 0)) > 2500)
    site.filter(2)
    assert [rank.answer()["status"] for rank in ranks] == ["OK", "OK"]


@pytest.mark.slow
@plain_build_only
def test_a_path_that_connects_and_carries_nothing_is_left(lan):
    site = lan(2).serve(*RELAY)
    for host in (1, 2):
        site.filter(host, f"ip saddr {ipv4(3 - host)} meta length > 200 drop")
    ranks = site.world(1, 2, op_timeout="70s")
    succeed(ranks, "barrier")
    assert ranks[0].ask("do detour to=1")["text"].count("but did not answer") == 2


@pytest.mark.parametrize("witness", ["elsewhere", "walled in"])
@pytest.mark.lengthy
def test_a_witness_that_cannot_know_condemns_nobody(lan, witness):
    site = lan(2).serve()
    settings = {"workers": 2}
    if witness == "elsewhere":
        suspect, other = {"listen": "127.0.0.1"}, {}
    else:
        suspect, other = {}, {"dial_only": 1}
        site.filter(1, f"{NO_DIALS} {REJECT}")
    ranks = [
        site.scripted_rank(1, **settings, **suspect),
        site.scripted_rank(2, **settings, **other),
    ]
    succeed(ranks, "join")
    ranks[0].kill()
    check_failure(ranks[1].ask("form"), "ABORTED", PEER_LOST, "did not come back")


@pytest.mark.lengthy
def test_a_refusing_firewall_is_not_taken_for_a_death(lan):
    site = lan(2).serve()
    site.filter(2, f"{NO_DIALS} {REJECT}")
    ranks = site.world(1, 2)
    succeed(ranks, "barrier", "do meet first")
    ranks[1].kill()
    check_failure(ranks[0].ask("barrier"), "ABORTED", PEER_LOST, "did not come back")


def test_lost_packets_lose_nothing(lan):
    site = lan(3).serve(*RELAY)
    for host in site.hosts:
        site.filter(host, "meta l4proto tcp numgen random mod 100 < 3 counter drop")
    ranks = [site.scripted_rank(host, workers=3, dial_only=int(host > 1)) for host in (1, 2, 3)]
    succeed(ranks, "join", "form", "alltoall count=100000", "allreduce count=300000 times=3")
    assert links_of(ranks)[1][2] == "tls/relayed"
    assert "counter packets 0 " not in network.run_in(site.hosts[HUB], "nft", "list", "ruleset")


@pytest.mark.parametrize("dial_only", [0, 1])
@pytest.mark.lengthy
def test_a_host_that_vanishes_without_a_reset(lan, dial_only):
    site = lan(3).serve(*RELAY)
    ranks = site.world(1, 2, 3, node_timeout="5s", on_failure="shrink", dial_only=dial_only)
    succeed(ranks, "barrier")
    for rank in ranks:
        rank.tell("allreduce count=100000 times=1000000000")
    site.ip(HUB, "link set port3 nomaster")
    for rank in ranks[:2]:
        check_failure(rank.answer(), "ABORTED", PEER_LOST, "node n2", blamed=2)
    succeed(ranks[:2], "form", "allreduce count=100000", "finish")
    assert ranks[2].answer()["status"] == "ABORTED"
    ranks[2].kill()


@pytest.mark.slow
@plain_build_only
def test_the_relay_lets_go_of_hosts_that_have_vanished(lan):
    site = lan(2).serve(*RELAY)
    ranks = site.world(1, 2, dial_only=1)
    succeed(ranks, "barrier")
    assert site.cluster.metrics()["muster_relay_links"] == 1
    for host in (1, 2):
        site.ip(HUB, f"link set port{host} nomaster")
    until(lambda: site.cluster.metrics()["muster_relay_links"] == 0)


@pytest.mark.lengthy
def test_only_the_schedulers_side_of_a_partition_goes_on(lan):
    site = lan(5).serve()
    settings = {"workers": 5, "on_failure": "shrink", "node_timeout": "5s"}
    ranks = [site.node(host, STEPPER, 100, 20000, node_id=host, **settings) for host in range(1, 6)]
    assert [rank.expect("world")["size"] for rank in ranks] == [5] * 5
    for host in (4, 5):
        site.filter(host, f"ip saddr != {ipv4(9 - host)} drop")
    for host in (1, 2, 3, HUB):
        site.filter(host, f"ip saddr {{ {ipv4(4)}, {ipv4(5)} }} drop")
    cut_at = [rank.expect("failure")["step"] for rank in ranks[3:]]
    until(lambda: all(rank.latest().get("size") == 3 for rank in ranks[:3]))
    for host in site.hosts:
        site.filter(host)
    for rank, step in zip(ranks[3:], cut_at, strict=True):
        end = rank.expect("end")
        assert (end["step"], "evicted" in end["message"]) == (step, True), end
    ranks[0].send_signal(signal.SIGUSR1)
    assert [rank.wait() for rank in ranks] == [0, 0, 0, 1, 1]
    assert site.cluster.job()["state"] == "JOB_STATE_FINISHED"


@pytest.mark.lengthy
def test_a_relay_that_cannot_be_reached_is_named(lan):
    site = lan(2).serve(*RELAY)
    site.filter(HUB, f"ip saddr {ipv4(2)} tcp dport 7472 {REJECT}")
    words = f"on the other side, connect to the relay at {HUB_ADDRESS}:7472: Connection refused"
    for result in answers(site.world(1, 2, dial_only=1), "barrier"):
        check_failure(result, "ABORTED", LINK_FAILED, "node n1 only dials out", words)
