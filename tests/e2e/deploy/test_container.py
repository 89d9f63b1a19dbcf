"""The image, built by Buildah. Nothing is pulled: debootstrap makes a base of the same release."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import network
import pytest
from harness import MUSTER, NEVER, ROOT, WAIT_LIMIT_S, debian_root, plain_build_only, run
from harness.isolation import ALONE, SYSTEM_PATH, inside, on_host, running, status_of

pytestmark = [pytest.mark.slow, plain_build_only]

HELLO = [f"rank {rank}: the sum is 2" for rank in range(2)]


class Store:
    """Buildah, with all its files in one directory."""

    def __init__(self, directory):
        self.directory = directory
        self.roots = {}
        (directory / "tmp").mkdir()
        assert "ARG BASE=debian:13-slim" in (ROOT / "deploy/Containerfile").read_text()
        base = self.buildah("from", "scratch")
        self.buildah("add", base, debian_root.archive(release=debian_root.DEBIAN_13), "/")
        self.buildah("config", "--env", f"PATH={SYSTEM_PATH['PATH']}", base)
        self.buildah("commit", "--rm", base, "localhost/base")

    def buildah(self, *arguments):
        places = ["--root", self.directory / "images", "--runroot", self.directory / "run"]
        variables = {"BUILDAH_ISOLATION": "chroot", "TMPDIR": str(self.directory / "tmp")}
        return run(
            *[*ALONE, "buildah", "--storage-driver", "vfs", *places, *arguments],
            env=debian_root.host_environment() | variables,
            timeout=debian_root.INSTALL_S,
        ).stdout.strip()

    def build(self, name, *arguments):
        """Also makes a container of that name."""
        options = ["--pull-never", "--layers", "--build-arg", "BASE=localhost/base"]
        self.buildah("build", *options, "--tag", f"localhost/{name}", *arguments)
        self.buildah("from", "--pull-never", "--name", name, f"localhost/{name}")
        self.roots[name] = Path(self.buildah("mount", name))

    def output(self, name, *command):
        """Goes through a file, because Buildah can lose the output of a command that ends soon."""
        self.buildah("run", name, "sh", "-c", '"$@" >/tmp/output', "sh", *command)
        return (self.roots[name] / "tmp/output").read_text()

    def confined(self, name, *command, volumes=()):
        """Buildah runs nothing as process 1 or on a read-only root, so this does a runtime's part.
        `volumes` are pairs of a directory here and a path there."""
        config = json.loads(self.buildah("inspect", "--type", "image", name))["OCIv1"]["config"]
        user, group = config["User"].split(":")
        root = self.roots[name]
        mounts = [f"mount --bind -o ro {root} {root}"]
        mounts += [f"mount --bind {here} {root}{there}" for here, there in volumes]
        limits = ["--clear-groups", "--no-new-privs", "--bounding-set", "-all"]
        return [
            *[*ALONE, "sh", "-ec", "; ".join([*mounts, 'exec "$@"']), "mount", *inside(root)],
            *["setpriv", "--reuid", user, "--regid", group, *limits, "env", "-i", *config["Env"]],
            *(command or config["Cmd"]),
        ]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Holds the store from one test to the next."""
    directory = tmp_path_factory.mktemp("buildah")
    yield {"directory": directory}
    shutil.rmtree(directory)


@pytest.fixture
def store(namespaces, shared):
    if "store" not in shared:
        shared["store"] = None
        made = Store(shared["directory"])
        made.build("muster", "--file", ROOT / "deploy/Containerfile", ROOT)
        made.build("example", "--file", ROOT / "deploy/Containerfile", "--target", "example", ROOT)
        shared["store"] = made
    assert shared["store"], "the images did not build"
    return shared["store"]


def volume(directory):
    directory.mkdir(exist_ok=True)
    for path in (directory, *directory.iterdir()):
        os.chown(path, 65532, 65532)
    return directory


