"""Stepping the optimisers, under a GradScaler if there is one.

An overflow on one rank makes the averaged gradient infinite on all, so a scaler that unscales after
the exchange decides the same everywhere. A script that calls unscale_() before step() has had only
its own gradients checked, and may have clipped the infinity away since. So the ranks tell each
other what they found, and every scaler's record is replaced with the common answer.
"""

import weakref
from typing import Any

import torch
from torch.amp import GradScaler
from torch.amp.grad_scaler import OptState
from torch.optim import Optimizer

import muster
from muster.torch.elastic import comparison
from muster.torch.elastic.replica import Replica, instances_of, parameters_of

_FLAGS_PER_PAIR = 3


def _has_gradients(optimizer: Optimizer) -> bool:
    return any(parameter.grad is not None for parameter in parameters_of(optimizer))


def _is_unscaled(scaler: GradScaler, optimizer: Optimizer) -> bool:
    record = scaler._per_optimizer_states.get(id(optimizer))
    return record is not None and record["stage"] is OptState.UNSCALED


def _has_overflowed(scaler: GradScaler, optimizer: Optimizer) -> bool:
    return any(map(bool, scaler._found_inf_per_device(optimizer).values()))


def _record(scaler: GradScaler, owner: object, *, has_overflowed: bool) -> None:
    found = torch.full_like(scaler._scale, float(has_overflowed))
    scaler._per_optimizer_states[id(owner)] = {
        "stage": OptState.UNSCALED,
        "found_inf_per_device": {found.device: found},
    }


