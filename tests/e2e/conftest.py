import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

# The `pythonpath` option would do this, but Ubuntu 22.04's pytest does not have it.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

import network
import pytest
from harness import MUSTER, SCRIPTED_RANK, WAIT_LIMIT_S, Cluster, Process, run
from harness.lan import SCHEDULER_NAME, Lan
from harness.pythons import built_torch_python
from harness.secure_setup import SecureSetup

# A suite started in the background or under nohup ignores these, and so would its children.
for stop_signal in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(stop_signal) == signal.SIG_IGN:
        signal.signal(stop_signal, lambda *_: None)

# Tests that run side by side must not take a port that another has freed and means to dial again.
if "PYTEST_XDIST_WORKER" in os.environ:
    network.withdraw()


@pytest.fixture(autouse=True)
def private_directories(tmp_path, monkeypatch):
    """Keeps private runs in the test's own directory, and fails it on any sanitizer's report."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        monkeypatch.setenv(name, f"log_path={tmp_path}/sanitizer:print_stacktrace=1")
    yield
    # A process that is killed during its leak check at exit leaves this line, or an empty file.
    killed = re.compile(r"==\d+==Unable to get registers from thread \d+\.\n")
    reports = [killed.sub("", path.read_text()) for path in tmp_path.glob("sanitizer.*")]
    assert not any(reports), "\n".join(reports)


@pytest.fixture(scope="session")
def certs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("certs")
    run(MUSTER, "certs", "init", directory, "--host", "127.0.0.3")
    return directory


@pytest.fixture(autouse=True)
def forget_privacy_records(request):
    """Tests share the certificates, and a later server may get an earlier one's port."""
    if "certs" in request.fixturenames:
        for record in request.getfixturevalue("certs").glob("*/privacy.json"):
            record.unlink()


@pytest.fixture(scope="session")
def torch_python():
    """The command for a Python with the newest PyTorch."""
    return built_torch_python()


@pytest.fixture(scope="session", params=["newest", pytest.param("oldest", marks=pytest.mark.slow)])
def each_torch_python(request):
    """Runs the test with the newest PyTorch, and with the oldest that Muster supports."""
    return built_torch_python(request.param)


@pytest.fixture
def namespaces():
    """Gives network.hosts as a plain function. Ask for it before `spawn`, so that it ends last."""
    if not network.is_allowed():
        excuse = "making namespaces needs root, or CAP_SYS_ADMIN and CAP_NET_ADMIN"
        (pytest.fail if os.environ.get("TEST_NEEDS_NAMESPACES") else pytest.skip)(excuse)
    with contextlib.ExitStack() as made:
        yield lambda count: made.enter_context(network.hosts(count))


@pytest.fixture(scope="session")
def lan_certs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lan_certs")
    hosts = [SCHEDULER_NAME, network.HUB_ADDRESS, network.ipv6(network.HUB)]
    run(MUSTER, "certs", "init", directory, *(f"--host={host}" for host in hosts))
    return directory


@pytest.fixture
def lan(namespaces, spawn, lan_certs, tmp_path):
    return lambda count: Lan(*namespaces(count), spawn, lan_certs, tmp_path)


@pytest.fixture
def spawn(tmp_path):
    """Starts processes, and ends them afterwards; gently at first, so that leaks are found."""
    processes = []

    def start(*command, **options):
        processes.append(Process(command, tmp_path / f"stderr.{len(processes)}", **options))
        return processes[-1]

    yield start
    for process in processes:
        process.stdin.close()
        process.send_signal(signal.SIGCONT)
    for process in reversed(processes):
        try:
            process.wait(2 if SCRIPTED_RANK in process.args[:1] + process.args[-1:] else 0)
        except subprocess.TimeoutExpired:
            process.kill() if process.args[0].endswith("stepper") else process.terminate()
            process.wait(WAIT_LIMIT_S)
        process.stdout.close()


@pytest.fixture
def cluster(spawn, certs):
    started = Cluster(spawn, certs)
    yield started
    assert started.process.poll() in (None, -signal.SIGKILL), started.process.logged()


@pytest.fixture
def protected(spawn, certs, tmp_path):
    """Returns a function that starts a SecureSetup from the fields of a federated plan."""
    with contextlib.ExitStack() as stack:

        def start(**fields):
            setup = SecureSetup(spawn, certs, tmp_path, **fields)
            stack.callback(setup.proxy.close)
            return setup

        yield start


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk]
    if subprocess.run(command, capture_output=True, check=False).returncode != 0:
        pytest.skip("mounting a small file system needs root")
    yield disk
    run("umount", "--lazy", disk)


@pytest.fixture
def durable(spawn, certs, tmp_path):
    """A scheduler with a state file. It has an address of its own, so that no connection takes its
    port while it is down."""
    return Cluster(spawn, certs, "127.0.0.3:0", state=tmp_path / "state.db")
