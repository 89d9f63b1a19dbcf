"""The package as pip installs it."""

import os
import re
import shutil
import signal

import pytest
from harness import MUSTER, ROOT, plain_build_only, run
from harness.pythons import doc_blocks, script, torch_interpreter

pytestmark = [pytest.mark.slow, plain_build_only]
BUILDING = {"timeout": 1800, "env": dict(os.environ)}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree, in which someone has made certificates."""
    copy = tmp_path_factory.mktemp("python") / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("build", ".git"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "A copy"]):
        run("git", *command, cwd=copy)
    run(MUSTER, "certs", "init", copy / "certs")
    return copy


@pytest.fixture(scope="module")
def dist(checkout):
    """An sdist, and the wheel that is built from it."""
    directory = checkout.parent / "dist"
    run(
        torch_interpreter(),
        "-m",
        "build",
        "--outdir",
        directory,
        checkout / "client/python",
        **BUILDING,
    )
    return directory


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_gives_a_working_muster_run(dist, checkout, tmp_path, source):
    names = run("tar", "tzf", *dist.glob("*.tar.gz")).stdout
    assert "runtime/certs/authority.c" in names
    assert not re.search(r"\.(key|crt)$", names, re.MULTILINE)
    (wheel,) = dist.glob("*.whl")
    url = f"muster-runtime @ git+file://localhost{checkout}#subdirectory=client/python"
    run("/usr/bin/python3", "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", wheel if source == "wheel" else url, **BUILDING)
    command = [programs / "muster", "run", "-n", 2, programs / "python", "-c"]
    run(*command, doc_blocks(uses_torch=False)[0], cwd=tmp_path)
    assert "scheduler" in run(programs / "musterd", "--help").stdout
    ignored = run(*command[:4], "grep", "SigIgn", "/proc/self/status").stdout.split()[1]
    assert not int(ignored, 16) >> (signal.SIGPIPE - 1) & 1
    for binary in (tmp_path / "venv").glob("lib/*/site-packages/muster/**/*.so*"):
        assert str(checkout.parent) not in run("readelf", "-d", binary).stdout


@pytest.mark.parametrize("release", ["newest", "oldest"])
def test_pytorch_finds_the_installed_package_by_itself(dist, tmp_path, release):
    python = torch_interpreter(release)
    install = ["-m", "pip", "install", "--no-deps", "--target", tmp_path, *dist.glob("*.whl")]
    run(python, *install, **BUILDING)
    program = script("""
        import os, sys, torch, torch.distributed as dist
        dist.init_process_group(sys.argv[1])
        dist.all_reduce(total := torch.ones(1))
        package = type(dist.group.WORLD._get_backend(total.device)).__module__[:6]
        # One write, because torchrun's ranks share a pipe.
        os.write(1, f"{int(total)} {package} ".encode())
    """)
    (tmp_path / "train.py").write_text(program[1])
    for launcher, backend in [("muster run", "gloo"), ("torch.distributed.run", "muster")]:
        command = [python, "-m", *launcher.split(), "--standalone", "--nproc-per-node", 2]
        output = run("env", f"PYTHONPATH={tmp_path}", *command, "train.py", backend, cwd=tmp_path)
        assert sorted(output.stdout.split()) == ["2", "2", "muster", "muster"]
