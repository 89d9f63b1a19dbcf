"""A rule matches a name however either is spelled, and a rule that could match none is refused."""

import json
import re

import pytest
from cryptography import x509
from cryptography.x509.name import _ASN1Type
from cryptography.x509.oid import NameOID
from harness import MUSTER, pki, run

ANYONE = [{field: "*", "kind": "admin"} for field in ("dns", "uri", "subject")]
CN, OU, DC = NameOID.COMMON_NAME, NameOID.ORGANIZATIONAL_UNIT_NAME, NameOID.DOMAIN_COMPONENT
AUTHORITY = pki.Holder()


@pytest.fixture
def show(tmp_path):
    """Runs `muster certs show` on a certificate, under a policy."""

    def command(holder, *rules, status=0):
        (tmp_path / "tls.crt").write_bytes(holder.pem)
        (tmp_path / "policy.json").write_text(json.dumps({"rules": rules}))
        flags = [tmp_path / "tls.crt", "--policy", tmp_path / "policy.json"]
        return run(MUSTER, "certs", "show", *flags, status=status)

    return command


def matches(show, holder, field, pattern):
    return "rule 1 shuts out" in show(holder, {field: pattern, "kind": "none"}, *ANYONE).stdout


def named(*attributes):
    return AUTHORITY.issue(subject=x509.Name([x509.NameAttribute(*each) for each in attributes]))


def joined(*groups):
    """Each group is a list of the attributes that a plus sign joins."""
    parts = ([x509.NameAttribute(*each) for each in group] for group in groups)
    return AUTHORITY.issue(subject=x509.Name(map(x509.RelativeDistinguishedName, parts)))


SUBJECTS = {
    "accents": named((NameOID.ORGANIZATION_NAME, "Example"), (CN, "José Müller 李 😀")),
    "string types": named((OU, "Ørsted", _ASN1Type.BMPString), (CN, "a", _ASN1Type.IA5String)),
    "punctuation": named((OU, 'Acme, Inc. <"a+b"; c\\d>'), (CN, "#1 = *.example ")),
    "unknown type": named((x509.ObjectIdentifier("1.2.3.4"), "é"), (NameOID.USER_ID, "u")),
    "address": named((NameOID.EMAIL_ADDRESS, "a+b@example.org"), (CN, "a/b")),
    "escaped last space": named((OU, "a "), (CN, "b")),
    "long once escaped": named((OU, "機械学習" * 5), (OU, "研究開発" * 5), (CN, "Константин" * 3)),
    "joined": joined([(DC, "d")], [(DC, "c")], [(CN, "a"), (OU, "b")]),
}


@pytest.mark.parametrize("sort", SUBJECTS)
def test_a_subject_matches_as_it_is_printed(show, sort):
    holder = SUBJECTS[sort]
    printed = [re.search("^subject +(.*)", show(holder).stdout, re.MULTILINE)[1]]
    printed.append(holder.certificate.subject.rfc4514_string())
    for options in ("oneline", "oneline,-esc_msb", "RFC2253,lname", "RFC2253,oid,dump_all"):
        command = ["openssl", "x509", "-noout", "-subject", "-nameopt", options]
        printed.append(run(*command, input=holder.pem.decode()).stdout.rstrip("\n"))
    for text in printed:
        assert matches(show, holder, "subject", text), text
        assert not matches(show, named((CN, "other"), (OU, "other")), "subject", text), text


def test_a_subject_that_is_printed_in_part_is_no_pattern(show):
    holder = named(*[(OU, "é" * 30)] * 20)
    printed = re.search("^subject +(.*)", show(holder).stdout, re.MULTILINE)[1]
    assert printed.endswith(",...")
    show(holder, {"subject": printed, "kind": "none"}, status=1)
    too_long = {"subject": "CN=" + "a" * 4094, "kind": "none"}
    assert "limit is 4096" in show(holder, too_long, status=1).stderr


