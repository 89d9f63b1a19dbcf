"""One job's whole life on disks that fail, beside a record of what the servers acknowledged.

Every push adds 1 to each weight of "w", so a weight says how many steps its shard has. Rows of "e"
are only ever set, to numbers that rise. So the record has two bounds for every value.
"""

import copy
import itertools
import select

import numpy as np

from harness import STEPS_LOST, WAIT_LIMIT_S, until
from harness.disk_faults import POWER_CUTS, Disk
from harness.parameter_files import shards_in
from harness.parameter_job import Job

WEIGHTS = 70000  # Enough for a checkpoint of several writes.
ROWS = range(40)
LATE = [1, 2, 3]
_runs = itertools.count()


class Record:
    def __init__(self):
        self.declared = set()
        self.pushed = 0
        self.stored_steps = 0
        self.stored_rows = 0
        self.attempted_rows = 0

    def check(self, read):
        """Checks the values from `read(name)` against the bounds, and returns the least weight."""
        if "late" in self.declared:
            assert read("late").tolist() == LATE
        if "e" in self.declared:
            rows = read("e")
            assert self.stored_rows <= rows.min() <= rows.max() <= self.attempted_rows
        if "w" not in self.declared:
            return 0
        weights = read("w")
        assert self.stored_steps <= weights.min() <= weights.max() <= self.pushed
        return weights.min()


def begin_declaration(worker, name, offset=0):
    if name == "e":
        return worker.give("e").begin("table", width=1, learning_rate=1)
    values = np.zeros(WEIGHTS) if name == "w" else np.array(LATE)
    return worker.give(name, values + offset).begin("dense", learning_rate=1)


def begin_read(worker, name):
    """Begins to read a tensor or table, and returns the file that the values will be in."""
    if name == "e":
        path = worker.expect("e", len(ROWS), ROWS)
        worker.begin("look_up")
    else:
        path = worker.expect(name, WEIGHTS if name == "w" else len(LATE))
        worker.begin("pull")
    return path


def check_states(cluster, directory, record):
    """Checks that a new run on s0 and s1 of the directory has all that was acknowledged."""
    job = Job(cluster, directory, 2, 1, job=f"check{next(_runs)}").open()
    (worker,) = job.workers

    def read(name):
        answer = begin_declaration(worker, name, offset=-1000).answer()
        if answer["reason"] == STEPS_LOST:
            answer = begin_declaration(worker, name, offset=-1000).answer()
        assert answer["status"] == "OK", answer
        path = begin_read(worker, name)
        worker.succeed()
        return np.fromfile(path, "<f4")

    record.check(read)
    end(job)


def end(job):
    for process in [each.process for each in job.servers + job.workers]:
        process.kill()
        process.wait(WAIT_LIMIT_S)
        process.stdin.close()
        process.stdout.close()


