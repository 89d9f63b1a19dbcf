"""The tool that the tests of storage rely on: if it missed a call, they would pass for nothing."""

import errno
import signal
import sys

import pytest
from harness import run
from harness.disk_faults import Disk

REPLACE = """
import os
def put(name, text, sync):
    fd = os.open(name, os.O_WRONLY | os.O_CREAT)
    os.write(fd, text)
    if sync:
        os.fsync(fd)
put("synced", b"1", True)
put("synced", b"2", False)
put("empty", b"3", False)
os.fsync(os.open(".", os.O_RDONLY))
put("draft", b"4", True)
os.rename("draft", "new")
os.unlink("old")
"""


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk/old").write_text("0")
    return Disk(tmp_path / "disk")


def python(disk, text, status=0):
    return run(*disk.prefix, sys.executable, "-BS", "-c", text, cwd=disk.path, status=status)


def contents(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_a_power_cut_leaves_what_was_synced(disk, tmp_path):
    python(disk, REPLACE)
    assert disk.count == 9
    assert disk.calls()[-3:] == ["sync ./draft", "rename ./new", "unlink ./old"]
    for kept, more in ("removals", {}), ("names", {"new": "4"}):
        disk.copy_after_power_cut(tmp_path / kept, kept)
        assert contents(tmp_path / kept) == {"synced": "1", "empty": ""} | more
    disk.cut_power()
    assert contents(disk.path) == {"synced": "1", "empty": "", "old": "0"}


def test_a_call_fails_or_is_the_last(disk):
    disk.fail(2, errno.ENOSPC)
    assert "No space left" in python(disk, REPLACE, status=1).stderr
    disk.kill_after(disk.count + 8)
    python(disk, REPLACE, status=-signal.SIGKILL)
    assert disk.fired == 2
    assert contents(disk.path) == {"synced": "2", "empty": "3", "new": "4", "old": "0"}


def test_sqlite_is_covered(disk):
    create = "import sqlite3; sqlite3.connect('db').execute('create table t(x)')"
    disk.fill()
    assert "disk is full" in python(disk, create, status=1).stderr
    disk.heal()
    python(disk, create)
    assert {"write ./db", "sync ./db", "unlink ./db-journal"} <= set(disk.calls())
