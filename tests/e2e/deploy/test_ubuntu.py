"""The build and a part of the quick tests on Ubuntu 22.04, the oldest system that Muster supports.

The system and the build are kept, so a later run compiles only what has changed.
"""

import inspect
import re
import shutil

import pytest
from harness import ROOT, debian_root, plain_build_only, run
from harness.isolation import ALONE, SYSTEM_PATH, inside

pytestmark = [pytest.mark.slow, plain_build_only]

INSTALLER = ROOT / "deploy/install-deps.sh"
PYTHON_CHOOSER = ROOT / "tests/pytest-python.sh"
BUILD_S = 1800

# Between them, these use curl, grpcio, h2, cryptography, NumPy, unshare and the compilers.
TESTS = [
    "deploy/test_process_one.py",
    "deploy/test_product.py",
    "federation/test_federation.py",
    "python/test_python.py",
    "scheduler/test_limits.py",
    "scheduler/test_standard_services.py",
    "scheduler/test_stock_clients.py",
    "security/test_issuers.py",
]


def make_root(root):
    debian_root.unpack(debian_root.archive(release=debian_root.UBUNTU_22_04), root)
    for path in (INSTALLER, PYTHON_CHOOSER, "/etc/ssl/certs/ca-certificates.crt"):
        shutil.copy(path, root)
    # Installing systemd points resolv.conf at a daemon that does not run here.
    script = """
        cp /etc/resolv.conf /
        /install-deps.sh tests
        mv /resolv.conf /etc
        HOME=/root PIP_CERT=/ca-certificates.crt /pytest-python.sh
    """
    debian_root.run_in(root, script)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    made = tmp_path_factory.mktemp("ubuntu") / "root"
    yield made
    shutil.rmtree(made, ignore_errors=True)


@pytest.fixture
def ubuntu(namespaces, root):
    if not root.exists():
        name = f"{debian_root.UBUNTU_22_04}+tests"
        recipe = INSTALLER.read_text() + PYTHON_CHOOSER.read_text() + inspect.getsource(make_root)
        debian_root.unpack(debian_root.cached(name, make_root, recipe), root)
    return root


def test_apt_knows_every_package_that_the_installer_names(ubuntu):
    sets = re.search(r"\[([a-z0-9|]+)\]", run(INSTALLER, "--help", status=2).stderr)[1].split("|")
    (ubuntu / "simulate.conf").write_text('APT::Get::Simulate "true";\n')
    debian_root.run_in(ubuntu, f"APT_CONFIG=/simulate.conf /install-deps.sh {' '.join(sets)}")


def test_it_builds_without_warnings_and_passes_tests(ubuntu):
    build = ROOT / "build/ubuntu"
    build.mkdir(exist_ok=True)
    (ubuntu / "source").mkdir()
    mounts = 'mount --bind -o ro "$1" "$3"; mount --bind "$2" "$3/build"; shift 3; exec "$@"'
    script = f"""
        cd /source
        cmake -S . -B build/test -DMUSTER_WERROR=ON >/dev/null
        cmake --build build/test --parallel "$(nproc)" >/dev/null
        (cd build/test && ctest --output-on-failure --no-tests=error -R 'unit.(handshake|rpc)')
        python=$(HOME=/root tests/pytest-python.sh)
        cd tests/e2e
        $python -B -m pytest -qq --collect-only
        $python -B -m pytest -q --numprocesses 2 -m 'not slow and not lengthy' {" ".join(TESTS)}
    """
    command = [*ALONE, "sh", "-ec", mounts, "mount", ROOT, build, ubuntu / "source"]
    run(*command, *inside(ubuntu), "sh", "-ec", script, env=SYSTEM_PATH, timeout=BUILD_S)
