"""What `muster certs` has reported as done survives a power cut, judged from its system calls."""

import itertools
import re
import shutil
from pathlib import Path

import pytest
from harness import MUSTER, plain_build_only, run

# LeakSanitizer does not work under strace.
pytestmark = plain_build_only


def traced(log, *arguments, fault=None, status=0):
    flags = ["-qq", "-y", "-o", log, "-e", "trace=%file,write,fsync"]
    flags += ["-e", f"inject={fault}"] if fault else []
    return run("strace", *flags, MUSTER, "certs", *arguments, status=status)


def not_on_disk(log, root):
    """The files and directories below `root` that changed after their last sync."""
    dirty, named = set(), 0
    for call, arguments in re.findall(r"^(\w+)\((.*)\) += \d+", log.read_text(), re.MULTILINE):
        paths = [Path(path) for path in re.findall(r'"([^"]*)"', arguments)]
        if call in ("write", "fsync"):
            path = Path(re.match(r"\d+<([^>]*)>", arguments)[1])
            dirty.add(path) if call == "write" else dirty.discard(path)
        elif call.startswith(("mkdir", "rename")) or "O_CREAT" in arguments:
            assert paths[0] not in dirty, "it got its name before its contents"
            dirty.add(paths[-1].parent)
            named += 1
    assert named > 0
    return {path for path in dirty if path.is_relative_to(root)}


# NFS cannot rename without replacing.
@pytest.mark.parametrize("fault", [None, "renameat2:error=EINVAL"])
def test_every_command_syncs_its_files_and_their_names(tmp_path, fault):
    log, directory = tmp_path / "calls", tmp_path / "new/certs"
    for command, *rest in [
        ["init"],
        ["issue", "alice", "--kind", "node"],
        ["request", "bob"],
        ["renew", "alice", "--new-key"],
        ["revoke", "alice", "--superseded"],
    ]:
        traced(log, command, directory, *rest, fault=fault)
        assert not_on_disk(log, tmp_path) == set(), command
    run(MUSTER, "certs", "show", directory / "alice")


@pytest.mark.parametrize("how", ["error=EIO", "signal=KILL"])
def test_a_name_can_be_revoked_wherever_its_renewal_was_cut_short(certs, tmp_path, how):
    log = tmp_path / "calls"
    for call in itertools.count(1):
        directory = tmp_path / str(call)
        for name in ("ca", "node"):
            shutil.copytree(certs / name, directory / name)
        fault = f"fsync:{how}:when={call}"
        renewal = traced(log, "renew", directory, "node", "--new-key", fault=fault, status=None)
        if not re.search("INJECTED|SIGKILL", log.read_text()):
            break
        assert renewal.returncode != 0

        again = run(MUSTER, "certs", "renew", directory, "node", status=None)
        if again.returncode != 0:
            assert "cut short; use --new-key" in again.stderr
            run(MUSTER, "certs", "renew", directory, "node", "--new-key")
        run(MUSTER, "certs", "secret", directory, "node")
        run(MUSTER, "certs", "revoke", directory, "node")
        assert "revoked" in run(MUSTER, "certs", "show", directory / "node", status=1).stdout
    assert call > 7
