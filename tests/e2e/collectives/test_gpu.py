"""Collectives on GPU memory."""

import json
import os
import re
from collections import defaultdict, namedtuple
from pathlib import Path

import pytest
from harness import BUILD, MISMATCH, MUSTER, NEVER, PEER_ABORTED, PEER_LOST, ROOT, TIMEOUT, run
from harness.gpus import IS_REAL, gpu_environment, stand_ins_only

CASES = BUILD / "bin/gpu_cases"
STUB = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64/stubs/libcuda.so")
both = pytest.mark.parametrize("how", ["staged", "nccl"])
Line = namedtuple("Line", "status reason rank message")


def launch(size, *command, how="staged", flags=(), only_last="", status=0, **variables):
    """`only_last` is what the shell does on the last rank alone."""
    launcher = [MUSTER, "run", "-n", size, "--node-timeout", NEVER, "--cuda-implementation", how]
    shell = [
        "sh",
        "-c",
        f'[ $LOCAL_RANK != {size - 1} ] || {{ {only_last or ":"}; }}; exec "$@"',
        "-",
    ]
    variables = gpu_environment(**variables)
    return run(*launcher, *flags, "--", *shell, *command, env=variables, status=status)


def play(size, *arguments, **options):
    """What each label's lines say, in the order of ranks."""
    lines = defaultdict(list)
    output = launch(size, CASES, *arguments, **options).stdout
    for words in sorted(re.findall(r"^(\d) (\w+) ([A-Z_]+) (\d+) (-?\d+) (.*)$", output, re.M)):
        lines[words[1]].append(Line(words[2], int(words[3]), int(words[4]), words[5]))
    return lines


def check(lines, count, status, *parts):
    assert [line.status for line in lines] == [status] * count, lines
    assert all(part in line.message for line in lines for part in parts), lines


@pytest.mark.parametrize(
    ("how", "size", "chunk", "transport"),
    [
        ("staged", 1, 0, "auto"),
        ("staged", 3, 4096, "auto"),
        pytest.param("staged", 2, 4096, "tls", marks=pytest.mark.lengthy),
        pytest.param("staged", 2, 20, "auto", marks=pytest.mark.slow),
        ("nccl", 2, 4096, "auto"),
        pytest.param("nccl", 2, 0, "plaintext", marks=pytest.mark.lengthy),
        pytest.param("nccl", 3, 0, "auto", marks=pytest.mark.lengthy),
    ],
)
def test_results_are_the_hosts_and_in_the_streams_order(how, size, chunk, transport):
    flags = "--transport", transport
    lines = play(size, "exact", chunk, how=how, flags=flags, STAND_IN_COPY_US=50 * (chunk > 20))
    check(lines["exact"], size, "OK", "236 calls" if size == 3 else "244 calls")


@stand_ins_only
@both
def test_own_reductions_are_staged_with_the_next_chunk_on_its_way(how):
    check(play(2, "own_reduction", 100, how=how)["own"], 2, "OK", "3000 bytes after 2 downloads")


@both
def test_an_instance_has_one_implementation_on_all_ranks(how):
    lines = play(2, "instances", how=how)
    assert [line.message for line in lines["sum"] + lines["bxor"]] == [how] * 2 + ["staged"] * 2
    check(lines["host"], 4, "INVALID_ARGUMENT", "use muster_cuda_instance_run")
    check(lines["mixed"], 2, "INVALID_ARGUMENT", "disagree on implementation", how)


def test_ranks_that_disagree_on_a_long_count_are_told():
    lines = play(2, "disagreement", 4096)["sum"]
    check(lines, 2, "INVALID_ARGUMENT", "disagree on count", "1024", "2048")
    assert {line.reason for line in lines} == {MISMATCH}


@both
def test_ranks_that_disagree_on_a_reduction_are_told_by_the_wait_at_the_latest(how):
    check(play(2, "other_reduction", how=how)["sum"], 2, "INVALID_ARGUMENT", "ranks disagree on")


def test_nccl_refuses_the_stream_that_differs_by_thread():
    check(play(1, "own_stream", how="nccl")["sum"], 1, "INVALID_ARGUMENT", "cudaStreamPerThread")


