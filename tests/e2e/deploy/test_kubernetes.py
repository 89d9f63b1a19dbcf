"""docs/kubernetes.md, against a real API server and controllers. The kubelet and the network are
stand-ins: see kube_node.py."""

import array
import copy
import json
import os
import re
import signal
from pathlib import Path

import network
import numpy as np
import pytest
import yaml
from harness import BUILD, CURL_JSON, MUSTER, ROOT, TRAIN, pki, plain_build_only, run, until
from harness.kube_cert_manager import add_cert_manager_kinds, add_secret, issue_certificates
from harness.kube_node import Node, path_of
from harness.kube_server import Server, connect_from
from harness.servers import client_directory, load_model, save_model, write_plan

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
    "scheduler": {"enabled": True},
    "servers": {
        "replicas": 3,
        "job": "1",
        "workers": 2,
        "settings": {"MUSTER_MIN_WORKERS": 1},
        "plan": {"iterations": 1, "clients": 1},
        "model": {"claim": "models", "file": "v1/initial.safetensors"},
        "secretName": "servers",
        "service": {"type": "NodePort", "annotations": {"internal": "true"}},
        "clientsFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}],
        "workersFrom": [MONITORING],
        "storage": {"size": "1Ti", "className": "fast"},
        "memoryBudget": "2G",
        "resources": {"limits": {"memory": "3Gi"}},
    },
    "tls": {"secretName": "own", "trustBundle": {"configMap": "trust", "key": "bundle.pem"}},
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
    nobody = {"networkPolicy": {"from": []}, "servers": {"replicas": 1, "clientsFrom": []}}
    for release, values in (("muster", {}), ("a" * 35, EVERY_OPTION), ("closed", nobody)):
        command = ["helm", "template", release, CHART, "--values", "-"]
        texts.append(server.run(*command, input=json.dumps(values)).stdout)
    objects = [item for text in texts for item in yaml.safe_load_all(text) if item]
    # For a workload, the standard only warns. It is enforced on pods.
    pods = [pod_from(item) for item in objects if "template" in item.get("spec", {})]
    assert len(pods) == 7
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
    assert (job["status"]["succeeded"], job["status"]["failed"]) == (4, 1)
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


def test_a_job_trains_with_cert_manager_a_policy_and_the_relay(node, shell, lone_weights, tmp_path):
    def upgrade(values):
        (tmp_path / "values.json").write_text(json.dumps(values))
        shell("helm upgrade muster deploy/helm/muster --reuse-values --values values.json")

    add_namespace(node.server, "training")
    add_cert_manager_kinds(node.server)
    shell(from_manual("tls.certManager.enabled"))
    # The first pod never starts, for want of its Secret. An upgrade must replace it all the same.
    (stuck,) = node.until(lambda: list(node.pods.values()))
    callers = [{"name": "node", "kind": "node", "job": "train-indexed"}]
    callers.append({"name": "admin", "kind": "admin"})
    values = {"tls": {"secretName": "own", "certManager": {"callers": callers}}}
    values |= {"policy": {"rules": [{"dns": "*.ml.example", "kind": "node"}]}}
    values |= {"relay": {"enabled": True}, "log": {"format": "json"}}
    upgrade(values)
    issue_certificates(node.server, tmp_path / "certs")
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


def test_a_job_replaces_the_pod_of_a_dead_machine(server):
    def pods():
        return server.items("/api/v1/namespaces/training/pods")

    add_namespace(server, "training")
    server.run("kubectl", "apply", "-f", EXAMPLES / "indexed-job.yaml")
    until(lambda: len(pods()) == 4)
    # No kubelet answers for this machine, so the pod stays, and never reports an end.
    pod = pods()[0]
    binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "dead"}}
    server.call("POST", f"{path_of(pod)}/binding", binding)
    server.call("PATCH", f"{path_of(pod)}/status", {"status": {"phase": "Running"}})
    server.call("DELETE", path_of(pod))
    until(lambda: [each["spec"]["hostname"] for each in pods()].count(pod["spec"]["hostname"]) == 2)


@pytest.mark.parametrize(
    ("value", "removal"),
    [
        ('policy.rules=[{"uri": "muster://admin/gone", "kind": "none"}]', "policy.rules=[]"),
        ('tls.trustBundle={"configMap": "trust"}', 'tls.trustBundle.configMap=""'),
    ],
    ids=["policy", "trust bundle"],
)
def test_an_upgrade_cannot_drop_what_shuts_callers_out(server, value, removal):
    def upgrade(*flags, status=0):
        return server.run("helm", "upgrade", "--install", "muster", CHART, *flags, status=status)

    def is_in_force():
        manifest = server.run("helm", "get", "manifest", "muster").stdout
        return "muster://admin/gone" in manifest or "projected" in manifest

    upgrade("--set-json", value)
    assert "dropped the release's values" in upgrade("--set", "log.level=error", status=1).stderr
    upgrade("--reset-then-reuse-values", "--set", "log.level=error")
    assert is_in_force()
    upgrade("--set-json", removal)
    assert not is_in_force()


