"""A stand-in for a kubelet and for kube-scheduler. It takes every pod that the API server has,
runs it on a host of network.py that no pod has had before, and reports its status. It has no
thread: it acts only within `until`."""

import base64
import contextlib
import http.client
import os
import signal
import time

import network

from harness import pki, until
from harness.kube_container import Container
from harness.kube_network import View
from harness.kube_server import SERVICE_RANGE, connect_from

NAME = "stand-in"
PERIOD_S = 0.2


def path_of(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


class Probe:
    def __init__(self, container, kind):
        self.spec = container[kind]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        self.port = ports.get(self.spec["httpGet"]["port"], self.spec["httpGet"]["port"])
        self.due = None
        self.successes = 0
        self.failures = 0

    def attempt(self, hub, address):
        if self.due is None:
            self.due = time.monotonic() + self.spec.get("initialDelaySeconds", 0)
        if time.monotonic() < self.due:
            return
        self.due = time.monotonic() + self.spec["periodSeconds"]
        self.failures += 1
        with (
            contextlib.suppress(OSError),
            contextlib.closing(http.client.HTTPConnection(address, self.port)) as connection,
        ):
            connection.sock = connect_from(hub, (address, self.port), self.spec["timeoutSeconds"])
            connection.request("GET", self.spec["httpGet"]["path"])
            if 200 <= connection.getresponse().status < 400:
                self.successes += 1
                self.failures = 0

    def has_failed(self):
        return self.failures >= self.spec["failureThreshold"]


class Pod:
    def __init__(self, manifest, host, address, directory):
        self.manifest = manifest
        self.name = manifest["metadata"]["name"]
        self.host = host
        self.address = address
        self.directory = directory
        self.root = directory / "root"
        (self.root / "etc").mkdir(parents=True)
        (self.spec,) = manifest["spec"]["containers"]
        self.volumes = {}
        self.applied = {}
        self.earlier_statuses = []
        self.forget_container()

    def forget_container(self):
        kinds = [kind for kind in self.spec if kind.endswith("Probe")]
        self.probes = {kind: Probe(self.spec, kind) for kind in kinds}
        self.container = None
        self.kill_time = None
        self.exit_status = None
        self.is_ready = False

    def has_changed(self, what, value):
        earlier = self.applied.get(what)
        self.applied[what] = value
        return earlier != value

    def logged(self):
        return self.container.log.read_text() if self.container else ""

    def probe(self, hub):
        startup, readiness = self.probes.get("startupProbe"), self.probes.get("readinessProbe")
        is_starting = startup is not None and startup.successes == 0
        for kind, probe in self.probes.items():
            if (probe is startup) == is_starting:
                probe.attempt(hub, self.address)
            assert probe is readiness or not probe.has_failed(), f"{kind}: {self.logged()}"
        self.is_ready = not is_starting and (
            readiness is None or (readiness.successes > 0 and not readiness.has_failed())
        )

    def stop(self):
        if self.kill_time is None:
            grace_s = self.manifest["metadata"]["deletionGracePeriodSeconds"]
            self.kill_time = time.monotonic() + grace_s
            self.container.send_signal(signal.SIGTERM)
        elif time.monotonic() > self.kill_time:
            self.container.send_signal(signal.SIGKILL)

    def status(self):
        ready = [{"type": "Ready", "status": str(self.is_ready)}]
        phase = {None: "Running", 0: "Succeeded"}.get(self.exit_status, "Failed")
        addresses = {"podIP": self.address, "podIPs": [{"ip": self.address}]}
        return {"phase": phase, "conditions": ready} | addresses


class Node(contextlib.ExitStack):
    def __init__(self, server, hosts, directory, prefix, images):
        super().__init__()
        self.server = server
        self.hub, names = hosts
        self.free_hosts = list(enumerate(names, 1))
        self.directory = directory
        self.prefix = prefix
        self.images = images
        self.pods = {}
        self.expects_restarts = False
        self.due = 0
        server.call("POST", "/api/v1/nodes", {"metadata": {"name": NAME}})

    def until(self, condition):
        def attempt():
            if time.monotonic() >= self.due:
                self.sync()
                self.due = time.monotonic() + PERIOD_S
                return condition()
            return None

        try:
            return until(attempt)
        except AssertionError:
            for pod in self.pods.values():
                print(f"== {pod.name}, exit status {pod.exit_status}\n{pod.logged()}")
            raise

    def running(self, prefix):
        return [
            pod
            for pod in self.pods.values()
            if pod.name.startswith(prefix) and pod.container and pod.exit_status is None
        ]

    def take_host(self):
        number, host = self.free_hosts.pop(0)
        network.ip(f"-n {host} route add {SERVICE_RANGE} dev eth0")
        return host, network.ipv4(number)

    def sync(self):
        present = []
        for manifest in self.server.items("/api/v1/pods"):
            uid = manifest["metadata"]["uid"]
            if uid not in self.pods:
                binding = {"metadata": {"name": manifest["metadata"]["name"]}}
                binding["target"] = {"name": NAME}
                if self.server.request("POST", f"{path_of(manifest)}/binding", binding)[0] != 201:
                    continue
                self.pods[uid] = Pod(manifest, *self.take_host(), self.directory / uid)
            self.pods[uid].manifest = manifest
            present.append(self.pods[uid])
        view = View(self.server, {pod.address: pod.manifest for pod in present})
        for pod in present:
            if pod.has_changed("hosts", view.hosts_file(pod.manifest)):
                (pod.root / "etc/hosts").write_text(pod.applied["hosts"])
            if pod.has_changed("rules", view.ruleset(pod.manifest)):
                network.nft(pod.host, pod.applied["rules"])
        for pod in present:
            self.tend(pod)

    def tend(self, pod):
        is_deleted = "deletionTimestamp" in pod.manifest["metadata"]
        if not is_deleted and self.fill_volumes(pod) and pod.container is None:
            assert pod.spec["image"] in self.images
            pod.container = Container(pod.manifest, pod.host, pod.root, self.prefix, pod.volumes)
            self.callback(pod.container.end)
        if pod.container and pod.exit_status is None:
            self.watch(pod, is_deleted)
            if pod.has_changed("status", pod.status()):
                path = f"{path_of(pod.manifest)}/status"
                self.server.call("PATCH", path, {"status": pod.status()})
        if is_deleted and (pod.container is None or pod.exit_status is not None):
            same = {"uid": pod.manifest["metadata"]["uid"]}
            options = {"gracePeriodSeconds": 0, "preconditions": same}
            status, text = self.server.request("DELETE", path_of(pod.manifest), options)
            assert status in (200, 404, 409), text

    def watch(self, pod, is_deleted):
        pod.exit_status = pod.container.process.poll()
        restarts = not is_deleted and pod.manifest["spec"]["restartPolicy"] != "Never"
        if pod.exit_status is not None and restarts:
            assert self.expects_restarts, f"a kubelet would have to restart {pod.name}"
            pod.earlier_statuses.append(pod.exit_status)
            pod.forget_container()
        elif pod.exit_status is not None:
            pod.is_ready = False
            network.ip(f"-n {pod.host} link set eth0 down")
        elif is_deleted:
            pod.stop()
        else:
            pod.probe(self.hub)

    def fill_volumes(self, pod):
        """Writes the pod's volumes, or returns False while a Secret or a ConfigMap is missing."""
        group = pod.manifest["spec"]["securityContext"].get("fsGroup")
        for volume in pod.manifest["spec"]["volumes"]:
            name = volume["name"]
            if volume.keys() & {"secret", "configMap", "projected"}:
                pod.volumes[name] = pod.directory / name
                if not self.project(pod, volume, group):
                    return False
            elif name not in pod.volumes:
                pod.volumes[name] = self.make_directory(pod, volume, group)
        return True

    def make_directory(self, pod, volume, group):
        """Makes the directory of an emptyDir or of a claim. A claim's is like the root of a fresh
        file system: only root may write there, unless a group is given."""
        if "emptyDir" in volume:
            directory, mode = pod.directory / volume["name"], 0o777
        else:
            claim = volume["persistentVolumeClaim"]["claimName"]
            directory, mode = self.directory / pod.manifest["metadata"]["namespace"] / claim, 0o755
        directory.mkdir(parents=True, exist_ok=True)
        os.chown(directory, 0, group or 0)
        directory.chmod(mode if group is None else mode | 0o2070)
        return directory

    def read_source(self, pod, source):
        """The files of a Secret or a ConfigMap, or None if that is missing."""
        if about := source.get("secret"):
            name, decode = f"secrets/{about.get('secretName', about.get('name'))}", base64.b64decode
        else:
            about = source["configMap"]
            name, decode = f"configmaps/{about['name']}", str.encode
        path = f"/api/v1/namespaces/{pod.manifest['metadata']['namespace']}/{name}"
        if not self.server.has(path):
            return None
        stored = self.server.call("GET", path)
        files = {key: decode(text) for key, text in stored.get("data", {}).items()}
        files |= {key: base64.b64decode(text) for key, text in stored.get("binaryData", {}).items()}
        items = about.get("items", [{"key": key, "path": key} for key in files])
        wanted = [item for item in items if item["key"] in files or not about.get("optional")]
        return {item["path"]: files[item["key"]] for item in wanted}

    def project(self, pod, volume, group):
        about = volume.get("projected") or volume.get("secret") or volume["configMap"]
        parts = [self.read_source(pod, source) for source in about.get("sources", [volume])]
        if None in parts:
            return False
        files = {name: contents for part in parts for name, contents in part.items()}
        if pod.has_changed(f"volume {volume['name']}", files):
            directory = pki.publish(pod.volumes[volume["name"]], files)
            for key in files:
                os.chown(directory / key, 0, group or 0)
                (directory / key).chmod(about["defaultMode"] | (0 if group is None else 0o440))
        return True
