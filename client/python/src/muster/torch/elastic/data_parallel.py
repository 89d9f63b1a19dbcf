"""Synchronous data parallelism: the protocol of one step.

1. Each rank sends the early buckets that its backward pass did not fill.
2. The ranks gather each other's reports: samples, metrics, and what is out of the ordinary.
3. If any rank's model or optimisers have changed, they compare those, and make new buckets.
4. If any rank's flags differ from its last step's, they combine their flags. The flags say which
   parameters have gradients, which early buckets are stale, and what the GradScalers found.
5. They exchange what is still missing of the gradients, and rank 0's buffers.
6. If any rank asks for it, they compare their replicas.
7. They commit. Only then do the gradients, the buffers and the weights change.
"""

import signal
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import muster
from muster.torch.elastic import comparison
from muster.torch.elastic.buffers import Buffers
from muster.torch.elastic.gradients import Averager
from muster.torch.elastic.loop import Loop
from muster.torch.elastic.replica import Replica
from muster.torch.elastic.scaling import Scaling
from muster.torch.elastic.structure import Structure


@dataclass(frozen=True)
class _Reports:
    """The totals of the ranks' reports. Every field but `weight` is the same on every rank."""

    weight: float
    have_weights_held: bool
    has_structure_changed: bool
    have_flags_changed: bool
    is_check_due: bool
    metrics: dict[str, float]


