"""Hosts on one machine: network namespaces on a bridge, which has a namespace of its own. None has
a route to anywhere else."""

import contextlib
import ctypes
import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

HUB = 254
HUB_ADDRESS = f"10.77.0.{HUB}"
CLONE_NEWNET = 0x40000000
NO_DIALS = "tcp flags & (syn | ack) == syn"

_serials = itertools.count()


def ipv4(number: int) -> str:
    return f"10.77.0.{number}"


def ipv6(number: int) -> str:
    return f"fd77::{number}"


def is_allowed() -> bool:
    return subprocess.run(["unshare", "--net", "true"], check=False).returncode == 0


def inside(namespace: str) -> list[str]:
    """Returns a prefix that runs a command in the namespace, with the same process id and mounts of
    its own."""
    return ["ip", "netns", "exec", namespace]


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def withdraw() -> None:
    """Gives this thread, and all that it starts, a loopback of their own and no other network."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "make a network namespace")
    ip("link set lo up")


def run_in(host: str, *command: str, text: str = "") -> str:
    words = [*inside(host), *command]
    return subprocess.run(words, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def nft(host: str, script: str) -> None:
    """Replaces the host's rules."""
    run_in(host, "nft", "--file", "-", text=f"flush ruleset\n{script}\n")


def filter_input(host: str, *rules: str) -> None:
    """Sets the host's rules for incoming packets. Without rules, everything is let in."""
    lines = ["type filter hook input priority 0", "iif lo accept", *rules]
    nft(host, "table inet test {\nchain input {\n" + "\n".join(lines) + "\n}\n}")


def limit_rate(host: str, megabits: int, device: str = "eth0") -> None:
    """Limits the rate at which the host sends. A burst is at most a few of the kernel's largest
    packets."""
    bucket = f"tbf rate {megabits}mbit burst 256k latency 20ms"
    subprocess.run(f"tc -n {host} qdisc replace dev {device} root {bucket}".split(), check=True)


def limit_each_flow(host: str, line_megabits: int, flow_megabits: int, port: str) -> None:
    """Limits what the host sends, as a cloud does. Flows are told apart by 8 bits of their "sport"
    or "dport", so now and then two of them share one limit."""
    line = f"rate {line_megabits}mbit burst 256k quantum 64000"
    limits = f"rate 1mbit ceil {flow_megabits}mbit cburst 128k quantum 64000"
    lines = ["qdisc replace dev eth0 root handle 1: htb"]
    lines += [f"class add dev eth0 parent 1: classid 1:1 htb {line}"]
    for flow in range(256):
        name, match = f"1:{flow + 2:x}", f"match ip {port} {flow << 1} 0x1fe"
        lines += [f"class add dev eth0 parent 1:1 classid {name} htb {limits}"]
        lines += [f"filter add dev eth0 parent 1: prio 1 protocol ip u32 {match} flowid {name}"]
    run_in(host, "tc", "-batch", "-", text="\n".join(lines) + "\n")


def limit_window(host: str, buffer_bytes: int) -> None:
    """Limits the buffers of the host's TCP connections, and so their windows."""
    for name in ("tcp_rmem", "tcp_wmem"):
        run_in(host, "tee", f"/proc/sys/net/ipv4/{name}", text=f"4096 131072 {buffer_bytes}")


@contextlib.contextmanager
def far_link(hub: str, pair: list[str], round_trip_ms: int) -> Iterator[None]:
    """Joins two hosts by a second network with that delay. Their devices on it are far1 and far2.
    Large packets keep the cost of the delaying process low."""
    program = os.path.join(os.path.dirname(__file__), "delay_line.py")
    command = [*inside(hub), sys.executable, program, str(round_trip_ms / 2)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as line:
        assert line.stdout is not None
        line.stdout.readline()
        for number, host in enumerate(pair, 1):
            ip(f"-n {hub} link set far{number} netns {host}")
            ip(f"-n {host} address add 10.78.0.{number}/24 dev far{number}")
            ip(f"-n {host} link set far{number} mtu 32000 txqueuelen 10000 up")
        yield


def await_carrier(host: str, device: str) -> None:
    """Waits until the device is up, which the kernel takes up to a second to report."""
    deadline = time.monotonic() + 60
    while " UP " not in run_in(host, "ip", "-brief", "link", "show", device):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{device} has no carrier")
        time.sleep(0.01)


def _give_addresses(namespace: str, device: str, number: int) -> None:
    ip(f"-n {namespace} address add {ipv4(number)}/24 dev {device}")
    ip(f"-n {namespace} address add {ipv6(number)}/64 dev {device} nodad")
    ip(f"-n {namespace} link set {device} up")


@contextlib.contextmanager
def hosts(count: int) -> Iterator[tuple[str, list[str]]]:
    """Yields the bridge's namespace and a list of the hosts' namespaces. Hosts are numbered from 1.
    The process needs the right to make namespaces."""
    hub, *names = (f"muster-{os.getpid()}-{next(_serials)}" for _ in range(count + 1))
    with contextlib.ExitStack() as made:
        # Namespaces outlive the process, so these signals must run the clean-up too.
        for stop in (signal.SIGTERM, signal.SIGHUP):
            earlier = signal.signal(stop, lambda number, _: sys.exit(128 + number))
            made.callback(signal.signal, stop, earlier)
        for name in (hub, *names):
            ip(f"netns add {name}")
            made.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        # A bridge would otherwise change its address with its ports.
        ip(f"-n {hub} link add name hub address 02:77:00:00:00:fe type bridge")
        _give_addresses(hub, "hub", HUB)
        for number, name in enumerate(names, 1):
            ip(f"-n {hub} link add name port{number} type veth peer name eth0 netns {name}")
            ip(f"-n {hub} link set port{number} master hub up")
            _give_addresses(name, "eth0", number)
        yield hub, names
