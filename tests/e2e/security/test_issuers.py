"""Whom a root in ca.crt vouches for, with the files that cert-manager writes."""

import shutil

import pytest
from harness import CURL_JSON, MUSTER, MUSTERD, Cluster, pki, run, schema, succeed

OURS = {"CN": "muster"}


class Site:
    """A scheduler whose certificate is from an intermediate, and whose ca.crt has the root."""

    def __init__(self, spawn, directory):
        self.directory = directory
        self.root = pki.Holder(subject={"CN": "root"})
        self.ours = self.root.issue(is_authority=True, subject=OURS)
        self.sibling = self.root.issue(is_authority=True, subject={"CN": "web"})
        self.files = self.ours.scheduler().files()
        pki.publish(directory / "scheduler", self.files)
        self.cluster = Cluster(spawn, directory)

    def trust(self, *pems):
        with self.cluster.reloading():
            pki.publish(self.directory / "scheduler", self.files | {"ca.crt": b"".join(pems)})

    def enrol(self, issuer, kind="admin"):
        """It trusts the scheduler, whatever its own issuer."""
        holder = issuer.issue(f"muster://{kind}/{kind}")
        return pki.publish(self.directory / kind, holder.files(self.root, self.ours))

    def admits(self, issuer):
        self.enrol(issuer)
        result = run(MUSTER, "status", *self.cluster.flags("admin"), status=None)
        assert result.returncode == 0 or "refused our certificate" in result.stderr, result.stderr
        return result.returncode == 0


@pytest.fixture
def site(spawn, tmp_path):
    return Site(spawn, tmp_path)


def test_the_root_vouches_only_for_our_own_issuer(site):
    false_root = site.sibling.issue(is_authority=True, subject={"CN": "root"})
    impostors = [
        site.sibling,
        site.root,
        site.sibling.issue(is_authority=True, subject=OURS),
        false_root.issue(is_authority=True, subject=OURS),
    ]
    for listed in ([site.root], [site.ours, site.root], [site.ours]):
        site.trust(*(authority.pem for authority in listed))
        assert site.admits(site.ours)
        assert site.admits(site.ours.issue(is_authority=True))
        assert not any(site.admits(impostor) for impostor in impostors[:2])
    site.trust(site.root.pem)
    for impostor in impostors[2:]:
        holder = impostor.issue("muster://admin/admin")
        pki.publish(site.directory / "admin", holder.files())
        flags = site.cluster.curl_command("Admin/ListJobs", "admin", *CURL_JSON, "{}")
        assert "unknown ca" in run(*flags, status=None).stderr
    assert 'issued by "CN=web", which is not our own issuer' in site.cluster.process.logged()


def test_a_node_refuses_a_scheduler_from_a_sibling(site, spawn):
    other = site.directory / "other"
    pki.publish(other / "scheduler", site.sibling.scheduler().files(site.root, site.ours))
    pki.publish(other / "node", site.ours.issue("muster://node/n").files())
    result = Cluster(spawn, other).scripted_rank("join", workers=1).answer()
    assert result["status"] == "UNAUTHENTICATED"
    assert "which is not our own issuer" in result["message"]


def test_an_intermediate_that_was_renewed_with_a_new_key_splits_nothing(site):
    ranks = []
    for name, issuer in enumerate([site.ours, site.root.issue(is_authority=True, subject=OURS)]):
        files = issuer.issue("muster://node/node").files()
        directory = pki.publish(site.directory / str(name), files)
        ranks.append(site.cluster.scripted_rank(workers=2, tls_dir=directory))
    succeed(ranks, "join", "form", "allreduce count=9")


def test_an_intermediate_without_a_name_is_known_by_its_key(site):
    site.ours, other = (site.root.issue(is_authority=True, subject={}) for _ in range(2))
    site.files = site.ours.scheduler().files()
    site.trust(site.root.pem)
    pki.publish(site.directory / "admin", other.issue("muster://admin/admin").files())
    flags = site.cluster.curl_command("Admin/ListJobs", "admin", *CURL_JSON, "{}")
    assert run(*flags, status=None).returncode != 0


def test_other_authorities_are_trusted_when_they_are_listed(site):
    unrelated = pki.Holder()
    site.trust(site.root.pem, site.sibling.pem, unrelated.pem)
    assert site.admits(unrelated.issue(is_authority=True))
    assert not site.admits(site.root)
    assert site.admits(site.sibling)
    with schema.channel(site.cluster.address, site.directory / "admin") as channel:
        stream = schema.call(channel, "grpc.health.v1.Health/Watch")
        next(stream)
        site.trust(site.root.pem)
        assert "has left ca.crt" in stream.details()

    marking = ["openssl", "x509", "-addtrust", "anyExtendedKeyUsage"]
    site.trust(run(*marking, input=site.root.pem.decode()).stdout.encode())
    assert site.admits(site.sibling)
    assert site.admits(site.root)


def test_a_chain_has_a_limit(tmp_path):
    issuer = pki.Holder()
    for _ in range(10):
        issuer = issuer.issue(is_authority=True)
    directory = pki.publish(tmp_path / "scheduler", issuer.scheduler().files())
    errors = run(MUSTERD, "scheduler", "--tls-dir", directory, status=1).stderr
    assert "limit of 10 authorities" in errors


def test_a_list_that_is_lost_or_old_lets_nobody_back_in(spawn, certs, tmp_path):
    own = shutil.copytree(certs, tmp_path / "certs")
    listed = own / "scheduler/ca.crl"
    run(MUSTER, "certs", "revoke", own, "node")
    older = listed.read_bytes()
    cluster = Cluster(spawn, own, "127.0.0.3:0", state=tmp_path / "state.db")
    with cluster.reloading():
        run(MUSTER, "certs", "revoke", own, "admin")
    (own / "admin/ca.crl").unlink()
    for damage in (lambda: listed.write_bytes(older), listed.unlink):
        with cluster.reloading("stays revoked"):
            damage()
        for _ in ("reloaded", "restarted"):
            assert "as revoked" in run(MUSTER, "status", *cluster.flags("admin"), status=1).stderr
            cluster.restart()


def test_an_authoritys_newer_list_ends_a_hold(site):
    admin = site.ours.issue("muster://admin/admin")
    pki.publish(site.directory / "admin", admin.files())
    for days, held in ((9, [admin]), (8, [])):
        with site.cluster.reloading():
            contents = site.ours.revocation_list(*held, age=days * pki.DAY)
            (site.directory / "scheduler/ca.crl").write_bytes(contents)
        run(MUSTER, "status", *site.cluster.flags("admin"), status=len(held))
