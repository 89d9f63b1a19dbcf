"""Calls that are under way, as PyTorch waits for them."""

import datetime
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import WorkResult

import muster
from muster.torch import interrupts
from muster.torch.tracing import uncompiled

_SUCCEEDED = torch.futures.Future()
_SUCCEEDED.set_result(WorkResult.SUCCESS.value)


class Work(dist.Work):  # type: ignore[misc]
    """Without a request, the call has ended already. `conclude` puts its results in place."""

    def __init__(
        self,
        comm: muster.Communicator,
        request: muster.Request | None,
        tensors: list[Any],
        conclude: Callable[[], None] | None = None,
        *,
        is_message: bool = False,
    ) -> None:
        super().__init__()
        self.request = request
        self.tensors = tensors
        self._comm = comm
        self._conclude = conclude
        self._is_message = is_message
        self._lock = threading.RLock()
        self._future: Any = None
        self._outcome: Any = None
        self._endings: list[Callable[[], None]] = []

    @uncompiled
    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        try:
            if self.request is not None:
                self.request.wait(timeout or None)
            if self._conclude is not None:
                with self._lock:
                    if self._conclude is not None:
                        self._conclude()
                    self._conclude = None
        finally:
            if self._endings and (self.request is None or self.request.done()):
                self._run_endings()
        return True

    def _run_endings(self) -> None:
        with self._lock:
            while self._endings:
                self._endings.pop(0)()

    def at_end(self, ending: Callable[[], None]) -> None:
        """Calls a brief function once the call has ended, and before any wait for it returns."""
        if self.request is None:
            ending()
            return
        with self._lock:
            self._endings.append(ending)
        self.request.add_done_callback(lambda _: self._run_endings())

    def synchronize(self) -> None:
        self.wait()

    @uncompiled
    def exception(self) -> Exception | None:
        try:
            if self.request is None or self.request.done():
                self.wait()
        except muster.MusterError as error:
            return error
        return None

    @uncompiled
    def is_completed(self) -> bool:
        is_done = self.request is None or self.request.done()
        if is_done:
            self.exception()
        return is_done

    def is_success(self) -> bool:
        return self.exception() is None

    @uncompiled
    def result(self) -> list[Any]:
        self.wait()
        return self.tensors

    @uncompiled
    def source_rank(self) -> int:
        self.wait()
        return -1 if self.request is None or self.request.source is None else self.request.source

    _source_rank = source_rank

    @uncompiled
    def get_future(self) -> Any:
        if self._future is None:
            # Only an exception from a callback makes a future that C++ sees as failed.
            trigger = torch.futures.Future()
            self._future = trigger.then(lambda _: self.result())
            self._complete_when_ended(trigger)
        return self._future

    def _complete_when_ended(self, trigger: Any) -> None:
        def complete(_: object = None) -> None:
            try:
                trigger.set_result(None)
            finally:
                del interrupts.unfinished[trigger]

        interrupts.unfinished[trigger] = self._comm
        if self.request is not None and self._is_message:
            # A message's timeout runs only during a wait, and none may wait behind another.
            threading.Thread(target=complete, name="muster-message", daemon=True).start()
        elif self.request is None or self._comm._callbacks.is_current():
            # A callback may wait for this future, and would then wait for its own thread.
            complete()
        else:
            self.request.add_done_callback(complete)

    @uncompiled
    def get_future_result(self) -> Any:
        """Returns a future of how the call ended. The flight recorder learns of the end by it."""
        if self.request is None:
            return _SUCCEEDED
        if self._outcome is None:
            self._outcome = torch.futures.Future()
            self.at_end(lambda: self._outcome.set_result(self._classify().value))
        return self._outcome

    def _classify(self) -> Any:
        assert self.request is not None
        try:
            self.request.wait()
        except muster.DeadlineError:
            return WorkResult.TIMEOUT
        except muster.MusterError:
            return WorkResult.COMM_ERROR
        return WorkResult.SUCCESS
