"""Certificates that change, end or are revoked under running jobs."""

import shutil
import signal

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from harness import (
    EVICTED,
    MUSTER,
    MUSTERD,
    PEER_LOST,
    Cluster,
    check_failure,
    pki,
    run,
    schema,
    succeed,
    until,
)

OPS = ["--ops-listen", "127.0.0.1:0"]
CALLER_EXPIRY = "muster_caller_expiry_timestamp_seconds"


def start(spawn, directory, authority, **lives):
    for kind in ("admin", "node", "scheduler"):
        life = lives.get(kind, (-pki.DAY, 400 * pki.DAY))
        holder = authority.issue(f"muster://{kind}/{kind}", "127.0.0.1", life=life)
        pki.publish(directory / kind, holder.files())
    return Cluster(spawn, directory, flags=OPS)


@pytest.mark.lengthy
def test_leaves_and_then_the_authority_change_under_load(spawn, tmp_path):
    old, new = pki.Holder(), pki.Holder()
    cluster = start(spawn, tmp_path, old)
    ranks = cluster.world(2, node_timeout="10s")
    waiter = cluster.scripted_rank("join", "do get late timeout=900000", job="other", workers=1)
    assert waiter.answer()["status"] == "OK"

    def work():
        succeed(ranks, "form", "allreduce count=99", "do add n")
        return cluster.process.logged()

    def callers():
        return set(
            run("ss", "-tnH", "state", "established", "dst", cluster.address).stdout.split()[2::4]
        )

    def swap(issuer, *trusted):
        reloads, earlier = work().count("reloaded"), callers()
        for kind in ("admin", "node", "scheduler"):
            holder = issuer.issue(f"muster://{kind}/{kind}", "127.0.0.1")
            pki.publish(tmp_path / kind, holder.files(*trusted))
        until(lambda: work().count("reloaded") > reloads and len(callers() - earlier) >= 3)

    swap(old, old, new)
    swap(new, old, new)
    swap(new, new)
    assert "is from a CA that has left ca.crt" in work()
    cluster.call("KeyValue/SetValue", {"job": "other", "key": "late", "value": "MQ=="}, "admin")
    assert waiter.answer()["status"] == "OK"
    assert (cluster.job()["epoch"], cluster.node_states()) == (
        "1",
        {"n0": "ACTIVE", "n1": "ACTIVE"},
    )
    outdated = pki.publish(tmp_path / "outdated", old.issue("muster://admin/a").files(new))
    errors = run(MUSTER, "status", *cluster.flags(outdated), status=1).stderr
    assert "whose CA is not in its ca.crt" in errors


def test_a_broken_set_keeps_the_old_one(spawn, tmp_path):
    authority = pki.Holder()
    cluster = start(spawn, tmp_path, authority)
    good = authority.scheduler().files()
    namesake = pki.Holder(subject={"CN": authority.certificate.subject.rfc4514_string()[3:]})
    for flaw, words in (
        ({"tls.crt": good["tls.crt"][:300]}, "is damaged"),
        ({"tls.key": authority.scheduler().files()["tls.key"]}, "does not match"),
        ({"ca.crt": b""}, "holds no PEM certificate"),
        (authority.scheduler(life=(-99, -9)).files(), "expired on"),
        (authority.issue("muster://node/n").files(), "kind scheduler"),
        ({"ca.crl": b"junk"}, "holds no revocation list"),
        ({"ca.crl": namesake.revocation_list()}, "not signed by the authority"),
    ):
        with cluster.reloading("not reloaded, .*" + words):
            pki.publish(tmp_path / "scheduler", good | flaw)
        assert cluster.admin("ListJobs")["jobs"] == []
        assert cluster.metrics()["muster_reload_failed"] == 1
    with cluster.reloading():
        pki.publish(tmp_path / "scheduler", good)
    assert cluster.metrics()["muster_reload_failed"] == 0


@pytest.mark.parametrize("broken", ["policy.json", "certs/scheduler/tls.key"])
def test_a_broken_file_holds_up_no_revocation(spawn, certs, tmp_path, broken):
    own = shutil.copytree(certs, tmp_path / "certs")
    for name in ("a", "b", "c"):
        run(MUSTER, "certs", "issue", own, name, "--kind", "admin")
    (tmp_path / "policy.json").write_text('{"rules": [{"uri": "muster://*/c", "kind": "none"}]}')
    cluster = Cluster(spawn, own, flags=[*OPS, "--policy", tmp_path / "policy.json"])
    [rank] = cluster.world(1)
    good = (tmp_path / broken).read_bytes()
    with cluster.reloading("not reloaded"):
        (tmp_path / broken).write_text("{")

    for name in ("a", "b"):
        with cluster.reloading("(?s)info: reloaded.*not reloaded"):
            run(MUSTER, "certs", "revoke", own, name)
        (own / name / "ca.crl").unlink()
        assert "as revoked" in run(MUSTER, "status", *cluster.flags(name), status=1).stderr
    assert "shuts out" in run(MUSTER, "status", *cluster.flags("c"), status=1).stderr
    assert cluster.metrics()["muster_reload_failed"] == 1
    assert cluster.job()["state"] == "JOB_STATE_READY"
    succeed([rank], "do add n", "finish")

    with cluster.reloading():
        (tmp_path / broken).write_bytes(good)
    until(lambda: cluster.metrics()["muster_reload_failed"] == 0)


