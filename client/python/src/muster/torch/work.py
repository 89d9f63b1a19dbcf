"""Calls that are under way, as PyTorch waits for them."""

import datetime
import queue
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import muster


class Completer:
    """A thread that completes futures, in the order of their calls. It starts with the first."""

    def __init__(self) -> None:
        self._triggers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="muster-futures", daemon=True)
        self._lock = threading.Lock()
        self._is_closed = False

    def _run(self) -> None:
        while (trigger := self._triggers.get()) is not None:
            trigger.set_result(None)
            del trigger

    def add(self, trigger: Any) -> None:
        with self._lock:
            if not self._is_closed:
                if self._thread.ident is None:
                    self._thread.start()
                self._triggers.put(trigger)
                return
        trigger.set_result(None)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._triggers.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()


class Work(dist.Work):  # type: ignore[misc]
    """Without a request, the call has ended already. `conclude` puts its results in place."""

    def __init__(
        self,
        request: muster.Request | None,
        tensors: list[Any],
        conclude: Callable[[], None] | None = None,
        completer: Completer | None = None,
    ) -> None:
        super().__init__()
        self._request = request
        self._tensors = tensors
        self._conclude = conclude
        self._completer = completer
        self._lock = threading.Lock()
        self._future: Any = None

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        if self._request is not None:
            self._request.wait(timeout or None)
        if self._conclude is not None:
            with self._lock:
                if self._conclude is not None:
                    self._conclude()
                self._conclude = None
        return True

    def synchronize(self) -> None:
        self.wait()

    def exception(self) -> Exception | None:
        try:
            if self._request is None or self._request.done():
                self.wait()
        except muster.MusterError as error:
            return error
        return None

    def is_completed(self) -> bool:
        is_done = self._request is None or self._request.done()
        if is_done:
            self.exception()
        return is_done

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Any]:
        self.wait()
        return self._tensors

    def source_rank(self) -> int:
        self.wait()
        return -1 if self._request is None or self._request.source is None else self._request.source

    _source_rank = source_rank

    def get_future(self) -> Any:
        # Only an exception from a callback makes a future that C++ sees as failed.
        if self._future is None:
            trigger = torch.futures.Future()
            self._future = trigger.then(lambda _: self.result())
            if self._request is None:
                trigger.set_result(None)
            elif self._completer is not None:
                self._completer.add(trigger)
            else:
                # Messages end in any order, so none may wait behind another.
                threading.Thread(target=trigger.set_result, args=(None,), daemon=True).start()
        return self._future
