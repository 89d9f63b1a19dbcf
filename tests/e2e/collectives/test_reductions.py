"""Variable counts, a caller's own reductions, and which bits come out."""

import pytest
from harness import MISMATCH, answers, check_failure, plain_build_only, succeed

BF16, AVG = 10, 8


def values(ranks, command):
    return {result["value"] for result in succeed(ranks, command)}


@pytest.mark.parametrize("size", [1, 4, 6])
def test_strings_of_unknown_lengths_are_joined_with_offsets(cluster, size):
    succeed(cluster.world(size), "try strings", "barrier")


@pytest.mark.parametrize("transport", ["auto", "tls", "plaintext"])
def test_own_reductions_on_elements_of_any_size(cluster, transport):
    ranks = cluster.world(3, transport=transport)
    for algorithm in ("", "recursive_doubling"):
        succeed(ranks, f"form algorithm={algorithm}")
        for size, count in [(1, 0), (3, 1), (3, 400001), (4099, 301), (9_000_001, 2)]:
            succeed(ranks, f"try own bytes={size} count={count}")
    check_failure(ranks[0].ask("try own bytes=0"), "INVALID_ARGUMENT", 0, "element_bytes")


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        ("allgatherv count=8", "allgatherv count=400", ["on count", "passed 12", "passed 600"]),
        ("alltoallv count=8", "alltoallv count=400", ["on counts", "elements where rank"]),
        ("try own bytes=4 count=65536", "try own bytes=8 count=65536", ["of 4 bytes", "of 8"]),
        ("reduce_scatter", "alltoall", ["on operation", "reduce_scatter", "alltoall"]),
    ],
)
def test_disagreements_of_these_calls_are_named(cluster, usual, odd, words):
    ranks = cluster.world(3)
    for index, rank in enumerate(ranks):
        rank.tell(odd if index == 1 else usual)
    for rank in ranks:
        result = rank.answer()
        result = rank.ask("barrier") if result["status"] == "OK" else result
        check_failure(result, "INVALID_ARGUMENT", MISMATCH, "call #1", *words)


def test_reproducible_sums_depend_on_nothing_but_the_size(cluster):
    hashes = set()
    for transport in ("auto", "tls", "plaintext"):
        ranks = cluster.world(5, job=transport, transport=transport)
        succeed(ranks, "form reproducible=1")
        for seed in range(17):
            hashes |= values(ranks, f"try parts count=150001 seed={seed}")
    assert len(hashes) == 1

    # Otherwise the cut into parts shows, though ranks and reruns still agree.
    succeed(ranks, "form")
    usual = [values(ranks, f"try parts count=150001 seed={seed}") for seed in (0, 0, 1)]
    assert [len(found) for found in usual] == [1, 1, 1]
    assert usual[0] == usual[1] != usual[2]


def test_the_reproducible_mode_refuses_another_order_and_a_rank_without_it(cluster):
    ranks = cluster.world(2)
    result = ranks[0].ask("form reproducible=1 algorithm=ring")
    check_failure(result, "INVALID_ARGUMENT", 0, '"ring"', "reproducible")
    for index, rank in enumerate(ranks):
        rank.tell(f"form reproducible={index}")
    assert [rank.answer()["status"] for rank in ranks] == ["OK", "OK"]
    for result in answers(ranks, "allreduce"):
        check_failure(result, "INVALID_ARGUMENT", MISMATCH, "passed reproducible")


def test_16_bit_floats_of_many_pieces(cluster):
    ranks = cluster.world(3)
    succeed(ranks, "form reproducible=1", "sweep most=1000")
    for name in ("allreduce", "reduce", "reduce_scatter", "reduce_scatterv"):
        succeed(ranks, f"{name} count=600001 dtype={BF16} op={AVG}")


def test_bf16_over_16_ranks_stays_within_the_documented_bounds(cluster):
    ranks = cluster.world(16)
    for options, roundings in [("", 15), ("reproducible=1", 1.001)]:
        succeed(ranks, f"form {options}")
        worst = max(max(values(ranks, f"try bf16 count={count}")) for count in (1, 9000, 300000))
        assert 0 < worst <= 1000 * roundings


@plain_build_only
@pytest.mark.parametrize("transport", ["auto", "plaintext"])
def test_the_steady_state_allocates_nothing(cluster, transport):
    assert values(cluster.world(3, transport=transport), "try repeat") == {0}


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["auto", "tls"])
def test_a_gibibyte_takes_little_scratch(cluster, transport):
    ranks = cluster.world(3, transport=transport)
    assert max(values(ranks, f"try memory count={1 << 28}")) < 16 * 1024
    ranks = cluster.world(2, transport=transport, job="wide")
    succeed(ranks, "form reproducible=1")
    assert max(values(ranks, f"try memory count={1 << 28} dtype={BF16}")) < 16 * 1024
