"""muster.federated, against real servers."""

import ast
import re
import signal

import numpy as np
import pytest
from harness import MUSTER, ROOT, WAIT_LIMIT_S, plain_build_only, run
from harness.pythons import EXAMPLES, built_python, script, without_thread_sanitizer
from harness.servers import Server, client_directory, load_model, write_plan

pytestmark = without_thread_sanitizer

PRELUDE = """
        import functools, sys, threading
        import muster, numpy as np
        from concurrent.futures import ThreadPoolExecutor
        from muster.federated import *

        def connect(who, **options):
            return Client(sys.argv[1], tls_dir=f"{sys.argv[2]}/{who}", **options)

        def raised(kind, call, *arguments):
            try:
                call(*arguments)
            except kind as error:
                return str(error)
            raise AssertionError(f"{call} did not raise {kind}")
"""


@pytest.fixture
def serve(spawn, certs, tmp_path):
    """Gives a command that runs a program beside a server. It may connect as alice or bob."""

    def start(program, **fields):
        plan = write_plan(tmp_path, {"w": np.zeros((2, 3), "f4")}, **fields)
        if "model" in fields:
            run(*built_python(), *script(PRELUDE + MIXED_MODEL), cwd=tmp_path)
        for name in ("alice", "bob"):
            client_directory(certs, name)
        server = Server(spawn, certs, "--plan", plan)
        return [*built_python(), *script(PRELUDE + program), server.address, certs]

    return start


MIXED_MODEL = """
        kinds = {"w": "f4", "brain": "f4", "half": "f2", "steps": "i8", "mask": "?", "own": "f8"}
        arrays = {name: np.zeros(2, kind) for name, kind in kinds.items()}
        arrays["gain"] = np.array(0.0)
        save_model("mixed", arrays, bfloat16=["brain"], metadata={"a": "b"})
"""


def test_two_clients_train_every_kind_of_tensor(serve):
    program = """
        def take_part(who, samples, change):
            plans = []

            def train(weights, plan):
                plans.append(plan)
                for name in ("w", "brain", "half", "steps", "own"):
                    weights[name] += change
                weights["mask"][0] = True
                weights["gain"] = weights["gain"] + change
                return weights, np.int64(samples), {"loss": np.float32(change)}

            with connect(who) as client:
                assert client.run(train) == 3
                assert client.run(train) == 0
                raised(FinishedError, client.start)
            return plans

        plans, _ = ThreadPoolExecutor().map(take_part, ("alice", "bob"), (1, 3), (8, 4))
        assert len({plan.pop("attempt") for plan in plans}) == 3
        shared = {"rate": 0.5, "layers": [1, {"a": None}], "instance": 1, "iterations": 3}
        assert plans == [shared | {"iteration": number} for number in (1, 2, 3)]

        with connect("alice") as client:
            final, earlier = client.model(), client.model(2)
            raised(muster.NotFoundError, client.model, 4)
        assert (final.name, final.metadata, final.plan["iteration"]) == ("test", {"a": "b"}, 3)
        assert (final.bfloat16, final.excluded) == ({"brain"}, {"mask", "own"})
        assert earlier["w"].tolist() == [10, 10]
        print({name: (str(one.dtype), one.tolist()) for name, one in final.items()})
    """
    hyperparameters = {"rate": 0.5, "layers": [1, {"a": None}]}
    output = run(*serve(program, model="mixed", exclude=["own"], hyperparameters=hyperparameters))
    assert ast.literal_eval(output.stdout) == {
        "w": ("float32", [15, 15]),
        "brain": ("float32", [15, 15]),
        "half": ("float16", [15, 15]),
        "steps": ("int64", [15, 15]),
        "mask": ("bool", [False, False]),
        "own": ("float64", [0, 0]),
        "gain": ("float64", 15),
    }


