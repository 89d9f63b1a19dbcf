"""The training loop that a script sees, whatever way its ranks combine their work.

Every new world starts with one exchange, in which each rank says which step its state is at,
whether that state came from this job, and whether its loop has ended. The source is a rank with the
highest step. Among those, one whose state came from the job wins over one that only claims the
step, and then the lowest. Every rank that is behind or new takes a copy of the source's state.

A rank whose last commit failed still needs that step's result. So when the loop ends, no rank goes
on until all have come to the end, which is also when they compare their replicas for the last time.
"""

import atexit
import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import Any, TypeVar

import torch

import muster
from muster._values import whole
from muster.communicator import is_clean_exit
from muster.torch import session
from muster.torch.elastic import catch_up, comparison, drift, state
from muster.torch.elastic.fingerprint import Fingerprint
from muster.torch.elastic.membership import Membership
from muster.torch.elastic.replica import Replica, as_optimizers

Self = TypeVar("Self", bound="Loop")


class Loop:
    """The base class of Elastic. A subclass adds step(), and overrides the methods whose names
    start with `_on_`. It must be ready for those calls before it calls this constructor, which
    joins the job."""

    def __init__(
        self,
        replica: Replica,
        leave_on: Sequence[int],
        step: int,
        check_every: int | None,
        rebuild: Callable[[Any, int], object] | None,
    ) -> None:
        step = whole("step", step, 0, 2**63 - 1)
        every = None if check_every is None else whole("check_every", check_every, 1)
        if rebuild is not None and not callable(rebuild):
            raise muster.InvalidArgumentError(f"rebuild is {rebuild!r:.80}; expected a function")
        catch_up.check_can_be_copied(replica)
        self.rank = 0
        """This process's rank in the current world."""
        self.size = 1
        """The number of ranks in the current world."""
        self.metrics: dict[str, float] = {}
        """The last step's metrics, averaged over all of its samples."""
        self._replica = replica
        self._rebuild = rebuild
        self._drift = drift.DriftCheck(replica, every)
        self._has_job_state = False
        self._has_stepped = True
        self._order: tuple[tuple[int, int, int], torch.Tensor] | None = None
        self._generation = 0
        # The state as it was when the script left the loop, which it is free to change afterwards.
        self._last_fingerprint: Fingerprint | None = None
        self._is_ending = False
        self._ended_at: int | None = None
        self._membership = Membership(step, leave_on, self._prepare)
        try:
            self._membership.join()
            if not self.has_left:
                session.close_first(self._close)
                atexit.register(self._compare_at_exit)
                self._membership.recover()
        except BaseException:
            self._membership.restore_signals()
            raise

    def _on_world(self, world: muster.Communicator, *, has_loaded: bool) -> None:
        """Called on all ranks of a new world, once they have the same state."""

    def _on_turn(self) -> None:
        """Called before the script gets a step's number."""

    def _on_batch(self, own: int, total: int) -> None:
        """Called with the lengths of this rank's part of a batch and of the whole batch."""

    def _on_turn_end(self) -> None:
        """Called when the script has ended a turn, or has left the loop."""

    def _on_end(self, world: muster.Communicator) -> None:
        """Called on all ranks when their loops have ended, before they compare their replicas."""

    def _on_close(self) -> None:
        """Called once, to release what the subclass holds. It must not wait for other ranks."""

    @property
    def completed(self) -> int:
        """The number of steps that the model has completed."""
        return self._membership.step

    @property
    def has_left(self) -> bool:
        """Whether the job goes on, or has ended, without this rank. If so, this rank's model is not
        the final one."""
        return self._membership.has_left

    @property
    def last_failure(self) -> muster.AbortedError | None:
        """The latest failure that this rank recovered from."""
        return self._membership.last_failure

    @property
    def world(self) -> muster.Communicator:
        """The current world. Its calls raise AbortedError if a rank is lost."""
        if self._membership.world is None:
            raise muster.RemovedError("this rank never had a part in the job")
        return self._membership.world

    @property
    def model(self) -> torch.nn.Module:
        """The model that is being trained."""
        return self._replica.model

    @property
    def optimizers(self) -> list[torch.optim.Optimizer]:
        """The optimisers that step() steps. Assign one or a list, on all ranks, to replace them."""
        return self._replica.optimizers

    @optimizers.setter
    def optimizers(self, optimizers: Any) -> None:
        self._replica.optimizers = as_optimizers(optimizers)

    @property
    def extras(self) -> list[Any]:
        """The other objects whose state a newcomer gets. The script may change the list, on all
        ranks."""
        return self._replica.extras

    def _prepare(self, world: muster.Communicator) -> None:
        last = self._last_fingerprint if self._is_ending else None
        own = [self.completed, self._has_job_state, self._is_ending, last and vars(last)]
        members = [json.loads(text) for text in world.allgather_bytes(json.dumps(own).encode())]
        steps, have_state, are_ending, fingerprints = zip(*members, strict=True)
        source = max(range(world.size), key=lambda rank: (steps[rank], have_state[rank], -rank))
        needs_copy = [
            rank != source and (steps[rank] < steps[source] or not have_state[rank])
            for rank in range(world.size)
        ]
        ended = {rank: Fingerprint(**one) for rank, one in enumerate(fingerprints) if one}
        ended = {rank: one for rank, one in ended.items() if not needs_copy[rank]}
        if ended and (complaint := drift.find(steps[source], ended)):
            comparison.fail_together(world, complaint)
        if any(needs_copy):
            self._copy_state(world, source, steps[source], is_needed=needs_copy[world.rank])
        self._has_job_state = True
        self._on_world(world, has_loaded=needs_copy[world.rank])
        self.rank, self.size, self._generation = world.rank, world.size, world.progress.generation
        # A newcomer cannot know that the others' loops have ended, so forming the world takes the
        # place of their wait.
        self._ended_at = self.completed if any(are_ending) else None

    def _copy_state(
        self, world: muster.Communicator, source: int, step: int, *, is_needed: bool
    ) -> None:
        own = [catch_up.capture(self._replica), self.metrics] if world.rank == source else None
        saved, metrics = state.broadcast(world, own, source)
        if is_needed:
            if self._rebuild is not None:
                self._rebuild(self, step)
            catch_up.restore(self._replica, saved, is_at_same_step=0 < step == self.completed)
            self._membership.set_step(step)
            self.metrics, self._last_fingerprint = metrics, None
        self._has_job_state = self._has_job_state or is_needed or world.rank == source
        world.barrier()

    def steps(self, until: int) -> Iterator[int]:
        """Yields the number of each step to compute, until `until` steps are complete.

        After a loss, a number comes again, or is skipped if the other ranks completed it. Gradients
        start each step as None. When the steps run out, it waits for all ranks and compares their
        replicas."""
        has_had_turn = False
        while self.completed < until and self._membership.recover() and self.completed < until:
            self._has_stepped, self._last_fingerprint, has_had_turn = False, None, True
            self._on_turn()
            try:
                yield self.completed
            except GeneratorExit:
                # The script has left by `break` or by an exception. There is no telling which, so
                # this must not wait for the other ranks.
                if self._is_active():
                    self._on_turn_end()
                    self._take_last_fingerprint()
                raise
            self._on_turn_end()
            if not self._has_stepped:
                raise muster.InvalidArgumentError("each turn of the loop must call step() once")
        # A newcomer skips the calls that the others have already been through.
        if has_had_turn:
            self._wait_for_all()

    def shard(self, items: Any) -> Any:
        """Returns this rank's part of a list, an array, a tensor or a range that all ranks have."""
        return items[self.rank :: self.size]

    def batch(self, length: int, batch_size: int, seed: int = 0) -> torch.Tensor:
        """Returns this rank's indices in this step's batch.

        The whole batch is the same whatever the number of ranks: each epoch goes once through all
        `length` items, in a new order, and its last batch may be short."""
        if length < 1 or batch_size < 1:
            raise muster.InvalidArgumentError(f"no batch of {batch_size} comes from {length} items")
        epoch, index = divmod(self.completed, math.ceil(length / batch_size))
        if self._order is None or self._order[0] != (length, seed, epoch):
            generator = torch.Generator().manual_seed(hash((seed, epoch)) % 2**32)
            self._order = (length, seed, epoch), torch.randperm(length, generator=generator)
        batch = self._order[1][index * batch_size : (index + 1) * batch_size]
        own = self.shard(batch)
        self._on_batch(len(own), len(batch))
        return own

    def _check_step(self, samples: float) -> None:
        """A subclass calls this first in step()."""
        if self._has_stepped:
            raise muster.InvalidArgumentError("step() goes once in each turn of steps()")
        if not 0 <= samples < math.inf:
            raise muster.InvalidArgumentError(f"samples is {samples}; it must be 0 or more")
        self._has_stepped = True

    def _is_active(self) -> bool:
        membership = self._membership
        is_member = membership.node is not None and not membership.has_left
        return is_member and membership.is_in_own_process and not sys.is_finalizing()

    def _take_last_fingerprint(self) -> None:
        if self._last_fingerprint is None and self.size > 1:
            self._last_fingerprint = Fingerprint.of(self._replica)

    def _wait_for_all(self) -> None:
        membership = self._membership
        if not self._is_active() or self._ended_at == self.completed:
            return
        self._take_last_fingerprint()
        self._is_ending = True
        try:
            while membership.recover() and self._ended_at != self.completed:
                try:
                    self._on_end(self.world)
                    self._drift.run(self.world, self.completed, self._last_fingerprint)
                    break
                except muster.AbortedError as error:
                    membership.note_failure(error)
        finally:
            self._is_ending, self._ended_at = False, self.completed
        # Another rank has finished, which it does only after this wait, so this rank has the last
        # step too.
        if membership.has_job_finished:
            membership.has_left = False

    def _compare_at_exit(self) -> None:
        """Compares replicas at exit, for a script that left the loop by `break` and never closed.
        The exit status is not known here, so this rank may be failing while the others train on,
        and must not wait for them."""
        node, own = self._membership.node, self._last_fingerprint
        if node is None or own is None or not self._is_active() or self._ended_at == self.completed:
            return
        key = f"muster/elastic/fingerprint/{self._generation}/{self.completed}"
        with contextlib.suppress(muster.MusterError):
            if complaint := drift.find_through_store(node, key, self.completed, self.rank, own):
                print(f"muster: {complaint}", file=sys.stderr)
                node.abort(complaint)

    def _close(self, has_succeeded: bool) -> None:
        atexit.unregister(self._compare_at_exit)
        try:
            if has_succeeded:
                self._wait_for_all()
        finally:
            self._on_close()
            self._membership.close()

    def close(self) -> None:
        """Waits until all ranks have the last step, compares their replicas, and ends the node.
        If the script has a process group on that node, the node lasts as long as the group."""
        try:
            self._wait_for_all()
        except BaseException as error:
            session.end(error)
            raise
        else:
            if session.of_world() is None or self.has_left:
                session.end(None)
            else:
                session.forget(self._close)
                self._close(has_succeeded=True)
        finally:
            self._membership.restore_signals()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None or is_clean_exit(error):
            self.close()
            return
        self._membership.restore_signals()
        session.end(error)
