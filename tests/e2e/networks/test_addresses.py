"""Which address a node gets, and finding the scheduler, across hosts."""

import network
import pytest
from harness import (
    MUSTERD,
    SCHEDULER_LOST,
    check_failure,
    links_of,
    plain_build_only,
    run,
    succeed,
    until,
)
from harness.lan import SCHEDULER_NAME
from network import HUB, HUB_ADDRESS, ipv4, ipv6

BY_NAME = f"{SCHEDULER_NAME}:7470"


def hosts_of(site):
    return [address.rpartition(":")[0] for address in site.addresses()]


def check_sums(ranks):
    succeed(ranks, "allreduce count=100000", "try letters")
    assert links_of(ranks)[0][1] == "tls/direct"


def test_the_hosts_name_plays_no_part(lan):
    site = lan(3).serve()
    site.names.write_text(f"127.0.1.1 host1\n{ipv4(1)} host3\n{ipv4(2)} localhost\n")
    check_sums(site.world(1, 2, 3))
    assert hosts_of(site) == [ipv4(1), ipv4(2), ipv4(3)]
    assert [node["locality"] for node in site.cluster.job()["nodes"]] == ["host1", "host2", "host3"]


def test_ipv6_alone(lan):
    site = lan(3)
    for host in site.hosts:
        site.ip(host, f"-4 address flush dev {'hub' if host == HUB else 'eth0'}")
    site.names.write_text(f"{ipv6(HUB)} {SCHEDULER_NAME}\n{ipv6(3)} third.example.org\n")
    site.serve("--ops-listen", "[::]:7480", listen=f"[{ipv6(HUB)}]:7470")
    ranks = [
        site.scripted_rank(1, workers=3),
        site.scripted_rank(2, workers=3, scheduler=ipv6(HUB), listen=f"[{ipv6(2)}]:7500"),
        site.scripted_rank(
            3, workers=3, scheduler=BY_NAME, listen="::", advertise="third.example.org"
        ),
    ]
    succeed(ranks, "join", "form")
    check_sums(ranks)
    assert hosts_of(site) == [f"[{ipv6(1)}]", f"[{ipv6(2)}]", "third.example.org"]
    assert "ok" in run(*site.on(1), "curl", "-sS", f"http://[{ipv6(HUB)}]:7480/readyz").stdout
    result = site.scripted_rank(1, listen="0.0.0.0").ask("join")
    check_failure(result, "INVALID_ARGUMENT", 0, "0.0.0.0 is IPv4 alone", ipv6(1))


def test_both_families_in_one_job(lan):
    site = lan(2).serve(listen=":7470")
    ranks = [site.scripted_rank(1, workers=2, scheduler=HUB_ADDRESS)]
    ranks.append(site.scripted_rank(2, workers=2, scheduler=f"[{ipv6(HUB)}]:7470"))
    succeed(ranks, "join", "form")
    check_sums(ranks)


def test_without_ipv6_all_is_quietly_ipv4(lan):
    site = lan(2)
    for host in site.hosts:
        run(*site.on(host), "sysctl", "-w", "net.ipv6.conf.all.disable_ipv6=1")
    site.names.write_text(f"{ipv6(HUB)} {SCHEDULER_NAME}\n{HUB_ADDRESS} {SCHEDULER_NAME}\n")
    site.serve("--log-level", "warning", listen=":7470", state=site.names.parent / "state.db")
    ranks = site.world(1, 2, scheduler=BY_NAME)
    check_sums(ranks)
    assert [process.logged() for process in (site.cluster.process, *ranks)] == ["", "", ""]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        (None, ipv4),
        ("eth0", ipv4),
        ("fast*", lambda host: f"10.88.0.{host}"),
        ("ib0, 10.88.0.0/16 ,eth0", lambda host: f"10.88.0.{host}"),
        ("fd77::/64", lambda host: f"[{ipv6(host)}]"),
    ],
)
def test_an_interface_or_a_network_can_be_chosen(lan, choice, expected):
    site = lan(2).serve()
    site.ip(1, "link add name ib0 up type veth peer name unplugged")
    site.ip(1, "address add 10.66.0.1/24 dev ib0")
    site.ip(1, f"link add name fast0 type veth peer name fast1 netns {site.hosts[2]}")
    for host in (1, 2):
        site.ip(host, f"address add 10.88.0.{host}/24 dev fast{host - 1}")
        site.ip(host, f"link set fast{host - 1} up")
    for host in (1, 2):
        for device in ("eth0", f"fast{host - 1}"):
            network.await_carrier(site.hosts[host], device)
    check_sums(site.world(1, 2, interface=choice))
    assert hosts_of(site) == [expected(1), expected(2)]
    assert [site.listeners(host) for host in (1, 2)] == [[address] for address in site.addresses()]


def test_an_address_that_the_host_lacks_is_named_beside_those_it_has(lan):
    site = lan(1).serve()
    network.await_carrier(site.hosts[1], "eth0")
    own = f"eth0 {ipv4(1)}/24"
    for setting in ({"interface": "10.9.0.0/16,eth1"}, {"listen": "10.9.9.9:7500"}):
        result = site.scripted_rank(1, workers=1, **setting).ask("join")
        ((name, value),) = setting.items()
        check_failure(result, "FAILED_PRECONDITION", 0, f"MUSTER_{name.upper()}", value, own)
    for flag in ("--listen", "--ops-listen", "--relay-listen"):
        command = [MUSTERD, "scheduler", "--insecure", flag, "10.9.9.9:7000"]
        errors = run(*site.on(1), *command, status=1).stderr
        assert "listen on 10.9.9.9:7000" in errors
        assert own in errors
    assert site.cluster.job()["code"] == "not_found"


