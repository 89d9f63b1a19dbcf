"""What the chart renders, and the values that it refuses. These need only Helm."""

import json
import re

import pytest
import yaml
from harness import MUSTER, MUSTERD, ROOT, run

pytestmark = pytest.mark.slow

CHART = ROOT / "deploy/helm/muster"
MANAGED = {"enabled": True, "issuerRef": {"name": "ca"}}
IN_JOB = {"replicas": 2, "job": "j"}
PLAN = {"iterations": 1, "clients": 1}
SERVER_CALLER = {"name": "server", "kind": "server"}


def planned(plan, **model):
    return {"servers": {"replicas": 1, "plan": plan, "model": {"claim": "models"} | model}}


def template(values, release="muster", status=0):
    command = ["helm", "template", release, CHART, "--values", "-"]
    return run(*command, input=yaml.safe_dump(values), status=status)


def render(values, release="muster"):
    documents = filter(None, yaml.safe_load_all(template(values, release).stdout))
    return {(item["kind"], item["metadata"]["name"]): item for item in documents}


def test_the_chart_is_clean_and_goes_with_this_release():
    run("helm", "lint", "--strict", CHART)
    version = run(MUSTER, "--version").stdout.split()[-1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    manual = (ROOT / "docs/kubernetes.md").read_text()
    assert set(re.findall(r"`muster[a-z-]*:(\d\S*)`", manual)) == {version}
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    for name in [*values, *values["servers"]]:
        assert re.search(rf"^\| [^|]*`{name}[.`]", manual, re.MULTILINE), name


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"replicas": 2}, "replicas"),
        ({"image": {"repository": "muster:0.1.0"}}, "image.repository"),
        ({"image": {"tag": 1.1}}, "image.tag"),
        ({"tls": {"secretName": "a\nb: c"}}, "tls.secretName"),
        (
            {"tls": {"certManager": {"enabled": True, "issuerRef": {"kind": "ClusterIssuer"}}}},
            "needs tls.certManager.issuerRef.name",
        ),
        ({"tls": {"trustBundle": {"key": "a"}}}, "configMap"),
        ({"tls": {"certManager": {"dnsNames": ["a"]}}}, "need tls.certManager.enabled"),
        ({"tls": {"certManager": MANAGED | {"ipAddresses": ["a"]}}}, "ipAddresses"),
        ({"tls": {"certManager": MANAGED, "secretName": "muster-node"}}, "would share the name"),
        ({"tls": {"certManager": {"callers": [{"name": "a", "kind": "boss"}]}}}, "callers.0.kind"),
        ({"policy": {"rules": [{"kind": "node"}]}}, "exactly one of dns, uri and subject"),
        ({"policy": {"rules": [{"kind": "node", "dns": "a", "uri": "b"}]}}, "exactly one of"),
        ({"relay": {"enabled": "yes"}}, "relay.enabled"),
        ({"relay": {"advertise": "a:1"}}, "needs relay.enabled"),
        ({"relay": {"enabled": True, "advertise": "$(HOME):1"}}, "relay.advertise"),
        ({"relay": {"enabled": True, "advertise": "a:65536"}}, "a port is 1 to 65535"),
        ({"storage": {"size": "1GB"}}, "storage.size"),
        ({"networkPolicy": {"from": [{"podselector": {}}]}}, "podselector"),
        ({"log": {"level": "debug"}}, "log.level"),
        ({"podSecurityContext": {"runAsUser": 0}}, "podSecurityContext.runAsUser"),
        ({"scheduler": {"enabled": False}}, "needs servers.replicas"),
        ({"scheduler": {"address": "a:1"}}, "needs scheduler.enabled=false"),
        ({"scheduler": {"enabled": False}, "servers": IN_JOB}, "need each other"),
        ({"scheduler": {"enabled": False, "address": "a:70000"}, "servers": IN_JOB}, "1 to 65535"),
        ({"servers": {"job": "j"}}, "need servers.replicas"),
        ({"servers": {"replicas": 2}}, "need servers.job"),
        ({"servers": {"replicas": 1, "workers": 1}}, "need servers.job"),
        ({"servers": IN_JOB | {"replicas": 65}}, "servers.replicas"),
        ({"servers": IN_JOB | {"job": "$(HOME)"}}, "servers.job"),
        ({"servers": IN_JOB | {"settings": {"MUSTER_INSECURE": 1}}}, "has MUSTER_INSECURE"),
        ({"servers": IN_JOB | {"settings": {"MUSTER_ON_FAILURE": "wait"}}}, "is shrink"),
        ({"servers": IN_JOB | {"memoryBudget": "31M"}}, "at least 32M"),
        ({"servers": IN_JOB | {"memoryBudget": "1G"}}, "limits.memory is only 1Gi"),
        ({"servers": IN_JOB | {"secretName": "muster-scheduler"}}, "of their own kind"),
        ({"servers": IN_JOB | {"dnsNames": ["a"]}}, "need tls.certManager.enabled"),
        ({"servers": IN_JOB | {"plan": PLAN}}, "exactly one of servers.model"),
        ({"servers": IN_JOB | {"model": {"claim": "c"}}}, "exactly one of servers.model"),
        (planned(PLAN, configMap="both"), "exactly one of servers.model"),
        (planned(PLAN, file="../tls/tls.key"), "servers.model.file"),
        (planned({"clients": 1}), "iterations"),
        (planned(PLAN | {"model": "m"}), "model"),
        (planned(PLAN | {"update_ration": 1}), "update_ration"),
        (planned(PLAN | {"update_ratio": 80}), "servers.plan.update_ratio"),
        (planned(PLAN | {"start_window": "0s"}), "servers.plan.start_window"),
        (planned(PLAN | {"optimizer": {"name": "adam", "beta1": 1}}), "optimizer.beta1"),
        (
            {"servers": IN_JOB, "tls": {"certManager": MANAGED | {"callers": [SERVER_CALLER]}}},
            "would share the name",
        ),
        ({"podLabels": {"app.kubernetes.io/name": "x"}}, "the chart sets itself"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, words):
    # Helm's releases write a value's path with dots or with slashes.
    assert re.search(words, template(values, status=1).stderr)


