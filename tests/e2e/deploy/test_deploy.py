"""Follows docs/deploy.md, with namespaces for hosts and a stand-in for scp."""

import re
import signal

import network
import pytest
from harness import BUILD, MUSTER, ROOT, WAIT_LIMIT_S, environment, plain_build_only, run, until
from harness.lan import SCHEDULER_NAME

ADMIN = 5
HOSTS = {f"gpu{number}": number for number in range(1, 5)}
HOSTS |= {SCHEDULER_NAME: network.HUB, "admin": ADMIN}
STAND_IN_SCP = """#!/bin/bash
to=${!#}
cp "${@:1:$#-1}" "../${to%%:*}/${to#*:}"
"""


class Manual:
    """Runs the page's blocks. Each host has a directory, and remembers what it has exported."""

    def __init__(self, site, directory):
        self.site = site
        self.directory = directory
        page = (ROOT / "docs/deploy.md").read_text()
        self.blocks = re.findall(r"^```sh\n# On .*?\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
        self.unused = set(self.blocks)
        self.exports = dict.fromkeys(HOSTS, "")
        for host in HOSTS:
            (directory / host).mkdir()
        run("cmake", "--install", BUILD, "--prefix", directory / "prefix")
        (directory / "prefix/bin/scp").write_text(STAND_IN_SCP)
        (directory / "prefix/bin/scp").chmod(0o755)

    def start(self, host, words):
        (block,) = (block for block in self.blocks if words in block)
        self.unused.discard(block)
        # So that the process is the command's, and signals reach it.
        is_command = block.count("\n") == 1 and block.startswith("muster")
        script = self.exports[host] + ("exec " if is_command else "") + block
        self.exports[host] += "".join(re.findall(r"^export .*\n", block, re.MULTILINE))
        variables = environment()
        variables["PATH"] = f"{self.directory}/prefix/bin:{variables['PATH']}"
        command = [*self.site.on(HOSTS[host]), "bash", "-ec", script]
        return self.site.spawn(*command, cwd=self.directory / host, env=variables)

    def do(self, host, words):
        return output_of(self.start(host, words))

    def await_training(self, epoch):
        """Waits for a collective that began after now."""

        def call_number():
            status = self.start("admin", "muster status")
            text = status.stdout.read().decode()
            call = re.search(r"allreduce #(\d+)", text)
            return status.wait() == 0 and f"ready, 3 of 3 nodes, epoch {epoch}," in text and call

        first = int(until(call_number)[1])
        return until(lambda: (call := call_number()) and int(call[1]) > first and call.string)


def output_of(process):
    assert process.wait(WAIT_LIMIT_S) == 0, process.logged()
    return (process.unread + process.stdout.read()).decode()


@pytest.mark.slow
@plain_build_only
def test_the_page_leads_to_a_trained_model(lan, tmp_path):
    site = lan(ADMIN)
    site.names.write_text(f"{network.HUB_ADDRESS} {SCHEDULER_NAME}\n")
    manual = Manual(site, tmp_path)
    for host, number in HOSTS.items():
        port = 7470 if host == SCHEDULER_NAME else 7500
        site.filter(number, f"tcp dport != {port} ct state new drop")

    manual.do("admin", "certs init")
    scheduler = manual.start(SCHEDULER_NAME, "musterd scheduler")
    assert scheduler.line().startswith("listening on")
    for number in range(1, 5):
        manual.do(f"gpu{number}", "MUSTER_WORKERS")
    for doctor in [manual.start(f"gpu{number}", "muster doctor") for number in (1, 2, 3)]:
        assert len(re.findall("direct +direct +tls", output_of(doctor))) == 3

    # Slow links make the job last for as long as the test needs it.
    for number in range(1, 5):
        network.limit_rate(site.hosts[number], 10)
    workers = [manual.start(f"gpu{number}", "example-train") for number in (1, 2, 3)]
    assert f"{network.ipv4(3)}:7500" in manual.await_training(epoch=1)

    site.ip(network.HUB, "link set port3 nomaster")
    workers.pop().kill()
    manual.do("admin", "revoke certs gpu3")
    workers.append(manual.start("gpu4", "example-train"))
    assert re.search(rf"^2 .* {network.ipv4(4)}:7500", manual.await_training(epoch=2), re.MULTILINE)

    scheduler.send_signal(signal.SIGKILL)
    scheduler.wait()
    scheduler = manual.start(SCHEDULER_NAME, "musterd scheduler")
    manual.await_training(epoch=2)

    manual.do("admin", "certs renew")
    until(lambda: "revoked certificates: 6" in scheduler.logged())
    manual.await_training(epoch=2)

    for number in range(1, 5):
        network.run_in(site.hosts[number], "tc", "qdisc", "delete", "dev", "eth0", "root")
    output = "".join(output_of(worker) for worker in workers)
    assert len(re.findall(r"going on from step [1-9]", output)) == 1
    assert "lost" not in scheduler.logged()
    undisturbed = [MUSTER, "run", "-n", 3, "--transport", "tls", BUILD / "bin/muster-example-train"]
    assert output.splitlines()[-2:] == run(*undisturbed).stdout.splitlines()[-2:]
    assert "identical weights" in output.splitlines()[-2]
    assert not manual.unused
