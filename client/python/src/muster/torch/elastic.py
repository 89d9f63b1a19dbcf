"""A training loop that outlives its ranks."""

import math
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from types import FrameType, TracebackType
from typing import Any

import torch

import muster
from muster.communicator import is_clean_exit
from muster.torch import session, state
from muster.torch.gradients import Averager


class Elastic:
    """Data-parallel training on ranks that come and go, under the policies `wait` and `shrink`.

        with Elastic(model, optimizer) as elastic:
            for step in elastic.steps(1000):
                batch = elastic.batch(len(x), 128)
                loss_of(model(x[batch]), y[batch]).backward()
                elastic.step(samples=len(batch))

    It takes the place of DistributedDataParallel. `extras` are other things with a state_dict that
    a newcomer needs, such as a schedule for the learning rate. `step` is that of a checkpoint which
    was loaded. A signal in `leave_on` makes this rank leave after its step.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        leave_on: Sequence[int] = (signal.SIGTERM,),
        *,
        extras: Sequence[Any] = (),
        step: int = 0,
    ) -> None:
        if isinstance(model, torch.nn.parallel.DistributedDataParallel):
            raise muster.InvalidArgumentError(
                "Elastic averages the gradients itself: give it the model without its "
                "DistributedDataParallel"
            )
        self._holders = [model, optimizer, *extras]
        state.outline(self._state(), [])
        self._model, self._optimizer = model, optimizer
        self._averager = Averager(model, optimizer)
        self._world: muster.Communicator | None = None
        self._node: muster.Node | None = None
        self._is_world_stale = True
        self._has_stepped = True
        self._order: tuple[tuple[int, int, int], torch.Tensor] | None = None
        self.completed = step
        """How many steps the model has had."""
        self.has_left = False
        """The job goes on or has ended without this rank, whose model is therefore not the last."""
        self.rank, self.size = 0, 1
        self.metrics: dict[str, float] = {}
        """Of the last step, averaged over all of its samples."""
        self.last_failure: muster.AbortedError | None = None
        """The latest that was got over."""

        if leave_on and threading.current_thread() is not threading.main_thread():
            raise muster.InvalidArgumentError("off the main thread, leave_on must be empty")
        self._pid = os.getpid()
        self._handlers = {number: signal.signal(number, self._on_signal) for number in leave_on}
        try:
            self._node = session.node()
            self._node.set_step(step)
            session.close_first(self._close)
            self._recover()
        except muster.RemovedError:
            self.has_left = True
        except BaseException:
            self._restore_signals()
            raise

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if os.getpid() != self._pid:
            self._restore_signals()
            signal.raise_signal(number)
        elif self._node is None:
            raise SystemExit(128 + number)
        else:
            self._node.request_leave()

    def _restore_signals(self) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _state(self) -> list[Any]:
        return [holder.state_dict() for holder in self._holders]

    def _catch_up(self, node: muster.Node, world: muster.Communicator) -> None:
        progress = world.progress
        if progress.is_copy_needed or progress.step == 0:
            is_source = world.rank == progress.source
            copy = state.broadcast(world, self._state() if is_source else None, progress.source)
            if not is_source:
                for holder, part in zip(self._holders, copy, strict=True):
                    holder.load_state_dict(part)
        self.completed = progress.step
        node.set_step(progress.step)

    def _recover(self) -> bool:
        """Forms worlds until one has its state. False if this rank has no more part in the job."""
        while self._is_world_stale and not self.has_left and self._node is not None:
            if self._world is not None:
                self._world.close()
            try:
                self._world = world = self._node.world()
            except (muster.RemovedError, muster.PeerFinishedError):
                self.has_left = True
                break
            try:
                self._catch_up(self._node, world)
                self.rank, self.size, self._is_world_stale = world.rank, world.size, False
            except muster.AbortedError as error:
                self.last_failure = error
        return not self.has_left and self._node is not None

    @property
    def world(self) -> muster.Communicator:
        """The current one. Its calls raise AbortedError if a rank is lost."""
        if self._world is None:
            raise muster.RemovedError("this rank never had a part in the job")
        return self._world

    def steps(self, until: int) -> Iterator[int]:
        """Gives the number of each step to work out, until that many are complete. After a loss, a
        number comes again, or is skipped if the others completed it. Gradients start at None."""
        while self.completed < until and self._recover() and self.completed < until:
            self._model.zero_grad()
            self._optimizer.zero_grad()
            self._has_stepped = False
            yield self.completed
            if not self._has_stepped:
                raise muster.InvalidArgumentError("each turn of the loop must call step() once")

    def shard(self, items: Any) -> Any:
        """This rank's part of what all ranks have: a list, an array, a tensor or a range."""
        return items[self.rank :: self.size]

    def batch(self, length: int, batch_size: int, seed: int = 0) -> torch.Tensor:
        """This rank's indices in this step's batch. The batch is the same whatever the number of
        ranks: each epoch goes once through all `length`, in a new order, and its last batch may be
        short."""
        if length < 1 or batch_size < 1:
            raise muster.InvalidArgumentError(f"no batch of {batch_size} comes from {length} items")
        epoch, index = divmod(self.completed, math.ceil(length / batch_size))
        if self._order is None or self._order[0] != (length, seed, epoch):
            generator = torch.Generator().manual_seed(hash((seed, epoch)) % 2**32)
            self._order = (length, seed, epoch), torch.randperm(length, generator=generator)
        return self.shard(self._order[1][index * batch_size : (index + 1) * batch_size])

    def step(self, samples: float = 1, **metrics: float) -> bool:
        """Averages the gradients and the metrics, each rank's weighed by its samples, and has the
        optimiser step on all ranks. False if a rank was lost, and the optimiser did not."""
        if self._has_stepped:
            raise muster.InvalidArgumentError("step() goes once in each turn of steps()")
        if not 0 <= samples < math.inf:
            raise muster.InvalidArgumentError(f"samples is {samples}; it must be 0 or more")
        self._has_stepped = True
        numbers = {name: _number(value) for name, value in metrics.items()}
        try:
            averages = self._averager.exchange(self.world, samples, numbers)
            commit = self.world.commit()
        except muster.AbortedError as error:
            self.last_failure, self._is_world_stale = error, True
            return False
        self._averager.apply()
        self._optimizer.step()
        self.completed, self.metrics = commit.step, averages
        self._is_world_stale, self.has_left = commit.is_resize_due, commit.is_leaving
        return True

    def _wait_for_all(self) -> None:
        """A rank whose last commit failed still needs the state, so none goes until all have it."""
        has_left = self.has_left
        while self._recover():
            try:
                self.world.barrier()
                break
            except muster.AbortedError as error:
                self.last_failure, self._is_world_stale = error, True
        self.has_left = has_left

    def _close(self, has_succeeded: bool) -> None:
        try:
            if has_succeeded:
                self._wait_for_all()
        finally:
            self._node = None
            if self._world is not None:
                self._world.close()

    def close(self) -> None:
        """Waits until all ranks have the last step, and finishes the node."""
        try:
            session.end(None)
        finally:
            self._restore_signals()

    def __enter__(self) -> "Elastic":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None or is_clean_exit(error):
            self.close()
            return
        self._restore_signals()
        session.end(error)


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, torch.Tensor) else value)
