"""Checks the shape of the product's C code, from its sources and from a build's object files.

A module is NAME.c with NAME.h. It depends on the modules whose headers it includes and whose
symbols it uses. The rules are that modules form no cycle, that no external symbol and no struct
tag in a header is defined twice, and that each folder says what it is for.
"""

import argparse
import graphlib
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRODUCT = ("certs", "client", "common", "server")
EXAMPLES = ROOT / "client/examples"

# For each module, the modules that it depends on, and through which headers and symbols.
Graph = dict[str, dict[str, set[str]]]


def module_of(path: Path) -> str:
    return str(path.relative_to(ROOT).with_suffix(""))


def find_sources() -> list[Path]:
    paths = (path for folder in PRODUCT for path in (ROOT / folder).rglob("*.[ch]"))
    return sorted(path for path in paths if not path.is_relative_to(EXAMPLES))


def read_symbols(build: Path, sources: set[Path]) -> Iterator[tuple[Path, str, bool]]:
    """Gives each source's external symbols, and whether it defines them or only uses them."""
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source not in sources:
            continue
        words = entry["command"].split()
        command = ["nm", "--extern-only", "--format=posix", words[words.index("-o") + 1]]
        listing = subprocess.check_output(command, cwd=entry["directory"], text=True)
        for name, kind, *_ in map(str.split, listing.splitlines()):
            if name != "main":
                yield source, name, kind != "U"


def find_cycles(graph: Graph) -> Iterator[str]:
    """Removes a dependency of each cycle that it reports, so as to find the next."""
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        links = list(pairwise(cycle))
        steps = (f"\n  {a} uses {b}: {', '.join(sorted(graph[a][b]))}" for a, b in links)
        yield "a cycle:" + "".join(steps)
        user, used = min(links, key=lambda link: len(graph[link[0]][link[1]]))
        del graph[user][used]


def find_faults(build: Path) -> Iterator[str]:
    sources = find_sources()
    symbols = list(read_symbols(build, set(sources)))
    graph: Graph = defaultdict(lambda: defaultdict(set))
    owners: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        text = source.read_text()
        for header in re.findall(r'^#include "(.+)"', text, re.MULTILINE):
            if ".." in Path(header).parts:
                yield f"{source} includes {header}; name it from the root instead"
            graph[module_of(source)][module_of(ROOT / header)].add(Path(header).name)
        if source.suffix == ".h":
            for tag in re.findall(r"^(?:typedef )?struct (\w+) \{", text, re.MULTILINE):
                owners[f"struct {tag}"].add(module_of(source))
    for source, name, is_defined in symbols:
        if is_defined:
            owners[name].add(module_of(source))
    for source, name, _ in symbols:
        for owner in owners.get(name, ()):
            graph[module_of(source)][owner].add(name)
    for module, used in graph.items():
        used.pop(module, None)

    for name, modules in owners.items():
        if len(modules) > 1:
            yield f"{name} is defined in {' and in '.join(sorted(modules))}"
    yield from find_cycles(graph)
    for path in (path for folder in PRODUCT for path in (ROOT / folder).rglob("CMakeLists.txt")):
        if not path.read_text().startswith("# "):
            yield f"{path} must begin with a comment that says what its folder is for"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    faults = list(find_faults(parser.parse_args().build.resolve()))
    print(*faults, sep="\n")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
