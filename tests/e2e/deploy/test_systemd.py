"""Readiness notification, and the units: as systemd's tools judge them, and under systemd."""

import contextlib
import json
import os
import re
import shutil
import socket
import time
from pathlib import Path

import network
import numpy as np
import pytest
from harness import (
    BUILD,
    CURL_JSON,
    MUSTER,
    MUSTERD,
    NEVER,
    ROOT,
    SCRIPTED_RANK,
    WAIT_LIMIT_S,
    debian_root,
    environment,
    plain_build_only,
    run,
    succeed,
    until,
)
from harness.isolation import ALONE, SYSTEM_PATH, beside, inside, on_host, running, status_of
from harness.servers import client_directory, load_model, write_plan

UNIT = "musterd-scheduler.service"
SERVER_UNIT = "musterd-server.service"
each_unit = pytest.mark.parametrize("unit", [UNIT, SERVER_UNIT])


@pytest.fixture(params=["path", "abstract"])
def manager(request, tmp_path):
    """A socket such as systemd listens on, and its name."""
    name = f"{tmp_path}/n" if request.param == "path" else f"@muster-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(re.sub("^@", "\0", name))
        listener.settimeout(WAIT_LIMIT_S)
        yield listener, name


def start_daemon(spawn, name, *flags, role="scheduler"):
    command = [MUSTERD, role, "--insecure", "--listen", "127.0.0.1:0", *flags]
    return spawn(*command, env=environment() | {"NOTIFY_SOCKET": name})


def check_serving(process):
    address = process.line().removeprefix("listening on ")
    run(MUSTER, "status", "--insecure", "--scheduler", address)


def fill(listener):
    """Gives the number of datagrams that it took."""
    count = 0
    while True:
        # One sender's own buffer might fill up first.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            try:
                sender.sendto(b"STATUS=busy", socket.MSG_DONTWAIT, listener.getsockname())
            except BlockingIOError:
                return count
        count += 1


def test_it_says_when_it_is_ready_and_when_it_stops(spawn, manager):
    listener, name = manager
    process = start_daemon(spawn, name)
    assert listener.recv(100) == b"READY=1"
    check_serving(process)
    process.terminate()
    assert listener.recv(100) == b"STOPPING=1"
    assert process.wait(WAIT_LIMIT_S) == 0


@pytest.mark.parametrize("manager", ["path"], indirect=True)
def test_a_server_says_so_too(spawn, manager):
    listener, name = manager
    process = start_daemon(spawn, name, role="server")
    assert listener.recv(100) == b"READY=1"
    address = process.line().removeprefix("listening on ")
    run(MUSTER, "fl", "status", "--insecure", "--server", address)
    process.terminate()
    assert listener.recv(100) == b"STOPPING=1"
    assert process.wait(WAIT_LIMIT_S) == 0


def test_one_that_cannot_serve_is_never_ready(spawn, manager):
    listener, name = manager
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = start_daemon(spawn, name, f"--ops-listen=127.0.0.1:{taken.getsockname()[1]}")
        assert process.wait(WAIT_LIMIT_S) == 1
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.recv(100)


@pytest.mark.parametrize("manager", ["abstract"], indirect=True)
@pytest.mark.lengthy
def test_it_waits_for_a_busy_manager_but_not_for_ever(spawn, manager):
    listener, name = manager
    count = fill(listener)
    began = time.monotonic()
    process = start_daemon(spawn, name)
    until(lambda: re.search("READY=1 .*: its queue stayed full for 2 s", process.logged()))
    assert time.monotonic() - began > 1.9
    check_serving(process)

    assert {listener.recv(100) for _ in range(count)} == {b"STATUS=busy"}
    process.terminate()
    assert listener.recv(100) == b"STOPPING=1"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("relative", "starts with / or @"),
        ("/" + "n" * 107, "at most 107 bytes"),
        ("/nonexistent/notify", "/nonexistent/notify: No such file"),
    ],
)
def test_a_bad_socket_is_named_and_does_not_stop_it(spawn, name, words):
    process = start_daemon(spawn, name)
    check_serving(process)
    assert re.search(f"warning: .*NOTIFY_SOCKET .*{words}", process.logged())


def analyze(copy, *arguments, old="", new=""):
    """Of a copy of the unit that runs the program just built, with `old` replaced by `new`."""
    text = (ROOT / "deploy/systemd" / copy.name).read_text()
    assert old in text
    copy.write_text(text.replace(old, new).replace("/usr/bin/musterd", MUSTERD))
    result = run("systemd-analyze", *arguments, copy, status=None)
    # It exits with 0 for lines that it merely ignores, and it also speaks of the host's own units.
    return result.returncode, [line for line in result.stderr.splitlines() if copy.name in line]


