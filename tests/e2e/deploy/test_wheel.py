"""The wheel of deploy/build-wheel.sh, on a system that has nothing, and beside another OpenSSL."""

import os
import platform
import re
import shutil
import stat
import zipfile
from pathlib import Path

import pytest
from harness import MUSTER, NEVER, ROOT, environment, plain_build_only, run
from harness.debian_root import CACHE
from harness.isolation import UNSHARE

pytestmark = [pytest.mark.slow, plain_build_only]

INSTALLING = {"timeout": 1800, "env": dict(os.environ)}
PINS = dict(
    re.findall(r"^(\S+?)=([\d.]+)", (ROOT / "deploy/wheel/libraries.txt").read_text(), re.M)
)
LAUNCH = ["run", "-n", 2, "--transport", "tls", "--node-timeout", NEVER]

JOB = """
import muster, numpy
with muster.join() as node:
    world = node.world()
    world.allreduce(total := numpy.full(1 << 20, world.rank + 1))
    print(f"{total.min()} {total.max()} {world.link(1 - world.rank).carrier}\\n", end="")
"""
RESULT = ["3 3 tls"] * 2

# As on a host in FIPS mode. An OpenSSL that reads this and lacks that provider has no algorithms.
FIPS_CONFIGURATION = """
openssl_conf = start
[start]
alg_section = algorithms
[algorithms]
default_properties = fips=yes
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    printed = run(ROOT / "deploy/build-wheel.sh", directory, **INSTALLING).stdout
    (built,) = directory.iterdir()
    assert printed == f"{built}\n"
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """A virtual environment of the system's Python, which has the wheel."""
    venv = tmp_path_factory.mktemp("venv")
    run("/usr/bin/python3", "-m", "venv", "--system-site-packages", venv)
    run(venv / "bin/pip", "install", "--no-index", wheel)
    return venv


def conda(name, *packages):
    run(ROOT / "deploy/conda-create.sh", CACHE / name, *packages, **INSTALLING)
    return CACHE / name