def test_a_root_that_would_get_a_new_key_is_refused(server):
    def install(*flags, status=0):
        values = "tls.certManager.enabled=true,tls.certManager.issuerRef.name=ca"
        command = ["helm", "install", "muster", CHART, "--dry-run=server", "--set", values]
        return server.run(*command, *flags, status=status)

    def apply(kind, spec):
        item = {"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"name": "ca"}}
        server.run("kubectl", "apply", "-f", "-", input=json.dumps(item | {"spec": spec}))

    add_namespace(server, "training")
    add_cert_manager_kinds(server)
    root = pki.Holder()
    add_secret(server, "root", {"tls.crt": root.pem, "ca.crt": root.pem})
    add_secret(server, "intermediate", root.issue(is_authority=True).files())
    for secret, status in (("intermediate", 0), ("root", 1)):
        apply("Issuer", {"ca": {"secretName": secret}})
        apply("Certificate", {"secretName": secret})
        assert ("would split the cluster" in install(status=status).stderr) == status
    install("--set", "tls.trustBundle.configMap=trust")
    apply("Certificate", {"secretName": "root", "privateKey": {"rotationPolicy": "Never"}})
    install()


def test_a_trust_bundle_takes_the_place_of_the_secrets_authority(node, shell, tmp_path):
    def trust(*roots):
        data = {"ca.crt": "".join(root.pem.decode() for root in roots)}
        item = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "trust"}}
        node.server.run("kubectl", "apply", "-f", "-", input=json.dumps(item | {"data": data}))

    add_namespace(node.server, "training")
    old, new = (pki.Holder(subject={"CN": "root"}) for _ in range(2))
    scheduler = old.issue("muster://scheduler/s", "localhost")
    add_secret(node.server, "muster-scheduler", scheduler.files(old, new))
    pki.publish(tmp_path / "admin", new.issue("muster://admin/a").files(old))
    trust(old)
    shell("helm install muster deploy/helm/muster --wait --set tls.trustBundle.configMap=trust")
    assert "not in its ca.crt" in dial(node, tmp_path, "status", status=1).stderr
    trust(old, new)
    node.until(lambda: "reloaded" in output_of(node, "muster-scheduler"))
    dial(node, tmp_path, "status")


class Federation:
    """A pod from which clients and an admin call the servers' Service."""

    def __init__(self, node, certs):
        self.node = node
        self.certs = certs
        workload = next(yaml.safe_load_all((EXAMPLES / "indexed-job.yaml").read_text()))
        pod = pod_from(workload)
        pod["spec"]["containers"][0] |= {"command": ["sleep"], "args": ["infinity"]}
        node.server.call("POST", "/api/v1/namespaces/training/pods", pod)
        (self.pod,) = node.until(lambda: node.running("train"))

    def run(self, *command, **options):
        """With the pod's network, and its names for the Services."""
        script = f'mount --bind {self.pod.root}/etc/hosts /etc/hosts; exec "$@"'
        return run(*network.inside(self.pod.host), "sh", "-ec", script, "sh", *command, **options)

    def fl(self, *words, **options):
        flags = ["--server", "muster-server", "--tls-dir", self.certs / "admin"]
        return self.run(MUSTER, "fl", *words, *flags, **options)

    def await_servers(self, count):
        """Every pod is ready, and the one behind the Service serves with so many."""

        def serves():
            pods = self.node.running("muster-server")
            if len(pods) != count or not all(pod.is_ready for pod in pods):
                return None
            status = json.loads(
                self.fl("status", "--json", "--timeout", "1s", status=None).stdout or "{}"
            )
            return status.get("servers") == count and not status["safeMode"] and status

        return self.node.until(serves)

    def call(self, client, method, **body):
        tls = self.certs / client
        flags = ["--cacert", tls / "ca.crt", "--cert", tls / "tls.crt", "--key", tls / "tls.key"]
        url = f"https://muster-server:7471/muster.v1.Federation/{method}"
        output = self.run(
            "curl", "-sS", "--fail-with-body", *flags, *CURL_JSON, json.dumps(body), url
        )
        return json.loads(output.stdout.splitlines()[-1])

    def iterate(self):
        """Adds 1 to each weight, as the mean of what two clients add. Gives the hyperparameters."""
        heads = [self.call(name, "Start", asNumbers=True, waitMs=30000)["head"] for name in "ab"]
        for name, head, samples, step in zip("ab", heads, (3, 1), (2, -2), strict=True):
            values = [value + step for value in head["tensors"][0]["values"]]
            update = {"samples": samples, "tensors": [{"name": "w", "values": values}]}
            answer = self.call(name, "Update", attempt=head["attempt"], **update)
            assert answer["verdict"] == "VERDICT_ACCEPTED", answer
        return json.loads(heads[0]["hyperparameters"])

    def weights(self):
        self.fl("export", self.certs / "exported.safetensors")
        return load_model(self.certs / "exported.safetensors")["w"].tolist()