def test_a_release_is_refused_if_kubernetes_would_refuse_its_names():
    assert ("StatefulSet", f"{'a' * 35}-muster-scheduler") in render({}, "a" * 35)
    for release in ("a" * 36, "1st", "a.b"):
        assert "the release's name makes" in template({}, release, status=1).stderr


def test_a_users_text_stays_text():
    text = 'CN=a\\, "b" <é😀>\n---\nkind: {{ .Release.Name }} #'
    rules = [{"subject": text, "kind": "admin", "comment": text}]
    values = {"policy": {"rules": rules}, "podAnnotations": {"note": text}}
    values |= {"tls": {"secretName": "123"}, "storage": {"className": "null"}}
    objects = render(values)
    assert objects.keys() - render({}).keys() == {("ConfigMap", "muster-scheduler")}
    policy = objects["ConfigMap", "muster-scheduler"]["data"]["policy.json"]
    assert json.loads(policy) == {"rules": rules}
    spec = objects["StatefulSet", "muster-scheduler"]["spec"]
    assert spec["template"]["metadata"]["annotations"] == {"note": text}
    assert spec["template"]["spec"]["volumes"][0]["secret"]["secretName"] == "123"
    assert spec["volumeClaimTemplates"][0]["spec"]["storageClassName"] == "null"


def test_no_peers_means_nobody_and_the_ops_port_never_faces_outward():
    objects = render({"networkPolicy": {"from": []}, "service": {"type": "LoadBalancer"}})
    policy = objects["NetworkPolicy", "muster-scheduler"]["spec"]
    assert ("Ingress" in policy["policyTypes"], policy["ingress"]) == (True, None)
    services = [item["spec"] for (kind, _), item in objects.items() if kind == "Service"]
    outward = [service for service in services if service.get("type") == "LoadBalancer"]
    assert [port["port"] for service in outward for port in service["ports"]] == [7470]


def test_a_service_that_faces_outward_keeps_callers_addresses():
    for kind, policy in (("ClusterIP", None), ("NodePort", "Local"), ("LoadBalancer", "Local")):
        service = {"service": {"type": kind}}
        objects = render(service | {"servers": IN_JOB | service})
        for name in ("muster-scheduler", "muster-server"):
            assert objects["Service", name]["spec"].get("externalTrafficPolicy") == policy