def test_sighup_reloads_and_harms_no_daemon(cluster, spawn, certs):
    with cluster.reloading():
        pass
    insecure = Cluster(spawn, certs, insecure=True)
    insecure.process.send_signal(signal.SIGHUP)
    assert insecure.stop(signal.SIGTERM) == 0


def test_a_node_keeps_its_old_certificate_while_the_new_is_refused(spawn, tmp_path):
    authority = pki.Holder()
    cluster = start(spawn, tmp_path, authority)
    ranks = cluster.world(1)
    pki.publish(tmp_path / "node", pki.Holder().issue("muster://node/node").files(authority))
    until(lambda: "a CA that is not in our ca.crt" in cluster.process.logged())
    succeed(ranks, "form")


def test_a_node_leaves_a_scheduler_whose_certificate_is_revoked(spawn, tmp_path):
    authority = pki.Holder()
    cluster = start(spawn, tmp_path, authority)
    scheduler = authority.scheduler()
    with cluster.reloading():
        pki.publish(tmp_path / "scheduler", scheduler.files())
    (rank,) = cluster.world(1)
    (tmp_path / "node/ca.crl").write_bytes(authority.revocation_list(scheduler))
    until(lambda: "it refused our certificate as revoked" in cluster.process.logged())
    assert "(muster://scheduler/s) was revoked" in rank.ask("form")["message"]


@pytest.fixture
def own(certs, tmp_path):
    return shutil.copytree(certs, tmp_path / "certs")


def test_a_revoked_identity_is_disconnected_and_its_nodes_are_evicted(spawn, own):
    run(MUSTER, "certs", "issue", own, "stolen", "--kind", "node")
    run(MUSTER, "certs", "issue", own, "boss", "--kind", "admin")
    cluster = Cluster(spawn, own)
    settings = {"workers": 2, "on_failure": "wait"}
    kept = cluster.scripted_rank(node_id="a", **settings)
    doomed = cluster.scripted_rank(node_id="b", tls_dir=own / "stolen", **settings)
    succeed([kept, doomed], "join", "form", "barrier")
    request = {"job": "job", "nodeId": "spare"}
    lease = cluster.call("Scheduler/Register", request, "stolen")["lease"]
    shutil.copytree(own / "stolen", own.parent / "loot")
    run(MUSTER, "certs", "renew", own, "stolen")

    with schema.channel(cluster.address, own / "boss") as channel:
        stream = schema.call(channel, "grpc.health.v1.Health/Watch")
        next(stream)
        kept.tell("barrier")
        for name in ("stolen", "boss"):
            run(MUSTER, "certs", "revoke", own, name)
        assert "muster://admin/boss was revoked" in stream.details()
    check_failure(kept.answer(), "ABORTED", PEER_LOST, "certificate was revoked", blamed=1)
    # The other's half of the first barrier is there already, so that one may pass.
    doomed.ask("barrier")
    check_failure(doomed.ask("barrier"), "ABORTED", EVICTED, "certificate was revoked")
    assert cluster.node_states() == {"a": "ACTIVE", "b": "LOST", "spare": "LOST"}
    for directory in (own / "stolen", own.parent / "loot"):
        result = cluster.scripted_rank("join", tls_dir=directory).answer()
        check_failure(result, "UNAUTHENTICATED", 0, "refused our certificate as revoked")
    assert "its certificate (muster://node/stolen) was revoked" in cluster.process.logged()

    assert "another key" in run(MUSTER, "certs", "renew", own, "stolen", status=1).stderr
    run(MUSTER, "certs", "renew", own, "stolen", "--new-key")
    cluster.call("Scheduler/Heartbeat", {"lease": lease}, "stolen", 409)
    succeed([cluster.scripted_rank(node_id="b", tls_dir=own / "stolen", **settings)], "join")


def test_revoking_a_superseded_key_spares_nodes_that_moved_on(spawn, own, tmp_path):
    cluster = Cluster(spawn, own, "127.0.0.3:0", state=tmp_path / "state.db")
    leases = cluster.control_nodes("job", "ab", onFailure="FAILURE_POLICY_SHRINK")
    run(MUSTER, "certs", "renew", own, "node", "--new-key")
    cluster.call("Scheduler/Heartbeat", {"lease": leases[0]})
    cluster.stop()
    assert "1 more" in run(MUSTER, "certs", "revoke", own, "node", "--superseded").stdout
    cluster.start()
    assert cluster.node_states() == {"a": "ACTIVE", "b": "LOST"}