@each_unit
def test_the_unit_verifies_and_a_broken_one_does_not(tmp_path, unit):
    assert analyze(tmp_path / unit, "verify") == (0, [])
    assert analyze(tmp_path / unit, "verify", old="/usr/bin/musterd", new="/nonexistent")[0] != 0
    assert "ProtectHouse" in analyze(tmp_path / unit, "verify", old="Home", new="House")[1][0]


@each_unit
def test_the_unit_is_little_exposed(tmp_path, unit):
    if "--offline" not in run("systemd-analyze", "--help").stdout:
        pytest.skip("judging a unit that is not loaded needs systemd 250")
    arguments = ["security", "--offline=true", "--threshold=13"]
    assert analyze(tmp_path / unit, *arguments)[0] == 0
    assert analyze(tmp_path / unit, *arguments, old="User=muster", new="User=root")[0] != 0


@contextlib.contextmanager
def control_group():
    """One below our own, for systemd to divide up."""
    mount = run("findmnt", "--first-only", "--noheadings", "--types=cgroup2", "--output=TARGET")
    own = re.search("^0::(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
    group = Path(f"{mount.stdout.strip()}{own}/muster-test-{os.getpid()}")
    group.mkdir()
    try:
        yield group
    finally:
        for directory, _, _ in os.walk(group, topdown=False):
            os.rmdir(directory)


def boot_command(root, group):
    """Nothing starts but the journal, and nothing can load modules or set the host's clock."""
    for wanted in root.glob("*/systemd/system/*.wants/*"):
        if "journald" not in wanted.name:
            wanted.unlink()
    (root / "usr/sbin/policy-rc.d").unlink(missing_ok=True)
    join = f'echo $$ >{group}/cgroup.procs; exec unshare --cgroup "$@"'
    boot = """mount -t cgroup2 cgroup2 /sys/fs/cgroup
        exec setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-syslog,-audit_control \
            env container=test /lib/systemd/systemd --unit=basic.target"""
    return [*ALONE, "sh", "-ec", join, "join", *inside(root), "sh", "-ec", boot]


class Machine:
    """A host that has booted systemd, and another from which to call it."""

    def __init__(self, root, process, host, hub, certs):
        self.root = root
        self.process = process
        self.host = host
        self.hub = hub
        self.certs = certs

    def run(self, script, status=0):
        return beside(self.process, script, status).stdout.strip()

    def show(self, name, unit=UNIT):
        return self.run(f"systemctl show --value --property {name} {unit}")

    def journal(self, unit=UNIT):
        return self.run(f"journalctl --sync; journalctl --output cat --unit {unit}")

    def make_strict(self, unit):
        """A forbidden system call then kills it, and cannot pass unnoticed."""
        strict = self.root / f"etc/systemd/system/{unit}.d/strict.conf"
        strict.parent.mkdir()
        strict.write_text("[Service]\nSystemCallErrorNumber=kill\nRestart=no\n")

    def install_certificates(self):
        """As the docs say to."""
        shutil.copytree(self.certs, self.root / "root/certs", dirs_exist_ok=True)
        page = (ROOT / "docs/packaging.md").read_text()
        self.run("; ".join(["cd /root", *re.findall("^sudo (install .*)", page, re.MULTILINE)]))

    def muster(self, verb, who, *arguments):
        flags = ["--scheduler", network.ipv4(1), "--tls-dir", self.certs / who]
        return run(*on_host(self.hub), MUSTER, verb, *flags, *arguments).stdout

    def fl(self, *words):
        flags = ["--server", network.ipv4(1), "--tls-dir", self.certs / "admin"]
        return run(*on_host(self.hub), MUSTER, "fl", *words, *flags).stdout

    def federate(self, value):
        """One iteration of one client, whose update is that value. Gives the new model's."""
        tls = client_directory(self.certs, "phone")
        flags = ["--cacert", tls / "ca.crt", "--cert", tls / "tls.crt", "--key", tls / "tls.key"]

        def call(method, **body):
            url = f"https://{network.ipv4(1)}:7471/muster.v1.Federation/{method}"
            output = run(
                *on_host(self.hub), "curl", "-sS", *flags, *CURL_JSON, json.dumps(body), url
            )
            return json.loads(output.stdout.splitlines()[-1])

        head = call("Start", asNumbers=True, waitMs=30000)["head"]
        call(
            "Update", attempt=head["attempt"], samples=1, tensors=[{"name": "w", "values": [value]}]
        )
        self.fl("export", self.certs / "latest.safetensors")
        return load_model(self.certs / "latest.safetensors")["w"].item()

    def run_job(self, name, *options):
        flags = ["-n", 2, "--job", name, "--node-timeout", NEVER, *options]
        apart = ["sh", "-c", 'MUSTER_LOCALITY=host$LOCAL_RANK exec "$0"']
        output = self.muster("run", "node", *flags, *apart, BUILD / "bin/muster-example-hello")
        assert output.count("the sum is 2") == 2

    def remembers(self, name):
        job = json.loads(self.muster("status", "admin", "--json", name))
        return job["state"] == "JOB_STATE_FINISHED"


@pytest.fixture
def machine(namespaces, spawn, tmp_path):
    hub, (host,) = namespaces(1)
    run(MUSTER, "certs", "init", tmp_path / "certs", "--host", network.ipv4(1))
    with debian_root.fresh(tmp_path / "root", "systemd") as root, control_group() as group:
        # The libraries come now, while the mirror is within reach.
        debian_root.install(root, "/packages/libmuster1_*", "libsqlite3-0")
        with running(spawn, *on_host(host), *boot_command(root, group), env=SYSTEM_PATH) as process:
            made = Machine(root, process, host, hub, tmp_path / "certs")
            until(lambda: status_of(process.one)["Name"] == ["systemd"])
            until(lambda: made.run("systemctl is-active basic.target", None) == "active")
            made.run("dpkg --install /packages/muster_*")
            yield made


@pytest.mark.slow
@plain_build_only
def test_the_service_from_installation_to_removal(machine):
    assert (machine.show("ActiveState"), machine.show("UnitFileState")) == ("inactive", "disabled")
    assert machine.run(f"systemd-analyze verify {UNIT} 2>&1") == ""
    machine.run(f"systemctl start {UNIT}", status=1)
    until(lambda: "/etc/muster/scheduler/tls.crt" in machine.journal())
    machine.install_certificates()
    until(lambda: machine.show("SubState") == "running")

    machine.run(f"systemctl stop {UNIT}; systemctl enable --now {UNIT}")
    assert machine.show("SubState") == "running"
    machine.run_job("first")

    machine.run(f"kill -KILL {(killed := machine.show('MainPID'))}")
    until(lambda: machine.show("MainPID") != killed and machine.show("SubState") == "running")
    assert machine.remembers("first")

    before_upgrade = machine.show("MainPID")
    machine.run("dpkg --install /packages/muster_*")
    assert machine.show("MainPID") not in ("0", before_upgrade)
    assert machine.show("UnitFileState") == "enabled"
    assert machine.remembers("first")

    machine.run("dpkg --purge muster")
    assert machine.show("ActiveState") == "inactive"
    assert machine.run("find /etc/systemd /var/lib -name '*muster*' ! -name 'lib*'") == ""


@pytest.mark.slow
@plain_build_only
def test_the_sandbox_holds_and_has_room_for_all_that_the_scheduler_does(machine):
    machine.make_strict(UNIT)
    (machine.root / "etc/muster/policy.json").write_text('{"rules": []}')
    options = "--ops-listen localhost:7480 --relay-listen :7472 --policy /etc/muster/policy.json"
    (machine.root / "etc/default/musterd-scheduler").write_text(f'MUSTERD_OPTIONS="{options}"\n')
    machine.install_certificates()
    machine.run(f"systemctl daemon-reload; systemctl start {UNIT}")

    pid = int(run("pgrep", "-x", "-P", machine.process.one, "musterd").stdout)
    status = status_of(pid)
    assert status["Uid"][0] == machine.run("id -u muster")
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapBnd"][0], 16)) == (
        ["2"],
        ["1"],
        0,
    )
    writable = [
        path
        for path in ("etc/muster/scheduler", "usr/bin", "var/lib", "var/lib/muster")
        if not os.statvfs(f"/proc/{pid}/root/{path}").f_flag & os.ST_RDONLY
    ]
    assert writable == ["var/lib/muster"]

    machine.run_job("first", "--dial-only")
    threads = [int(thread) for thread in os.listdir(f"/proc/{pid}/task")]
    assert len({os.getpriority(os.PRIO_PROCESS, thread) for thread in threads}) == 2
    metrics = ["nsenter", "--net", "--target", pid, "curl", "-sS", "http://127.0.0.1:7480/metrics"]
    page = run(*metrics).stdout
    for name in ("process_resident_memory_bytes", "muster_relay_bytes_total"):
        assert re.search(f"^{name} [1-9]", page, re.MULTILINE)

    machine.run(f"systemctl reload {UNIT}")
    until(lambda: "reloaded /etc/muster/scheduler" in machine.journal())
    run(MUSTER, "certs", "issue", machine.certs, "gone", "--kind", "node")
    run(MUSTER, "certs", "revoke", machine.certs, "gone")
    machine.install_certificates()
    until(lambda: "revoked certificates: 1" in machine.journal())
    machine.run_job("second")

    machine.run(f"systemctl stop {UNIT}")
    assert (machine.show("Result"), machine.show("ExecMainStatus")) == ("success", "0")


