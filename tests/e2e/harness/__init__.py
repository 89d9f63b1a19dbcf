"""Real processes for the tests to drive. Every wait is for a condition, with a generous limit."""

import base64
import contextlib
import json
import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("TEST_BUILD", ROOT / "build/test")).resolve()
MUSTER, MUSTERD, SCRIPTED_RANK, STEPPER, TRAIN = (
    str(BUILD / "bin" / name)
    for name in ("muster", "musterd", "scripted_rank", "stepper", "muster-example-train")
)
BARE_PYTHON = str(BUILD / "bare-python/bin/python3")
WAIT_LIMIT_S = 120
# The body follows. Ubuntu 22.04's curl has no --json.
CURL_JSON = ("-H", "content-type:application/json", "--data-binary")

is_sanitized = "MUSTER_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text()
plain_build_only = pytest.mark.skipif(is_sanitized, reason="the plain build runs this")

# Far beyond WAIT_LIMIT_S: a test that sets this passes only if nothing waits for a timeout.
NEVER = "1h"

PEER_LOST, MISMATCH, EVICTED, PEER_FINISHED, PEER_ABORTED, LINK_FAILED = range(1, 7)
TIMEOUT, INTERRUPTED, SCHEDULER_LOST, FULL, FORKED, REMOVED, ROLLED_BACK = range(7, 14)
STEPS_LOST = 17
EVENTS = {
    name: int(number)
    for name, number in re.findall(
        r"MUSTER_EVENT_(\w+) = (\d+),", (ROOT / "client/include/muster/event.h").read_text()
    )
}


def environment(**settings):
    """Returns an environment with only the variables that a program needs to run, plus a MUSTER_
    variable for each keyword."""
    kept = ("PATH", "HOME", "TMPDIR", "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")
    variables = {name: os.environ[name] for name in kept if name in os.environ}
    stated = {f"MUSTER_{name.upper()}": value for name, value in settings.items()}
    return variables | {name: str(value) for name, value in stated.items() if value is not None}


def run(*command, status=0, env=None, **options):
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=options.pop("timeout", WAIT_LIMIT_S),
        env=env or environment(),
        check=False,
        **options,
    )
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def until(condition):
    deadline = time.monotonic() + WAIT_LIMIT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def process_state(pid):
    """Returns the process's state as one letter, or None if there is no such process."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return None


def is_running(pid):
    return process_state(pid) not in (None, "Z")


class Process(subprocess.Popen):
    """A child process that exchanges lines with the test. Standard error goes to a file, so it can
    never fill a pipe."""

    def __init__(self, command, log, **options):
        self.log = log
        self.unread = b""
        self.last = {}
        options.setdefault("env", environment())
        with log.open("w") as errors:
            words = [str(word) for word in command]
            pipe = subprocess.PIPE
            super().__init__(words, stdin=pipe, stdout=pipe, stderr=errors, bufsize=0, **options)

    def line(self):
        while b"\n" not in self.unread:
            watch = select.poll()
            watch.register(self.stdout, select.POLLIN)
            assert watch.poll(1000 * WAIT_LIMIT_S), self.logged()
            more = os.read(self.stdout.fileno(), 65536)
            assert more, f"it ended with {self.wait(WAIT_LIMIT_S)}: {self.logged()}"
            self.unread += more
        line, _, self.unread = self.unread.partition(b"\n")
        return line.decode()

    def logged(self):
        return self.log.read_text()

    def tell(self, command):
        self.stdin.write(f"{command}\n".encode())

    def answer(self):
        return json.loads(self.line())

    def ask(self, command):
        self.tell(command)
        return self.answer()

    def expect(self, what):
        """Returns a stepper's next line, whose "what" field must be `what`."""
        line = self.answer()
        assert line["what"] == what, line
        return line

    def latest(self):
        """Returns the last line that the process has written so far."""
        while b"\n" in self.unread or (
            self.poll() is None and select.select([self.stdout], [], [], 0)[0]
        ):
            self.last = self.answer()
        return self.last

    def await_event(self, name):
        while succeed([self], f"do event timeout={WAIT_LIMIT_S * 900}")[0]["value"] != EVENTS[name]:
            pass


def answers(scripted_ranks, command):
    for scripted_rank in scripted_ranks:
        scripted_rank.tell(command)
    return [scripted_rank.answer() for scripted_rank in scripted_ranks]


def succeed(scripted_ranks, *commands):
    for command in commands:
        results = answers(scripted_ranks, command)
        assert all(result["status"] == "OK" for result in results), results
    return results


def links_of(scripted_ranks):
    """Returns, for each process, how its collectives reach every rank: "tls/direct", or "-"."""
    return [result["text"].split() for result in succeed(scripted_ranks, "do links")]