@pytest.mark.parametrize("encoding", [Encoding.PEM, Encoding.DER])
def test_another_authoritys_overdue_list_counts_for_a_whole_chain(spawn, tmp_path, encoding):
    root = pki.Holder()
    cluster = start(spawn, tmp_path, root)
    branch = root.issue(is_authority=True)
    pki.publish(tmp_path / "leaf", branch.issue("muster://admin/leaf").files())
    run(MUSTER, "status", *cluster.flags("leaf"))
    node = pki.publish(tmp_path / "twig", branch.issue("muster://node/twig").files())
    rank = cluster.scripted_rank(workers=1, tls_dir=node)
    succeed([rank], "join")
    with cluster.reloading():
        (tmp_path / "scheduler/ca.crl").write_bytes(root.revocation_list(branch, encoding=encoding))
    assert "as revoked" in run(MUSTER, "status", *cluster.flags("leaf"), status=1).stderr
    assert "certificate was revoked" in cluster.job()["firstCause"]["message"]
    assert "its authority's certificate" in cluster.process.logged()


def test_a_revoked_key_is_never_signed_again(own, tmp_path):
    def certs(*words, status=0):
        return run(MUSTER, "certs", *words, status=status).stderr

    for name in ("old", "new"):
        certs("request", tmp_path, name)
    old, new = (["--csr", tmp_path / name / "tls.csr"] for name in ("old", "new"))
    certs("issue", own, "leaky", "--kind", "node", *old)
    certs("revoke", own, "leaky")
    certs("renew", own, "leaky", *new)
    assert "was revoked" in certs("renew", own, "leaky", *old, status=1)
    assert "was revoked" in certs("issue", own, "rob", "--kind", "node", *old, status=1)
    certs("renew", own, "leaky")
    certs("revoke", own, "leaky", "--superseded")
    certs("renew", own, "leaky")


@pytest.mark.lengthy
def test_a_renewed_node_leaves_its_old_connection(spawn, tmp_path):
    authority = pki.Holder()
    cluster = start(spawn, tmp_path, authority, node=(-pki.DAY, 2 * pki.DAY))
    ranks = cluster.world(2)
    pki.publish(tmp_path / "node", authority.issue("muster://node/node").files())
    until(lambda: cluster.metrics()[CALLER_EXPIRY] > pki.moment(300 * pki.DAY).timestamp())
    assert "PROBE" not in str(cluster.admin("ListEvents", job="job"))
    cluster.admin("AbortJob", job="job")
    for rank in ranks:
        rank.await_event("JOB_FAILED")


def test_an_intermediates_end_counts_unless_it_is_not_needed(spawn, tmp_path):
    root = pki.Holder()
    ended = root.issue(is_authority=True, life=(-99, -9))
    directory = pki.publish(tmp_path / "ended", ended.scheduler().files())
    assert (
        "has an issuer that expired"
        in run(MUSTERD, "scheduler", "--tls-dir", directory, status=1).stderr
    )
    assert "has an issuer that expired" in run(MUSTER, "certs", "show", directory, status=1).stdout

    cluster = start(spawn, tmp_path, root)
    ending = root.issue(is_authority=True, life=(-90 * pki.DAY, 3 * pki.DAY))
    files = ending.scheduler().files()
    pki.publish(tmp_path / "admin", ending.issue("muster://admin/admin").files())
    with cluster.reloading("warning: .* has an issuer that expires on .*, in 3 days"):
        pki.publish(tmp_path / "scheduler", files | {"tls.crt": files["tls.crt"] + ended.pem})
    assert cluster.admin("ListJobs")["jobs"] == []


def test_every_side_warns_before_expiry(spawn, tmp_path):
    ending = (-90 * pki.DAY, 3 * pki.DAY)
    cluster = start(spawn, tmp_path, pki.Holder(), scheduler=ending, node=ending)
    command = [MUSTER, "run", "-n", 1, "--job", "job", *cluster.flags("node"), "true"]
    assert "in 3 days; renew it" in run(*command).stderr
    assert run(MUSTER, "status", *cluster.flags("admin")).stderr == ""
    cluster.world(1)
    log = cluster.process.logged()
    assert f"warning: the certificate in {tmp_path}/scheduler expires on" in log
    assert "warning: the certificate of muster://node/node, at 127.0.0.1:" in log
    metrics = cluster.metrics()
    soon = pytest.approx(pki.moment(ending[1]).timestamp(), abs=600)
    assert metrics['muster_certificate_expiry_timestamp_seconds{certificate="own"}'] == soon
    assert metrics[CALLER_EXPIRY] == soon


@pytest.mark.lengthy
def test_a_connection_ends_with_its_certificate(spawn, tmp_path):
    authority = pki.Holder()
    cluster = start(spawn, tmp_path, authority)
    brief = pki.publish(
        tmp_path / "brief", authority.issue("muster://client/c", life=(-9, 6)).files()
    )
    with schema.channel(cluster.address, brief) as channel:
        stream = schema.call(channel, "grpc.health.v1.Health/Watch")
        next(stream)
        assert "the certificate of muster://client/c expired on" in stream.details()
