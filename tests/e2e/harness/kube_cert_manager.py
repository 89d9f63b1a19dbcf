"""A stand-in for cert-manager."""

import base64

from harness import pki

API = "/apis/cert-manager.io/v1/namespaces/training"


def add_cert_manager_kinds(server):
    """Defines cert-manager's kinds. Unlike its own definitions, these take any spec."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    for kind in ("Certificate", "Issuer"):
        spec = {"group": "cert-manager.io", "scope": "Namespaced", "versions": [version]}
        spec["names"] = {"kind": kind, "plural": f"{kind.lower()}s"}
        name = f"{kind.lower()}s.cert-manager.io"
        definition = {"metadata": {"name": name}, "spec": spec}
        server.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        server.run("kubectl", "wait", "--for=condition=established", f"crd/{name}")


def add_secret(server, name, files):
    data = {key: base64.b64encode(text).decode() for key, text in files.items()}
    secret = {"metadata": {"name": name}, "data": data}
    server.call("POST", "/api/v1/namespaces/training/secrets", secret)


def issue_certificates(server, directory):
    """Follows each Certificate through its Issuer to the root that the chart has asked for."""
    usages = {"server auth": pki.SERVER, "client auth": pki.CLIENT}
    issuers = {item["metadata"]["name"]: item["spec"] for item in server.items(f"{API}/issuers")}
    specs = [item["spec"] for item in server.items(f"{API}/certificates")]
    roots = {}
    for spec in sorted(specs, key=lambda spec: not spec.get("isCA")):
        assert spec["issuerRef"]["kind"] == "Issuer"
        issuer, subject = issuers[spec["issuerRef"]["name"]], {"CN": spec["commonName"]}
        if "selfSigned" in issuer:
            assert spec["isCA"]
            roots[spec["secretName"]] = pki.Holder(subject=subject)
            continue
        names = spec["uris"] + spec.get("dnsNames", []) + spec.get("ipAddresses", [])
        usage = [usages[name] for name in spec["usages"] if name != "digital signature"]
        files = (
            roots[issuer["ca"]["secretName"]].issue(*names, usage=usage, subject=subject).files()
        )
        pki.publish(directory / spec["commonName"], files)
        add_secret(server, spec["secretName"], files)