def check_failure(result, status, reason, *parts, blamed=None):
    assert (result["status"], result["reason"]) == (status, reason), result
    assert all(part in result["message"] for part in parts), result
    assert blamed is None or result["blamed"] == blamed, result


class Cluster:
    """A scheduler, and the means to call it and to start nodes."""

    def __init__(
        self,
        spawn,
        certs,
        listen="127.0.0.1:0",
        insecure=False,
        state=None,
        flags=(),
        prefix=(),
        program=MUSTERD,
    ):
        self.spawn = spawn
        self.prefix = prefix
        self.program = program
        self.certs = certs
        self.state = state
        self.address = listen
        self.options = ["--insecure"] if insecure else ["--tls-dir", certs / "scheduler"]
        self.options += ["--state", state] if state else []
        self.options += flags
        self.start()

    def start(self):
        command = [self.program, "scheduler", "--listen", self.address, *self.options]
        self.process = self.spawn(*self.prefix, *command)
        self.address = self.process.line().removeprefix("listening on ")
        if "--ops-listen" in self.options:
            self.ops_address = self.process.line().removeprefix("ops port on ")
        if "--relay-listen" in self.options:
            self.relay_address = self.process.line().removeprefix("relay on ")

    def metrics(self):
        page = run(*self.prefix, "curl", "-sS", f"http://{self.ops_address}/metrics").stdout
        samples = (line.split() for line in page.splitlines() if not line.startswith("#"))
        return {name: float(number) for name, number in samples}

    @contextlib.contextmanager
    def reloading(self, outcome="info: reloaded"):
        """After the block, has the scheduler reload, and waits for `outcome` in its log."""
        earlier = len(self.process.logged())
        yield
        self.process.send_signal(signal.SIGHUP)
        until(lambda: re.search(outcome, self.process.logged()[earlier:]))

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(WAIT_LIMIT_S)

    def restart(self):
        self.stop()
        self.start()

    def curl_command(self, method, who, *flags):
        tls = self.certs / who
        credentials = ["--cacert", tls / "ca.crt", "--cert", tls / "tls.crt"]
        url = f"https://{self.address}/muster.v1.{method}"
        return [*self.prefix, "curl", "-sS", *credentials, "--key", tls / "tls.key", *flags, url]

    def call(self, method, body, who="node", http_status=200):
        flags = [*CURL_JSON, "@-", "--write-out", "%{http_code}"]
        text = body if isinstance(body, str) else json.dumps(body)
        output = run(*self.curl_command(method, who, *flags), input=text).stdout
        assert http_status in (None, int(output[-3:])), output
        return json.loads(output[:-3])

    def admin(self, method, **body):
        return self.call(f"Admin/{method}", body, "admin", None)

    def job(self, name="job"):
        return self.admin("GetJob", job=name)

    def await_state(self, state, name="job", epoch=0):
        def arrived():
            job = self.job(name)
            return job.get("state") == f"JOB_STATE_{state}" and int(job["epoch"]) >= epoch and job

        return until(arrived)

    def node_states(self):
        job = self.job()
        nodes = job.get("formerNodes", []) + job.get("nodes", [])
        return {node["nodeId"]: node["state"].removeprefix("NODE_STATE_") for node in nodes}

    def pids(self):
        nodes = self.job()["nodes"]
        return [node["pid"] for node in nodes if is_running(node["pid"])]

    def value(self, key):
        reply = self.call("KeyValue/GetValue", {"job": "job", "key": key}, "admin", None)
        return base64.b64decode(reply["value"]) if "value" in reply else None

    def control_nodes(self, job, names, **settings):
        """Registers nodes that have no process, and gives their leases."""
        request = {"job": job, "workers": len(names), "nodeTimeoutMs": 3600000} | settings
        return [
            self.call("Scheduler/Register", request | {"nodeId": name})["lease"] for name in names
        ]

    def flags(self, who):
        return ["--scheduler", self.address, "--tls-dir", self.certs / who]

    def node(self, *command, **settings):
        defaults = {"scheduler": self.address, "tls_dir": self.certs / "node", "job": "job"}
        defaults["node_timeout"] = NEVER
        return self.spawn(*command, env=environment(**defaults | settings))

    def scripted_rank(self, *commands, **settings):
        return self.node(SCRIPTED_RANK, *commands, **settings)

    def stepper(self, *arguments, **settings):
        return self.node(STEPPER, *arguments, **settings)

    def world(self, size, **settings):
        """Returns scripted ranks n0, n1... that have joined and formed the world, by rank."""
        scripted_ranks = [
            self.scripted_rank(node_id=f"n{i}", workers=size, **settings) for i in range(size)
        ]
        succeed(scripted_ranks, "join", "form")
        return scripted_ranks