def test_wrong_buffers_are_refused_by_name():
    lines = play(2, "refusals")
    check(lines["host"], 2, "INVALID_ARGUMENT", "in is 0x", "not GPU memory", "cudaMalloc")
    check(lines["pinned"], 2, "INVALID_ARGUMENT", "out is 0x", "not GPU memory")
    check(lines["overlap"], 2, "INVALID_ARGUMENT", "overlap")
    check(lines["barrier"], 2, "INVALID_ARGUMENT", "GPU memory has only allreduce")
    check(lines["sound"], 2, "OK")


@stand_ins_only
@both
def test_so_are_other_devices_short_allocations_and_graphs(how):
    lines = play(1, "strange_memory", how=how)
    check(
        lines["elsewhere"],
        1,
        "INVALID_ARGUMENT",
        "in is on GPU 1, but this communicator is for GPU 0",
    )
    if how == "staged":
        check(lines["short"], 1, "INVALID_ARGUMENT", "4000 bytes, but its allocation ends after 8")
        check(lines["capturing"], 1, "INVALID_ARGUMENT", "capturing a graph")
        check(lines["unaligned"], 1, "OK")
    else:
        check(lines["unaligned"], 1, "ABORTED", "in is on GPU 1")


@pytest.mark.parametrize(
    ("setting", "how", "status", "words"),
    [
        ("TEST_DEVICE=99", "staged", "INVALID_ARGUMENT", "there is no GPU 99: this process sees 0"),
        ("STAND_IN_DEVICES=0 CUDA_VISIBLE_DEVICES=", "staged", "FAILED_PRECONDITION", "nvidia-smi"),
        ("MUSTER_NCCL_PATH=/none", "nccl", "FAILED_PRECONDITION", "there is no NCCL; install NCCL"),
        ("MUSTER_NCCL_PATH=libm.so.6", "nccl", "FAILED_PRECONDITION", "no function ncclGetVersion"),
        ("NCCL_COMM_BLOCKING=1", "nccl", "FAILED_PRECONDITION", "would let NCCL hang; unset it"),
        ("NCCL_NET=Socket", "nccl", "FAILED_PRECONDITION", "would not use Muster's links"),
        ("MUSTER_CUDA_IMPLEMENTATION=nccl", "staged", "INVALID_ARGUMENT", "rank 1 has nccl"),
        *(
            pytest.param(f"STAND_IN_NCCL_RELEASE={release}", "nccl", *rest, marks=stand_ins_only)
            for release, *rest in [
                (2708, "FAILED_PRECONDITION", "is NCCL 2.7.8; install NCCL 2.27"),
                (30000, "FAILED_PRECONDITION", "is NCCL 3.0.0"),
                (22703, "INVALID_ARGUMENT", "rank 0 has 2.28.9, rank 1 has 2.27.3"),
            ]
        ),
    ],
)
def test_all_hear_what_one_rank_lacks_and_the_host_goes_on(setting, how, status, words):
    lines = play(2, "open", how=how, only_last=f"export {setting}")
    check(lines["open"], 2, status, words)
    assert [line.rank for line in lines["open"]] == [1, 1]
    check(lines["host"], 2, "OK")


@stand_ins_only
@pytest.mark.parametrize(
    ("first", "last", "count"), [("tls", "tls", 2), ("tls", "", 0), ("", "", 0)]
)
def test_nccl_gets_one_key_if_every_build_can_use_it(first, last, count):
    paths = [BUILD / "stand-ins" / build / "libnccl.so.2" for build in (first, last)]
    options = {"MUSTER_NCCL_PATH": paths[0], "only_last": f"export MUSTER_NCCL_PATH='{paths[1]}'"}
    output = launch(2, CASES, "sums", how="nccl", **options).stdout
    keys = re.findall(r"^key ([0-9a-f]{32})$", output, re.MULTILINE)
    assert keys == keys[:1] * 2
    assert len(keys) == count


