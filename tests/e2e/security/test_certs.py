import base64
import shutil

import pytest
import yaml
from harness import MUSTER, WAIT_LIMIT_S, Cluster, pki, run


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
        ("secret DIR ca", 2, "the authority's key"),
        ("secret DIR node/../ca --name x", 2, "the name is"),
        ("secret DIR nobody", 1, "No such file"),
        ("secret DIR Team_A", 2, "give --name"),
        ("secret DIR node --name=", 2, "--name is"),
        ("secret DIR node --name a..b", 2, "--name is"),
        ("secret DIR node --name a-.b", 2, "--name is"),
        ('secret DIR node --name a"b', 2, "--name is"),
        pytest.param(f"secret DIR node --name {'n' * 254}", 2, "1 to 253", id="long name"),
        ("secret DIR node --namespace a.b", 2, "--namespace is"),
        ("secret DIR node --namespace=-a", 2, "--namespace is"),
        pytest.param(f"secret DIR node --namespace {'n' * 64}", 2, "1 to 63", id="long namespace"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(certs, arguments, status, words):
    before = contents(certs)
    result = certs_command(*arguments.replace("DIR", str(certs)).split(), status=status)
    assert words in result.stderr
    assert contents(certs) == before


def test_a_key_need_never_leave_its_owner(spawn, certs, tmp_path):
    own = tmp_path / "owner"
    certs_command("request", tmp_path, "owner")
    certs_command("issue", certs, "owner", "--kind", "node", "--csr", own / "tls.csr")
    assert sorted(path.name for path in (certs / "owner").iterdir()) == ["ca.crt", "tls.crt"]
    shutil.copytree(certs / "owner", own, dirs_exist_ok=True)
    cluster = Cluster(spawn, certs)
    cluster.world(1, tls_dir=own)
    assert "as muster://node/owner" in cluster.process.logged()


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
    assert [process.wait(WAIT_LIMIT_S) for process in together] == [0] * 3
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


def secret_of(*arguments):
    manifest = yaml.safe_load(certs_command("secret", *arguments).stdout)
    files = {name: base64.b64decode(text, validate=True) for name, text in manifest["data"].items()}
    return manifest, files


def test_a_secret_has_the_directorys_files_and_its_list_once_there_is_one(tmp_path):
    certs_command("init", tmp_path)
    manifest, files = secret_of(tmp_path, "node")
    assert manifest["metadata"] == {"name": "muster-node"}
    assert (manifest["kind"], manifest["type"]) == ("Secret", "kubernetes.io/tls")
    assert sorted(files) == ["ca.crt", "tls.crt", "tls.key"]

    certs_command("revoke", tmp_path, "node")
    for name in ("scheduler", "server", "admin"):
        manifest, files = secret_of(tmp_path, name, "--name", "1.5", "--namespace", "no")
        assert manifest["metadata"] == {"name": "1.5", "namespace": "no"}
        assert files == {path.name: text for path, text in contents(tmp_path / name).items()}
        assert "ca.crl" in files
    longest = {"name": "n" * 253, "namespace": "n" * 63}
    flags = [f"--{flag}={value}" for flag, value in longest.items()]
    assert secret_of(tmp_path, "admin", *flags)[0]["metadata"] == longest


def test_a_secret_leaves_behind_whatever_else_the_files_hold(tmp_path):
    root = pki.Holder()
    middle = root.issue(is_authority=True)
    holder = middle.scheduler(usage=[pki.SERVER])
    tidy = holder.files() | {"ca.crl": root.revocation_list(root.issue())}
    stowaway = root.files()["tls.key"]
    untidy = {name: b"a note\r\n" + text + stowaway for name, text in tidy.items()}
    untidy["tls.crt"] = stowaway + middle.pem + holder.pem
    pki.publish(tmp_path / "own", untidy)
    assert secret_of(tmp_path, "own")[1] == tidy


def test_a_secret_keeps_what_an_authority_is_not_trusted_for(certs, tmp_path):
    own = shutil.copytree(certs / "node", tmp_path / "node")
    limited = run("openssl", "x509", "-in", own / "ca.crt", "-addreject", "clientAuth").stdout
    (own / "ca.crt").write_text(limited)
    assert secret_of(tmp_path, "node")[1]["ca.crt"].decode() == limited


def test_a_directory_that_no_pod_could_use_makes_no_secret(certs, tmp_path):
    root = pki.Holder()
    holder = root.issue("muster://node/n")
    good = holder.files()
    bulky = pki.Holder("a" * 10000).pem * 50
    cases = {
        "tls.key: No such file": {name: good[name] for name in ("tls.crt", "ca.crt")},
        "ca.crt: No such file": {name: good[name] for name in ("tls.crt", "tls.key")},
        "tls.crt is damaged": good | {"tls.crt": holder.pem[:99] + holder.pem[199:]},
        "ca.crl holds no revocation list": good | {"ca.crl": b""},
        "does not match": good | {"tls.crt": root.issue().pem},
        "expired on": root.issue(life=(-2 * pki.DAY, -pki.DAY)).files(),
        "was revoked": good | {"ca.crl": root.revocation_list(holder)},
        "is an authority's key": root.issue(is_authority=True).files(),
        "which must stay off": good | {"tls.key": root.files()["tls.key"]},
        "a Secret holds at most 1048576": good | {"ca.crt": bulky, "tls.crt": holder.pem + bulky},
    }
    for number, (words, files) in enumerate(cases.items()):
        pki.publish(tmp_path / str(number), files)
        result = certs_command("secret", tmp_path, number, status=1)
        assert (words in result.stderr, result.stdout) == (True, ""), result.stderr
    full = run(
        "sh", "-c", '"$@" >/dev/full', "-", MUSTER, "certs", "secret", certs, "node", status=1
    )
    assert "No space left" in full.stderr
