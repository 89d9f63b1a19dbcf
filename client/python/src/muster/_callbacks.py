"""The thread that runs the callbacks of one communicator's requests."""

import atexit
import os
import select
import sys
import threading
from collections.abc import Callable
from weakref import WeakSet

from muster import _native

_IDLE_MS = 1000
_LAST_CALLBACK_S = 2


class CallbackThread:
    """Runs callbacks when their requests end, which the library signals through an eventfd. The
    library's own threads cannot run the callbacks: they must not wait for the GIL, and a callback
    may wait for another request.

    The thread starts with the first callback, and ends after a second with no callback pending, so
    it keeps no communicator alive.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may add a callback too.
        self._waiting: list[tuple[_native.Request, Callable[[], object]]] = []
        self._thread: threading.Thread | None = None
        self._in_callback = threading.Lock()
        self._is_stopped = False
        _instances.add(self)

    def add(self, request: _native.Request, callback: Callable[[], object]) -> None:
        with self._lock:
            self._waiting.append((request, callback))
            fd = request.watch()
            if self._thread is None:
                # The request keeps the descriptor open for as long as the thread runs.
                self._thread = threading.Thread(
                    target=self._run, args=(fd, request), name="muster-callbacks", daemon=True
                )
                self._thread.start()

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def _take_ended(self) -> list[Callable[[], object]]:
        """Removes and returns the callbacks of ended requests, in order. The scan goes backwards,
        since if a collective has ended, so have the earlier ones. Going forwards, a collective that
        ended during the scan could have its callback run before theirs."""
        with self._lock:
            looks = [(entry, entry[0].has_ended()) for entry in reversed(self._waiting)][::-1]
            self._waiting = [entry for entry, has_ended in looks if not has_ended]
        return [callback for (_, callback), has_ended in looks if has_ended]

    def _run_ended(self) -> None:
        for callback in self._take_ended():
            with self._in_callback:
                try:
                    if not self._is_stopped:
                        callback()
                except Exception:
                    sys.excepthook(*sys.exc_info())

    def _run(self, fd: int, _: _native.Request) -> None:
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        while True:
            if poller.poll(_IDLE_MS):
                os.eventfd_read(fd)
                self._run_ended()
                continue
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    return

    def _stop(self) -> None:
        self._is_stopped = True
        if self._in_callback.acquire(timeout=_LAST_CALLBACK_S):
            self._in_callback.release()


_instances: WeakSet[CallbackThread] = WeakSet()


@atexit.register
def _stop_all() -> None:
    """Stops running callbacks at exit, since a daemon thread that is inside C++ code when the
    interpreter ends can abort the process."""
    for instance in list(_instances):
        instance._stop()


os.register_at_fork(after_in_child=_instances.clear)