def test_float16_is_trained_as_float32_and_may_be_returned_as_either(serve, tmp_path):
    program = """
        alice, worker = connect("alice"), connect("admin")
        weights = alice.start()
        assert (weights["half"].dtype, weights.float16) == ("f4", {"half"})
        save_model("copy", weights)
        assert load_model("copy")["half"].dtype == "f2"
        huge = {"half": np.float32([1, 7e4])}
        assert "too large for F16" in raised(ValueError, alice.update, huge, 1)
        alice.update({"half": np.float16([1, 2])}, 1)
        for _ in range(4):
            aggregate = worker.pull_aggregate()
            aggregate["half"] += 2**-12
            worker.push_weights(aggregate)
            worker.push_metrics()
            alice.update(alice.start(), 1)
        print(alice.model()["half"].tolist())
    """
    command = serve(program, model="mixed", clients=1, iterations=9, hybrid={"window": "1h"})
    result = run(*command, cwd=tmp_path)
    assert (result.stdout, result.stderr) == (f"{[1 + 2**-10, 2.0]}\n", "")


def test_wrong_answers_are_named_and_a_corrected_one_counts(serve):
    program = """
        refusal = functools.partial(raised, muster.InvalidArgumentError)
        client = connect("alice")
        good = np.arange(6, dtype="f4").reshape(3, 2).T
        assert "call start first" in refusal(client.update, {"w": good}, 1)
        assert "call pull_aggregate first" in refusal(client.push_metrics)
        assert "train is None" in refusal(client.run, None)
        for words, result in [
            ("train returned NoneType;", None),
            ("train returned dict;", {"w": good}),
            ("train returned tuple of 4;", ({"w": good}, 1, {}, 0)),
            ("weights is of type list", ([good], 1)),
            ('the model has no tensor "v"', ({"v": good}, 1)),
            ('"w" is of type list', ({"w": good.tolist()}, 1)),
            ('"w" has dtype float64; expected float32', ({"w": good.astype("f8")}, 1)),
            ('"w" has dtype >f4', ({"w": good.astype(">f4")}, 1)),
            ('"w" has shape (3, 2); expected (2, 3)', ({"w": good.T}, 1)),
            ("NaN", ({"w": good * np.nan}, 1)),
            ("samples is 0", ({"w": good}, 0)),
            ("samples is 2.0", ({"w": good}, 2.0)),
            ("samples is 11", ({"w": good}, 11)),
            ("metrics is of type float", ({"w": good}, 1, 0.3)),
            ('''metric "loss" is '0.3';''', ({"w": good}, 1, {"loss": "0.3"})),
            ("17 metrics", ({"w": good}, 1, {str(i): i for i in range(17)})),
        ]:
            message = refusal(client.run, lambda *_: result)
            assert words in message, message
        assert raised(KeyError, client.run, lambda _, plan: plan["misspelt"]) == "'misspelt'"

        client.update({"w": good}, 1)
        assert (client.model(1)["w"] == good).all()
        assert "iteration is -1" in refusal(client.model, -1)
        raised(muster.AccessDeniedError, client.pull_aggregate)
        assert "server is None" in refusal(Client, None)
        assert "timeout is 0" in refusal(lambda: connect("alice", timeout=0))
        assert "tls_dir" in raised(muster.NotFoundError, connect, "nobody")
    """
    assert run(*serve(program, clients=1, max_samples=10)).stderr == ""


def test_a_late_update_raises_alone_but_does_not_end_a_run(serve):
    program = """
        import subprocess
        alice, iterations = connect("alice"), []

        def train(weights, plan):
            iterations.append(plan["iteration"])
            if len(iterations) == 1:
                target = "--server", sys.argv[1], "--tls-dir", f"{sys.argv[2]}/admin"
                for order in ("disable", "enable"):
                    subprocess.check_output([sys.argv[3], "fl", order, *target])
                raised(LateError, alice.update, weights, 1)
            return {"w": weights["w"] + 10}, 1

        print(alice.run(train), iterations, alice.model()["w"].max())
    """
    assert run(*serve(program, clients=1, iterations=2), MUSTER).stdout == "2 [1, 1, 2] 20.0\n"


