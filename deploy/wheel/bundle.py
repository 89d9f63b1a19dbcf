"""Turns a wheel that is linked to a conda environment's libraries into one that carries them.

auditwheel copies the libraries in and gives their files unique names, but their symbols keep the
usual ones. The loader looks a symbol up in the program and in every RTLD_GLOBAL library first, so
the wheel would call another OpenSSL if the process had one. If the wheel were itself loaded with
RTLD_GLOBAL, other libraries would call its OpenSSL. So every symbol that the bundled libraries
export first gets a prefix, both in them and in the files that use them.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PINS = Path(__file__).with_name("libraries.txt")
SYMBOL_PREFIX = "muster_bundled_"
GLIBC = re.compile(r"(lib(c|dl|m|pthread|rt)|ld-linux-[\w-]+)\.so\.\d")
PUBLIC_DOMAIN = {"libsqlite"}


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def is_elf(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(b"\x7fELF")


def copy_dependencies(binaries: list[Path], environment: Path, target: Path) -> list[Path]:
    """Copies every library that the binaries need, directly or not, except glibc and themselves."""
    found = list(binaries)
    for binary in found:
        for name in run("patchelf", "--print-needed", binary).split():
            if not GLIBC.fullmatch(name) and name not in (path.name for path in found):
                run("strip", "--strip-unneeded", "-o", target / name, environment / "lib" / name)
                found.append(target / name)
    return found[len(binaries) :]


def prefix_symbols(libraries: list[Path], users: list[Path], scratch: Path) -> None:
    names = set()
    for library in libraries:
        listing = run("nm", "--dynamic", "--defined-only", "--without-symbol-versions", library)
        # An absolute symbol is the name of a version, such as OPENSSL_3.0.0.
        names |= {name for _, kind, name in map(str.split, listing.splitlines()) if kind != "A"}
    table = scratch / "symbols"
    table.write_text("".join(f"{name} {SYMBOL_PREFIX}{name}\n" for name in sorted(names)))
    for binary in libraries + users:
        run("patchelf", "--rename-dynamic-symbols", table, binary)


def drop_absolute_search_paths(binary: Path) -> None:
    """conda's compiler adds its environment, where auditwheel would find the original libraries."""
    paths = run("patchelf", "--print-rpath", binary).strip().split(":")
    kept = ":".join(path for path in paths if path.startswith("$ORIGIN"))
    run("patchelf", *(["--set-rpath", kept] if kept else ["--remove-rpath"]), binary)


def copy_licences(libraries: list[Path], environment: Path, target: Path) -> None:
    """Makes a folder for each package that the libraries come from, named with its version."""
    files = {f"lib/{library.name}" for library in libraries}
    for record in (environment / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if files.isdisjoint(package["files"]):
            continue
        if f"\n{package['name']}={package['version']}" not in PINS.read_text():
            sys.exit(f"The wheel would carry {package['name']}, which {PINS} does not pin.")
        folder = target / f"{package['name']}-{package['version']}"
        if package["name"] in PUBLIC_DOMAIN:
            folder.mkdir(parents=True)
            (folder / "NOTICE").write_text("This library is in the public domain.\n")
        else:
            shutil.copytree(Path(package["extracted_package_dir"], "info/licenses"), folder)


def bundle(wheel: Path, environment: Path, platform: str, output: Path, scratch: Path) -> None:
    run("wheel", "unpack", "--dest", scratch / "unpacked", wheel)
    (tree,) = (scratch / "unpacked").iterdir()
    (information,) = tree.glob("*.dist-info")
    binaries = sorted(filter(is_elf, tree.rglob("*")))

    private = scratch / "libraries"
    private.mkdir()
    libraries = copy_dependencies(binaries, environment, private)
    prefix_symbols(libraries, binaries, scratch)
    for binary in binaries:
        drop_absolute_search_paths(binary)
    copy_licences(libraries, environment, information / "licenses")

    run("wheel", "pack", "--dest-dir", scratch, tree)
    (packed,) = scratch.glob("*.whl")
    os.environ["AUDITWHEEL_LD_LIBRARY_PATH"] = str(private)
    run("auditwheel", "repair", "--plat", platform, "--only-plat", "--wheel-dir", output, packed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("environment", type=Path)
    parser.add_argument("platform", help="such as manylinux_2_28_x86_64")
    parser.add_argument("output", type=Path, help="the directory for the new wheel")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle(given.wheel, given.environment, given.platform, given.output, Path(scratch))


if __name__ == "__main__":
    main()
