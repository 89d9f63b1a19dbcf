"""A job's events, in order, from the moment that the node registered."""

import enum
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass

from muster import _native
from muster._values import LONGEST_MS, Bytes, Duration, as_bytes, milliseconds
from muster.errors import DeadlineError, MusterError


class EventType(enum.IntEnum):
    """The kinds of event that a node can receive."""

    JOB_READY = 1
    NODE_LOST = 2
    GROUP_FAILED = 3
    WORKERS_FINISHED = 4
    JOB_FINISHED = 5
    JOB_FAILED = 6
    NODE_LEFT = 8
    SCALING_STARTED = 9
    RESIZE_DUE = 10
    SCALING_DONE = 11
    SCALING_ROLLED_BACK = 12
    USER = 13
    SCHEDULER_LOST = 1001
    SCHEDULER_BACK = 1002
    EVICTED = 1003
    REMOVED = 1004
    MISSED = 1005


@dataclass(frozen=True)
class Event:
    """Something that happened in the job. The fields that are set depend on the type."""

    type: EventType | int
    """A later release may send a number that has no name here."""
    message: str
    sequence: int
    epoch: int
    rank: int | None
    """The rank of the node that the event is about or from, if there is one."""
    node_id: str
    workers: int
    servers: int
    code: int
    data: bytes
    missed: int
    """For MISSED, how many events were dropped because the reader was over 1,024 behind."""


class Events:
    """A node's queue of events, which is `node.events`."""

    def __init__(self, node: _native.Node) -> None:
        self._node = node
        self._listener: tuple[threading.Thread, threading.Event] | None = None

    def next(self, timeout: Duration | None = None) -> Event | None:
        """Removes and returns the oldest event, waiting for one if need be. It returns None if none
        has come within `timeout`."""
        timeout_ms = LONGEST_MS if timeout is None else milliseconds("timeout", timeout)
        try:
            kind, message, sequence, epoch, rank, *_ = facts = self._node.next_event(timeout_ms)
        except DeadlineError:
            return None
        named = EventType(kind) if kind in set(EventType) else kind
        return Event(named, message, sequence, epoch, rank if rank >= 0 else None, *facts[5:])

    def fileno(self) -> int:
        """Returns a file descriptor that is readable while an event is waiting, for select or
        asyncio's add_reader."""
        return self._node.describe()[3]

    def send(self, code: int, data: Bytes = b"") -> None:
        """Sends every node, including this one, a USER event with the code and up to 1 KiB of
        data."""
        self._node.send_event(code, as_bytes("data", data))

    def listen(self, callback: Callable[[Event], object] | None) -> None:
        """Starts a thread that passes each event to the callback, or with None stops it. A callback
        that is replaced, or whose node is closed, first gets the events that are waiting."""
        if self._listener is not None:
            thread, stop = self._listener
            self._listener = None
            stop.set()
            if thread is not threading.current_thread():
                thread.join()
        if callback is not None:
            stop = threading.Event()
            thread = threading.Thread(
                target=self._deliver, args=(callback, stop), name="muster-events", daemon=True
            )
            self._listener = thread, stop
            thread.start()

    def _deliver(self, callback: Callable[[Event], object], stop: threading.Event) -> None:
        while True:
            is_last = stop.is_set()
            try:
                event = self.next(0 if is_last else 0.05)
            except MusterError:
                return
            if event is None and is_last:
                return
            try:
                if event is not None:
                    callback(event)
            except Exception:
                sys.excepthook(*sys.exc_info())