def test_a_trusted_worker_changes_the_aggregate_before_it_is_published(serve):
    program = """
        alice, worker = connect("alice"), connect("admin")
        weights = alice.start()
        alice.update({name: weights[name] + 2 for name in ("w", "brain", "half")}, 1)
        aggregate = worker.pull_aggregate()
        assert aggregate["brain"].tolist() == [2, 2]
        assert alice.model().plan["iteration"] == 0
        wrong = {"mask": np.ones(2, "u1")}
        assert "expected bool" in raised(ValueError, worker.push_weights, wrong)
        worker.push_weights({"brain": aggregate["brain"] * 4, "mask": ~aggregate["mask"]})
        worker.push_metrics({"accuracy": 0.5})
        print(*(alice.model(1)[name][0] for name in ("w", "brain", "mask")))
        raised(FinishedError, worker.pull_aggregate)
    """
    command = serve(program, model="mixed", clients=1, iterations=1, hybrid={"window": "1h"})
    assert run(*command).stdout == "2.0 8.0 True\n"


@pytest.mark.parametrize("wait", ["run(lambda weights, _: (weights, 1))", "model(1)"])
def test_ctrl_c_ends_a_wait(serve, wait):
    program = f"""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with connect("alice") as client:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            client.{wait}
    """
    errors = run(*serve(program), status=-signal.SIGINT).stderr
    assert errors.count("Traceback") == 1
    assert errors.endswith("KeyboardInterrupt\n")


def test_a_client_takes_one_call_at_a_time_and_closing_it_ends_that(serve):
    program = """
        import signal
        client = connect("alice")
        initial = client.model()

        def intrude(*_):
            try:
                client.model(0)
            except muster.MusterError as error:
                print(error)
                closer = threading.Thread(target=client.close)
                closer.start(), closer.join()
            else:
                signal.setitimer(signal.ITIMER_REAL, 0.05)

        signal.signal(signal.SIGALRM, intrude)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        print(raised(muster.MusterError, client.model, 1))
        print(raised(muster.MusterError, client.start), initial["w"].sum())
    """
    busy, ended, closed = run(*serve(program)).stdout.splitlines()
    assert busy.startswith("another call on this client is under way")
    assert "interrupted" in ended
    assert closed == "the client is closed 0.0"


@pytest.mark.slow
def test_the_manuals_programs_run(spawn, certs, tmp_path):
    page = (ROOT / "docs/federated-clients.md").read_text()
    client, maker = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    plan = write_plan(tmp_path, {}, clients=1, hyperparameters={"learning_rate": 0.5})
    run(*built_python(), "-c", maker, cwd=tmp_path)
    client = client.replace("localhost:7471", Server(spawn, certs, "--plan", plan).address)
    client = client.replace("certs/alice", str(client_directory(certs, "alice")))
    assert run(*built_python(), "-c", f"{client}print(final['w'].min())").stdout == "0.875\n"


@pytest.mark.slow
@plain_build_only
def test_a_run_holds_one_copy_of_the_model(spawn, certs, tmp_path):
    size = 128 << 20
    plan = write_plan(tmp_path, {"w": np.zeros(size // 4, "f4")}, clients=1)
    program = """
        def resident(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0]) * 1024

        def train(weights, _):
            weights["w"] += 1
            return weights, 1

        before = resident("VmRSS:")
        print(connect("alice").run(train), resident("VmHWM:") - before)
    """
    client_directory(certs, "alice")
    server = Server(spawn, certs, "--plan", plan)
    output = run(*built_python(), *script(PRELUDE + program), server.address, certs).stdout
    accepted, grown = map(int, output.split())
    assert accepted == 3
    assert size <= grown < 1.25 * size


@pytest.mark.slow
@plain_build_only
def test_the_example_learns_from_unequal_shards(tmp_path):
    command = *built_python(), EXAMPLES / "federated.py", "--save", tmp_path / "final"
    result = run(*command, timeout=10 * WAIT_LIMIT_S)
    shards = [int(word) for word in result.stdout.splitlines()[0].partition(":")[2].split()]
    assert (len(shards), sum(shards)) == (10, 60000)
    assert max(shards) > 5 * min(shards)
    assert len(re.findall("succeeded .* 10 updates from 10 clients", result.stderr)) == 5
    accuracy = float(result.stdout.split()[-1])
    assert accuracy >= 0.80
    assert load_model(tmp_path / "final")["hidden.weight"].shape == (784, 128)
    assert not list((tmp_path / "tmp").iterdir())
    masked = run(*command, "--secure", timeout=10 * WAIT_LIMIT_S)
    assert float(masked.stdout.split()[-1]) == pytest.approx(accuracy, abs=0.005)
