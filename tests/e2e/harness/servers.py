"""`musterd server` processes, and models and plans for them."""

import json
import signal
import struct

import numpy as np

from harness import MUSTER, MUSTERD, NEVER, WAIT_LIMIT_S, environment, run, until

TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U8": "u1"}
TYPES["BOOL"] = "?"


def type_name(array):
    return next(name for name, code in TYPES.items() if array.dtype == code)


def save_model(path, tensors):
    header, offset = {}, 0
    for name, array in tensors.items():
        place = [offset, offset := offset + array.nbytes]
        header[name] = {"dtype": type_name(array), "shape": array.shape, "data_offsets": place}
    text = json.dumps(header).encode()
    data = b"".join(array.tobytes() for array in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def load_model(path):
    contents = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", contents)[0]
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(
            contents[start:][slice(*entry["data_offsets"])], TYPES[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }


def write_plan(directory, tensors, **fields):
    """Writes a plan whose windows never close, unless the fields say otherwise."""
    save_model(directory / "initial.safetensors", tensors)
    plan = {"name": "test", "model": "initial.safetensors", "iterations": 3, "clients": 2}
    plan |= {"start_window": NEVER, "update_window": NEVER} | fields
    (directory / "plan.json").write_text(json.dumps(plan))
    return directory / "plan.json"


def client_directory(certs, name):
    if not (certs / name).exists():
        run(MUSTER, "certs", "issue", certs, name, "--kind", "client")
    return certs / name


class Server:
    """A server process. Keywords are MUSTER_ variables. Its address stays the same when it is
    started again."""

    def __init__(self, spawn, certs, *flags, prefix=(), listen="127.0.0.3:0", **settings):
        self.spawn = spawn
        self.certs = certs
        self.flags = flags
        self.prefix = prefix
        self.address = listen
        self.settings = {"tls_dir": certs / "server"} | settings
        self.start()

    @classmethod
    def in_job(cls, cluster, node_id, *flags, **settings):
        defaults = {"scheduler": cluster.address, "job": "job", "node_timeout": NEVER}
        return cls(cluster.spawn, cluster.certs, *flags, node_id=node_id, **defaults | settings)

    def start(self):
        command = [*self.prefix, MUSTERD, "server", "--listen", self.address, *self.flags]
        self.process = self.spawn(*command, env=environment(**self.settings))
        self.address = self.process.line().removeprefix("listening on ")
        if "--ops-listen" in self.flags:
            self.ops_address = self.process.line().removeprefix("ops port on ")

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(WAIT_LIMIT_S)

    def restart(self):
        self.stop()
        self.start()

    def metrics(self):
        page = run(*self.prefix, "curl", "-sS", f"http://{self.ops_address}/metrics").stdout
        samples = (line.split() for line in page.splitlines() if not line.startswith("#"))
        return {name: float(number) for name, number in samples}

    def fl(self, *words, **options):
        target = ["--server", self.address, "--tls-dir", self.certs / "admin"]
        return run(*self.prefix, MUSTER, "fl", *words, *target, **options)

    def status(self):
        return json.loads(self.fl("status", "--json").stdout)

    def await_serving(self, servers=1):
        """Waits until the server is out of safe mode, as one of so many servers."""
        until(lambda: not (now := self.status())["safeMode"] and now["servers"] == servers)
        return self