def test_without_a_driver_the_error_says_so(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    lines = play(1, "open", LD_LIBRARY_PATH=tmp_path)
    check(lines["open"], 1, "FAILED_PRECONDITION", "there is no CUDA driver; install NVIDIA's")


@pytest.mark.skipif(not STUB.exists(), reason="it needs the CUDA toolkit")
def test_the_toolkits_stub_has_all_of_our_functions_but_is_no_driver(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(STUB)
    lines = play(1, "open", LD_LIBRARY_PATH=tmp_path)
    check(lines["open"], 1, "FAILED_PRECONDITION", "is the toolkit's stub")


def test_nothing_links_to_nvidias_libraries():
    for path in (BUILD / "lib/libmuster.so", MUSTER):
        needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", path).stdout)
        assert "libc.so.6" in needed
        assert not [name for name in needed if re.search("cuda|nccl|nv", name)]


@both
def test_a_death_releases_the_stream_and_the_next_world_goes_on(how):
    lines = play(3, "death", how=how, flags=["--on-failure", "shrink"])
    check(lines["sum"], 2, "ABORTED", "rank 2", "was lost")
    assert {(line.reason, line.rank) for line in lines["sum"]} == {(PEER_LOST, 2)}
    check(lines["again"], 2, "OK", "2 ranks")


@stand_ins_only
def test_an_error_of_nccls_reaches_every_rank_with_its_origin():
    lines = play(3, "sums", how="nccl", STAND_IN_NCCL_FAILING=1)
    for label in ("sum", "host"):
        check(lines[label], 3, "ABORTED", "NCCL failed: unhandled system error", "told to fail")
        assert {(line.reason, line.rank) for line in lines[label]} == {(PEER_ABORTED, 1)}


@stand_ins_only
def test_nccls_start_cannot_block_for_ever():
    lines = play(2, "open", 0, 200, how="nccl", STAND_IN_NCCL_ABSENT=1)["open"]
    assert "DEADLINE_EXCEEDED" in {line.status for line in lines}
    assert ["NCCL's start" in line.message for line in lines] == [True] * 2


@pytest.mark.slow
@stand_ins_only
def test_nor_can_its_end():
    check(play(2, "sums", how="nccl", STAND_IN_NCCL_ENDLESS=1)["sum"], 2, "OK")


@pytest.mark.lengthy
def test_a_call_of_nccls_that_a_rank_never_makes_times_out():
    flags = "--op-timeout", "20s" if IS_REAL else "2s"
    lines = play(2, "absence", how="nccl", flags=flags)["sum"]
    check(lines[1:], 1, "DEADLINE_EXCEEDED", "no NCCL call has ended for")
    assert (len(lines), lines[1].reason) == (2, TIMEOUT)


@stand_ins_only
def test_a_rank_that_cannot_pin_memory_keeps_nobody_waiting():
    first, last = play(2, "sums", only_last="export STAND_IN_MOST_PINNED=2000000")["sum"]
    assert (first.status, first.rank, last.status) == ("ABORTED", 1, "RESOURCE_EXHAUSTED")
    assert "pin memory on GPU 0: CUDA_ERROR_OUT_OF_MEMORY" in first.message


def test_more_calls_than_the_queue_holds_all_end_before_it_is_freed():
    check(play(2, "queue", how="nccl")["queue"], 2, "OK", "2")


@both
@pytest.mark.parametrize("operation", ["allreduce", "reduce_scatter"])
def test_the_benchmark_takes_device_memory(how, operation):
    flags = "--operation", operation, "--sizes", "0,64K", "--time", "1ms", "--json"
    distinct = "export NCCL_HOSTID=last"
    output = launch(
        2,
        MUSTER,
        "bench",
        "--device",
        0,
        *flags,
        how=how,
        only_last=distinct,
        NCCL_SOCKET_IFNAME="lo",
    )
    lines = [line for line in output.stdout.splitlines() if line.startswith("{")]
    assert [json.loads(line)["bytes"] for line in lines] == [0, 65536]


@stand_ins_only
def test_the_benchmark_gives_each_rank_its_own_device():
    errors = launch(3, MUSTER, "bench", "--device", "local", status=1).stderr
    assert "on rank 2: there is no GPU 2" in errors


@pytest.mark.slow
@stand_ins_only
def test_the_gpu_benchmark_runs():
    variables = gpu_environment(PYTHONPATH=ROOT / "tests/support")
    command = "/usr/bin/python3", "-B", ROOT / "tests/bench/gpu.py", BUILD
    output = run(*command, "--bytes=65536", "--rounds=1", env=variables).stdout
    assert output.count("**") == 2 * 6
