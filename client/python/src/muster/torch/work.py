"""Calls that are under way, as PyTorch waits for them."""

import datetime
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import muster


class Work(dist.Work):  # type: ignore[misc]
    """Without a request, the call has ended already. `conclude` puts its results in place,
    and `complete` sees to its future."""

    def __init__(
        self,
        request: muster.Request | None,
        tensors: list[Any],
        conclude: Callable[[], None] | None = None,
        complete: Callable[[Any], None] | None = None,
    ) -> None:
        super().__init__()
        self._request = request
        self._tensors = tensors
        self._conclude = conclude
        self._complete = complete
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
            if self._request is None or self._complete is None:
                trigger.set_result(None)
            else:
                self._complete(trigger)
        return self._future
