"""Averaging gradients while the backward pass runs, without touching the model.

A bucket leaves before anyone knows how many samples each rank has, how many backward passes are to
come, or whether the script will clip. So it leaves on a prediction: with the weight that this rank
expects, once each of its parameters has had as many gradients as in the last step. In step(), the
ranks tell each other whether the predictions held, and send again the buckets for which they did
not. Both ways do the same arithmetic, so a wrong prediction costs time but never changes a bit.

Which buckets go early, and in which order, follows only from what all ranks told each other in
earlier steps. A rank whose backward pass did not fill one sends it in step(). So all ranks make the
same calls in the same order. They make them on a communicator of their own, which leaves the world
free for the script's collectives.

A turn is one pass through the body of the script's loop, whether or not its step is committed.
"""

import itertools
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

import muster
from muster._native import in_default_float_mode
from muster.torch import sparse
from muster.torch.elastic import comparison
from muster.torch.elastic.buckets import Bucket, dense_strides, gradient_dtype

# A parameter's kind of gradient is one byte, of which the ranks take the highest. The values
# between these two stand for sparse gradients, and are the number of sparse dimensions plus one.
_NONE, _DENSE = 0, 255

# A ring allreduce sends a bucket in one piece for each rank, so buckets grow with the world.
_BUCKET_BYTES_PER_RANK = 512 << 10
_MOST_BUCKET_BYTES = 25 << 20

_MOST_PENALTY = 18


