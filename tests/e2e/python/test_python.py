"""The Python package, without PyTorch."""

import ast
import json
import re
import signal
import time

import pytest
from harness import BUILD, MUSTER, ROOT, WAIT_LIMIT_S, plain_build_only, run, succeed
from harness.pythons import (
    EXAMPLES,
    RANKS,
    built_python,
    cases_in,
    doc_blocks,
    launch,
    script,
    without_thread_sanitizer,
)

pytestmark = without_thread_sanitizer
PACKAGE = ROOT / "client/python"


@pytest.fixture(scope="module")
def python():
    return built_python()


@pytest.mark.parametrize("case", cases_in("numpy_cases.py"))
def test_on_three_ranks(python, case):
    assert launch(3, *python, RANKS / "numpy_cases.py", case).stdout == f"{case} passed\n" * 3


@pytest.mark.parametrize("block", doc_blocks(uses_torch=False), ids=lambda text: str(len(text)))
def test_the_manuals_programs_run(python, block):
    assert launch(3, *python, "-c", block, flags=["--on-failure", "shrink"]).stderr == ""


@pytest.mark.lengthy
def test_three_ranks_grow_the_trees_that_one_does(python, tmp_path):
    for size in (1, 3):
        command = [*python, EXAMPLES / "boosted_trees.py", "--trees", 5]
        output = launch(size, *command, "--save", tmp_path / str(size)).stdout
        assert float(output.split()[-1]) > 0.8
    trees = json.loads((tmp_path / "1").read_text())
    assert [len(tree["splits"]) for tree in trees] == [15] * 5
    assert json.loads((tmp_path / "3").read_text()) == trees


WAITS = {
    "collective": "world.allreduce(bytearray(1))",
    "request": "world.start.barrier().wait()",
    "timed request": "world.start.barrier().wait(3600)",
    "receive": "world.receive(bytearray(1))",
    "group": "node.group('never', 2)",
    "instance": "world.resolve('never', 'barrier')",
    "value": "node.kv.get('never', 3600)",
    "route": "node.routes.lookup('never', 3600)",
    "barrier": "node.barrier('never')",
    "event": "[*iter(node.events.next, None)]",
    "join": "muster.join(job='never', workers=2)",
    "finish": "node.finish()",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_every_wait(cluster, python, wait):
    program = script(f"""
        import muster, signal
        with muster.join(workers=2, finish_timeout=3600) as node, node.world() as world:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            {WAITS[wait]}
    """)
    waiter = cluster.node(*python, *program)
    succeed([cluster.scripted_rank(workers=2)], "join", "form")
    assert waiter.wait(WAIT_LIMIT_S) == -signal.SIGINT
    assert waiter.logged().count("Traceback") == 1
    assert waiter.logged().endswith("KeyboardInterrupt\n")


def test_an_exception_that_leaves_a_nodes_block_reaches_the_others(python):
    program = script("""
        import muster
        with muster.join() as node:
            world = node.world()
            world.barrier()
            world.barrier() if world.rank == 0 else {}["misspelt"]
    """)
    errors = launch(2, *python, *program, status=1).stderr
    assert re.search("PeerAbortedError: .*KeyError: 'misspelt'", errors)


@pytest.mark.parametrize("block", ["with muster.join() as node:", "for node in [muster.join()]:"])
def test_an_exception_is_the_jobs_first_cause(cluster, python, block):
    program = script(f"""
        import muster
        {block}
            world = node.world()
            world.barrier()
            try:
                world.barrier() if world.rank == 0 else {{}}["misspelt"]
            except muster.MusterError as error:
                raise OSError("a victim's own words") from error
    """)
    ranks = [cluster.node(*python, *program, workers=2, rank=i) for i in range(2)]
    assert [rank.wait(WAIT_LIMIT_S) for rank in ranks] == [1, 1]
    cause = cluster.job()["firstCause"]
    assert (cause["rank"], "KeyError: 'misspelt'" in cause["message"]) == (1, True), cause


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "wait",
    ["world.barrier()", "world.receive(bytearray(1), 1)", "world.start.barrier().wait(3)"],
)
def test_time_in_which_a_rank_is_stopped_counts_against_no_timeout(cluster, python, wait):
    program = script(f"""
        import muster, sys, threading
        with muster.join(op_timeout=3) as node, node.world() as world:
            if world.rank == 0:
                threading.Timer(0.3, print, ["waiting"]).start()
                {wait}
            else:
                sys.stdin.readline()
                world.send(b"x", 0) if "receive" in {wait!r} else world.barrier()
    """)
    waiter, other = (cluster.node(*python, *program, workers=2, rank=i) for i in range(2))
    assert waiter.line() == "waiting"
    waiter.send_signal(signal.SIGSTOP)
    time.sleep(3.5)
    waiter.send_signal(signal.SIGCONT)
    time.sleep(0.3)
    other.tell("")
    assert [waiter.wait(WAIT_LIMIT_S), other.wait(WAIT_LIMIT_S)] == [0, 0], waiter.logged()