def test_an_environment_never_replaces_a_directory_that_it_did_not_make(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    assert "Delete it" in run(ROOT / "deploy/conda-create.sh", tmp_path, "zlib", status=1).stderr
    assert (tmp_path / "conda-meta").exists()


def make_bare_root(root, release):
    """The root has AlmaLinux 8's glibc 2.28, and a Python with NumPy but without OpenSSL."""
    machine = platform.machine()
    sysroot = conda("glibc", f"sysroot_linux-{machine.removeprefix('x86_')}=2.28")
    shutil.copytree(
        sysroot / f"{machine}-conda-linux-gnu/sysroot/lib64",
        root / "lib64",
        symlinks=True,
        ignore=lambda _, names: [n for n in names if ".so" not in n],
    )
    (root / "lib").symlink_to("lib64")

    python = conda(f"python{release}", f"python={release}", "pip", "libstdcxx")
    run(python / "bin/python", "-m", "pip", "install", "numpy", **INSTALLING)
    openssl = shutil.ignore_patterns("libssl*", "libcrypto*", "openssl", "ossl-modules")
    shutil.copytree(python, root / "python", symlinks=True, ignore=openssl)

    for name in ("dev", "etc", "proc", "tmp"):
        (root / name).mkdir()
    for name in ("null", "urandom"):
        os.mknod(root / "dev" / name, stat.S_IFCHR | 0o666, os.stat(f"/dev/{name}").st_rdev)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")


@pytest.fixture(params=[0, -1], ids=["oldest", "newest"])
def bare_root(request, namespaces, wheel, tmp_path):
    releases = re.findall(r"cp3(\d+)", wheel.name.split("-")[2])
    make_bare_root(tmp_path / "root", f"3.{releases[request.param]}")
    yield tmp_path / "root"
    shutil.rmtree(tmp_path / "root")


def test_it_works_on_a_bare_system_and_reads_no_openssl_cnf(wheel, bare_root):
    def inside(program, *arguments, status=0, **variables):
        command = [*UNSHARE, f"--root={bare_root}", f"/python/bin/{program}", *arguments]
        return run(*command, status=status, env={"PATH": os.environ["PATH"]} | variables).stdout

    assert (
        inside("python", "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
        == "glibc 2.28\n"
    )
    inside("python", "-c", "import ssl", status=1)
    shutil.copy(wheel, bare_root / "tmp")
    inside("python", "-m", "pip", "install", "--no-index", f"/tmp/{wheel.name}")

    (library,) = {path.resolve() for path in bare_root.rglob("libcrypto*")}
    built_in = re.search(rb'OPENSSLDIR: "/([^"\0]+)', library.read_bytes())[1].decode()
    for directory in (built_in, "etc/ssl"):
        (bare_root / directory).mkdir(parents=True)
        (bare_root / directory / "openssl.cnf").write_text(FIPS_CONFIGURATION)
    fatal = environment() | {"OPENSSL_CONF": str(bare_root / "etc/ssl/openssl.cnf")}
    run(MUSTER, "certs", "init", bare_root / "certs", status=1, env=fatal)

    for variables in ({}, {"OPENSSL_CONF": "/etc/ssl/openssl.cnf"}):
        job = inside("muster", *LAUNCH, "/python/bin/python", "-c", JOB, **variables)
        assert job.splitlines() == RESULT
    doctor = inside("muster", *LAUNCH, "/python/bin/muster", "doctor")
    assert re.search(rf"^ok +cipher .* with OpenSSL {PINS['openssl']}$", doctor, re.MULTILINE)
    assert "scheduler" in inside("musterd", "--help")


@pytest.mark.parametrize("order", ["ssl, sqlite3, muster", "muster, ssl, sqlite3"])
def test_no_symbol_is_shared_with_the_systems_libraries(installed, tmp_path, order):
    program = f"""
import os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import {order}
ssl.create_default_context()
{JOB}"""
    loader = ["LD_BIND_NOW=1", "LD_DEBUG=bindings", f"LD_DEBUG_OUTPUT={tmp_path}/bindings"]
    rank = ["env", *loader, installed / "bin/python", "-c", program]
    assert run(installed / "bin/muster", *LAUNCH, *rank).stdout.splitlines() == RESULT

    log = next(tmp_path.glob("bindings.*")).read_text()
    pairs = set(re.findall(r"binding file (\S+) \[0\] to (\S+) \[0\]", log))
    ours = {path for pair in pairs for path in pair if "/site-packages/muster" in path}
    assert any("/libssl-" in path for path in ours)
    assert any(provider.endswith("/libssl.so.3") for _, provider in pairs)
    assert not {user for user, provider in pairs if provider in ours} - ours
    used = {
        Path(provider).name for user, provider in pairs if user in ours and provider not in ours
    }
    assert not {name for name in used if not re.match(r"lib[cm]\.so|ld-linux|python$", name)}


def test_it_needs_only_glibc_and_exports_only_its_own_names(installed):
    (site,) = installed.glob("lib/*/site-packages")
    binaries = [*site.glob("muster*/**/*.so*"), *site.glob("muster/bin/*")]
    carried = {path.name for path in binaries}
    for binary in binaries:
        dynamic = run("readelf", "-d", binary).stdout
        assert not re.search(r"PATH.*\[(.*:)?/", dynamic)
        needed = set(re.findall(r"Shared library: \[(.*)\]", dynamic))
        outside = {name.partition(".so")[0] for name in needed - carried}
        assert {name for name in outside if "ld-linux" not in name} <= {
            "libc",
            "libdl",
            "libm",
            "libpthread",
            "librt",
        }
        if ".so" in binary.name:
            exported = re.findall(r" [^A] (\S+)", run("nm", "-D", "--defined-only", binary).stdout)
            prefixes = {name.partition("_")[0] for name in exported}
            assert prefixes in ({"muster"}, {"PyInit"}, {"muster", "ncclNetPlugin"})


def test_it_has_a_module_for_each_python_and_a_licence_for_each_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = "\n".join(archive.namelist())
    releases = sorted(re.findall(r"^muster/_native\.cpython-(\d+)-", names, re.MULTILINE))
    assert wheel.name.split("-")[2].split(".") == [f"cp{release}" for release in releases]
    oldest = f'requires-python = ">=3.{releases[0][1:]}"'
    assert oldest in (ROOT / "client/python/pyproject.toml").read_text()
    assert "muster/lib/libnccl-net-muster.so" in names
    assert dict(re.findall(r"dist-info/licenses/([^/]+)-([\d.]+)/.", names)) == PINS
