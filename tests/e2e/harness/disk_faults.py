"""Disk faults and power cuts for real processes, through tests/support/disk_faults.c.

    disk = Disk(tmp_path / "disk")                 # Made if need be. All in it counts as synced.
    process = spawn(*disk.prefix, MUSTERD, ..., "--state", disk.path / "state")

The prefix runs a program, under the same process id, with every write, sync, rename (or link),
unlink and mkdir below `disk.path` numbered from 1. Numbers go on through restarts and across
processes. It works in sanitized builds too. A fault may be set, or changed, at any time:

    disk.fail(7)                                   # Only call 7 fails, with EIO.
    disk.fail(7, errno.ENOSPC, lasting=True)       # Call 7 and all later ones fail.
    disk.fill()                                    # From now on, writes and mkdir get ENOSPC.
    disk.kill_after(7)                             # SIGKILL, as soon as call 7 has taken effect.
    disk.heal()

`disk.count` is the number of calls so far, `disk.calls()` lists them as "sync ./state/x", and
`disk.fired` counts those that a fault has struck. So a sweep first runs without a fault, and then
once for each number up to that count, or until a fault no longer fires.

Once the processes have ended, `disk.cut_power()` rebuilds the directory from only what was synced:
each directory's entries as of its last sync, and each file's bytes as of its own, or none. A file
system may also write more than it was asked to, and POWER_CUTS names the cases. To try several on
one crash, build each in another place with `disk.copy_after_power_cut(target, kept)`.

After the test has itself changed the directory, call `disk.settle()`.
"""

import errno
import mmap
import os
import shutil
import stat
from pathlib import Path

from harness import BUILD

KINDS = ("write", "sync", "rename", "unlink", "mkdir")
COUNT, FIRED, LAST, KIND_BITS, FAILURE, FIRST = range(6)
FOREVER = 2**64 - 1

# What reached the disk without a sync: nothing, the removal of names, or every change of a name.
POWER_CUTS = ("nothing", "removals", "names")


class Disk:
    def __init__(self, path):
        self.path = Path(path).resolve()
        self.path.mkdir(parents=True, exist_ok=True)
        self.record = self.path.with_name(f"{self.path.name}.record")
        self.record.mkdir()
        (self.record / "log").touch()
        (self.record / "control").write_bytes(bytes(8 * (FIRST + 1)))
        with (self.record / "control").open("r+b") as file:
            self.control = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
        self.settle()

    @property
    def prefix(self):
        return [
            "env",
            f"LD_PRELOAD={BUILD / 'lib/libdisk_faults.so'}",
            f"DISK_FAULTS_WATCHED={self.path}",
            f"DISK_FAULTS_RECORD={self.record}",
            f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
        ]

    @property
    def count(self):
        return self.control[COUNT]

    @property
    def fired(self):
        return self.control[FIRED]

    def calls(self):
        return (self.record / "log").read_text().splitlines()

    def fail(self, number, failure=errno.EIO, lasting=False, kinds=KINDS):
        """Makes the call with that number fail. Calls of other kinds are spared, though they have
        numbers."""
        self.heal()
        self.control[LAST] = FOREVER if lasting else number
        self.control[KIND_BITS] = sum(1 << KINDS.index(kind) for kind in kinds)
        self.control[FAILURE] = failure
        self.control[FIRST] = number

    def fill(self):
        self.fail(self.count + 1, errno.ENOSPC, lasting=True, kinds=("write", "mkdir"))

    def kill_after(self, number):
        self.fail(number, failure=0)

    def heal(self):
        self.control[FIRST] = 0

    def settle(self):
        """Takes all that the directory now holds as synced."""
        for name in ("synced", "removed", "drafts"):
            shutil.rmtree(self.record / name, ignore_errors=True)
            (self.record / name).mkdir()
        for path in [self.path, *self.path.rglob("*")]:
            synced = self.record / "synced" / str(path.lstat().st_ino)
            if path.is_dir():
                entries = _entries_now(path).items()
                synced.write_text("".join(f"{i} {mode} {name}\n" for name, (i, mode) in entries))
            elif path.is_file():
                shutil.copyfile(path, synced)

    def cut_power(self, kept="nothing"):
        rebuilt = self.record / "rebuilt"
        self.copy_after_power_cut(rebuilt, kept)
        shutil.rmtree(self.path)
        rebuilt.rename(self.path)
        self.settle()

    def copy_after_power_cut(self, target, kept="nothing"):
        assert kept in POWER_CUTS
        self._rebuild(self.path.stat().st_ino, self.path, Path(target), kept)

    def _synced(self, inode):
        path = self.record / "synced" / str(inode)
        return path.read_bytes() if path.exists() else b""

    def _rebuild(self, inode, present, target, kept):
        lines = (line.split(" ", 2) for line in self._synced(inode).decode().splitlines())
        entries = {name: (int(number), int(mode)) for number, mode, name in lines}
        if kept != "nothing":
            now = _entries_now(present)
            entries = now if kept == "names" else {n: e for n, e in entries.items() if n in now}
        target.mkdir()
        for name, (number, mode) in entries.items():
            if stat.S_ISDIR(mode):
                self._rebuild(number, present / name, target / name, kept)
            elif stat.S_ISREG(mode):
                (target / name).write_bytes(self._synced(number))
            else:
                continue
            (target / name).chmod(stat.S_IMODE(mode))


def _entries_now(directory):
    paths = directory.iterdir() if directory.is_dir() else ()
    return {path.name: (path.lstat().st_ino, path.lstat().st_mode) for path in paths}
