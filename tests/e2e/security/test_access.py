"""Who may call what."""

import json
import re

import grpc
import pytest
from harness import (
    EVICTED,
    MUSTER,
    MUSTERD,
    ROOT,
    SCRIPTED_RANK,
    WAIT_LIMIT_S,
    Cluster,
    check_failure,
    pki,
    run,
    schema,
    succeed,
    until,
)

KINDS = ["scheduler", "server", "admin", "node", "client"]
SERVED = schema.served_by("scheduler")


def allowed_kinds(name):
    if name.startswith("grpc."):
        return set(KINDS)
    if "Admin/" in name:
        return {"admin"}
    return {"node", "server"} | (
        {"admin"} if re.search("KeyValue/|/ListNodes|/Describe", name) else set()
    )


def code_of(channel, name, request):
    kind = schema.methods()[name][1]
    try:
        answer = schema.call(channel, name, iter([request]) if kind[0] == "s" else request)
        if kind.endswith("stream"):
            next(answer)
            answer.cancel()
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


@pytest.fixture
def authority():
    return pki.Holder()


@pytest.fixture
def site(spawn, authority, tmp_path):
    """A scheduler under another authority, with a policy that starts empty."""
    pki.publish(tmp_path / "scheduler", authority.scheduler().files())
    for kind in ("admin", "node"):
        pki.publish(tmp_path / kind, authority.issue(f"muster://{kind}/{kind}").files())
    (tmp_path / "policy.json").write_text('{"rules": []}')
    cluster = Cluster(spawn, tmp_path, flags=["--policy", tmp_path / "policy.json"])

    def enrol(*names, **options):
        holder = authority.issue(*names, **options)
        return pki.publish(tmp_path / f"{holder.certificate.serial_number:x}", holder.files())

    def set_rules(*rules):
        with cluster.reloading():
            (tmp_path / "policy.json").write_text(json.dumps({"rules": rules}))

    cluster.enrol, cluster.set_rules = enrol, set_rules
    return cluster


@pytest.mark.parametrize("kind", [*KINDS, "stranger"])
def test_every_method_against_every_kind(site, kind):
    directory = site.enrol(f"muster://{kind}/x" if kind in KINDS else "x.example")
    admitted = set()
    for name in SERVED:
        with schema.channel(site.address, directory) as channel:
            code = code_of(channel, name, {})
        assert code in ("OK", "INVALID_ARGUMENT", "PERMISSION_DENIED"), name
        admitted |= set() if code == "PERMISSION_DENIED" else {name}
    assert admitted == {name for name in SERVED if kind in allowed_kinds(name)}


def test_the_reference_has_every_method_with_its_kinds():
    page = (ROOT / "docs/rpc.md").read_text()
    for name in SERVED:
        service, method = name.split("/")
        section = page.partition(f"`{service}`")[2]
        kinds = re.search(rf"^\| `{method}` \| ([a-z, ]+) \|", section, re.MULTILINE)[1]
        assert set(KINDS if kinds == "any" else kinds.split(", ")) == allowed_kinds(name), name


@pytest.mark.parametrize("kind", ["node", "server", "admin"])
def test_nobody_reaches_another_job_or_uses_anothers_lease(site, kind):
    (lease,) = site.control_nodes("theirs", "a")
    site.call("KeyValue/SetValue", {"lease": lease, "key": "k", "value": "MQ=="})
    before = site.admin("ListEvents", job="theirs")
    tried = 0
    with schema.channel(site.address, site.enrol(f"muster://{kind}/node?job=mine")) as channel:
        for name in SERVED:
            fields = schema.methods()[name][0].input_type.fields_by_name
            for request in ({"lease": lease}, {"job": "theirs"}):
                if set(request) <= set(fields):
                    tried += 1
                    assert code_of(channel, name, request) == "PERMISSION_DENIED", (name, request)
        assert kind != "admin" or not schema.call(channel, "muster.v1.Admin/ListJobs").jobs
    assert tried > 40
    assert site.admin("ListEvents", job="theirs") == before


def test_a_node_cannot_take_anothers_place_or_be_a_server(site):
    site.control_nodes("job", "a", workers=2, servers=1)
    other = site.enrol("muster://node/other")
    for request, words in (({"nodeId": "a"}, "another identity"), ({"role": 2}, "server")):
        reply = site.call("Scheduler/Register", {"job": "job"} | request, other, 403)
        assert words in reply["message"]
    assert "admin" in site.call("KeyValue/GetValue", {"job": "job"}, other, 403)["message"]


@pytest.mark.parametrize("name", ["muster://node/n", "muster://node/n?job=a&b"])
def test_a_node_cannot_pose_as_the_scheduler(site, spawn, name):
    impostor = site.enrol(name, "127.0.0.1")
    assert "kind scheduler" in run(MUSTERD, "scheduler", "--tls-dir", impostor, status=1).stderr
    flags = ["-cert", impostor / "tls.crt", "-key", impostor / "tls.key", "-alpn", "h2"]
    server = spawn("openssl", "s_server", "-accept", "127.0.0.1:0", *flags)
    while not (line := server.line()).startswith("ACCEPT"):
        pass
    result = site.scripted_rank("join", scheduler=line.split()[1], workers=1).answer()
    check_failure(result, "UNAUTHENTICATED", 0, "not of a scheduler")