class FaultScenario(Job):
    """One job under a disk fault. `arm` takes the disk of the server that `victim` names, and sets
    its fault."""

    def __init__(self, cluster, directory, victim, arm):
        directory.mkdir()
        disks = {name: Disk(directory / name) for name in ("s0", "s1")}
        self.disk = disks[victim]
        self.name = f"story{next(_runs)}"
        self.record = Record()
        self.snapshots = {}
        self.seen_steps = 0
        self.was_told = self.is_cut_short = False
        arm(self.disk)
        super().__init__(cluster, directory, 1, 1, disks=disks, job=self.name)
        (self.worker,) = self.open().workers

    def start_server(self, name, **settings):
        try:
            return super().start_server(name, **settings)
        except AssertionError:
            assert self.disk.fired, "only a fault may keep a server from starting"
            self.disk.heal()
            return super().start_server(name, **settings)

    def take_snapshots(self, cuts=POWER_CUTS[:1]):
        """Saves what a power cut would leave now, to be checked later. Of the cuts that leave the
        same files, only the last is kept."""
        for kept in cuts:
            (place := self.directory / f"cut{next(_runs)}").mkdir()
            for name, disk in self.disks.items():
                disk.copy_after_power_cut(place / name, kept if disk is self.disk else "nothing")
            files = [path for path in place.rglob("*") if path.is_file() and path.name != "lock"]
            key = frozenset((path.relative_to(place), path.stat().st_size) for path in files)
            self.snapshots[key] = place, copy.deepcopy(self.record)

    def has_died(self):
        return [server for server in self.servers if server.process.poll() not in (None, 0)]

    def revive(self):
        for server in self.has_died():
            assert self.disk.fired, server.process.logged()
            self.take_snapshots(POWER_CUTS)
            self.disk.cut_power()
            self.disk.heal()
            server.start()

    def call(self, begin):
        """Makes a call, repeats it if it reports lost steps, and returns whether it succeeded."""
        while True:
            begin()
            until(
                lambda: self.revive()
                or select.select([self.worker.process.stdout], [], [], 0.02)[0]
            )
            answer = self.worker.answer()
            if answer["reason"] != STEPS_LOST:
                assert answer["status"] == "OK" or (
                    answer["status"] == "RESOURCE_EXHAUSTED" and self.disk.fired
                ), answer
                return answer["status"] == "OK"
            assert self.disk.fired, answer
            self.was_told = True

    def check_live(self):
        def read(name):
            paths = []
            assert self.call(lambda: paths.append(begin_read(self.worker, name)))
            return np.fromfile(paths[-1], "<f4")

        least = self.record.check(read)
        assert self.was_told or least == self.record.pushed, "the weights went back in silence"

    def declare_name(self, name):
        if self.call(lambda: begin_declaration(self.worker, name)):
            self.record.declared.add(name)
        elif name != "late":
            self.disk.heal()
            self.declare_name(name)

    def push(self):
        self.record.pushed += 1
        assert self.call(lambda: self.worker.begin_push({"w": np.full(WEIGHTS, -1)}))

    def set_rows(self):
        number = self.record.attempted_rows = self.record.attempted_rows + 1
        if self.call(lambda: self.worker.give("e", [number] * len(ROWS), ROWS).begin("set_rows")):
            self.record.stored_rows = number

    def note_all_stored(self):
        if not self.was_told:
            self.record.stored_steps = self.record.pushed

    def checkpoint(self):
        if self.call(lambda: self.worker.begin("checkpoint")):
            self.note_all_stored()

    def state(self):
        return self.cluster.job(self.name)["state"].removeprefix("JOB_STATE_")

    def scale(self, servers):
        """Scales the job to that many servers. A server's death during the change ends the
        scenario, and a disk that stays full postpones the change."""
        if self.state() != "READY" or servers == len(self.servers):
            return
        self.cluster.admin("ScaleJob", job=self.name, servers=servers)
        if servers == 2:
            self.servers.append(self.start_server("s1"))

        def is_postponed():
            return "cannot store its new shards" in self.servers[0].process.logged()

        until(lambda: self.has_died() or is_postponed() or self.state() == "READY")
        if servers == 1 and self.state() == "READY":
            self.servers[1].process.wait(WAIT_LIMIT_S)
        self.is_cut_short = bool(self.has_died())
        if not self.is_cut_short and self.state() == "READY":
            self.check_moved_shards(servers)

    def check_moved_shards(self, servers):
        """Checks that the new owner has stored the shards that moved. The old owner's copies would
        hide a failure to do so, but may now be freed at any time."""
        taker, place = f"s{servers - 1}", self.directory / f"cut{next(_runs)}"
        self.disks[taker].copy_after_power_cut(place)
        files = sorted(place.glob("parameters/*.whole"))
        steps = {header.index: header.step for header, _ in shards_in(files[-1])} if files else {}
        for shard in range(32, 64):
            assert steps.get(shard) == self.record.pushed, f"{taker} has not stored shard {shard}"

    def finish(self):
        self.is_cut_short = True
        self.worker.do("free")
        self.worker.begin("finish").answer()
        statuses = [server.process.wait(WAIT_LIMIT_S) for server in self.servers]
        if until(lambda: {self.state()} & {"FINISHED", "FAILED"}) == {"FINISHED"}:
            self.note_all_stored()
        else:
            assert self.disk.fired
            assert any(statuses)

    def events(self):
        return [
            lambda: self.declare_name("w"),
            lambda: self.declare_name("e"),
            *(self.push, self.set_rows, self.checkpoint, self.push),
            lambda: self.scale(2),
            *(self.push, self.checkpoint, self.set_rows),
            lambda: self.declare_name("late"),
            *(self.push, self.checkpoint, self.push),
            lambda: self.scale(1),
            *(self.push, self.finish),
        ]

    def play(self, events_after_fault):
        for event in self.events():
            fired = self.disk.fired
            event()
            if self.is_cut_short:
                break
            self.check_live()
            if fired == 0 < self.disk.fired:
                self.take_snapshots()
            events_after_fault -= self.disk.fired > 0
            if events_after_fault < 0:
                break
        end(self)
        self.take_snapshots(POWER_CUTS)
        for place, record in self.snapshots.values():
            check_states(self.cluster, place, record)
