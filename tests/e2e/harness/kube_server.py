"""A real etcd, kube-apiserver and kube-controller-manager, on the loopback of a network namespace
that leads nowhere."""

import base64
import concurrent.futures
import contextlib
import ctypes
import http.client
import json
import os
import socket
import ssl
import subprocess

import network

from harness import WAIT_LIMIT_S, environment, pki, run, until

SERVICE_RANGE = "10.96.0.0/24"
CONTROLLERS = "deployment,replicaset,statefulset,job,disruption,endpointslice,serviceaccount"


def connect_from(namespace, address, timeout=WAIT_LIMIT_S):
    """Returns a socket that is connected from the namespace. A temporary thread enters the
    namespace and makes the socket, which stays there after the thread ends."""

    def connect():
        with open(f"/run/netns/{namespace}") as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), network.CLONE_NEWNET) != 0:
                raise RuntimeError(f"enter {namespace}: {os.strerror(ctypes.get_errno())}")
        return socket.create_connection(address, timeout)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(connect).result()


class Server(contextlib.ExitStack):
    def __init__(self, namespace, directory):
        super().__init__()
        self.namespace = namespace
        self.directory = directory
        self.processes = {}
        self.connection = None
        authority = pki.Holder()
        pki.publish(directory / "server", authority.issue("127.0.0.1").files())
        admin = authority.issue(subject={"CN": "admin", "O": "system:masters"}).files()
        own = pki.publish(directory / "admin", admin)
        self.tls = ssl.create_default_context(cafile=own / "ca.crt")
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.tls.load_cert_chain(own / "tls.crt", own / "tls.key")
        self.write_config({name: base64.b64encode(text).decode() for name, text in admin.items()})
        self.env = environment() | {"HOME": str(directory), "KUBECONFIG": str(directory / "config")}

    def write_config(self, files):
        cluster = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority-data": files["ca.crt"],
        }
        user = {"client-certificate-data": files["tls.crt"], "client-key-data": files["tls.key"]}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.directory / "config").touch(0o600)
        (self.directory / "config").write_text(json.dumps(config))

    def launch(self, program, *flags):
        with (self.directory / f"{program}.log").open("w") as log:
            command = [*network.inside(self.namespace), program, *flags]
            process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)
        self.processes[program] = process
        self.callback(process.wait)
        self.callback(process.kill)

    def start(self):
        own = self.directory / "server"
        self.launch("etcd", f"--data-dir={self.directory}/etcd", "--unsafe-no-fsync")
        self.launch(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--tls-cert-file={own}/tls.crt",
            f"--tls-private-key-file={own}/tls.key",
            f"--client-ca-file={own}/ca.crt",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1:6443",
            f"--service-account-key-file={own}/tls.crt",
            f"--service-account-signing-key-file={own}/tls.key",
        )
        self.callback(self.disconnect)
        until(lambda: self.has("/readyz"))
        self.launch(
            "kube-controller-manager",
            f"--kubeconfig={self.env['KUBECONFIG']}",
            "--secure-port=0",
            "--leader-elect=false",
            f"--controllers={CONTROLLERS}",
        )
        self.await_namespace("default")

    def await_namespace(self, name):
        """Waits until pods are admitted, which needs a controller to make a service account."""
        until(lambda: self.has(f"/api/v1/namespaces/{name}/serviceaccounts/default"))

    def disconnect(self):
        if self.connection:
            self.connection.close()
        self.connection = None

    def request(self, method, path, body=None):
        """Calls the API server, and returns the HTTP status and the reply's text."""
        for program, process in self.processes.items():
            assert process.poll() is None, (self.directory / f"{program}.log").read_text()[-3000:]
        if self.connection is None:
            plain = connect_from(self.namespace, ("127.0.0.1", 6443))
            secure = self.tls.wrap_socket(plain, server_hostname="127.0.0.1")
            self.connection = http.client.HTTPConnection("127.0.0.1", 6443)
            self.connection.auto_open = False
            self.connection.sock = secure
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        text = None if body is None else json.dumps(body)
        try:
            self.connection.request(method, path, text, {"Content-Type": f"application/{kind}"})
            reply = self.connection.getresponse()
            answer = reply.status, reply.read().decode()
        except OSError:
            self.disconnect()
            raise
        if reply.will_close:
            self.disconnect()
        return answer

    def has(self, path):
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            return self.request("GET", path)[0] == 200
        return False

    def call(self, method, path, body=None):
        status, text = self.request(method, path, body)
        assert status in (200, 201), text
        return json.loads(text)

    def items(self, path):
        return self.call("GET", path)["items"]

    def run(self, *command, **options):
        """Runs kubectl or helm against this server."""
        return run(*network.inside(self.namespace), *command, env=self.env, **options)