def test_refusals_and_admin_actions_are_logged_and_secrets_never(site):
    leases = site.control_nodes("job", "a", onFailure="FAILURE_POLICY_WAIT")
    group = site.call("Scheduler/CompleteGroup", {"lease": leases[0]})
    thief = site.enrol("muster://node/thief")
    shown = [site.call("Scheduler/Heartbeat", {"lease": leases[0]}, thief, 403)]
    site.call("Admin/AbortJob", {"job": "job"}, thief, 403)
    site.call("KeyValue/SetValue", {"job": "job", "key": "k", "value": "c2VjcmV0"}, "admin")
    for wrong in ({"lease": leases}, {"lease": leases[0], "key": "k", "value": "a secret!"}):
        assert ", not " in site.call("KeyValue/SetValue", wrong, "node", 400)["message"]
    site.call("KeyValue/SetValue", {"job": "job", "key": "secret", "value": "eA=="}, "admin")
    site.call("KeyValue/AddValue", {"job": "job", "key": "secret", "amount": 1}, "admin", 400)
    shown += [site.admin("ScaleJob", job="job", workers=-1), site.job()]
    shown += [site.admin("EvictNode", job="job", nodeId="a"), site.admin("AbortJob", job="job")]
    shown += [site.admin(name, job="job") for name in ("ListEvents", "ListLogs", "ListRoutes")]
    log = site.process.logged()
    for line in (
        "refused muster.v1.Scheduler/Heartbeat from muster://node/thief, at 127.0.0.1:",
        "refused muster.v1.Admin/AbortJob from muster://node/thief",
        'job "job": SetValue by muster://admin/admin',
        "ScaleJob by muster://admin/admin was refused: ",
        "EvictNode of a by muster://admin/admin",
        "AbortJob by muster://admin/admin",
    ):
        assert line in log
    for secret in (leases[0], group["communicatorKey"], "secret", "c2VjcmV0"):
        assert secret not in log + json.dumps(shown)


RULES = [
    {"dns": "bad.ml.example", "kind": "none"},
    {"dns": " *.ML.example ", "kind": "node", "job": "*", "comment": "all hosts"},
    {"uri": "spiffe://example.org/ns/team-*/sa/trainer", "kind": "node", "job": "team"},
    {"uri": "spiffe://example.org/ns/ops/*", "kind": "admin"},
    {"subject": "CN = *, O = Example\\, Inc", "kind": "admin"},
    {"subject": "/O=Lab/CN=bob", "kind": "client"},
    {"uri": "muster://admin/fired", "kind": "none"},
]


@pytest.mark.lengthy
def test_a_policy_gives_rights_by_its_first_match(site, tmp_path):
    def identity(*names, **subject):
        directory = site.enrol(*names, subject=subject or {"CN": "x"})
        output = run(
            MUSTER, "certs", "show", directory, "--policy", tmp_path / "policy.json"
        ).stdout
        shown = re.search("^identity +(.*)", output, re.MULTILINE)[1]
        reply = site.call("Admin/ListJobs", {}, directory, None)
        assert "jobs" in reply if shown.startswith("muster://admin") else shown in reply["message"]
        return shown.removeprefix("muster://") if shown.startswith("muster://") else None

    site.set_rules(*RULES)
    ops = "spiffe://example.org/ns/ops/sa/"
    team = "spiffe://example.org/ns/team-a/sa/trainer"
    assert identity("other.example", "gpu-1.ml.example") == "node/dns:gpu-1.ml.example"
    for names in (["all.ml.example", "h.ml.example"], ["h.ml.example", "all.ml.example"]):
        assert identity(*names) == "node/dns:all.ml.example,h.ml.example"
    many = [f"h{index}.ml.example" for index in range(31)]
    assert len({identity(*many, "y.ml.example"), identity(*many, "z.ml.example"), None}) == 3
    assert identity(team) == f"node/uri:{team}?job=team"
    assert identity(f"{ops}a") == f"admin/uri:{ops}a"
    assert identity(f"{ops}{'x' * 200}1") != identity(f"{ops}{'x' * 200}2")
    assert identity(O="Example, Inc", CN="eve").startswith("admin/subject:CN=eve,O=Example")
    assert identity(O="Lab", CN="bob") == "client/subject:CN=bob,O=Lab"
    assert identity("muster://client/c", "gpu-1.ml.example") == "client/c"
    for names in (
        ["bad.ml.example"],
        ["muster://admin/fired"],
        ["muster://admin/fired?job=a"],
        ["muster://admin/fired", "gpu-1.ml.example"],
        [f"h{index}.ml.example" for index in range(33)],
        ["ml.example"],
        ["a.b.ml.example"],
        ["a.ml.example.evil"],
        ["spiffe://example.org/ns/team-a/x/sa/trainer"],
        ["spiffe://example.org/ns/ops"],
        ["spiffe://example.org.evil/ns/ops/a"],
        ["muster://node/a?job=b&c", "gpu-1.ml.example"],
        ["muster://node/a", "muster://admin/a"],
    ):
        assert identity(*names) is None, names
    assert identity(CN="eve, O = Example, Inc") is None
    assert identity(CN="gpu-1.ml.example") is None


