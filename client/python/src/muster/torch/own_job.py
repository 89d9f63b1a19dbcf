"""A job for one group, whose members were not started as the ranks of a Muster job.

That is so under plain torchrun or mp.spawn, and for the children of ranks. The members agree
through the store that PyTorch gave the group. If they are on one host, the first of them starts a
private scheduler. Otherwise they use the scheduler that their variables name.
"""

import json
import os
import secrets
import shlex
import socket
import stat
import subprocess
import sys
from pathlib import Path
from typing import Any

import muster
from muster.torch import placement
from muster.torch.session import Session

# `muster run` makes the certificates and the scheduler, and clears them away when its command ends.
# This command ends when the last member has closed its standard input.
_ANNOUNCE = 'printf "%s\\n" "$$" "$MUSTER_SCHEDULER" "$MUSTER_TLS_DIR"; exec cat >/dev/null'

# The launchers of private schedulers, kept so that they can be reaped.
_launchers: list[subprocess.Popen[bytes]] = []


def _describe_host() -> dict[str, str]:
    """Returns this host's name and `view`. Processes with the same `view` share a loopback, a /proc
    and a temporary directory."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    namespaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt", "pid")]
    return {"name": socket.gethostname(), "view": " ".join([boot, str(os.geteuid()), *namespaces])}


def _start_private_scheduler() -> tuple[dict[str, Any], int]:
    """Returns where the new scheduler is, and a descriptor that keeps it running."""
    _launchers[:] = [launcher for launcher in _launchers if launcher.poll() is None]
    program = Path(muster.__file__).with_name("bin") / "muster"
    # The launcher would print a line about NCCL's variables, where its answer is expected.
    dropped = "MUSTER_", "NCCL_"
    variables = {name: text for name, text in os.environ.items() if not name.startswith(dropped)}
    reading, writing = os.pipe()
    with open(reading, "rb") as keepalive:
        launcher = subprocess.Popen(
            [str(program), "run", "-n", "1", "--no-bind", "--", "/bin/sh", "-c", _ANNOUNCE],
            stdin=keepalive,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=variables,
            start_new_session=True,
        )
    _launchers.append(launcher)
    assert launcher.stdout is not None
    with launcher.stdout as output:
        pid, address, directory = (os.fsdecode(output.readline()).rstrip("\n") for _ in range(3))
    if not directory:
        os.close(writing)
        return {"error": f"no private scheduler could be started: {pid}"}, -1
    return {"pid": int(pid), "scheduler": address, "tls_dir": directory}, writing


def _explain_hosts(hosts: list[dict[str, str]]) -> str:
    views = [host["view"] for host in hosts]
    first, script = hosts[0]["name"], Path(sys.argv[0]).stem.strip("-") or "job"
    words = ["muster", "run", "-n", views.count(views[0]), "--workers", len(hosts), "--job", script]
    words += ["--scheduler", f"{first}:7470", "--tls-dir", "certs/node", "--", sys.executable]
    is_spawned = "--multiprocessing-fork" in sys.orig_argv
    words += sys.argv if is_spawned else sys.orig_argv[1:]
    return (
        f"the group's ranks are on {len(set(views))} hosts, and between hosts Muster needs a "
        f"scheduler and certificates. On {first}, run:\n"
        f"    muster certs init certs --host {shlex.quote(first)}\n"
        "    musterd scheduler --listen :7470 --tls-dir certs/scheduler\n"
        "Copy certs/node to every host. On each, run this instead of torchrun or mp.spawn:\n"
        f"    {shlex.join(map(str, words))}"
    )


def _choose(hosts: list[dict[str, str]]) -> tuple[dict[str, Any], int]:
    if len({host["view"] for host in hosts}) == 1:
        return _start_private_scheduler()
    if not placement.has_scheduler():
        return {"error": _explain_hosts(hosts)}, -1
    return {"job": f"{os.environ.get('MUSTER_JOB', 'torch'):.24}/{secrets.token_hex(8)}"}, -1


def _hold_private_scheduler(choice: dict[str, Any]) -> int:
    """Returns a descriptor that keeps rank 0's private scheduler running. Anyone who can reach
    PyTorch's store could have written `choice`, so its certificates are trusted only if their
    directory belongs to this user alone."""
    about = Path(choice["tls_dir"]).parent.lstat()
    if about.st_uid != os.geteuid() or about.st_mode != stat.S_IFDIR | 0o700:
        raise muster.AccessDeniedError(
            f"the group's store names {choice['tls_dir']!r}, which is not this user's private run"
        )
    return os.open(f"/proc/{int(choice['pid'])}/fd/0", os.O_WRONLY)


def _agree(store: Any, rank: int, size: int) -> tuple[dict[str, Any], int]:
    """Agrees on a scheduler through the store. Returns rank 0's choice, and a descriptor that keeps
    a private scheduler running, or -1. The store may have served an earlier group of the same name,
    so the keys include a count of attempts."""
    prefix = f"muster/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    prefix += f"/{store.add(f'{prefix}/attempts/{rank}', 1)}"
    store.set(f"{prefix}/host/{rank}", json.dumps(_describe_host()))
    if rank != 0:
        choice = json.loads(store.get(f"{prefix}/choice"))
        store.set(f"{prefix}/told/{rank}", "")
        return choice, _hold_private_scheduler(choice) if "pid" in choice else -1
    choice, keepalive = _choose([json.loads(store.get(f"{prefix}/host/{i}")) for i in range(size)])
    store.set(f"{prefix}/choice", json.dumps(choice))
    # Rank 0 may be serving the store, and must not fail before the others know why.
    if "error" in choice:
        store.wait([f"{prefix}/told/{other}" for other in range(1, size)])
    return choice, keepalive


def join(store: Any, rank: int, size: int, join_timeout: float | None) -> Session:
    """Joins the group's own job. Every member of the group calls this."""
    settings: dict[str, Any] = {"rank": rank, "workers": size, "join_timeout": join_timeout}
    # These would otherwise come from the variables of a rank that started this process.
    settings |= {"node_id": f"rank-{rank}", "role": "worker", "servers": 0}
    settings |= {"on_failure": "abort", "min_workers": 1}
    if size == 1 and not placement.has_scheduler():
        return Session(**settings)

    choice, keepalive = _agree(store, rank, size)
    if "error" in choice:
        raise muster.InvalidArgumentError(choice["error"])
    if keepalive < 0:
        return Session(job=choice["job"], **settings)
    settings |= {name: choice[name] for name in ("scheduler", "tls_dir")}
    # Listen on loopback, which keeps other hosts out, unless MUSTER_INTERFACE chooses the address.
    settings |= {} if os.environ.get("MUSTER_INTERFACE") else {"listen": "127.0.0.1:0"}
    settings |= {"advertise": "127.0.0.1"} if os.environ.get("MUSTER_ADVERTISE") else {}
    try:
        return Session(
            lambda: os.close(keepalive), job="torch", tls_server_name="localhost", **settings
        )
    except BaseException:
        os.close(keepalive)
        raise
