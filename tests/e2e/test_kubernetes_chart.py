"""What the chart renders, and the values that it refuses. These need only Helm."""

import json
import re

import pytest
import yaml
from harness import MUSTER, ROOT, run

pytestmark = pytest.mark.slow

CHART = ROOT / "deploy/helm/muster"
MANAGED = {"enabled": True, "issuerRef": {"name": "ca"}}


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
    for name in yaml.safe_load((CHART / "values.yaml").read_text()):
        assert re.search(rf"^\| [^|]*`{name}[.`]", manual, re.MULTILINE), name


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"replicas": 2}, "replicas"),
        ({"image": {"repository": "muster:0.1.0"}}, "image.repository"),
        ({"image": {"tag": 1.1}}, "image.tag"),
        ({"tls": {"secretName": "a\nb: c"}}, "tls.secretName"),
        ({"tls": {"certManager": {"enabled": True}}}, "needs tls.certManager.issuerRef.name"),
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


def test_a_platform_may_pick_the_ids():
    objects = render({"podSecurityContext": dict.fromkeys(["runAsUser", "runAsGroup", "fsGroup"])})
    pod = objects["StatefulSet", "muster-scheduler"]["spec"]["template"]["spec"]
    assert pod["securityContext"].keys() == {
        "runAsNonRoot",
        "seccompProfile",
        "fsGroupChangePolicy",
    }