def test_nothing_listens_outside_the_range(lan):
    site = lan(1).serve()
    ranks = site.world(1, 1, 1, 1, listen="7500-7503")
    succeed(ranks, "alltoall count=5", "try letters")
    assert site.listeners(1) == [f"{ipv4(1)}:{port}" for port in range(7500, 7504)]
    result = site.scripted_rank(1, listen="7500-7503").ask("join")
    check_failure(result, "RESOURCE_EXHAUSTED", 0, f"{ipv4(1)}:7500-7503", "used up")


def test_told_to_listen_on_loopback_nothing_listens_elsewhere(lan):
    flags = ["--ops-listen", "127.0.0.1:7480", "--relay-listen", "127.0.0.1:7472"]
    site = lan(1).serve(*flags, listen="127.0.0.1:7470", host=1)
    succeed(site.world(1, 1, transport="tls"), "allreduce count=9")
    assert [address.split(":")[0] for address in site.listeners(1)] == ["127.0.0.1"] * 5


def test_forwarded_ports_are_advertised(lan):
    site = lan(2).serve()
    rules = "".join(f"tcp dport {17500 + i} dnat to {ipv4(2)}:{7500 + i}; " for i in range(2))
    chains = [
        f"chain on_{hook} {{ type nat hook {hook} priority -100; {rules}}}"
        for hook in ("prerouting", "output")
    ]
    network.nft(site.hosts[2], "\n".join(["table ip test {", *chains, "}"]))
    behind = {"listen": "7500-7501", "advertise": f"{ipv4(2)}:17500-17501", "workers": 3}
    ranks = [
        site.scripted_rank(1, workers=3),
        *(site.scripted_rank(2, node_id=i, **behind) for i in range(2)),
    ]
    succeed(ranks, "join", "form", "alltoall count=9")
    assert sorted(site.addresses()[1:]) == [f"{ipv4(2)}:17500", f"{ipv4(2)}:17501"]
    assert links_of(ranks)[0] == ["-", "tls/direct", "tls/direct"]


@pytest.mark.lengthy
def test_of_two_addresses_the_good_one_is_used_or_both_are_named(lan):
    site = lan(2).serve()
    site.filter(2, "meta l4proto tcp drop")
    site.names.write_text(f"{ipv4(2)} {SCHEDULER_NAME}\n{HUB_ADDRESS} {SCHEDULER_NAME}\n")
    succeed([site.scripted_rank(1, workers=1, scheduler=BY_NAME, scheduler_timeout="9s")], "join")
    site.names.write_text(f"10.99.0.1 {SCHEDULER_NAME}\n{ipv4(1)} {SCHEDULER_NAME}\n")
    result = site.scripted_rank(1, workers=1, scheduler=BY_NAME, scheduler_timeout="1s").ask("join")
    words = ["10.99.0.1: Network is unreachable", f"{ipv4(1)}: Connection refused"]
    check_failure(result, "DEADLINE_EXCEEDED", SCHEDULER_LOST, *words)


@pytest.mark.parametrize(
    "failing_for", ["1s", pytest.param("35s", marks=[pytest.mark.slow, plain_build_only])]
)
@pytest.mark.lengthy
def test_one_join_outlasts_a_name_that_fails_and_then_refuses_and_later_moves(lan, failing_for):
    site = lan(3)
    state = site.names.parent / "state.db"
    site.serve(state=state).cluster.stop()
    node = site.scripted_rank(1, workers=1, scheduler=BY_NAME)
    node.tell("join")

    def check_others_hear(words, timeout):
        other = site.scripted_rank(2, scheduler=BY_NAME, scheduler_timeout=timeout)
        check_failure(other.ask("join"), "DEADLINE_EXCEEDED", SCHEDULER_LOST, words)

    check_others_hear(f"look up {SCHEDULER_NAME}", failing_for)
    site.names.write_text(f"{HUB_ADDRESS} {SCHEDULER_NAME}\n")
    check_others_hear("Connection refused", "2s")
    site.cluster.start()
    assert node.answer()["status"] == "OK"

    site.cluster.stop()
    site.serve(listen=f"{ipv4(3)}:7470", host=3, state=state)
    site.names.write_text(f"{ipv4(3)} {SCHEDULER_NAME}\n")
    succeed([node], "form", "finish")
    until(lambda: "finished" in site.cluster.process.logged())


def test_two_level_crosses_the_network_once_for_each_host(lan):
    site = lan(2).serve()
    ranks = site.world(1, 1, 2, 2)
    succeed(ranks, "form algorithm=two_level", "allreduce count=1")
    site.filter(2, f"ip saddr {ipv4(1)} counter")
    count = 1000000
    succeed(ranks, f"allreduce count={count}")
    rules = run(*site.on(2), "nft", "list", "ruleset").stdout
    assert 4 * count < int(rules.partition(" bytes ")[2].split()[0]) < 4.4 * count
    assert links_of(ranks) == [
        ["-", "memory/direct", "tls/direct", "-"],
        ["memory/direct", "-", "-", "-"],
        ["tls/direct", "-", "-", "memory/direct"],
        ["-", "-", "memory/direct", "-"],
    ]
