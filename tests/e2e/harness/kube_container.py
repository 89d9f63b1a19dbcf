"""A stand-in for a container runtime. A container is PID 1 of its own namespaces, as the pod's
user, without capabilities, on a root made of this host's /usr with a build as /usr/local. It
applies no seccomp profile and no resource limits."""

import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path

import network

PATH = "/usr/local/bin:/usr/bin:/bin"


def expand(text, variables):
    """Expands text as Kubernetes does: $(NAME) if that is known, and $$ to $."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


def downward_value(pod, path):
    entry = re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path)
    if entry:
        return pod["metadata"].get(entry[1], {}).get(entry[2], "")
    part, field = path.split(".")
    return pod[part][field]


def variables_of(pod, container):
    assert pod["spec"]["enableServiceLinks"] is False, "the stand-in makes no service links"
    variables = {}
    for entry in container.get("env", []):
        variables[entry["name"]] = (
            downward_value(pod, entry["valueFrom"]["fieldRef"]["fieldPath"])
            if "valueFrom" in entry
            else expand(entry.get("value", ""), variables)
        )
    return variables


def mount_commands(container, root, prefix, volumes):
    binds = [("/usr", "/usr", True), (prefix, "/usr/local", True)]
    for mount in container["volumeMounts"]:
        assert mount.keys() <= {"name", "mountPath", "readOnly"}, mount
        binds.append((volumes[mount["name"]], mount["mountPath"], mount.get("readOnly", False)))
    for directory in ("/proc", "/dev", *(target for _, target, _ in binds)):
        Path(f"{root}{directory}").mkdir(parents=True, exist_ok=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).unlink(missing_ok=True)
        (root / name).symlink_to(f"usr/{name}")
    for device in ("/dev/null", "/dev/urandom"):
        Path(f"{root}{device}").touch()
        binds.append((device, device, False))
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    binds.insert(0, (root, "", container["securityContext"].get("readOnlyRootFilesystem", False)))
    for source, target, is_read_only in binds:
        yield ["mount", "-o", "bind,ro" if is_read_only else "bind", source, f"{root}{target}"]
    yield ["mount", "-t", "proc", "proc", root / "proc"]


def privilege_flags(pod, container):
    context = pod["spec"]["securityContext"] | container["securityContext"]
    yield from (f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}")
    yield f"--groups={context['fsGroup']}" if "fsGroup" in context else "--clear-groups"
    if context["capabilities"] == {"drop": ["ALL"]}:
        yield "--bounding-set=-all"
    if context["allowPrivilegeEscalation"] is False:
        yield "--no-new-privs"


class Container:
    def __init__(self, pod, host, root, prefix, volumes):
        (container,) = pod["spec"]["containers"]
        hostname = pod["spec"].get("hostname", pod["metadata"]["name"])
        variables = variables_of(pod, container)
        words = [expand(word, variables) for word in container["command"] + container["args"]]
        variables = {"PATH": PATH, "HOSTNAME": hostname} | variables
        last = ["exec", "chroot", root, "setpriv", *privilege_flags(pod, container)]
        last += ["--pdeathsig=keep", "env", "-i", *map("=".join, variables.items()), *words]
        steps = [["hostname", hostname], *mount_commands(container, root, prefix, volumes), last]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        apart = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]
        self.log = root.parent / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*network.inside(host), *apart, "sh", "-ec", script],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def pid(self):
        """The id of the container's PID 1 outside its namespace, or None unless it is running."""
        if self.process.poll() is not None:
            return None
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        return int(children) if children else None

    def send_signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            if pid := self.pid():
                os.kill(pid, number)

    def end(self):
        self.process.kill()
        self.process.wait()
