"""The Debian packages, on a system that has nothing else. test_systemd.py starts their units."""

import re

import pytest
from harness import ROOT, debian_root, plain_build_only, run
from harness.debian_root import run_in

ALL = "libmuster1 libmuster-dev muster muster-examples"


@pytest.fixture
def root(namespaces, tmp_path):
    with debian_root.fresh(tmp_path / "root") as made:
        yield made


def traces(root):
    """Whatever bears our name, apart from the packages themselves."""
    found = run_in(root, "find / -xdev -path /packages -prune -o -name '*muster*' -print")
    return sorted(found.stdout.split())


def test_the_script_refuses_what_is_not_a_directory():
    for arguments in (["--prefix"], ["one", "two"]):
        assert "usage" in run(ROOT / "deploy/build-packages.sh", *arguments, status=2).stderr


@pytest.mark.slow
@plain_build_only
def test_they_run_the_quickstarts_job_and_leave_nothing_behind(root):
    assert {path.name.partition("_")[0] for path in root.glob("packages/*")} == set(ALL.split())
    debian_root.install(root, "/packages/*.deb", "dataset-fashion-mnist")
    job = "setpriv --reuid muster --regid muster --clear-groups muster run -n 4 --node-timeout 1h"
    output = run_in(root, f"{job} -- muster-example-train").stdout
    assert "all 4 ranks hold identical weights" in output
    assert float(re.search(r"test accuracy (\S+)", output)[1]) >= 0.83

    assert "libmuster.so.1" in run_in(root, "ldconfig --print-cache").stdout
    assert int(run_in(root, "id -u muster").stdout) in range(1, 1000)
    assert not list(root.glob("etc/systemd/system/*/musterd-*"))
    for path in run_in(root, f"dpkg --listfiles {ALL}").stdout.split():
        about = (root / path.lstrip("/")).stat()
        assert (about.st_uid, about.st_gid, about.st_mode & 0o026) == (0, 0, 0o004), path
    assert "PATH" not in run("readelf", "--dynamic", root / "usr/bin/muster").stdout

    run_in(root, f"dpkg --purge {ALL}")
    assert traces(root) == []
    assert "libmuster" not in run_in(root, "ldconfig --print-cache").stdout


@pytest.mark.slow
@plain_build_only
def test_the_operators_files_outlive_upgrade_and_removal(root):
    debian_root.install(root, "/packages/libmuster1_*", "/packages/muster_*")
    options = root / "etc/default/musterd-scheduler"
    options.write_text("MUSTERD_OPTIONS=--log-format=json\n")
    run_in(root, "muster certs init /tmp/certs; cp /tmp/certs/scheduler/* /etc/muster/scheduler")
    state = root / "var/lib/muster/scheduler.db"
    state.parent.mkdir()
    state.touch()
    model = root / "var/lib/muster-server/model.safetensors"
    model.parent.mkdir()
    model.touch()

    run_in(root, "dpkg --install /packages/muster_*; dpkg --remove muster")
    assert not (root / "usr/bin/musterd").exists()
    assert "json" in options.read_text()
    assert state.exists()
    assert model.exists()

    run_in(root, "dpkg --purge muster")
    assert not options.exists()
    assert not state.parent.exists()
    assert not model.parent.exists()
    assert (root / "etc/muster/scheduler/tls.key").exists()


@pytest.mark.slow
@plain_build_only
def test_programs_build_against_them(root):
    tools = ["gcc", "pkg-config", "cmake", "make"]
    debian_root.install(root, "/packages/*.deb", *tools)
    (root / "tmp/CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(consumer C)\n"
        "find_package(muster REQUIRED)\nadd_executable(by_cmake hello.c)\n"
        "target_link_libraries(by_cmake muster::muster)\n"
    )
    run_in(
        root,
        """cd /tmp; cp /usr/share/muster/examples/hello.c .
        cc hello.c $(pkg-config --cflags --libs muster) -o by_pkg_config
        cmake .; make""",
    )
    for program in ("by_pkg_config", "by_cmake"):
        output = run_in(root, f"muster run -n 2 /tmp/{program}").stdout
        assert sorted(output.splitlines()) == [f"rank {i}: the sum is 2" for i in range(2)]
