"""Finding ranks whose replicas have come to differ.

Ranks that do the same arithmetic on the same gradients hold the same bits, so for them any
difference is the script's doing. Ranks with other processors, releases or thread counts may round
an optimiser's step differently. Their tensors are compared with rank 0's element by element, and
if only rounding separates them they take rank 0's, so that the difference cannot build up.
"""

import json
import math
import time
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

import muster
from muster.torch.elastic import comparison, state
from muster.torch.elastic.fingerprint import Fingerprint, compared_state
from muster.torch.elastic.replica import Replica
from muster.torch.tensors import overwrite

_TIME_SHARE = 1 / 200
"""The share of the training time that comparisons take, unless the script sets their interval."""

_LEAST_STEPS = 100
"""A comparison also costs a round trip, which is negligible once in so many steps."""

_VALUE_TOLERANCE = 1e-5
_SPREAD_TOLERANCE = 2**-5
_SPREAD_RATIO = 16


def _rounds_alike(fingerprints: Mapping[int, Fingerprint]) -> bool:
    return len({one.arithmetic for one in fingerprints.values()}) == 1


def _differing(tables: list[dict[str, Any]], tolerance: float = 0) -> list[str]:
    """Returns the names whose values differ between the tables. It skips names that some rank
    lacks, since loading an optimiser can add default settings."""

    def is_close(left: Any, right: Any) -> bool:
        are_floats = isinstance(left, float) and isinstance(right, float)
        return math.isclose(left, right, rel_tol=tolerance) if are_floats else left == right

    return [
        name
        for name, first in tables[0].items()
        if not all(is_close(first, table.get(name, first)) for table in tables)
    ]


def _complain(step: int, names: list[str], fingerprints: Mapping[int, Fingerprint]) -> str:
    tables = {rank: one.values | one.checksums for rank, one in fingerprints.items()}
    return (
        f"the replicas have drifted apart by step {step}: ranks differ in "
        f"{comparison.describe(names, tables)}. The script must change the model and its "
        "optimisers in the same way on every rank"
    )


def find(step: int, fingerprints: Mapping[int, Fingerprint]) -> str | None:
    """Describes the drift that some ranks' fingerprints prove, if any. Values come first, since a
    learning rate that differs is the cause of weights that differ."""
    is_exact = _rounds_alike(fingerprints)
    values = [one.values for one in fingerprints.values()]
    names = _differing(values, 0 if is_exact else _VALUE_TOLERANCE)
    if is_exact:
        names += _differing([one.checksums for one in fingerprints.values()])
    return _complain(step, names, fingerprints) if names else None


def _is_rounding(own: Tensor, reference: Tensor) -> bool:
    """Returns whether the two tensors differ by no more than rounding could explain."""
    is_inexact = own.is_floating_point() or own.is_complex()
    if own.shape != reference.shape or own.dtype != reference.dtype:
        return False
    own, reference = own.detach().cpu().to_dense(), reference.to_dense()
    if not is_inexact or not own.numel():
        return bool(torch.equal(own, reference))
    tolerance = math.sqrt(torch.finfo(own.dtype).eps)
    wide = torch.promote_types(own.dtype, torch.float32)
    own, reference = own.to(wide), reference.to(wide)
    is_same = (own == reference) | (own.isnan() & reference.isnan())
    errors = (own - reference).abs().masked_fill(is_same, 0)
    worst = float(errors.max())
    # An optimiser that computes in 16 bits, as Muon does, rounds far more coarsely than the
    # weights' type suggests. Its errors are spread over the tensor, unlike one changed element.
    is_large = errors.numel() > 4 * _SPREAD_RATIO**2
    if is_large and worst <= _SPREAD_RATIO * float(errors.square().mean().sqrt()):
        tolerance = max(tolerance, _SPREAD_TOLERANCE)
    return worst <= tolerance * float(reference.abs().nan_to_num(0, 0, 0).max())


def _remove_rounding(world: muster.Communicator, replica: Replica, names: list[str]) -> list[str]:
    """Takes rank 0's tensors where only rounding differs, and gives the names of the others."""
    tensors = compared_state(replica)
    has_drifted = np.zeros(len(names), np.uint8)
    for index, name in enumerate(names):
        own = tensors.get(name)
        reference = state.broadcast(world, own, 0)
        if world.rank == 0 or own is None or reference is None:
            continue
        if _is_rounding(own, reference):
            overwrite(own, reference.to(own.device))
        else:
            has_drifted[index] = 1
    world.allreduce(has_drifted, op="max")
    return [name for name, flag in zip(names, has_drifted, strict=True) if flag]


def find_through_store(
    node: muster.Node, key: str, step: int, rank: int, own: Fingerprint
) -> str | None:
    """Compares without waiting for any rank: the first to come leaves its fingerprint in the job's
    key-value store, and each later one compares its own with that."""
    packed = zlib.compress(json.dumps([rank, vars(own)]).encode())
    is_first, stored = node.kv.compare_and_set(key, None, packed)
    if is_first or stored is None:
        return None
    other, fields = json.loads(zlib.decompress(stored))
    return find(step, dict(sorted({other: Fingerprint(**fields), rank: own}.items())))


class DriftCheck:
    """Decides when this rank wants a comparison, and makes it."""

    def __init__(self, replica: Replica, every: int | None) -> None:
        self._replica = replica
        self._every = every
        self._due_at = 0.0
        self._due_step = 0

    def is_due(self, step: int) -> bool:
        """Returns whether this rank wants a comparison. The answer can depend on its clock, so the
        ranks must share their answers, and compare if any says so."""
        if self._every is not None:
            return step % self._every == 0
        return step >= self._due_step and time.monotonic() >= self._due_at

    def run(self, world: muster.Communicator, step: int, own: Fingerprint | None = None) -> None:
        """Waits for all ranks, and raises MismatchError on all of them if they differ."""
        if world.size == 1:
            return
        # The cost is taken in processor time, which a wait for a slow rank does not inflate.
        began_s = time.thread_time()
        gathered = comparison.gather_if_different(world, vars(own or Fingerprint.of(self._replica)))
        if gathered is not None:
            self._examine(world, step, gathered)
        self._due_at = time.monotonic() + (time.thread_time() - began_s) / _TIME_SHARE
        self._due_step = step + _LEAST_STEPS

    def _examine(self, world: muster.Communicator, step: int, gathered: list[Any]) -> None:
        fingerprints = {rank: Fingerprint(**fields) for rank, fields in enumerate(gathered)}
        complaint = find(step, fingerprints)
        if complaint is None and not _rounds_alike(fingerprints):
            names = _differing([one.checksums for one in fingerprints.values()])
            if names and (names := _remove_rounding(world, self._replica, names)):
                complaint = _complain(step, names, fingerprints)
        if complaint is not None:
            comparison.fail_together(world, complaint)
