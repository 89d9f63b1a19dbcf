"""Follows docs/tutorial.md after its installation, with namespaces for the two hosts."""

import re

import network
import pytest
from harness import BUILD, ROOT, WAIT_LIMIT_S, environment, plain_build_only, until

PAGE = (ROOT / "docs/tutorial.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
HOSTS = {"host1": 1, "host2": 2}
STAND_INS = """
ssh() { (cd ../../$1 && "${@:2}"); }
scp() { to=${!#}; cp "${@:1:$#-1}" "../../${to/:/\\/}"; }
"""


def find_block(words):
    """Gives the commands that have these words, and the next output that the page shows."""
    (place,) = (i for i, (kind, text) in enumerate(BLOCKS) if kind == "sh" and words in text)
    shown = next(text for kind, text in BLOCKS[place:] if kind == "text")
    return BLOCKS[place][1], shown


def check_output(output, words):
    lines = output.splitlines()
    for shown in find_block(words)[1].splitlines():
        pattern = ".*".join(re.escape(part) for part in shown.split("..."))
        found = [line for line in lines if re.fullmatch(pattern, line)]
        assert found, f"{shown}\nis not in\n{output}"
        lines.remove(found[0])


def output_of(process):
    assert process.wait(WAIT_LIMIT_S) == 0, process.logged()
    return (process.unread + process.stdout.read()).decode()


@pytest.mark.slow
@plain_build_only
def test_the_tutorial_gives_the_output_that_it_shows(lan, tmp_path):
    site = lan(len(HOSTS))
    site.names.write_text(f"{network.ipv4(1)} host1\n")
    for host in HOSTS:
        (tmp_path / host / "muster-tutorial").mkdir(parents=True)
    (program,) = (text for kind, text in BLOCKS if kind == "python")
    (tmp_path / "host1/muster-tutorial/fit.py").write_text(program)
    variables = environment() | {"PYTHONPATH": f"{BUILD}/python", "PYTHON_EXEC": "/usr/bin/python3"}
    variables |= {"PATH": f"{BUILD}/bin:{variables['PATH']}", "PYTHONDONTWRITEBYTECODE": "1"}

    def start(host, words, process=""):
        script = STAND_INS + find_block(words)[0].replace("PROCESS", process)
        script = re.sub(r"^(musterd |muster run )", r"exec \1", script, flags=re.MULTILINE)
        command = [*site.on(HOSTS[host]), "bash", "-ec", script]
        return site.spawn(*command, cwd=tmp_path / host / "muster-tutorial", env=variables)

    check_output(output_of(start("host1", "-n 3")), "-n 3")

    output_of(start("host1", "certs init"))
    output_of(start("host1", "scp"))
    assert start("host1", "musterd scheduler").line().startswith("listening on")
    for launcher in [start(host, "certs/node fit.py 30") for host in HOSTS]:
        check_output(output_of(launcher), "certs/node fit.py 30")

    launchers = [start(host, "shrink") for host in HOSTS]
    victim = re.search(r"process (\d+)", launchers[0].line())[1]
    output_of(start("host1", "kill -9", victim))
    until(lambda: " of 3 is process" in launchers[0].line())
    check_output(output_of(start("host1", "muster status")), "muster status")
    check_output(output := output_of(launchers[1]), "kill -9")
    assert (output_of(launchers[0]) + output).count("the slope is 3.000") == 3
