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