@pytest.mark.slow
@plain_build_only
def test_bad_options_are_named_and_only_those_that_may_come_right_are_tried_again(machine):
    options = machine.root / "etc/default/musterd-scheduler"
    machine.install_certificates()
    options.write_text("MUSTERD_OPTIONS=--lisen=:1\n")
    machine.run(f"systemctl start {UNIT}", status=1)
    assert machine.show("SubState") == "failed"
    until(lambda: "unknown option --lisen" in machine.journal())

    options.write_text(f"MUSTERD_OPTIONS=--listen={network.ipv4(9)}\n")
    machine.run(f"systemctl start {UNIT}", status=1)
    until(lambda: re.search(f"listen on {network.ipv4(9)}.*{network.ipv4(1)}/", machine.journal()))
    network.ip(f"-n {machine.host} address add {network.ipv4(9)}/24 dev eth0")
    until(lambda: machine.show("SubState") == "running")


@pytest.mark.slow
@plain_build_only
def test_the_servers_service_outlives_a_crash_and_an_upgrade(machine, tmp_path):
    def pid():
        return machine.show("MainPID", SERVER_UNIT)

    machine.install_certificates()
    machine.run(f"systemctl enable --now {SERVER_UNIT}")
    machine.fl("new", "--plan", write_plan(tmp_path, {"w": np.zeros(1, "<f4")}, clients=1))
    assert machine.federate(1) == 1

    machine.run(f"kill -KILL {(killed := pid())}")
    until(lambda: pid() != killed and machine.show("SubState", SERVER_UNIT) == "running")
    assert json.loads(machine.fl("status", "--json"))["iteration"] == 1
    before_upgrade = pid()
    machine.run("dpkg --install /packages/muster_*")
    assert (pid(), machine.federate(2)) == (before_upgrade, 2)

    machine.run("dpkg --purge muster")
    assert machine.show("ActiveState", SERVER_UNIT) == "inactive"
    assert machine.run("find /etc/systemd /var/lib -name '*muster*' ! -name 'lib*'") == ""