class Elastic(Loop):
    """Data-parallel training on ranks that come and go, under the policies `wait` and `shrink`.

        with Elastic(model, optimizer) as elastic:
            for step in elastic.steps(1000):
                batch = elastic.batch(len(x), 128)
                loss_of(model(x[batch]), y[batch]).backward()
                elastic.step(samples=len(batch))

    It takes the place of DistributedDataParallel.

    Args:
        optimizer: One optimiser or a list of them, which step() steps.
        leave_on: Signals that make this rank leave after its step.
        extras: Other things with a state_dict that a newcomer needs, such as a schedule.
        scaler: A GradScaler, which step() uses and updates. It may be among the extras instead.
        step: The step of a checkpoint that this rank, or rank 0, has loaded.
        check_every: The number of steps between comparisons of the replicas. By default they are
            so far apart that they take 0.5% of the time.
        rebuild: Called with this object and the job's step before this rank takes a copy of the
            state, to add the layers that the script has added by that step.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
        leave_on: Sequence[int] = (signal.SIGTERM,),
        *,
        extras: Sequence[Any] = (),
        scaler: torch.amp.GradScaler | None = None,
        step: int = 0,
        check_every: int | None = None,
        rebuild: Callable[["Elastic", int], object] | None = None,
    ) -> None:
        extras = list(extras)
        if scaler is not None and not isinstance(scaler, torch.amp.GradScaler):
            raise muster.InvalidArgumentError(
                f"scaler is of type {type(scaler).__name__}; expected a torch.amp.GradScaler"
            )
        if scaler is not None and all(extra is not scaler for extra in extras):
            extras.append(scaler)
        replica = Replica(model, optimizer, extras)
        self.has_overflowed = False
        """In the last step, the GradScaler found an overflow and an optimiser did not step."""
        self._averager = Averager()
        self._buffers = Buffers(replica)
        self._scaling = Scaling(replica)
        self._structure = Structure(replica)
        self._own_flags = self._common_flags = b""
        self._last_weight = 1.0
        self._batch_weight: float | None = None
        self._follows_batch = False
        super().__init__(replica, leave_on, step, check_every, rebuild)

    def _on_world(self, world: muster.Communicator, *, has_loaded: bool) -> None:
        if has_loaded:
            self._structure.mark_shared()
        self._structure.forget()
        self._averager.attach(world)

    def _on_turn(self) -> None:
        self._replica.refresh()
        parameters = self._replica.parameters.values()
        for parameter in parameters:
            parameter.grad = None
        self._batch_weight = None
        self._buffers.save()
        self._scaling.begin_turn()
        self._averager.begin_turn(parameters, self._last_weight)

    def _on_batch(self, own: int, total: int) -> None:
        """Predicts this rank's weight. If the script's `samples` equalled its share of batch() in
        the last step, they probably will again. That predicts the short batch at the end of an
        epoch."""
        self._batch_weight = own * self.size / total
        if self._follows_batch:
            self._averager.expect_weight(self._batch_weight)

    def _on_turn_end(self) -> None:
        self._scaling.end_turn()

    def _on_end(self, world: muster.Communicator) -> None:
        self._averager.abandon_turn(world)

    def _on_close(self) -> None:
        self._averager.detach()

    def step(self, samples: float = 1, **metrics: float) -> bool:
        """Averages the gradients and the metrics, weighting each rank's by its samples, and steps
        the optimisers on all ranks.

        It returns True if the step was applied. If a rank was lost, it returns False and nothing
        has changed."""
        self._check_step(samples)
        self._scaling.check_use()
        numbers = {name: _number(value) for name, value in metrics.items()}
        self._replica.refresh()
        world, buffers = self.world, self._buffers.current()
        try:
            averages, scaler_flags = self._exchange(world, _number(samples), numbers, buffers)
            self._membership.commit()
        except muster.AbortedError as error:
            self._membership.note_failure(error)
            # A loss fails both communicators, but a broken link may have failed only one.
            if not isinstance(error, muster.PeerLostError):
                world.abort(str(error))
            self._averager.detach()
            self._buffers.restore()
            self._scaling.fail_turn()
            return False
        self.metrics = averages
        self._averager.apply()
        self._buffers.apply(world, buffers)
        self.has_overflowed = self._scaling.step_optimizers(scaler_flags)
        return True

    def _exchange(
        self,
        world: muster.Communicator,
        samples: float,
        metrics: Mapping[str, float],
        buffers: list[torch.Tensor],
    ) -> tuple[dict[str, float], bytes]:
        """Returns the averaged metrics, and the GradScalers' common flags."""
        averager, has_samples = self._averager, samples > 0
        averager.flush()
        has_changed = self._structure.has_changed(buffers)
        scaler_flags = self._scaling.flags(has_samples=has_samples)
        flags = b"" if has_changed else averager.flags(has_samples=has_samples) + scaler_flags
        news = has_changed, flags != self._own_flags, self._drift.is_due(self.completed)
        reports = _gather_reports(world, samples, averager.weight, news, metrics)
        if reports.has_structure_changed:
            self._structure.agree(world, self.completed)
            self._buffers.lay_out(buffers)
            averager.reset(self._replica.parameters.values())
            flags = averager.flags(has_samples=has_samples) + scaler_flags
        if reports.has_structure_changed or reports.have_flags_changed:
            common = world.allreduce(np.array(list(flags), np.uint8), op="max")
            self._own_flags, self._common_flags = flags, common.tobytes()
        boundary = len(flags) - len(scaler_flags)
        gradient_flags, scaler_flags = self._common_flags[:boundary], self._common_flags[boundary:]
        averager.finish(gradient_flags, reports.weight, have_weights_held=reports.have_weights_held)
        self._last_weight, self._follows_batch = (
            reports.weight,
            reports.weight == self._batch_weight,
        )
        self._scaling.check_agreement(world, scaler_flags)
        self._buffers.exchange(world, buffers)
        if reports.is_check_due:
            self._drift.run(world, self.completed)
        return reports.metrics, scaler_flags


def _gather_reports(
    world: muster.Communicator,
    samples: float,
    early_weight: float,
    news: tuple[bool, bool, bool],
    metrics: Mapping[str, float],
) -> _Reports:
    """Exchanges the ranks' reports, and totals them. Every rank works out the same sums from the
    same rows, in the order of the ranks."""
    names = sorted(metrics)
    row = [samples, early_weight, *news, zlib.crc32(repr(names).encode())]
    row += [samples * metrics[name] if samples else 0 for name in names]
    columns = world.allgather(np.array(row, np.float64)).T.tolist()
    all_samples, early_weights, changes, new_flags, checks, marks, *sums = columns
    if len(set(marks)) > 1:
        comparison.require_equal(world, {"their names": names}, "ranks disagree on the metrics, in")
    total = sum(all_samples)
    weights = [count * world.size / total if total else 0.0 for count in all_samples]
    return _Reports(
        weight=weights[world.rank],
        have_weights_held=weights == early_weights,
        has_structure_changed=any(changes),
        have_flags_changed=any(new_flags),
        is_check_due=any(checks),
        metrics={
            name: sum(column) / total if total else float("nan")
            for name, column in zip(names, sums, strict=True)
        },
    )


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, torch.Tensor) else value)
