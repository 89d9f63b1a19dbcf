"""docs/kubernetes.md, against a real API server and controllers. The kubelet and the network are
stand-ins: see kube_node.py."""

import array
import base64
import copy
import json
import os
import re
import signal
from pathlib import Path

import network
import pki
import pytest
import yaml
from harness import BUILD, MUSTER, ROOT, TRAIN, plain_build_only, run
from kube_node import Node, path_of
from kube_server import Server, connect_from

pytestmark = [pytest.mark.slow, plain_build_only]

CHART = ROOT / "deploy/helm/muster"
EXAMPLES = ROOT / "deploy/kubernetes"
MANUAL = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/kubernetes.md").read_text(), re.M | re.S)
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
MONITORING = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}


@pytest.fixture(scope="module", autouse=True)
def readable_files():
    """The pods run as another user."""
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image") / "prefix"
    run("cmake", "--install", BUILD, "--prefix", directory)
    return directory


@pytest.fixture(scope="module")
def lone_weights(tmp_path_factory):
    """What one undisturbed process learns."""
    path = tmp_path_factory.mktemp("model") / "weights"
    run(TRAIN, "--save", path)
    return array.array("f", path.read_bytes())


@pytest.fixture
def server(namespaces, tmp_path):
    with Server(namespaces(0)[0], tmp_path / "kubernetes") as started:
        started.start()
        yield started


@pytest.fixture
def node(namespaces, server, prefix, tmp_path):
    version = run(MUSTER, "--version").stdout.split()[-1]
    images = [f"muster:{version}", f"muster-example:{version}"]
    with Node(server, namespaces(12), tmp_path / "node", prefix, images) as made:
        yield made


@pytest.fixture
def shell(node, spawn, tmp_path):
    """Runs commands as a user would, in a directory that has deploy/."""
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    variables = node.server.env | {"PATH": f"{node.prefix}/bin:{node.server.env['PATH']}"}

    def run_script(script):
        command = [*network.inside(node.server.namespace), "bash", "-eo", "pipefail", "-c", script]
        process = spawn(*command, env=variables, cwd=tmp_path)
        node.until(lambda: process.poll() is not None)
        assert process.returncode == 0, process.logged()

    return run_script


def from_manual(words):
    (block,) = [block for block in MANUAL if words in block]
    return block


def add_namespace(server, name):
    server.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": RESTRICTED}})
    server.await_namespace(name)
    server.run("kubectl", "config", "set-context", "--current", "--namespace", name)


def dial(node, certs, *words, status=0):
    """From inside the scheduler's pod, as `kubectl port-forward` dials."""
    (scheduler,) = node.running("muster-scheduler")
    flags = ["--scheduler", "localhost:7470", "--tls-dir", certs / "admin", "--json"]
    return run(*network.inside(scheduler.host), MUSTER, *words, *flags, status=status)


def admin(node, certs, *words):
    return [json.loads(line) for line in dial(node, certs, *words).stdout.splitlines()]


def departures(node, certs, job):
    """A loss would show here as NODE_LOST, and a call that it failed as GROUP_FAILED."""
    events = admin(node, certs, "events", job)
    kinds = [event["type"].removeprefix("EVENT_TYPE_") for event in events]
    return [kind for kind in kinds if kind.startswith(("NODE", "GROUP"))]


def reaches(host, pod, port):
    try:
        connect_from(host, (pod.address, port)).close()
    except ConnectionRefusedError:
        return False
    return True


def hold_back(node):
    """Makes the next pods' links so slow that no job can finish before the function that this
    returns is called. Unlike a pause, it lets steps and heartbeats go on."""
    hosts = [host for _, host in node.free_hosts]
    for host in hosts:
        network.limit_rate(host, 10)
    return lambda: [run("tc", "-n", host, "qdisc", "del", "dev", "eth0", "root") for host in hosts]


def output_of(node, job):
    return "".join(pod.logged() for pod in node.pods.values() if pod.name.startswith(job))