def test_the_image_runs_a_job_without_root_and_holds_no_more_than_it_needs(store):
    assert store.output("muster", "id").startswith("uid=65532(muster) gid=65532(muster)")
    job = ["muster", "run", "-n", 2, "muster-example-hello"]
    assert sorted(store.output("muster", *job).splitlines()) == HELLO

    root = store.roots["muster"]
    assert (root / "usr/bin/muster-example-train").exists()
    for path in ("source", "packages", "usr/bin/cc", "usr/include/muster", "usr/share/datasets"):
        assert not (root / path).exists()


def test_the_image_has_an_openssl_that_uses_vaes(store):
    doctor = store.output("muster", "muster", "run", "-n", 1, "muster", "doctor")
    assert re.search(r"^ok +cipher .* with OpenSSL 3\.5\.\d+$", doctor, re.MULTILINE)


def test_the_example_trains_on_a_read_only_root(store, tmp_path):
    command = store.confined("example", volumes=[(volume(tmp_path / "scratch"), "/tmp")])
    output = run(*command, timeout=600).stdout
    assert "all 4 ranks hold identical weights" in output
    assert float(re.search(r"test accuracy (\S+)", output)[1]) >= 0.83


def test_a_private_run_says_that_it_needs_somewhere_to_write(store):
    command = store.confined("muster", "muster", "run", "-n", 2, "muster-example-hello")
    errors = run(*command, status=1).stderr
    assert re.search(r"create /tmp/\S+ \(TMPDIR says where\): Read-only file system", errors)


def test_a_scheduler_needs_only_its_state_and_nodes_need_nothing(
    store, namespaces, spawn, tmp_path
):
    hub, hosts = namespaces(3)
    certs = tmp_path / "certs"
    run(MUSTER, "certs", "init", certs, "--host", network.ipv4(1))
    address = f"{network.ipv4(1)}:7470"
    volumes = [
        (volume(certs / "scheduler"), "/etc/muster/scheduler"),
        (volume(tmp_path / "state"), "/var/lib/muster"),
    ]
    scheduler = [*on_host(hosts[0]), *store.confined("muster", volumes=volumes)]
    node = store.confined(
        *["muster", "muster", "run", "-n", 1, "--workers", 2, "--node-timeout", NEVER],
        *["--scheduler", address, "--tls-dir", "/mnt", "--job", "demo", "muster-example-hello"],
        volumes=[(volume(certs / "node"), "/mnt")],
    )

    with running(spawn, *scheduler) as first:
        assert first.line().endswith(":7470")
        status = status_of(first.one)
        assert (status["Name"], status["Uid"][0], status["NSpid"][-1]) == (
            ["musterd"],
            "65532",
            "1",
        )
        run(*on_host(hub), "curl", "--fail", "-sS", f"http://{network.ipv4(1)}:7480/readyz")
        with running(spawn, *on_host(hosts[1]), *node) as one:
            other = run(*on_host(hosts[2]), *node).stdout.strip()
            assert sorted([one.line(), other]) == HELLO
            assert one.wait(WAIT_LIMIT_S) == 0
        os.kill(first.one, signal.SIGTERM)
        assert first.wait(WAIT_LIMIT_S) == 0

    with running(spawn, *scheduler) as second:
        second.line()
        flags = ["--json", "--scheduler", address, "--tls-dir", certs / "admin"]
        job = json.loads(run(*on_host(hub), MUSTER, "status", "demo", *flags).stdout)
        assert job["state"] == "JOB_STATE_FINISHED"


def test_the_context_has_no_keys_history_or_build(store, tmp_path):
    context = tmp_path / "context"
    wanted = ["CMakeLists.txt", "certs/authority.c", "client/node/node.c"]
    unwanted = [".git/config", "build/test/log", "state.db", "deploy/a.key", "client/b/key.pem"]
    for name in wanted + unwanted:
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (context / name).touch()
    for name in ("certs", "mine"):
        run(MUSTER, "certs", "init", context / name)
    shutil.copy(ROOT / ".dockerignore", context)
    (tmp_path / "Containerfile").write_text("FROM scratch\nCOPY . /\n")

    store.build("context", "--file", tmp_path / "Containerfile", context)
    root = store.roots["context"]
    copied = [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()]
    assert sorted(copied) == wanted
