"""The scheduler's state file, with each write and sync failing in turn, and with a crash and a
power cut after each. A run without faults says what the state is after each call."""

import errno
import itertools
import signal

import grpc
import pytest
from harness import MUSTERD, WAIT_LIMIT_S, schema
from harness.disk_faults import POWER_CUTS, Disk

JOIN = {"job": "job", "run_id": "r", "workers": 2, "node_timeout_ms": 3600000, "on_failure": 2}

# Each has a node, a method and a request.
CALLS = [
    ("a", "Scheduler/Register", JOIN | {"node_id": "a", "incarnation": "1"}),
    ("b", "Scheduler/Register", JOIN | {"node_id": "b", "incarnation": "1"}),
    ("a", "KeyValue/SetValue", {"key": "long", "value": bytes(range(256)) * 40, "request_id": "1"}),
    ("b", "KeyValue/AddValue", {"key": "sum", "amount": 5, "request_id": "2"}),
    ("a", "Scheduler/SendEvent", {"code": 7, "request_id": "3"}),
    ("b", "KeyValue/DeleteValue", {"key": "long", "request_id": "4"}),
    ("a", "Scheduler/Log", {"message": "saved", "request_id": "5"}),
    ("a", "Scheduler/Abort", {"message": "enough"}),
]


class Scheduler:
    """It has no channel if it did not start."""

    def __init__(self, spawn, directory, prefix=()):
        flags = "--insecure", "--listen", "127.0.0.1:0", "--state", directory / "state.db"
        self.process = spawn(*prefix, MUSTERD, "scheduler", *flags)
        address = self.process.stdout.readline().decode().removeprefix("listening on ").strip()
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(address, options) if address else None

    def call(self, method, **request):
        return schema.call(self.channel, f"muster.v1.{method}", request)

    def make(self, index, leases):
        node, method, request = CALLS[index]
        if method == "Scheduler/Register":
            leases[node] = self.call(method, **request).lease
        else:
            self.call(method, lease=leases[node], **request)

    def make_all(self, first, leases):
        """Gives the number of calls that have been acknowledged."""
        for index in range(first, len(CALLS) if self.channel else 0):
            try:
                self.make(index, leases)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                return index
        return len(CALLS) if self.channel else first

    def state(self):
        assert self.channel, self.process.logged()
        if not self.call("Admin/ListJobs").jobs:
            return None
        job = self.call("Admin/GetJob", job="job")
        keys = self.call("KeyValue/ListKeys", job="job").keys
        return (
            (job.run_id, job.state, job.epoch, job.first_cause.message),
            [(node.node_id, node.rank, node.state) for node in job.nodes],
            {key: self.call("KeyValue/GetValue", job="job", key=key).value for key in keys},
            [(one.sequence, one.type) for one in self.call("Admin/ListEvents", job="job").events],
            [line.message for line in self.call("Admin/ListLogs", job="job").lines],
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.channel:
            self.channel.close()
        self.process.kill()
        self.process.wait(WAIT_LIMIT_S)
        self.process.stdout.close()


class Sweep:
    def __init__(self, spawn, directory):
        self.spawn = spawn
        self.places = (directory / str(number) for number in itertools.count())
        disk, leases = Disk(next(self.places)), {}
        with Scheduler(spawn, disk.path, disk.prefix) as scheduler:
            self.states = [scheduler.state()]
            self.ends = [disk.count]
            for index in range(len(CALLS)):
                scheduler.make(index, leases)
                self.states.append(scheduler.state())
                self.ends.append(disk.count)
        self.calls = disk.calls()

    def check_power_cuts(self, disk, allowed, cuts):
        for kept in cuts:
            disk.copy_after_power_cut(copy := next(self.places), kept)
            with Scheduler(self.spawn, copy) as scheduler:
                assert scheduler.state() in allowed, f"a power cut that kept {kept}"

    def check(self, number, fault, cuts=POWER_CUTS):
        disk, leases = Disk(next(self.places)), {}
        if fault == "crash":
            disk.kill_after(number)
        else:
            disk.fail(number, errno.ENOSPC if fault == "full" else errno.EIO, fault == "full")
        with Scheduler(self.spawn, disk.path, disk.prefix) as scheduler:
            done = scheduler.make_all(0, leases)
            assert disk.fired
            if done < len(CALLS):
                ending = scheduler.process.wait(WAIT_LIMIT_S)
                assert ending == (-signal.SIGKILL if fault == "crash" else 1)
                assert fault == "crash" or "state" in scheduler.process.logged()
        disk.heal()
        self.check_power_cuts(disk, self.states[done : done + 2], cuts)

        # What a new scheduler shows, or gives as the answer to a retry, must outlive a cut too.
        with Scheduler(self.spawn, disk.path, disk.prefix) as scheduler:
            shown = scheduler.state()
            assert shown in self.states[done : done + 2]
            self.check_power_cuts(disk, [shown], cuts)
            assert scheduler.make_all(done, leases) == len(CALLS)
            assert scheduler.state() == self.states[-1]
        self.check_power_cuts(disk, self.states[-1:], cuts[:1])


@pytest.fixture
def sweep(spawn, tmp_path):
    return Sweep(spawn, tmp_path)


def test_a_commit_whose_last_sync_fails_or_never_comes(sweep):
    last = sweep.ends[4]
    assert sweep.calls[last - 1].startswith("sync")
    sweep.check(last, "error", POWER_CUTS[:1])
    sweep.check(last - 1, "crash", POWER_CUTS[:1])


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["error", "full", "crash"])
def test_every_call_to_the_disk(sweep, fault):
    for number, call in enumerate(sweep.calls, 1):
        print(number, call)
        sweep.check(number, fault)