class Scaling:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._scalers: list[GradScaler] = []
        self._records: list[Any] = []
        self._states_before_failure: list[dict[str, Any]] | None = None
        self._needs_update = False
        self._guards: list[Any] = []
        self._all_scalers = weakref.WeakSet(instances_of(GradScaler))

    def begin_turn(self) -> None:
        scalers = [one for one in self._replica.extras if isinstance(one, GradScaler)]
        self._scalers = [scaler for scaler in scalers if scaler.is_enabled()]
        for scaler in self._scalers:
            # The scale is made on first use, which a rank without samples may never reach.
            if scaler._scale is None:
                devices = [parameter.device for parameter in self._replica.parameters.values()]
                fitting = [one for one in devices if one.type == scaler._device]
                scaler.scale(torch.zeros((), device=(fitting or devices or ["cpu"])[0]))
            scaler._per_optimizer_states.clear()
        # update() replaces this dict, which shows whether the script has called it.
        self._records = [scaler._per_optimizer_states for scaler in self._scalers]

    def _not_updated(self) -> list[GradScaler]:
        pairs = zip(self._scalers, self._records, strict=True)
        return [scaler for scaler, records in pairs if scaler._per_optimizer_states is records]

    def check_use(self) -> None:
        """Refuses the uses of a scaler that would silently train a wrong model."""
        if len(self._not_updated()) < len(self._scalers):
            raise muster.InvalidArgumentError(
                "GradScaler.update() was called before step(), so it saw only this rank's "
                "overflows; call it after step(), or leave it out"
            )
        for scaler in self._all_scalers:
            is_unknown = scaler.is_enabled() and scaler not in self._scalers
            if is_unknown and any(_is_unscaled(scaler, o) for o in self._replica.optimizers):
                raise muster.InvalidArgumentError(
                    "a GradScaler has unscaled these gradients, but Elastic does not have it and "
                    "so cannot skip a step that overflows; pass it as scaler="
                )

    def _pairs(self) -> list[tuple[GradScaler, str, Optimizer]]:
        optimizers = self._replica.named_optimizers().items() if self._scalers else ()
        return [(scaler, name, one) for scaler in self._scalers for name, one in optimizers]

    def flags(self, *, has_samples: bool) -> bytes:
        """Returns three flags for each scaler and optimiser: whether this rank has unscaled
        gradients, has scaled ones, and found an overflow. The ranks take the highest of each
        flag."""
        flags = []
        for scaler, _, optimizer in self._pairs():
            counts = has_samples and _has_gradients(optimizer)
            is_unscaled = counts and _is_unscaled(scaler, optimizer)
            has_overflowed = is_unscaled and _has_overflowed(scaler, optimizer)
            flags += [is_unscaled, counts and not is_unscaled, has_overflowed]
        return bytes(flags)

    def _common(self, flags: bytes) -> list[tuple[GradScaler, str, Optimizer, bytes]]:
        return [
            (*pair, flags[_FLAGS_PER_PAIR * index : _FLAGS_PER_PAIR * (index + 1)])
            for index, pair in enumerate(self._pairs())
        ]

    def check_agreement(self, world: muster.Communicator, flags: bytes) -> None:
        still_scaled: dict[str, int] = {}
        for _, name, _, (is_unscaled, is_scaled, _) in self._common(flags):
            if is_unscaled and is_scaled:
                complaint = f"only some of the ranks called GradScaler.unscale_() on {name}"
                comparison.fail_together(world, complaint)
            still_scaled[name] = still_scaled.get(name, 0) + is_scaled
        for name, count in still_scaled.items():
            if name.startswith("optimizers") and count == len(self._scalers) > 1:
                complaint = f"there are {count} GradScalers, so call unscale_() on {name} yourself"
                comparison.fail_together(world, complaint)

    def step_optimizers(self, flags: bytes) -> bool:
        """Steps the optimisers on the averaged gradients. Returns True if an overflow made one of
        them skip its step."""
        owners: dict[int, GradScaler] = {}
        for scaler in self._scalers:
            scaler._per_optimizer_states.clear()
            # update() refuses to run without a record, as after a step with no gradients.
            _record(scaler, self, has_overflowed=False)
        self._needs_update, has_skipped = True, False
        for scaler, name, optimizer, (is_unscaled, is_scaled, overflow) in self._common(flags):
            is_ours = name.startswith("optimizers")
            needs_unscaling = is_scaled and len(self._scalers) == 1
            if is_unscaled:
                _record(scaler, optimizer, has_overflowed=bool(overflow))
            elif needs_unscaling and is_ours:
                scaler.unscale_(optimizer)
            if is_unscaled or (needs_unscaling and is_ours):
                owners[id(optimizer)] = scaler
                has_skipped = has_skipped or _has_overflowed(scaler, optimizer)
            if (is_unscaled or needs_unscaling) and not is_ours:
                self._guard(scaler, optimizer)
        for optimizer in self._replica.optimizers:
            if id(optimizer) in owners:
                owners[id(optimizer)].step(optimizer)
            else:
                optimizer.step()
        return has_skipped

    def _guard(self, scaler: GradScaler, optimizer: Optimizer) -> None:
        """Adds a hook to an optimiser that the script steps itself. If the script does so without
        the scaler, the hook unscales the gradients, and drops them after an overflow, which makes
        the step do nothing."""

        def before_step(*_: Any) -> None:
            # A fused optimiser gets this attribute from scaler.step(), and then unscales by itself.
            if hasattr(optimizer, "found_inf"):
                return
            if scaler not in self._not_updated():
                raise muster.InvalidArgumentError(
                    "an optimiser was stepped after GradScaler.update(), which has forgotten "
                    "whether its gradients overflowed; step it first"
                )
            if scaler._per_optimizer_states[id(optimizer)]["stage"] is OptState.READY:
                scaler.unscale_(optimizer)
            if _has_overflowed(scaler, optimizer):
                optimizer.zero_grad()

        if isinstance(optimizer, Optimizer):
            self._guards.append(handle := optimizer.register_step_pre_hook(before_step))
            # The script's own hooks, which may clip, need the unscaled gradients.
            optimizer._optimizer_step_pre_hooks.move_to_end(handle.id, last=False)

    def fail_turn(self) -> None:
        """Notes that the step failed. The script may still call update(), which must then neither
        raise nor have a lasting effect."""
        self._states_before_failure = [scaler.state_dict() for scaler in self._scalers]
        for scaler in self._scalers:
            _record(scaler, self, has_overflowed=False)

    def end_turn(self) -> None:
        while self._guards:
            self._guards.pop().remove()
        if self._states_before_failure is not None:
            for scaler, saved in zip(self._scalers, self._states_before_failure, strict=True):
                scaler.load_state_dict(saved)
                scaler._per_optimizer_states.clear()
        elif self._needs_update:
            for scaler in self._not_updated():
                scaler.update()
        self._states_before_failure, self._needs_update = None, False
