"""The threads that complete a group's futures, and so run their callbacks."""

import queue
import threading
from typing import Any

import muster


class Completer:
    """A trigger is a future whose callback waits for a call."""

    def __init__(self, comm: muster.Communicator) -> None:
        self._comm = comm
        self._triggers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="muster-futures", daemon=True)
        self._lock = threading.Lock()
        self._is_closed = False
        self._unfinished: set[int] = set()

    def _complete(self, trigger: Any) -> None:
        try:
            trigger.set_result(None)
        finally:
            self._unfinished.discard(id(trigger))

    def _run(self) -> None:
        while (trigger := self._triggers.get()) is not None:
            self._complete(trigger)
            del trigger

    def add_collective(self, trigger: Any) -> None:
        """In order, on one thread. A callback's own goes at once, since it may wait for that."""
        self._unfinished.add(id(trigger))
        with self._lock:
            if not self._is_closed and threading.current_thread() is not self._thread:
                if self._thread.ident is None:
                    self._thread.start()
                self._triggers.put(trigger)
                return
        self._complete(trigger)

    def add_message(self, trigger: Any) -> None:
        """Messages end in any order, so none may wait behind another."""
        self._unfinished.add(id(trigger))
        threading.Thread(target=self._complete, args=(trigger,), daemon=True).start()

    def interrupt(self) -> None:
        if self._unfinished:
            self._comm.abort("its call was interrupted")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._triggers.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