def evict(node, pod):
    """As a drain does, which also asks again until the disruption budget allows it."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    path = f"{path_of(pod.manifest)}/eviction"
    node.until(lambda: node.server.request("POST", path, eviction)[0] == 201)
    node.until(lambda: pod.exit_status is not None)


def check_model(node, job, lone_weights):
    output = output_of(node, job)
    assert float(re.search(r"^test accuracy (\S+)$", output, re.M)[1]) >= 0.83
    saved = [pod.directory / "output/weights" for pod in node.pods.values()]
    (path,) = [path for path in saved if path.exists()]
    weights = array.array("f", path.read_bytes())
    # Only the rounding of the sums may differ.
    assert max(abs(a - b) for a, b in zip(weights, lone_weights, strict=True)) < 1e-4


def pod_from(workload):
    template = copy.deepcopy(workload["spec"]["template"])
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        volume = {"name": name, "persistentVolumeClaim": {"claimName": name}}
        template["spec"]["volumes"].append(volume)
    template["metadata"]["name"] = workload["metadata"]["name"]
    return {"apiVersion": "v1", "kind": "Pod"} | template


EVERY_OPTION = {
    "image": {"repository": "registry.example:5000/ml/muster", "pullSecrets": ["registry"]},
    "tls": {"secretName": "own"},
    "policy": {"rules": [{"dns": "*.ml.example", "kind": "node"}]},
    "relay": {"enabled": True, "advertise": "[fd00::1]:30472"},
    "storage": {"size": "1.5Gi", "className": "fast"},
    "service": {"type": "LoadBalancer", "annotations": {"internal": "true"}},
    "networkPolicy": {"from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}], "opsFrom": [MONITORING]},
    "log": {"level": "warning", "format": "json"},
    "resources": {"limits": {"cpu": 4, "memory": "8Gi"}},
    "podSecurityContext": {"runAsUser": 1000680000},
    "podLabels": {"team": "1"},
    "podAnnotations": {"scrape": "true"},
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
}


def test_the_api_server_admits_every_manifest_and_refuses_bad_ones(server, certs):
    def submit(*objects, status=0):
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-"]
        text = yaml.safe_dump_all(objects)
        return server.run("kubectl", "create", *flags, input=text, status=status)

    add_namespace(server, "training")
    assert EVERY_OPTION.keys() == yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    texts = [path.read_text() for path in EXAMPLES.iterdir()]
    texts.append(run(MUSTER, "certs", "secret", certs, "node", "--name", "123").stdout)
    nobody = {"networkPolicy": {"from": []}}
    for release, values in (("muster", {}), ("a" * 35, EVERY_OPTION), ("closed", nobody)):
        command = ["helm", "template", release, CHART, "--values", "-"]
        texts.append(server.run(*command, input=json.dumps(values)).stdout)
    objects = [item for text in texts for item in yaml.safe_load_all(text) if item]
    # For a workload, the standard only warns. It is enforced on pods.
    pods = [pod_from(item) for item in objects if "template" in item.get("spec", {})]
    assert len(pods) == 5
    assert submit(*objects, *pods).stdout.count(" created ") == len(objects + pods)

    for pod in pods:
        pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
        assert 'violates PodSecurity "restricted' in submit(pod, status=1).stderr
    service = next(item for item in objects if item["kind"] == "Service")
    service["spec"]["selecter"] = service["spec"].pop("selector")
    assert 'unknown field "spec.selecter"' in submit(service, status=1).stderr


def check_confinement(pod):
    assert all(probe.successes > 0 for probe in pod.probes.values())
    assert len(pod.probes) == 3
    process = Path(f"/proc/{pod.container.pid()}")
    for line in (r"Uid:\t65532\t", r"CapBnd:\t0+$", r"NoNewPrivs:\t1$", r"NSpid:.*\t1$"):
        assert re.search(f"^{line}", (process / "status").read_text(), re.M), line
    with pytest.raises(OSError, match="Read-only"):
        (process / "root/tmp/file").touch()


def test_an_indexed_job_replaces_an_evicted_pod_and_trains(node, shell, lone_weights, tmp_path):
    shell(from_manual("helm install muster deploy/helm/muster --wait"))
    (scheduler,) = node.running("muster-scheduler")
    check_confinement(scheduler)
    release = hold_back(node)
    apply, wait, logs = from_manual("indexed-job.yaml").splitlines()
    shell(apply)
    node.until(lambda: "pictures, with 4 ranks" in output_of(node, "train"))

    first, *_, last = sorted(node.running("train-indexed"), key=lambda pod: pod.name)
    stranger = node.take_host()[0]
    assert [reaches(first.host, scheduler, port) for port in (7470, 7480)] == [True, False]
    assert [reaches(host, last, 7473) for host in (first.host, stranger)] == [True, False]
    assert not reaches(stranger, scheduler, 7470)

    evict(node, first)
    assert first.exit_status == 128 + signal.SIGTERM
    release()
    shell(wait)
    (replacement,) = [pod for pod in node.pods.values() if "going on from" in pod.logged()]
    assert replacement.manifest["spec"]["hostname"] == "train-indexed-0"
    shell(f"{logs.replace('logs', 'get pods')} | grep {replacement.name}")
    assert re.match(r"going on from step [1-9]\d*, with 4 ranks", replacement.logged())
    check_model(node, "train", lone_weights)

    job = node.server.call("GET", "/apis/batch/v1/namespaces/training/jobs/train-indexed")
    assert (job["status"]["succeeded"], job["status"].get("failed", 0)) == (4, 0)
    (status,) = admin(node, tmp_path / "certs", "status", "train-indexed")
    assert (status["state"], status["runId"]) == ("JOB_STATE_FINISHED", job["metadata"]["uid"])
    assert departures(node, tmp_path / "certs", "train-indexed") == ["NODE_LEFT"]


def test_an_elastic_deployment_outlives_a_pod_and_the_scheduler(
    node, shell, lone_weights, tmp_path
):
    def job():
        return admin(node, tmp_path / "certs", "status", "train-elastic")[0]

    def has_ranks(count):
        status = job()
        ranked = {member["nodeId"] for member in status["nodes"] if member["rank"] >= 0}
        pods = {pod.name for pod in node.running("train")}
        return status["state"] == "JOB_STATE_READY" and len(pods) == count and ranked == pods

    shell(from_manual("helm install muster deploy/helm/muster --wait"))
    release = hold_back(node)
    shell("kubectl apply -f deploy/kubernetes/elastic-deployment.yaml")
    node.until(lambda: "pictures, with" in output_of(node, "train") and has_ranks(4))
    victim = node.running("train")[1]
    evict(node, victim)
    assert victim.exit_status == 0
    node.until(lambda: has_ranks(4))
    assert re.search(r"going on from step [1-9]", output_of(node, "train"))

    (old,) = node.running("muster-scheduler")
    shell("kubectl delete pod muster-scheduler-0")
    (new,) = node.until(lambda: [pod for pod in node.running("muster-scheduler") if pod.is_ready])
    assert (old.exit_status, new.address != old.address) == (0, True)
    shell(from_manual("muster certs renew"))
    node.until(lambda: "info: reloaded" in new.logged())
    shell("kubectl scale deployment train-elastic --replicas 3")
    node.until(lambda: has_ranks(3))

    release()
    node.until(lambda: job()["state"] == "JOB_STATE_FINISHED")
    assert "all 3 ranks hold identical weights" in output_of(node, "train")
    check_model(node, "train", lone_weights)
    assert job()["runId"] == victim.manifest["metadata"]["labels"]["pod-template-hash"]
    assert departures(node, tmp_path / "certs", "train-elastic") == ["NODE_LEFT"] * 2

    # Neither the pods that have finished nor a new one trains again, until there is a new run.
    evict(node, node.running("train")[0])
    node.until(lambda: "has finished without it" in output_of(node, "train"))
    assert job()["state"] == "JOB_STATE_FINISHED"
    finished = job()["runId"]
    shell("kubectl rollout restart deployment train-elastic")
    node.until(lambda: job()["runId"] != finished)


def add_certificate_kind(server):
    """Not cert-manager's own definition: this one takes any spec."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {"group": "cert-manager.io", "scope": "Namespaced", "versions": [version]}
    spec["names"] = {"kind": "Certificate", "plural": "certificates"}
    definition = {"metadata": {"name": "certificates.cert-manager.io"}, "spec": spec}
    server.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    server.run("kubectl", "wait", "--for=condition=established", "crd/certificates.cert-manager.io")


