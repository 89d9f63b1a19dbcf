"""Hosts on one machine: network namespaces on a bridge, which has a namespace of its own."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

HUB_ADDRESS = "10.77.0.254"


def is_allowed() -> bool:
    return subprocess.run(["unshare", "--net", "true"], check=False).returncode == 0


def inside(namespace: str) -> list[str]:
    return ["ip", "netns", "exec", namespace]


def limit_rate(host: str, megabits: int) -> None:
    """Of what it sends. The bucket holds a few of the kernel's largest packets, and no more."""
    bucket = f"tbf rate {megabits}mbit burst 256k latency 20ms"
    subprocess.run(f"tc -n {host} qdisc replace dev eth0 root {bucket}".split(), check=True)


@contextlib.contextmanager
def hosts(count: int) -> Iterator[tuple[str, list[str]]]:
    """Gives the bridge's namespace and the hosts'. It needs the right to make them."""
    hub, *names = (f"muster-{os.getpid()}-{index}" for index in range(count + 1))

    def ip(words: str) -> None:
        subprocess.run(["ip", *words.split()], check=True)

    with contextlib.ExitStack() as made:
        # Namespaces outlive us, so these must unwind too.
        for stop in (signal.SIGTERM, signal.SIGHUP):
            earlier = signal.signal(stop, lambda number, _: sys.exit(128 + number))
            made.callback(signal.signal, stop, earlier)
        for name in (hub, *names):
            ip(f"netns add {name}")
            made.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {hub} link add name hub up type bridge")
        ip(f"-n {hub} address add {HUB_ADDRESS}/24 dev hub")
        for number, name in enumerate(names, 1):
            ip(f"-n {hub} link add name port{number} type veth peer name eth0 netns {name}")
            ip(f"-n {hub} link set port{number} master hub up")
            ip(f"-n {name} address add 10.77.0.{number}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
        yield hub, names
