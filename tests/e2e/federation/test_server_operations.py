"""What a server shares with the scheduler, where it has something of its own to add."""

import shutil

from harness import MUSTER, run, until
from harness.servers import Server


def test_a_server_says_when_it_has_joined(cluster):
    def status(path):
        url = f"http://{first.ops_address}/{path}"
        return run("curl", "-sS", "--write-out", "%{http_code}", url).stdout[-3:]

    first = Server.in_job(cluster, "a", "--ops-listen", "127.0.0.1:0", servers=2)
    cluster.await_state("FORMING")
    assert [status("readyz"), status("joinedz")] == ["200", "503"]
    Server.in_job(cluster, "b", servers=2)
    until(lambda: status("joinedz") == "200")


def test_a_server_that_restarts_without_its_list_lets_nobody_back_in(spawn, certs, tmp_path):
    own = shutil.copytree(certs, tmp_path / "certs")
    run(MUSTER, "certs", "revoke", own, "admin")
    server = Server(spawn, own, "--state", tmp_path / "state")
    for name in ("admin", "server"):
        (own / name / "ca.crl").unlink()
    server.restart()
    assert "as revoked" in server.fl("status", status=1).stderr
