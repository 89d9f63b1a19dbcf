"""Running a program as process 1 of namespaces of its own, as a container's runtime does."""

import contextlib
import os
import signal
from pathlib import Path

from harness import WAIT_LIMIT_S, run, until

SYSTEM_PATH = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}

# A prefix that gives a command its own namespaces. Every mount and every process ends with the
# command, so a root is safe to delete afterwards.
UNSHARE = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"]
# Ubuntu 22.04's unshare leaves these two signals ignored in its child.
ALONE = [*UNSHARE, "env", "--default-signal=INT,TERM"]

# A script that takes a root and then a command. The command gets a few of the host's harmless
# devices, and no way to change the kernel's settings through /proc/sys or /sys.
_ENTER = """
mount --rbind "$1" "$1"
cd "$1"
shift
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
    touch dev/$device
    mount --bind /dev/$device dev/$device
done
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
pivot_root . .
umount --lazy .
cd /
exec "$@"
"""


def inside(root):
    """Returns a prefix that runs a command inside the root. Put it after ALONE."""
    return ["sh", "-ec", _ENTER, "enter", root]


def on_host(namespace):
    """Returns a prefix that runs a command on a network host. Unlike `ip netns exec`, it leaves the
    mounts as they are."""
    return ["nsenter", f"--net=/run/netns/{namespace}"]


def children(pid):
    return [int(child) for child in run("pgrep", "-P", pid, status=None).stdout.split()]


def beside(process, script, status=0):
    """Runs a script in the namespaces of a process that `running` started."""
    command = ["nsenter", "--all", "--target", process.one, "sh", "-ec", script]
    return run(*command, status=status, env=SYSTEM_PATH)


@contextlib.contextmanager
def running(spawn, *command, **options):
    """Runs a long-lived command that includes ALONE. The process's attribute `one` is the id that
    the namespace's process 1 has outside it."""
    process = spawn(*command, **options)
    until(lambda: children(process.pid) or process.poll() is not None)
    assert process.poll() is None, process.logged()
    (process.one,) = children(process.pid)
    handle = os.pidfd_open(process.one)
    try:
        yield process
    finally:
        # `unshare` passes no signal on. It ends once the namespace is empty.
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)
        process.wait(WAIT_LIMIT_S)


def status_of(pid):
    """The fields of /proc/PID/status, each as a list of words."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: rest.split() for name, _, rest in (line.partition(":") for line in lines)}