def test_a_certificate_that_the_policy_confines_needs_no_job(site):
    site.set_rules(
        {"dns": "team.example", "kind": "node", "job": "team"}, {"dns": "*.example", "kind": "node"}
    )
    confined, free = site.enrol("team.example"), site.enrol("free.example")
    commands = (
        [SCRIPTED_RANK, "join", "finish"],
        [MUSTER, "run", "-n", 1, SCRIPTED_RANK, "join", "finish"],
    )
    runs = set()
    for command in commands:
        node = site.node(*command, tls_dir=confined, job=None, workers=1)
        assert node.wait(WAIT_LIMIT_S) == 0, node.logged()
        runs.add(site.await_state("FINISHED", "team")["runId"])
        node = site.node(*command, tls_dir=free, job=None, workers=1)
        assert node.wait(WAIT_LIMIT_S) != 0
        assert "the job needs a name" in node.logged() + node.stdout.read().decode()
    assert len(runs) == 2


@pytest.mark.lengthy
def test_a_node_that_the_policy_drops_is_disconnected_and_lost(site):
    site.set_rules({"dns": "*.ml.example", "kind": "node"})
    settings = {"workers": 2, "on_failure": "shrink"}
    kept, dropped = (
        site.scripted_rank(node_id=name, tls_dir=site.enrol(f"{name}.ml.example"), **settings)
        for name in "ab"
    )
    succeed([kept, dropped], "join", "form", "allreduce count=9")
    site.set_rules({"dns": "a.ml.example", "kind": "node"})
    site.await_state("READY", epoch=2)
    assert site.node_states() == {"a": "ACTIVE", "b": "LOST"}
    assert "under the new policy, muster://node/dns:b.ml.example is" in site.process.logged()


@pytest.mark.lengthy
def test_a_node_whose_renewal_changes_its_identity_is_told_so(site):
    site.set_rules({"dns": "*.ml.example", "kind": "node"})
    directory = site.enrol("a.ml.example")
    rank = site.scripted_rank(workers=1, tls_dir=directory, node_timeout="3s")
    succeed([rank], "join", "form")
    renewed = site.enrol("b.ml.example")
    pki.publish(
        directory,
        {name: (renewed / name).read_bytes() for name in ("tls.crt", "tls.key", "ca.crt")},
    )
    until(lambda: rank.ask("barrier")["status"] != "OK")
    result = rank.ask("barrier")
    check_failure(result, "ABORTED", EVICTED, "lease was not given to muster://node/dns:b.ml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"rules": [\n{"dns": "a", "kind": "node"},]}', "line 2"),
        ("[]", 'expected {"rules"'),
        ('{"rule": []}', 'unknown field "rule"'),
        ('{"version": 2, "rules": []}', '"version": 1'),
        ('{"rules": [{"dns": "a"}]}', 'rule 1: expected an object with "kind"'),
        ('{"rules": [{"kind": "admin"}]}', 'one of "dns", "uri" and "subject"'),
        ('{"rules": [{"dns": "a", "uri": "b", "kind": "node"}]}', "a rule of its own"),
        ('{"rules": [{"dns": "a", "kind": "boss"}]}', "client or none"),
        ('{"rules": [{"dns": "a", "kind": "node", "jobs": "j"}]}', 'unknown field "jobs"'),
        ('{"rules": [{"dns": "a", "kind": "node", "job": ""}]}', "must not be empty"),
        ('{"rules": [{"dns": "a", "kind": "node", "job": "a*"}]}', "one job's name"),
        ('{"rules": [{"dns": "a", "kind": "node", "job": "a", "job": "*"}]}', "duplicate"),
        ('{"rules": [{"dns": "spiffe://a/b", "kind": "node"}]}', 'use "uri"'),
        ('{"rules": [{"uri": "muster://node/a", "kind": "admin"}]}', 'only "none"'),
        ('{"rules": [{"dns": "a", "kind": "none", "job": "j"}]}', "every job"),
        ('{"rules": [{"subject": "alice", "kind": "node"}]}', "no attribute"),
        (json.dumps({"rules": [{"dns": "a" * 513, "kind": "node"}]}), "limit is 512"),
        (json.dumps({"rules": [{"dns": "a", "kind": "node"}] * 1025}), "limit is 1024"),
        (" " * (2**20 + 1), "limit of 1048576"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_policy_is_refused_with_its_place(certs, tmp_path, text, words):
    (tmp_path / "policy.json").write_text(text)
    flags = ["--tls-dir", certs / "scheduler", "--policy", tmp_path / "policy.json"]
    errors = run(MUSTERD, "scheduler", *flags, status=1).stderr
    assert words in errors
    assert "policy.json" in errors
