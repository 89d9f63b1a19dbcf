"""Certificates and keys as people have them, and those that are unfit."""

import ssl

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import PrivateFormat
from harness import CURL_JSON, MUSTER, MUSTERD, Cluster, pki, run, until, wire

BOM = b"\xef\xbb\xbf"
EC_PARAMETERS = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"


def blocks(text):
    return [b"-----BEGIN" + block for block in text.split(b"-----BEGIN")[1:]]


SPELLINGS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "a bom in each joined file": lambda text: b"".join(BOM + block for block in blocks(text)),
    "text around": lambda text: b"Bag Attributes\n  name: \xe9\n" + text + b"\nsent by e-mail",
    "indented": lambda text: b"".join(b"    %s \n" % line for line in text.splitlines()),
    "joined without newlines": lambda text: b"".join(block.strip() for block in blocks(text)),
    "in reverse": lambda text: b"".join(reversed(blocks(text))),
}


def check_accepted(spawn, directory, make_files):
    """Through an intermediate, from the second of two roots."""
    other, root = pki.Holder(), pki.Holder()
    branch = root.issue(is_authority=True)
    for kind in ("scheduler", "admin"):
        names = (f"muster://{kind}/x", "127.0.0.1")
        pki.publish(directory / kind, make_files(branch, names, (other, root)))
    cluster = Cluster(spawn, directory)
    assert run(MUSTER, "status", "--json", *cluster.flags("admin")).stderr == ""


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_of_pem(spawn, tmp_path, spelling):
    def make_files(issuer, names, trusted):
        files = issuer.issue(*names).files(*trusted)
        return {name: SPELLINGS[spelling](text) for name, text in files.items()}

    check_accepted(spawn, tmp_path, make_files)


@pytest.mark.parametrize("kind", ["rsa", "p256", "p384"])
@pytest.mark.parametrize("key_format", [PrivateFormat.TraditionalOpenSSL, PrivateFormat.PKCS8])
def test_any_format_of_key(spawn, tmp_path, kind, key_format):
    curve = ec.SECP256R1() if kind == "p256" else ec.SECP384R1()
    key = rsa.generate_private_key(65537, 2048) if kind == "rsa" else ec.generate_private_key(curve)

    def make_files(issuer, names, trusted):
        files = issuer.issue(*names, key=key).files(*trusted, key_format=key_format)
        both = (EC_PARAMETERS if kind == "p256" else b"") + files["tls.key"] + files["tls.crt"]
        return files | {"tls.key": both, "tls.crt": both}

    check_accepted(spawn, tmp_path, make_files)


FLAWS = {
    "expired on": lambda _: {"life": (-9 * pki.DAY, -pki.DAY)},
    "is not valid until": lambda _: {"life": (pki.DAY, 9 * pki.DAY)},
    "has the wrong usage": lambda serves: {"usage": [pki.CLIENT if serves else pki.SERVER]},
}


@pytest.mark.parametrize("words", FLAWS)
def test_an_unfit_certificate_is_named_to_its_holder_and_in_the_log(spawn, tmp_path, words):
    authority = pki.Holder()
    unfit = pki.publish(tmp_path / "unfit", authority.scheduler(**FLAWS[words](True)).files())
    assert f"tls.crt {words}" in run(MUSTERD, "scheduler", "--tls-dir", unfit, status=1).stderr

    pki.publish(tmp_path / "scheduler", authority.scheduler().files())
    pki.publish(unfit, authority.issue("muster://admin/x", **FLAWS[words](False)).files())
    cluster = Cluster(spawn, tmp_path)
    assert f"tls.crt {words}" in run(MUSTER, "status", *cluster.flags("unfit"), status=1).stderr
    assert words in cluster.scripted_rank("join", tls_dir=unfit, workers=1).answer()["message"]

    context = wire.client_context(unfit)
    with pytest.raises(ssl.SSLError, match="ALERT"):
        context.wrap_socket(wire.dial(cluster.address), server_hostname="127.0.0.1").recv(1)
    until(lambda: f"its certificate (muster://admin/x) {words}" in cluster.process.logged())


@pytest.mark.parametrize("words", FLAWS)
def test_an_unfit_certificate_of_a_server_is_named_to_its_caller(spawn, tmp_path, words):
    authority = pki.Holder()
    unfit = pki.publish(tmp_path / "unfit", authority.scheduler(**FLAWS[words](True)).files())
    admin = pki.publish(tmp_path / "admin", authority.issue("muster://admin/x").files())
    flags = ["-cert", unfit / "tls.crt", "-key", unfit / "tls.key", "-alpn", "h2"]
    server = spawn("openssl", "s_server", "-accept", "127.0.0.1:0", *flags)
    while not (line := server.line()).startswith("ACCEPT"):
        pass
    errors = run(
        MUSTER, "status", "--scheduler", line.split()[1], "--tls-dir", admin, status=1
    ).stderr
    assert f"its certificate (muster://scheduler/s) {words}" in errors


def test_an_expired_intermediate_or_authority_is_named(spawn, tmp_path):
    root = pki.Holder()
    past = (-9 * pki.DAY, -pki.DAY)
    pki.publish(tmp_path / "scheduler", root.scheduler().files())
    cluster = Cluster(spawn, tmp_path)
    branch = root.issue(is_authority=True, life=past, subject={"CN": "branch"})
    pki.publish(tmp_path / "admin", branch.issue("muster://admin/x").files())
    errors = run(MUSTER, "status", *cluster.flags("admin"), status=1).stderr
    assert "has an issuer that expired" in errors
    run(*cluster.curl_command("Admin/ListJobs", "admin", *CURL_JSON, ""), status=None)
    until(lambda: "authority's certificate (CN=branch) expired on" in cluster.process.logged())
    pki.publish(tmp_path / "admin", root.issue("muster://admin/x").files(pki.Holder(life=past)))
    assert "ca.crt expired on" in run(MUSTER, "status", *cluster.flags("admin"), status=1).stderr