def issue_certificates(server, authority, directory):
    """A stand-in for cert-manager."""
    usages = {"server auth": pki.SERVER, "client auth": pki.CLIENT}
    for certificate in server.items("/apis/cert-manager.io/v1/certificates"):
        spec = certificate["spec"]
        assert (spec["issuerRef"]["kind"], spec["issuerRef"]["name"]) == ("Issuer", "muster-ca")
        names = spec["uris"] + spec.get("dnsNames", []) + spec.get("ipAddresses", [])
        usage = [usages[name] for name in spec["usages"] if name != "digital signature"]
        files = authority.issue(*names, usage=usage, subject={"CN": spec["commonName"]}).files()
        pki.publish(directory / spec["commonName"], files)
        data = {name: base64.b64encode(text).decode() for name, text in files.items()}
        secret = {"metadata": {"name": spec["secretName"]}, "data": data}
        server.call("POST", "/api/v1/namespaces/training/secrets", secret)


def test_a_job_trains_with_cert_manager_a_policy_and_the_relay(node, shell, lone_weights, tmp_path):
    def upgrade(values):
        (tmp_path / "values.json").write_text(json.dumps(values))
        shell("helm upgrade muster deploy/helm/muster --reuse-values --values values.json")

    add_namespace(node.server, "training")
    add_certificate_kind(node.server)
    shell(from_manual("tls.certManager.enabled"))
    # The first pod never starts, for want of its Secret. An upgrade must replace it all the same.
    (stuck,) = node.until(lambda: list(node.pods.values()))
    callers = [{"name": "node", "kind": "node", "job": "train-indexed"}]
    callers.append({"name": "admin", "kind": "admin"})
    values = {"tls": {"secretName": "own", "certManager": {"callers": callers}}}
    values |= {"policy": {"rules": [{"dns": "*.ml.example", "kind": "node"}]}}
    values |= {"relay": {"enabled": True}, "log": {"format": "json"}}
    upgrade(values)
    issue_certificates(node.server, pki.Holder(), tmp_path / "certs")
    (scheduler,) = node.until(lambda: [pod for pod in node.running("muster") if pod.is_ready])
    assert stuck.container is None
    assert "policy rules: 1" in scheduler.logged()

    # No pod may be dialled, so every link needs the relay.
    objects = list(yaml.safe_load_all((EXAMPLES / "indexed-job.yaml").read_text()))
    (policy,) = [item for item in objects if item["kind"] == "NetworkPolicy"]
    policy["spec"]["ingress"] = []
    node.server.run("kubectl", "apply", "-f", "-", input=yaml.safe_dump_all(objects))
    shell("kubectl wait --for condition=complete --timeout 10m job/train-indexed")
    check_model(node, "train", lone_weights)
    page = run(*network.inside(node.hub), "curl", "-sS", f"{scheduler.address}:7480/metrics").stdout
    assert float(re.search(r"^muster_relay_bytes_total (\S+)$", page, re.M)[1]) > 1e9
    assert "as muster://node/node?job=train-indexed" in scheduler.logged()
    assert admin(node, tmp_path / "certs", "status")[0]["state"] == "JOB_STATE_FINISHED"

    rules = [{"uri": "muster://admin/admin", "kind": "none"}]
    upgrade({"policy": {"rules": rules}})
    node.until(lambda: "reloaded" in scheduler.logged())
    assert "rule 1 shuts out" in dial(node, tmp_path / "certs", "status", status=1).stderr
