"""A stand-in for a cluster's DNS, kube-proxy and network plugin: what the Services and the
NetworkPolicies mean for one pod, as a hosts file and as nftables rules. IPv4 and TCP only."""

import network


def matches(selector, labels):
    assert selector.keys() <= {"matchLabels"}, selector
    return selector.get("matchLabels", {}).items() <= labels.items()


class View:
    """A snapshot of the API server's network objects. `pods` maps each address to its pod."""

    def __init__(self, server, pods):
        self.pods = pods
        services = server.items("/api/v1/services")
        self.services = [service for service in services if service["spec"]["clusterIP"] != "None"]
        self.slices = server.items("/apis/discovery.k8s.io/v1/endpointslices")
        self.policies = server.items("/apis/networking.k8s.io/v1/networkpolicies")
        namespaces = [item["metadata"] for item in server.items("/api/v1/namespaces")]
        self.namespace_labels = {about["name"]: about["labels"] for about in namespaces}

    def hosts_file(self, pod):
        lines = ["127.0.0.1 localhost"]
        for service in self.services:
            name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
            names = [f"{name}.{namespace}{end}" for end in ("", ".svc", ".svc.cluster.local")]
            names += [name] if namespace == pod["metadata"]["namespace"] else []
            lines.append(" ".join([service["spec"]["clusterIP"], *names]))
        return "\n".join(lines) + "\n"

    def ready_endpoints(self, service, port_name):
        own = {"matchLabels": {"kubernetes.io/service-name": service["metadata"]["name"]}}
        return [
            f"{endpoint['addresses'][0]}:{port['port']}"
            for part in self.slices
            if part["metadata"]["namespace"] == service["metadata"]["namespace"]
            and matches(own, part["metadata"]["labels"])
            for port in part["ports"] or []
            for endpoint in part["endpoints"] or []
            if port["name"] == port_name and endpoint["conditions"]["ready"]
        ]

    def proxy_rules(self):
        for service in self.services:
            for port in service["spec"]["ports"]:
                ready = self.ready_endpoints(service, port["name"])
                action = f"dnat to {ready[0]}" if ready else "reject with tcp reset"
                yield f"ip daddr {service['spec']['clusterIP']} tcp dport {port['port']} {action}"

    def addresses_of(self, peer, namespace):
        assert peer.keys() <= {"podSelector", "namespaceSelector"}, peer
        for address, pod in self.pods.items():
            about = pod["metadata"]
            is_in_scope = (
                matches(peer["namespaceSelector"], self.namespace_labels[about["namespace"]])
                if "namespaceSelector" in peer
                else about["namespace"] == namespace
            )
            if is_in_scope and matches(peer.get("podSelector", {}), about["labels"]):
                yield address

    def filter_rules(self, pod, direction, side, field):
        """Yields one direction's rules. They reject a connection that a real plugin would drop, so
        that no test has to wait."""
        namespace = pod["metadata"]["namespace"]
        policies = [
            policy["spec"]
            for policy in self.policies
            if policy["metadata"]["namespace"] == namespace
            and direction in policy["spec"]["policyTypes"]
            and matches(policy["spec"]["podSelector"], pod["metadata"]["labels"])
        ]
        yield "ct state established,related accept"
        for rule in (rule for policy in policies for rule in policy.get(direction.lower(), [])):
            peers = [a for peer in rule.get(side, []) for a in self.addresses_of(peer, namespace)]
            ports = [f"tcp dport {port['port']}" for port in rule.get("ports", [])] or [""]
            for address in peers if rule.get(side) else ["0.0.0.0/0"]:
                yield from (f"ip {field} {address} {port} accept" for port in ports)
        if policies:
            yield "meta l4proto tcp ct state new reject with tcp reset"

    def ruleset(self, pod):
        """Returns the pod's nftables rules. The node itself may always reach its pods."""
        chains = {
            "proxy": ["type nat hook output priority -100", *self.proxy_rules()],
            "ingress_policy": [
                "type filter hook input priority 0",
                f"iif lo accept; ip saddr {network.HUB_ADDRESS} accept",
                *self.filter_rules(pod, "Ingress", "from", "saddr"),
            ],
            "egress_policy": [
                "type filter hook output priority 0",
                "oif lo accept",
                *self.filter_rules(pod, "Egress", "to", "daddr"),
            ],
        }
        bodies = (f"chain {name} {{\n" + "\n".join(rules) + "\n}" for name, rules in chains.items())
        return "table ip test {\n" + "\n".join(bodies) + "\n}"
