"""Clean systems of the host's release, made by debootstrap from the mirror that its apt uses."""

import contextlib
import functools
import hashlib
import os
import platform
import shutil
import tempfile
from pathlib import Path

from harness import ROOT, run
from harness.isolation import ALONE, SYSTEM_PATH, inside

CACHE = ROOT / "build/roots"
INSTALL_S = 900


def host_environment():
    """Returns the host's whole environment, since a proxy may be named there."""
    return os.environ | {"DEBIAN_FRONTEND": "noninteractive"}


def run_in(root, script, status=0):
    """Runs a command in the root, on the host's network, which apt needs."""
    proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    variables = proxies | SYSTEM_PATH | {"DEBIAN_FRONTEND": "noninteractive"}
    command = [*ALONE, *inside(root), "sh", "-ec", script]
    return run(*command, status=status, env=variables, timeout=INSTALL_S)


def _find_mirror(suite):
    """Where this host's apt gets its own release, and which components it takes."""
    fields = "$(RELEASE) $(REPO_URI) $(COMPONENT)"
    query = ["apt-get", "indextargets", "--no-release-info", "--format", fields]
    rows = [line.split() for line in run(*query, "Identifier: Packages").stdout.splitlines()]
    sources = [row[1:] for row in rows if row[0] == suite and len(row) == 3]
    mirror = next((uri for uri, component in sources if component == "main"), None)
    assert mirror, f"apt has no source for the main component of {suite}"
    return mirror, sorted({component for uri, component in sources if uri == mirror})


def _bootstrap(root):
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirror, components = _find_mirror(suite)
    options = ["--variant=minbase", f"--components={','.join(components)}"]
    command = [*ALONE, "debootstrap", *options, suite, root, mirror]
    run(*command, env=host_environment(), timeout=INSTALL_S)

    shared = ["Acquire::Check-Date", "Acquire::Check-Valid-Until", "Acquire::http::Proxy"]
    settings = run("apt-config", "dump", *shared).stdout + 'Acquire::Languages "none";\n'
    (root / "etc/apt/apt.conf.d/host").write_text(settings)
    (root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")


def _unpack(archive, root):
    root.mkdir()
    run("tar", "--extract", "--numeric-owner", "--file", archive, "--directory", root)


def archive(*packages):
    """Returns a tar file of the host's release with only these packages added. It is kept for later
    runs."""
    recipe = Path(__file__).read_text() + str([platform.freedesktop_os_release(), packages])
    name = "+".join(("minimal", *packages))
    kept = CACHE / f"{name}.{hashlib.sha256(recipe.encode()).hexdigest()[:12]}.tar"
    if kept.exists():
        return kept
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        root = Path(scratch, "root")
        if packages:
            _unpack(archive(), root)
            install(root, *packages)
        else:
            _bootstrap(root)
        run_in(root, "apt-get clean; rm -r /var/lib/apt/lists/*")
        run("tar", "--create", "--numeric-owner", "--file", f"{root}.tar", "--directory", root, ".")
        for outdated in CACHE.glob(f"{name}.*.tar"):
            outdated.unlink()
        os.rename(f"{root}.tar", kept)
    return kept


def install(root, *packages):
    apt = "apt-get -qq -o APT::Update::Error-Mode=any"
    run_in(root, f"{apt} update; {apt} install --no-install-recommends {' '.join(packages)}")


@functools.cache
def _build_packages():
    directory = CACHE / "packages"
    shutil.rmtree(directory, ignore_errors=True)
    run(ROOT / "deploy/build-packages.sh", directory, env=host_environment(), timeout=INSTALL_S)
    return directory


@contextlib.contextmanager
def fresh(root, *packages):
    """A root with those of Debian's packages installed, and with ours lying in /packages."""
    try:
        _unpack(archive(*packages), root)
        shutil.copytree(_build_packages(), root / "packages")
        # Names resolve as they do on the host now, not as they did when the archive was made.
        for name in ("etc/hosts", "etc/resolv.conf"):
            (root / name).write_text(Path("/", name).read_text())
        yield root
    finally:
        shutil.rmtree(root, ignore_errors=True)