def test_the_charts_own_authority_keeps_its_key():
    name = "muster-authority"
    spec = render({"tls": {"certManager": {"enabled": True}}})["Certificate", name]["spec"]
    assert spec["privateKey"]["rotationPolicy"] == "Never"
    objects = render({"tls": {"certManager": MANAGED}})
    assert ("Certificate", name) not in objects
    assert objects["Certificate", "muster-node"]["spec"]["issuerRef"]["name"] == "ca"


def test_the_manuals_upgrades_keep_the_values():
    manual = (ROOT / "docs/kubernetes.md").read_text()
    commands = re.findall("^helm upgrade .*", manual, re.MULTILINE)
    assert commands
    assert all("--reset-then-reuse-values" in command for command in commands)


def test_a_platform_may_pick_the_ids():
    objects = render({"podSecurityContext": dict.fromkeys(["runAsUser", "runAsGroup", "fsGroup"])})
    pod = objects["StatefulSet", "muster-scheduler"]["spec"]["template"]["spec"]
    assert pod["securityContext"].keys() == {
        "runAsNonRoot",
        "seccompProfile",
        "fsGroupChangePolicy",
    }


def test_the_chart_knows_the_fields_of_a_plan_and_passes_them_on(tmp_path):
    def complaint(text):
        (tmp_path / "plan.json").write_text(text)
        flags = ["--insecure", "--listen", "127.0.0.1:0", "--plan", tmp_path / "plan.json"]
        return run(MUSTERD, "server", *flags, status=1).stderr

    fields = json.loads((CHART / "values.schema.json").read_text())["definitions"]["plan"]
    known = re.search("there are (.*)", complaint('{"typo": 1}'))[1].split(", ")
    assert {*fields["properties"], "model"} == set(known)
    plan = {"iterations": 2**31 - 1, "clients": 100000, "max_samples": 2**32, "hybrid": {}}
    plan |= {"start_window": 0.5, "optimizer": {"name": "adam", "epsilon": 1e-8}, "name": "1"}
    plan |= {"differential_privacy": {"epsilon": 1, "delta": 1e-5, "l2_clip": 0.5}}
    text = render(planned(plan, file="a/b"))["ConfigMap", "muster-server"]["data"]["plan.json"]
    assert json.loads(text) == plan | {"model": "/etc/muster/model/a/b"}
    assert "/etc/muster/model/a/b: No such file" in complaint(text)


def test_servers_may_join_another_releases_scheduler():
    settings = {"MUSTER_RUN_ID": "$(HOME)", "MUSTER_OP_TIMEOUT": 10**7}
    values = {"servers": IN_JOB | {"workers": 3, "settings": settings}}
    objects = render(values | {"scheduler": {"enabled": False, "address": "other:7470"}})
    assert {name.removesuffix("-ops") for _, name in objects} == {"muster-server"}
    (container,) = objects["StatefulSet", "muster-server"]["spec"]["template"]["spec"]["containers"]
    assert {entry["name"]: entry.get("value") for entry in container["env"]} == {
        "MUSTER_SCHEDULER": "other:7470",
        "MUSTER_JOB": "j",
        "MUSTER_NODE_ID": None,
        "MUSTER_LISTEN": "7473",
        "MUSTER_SERVERS": "2",
        "MUSTER_WORKERS": "3",
        "MUSTER_RUN_ID": "$$(HOME)",
        "MUSTER_OP_TIMEOUT": "10000000",
    }


def test_where_nobody_is_let_in_servers_still_reach_each_other_and_their_scheduler():
    closed = {"workers": 1, "clientsFrom": [], "workersFrom": []}
    objects = render({"networkPolicy": {"from": []}, "servers": IN_JOB | closed})
    servers = {"podSelector": objects["StatefulSet", "muster-server"]["spec"]["selector"]}
    for name, port in (("muster-scheduler", 7470), ("muster-server", 7473)):
        ingress = objects["NetworkPolicy", name]["spec"]["ingress"]
        assert ingress == [{"from": [servers], "ports": [{"port": port}]}]