@pytest.mark.slow
@plain_build_only
def test_the_sandbox_has_room_for_a_server_in_a_job_and_hides_the_scheduler(machine, spawn):
    machine.make_strict(SERVER_UNIT)
    write_plan(machine.root / "etc/muster", {"w": np.zeros(1, "<f4")}, clients=1)
    options = "--scheduler localhost --job served --servers 1 --workers 2 --ops-listen :7480"
    options += f" --plan /etc/muster/plan.json --peer-listen {network.ipv4(1)}:7473"
    (machine.root / "etc/default/musterd-server").write_text(
        f'MUSTERD_OPTIONS="{options}"\nMUSTER_NODE_TIMEOUT={NEVER}\n'
    )
    machine.install_certificates()
    machine.run(f"systemctl daemon-reload; systemctl start {UNIT} {SERVER_UNIT}")

    pid = int(run("pgrep", "-P", machine.process.one, "-f", "musterd server").stdout)
    assert status_of(pid)["Seccomp"] == ["2"]
    for path in ("etc/muster/scheduler/tls.key", "var/lib/muster/scheduler.db"):
        assert (machine.root / path).exists()
        assert not Path(f"/proc/{pid}/root/{path}").exists()

    settings = {"scheduler": network.ipv4(1), "tls_dir": machine.certs / "node", "job": "served"}
    settings["workers"] = 2
    workers = [
        spawn(*on_host(machine.hub), SCRIPTED_RANK, env=environment(**settings)) for _ in range(2)
    ]
    succeed(workers, "join", "form")
    assert machine.federate(3) == 3
    succeed(workers, "finish")
    until(lambda: machine.show("SubState", SERVER_UNIT) != "running")
    ending = [machine.show(name, SERVER_UNIT) for name in ("Result", "ExecMainStatus")]
    assert ending == ["success", "0"], machine.journal(SERVER_UNIT)