def test_other_spellings_of_a_subject(show):
    holder = named((OU, "ab"), (OU, "c"), (NameOID.EMAIL_ADDRESS, "j@x"), (CN, "José  Straße"))
    for name, is_same in {
        "jose\u0301 STRASSE": True,
        "Jos\\U00E9\u00a0Stra\u00adße": True,
        '"JOS\\c3\\89 *"': True,
        "Jose Straße": False,
        "Jose*": False,
        "José \\*": False,
    }.items():
        pattern = f"ou=*; OID.2.5.4.11=a*, E=J@X, commonname={name}"
        assert matches(show, holder, "subject", pattern) == is_same, name
    slashes = "/OU=ab/OU=c/emailAddress=j@x/CN=Jos\\xC3\\xA9  Stra\\xC3\\x9Fe"
    assert matches(show, holder, "subject", slashes)
    granted = show(holder, {"subject": slashes, "kind": "client"}, *ANYONE).stdout
    assert "muster://client/subject:CN=Jos" in granted
    assert not matches(show, named((CN, "a\0b")), "subject", "CN=a")
    assert matches(show, named(*[(OU, "é" * 30)] * 20), "subject", "*")


@pytest.mark.parametrize(
    ("field", "name", "same", "different"),
    [
        ("dns", "A.example", ["a.EXAMPLE.", "DNS:a.example", '"a.example"'], ["a.example.org"]),
        ("dns", "a.example.", ["a.example", "*.example"], ["*.a.example"]),
        ("dns", "192.0.2.1", ["IP Address:192.0.2.1", "::ffff:c000:201"], ["192.0.2.10", "*"]),
        ("dns", "2001:db8::a", ["2001:DB8:0:0:0:0:0:A", "[2001:db8::a]"], ["2001:db8::b"]),
        (
            "uri",
            "SPIFFE://Example.org/ns/%61/jos%C3%A9",
            ["spiffe://example.ORG/ns/a/jose\u0301", "URI:spiffe://example.org/ns/a/jos%c3%a9"],
            ["spiffe://example.org/ns/A/josé", "spiffe://example.org/ns%2Fa/josé"],
        ),
        ("uri", "https://a.example:443/b", ["https://a.example/b"], ["https://a.example:44/b"]),
        (
            "uri",
            "MUSTER://Admin/a%40b?job=%6A",
            ["muster://admin/a@b", "muster://admin/a%40b?job=j", "muster://*"],
            ["muster://admin/a@b?job=k", "muster://node/a@b", "muster://admin/%2A"],
        ),
    ],
)
def test_other_spellings_of_hosts_and_uris(show, field, name, same, different):
    holder = AUTHORITY.issue(name)
    for pattern in same + different:
        assert matches(show, holder, field, pattern) == (pattern in same), pattern


def test_a_rule_that_could_match_nothing_is_refused(show):
    for field, pattern, words in [
        ("dns", "bücher.example", "xn--"),
        ("dns", "a.example:7470", "without a port"),
        ("dns", "a.example, b.example", "one DNS name"),
        ("dns", ".example", "one DNS name"),
        ("dns", "192.0.2.*", "must be whole"),
        ("dns", "AB:CD:EF:01", "one DNS name"),
        ("uri", "a.example", "a whole URI"),
        ("uri", "spiffe://a/b, spiffe://a/c", "a rule of its own"),
        ("uri", "muster://alice", "muster://KIND/NAME"),
        ("uri", "muster://admins/alice", "muster://KIND/NAME"),
        ("uri", "muster://admin/alice?jobs=a", "muster://KIND/NAME"),
        ("uri", "muster://node/dns:a.example", "a rule gave that identity"),
        ("subject", "CN=Jos\\E9", "not UTF-8"),
        ("subject", "CN=EXAMPLE\\joe", "no escape"),
        ("subject", "CN=", "no value"),
        ("subject", 'CN="a', "quotes"),
        ("subject", "CN=a/O=b", "if that is another attribute"),
        ("subject", "/CN=a, O=b", "if that is another attribute"),
        ("subject", "serial=0A1B", "no type of attribute"),
        ("subject", "OU=a," * 33, "limit of 32 attributes"),
        ("serial", "0A1B", "unknown field"),
    ]:
        errors = show(AUTHORITY, {field: pattern, "kind": "none"}, status=1).stderr
        assert words in errors, pattern


@pytest.mark.parametrize(
    ("field", "wide", "narrow"),
    [("dns", "*.b", "A.b"), ("uri", "s://a/*", "s://a/b/*"), ("subject", "CN=*", "/CN=a")],
)
def test_a_none_below_the_rule_that_lets_its_name_in_is_refused(show, field, wide, narrow):
    grant, denial = {field: wide, "kind": "admin"}, {field: narrow, "kind": "none"}
    assert "rule 2: rule 1 lets that name in" in show(AUTHORITY, grant, denial, status=1).stderr
    show(AUTHORITY, denial, grant, {field: "*", "kind": "none"})
