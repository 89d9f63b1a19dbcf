"""This rank's part in the job: forming worlds, recovering from losses, and leaving on a signal."""

import os
import signal
import threading
from collections.abc import Callable, Sequence
from types import FrameType

import muster
from muster.torch import session


class Membership:
    """Keeps this rank in a working world. `prepare` runs on every new world, on all of its ranks,
    and may raise AbortedError."""

    def __init__(
        self, step: int, leave_on: Sequence[int], prepare: Callable[[muster.Communicator], None]
    ) -> None:
        if leave_on and threading.current_thread() is not threading.main_thread():
            raise muster.InvalidArgumentError("off the main thread, leave_on must be empty")
        self.node: muster.Node | None = None
        self.world: muster.Communicator | None = None
        self.step = step
        """How many steps this rank's state has had."""
        self.has_left = False
        self.has_job_finished = False
        """This rank left because another had finished, and so no world could form."""
        self.last_failure: muster.AbortedError | None = None
        self.is_world_stale = True
        self._prepare = prepare
        self._pid = os.getpid()
        self._handlers = {number: signal.signal(number, self._on_signal) for number in leave_on}

    def join(self) -> None:
        try:
            self.node = session.node()
            self.set_step(self.step)
        except muster.RemovedError:
            self.has_left = True

    @property
    def is_in_own_process(self) -> bool:
        """This is False in a forked child, which inherits the handlers but is no part of the
        job."""
        return os.getpid() == self._pid

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if not self.is_in_own_process:
            self.restore_signals()
            signal.raise_signal(number)
        elif self.node is None:
            raise SystemExit(128 + number)
        else:
            self.node.request_leave()

    def restore_signals(self) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def set_step(self, step: int) -> None:
        assert self.node is not None
        self.step = step
        self.node.set_step(step)

    def note_failure(self, error: muster.AbortedError) -> None:
        self.last_failure, self.is_world_stale = error, True

    def recover(self) -> bool:
        """Forms worlds until one is prepared. Returns False if this rank is out of the job."""
        while self.is_world_stale and not self.has_left and self.node is not None:
            if self.world is not None:
                self.world.close()
            try:
                self.world = self.node.world()
            except (muster.RemovedError, muster.PeerFinishedError) as error:
                self.has_left = True
                self.has_job_finished = isinstance(error, muster.PeerFinishedError)
                break
            try:
                self._prepare(self.world)
                self.is_world_stale = False
            except muster.AbortedError as error:
                self.note_failure(error)
            except muster.RemovedError:
                self.has_left = True
        return not self.has_left and self.node is not None

    def commit(self) -> None:
        """Counts a step. If a rank is lost meanwhile, this may raise on some ranks only, and they
        get the step's result from the others in the next world."""
        assert self.world is not None
        commit = self.world.commit()
        self.step = commit.step
        self.is_world_stale, self.has_left = commit.is_resize_due, commit.is_leaving

    def close(self) -> None:
        self.node = None
        if self.world is not None:
            self.world.close()