def test_a_federation_scales_and_outlives_any_of_its_pods(node, shell, tmp_path):
    save_model(tmp_path / "model.safetensors", {"w": np.array([0, 10], "<f4")})
    shell(from_manual("helm install muster deploy/helm/muster --wait"))
    shell(from_manual("--kind server") + from_manual("federation.yaml"))
    for name in "ab":
        client_directory(tmp_path / "certs", name)
    federation = Federation(node, tmp_path / "certs")
    federation.await_servers(2)
    assert federation.iterate()["learning_rate"] == 0.1

    first, second = sorted(node.running("muster-server"), key=lambda pod: pod.name)
    check_confinement(first)
    ports = (7471, 7473, 7480)
    assert [reaches(federation.pod.host, first, port) for port in ports] == [True, False, False]
    assert not reaches(node.take_host()[0], first, 7471)

    shell(from_manual("servers.replicas=3"))
    federation.await_servers(3)
    assert (first.exit_status, second.exit_status) == (None, None)
    federation.iterate()

    evict(node, first)
    assert first.exit_status == 0
    federation.await_servers(3)
    federation.iterate()

    shell("kubectl delete pods --selector app.kubernetes.io/component=server")
    assert federation.await_servers(3)["iteration"] == 3
    shell("kubectl scale statefulset muster-server --replicas 1")
    federation.await_servers(1)
    federation.iterate()
    assert federation.weights() == [4, 14]


def test_a_federation_goes_on_without_a_pod_only_when_told_to(node, shell, tmp_path):
    save_model(tmp_path / "model.safetensors", {"w": np.array([0], "<f4")})
    install = from_manual("helm install muster deploy/helm/muster --wait")
    shell(install + from_manual("--kind server") + from_manual("federation.yaml"))
    for name in "ab":
        client_directory(tmp_path / "certs", name)
    federation = Federation(node, tmp_path / "certs")
    federation.await_servers(2)
    federation.iterate()

    # Without the scheduler, the server that stops last cannot go on alone in between.
    for name in ("muster-scheduler", "muster-server"):
        shell(f"kubectl scale statefulset {name} --replicas 0")
        node.until(lambda name=name: not node.running(name))
    shell("helm uninstall muster")
    shell(install.splitlines()[-1] + " --values federation.yaml --set servers.replicas=1")
    advice = node.until(
        lambda: re.search(
            r'"muster-server-1" may have a later state.* --recover (\d+)',
            federation.fl("status", "--timeout", "1s", status=None).stdout,
        )
    )
    shell(from_manual("servers.recover").replace("=7", f"={advice[1]}"))
    assert federation.await_servers(1)["iteration"] == 1
    federation.iterate()
    assert federation.weights() == [2]


def test_a_server_stands_alone_with_cert_manager_and_an_uploaded_plan(node, shell, tmp_path):
    add_namespace(node.server, "training")
    add_cert_manager_kinds(node.server)
    callers = [{"name": name, "kind": "client"} for name in "ab"]
    callers += [{"name": kind, "kind": kind} for kind in ("admin", "node")]
    values = {"scheduler": {"enabled": False}, "servers": {"replicas": 1}}
    values |= {"tls": {"certManager": {"callers": callers}}}
    (tmp_path / "values.json").write_text(json.dumps(values))
    shell(from_manual("tls.certManager.enabled").rstrip() + " --values values.json")
    issue_certificates(node.server, tmp_path / "certs")
    federation = Federation(node, tmp_path / "certs")
    federation.await_servers(1)
    (server,) = node.running("muster")
    write_plan(tmp_path, {"w": np.array([5], "<f4")})
    upload = from_manual("muster fl new").splitlines()[-1]
    variables = {"PATH": f"{node.prefix}/bin:{os.environ['PATH']}"}
    run(*network.inside(server.host), "sh", "-c", upload, cwd=tmp_path, env=variables)
    federation.iterate()

    shell("kubectl delete pod muster-server-0")
    assert (server.exit_status, federation.await_servers(1)["iteration"]) == (0, 1)
    federation.iterate()
    assert federation.weights() == [7]


def test_parameter_servers_serve_a_job_and_then_its_next_run(node, shell):
    node.expects_restarts = True
    shell(from_manual("helm install muster deploy/helm/muster --wait"))
    shell(from_manual("--kind server") + from_manual("servers.workers=4"))
    objects = list(yaml.safe_load_all((EXAMPLES / "indexed-job.yaml").read_text()))
    (container,) = objects[0]["spec"]["template"]["spec"]["containers"]
    of_the_run = ("MUSTER_RUN_ID", "MUSTER_RESTARTED_RUN", "MUSTER_LAUNCHER_ID")
    container["env"] = [entry for entry in container["env"] if entry["name"] not in of_the_run]
    container["args"] = ["muster-example-hello"]
    servers = node.running("muster-server")
    for runs in (1, 2):
        objects[0]["metadata"]["name"] = f"train-{runs}"
        node.server.run("kubectl", "apply", "-f", "-", input=yaml.safe_dump_all(objects))
        shell(f"kubectl wait --for condition=complete --timeout 10m job/train-{runs}")
        assert output_of(node, f"train-{runs}").count("the sum is 4") == 4
        node.until(lambda runs=runs: all(len(pod.earlier_statuses) == runs for pod in servers))
    assert [pod.earlier_statuses for pod in servers] == [[0, 0]] * 2
