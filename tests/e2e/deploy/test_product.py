"""What a new user meets: the example, the benchmark, the installed tree and the docs."""

import array
import json
import os
import re
import shutil

import pytest
from harness import (
    BUILD,
    MUSTER,
    NEVER,
    ROOT,
    TRAIN,
    environment,
    is_sanitized,
    plain_build_only,
    run,
)


def train(ranks, *arguments):
    launcher = [MUSTER, "run", "-n", ranks, "--node-timeout", NEVER]
    output = run(*launcher, TRAIN, *arguments, timeout=600).stdout
    assert f"all {ranks} ranks hold identical weights" in output
    return float(re.search(r"^test accuracy (\S+)$", output, re.MULTILINE)[1])


@pytest.mark.lengthy
def test_one_rank_and_four_train_the_same_model(tmp_path):
    steps = ["--steps", 20] if is_sanitized else []
    accuracies = [train(n, *steps, "--save", tmp_path / str(n)) for n in (1, 4)]
    one, four = (array.array("f", (tmp_path / name).read_bytes()) for name in "14")
    assert max(abs(a - b) for a, b in zip(one, four, strict=True)) < 1e-4
    assert abs(accuracies[0] - accuracies[1]) < 0.001
    assert min(accuracies) >= (0.5 if is_sanitized else 0.83)


def test_the_example_names_a_missing_or_damaged_data_file(tmp_path):
    assert "dataset-fashion-mnist" in run(TRAIN, "--data", tmp_path, status=1).stderr
    (tmp_path / "train-images-idx3-ubyte").write_bytes(
        bytes.fromhex("00000803 00000009 0000001c 0000001c 00")
    )
    assert "not a whole IDX file" in run(TRAIN, "--data", tmp_path, status=1).stderr


@pytest.mark.parametrize(
    "operation", ["allreduce", "allgather", "broadcast", "reduce_scatter", "alltoall"]
)
def test_bench_reports_each_size(operation):
    flags = ["--operation", operation, "--sizes", "0,8,100K", "--time", "1ms"]
    output = run(MUSTER, "run", "-n", 3, MUSTER, "bench", *flags, "--json").stdout
    rows = [json.loads(line) for line in output.splitlines()]
    assert [(row["ranks"], row["bytes"]) for row in rows] == [(3, 0), (3, 8), (3, 102400)]
    assert all(row["medianUs"] >= row["fastestUs"] > 0 for row in rows)
    assert re.search(r"100 KiB .* ok\n$", run(MUSTER, "bench", *flags).stdout)


CONSUMER = """cmake_minimum_required(VERSION 3.18)
project(consumer C)
find_package(muster 0.1 REQUIRED)
add_executable(by_cmake hello.c)
target_link_libraries(by_cmake muster::muster)
"""


def check_consumers(prefix, directory):
    shutil.copy(prefix / "share/muster/examples/hello.c", directory)
    (directory / "CMakeLists.txt").write_text(CONSUMER)
    variables = environment() | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "muster", env=variables).stdout.split()
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "hello.c", *flags]
    run("cc", "-std=c99", *strict, "-o", "by_pkg_config", cwd=directory)
    run("c++", "-xc++", *strict, "-o", "as_cxx", cwd=directory)
    run("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=directory)
    run("cmake", "--build", ".", cwd=directory)
    for program in ("by_pkg_config", "as_cxx", "by_cmake"):
        output = run(prefix / "bin/muster", "run", "-n", 2, directory / program).stdout
        assert sorted(output.splitlines()) == [f"rank {i}: the sum is 2" for i in range(2)]


@plain_build_only
def test_an_installed_tree_stands_alone_and_may_move(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    check_consumers(prefix, tmp_path)
    for program in ("bin/muster", "bin/musterd", "lib/libmuster.so.1"):
        assert str(BUILD) not in run("readelf", "-d", prefix / program).stdout

    symbols = run("nm", "-D", "--defined-only", "-j", prefix / "lib/libmuster.so.1").stdout
    headers = "".join(path.read_text() for path in (prefix / "include/muster").iterdir())
    assert set(symbols.split()) == set(
        re.findall(r"^MUSTER_API [^(]*?(muster_\w+)\(", headers, re.MULTILINE)
    )


@pytest.mark.slow
@plain_build_only
def test_the_quickstart_works_and_its_result_outlives_the_checkout(tmp_path):
    checkout = tmp_path / "a checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns("build", ".git"))
    output = run(checkout / "deploy/quickstart.sh", timeout=1200, env=dict(os.environ)).stdout
    assert float(re.search(r"test accuracy (\S+)", output)[1]) >= 0.83
    assert "Try next" in output
    prefix = (checkout / "build/prefix").rename(tmp_path / "prefix")
    shutil.rmtree(checkout)
    check_consumers(prefix, tmp_path)


def test_without_root_the_installer_prints_the_apt_line(tmp_path):
    for name, body in {"dpkg-query": "exit 1", "id": "echo 1000", "sudo": "exit 1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    errors = run(ROOT / "deploy/install-deps.sh", status=1, env=variables).stderr
    assert re.search(r"apt-get install gcc .*libnghttp2-dev", errors)


def test_the_docs_match_the_code():
    assert (ROOT / "client/examples/hello.c").read_text() in (ROOT / "README.md").read_text()
    table = (ROOT / "docs/settings.md").read_text()
    help_text = run(MUSTER, "run", "--help").stdout.partition("Settings")[2]
    settings = re.findall(r"^  --([a-z-]+)(.*?)(?=^  --|\Z)", help_text, re.MULTILINE | re.DOTALL)
    assert len(settings) > 20
    for flag, rest in settings:
        row = re.search(
            rf"^\| `MUSTER_{flag.upper().replace('-', '_')}` \|(.*?)\|", table, re.MULTILINE
        )
        assert row, flag
        default = re.search(r"\(default (\S+)\)", rest)
        assert not default or f"`{default[1]}`" in row[1], flag
