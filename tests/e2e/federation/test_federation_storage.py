"""A federation's files: damage, mistakes of an operator, and a fault at every call to the disk."""

import contextlib
import errno
import json
import shutil

import grpc
import numpy as np
import pytest
from harness import MUSTERD, NEVER, WAIT_LIMIT_S, run, until
from harness.disk_faults import POWER_CUTS, Disk
from harness.members import Member, failing, verdict
from harness.servers import Server, load_model, write_plan

ZEROS = {"w": np.zeros(3000)}
MOMENTUM = {"name": "momentum", "momentum": 0.5}


def flip_bit(path, place=-1):
    with path.open("r+b") as file:
        file.seek(place, 0 if place >= 0 else 2)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1]))


def add_one(member):
    member.admitted().deliver({"w": member.weights["w"] + 1})


@pytest.fixture
def trained(spawn, certs, tmp_path):
    """A server after two iterations, and its state directory."""
    plan = write_plan(tmp_path, ZEROS, clients=1, iterations=9, optimizer=MOMENTUM)
    server = Server(spawn, certs, "--plan", plan, "--state", tmp_path / "state")
    for _ in range(2):
        add_one(Member(server, "ann"))
    return server, tmp_path / "state"


def refusal_of(server):
    """It must also leave every file as it was."""
    state = server.flags[-1]
    before = {path: path.read_bytes() for path in state.iterdir()}
    result = run(MUSTERD, "server", "--insecure", "--listen", ":0", *server.flags, status=1)
    assert {path: path.read_bytes() for path in state.iterdir()} == before
    return result.stderr


def test_a_damaged_state_is_refused_by_name(trained):
    server, state = trained
    server.stop()
    text = (state / "state.json").read_bytes()
    for name, place in [
        ("model-1-2.safetensors", -1),
        ("model-1-2.safetensors", 10),  # The tensor's name.
        ("optimizer-1-2.safetensors", -9000),
        ("state.json", text.index(b'"privacyLoss":0') + 14),
    ]:
        flip_bit(state / name, place)
        assert f"{name}: it is damaged" in refusal_of(server)
        flip_bit(state / name, place)

    flip_bit(state / "model-1-1.safetensors")
    server.start()
    ann = Member(server.await_serving(), "ann")
    with failing("NOT_FOUND"):
        ann.model(iteration=1)
    assert "model-1-1.safetensors: it is damaged" in server.process.logged()
    assert (ann.model()["w"] == 2.5).all()


@pytest.mark.parametrize("kind", ["model", "optimizer"])
def test_damage_under_a_running_server_is_never_published(trained, kind):
    server, state = trained
    ann = Member(server, "ann").admitted()
    flip_bit(state / "model-1-1.safetensors")
    for form in ({}, {"as_numbers": True}):
        with failing("DATA_LOSS", "damaged"):
            ann.model(iteration=1, **form)
    flip_bit(state / f"{kind}-1-2.safetensors")
    with contextlib.suppress(grpc.RpcError):
        assert verdict(ann.update(ann.weights)) == "SAFE_MODE"
    assert server.process.wait(WAIT_LIMIT_S) == 1
    assert f"{kind}-1-2.safetensors: it is damaged" in server.process.logged()
    assert not (state / "model-1-3.safetensors").exists()


def test_a_server_that_finds_its_model_damaged_sends_clients_elsewhere(trained):
    server, state = trained
    flip_bit(state / "model-1-2.safetensors")
    with failing("UNAVAILABLE", "damaged"):
        Member(server, "ann").start()
    with contextlib.suppress(grpc.RpcError):
        Member(server, "ann").start()
    assert server.process.wait(WAIT_LIMIT_S) == 1


def test_trained_models_outlive_a_missing_or_an_older_state_json(trained):
    server, state = trained
    older = (state / "state.json").read_bytes()
    add_one(Member(server, "ann"))
    server.stop()
    (state / "state.json").unlink()
    assert "model-1-3.safetensors, but no state.json" in refusal_of(server)
    (state / "state.json").write_bytes(older)
    assert "model-1-3.safetensors, but its state.json is older" in refusal_of(server)


def test_the_last_model_outlives_a_backup_that_is_copied_over_it(trained, tmp_path):
    server, state = trained
    server.fl("disable")
    shutil.copytree(state, tmp_path / "backup")
    server.fl("enable")
    for _ in range(2):
        add_one(Member(server, "ann"))
    server.stop()
    last = (state / "model-1-4.safetensors").read_bytes()
    shutil.copytree(tmp_path / "backup", state, dirs_exist_ok=True)
    server.start()
    assert server.await_serving().status()["iteration"] == 2
    assert (state / "superseded.safetensors").read_bytes() == last
    assert "superseded.safetensors" in server.process.logged()


