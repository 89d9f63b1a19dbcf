"""The nodes that PyTorch's groups and stores run on, and how they end.

A process usually has one: its rank in the job. A group that is not the job's, as under plain
torchrun, has a node in a job of its own.
"""

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from typing import Any

import muster
from muster import _native
from muster.communicator import is_clean_exit

Closer = Callable[[bool], None]


class Session:
    """A node, and what must be closed before it finishes.

    The node stays open after it has finished, until the process exits or joins again. So a script
    that fails after `destroy_process_group` still fails its job.
    """

    def __init__(self, release: Callable[[], None] | None = None, **settings: Any) -> None:
        """`release` is called once the node is closed. The settings are those of muster.join."""
        for ended in [session for session in _sessions if not session.is_live]:
            ended._close()
        # By default, finish without waiting for other nodes. Destroying a Gloo group does not wait
        # either, and a rank that is about to fail must not be held up.
        if not os.environ.get("MUSTER_FINISH_TIMEOUT", "").strip():
            settings = {"finish_timeout": 0} | settings
        self.node = muster.join(**settings)
        self.is_live: bool = True
        self.ends_after_nccl = False
        """NCCL sends over this node, so a group on Muster must not end it."""
        self.closers: list[Closer] = []
        self.last_requests: dict[int, _native.Request] = {}
        """Each group's latest collective that nobody had to wait for, by the group's id."""
        self._release = release
        _sessions.append(self)
        if multiprocessing.parent_process() is not None:
            multiprocessing.util.Finalize(None, self._end_with_child_process, exitpriority=0)

    def end(self, error: BaseException | None) -> None:
        """Ends the session. After an error, the other nodes see a loss, with the error as its
        cause."""
        if not self.is_live:
            return
        self.is_live = False
        try:
            if error is not None:
                self.node._fail_with(error)
            while self.closers:
                self.closers.pop()(error is None)
            if error is None:
                self.node.finish()
        except BaseException as failure:
            self.node._fail_with(failure)
            error = failure
            raise
        finally:
            if error is not None:
                self._close()

    def leave_to_exit(self) -> None:
        """Defers the end, when it comes during an exception that the script may yet handle. The
        status that the process exits with then decides whether the node has finished or failed."""
        self.is_live = False

    def _close(self) -> None:
        if self in _sessions:
            _sessions.remove(self)
            with contextlib.suppress(muster.MusterError):
                self.node.finish()
            self.node.close()
            if self._release is not None:
                self._release()

    def _end_with_child_process(self) -> None:
        """Ends the session in a child of multiprocessing, which runs no exit handlers. This runs
        while the child's exception, if it has one, is still being handled."""
        error = sys.exc_info()[1]
        try:
            self.end(None if error is None or is_clean_exit(error) else error)
        except muster.MusterError as failure:
            print(f"muster: {failure}", file=sys.stderr)
        self._close()


_sessions: list[Session] = []
_of_rank: Session | None = None
_of_world: Session | None = None


def of_rank() -> Session | None:
    """Returns the session of this process's rank in the job that its launcher or its variables
    name, if the process has joined that job."""
    return _of_rank if _of_rank is not None and _of_rank.is_live else None


def join_as_rank(**settings: Any) -> Session:
    global _of_rank
    _of_rank = of_rank() or Session(**settings)
    return _of_rank


def of_world() -> Session | None:
    """Returns the session that the default group met on, which its subgroups share."""
    return _of_world if _of_world is not None and _of_world.is_live else None


def set_world(session: Session | None) -> None:
    global _of_world
    _of_world = session


def node(**settings: Any) -> muster.Node:
    """Returns this process's node. If the process has none yet, it joins with these settings, as
    muster.join does."""
    return (of_world() or join_as_rank(**settings)).node


def close_first(closer: Closer) -> None:
    """Registers a function to run as the process's node ends. Its argument says whether the node
    ends in success."""
    (of_world() or join_as_rank()).closers.append(closer)


def forget(closer: Closer) -> None:
    for session in _sessions:
        if closer in session.closers:
            session.closers.remove(closer)


def end(error: BaseException | None) -> None:
    if (session := of_world() or of_rank()) is not None:
        session.end(error)


@atexit.register
def _leave_to_exit_status() -> None:
    """Has the native module end the nodes, since Python does not tell its exit handlers the exit
    status."""
    for session in _sessions:
        if session.node._is_open:
            communicators = [comm._handle for comm in session.node._communicators]
            session.node._handle.end_at_exit([*session.last_requests.values(), *communicators])


def _forget_in_child() -> None:
    global _of_rank, _of_world
    _of_rank = _of_world = None
    for session in _sessions:
        if session._release is not None:
            session._release()
    _sessions.clear()


os.register_at_fork(after_in_child=_forget_in_child)
