import shutil

import pytest
from harness import MUSTER, Cluster, run


def certs_command(*arguments, status=0):
    return run(MUSTER, "certs", *arguments, status=status)


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_init_makes_what_openssl_accepts(tmp_path):
    directory = tmp_path / "new/certs"
    certs_command("init", directory, "--host", "sched.example", "--host", "192.0.2.1")
    kinds = ["admin", "node", "scheduler", "server"]
    assert sorted(path.name for path in directory.iterdir()) == sorted(["ca", *kinds])
    for kind in kinds:
        own = directory / kind
        run("openssl", "verify", "-x509_strict", "-CAfile", own / "ca.crt", own / "tls.crt")
        names = run(
            "openssl", "x509", "-in", own / "tls.crt", "-noout", "-ext", "subjectAltName"
        ).stdout
        assert f"URI:muster://{kind}/{kind}" in names
        is_daemon = kind in ("scheduler", "server")
        assert ("DNS:sched.example, IP Address:192.0.2.1, DNS:localhost" in names) == is_daemon
    assert {path.stat().st_mode & 0o777 for path in directory.rglob("tls.key")} == {0o600}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("init DIR", 1, "never overwritten"),
        ("issue DIR node --kind node", 1, "nothing is overwritten"),
        ("request DIR admin", 1, "nothing is overwritten"),
        ("issue DIR ../out --kind node", 2, "the name is"),
        ("issue DIR ca --kind node", 2, "the name is"),
        ("issue DIR x", 2, "--kind is missing"),
        ("issue DIR x --kind boss", 2, "admin, node or client"),
        ("issue DIR x --kind node --host a,URI:muster://admin/x", 2, "--host is"),
        ("issue DIR x --kind node --days 0", 2, "--days"),
        ("issue DIR x --kind node --csr DIR/ca/tls.crt", 2, "certificate request"),
        ("issue DIR/node x --kind node", 1, "muster certs init"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(certs, arguments, status, words):
    before = contents(certs)
    result = certs_command(*arguments.replace("DIR", str(certs)).split(), status=status)
    assert words in result.stderr
    assert contents(certs) == before


def test_a_key_need_never_leave_its_owner(spawn, certs, tmp_path):
    own = tmp_path / "alice"
    certs_command("request", tmp_path, "alice")
    certs_command("issue", certs, "alice", "--kind", "node", "--csr", own / "tls.csr")
    assert sorted(path.name for path in (certs / "alice").iterdir()) == ["ca.crt", "tls.crt"]
    shutil.copytree(certs / "alice", own, dirs_exist_ok=True)
    cluster = Cluster(spawn, certs)
    cluster.world(1, tls_dir=own)
    assert "as muster://node/alice" in cluster.process.logged()