class Federation:
    """Servers whose first has a faulty disk, one client, and a record of what they were told.

    The client always sends the model plus 1. Under momentum, iteration n of an instance then adds
    2 - 2^(1-n), so a model or a moment that is lost, repeated or stale shows in every later one."""

    def __init__(self, directory):
        directory.mkdir()
        self.disk = Disk(directory / "disk")
        self.plan = write_plan(
            directory, ZEROS, clients=1, iterations=9, keep_models=2, optimizer=MOMENTUM
        )
        self.published = (1, 0)  # The latest instance and iteration that anyone was given.
        self.is_disabled = False

    @staticmethod
    def expected(instance, iteration):
        return (instance - 1) * 2.5 + sum(2 - 2.0**-n for n in range(iteration))

    def check(self, member):
        model = member.model()["w"]
        place = member.head.instance, member.head.iteration
        assert place >= self.published
        assert (model == self.expected(*place)).all(), (place, model)
        self.published = place

    def work(self, server):
        """Two iterations, a new instance, a third, and a pause. It goes on from wherever it is."""
        ann, admin = Member(server, "ann"), Member(server, "admin")
        self.check(ann)
        while self.published < (2, 1):
            if self.published == (1, 2):
                if verdict(admin.call("NewInstance", {"request_id": "once"})) == "ACCEPTED":
                    self.published = (2, 0)
            elif ann.admitted().head.iteration == self.published[1] + 1:
                assert (ann.weights["w"] == self.expected(*self.published)).all()
                if verdict(ann.update({"w": ann.weights["w"] + 1})) == "ACCEPTED":
                    self.published = (ann.head.instance, ann.head.iteration)
            self.check(ann)
        until(lambda: verdict(admin.call("Disable", {})) == "ACCEPTED")
        self.is_disabled = True

    def work_until_it_fails(self, server):
        while not self.is_disabled and server.process.poll() is None:
            with contextlib.suppress(grpc.RpcError):
                self.work(server)

    def check_and_finish(self, server, state):
        status = server.status()
        assert not self.is_disabled or status["state"] == "INSTANCE_STATE_DISABLED"
        self.work(server)
        assert (load_model(state / "model-2-1.safetensors")["w"] == 3.5).all()
        server.stop()
        lines = [json.loads(line) for line in (state / "metrics.jsonl").read_text().splitlines()]
        done = [(one["instance"], one["iteration"]) for one in lines if one["outcome"] != "failed"]
        assert done == [("1", 1), ("1", 2), ("2", 1)]


def start_or_none(start):
    """A fault may end a server before it listens."""
    try:
        return start()
    except AssertionError as error:
        if "it ended with" not in str(error):
            raise
        return None


@pytest.mark.parametrize(
    "stride", [pytest.param(47, marks=pytest.mark.lengthy), pytest.param(1, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("fault", ["error", "crash"])
def test_a_fault_at_any_call_to_the_disk_loses_nothing(spawn, certs, tmp_path, fault, stride):
    for number in range(max(stride // 2, 1), 1000, stride):
        federation = Federation(tmp_path / str(number))
        disk = federation.disk

        def serve(state, prefix=(), plan=federation.plan):
            return Server(spawn, certs, "--plan", plan, "--state", state, prefix=prefix)

        if fault == "crash":
            disk.kill_after(number)
        else:
            disk.fail(number, (errno.EIO, errno.ENOSPC)[number % 2])
        server = start_or_none(lambda disk=disk: serve(disk.path / "state", disk.prefix))
        if server:
            federation.work_until_it_fails(server)
            server.stop()
        if not disk.fired:
            break
        told = federation.published, federation.is_disabled
        for kept in [*POWER_CUTS[: 3 if stride == 1 else 1], "all"]:
            copy = tmp_path / str(number) / kept
            if kept == "all":
                shutil.copytree(disk.path, copy)
            else:
                disk.copy_after_power_cut(copy, kept)
            federation.published, federation.is_disabled = told
            federation.check_and_finish(serve(copy / "state").await_serving(), copy / "state")
    assert 80 < number < 900


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["error", "crash"])
def test_a_fault_on_one_of_two_servers_loses_nothing(cluster, tmp_path, fault):
    """The faulty server joins with an empty directory, and is sent the state after iteration 1."""
    for number in range(1, 1000):
        here = tmp_path / str(number)
        federation = Federation(here)
        disk = federation.disk
        job = f"job-{number}"
        sound = Server.in_job(
            cluster, "sound", "--plan", federation.plan, "--state", here / "s", job=job, servers=1
        )
        add_one(Member(sound, "ann"))
        federation.published = (1, 1)
        disk.kill_after(number) if fault == "crash" else disk.fail(number)

        def join(state, job, prefix=(), plan=federation.plan, **settings):
            flags = "--plan", plan, "--state", state
            settings |= {"scheduler": cluster.address, "job": job, "node_id": "faulty"}
            settings["node_timeout"] = NEVER  # As the other's, since either may register first.
            return Server(cluster.spawn, cluster.certs, *flags, prefix=prefix, **settings)

        assert "code" not in cluster.admin("ScaleJob", job=job, servers=2)
        faulty = start_or_none(lambda d=disk, j=job: join(d.path / "state", j, d.prefix))
        until(lambda s=sound, d=disk: d.fired or s.status()["servers"] == 2)
        federation.work_until_it_fails(sound)
        if faulty:
            faulty.stop()
        sound.stop()
        if not disk.fired:
            break
        disk.cut_power(POWER_CUTS[number % 3])
        sound.settings |= {"job": f"again-{number}", "servers": 2}
        sound.start()
        faulty = join(disk.path / "state", f"again-{number}", servers=2).await_serving(2)
        federation.check_and_finish(faulty, disk.path / "state")
        sound.stop()
    assert 60 < number < 900
