"""Clean systems of Debian or Ubuntu, made by debootstrap. They are of the host's release unless a
test names another."""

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
HOST = platform.freedesktop_os_release()
DEBIAN_13, UBUNTU_22_04 = "trixie", "jammy"
UBUNTU_KEYRING = "usr/share/keyrings/ubuntu-archive-keyring.gpg"


def host_environment():
    """Returns the host's whole environment, since a proxy may be named there."""
    return os.environ | {"DEBIAN_FRONTEND": "noninteractive"}


def run_in(root, script, status=0):
    """Runs a command in the root, on the host's network, which apt needs."""
    proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    variables = proxies | SYSTEM_PATH | {"DEBIAN_FRONTEND": "noninteractive"}
    command = [*ALONE, *inside(root), "sh", "-ec", script]
    return run(*command, status=status, env=variables, timeout=INSTALL_S)


def _find_mirror(release):
    """Returns, in a list, where this host's apt gets its own release. For a release of the other
    distribution the list is empty, which leaves the choice to debootstrap."""
    if release != HOST["VERSION_CODENAME"] and (release == UBUNTU_22_04) != (
        HOST["ID"] == "ubuntu"
    ):
        return []
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    query = ["apt-get", "indextargets", "--no-release-info", "--format", fields]
    rows = [line.split() for line in run(*query, "Identifier: Packages").stdout.splitlines()]
    mirrors = [row[2] for row in rows if row[:2] == [HOST["VERSION_CODENAME"], "main"]]
    assert mirrors, "apt has no source for the main component of this host's release"
    return mirrors[:1]


def _bootstrap(root, release):
    options = ["--variant=minbase"]
    if release == UBUNTU_22_04 and not Path("/", UBUNTU_KEYRING).exists():
        # Debian 12 has no package of Ubuntu's keys, but Debian 13 does.
        keys = archive("ubuntu-keyring", release=DEBIAN_13)
        run("tar", "--extract", "--file", keys, "--directory", root.parent, f"./{UBUNTU_KEYRING}")
        options.append(f"--keyring={root.parent / UBUNTU_KEYRING}")
    command = [*ALONE, "debootstrap", *options, release, root, *_find_mirror(release)]
    run(*command, env=host_environment(), timeout=INSTALL_S)

    if "ID=ubuntu" in (root / "usr/lib/os-release").read_text():
        # These are what an installed system has. debootstrap would be slow to read universe.
        sources = root / "etc/apt/sources.list"
        mirror = sources.read_text().split()[1]
        pockets = (release, f"{release}-updates")
        sources.write_text("".join(f"deb {mirror} {pocket} main universe\n" for pocket in pockets))
    shared = ["Acquire::Check-Date", "Acquire::Check-Valid-Until", "Acquire::http::Proxy"]
    settings = run("apt-config", "dump", *shared).stdout + 'Acquire::Languages "none";\n'
    (root / "etc/apt/apt.conf.d/host").write_text(settings)
    (root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")


def unpack(archive, root):
    root.mkdir()
    run("tar", "--extract", "--numeric-owner", "--file", archive, "--directory", root)
    # Names resolve as they do on the host now, not as they did when the archive was made.
    for name in ("etc/hosts", "etc/resolv.conf"):
        (root / name).unlink(missing_ok=True)
        (root / name).write_text(Path("/", name).read_text())


def cached(name, make, recipe=""):
    """Returns a tar file of the root that `make` fills. It is kept until the recipe changes."""
    recipe += Path(__file__).read_text() + str(HOST)
    kept = CACHE / f"{name}.{hashlib.sha256(recipe.encode()).hexdigest()[:12]}.tar"
    if kept.exists():
        return kept
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        root = Path(scratch, "root")
        make(root)
        run_in(root, "apt-get clean; rm -r /var/lib/apt/lists/*")
        run("tar", "--create", "--numeric-owner", "--file", f"{root}.tar", "--directory", root, ".")
        for outdated in CACHE.glob(f"{name}.*.tar"):
            outdated.unlink()
        os.rename(f"{root}.tar", kept)
    return kept


def archive(*packages, release=None):
    """Returns a tar file of that release with only these packages added."""
    release = release or HOST["VERSION_CODENAME"]

    def make(root):
        if packages:
            unpack(archive(release=release), root)
            install(root, *packages)
        else:
            _bootstrap(root, release)

    return cached("+".join((release, *packages)), make)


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
        unpack(archive(*packages), root)
        shutil.copytree(_build_packages(), root / "packages")
        yield root
    finally:
        shutil.rmtree(root, ignore_errors=True)
