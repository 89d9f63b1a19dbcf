"""Ctrl-C while the main thread waits for a future in C++, where Python runs no signal handler."""

import _thread
import os
import signal
import sys
import threading
import time
import weakref

from muster.torch.completer import Completer

_GRACE_S = 0.2
_completers: weakref.WeakSet[Completer] = weakref.WeakSet()
_lock = threading.Lock()
_wakeup_fd = -1


def _main_threads_place() -> object:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return frame and (id(frame), frame.f_lasti)


def _listen(fd: int) -> None:
    """A main thread that could run Python would have raised, and so have moved on."""
    while numbers := os.read(fd, 256):
        if (
            signal.SIGINT in numbers
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            place = _main_threads_place()
            time.sleep(_GRACE_S)
            if place == _main_threads_place():
                with _lock:
                    completers = list(_completers)
                for completer in completers:
                    completer.interrupt()


def _claim_wakeup_fd(fd: int) -> bool:
    """A process has only one, which an event loop may be using."""
    previous = signal.set_wakeup_fd(fd, warn_on_full_buffer=False)
    if previous not in (-1, _wakeup_fd):
        signal.set_wakeup_fd(previous)
    return previous in (-1, _wakeup_fd)


def _release_in_child() -> None:
    global _wakeup_fd
    if _wakeup_fd >= 0:
        _claim_wakeup_fd(-1)
        _wakeup_fd = -1


def watch(completer: Completer) -> None:
    global _wakeup_fd
    with _lock:
        _completers.add(completer)
    if _wakeup_fd >= 0 or threading.current_thread() is not threading.main_thread():
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    if not _claim_wakeup_fd(writing):
        os.close(reading)
        os.close(writing)
        return
    _wakeup_fd = writing
    # Unknown to `threading`, so that it does not count as a thread that may make calls.
    _thread.start_new_thread(_listen, (reading,))


os.register_at_fork(after_in_child=_release_in_child)
