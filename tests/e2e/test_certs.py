import shutil

import pytest
from harness import MUSTER, PATIENCE, Cluster, run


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
        ("renew DIR ca", 2, "the name is"),
        ("renew DIR nobody", 1, "No such file"),
        ("renew DIR node --new-key --csr x", 2, "not both"),
        ("renew DIR node --csr x", 1, "would not match"),
        ("revoke DIR ca", 2, "the name is"),
        ("revoke DIR nobody", 1, "has issued nothing"),
        ("show DIR/node/tls.key", 1, "holds no PEM certificate"),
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


def field(path, flag):
    return run("openssl", "x509", "-in", path, "-noout", *flag.split()).stdout


def test_renewal_keeps_the_names_and_if_asked_changes_the_key(tmp_path):
    certs_command("init", tmp_path, "--host", "sched.example", "--days", 20)
    own = tmp_path / "scheduler"
    facts = ["-ext subjectAltName,extendedKeyUsage -subject", "-pubkey", "-serial"]
    for flags, changes in (([], [False, False, True]), (["--new-key"], [False, True, True])):
        before = [field(own / "tls.crt", fact) for fact in facts]
        certs_command("renew", tmp_path, "scheduler", *flags)
        assert [field(own / "tls.crt", fact) not in before for fact in facts] == changes
        run("openssl", "verify", "-x509_strict", "-CAfile", own / "ca.crt", own / "tls.crt")
        assert "in 20 days" in certs_command("show", own).stdout
    assert {path.name: path.stat().st_mode & 0o177 for path in own.glob("tls.k*")} == {"tls.key": 0}


def test_one_who_keeps_their_key_renews_by_request(tmp_path):
    authority = tmp_path / "certs"
    certs_command("init", authority)
    for name in ("first", "second"):
        certs_command("request", tmp_path, name)
    certs_command("issue", authority, "bob", "--kind", "node", "--csr", tmp_path / "first/tls.csr")
    assert "--csr" in certs_command("renew", authority, "bob", "--new-key", status=1).stderr
    certs_command("renew", authority, "bob", "--csr", tmp_path / "second/tls.csr")
    shutil.copytree(authority / "bob", tmp_path / "second", dirs_exist_ok=True)
    assert "muster://node/bob" in certs_command("show", tmp_path / "second").stdout
    shutil.copytree(authority / "bob", tmp_path / "first", dirs_exist_ok=True)
    assert "does not match" in certs_command("show", tmp_path / "first", status=1).stdout


def test_revocations_add_up_in_a_list_that_openssl_honours(spawn, tmp_path):
    directory = tmp_path / "certs"
    certs_command("init", directory)
    authority = contents(directory / "ca")
    shutil.move(directory / "admin", tmp_path / "gone")
    together = [spawn(MUSTER, "certs", "revoke", directory, n) for n in ("admin", "node", "server")]
    assert [process.wait(PATIENCE) for process in together] == [0] * 3
    assert "revoked 0 more" in certs_command("revoke", directory, "node").stdout
    certs_command("issue", directory, "late", "--kind", "client")
    assert contents(directory / "ca").items() >= authority.items()

    flags = [
        "-crl_check",
        "-CAfile",
        directory / "ca/ca.crt",
        "-CRLfile",
        directory / "late/ca.crl",
    ]
    run("openssl", "verify", *flags, directory / "scheduler/tls.crt")
    for own in (tmp_path / "gone", directory / "node", directory / "server"):
        assert "revoked" in run("openssl", "verify", *flags, own / "tls.crt", status=2).stderr
    rows = [line.split() for line in certs_command("show", directory, status=1).stdout.splitlines()]
    assert [row[0] for row in rows if row[-1] == "revoked"] == ["node", "server"]
    assert [row[0] for row in rows if row[-1] == "days"] == ["ca", "late", "scheduler"]
