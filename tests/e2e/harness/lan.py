"""A scheduler and nodes on hosts of their own, which are network namespaces."""

import network
from network import NO_DIALS

from harness import MUSTER, SCRIPTED_RANK, Cluster, run, succeed

SCHEDULER_NAME = "sched.example.org"


class Lan:
    """A network of hosts, which count from 1. The scheduler is on the bridge's host."""

    def __init__(self, hub, hosts, spawn, certs, directory):
        self.hosts = {network.HUB: hub} | dict(enumerate(hosts, 1))
        self.spawn = spawn
        self.certs = certs
        self.names = directory / "hosts"
        self.names.write_text("")
        self.sources = directory / "nsswitch.conf"
        self.sources.write_text("hosts: files\n")

    def on(self, host):
        """Returns a prefix that runs a command on a host. The command gets the host name hostN, and
        looks up all names in the file `names`."""
        script = (
            'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && '
            'echo "$3" >/proc/sys/kernel/hostname && shift 3 && exec "$@"'
        )
        inner = ["unshare", "--uts", "sh", "-c", script, "sh", self.names, self.sources]
        return [*network.inside(self.hosts[host]), *inner, f"host{host}"]

    def serve(self, *flags, listen=f"{network.HUB_ADDRESS}:7470", host=network.HUB, **options):
        prefix = self.on(host)
        self.cluster = Cluster(
            self.spawn, self.certs, listen, flags=flags, prefix=prefix, **options
        )
        return self

    def node(self, host, *command, **settings):
        return self.cluster.node(*self.on(host), *command, **settings)

    def scripted_rank(self, host, **settings):
        return self.node(host, SCRIPTED_RANK, **settings)

    def world(self, *hosts, **settings):
        """Starts one scripted_rank on each host, in order of rank."""
        settings |= {"workers": len(hosts)}
        ranks = [
            self.scripted_rank(host, node_id=f"n{i}", **settings) for i, host in enumerate(hosts)
        ]
        succeed(ranks, "join", "form")
        return ranks

    def addresses(self):
        return [node["address"] for node in self.cluster.job()["nodes"]]

    def filter(self, host, *rules):
        network.filter_input(self.hosts[host], *rules)

    def separate(self, first, second, how="drop"):
        self.filter(first, f"ip saddr {network.ipv4(second)} {NO_DIALS} {how}")
        self.filter(second, f"ip saddr {network.ipv4(first)} {NO_DIALS} {how}")

    def ip(self, host, words):
        network.ip(f"-n {self.hosts[host]} {words}")

    def listeners(self, host):
        lines = run(*self.on(host), "ss", "-Hltn").stdout.splitlines()
        return sorted(line.split()[3] for line in lines)

    def doctor(self, host, *flags, **settings):
        return self.node(host, MUSTER, "doctor", "--json", *flags, **settings)