def test_python_and_c_ranks_work_together_and_a_death_is_named(cluster, python):
    program = script("""
        import muster
        with muster.join(workers=2, rank=1, on_failure="shrink", node_id="snake") as node:
            try:
                with node.world() as world:
                    print(world.broadcast(bytearray(0), dtype="i32") == b"")
                    world.barrier()
            except muster.PeerLostError as error:
                print(error.rank, error)
            print(node.world().size, node.rank)
    """)
    snake = cluster.node(*python, *program)
    scripted_rank = cluster.scripted_rank(workers=2, node_id="c", on_failure="shrink")
    succeed([scripted_rank], "join", "form", "broadcast count=0")
    assert snake.line() == "True"
    scripted_rank.kill()
    assert snake.line().startswith('0 barrier #2 in group "world": rank 0 (node c) was lost')
    assert (snake.line(), snake.wait(WAIT_LIMIT_S)) == ("1 0", 0)
    assert cluster.job()["state"] == "JOB_STATE_FINISHED"


def test_a_signal_handler_can_ask_to_leave(cluster, python):
    program = script("""
        import muster, signal
        with muster.join(on_failure="shrink", workers=2) as node, node.world() as world:
            signal.signal(signal.SIGTERM, lambda *_: node.request_leave())
            print("ready")
            while not (commit := world.commit()).is_resize_due:
                pass
            print(commit.is_leaving)
    """)
    ranks = [cluster.node(*python, *program) for _ in range(2)]
    assert [rank.line() for rank in ranks] == ["ready"] * 2
    ranks[0].terminate()
    assert [(rank.line(), rank.wait(WAIT_LIMIT_S)) for rank in ranks] == [("True", 0), ("False", 0)]


def test_closing_a_node_ends_its_waits_and_a_child_cannot_use_it(cluster, python):
    program = script("""
        import muster, os, threading
        node = muster.join(workers=1)
        world = node.world()
        if os.fork() == 0:
            try:
                world.barrier()
            except muster.MusterError as error:
                print(error.reason.name)
            world.close(), node.close(), os._exit(0)
        os.wait()
        world.barrier()
        thread = threading.Thread(target=node.kv.get, args=("never", 3600))
        thread.start()
        thread.join(0.3)
        node.close()
        thread.join()
    """)
    rank = cluster.node(*python, *program)
    assert rank.line() == "FORKED"
    assert rank.wait(WAIT_LIMIT_S) == 0
    assert re.search("MusterError: .*(interrupted|is closed)", rank.logged())


def test_a_node_lists_its_colleagues_and_gives_up_on_a_group_in_time(cluster, python):
    program = script("""
        import muster
        with muster.join(workers=2, rank=1, node_id="snake", finish_timeout=0) as node:
            print([(one.node_id, one.role, one.rank) for one in node.colleagues()])
            for form in (node.world, lambda **limit: node.group("never", 2, **limit)):
                try:
                    form(join_timeout=0.02)
                except muster.DeadlineError as error:
                    print(error.reason.name)
    """)
    snake = cluster.node(*python, *program)
    succeed([cluster.scripted_rank(workers=2, node_id="c")], "join")
    assert snake.line() == "[('c', 'worker', 0), ('snake', 'worker', 1)]"
    assert (snake.line(), snake.line(), snake.wait(WAIT_LIMIT_S)) == ("TIMEOUT", "TIMEOUT", 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("workers=0", "InvalidArgumentError: workers is 0"),
        ("rank=-1", "rank is -1"),
        ("transport='udp'", "expected one of auto, tls, plaintext"),
        ("node_timeout='5s'", "node_timeout is '5s'; expected seconds"),
        ("node_timeout=0.01", "options.node_timeout_ms"),
        ("workers=2", "there is no scheduler"),
        ("'localhost:1', tls_dir='/nowhere'", "NotFoundError: options.tls_dir"),
    ],
)
def test_bad_settings_are_named(python, arguments, words):
    assert words in run(*python, "-c", f"import muster; muster.join({arguments})", status=1).stderr


@plain_build_only
def test_the_package_keeps_up_with_the_library(python):
    headers = "".join(path.read_text() for path in ROOT.glob("*/include/muster/*.h"))
    numbers = dict(re.findall(r"MUSTER_(\w+) = (\d+)", headers))
    listing = script("""
        import inspect, json, muster
        kinds = {"": muster.Status, "REASON_": muster.Reason, "EVENT_": muster.EventType}
        names = {prefix + item.name: str(item.value) for prefix in kinds for item in kinds[prefix]}
        print(json.dumps([muster.__version__, names, [*inspect.signature(muster.join).parameters]]))
    """)
    version, names, settings = json.loads(run(*python, *listing).stdout)
    assert version in run(MUSTER, "--version").stdout.split()
    assert names.items() <= numbers.items()
    assert {name for name in numbers if re.match("REASON_|EVENT_(?!DATA)", name)} <= set(names)
    documented = re.findall(r"^\| `MUSTER_(\w+)` ", (ROOT / "docs/settings.md").read_text(), re.M)
    assert sorted(settings) == sorted(name.lower() for name in documented)
    assert (BUILD / "python/muster/py.typed").exists()


def test_nothing_in_the_package_can_unpickle():
    sources = list(PACKAGE.glob("src/**/*.py"))
    assert len(sources) > 15
    for path in sources:
        for item in ast.walk(ast.parse(path.read_text())):
            words = {getattr(item, field, None) for field in ("name", "module", "attr", "id")}
            assert not words & {"pickle", "marshal", "load", "eval", "exec"}, path