class _Schedule:
    """Whether and when one bucket is sent early. Every field but `waiting` is the same on every
    rank."""

    def __init__(self, bucket: Bucket, indices: list[int]) -> None:
        self.bucket = bucket
        self.indices = indices
        self.is_used = True
        """Some rank had a dense gradient for one of its parameters in the latest step."""
        self.waiting = 0
        """How many of its parameters still expect a gradient in this turn."""
        self.pause = 0
        """For how many more steps the bucket is not sent early."""
        self._penalty = 0

    def note(self, *, has_held: bool) -> None:
        """Records whether the bucket's prediction held. Sending twice is slower than sending late,
        so a bucket whose predictions keep failing, as when the script clips, is not sent early for
        up to 128 steps. A single failure costs no pause."""
        self._penalty = max(0, self._penalty - 1) if has_held else self._penalty + 2
        self._penalty = min(self._penalty, _MOST_PENALTY)
        self.pause = 0 if has_held else (1 << self._penalty // 2) // 4


class _Watcher:
    """Counts the gradients that one parameter gets in a turn."""

    __slots__ = ("arrival", "averager", "count", "expected", "handle", "schedule")

    def __init__(self, averager: "Averager") -> None:
        self.averager = averager
        self.count = self.expected = self.arrival = 0
        self.schedule: _Schedule | None = None
        self.handle: Any = None

    def on_gradient(self, _: Tensor) -> None:
        self.arrival = next(self.averager.clock)
        self.count += 1
        if self.count == self.expected and (schedule := self.schedule) is not None:
            schedule.waiting -= 1
            if not schedule.waiting:
                self.averager.send_ready()


class Averager:
    """Averages the parameters' gradients over the ranks, as the module's docstring describes."""

    def __init__(self) -> None:
        self.clock = itertools.count(1)
        """Orders the gradients' arrivals within a turn."""
        self.weight = 1.0
        """The weight with which this turn's early buckets leave."""
        self._comm: muster.Communicator | None = None
        self._parameters: list[Tensor] = []
        self._watchers: dict[Tensor, _Watcher] = {}
        self._unhooked: list[Tensor] = []
        self._schedules: list[_Schedule] = []
        self._early: list[_Schedule] = []
        self._sent = 0
        self._is_in_turn = False
        self._own_kinds = self._kinds = b""
        self._sparse_indices: list[int] = []
        self._sparse_averages: list[Tensor] = []
        self._failure: muster.MusterError | None = None
        # Autograd runs the hooks of each GPU on a thread of its own.
        self._lock = threading.Lock()

    def attach(self, world: muster.Communicator) -> None:
        """Starts afresh on a new world. All of its ranks must call this."""
        self.detach()
        self._comm = world.split(0, world.rank) if world.size > 1 else None

    def detach(self) -> None:
        """Closes the communicator, without waiting for any rank. A rank that waits for one of this
        rank's buckets gets an error."""
        self._is_in_turn = False
        if self._comm is not None:
            self._comm.close()
        self._comm = self._failure = None
        self._watch([])
        self._forget_buckets([])

    def _forget_buckets(self, parameters: list[Tensor]) -> None:
        self._parameters, self._schedules, self._early, self._sent = parameters, [], [], 0
        self._kinds, self._sparse_indices, self._sparse_averages = b"", [], []
        for watcher in self._watchers.values():
            watcher.schedule = None

    def _watch(self, parameters: Iterable[Tensor]) -> None:
        old = self._watchers
        self._watchers = {p: old.pop(p) if p in old else _Watcher(self) for p in parameters}
        self._unhooked = [p for p, watcher in self._watchers.items() if watcher.handle is None]
        for watcher in old.values():
            if watcher.handle is not None:
                watcher.handle.remove()

    def begin_turn(self, parameters: Iterable[Tensor], weight: float) -> None:
        """Prepares for a backward pass. If the script abandoned the last turn, the buckets that
        were sent in it count for this one."""
        if self._comm is None:
            return
        if not self._watchers:
            self._watch(parameters)
        # A frozen parameter takes no hook, so it gets one when it is first seen unfrozen.
        for parameter in [one for one in self._unhooked if one.requires_grad and one.is_leaf]:
            watcher = self._watchers[parameter]
            watcher.handle = parameter.register_post_accumulate_grad_hook(watcher.on_gradient)
        self._unhooked = [one for one in self._unhooked if self._watchers[one].handle is None]
        for schedule in self._schedules:
            schedule.waiting = 0
        for watcher in self._watchers.values():
            watcher.count = 0
            if watcher.expected and watcher.schedule is not None:
                watcher.schedule.waiting += 1
        self.clock, self._is_in_turn = itertools.count(1), True
        self.expect_weight(weight)

    def expect_weight(self, weight: float) -> None:
        if not self._sent:
            self.weight = weight

    def send_ready(self, *, is_forced: bool = False) -> None:
        """Sends the early buckets that are full, in order, or all of them if forced. A failure is
        kept for step(), so that it does not come out of the script's backward()."""
        with self._lock, torch.no_grad():
            while self._is_in_turn and self._comm is not None and self._sent < len(self._early):
                schedule = self._early[self._sent]
                if schedule.waiting > 0 and not is_forced:
                    break
                try:
                    schedule.bucket.send(self._comm, self.weight, is_early=True)
                except muster.MusterError as error:
                    self._failure, self._is_in_turn = error, False
                self._sent += 1

    def flush(self) -> None:
        """Sends the early buckets that the backward pass did not fill."""
        self.send_ready(is_forced=True)
        self._is_in_turn = False
        if self._failure is not None:
            raise self._failure

    def _wait_for_early(self) -> None:
        for schedule in self._early:
            schedule.bucket.wait()
        self._sent = 0

    def abandon_turn(self, world: muster.Communicator) -> None:
        """If the script left the loop in the middle of a turn, some ranks may have sent buckets
        that others have not. This completes those calls, and drops their results."""
        if world.allreduce(np.array([self._sent]), op="max")[0]:
            self._is_in_turn = True
            self.flush()
            self._wait_for_early()
        self._is_in_turn = False

    def reset(self, parameters: Iterable[Tensor]) -> None:
        """Drops the buckets, once all ranks have agreed on new parameters."""
        self._wait_for_early()
        self._forget_buckets(list(parameters))
        if self._comm is not None:
            self._watch(self._parameters)

    def flags(self, *, has_samples: bool) -> bytes:
        """Returns each parameter's kind of gradient on this rank, and then whether each early
        bucket is stale. The ranks take the highest of each flag."""
        gradients = [parameter.grad if has_samples else None for parameter in self._parameters]
        self._own_kinds = bytes(
            [
                _NONE if g is None else g.sparse_dim() + 1 if g.is_sparse else _DENSE
                for g in gradients
            ]
        )
        with torch.no_grad():
            stale = [one.bucket.is_stale(has_samples=has_samples) for one in self._early]
        return self._own_kinds + bytes(stale)

    def finish(self, flags: bytes, weight: float, *, have_weights_held: bool) -> None:
        """Completes the averages, given all ranks' flags and this rank's true weight."""
        kinds, stale = flags[: len(self._parameters)], flags[len(self._parameters) :]
        comm = self._comm
        if comm is None:
            self._kinds = kinds
            return
        self._wait_for_early()
        if kinds != self._kinds:
            self._take_kinds(comm, kinds)
        for schedule in self._schedules:
            schedule.pause = max(0, schedule.pause - 1)
        done = set()
        for schedule, is_stale in zip(self._early, stale, strict=True):
            has_held = have_weights_held and not is_stale and schedule.is_used
            schedule.note(has_held=has_held)
            done |= {schedule} if has_held else set()
        late = [one.bucket for one in self._schedules if one.is_used and one not in done]
        with torch.no_grad():
            for bucket in late:
                bucket.send(comm, weight, is_early=False)
            for bucket in late:
                bucket.wait()
            self._sparse_averages = [
                self._average_sparse(comm, index, weight) for index in self._sparse_indices
            ]
        self._early = [one for one in self._schedules if one.is_used and not one.pause]
        # A turn without samples says nothing about this rank's next backward pass.
        if weight:
            for watcher, kind in zip(self._watchers.values(), self._own_kinds, strict=True):
                # A gradient that the script assigned fired no hook, so its bucket waits for step().
                watcher.expected = (watcher.count or 1) if kind else 0

    def _take_kinds(self, comm: muster.Communicator, kinds: bytes) -> None:
        self._kinds = kinds
        self._sparse_indices = [i for i, kind in enumerate(kinds) if kind not in (_NONE, _DENSE)]
        watchers = list(self._watchers.values())
        new = [i for i, kind in enumerate(kinds) if kind == _DENSE and not watchers[i].schedule]
        if new:
            self._add_buckets(comm, new, watchers)
        for schedule in self._schedules:
            schedule.is_used = any(kinds[index] == _DENSE for index in schedule.indices)

    def _add_buckets(
        self, comm: muster.Communicator, indices: list[int], watchers: list[_Watcher]
    ) -> None:
        """Groups parameters that have their first gradient, in the order in which those arrived.
        Parameters that are frozen or unused therefore take up no room in any bucket."""
        arrivals = comm.allreduce(np.array([one.arrival for one in watchers]), op="max").tolist()
        arrivals = [arrival or np.inf for arrival in arrivals]
        strides = {index: dense_strides(self._parameters[index]) for index in indices}
        if comparison.gather_if_different(comm, list(strides.values())):
            shapes = {index: self._parameters[index].shape for index in indices}
            strides = {i: torch.empty(s, device="meta").stride() for i, s in shapes.items()}
        limit = min(_BUCKET_BYTES_PER_RANK * comm.size, _MOST_BUCKET_BYTES)
        groups: list[list[int]] = []
        filling: dict[torch.dtype, tuple[list[int], int]] = {}
        for index in sorted(indices, key=lambda index: (arrivals[index], -index)):
            dtype, size = gradient_dtype(self._parameters[index]), self._parameters[index].nbytes
            group, used = ([], 0) if size >= limit else filling.pop(dtype, ([], 0))
            if not group:
                groups.append(group)
            group.append(index)
            if used + size < limit:
                filling[dtype] = group, used + size
        for group in groups:
            bucket = Bucket([self._parameters[i] for i in group], [strides[i] for i in group])
            self._schedules.append(_Schedule(bucket, group))
            for index in group:
                watchers[index].schedule = self._schedules[-1]
        self._schedules.sort(key=lambda one: max(arrivals[index] for index in one.indices))

    def _average_sparse(self, comm: muster.Communicator, index: int, weight: float) -> Tensor:
        parameter = self._parameters[index]
        if self._own_kinds[index]:
            gradient = parameter.grad.cpu()
            own = in_default_float_mode(lambda: gradient.coalesce() * (weight / comm.size))
        else:
            dimensions = self._kinds[index] - 1
            own = torch.sparse_coo_tensor(
                torch.empty(dimensions, 0, dtype=torch.int64, device="cpu"),
                torch.empty(0, *parameter.shape[dimensions:], device="cpu"),
                parameter.shape,
                dtype=gradient_dtype(parameter),
                device="cpu",
                check_invariants=True,
            )
        sparse.allreduce(comm, own)
        return own.to(parameter.device)

    def apply(self) -> None:
        """Puts the averages in place of this rank's own gradients."""
        kinds, parameters = self._kinds, self._parameters
        if _NONE in kinds:
            for parameter, kind in zip(parameters, kinds, strict=True):
                if kind == _NONE:
                    parameter.grad = None
        for schedule in self._schedules:
            if schedule.is_used:
                for index, average in zip(
                    schedule.indices, schedule.bucket.averages(), strict=True
                ):
                    if kinds[index] == _DENSE:
                        parameters[index].grad = average
        for index, average in zip(self._sparse_indices, self._sparse_averages, strict=True):
            parameters[index].grad = average
        self._sparse_averages = []
