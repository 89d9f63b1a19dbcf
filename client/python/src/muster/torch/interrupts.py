"""Ctrl-C while the main thread waits for a future, as it does in DDP's backward pass.

That wait is in C++, where Python runs no signal handler. So a thread learns of the signal through
Python's wake-up descriptor, and fails the groups whose futures do not complete soon by themselves.
The wait then ends, and Python raises KeyboardInterrupt.
"""

import os
import signal
import threading
import time

import muster

_GRACE_S = 0.2
_wakeup_fd = -1

unfinished: dict[object, muster.Communicator] = {}
"""The communicator of each future that is still to be completed."""


def _listen(fd: int) -> None:
    while numbers := os.read(fd, 256):
        handler = signal.getsignal(signal.SIGINT)
        if signal.SIGINT in numbers and handler is signal.default_int_handler:
            futures = list(unfinished)
            time.sleep(_GRACE_S)
            for future in futures:
                if (comm := unfinished.get(future)) is not None:
                    comm.abort("its call was interrupted")


def _claim_wakeup_fd(fd: int) -> bool:
    """Tries to take Python's wake-up descriptor. A process has only one, which an event loop may be
    using."""
    previous = signal.set_wakeup_fd(fd, warn_on_full_buffer=False)
    if previous not in (-1, _wakeup_fd):
        signal.set_wakeup_fd(previous)
    return previous in (-1, _wakeup_fd)


def _release_in_child() -> None:
    global _wakeup_fd
    if _wakeup_fd >= 0:
        _claim_wakeup_fd(-1)
        _wakeup_fd = -1


def listen() -> None:
    """Starts watching for Ctrl-C. Only the main thread can do that."""
    global _wakeup_fd
    if _wakeup_fd >= 0 or threading.current_thread() is not threading.main_thread():
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    if not _claim_wakeup_fd(writing):
        os.close(reading)
        os.close(writing)
        return
    _wakeup_fd = writing
    threading.Thread(target=_listen, args=(reading,), name="muster-signals", daemon=True).start()


os.register_at_fork(after_in_child=_release_in_child)
