"""The one node that all of a process's groups and stores share."""

import atexit
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from typing import Any

import muster

_node: muster.Node | None = None
_pid = 0
_closers: list[Callable[[bool], None]] = []


def has_node() -> bool:
    return _node is not None and _pid == os.getpid()


def node(**settings: Any) -> muster.Node:
    """This process's node. If it has none yet, it joins with these settings of muster.join."""
    global _node, _pid
    if _node is None or not has_node():
        _node, _pid = muster.join(**settings), os.getpid()
        _closers.clear()
        # A child of multiprocessing skips atexit.
        atexit.unregister(_at_exit)
        atexit.register(_at_exit)
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)
    return _node


def close_first(closer: Callable[[bool], None]) -> None:
    """Has that run as the node ends, and tells it whether that is with success."""
    _closers.append(closer)


def forget(closer: Callable[[bool], None]) -> None:
    if closer in _closers:
        _closers.remove(closer)


def end(error: BaseException | None) -> None:
    """After an error, the others see a loss."""
    global _node
    if _node is None or not has_node():
        return
    ending, _node = _node, None
    has_succeeded = error is None
    try:
        if not has_succeeded:
            ending.__exit__(None, error, None)
        while _closers:
            _closers.pop()(has_succeeded)
        if has_succeeded:
            ending.finish()
    finally:
        ending.close()


def _at_exit() -> None:
    """It is too late for an exception, but a job that has failed must not look as if it had not."""
    try:
        end(getattr(sys, "last_value", None) or sys.exc_info()[1])
    except muster.MusterError as error:
        print(f"muster: {error}", file=sys.stderr)
