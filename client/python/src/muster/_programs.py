"""Hands the process over to the programs that the package carries."""

import os
import signal
import sys
from typing import NoReturn


def _become(name: str) -> NoReturn:
    # Python ignores these two, and a program would pass that on to its children.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", name), [name, *sys.argv[1:]])


def muster() -> NoReturn:
    # `muster run train.py` uses the interpreter that this package is installed in.
    if sys.argv[1:2] == ["run"]:
        os.environ["MUSTER_PACKAGE_PYTHON"] = sys.executable
    _become("muster")


def musterd() -> NoReturn:
    _become("musterd")
