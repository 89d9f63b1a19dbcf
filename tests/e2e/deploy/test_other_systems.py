"""Under stand-ins for NFS's locks, and for an OpenSSL in FIPS mode."""

import fcntl
import itertools
import shutil

import pytest
from harness import (
    BUILD,
    MUSTER,
    MUSTERD,
    SCRIPTED_RANK,
    WAIT_LIMIT_S,
    Cluster,
    plain_build_only,
    run,
    succeed,
    until,
)

# A sanitizer's runtime must be the first library.
pytestmark = plain_build_only

ON_NFS = ["env", f"LD_PRELOAD={BUILD}/lib/libother_system.so"]
IN_FIPS_MODE = [*ON_NFS, "TEST_MISSING_ALGORITHMS=X25519 ED25519 ED448 ChaCha20-Poly1305"]


def test_state_on_nfs_is_kept_and_still_has_one_owner(spawn, certs, tmp_path):
    cluster = Cluster(spawn, certs, state=tmp_path / "state.db", prefix=ON_NFS)
    cluster.control_nodes("job", "a")
    second = [MUSTERD, "scheduler", "--insecure", "--listen", ":0", "--state", cluster.state]
    assert "another scheduler is using it" in run(*ON_NFS, *second, status=1).stderr
    cluster.restart()
    assert cluster.node_states() == {"a": "ACTIVE"}


def test_commands_of_an_authority_on_nfs_take_turns(spawn, certs, tmp_path):
    own = shutil.copytree(certs, tmp_path / "certs")
    log = tmp_path / "calls"
    log.touch()
    with (own / "ca/tls.key").open("r+") as key:
        fcntl.lockf(key, fcntl.LOCK_EX)
        tracing = ["strace", "-o", log, "-e", "trace=fcntl"]
        revoking = spawn(*tracing, *ON_NFS, MUSTER, "certs", "revoke", own, "node")
        until(lambda: log.read_text().count("EAGAIN") > 1 or revoking.poll() is not None)
        assert not (own / "ca/ca.crl").exists()
    assert revoking.wait(WAIT_LIMIT_S) == 0
    assert (own / "ca/ca.crl").exists()


def test_a_private_run_on_nfs_is_not_cleared_away_by_the_next(spawn, tmp_path):
    launcher = [*ON_NFS, MUSTER, "run", "-n", 1]
    first = spawn(*launcher, "sh", "-c", "echo $MUSTER_TLS_DIR; exec sleep infinity")
    directory = tmp_path / first.line()
    run(*launcher, "--on-failure", "wait", SCRIPTED_RANK, "join", "finish")
    assert (directory / "tls.key").exists()


@pytest.mark.parametrize("scheduler", [[], IN_FIPS_MODE], ids=["usual", "FIPS"])
def test_hosts_with_and_without_x25519_meet(spawn, certs, scheduler):
    cluster = Cluster(spawn, certs, prefix=scheduler)
    cluster.prefix = ()
    cluster.call("Admin/ListJobs", {}, "admin")
    # Each sort of rank dials each sort.
    prefixes = itertools.islice(itertools.cycle([IN_FIPS_MODE, []]), 4)
    ranks = [
        cluster.node(*prefix, SCRIPTED_RANK, workers=4, rank=rank, transport="tls")
        for rank, prefix in enumerate(prefixes)
    ]
    succeed(ranks, "join", "form", "alltoall count=9", "allreduce count=9", "finish")
