"""muster.parameters, against real servers."""

import re

import pytest
from harness import ROOT, WAIT_LIMIT_S, plain_build_only, run
from harness.pythons import EXAMPLES, built_python, script, without_thread_sanitizer
from harness.servers import Server

pytestmark = without_thread_sanitizer

PRELUDE = """
        import muster, numpy as np
        from muster.parameters import *

        def raised(kind, call):
            try:
                call()
            except kind as error:
                return str(error)
            raise AssertionError(f"no {kind} came")
"""


@pytest.fixture
def job(cluster):
    """Starts servers, and Python workers that run a program."""

    def start(program, *flags, servers=1, workers=1):
        sizes = {"servers": servers, "workers": workers}
        started = [Server.in_job(cluster, f"s{i}", *flags, **sizes) for i in range(servers)]
        command = *built_python(), *script(program)
        return started, [cluster.node(*command, rank=rank, **sizes) for rank in range(workers)]

    return start


def check_success(*processes):
    for process in processes:
        assert process.wait(WAIT_LIMIT_S) == 0, process.logged()


def test_two_workers_step_tensors_and_a_table_on_two_servers(job):
    program = """
        with muster.join() as node, Parameters(node) as parameters:
            initial = np.arange(6000, dtype="f4").reshape(20, 300).T
            parameters.init_dense("w", initial, SGD(0.5))
            parameters.init_dense("gain", np.float32(1), SGD(1))
            parameters.init_table("t", 2, SGD(1))
            parameters.init_table("noise", 50, SGD(1), rows=9, seed=2**64 - 1, init_scale=0.25)
            noise = parameters.look_up("noise", range(9))
            assert 0.2 < abs(noise).max() <= 0.25

            own, last = np.float32(2 + 4 * node.rank), np.array([2**64 - 1], "u8")
            if node.rank == 0:
                parameters.set_rows("t", last, np.array([[7, 8]], "f4"))
            rows = np.array([[5, node.rank], [5, 5]], "i2"), np.full((2, 2, 2), own)
            parameters.push({"w": np.full((300, 20), own), "gain": own, "t": rows}, {"gain": 0.25})
            assert parameters.status == Status(1, 2, 2, True, 0, range(0))

            weights = parameters.pull()
            assert (weights["w"] == initial - 2).all()
            assert (weights["gain"].shape, weights["gain"]) == ((), 0)
            assert list(parameters.pull("gain")) == list(parameters.pull(["gain"])) == ["gain"]
            rows = parameters.look_up("t", [[0, 1], [5, 9]])
            assert rows[..., 0].tolist() == [[-1, -3], [-12, 0]]
            assert parameters.look_up("t", []).shape == (0, 2)
            assert parameters.look_up("t", [7, 2**63]).shape == (2, 2)
            out = np.zeros((1, 2), "f4")
            assert parameters.look_up("t", last, out) is out
            assert out.tolist() == [[7, 8]]

            parameters.push({"w": np.full((300, 20), own), "t": ([], np.empty((0, 2), "f4"))}, 2)
            assert parameters.pull({"w": weights["w"]})["w"] is weights["w"]
            assert (weights["w"] == initial - 10).all()
            assert [one.role for one in node.colleagues()][-2:] == ["server"] * 2
    """
    servers, workers = job(PRELUDE + program, servers=2, workers=2)
    check_success(*workers, *(server.process for server in servers))


def test_every_field_of_an_optimizer_reaches_the_server(job):
    program = """
        slopes = np.array([[3, -2], [-1, 0.5], [2, 1]], "f4")

        def sgd(o, w=1, velocity=0):
            for slope in slopes:
                velocity = o.momentum * velocity + slope
                w = w - o.learning_rate * velocity
            return w

        def adam(o, w=1, first=0, second=0):
            for step, slope in enumerate(slopes, 1):
                first = o.beta1 * first + (1 - o.beta1) * slope
                second = o.beta2 * second + (1 - o.beta2) * slope**2
                scale = np.sqrt(second / (1 - o.beta2**step)) + o.epsilon
                w = w - o.learning_rate * first / (1 - o.beta1**step) / scale
            return w

        def ftrl(o, w=1, z=0):
            squares = o.initial_accumulator
            for slope in slopes:
                before, squares = squares, squares + slope**2
                z = z + slope - (np.sqrt(squares) - np.sqrt(before)) / o.learning_rate * w
                shrunk = np.sign(z) * np.maximum(abs(z) - o.l1, 0)
                w = -shrunk / (np.sqrt(squares) / o.learning_rate + 2 * o.l2)
            return w

        references = {SGD(0.1, 0.7): sgd, Adam(0.1, 0, 0.8, 0.3): adam, Adam(0.1): adam}
        references |= {LazyAdam(0.2, 0.5, 0.6, 0.1): adam, FTRL(0.5, 0.2, 0.7, 2): ftrl}
        with muster.join() as node, Parameters(node, mode="asynchronous", staleness=1) as server:
            for optimizer, reference in references.items():
                name = repr(optimizer)
                server.init_dense(name, np.ones(2, "f4"), optimizer)
                for slope in slopes:
                    server.push({name: slope})
                found = server.pull()[name]
                np.testing.assert_allclose(found, reference(optimizer), 1e-5, 0, 0, name)

            for name, optimizer in {"eager": Adam(0.1), "lazy": LazyAdam(0.1)}.items():
                server.init_table(name, 1, optimizer)
                for row in (0, 1):
                    server.push({name: ([row], np.ones((1, 1), "f4"))})
            assert server.look_up("eager", 0) < -0.15 < server.look_up("lazy", 0) < 0
    """
    check_success(*job(PRELUDE + program)[1])


def test_wrong_calls_are_named_and_change_nothing(job):
    program = """
        node = muster.join()
        assert "mode is 'fast'" in raised(ValueError, lambda: Parameters(node, mode="fast"))
        assert "node is None" in raised(ValueError, lambda: Parameters(None))
        p = Parameters(node)
        one, row = np.ones((2, 2), "f4"), np.ones((1, 3), "f4")
        p.init_dense("w", one, SGD(1))
        p.init_table("t", 3, SGD(1), rows=10)
        for words, call in {
            "has dtype float64; expected float32": lambda: p.init_dense("v", np.ones(1), SGD(1)),
            "optimizer is 'sgd'": lambda: p.init_dense("v", one, "sgd"),
            "momentum is '1'": lambda: p.init_dense("v", one, SGD(1, "1")),
            "epsilon is 0": lambda: p.init_dense("v", one, Adam(1, epsilon=0)),
            "learning_rate is -1": lambda: p.init_dense("v", one, SGD(-1)),
            "name is 5": lambda: p.init_table(5, 1, SGD(1)),
            "width is 0": lambda: p.init_table("v", 0, SGD(1)),
            "rows is 0": lambda: p.init_table("v", 1, SGD(1), rows=0),
            "gradients is of type list": lambda: p.push([one]),
            '"w" has shape (4,); expected (2, 2)': lambda: p.push({"w": one.ravel()}),
            '"w" is of type tuple': lambda: p.push({"w": ([0], row)}),
            '"t" is no tuple of ids and rows': lambda: p.push({"t": row}),
            '"t" has shape (1, 3); expected (2, 3)': lambda: p.push({"t": ([0, 1], row)}),
            "NaN": lambda: p.push({"w": one, "t": ([0], row * np.nan)}),
            "learning_rate is 0": lambda: p.push({"w": one}, 0),
            "learning_rate has 't'": lambda: p.push({"w": one}, {"t": 1}),
            "have dtype float64; expected integers": lambda: p.look_up("t", [1.0]),
            "include -1": lambda: p.look_up("t", [3, -1]),
            "10": lambda: p.set_rows("t", [10], row),
            "out has shape (2, 2)": lambda: p.look_up("t", [0], one),
            "read-only": lambda: p.pull({"w": np.broadcast_to(np.float32(1), one.shape)}),
            "which is 5": lambda: p.pull(5),
        }.items():
            message = raised(muster.InvalidArgumentError, call)
            assert words in message, message
        strided = np.full_like(one, 7).T
        assert p.pull({"w": strided})["w"] is strided
        assert np.array_equal(strided, p.pull()["w"])
        assert 'no dense tensor "t"' in raised(muster.NotFoundError, lambda: p.pull("t"))
        assert 'no table "w"' in raised(muster.NotFoundError, lambda: p.look_up("w", [0]))
        raised(muster.AlreadyExistsError, lambda: p.init_dense("w", row, SGD(1)))
        assert "state" in raised(muster.MusterError, p.checkpoint)
        assert (p.pull()["w"].sum(), p.look_up("t", range(10)).any(), p.status.step) == (4, 0, 0)

        node.finish()
        assert raised(muster.MusterError, p.pull) == "the client is closed"
        node.close()
        assert raised(muster.MusterError, lambda: Parameters(node)) == "the node is closed"
    """
    check_success(*job(PRELUDE + program)[1])


def test_ctrl_c_and_closing_end_a_push_that_waits_for_another_worker(job):
    program = """
        import signal, sys, threading
        with muster.join() as node, Parameters(node) as parameters:
            parameters.init_dense("w", np.zeros(1, "f4"), SGD(1))
            node.barrier("open")
            if node.rank == 1:
                sys.stdin.read()
                sys.exit()

            def push(handler):
                signal.signal(signal.SIGALRM, handler)
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                parameters.push({"w": np.ones(1, "f4")})

            def close(*_):
                closer = threading.Thread(target=parameters.close)
                closer.start(), closer.join()

            raised(KeyboardInterrupt, lambda: push(signal.default_int_handler))
            print(raised(muster.MusterError, lambda: push(close)))
    """
    _, (waiter, idler) = job(PRELUDE + program, workers=2)
    assert re.search("interrupted|is closed", waiter.line())
    idler.stdin.close()
    check_success(waiter, idler)


@pytest.mark.parametrize("action", ["raise", pytest.param("warn", marks=pytest.mark.slow)])
def test_a_worker_hears_which_steps_a_restarted_server_lost(cluster, tmp_path, action):
    program = """
        import sys
        with muster.join() as node, Parameters(node, on_lost_steps=sys.argv[1]) as parameters:
            parameters.init_dense("w", np.zeros(1, "f4"), SGD(1))
            for step in range(1, 6):
                parameters.push({"w": np.ones(1, "f4")})
                if step == 2:
                    parameters.checkpoint()
            print("stepped"), input()
            if sys.argv[1] == "raise":
                assert "lost steps 3 to 5" in raised(muster.StepsLostError, parameters.pull)
            print(parameters.pull()["w"], parameters.status.losses, parameters.status.lost_steps)
    """
    job = {"servers": 1, "workers": 1, "on_failure": "wait"}
    server = Server.in_job(cluster, "s", "--state", tmp_path / "state", **job)
    worker = cluster.node(*built_python(), *script(PRELUDE + program), action, **job)
    assert worker.line() == "stepped"
    server.restart()
    worker.tell("")
    assert worker.line() == "[-2.] 1 range(3, 6)"
    check_success(worker)
    assert ("RuntimeWarning: pull: the weights went back" in worker.logged()) == (action == "warn")


@pytest.mark.slow
def test_a_loss_of_rows_alone_names_no_step(cluster, tmp_path):
    program = """
        with muster.join() as node, Parameters(node) as parameters:
            parameters.init_table("t", 1, SGD(1))
            parameters.set_rows("t", [1], np.ones((1, 1), "f4"))
            print("set"), input()
            raised(muster.StepsLostError, parameters.pull)
            print(parameters.status.losses, list(parameters.status.lost_steps))
    """
    job = {"servers": 1, "workers": 1, "on_failure": "wait"}
    server = Server.in_job(cluster, "s", "--state", tmp_path / "state", **job)
    worker = cluster.node(*built_python(), *script(PRELUDE + program), **job)
    assert worker.line() == "set"
    max((tmp_path / "state/parameters").iterdir()).unlink()
    server.restart()
    worker.tell("")
    assert worker.line() == "1 []"


@pytest.mark.slow
def test_the_manuals_program_runs(job):
    page = (ROOT / "docs/python-parameters.md").read_text()
    program = re.search(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1]
    check_success(*job(program, servers=2, workers=2)[1])


@pytest.mark.slow
@plain_build_only
def test_the_example_goes_on_after_a_servers_crash(cluster, tmp_path):
    job = {"servers": 1, "workers": 1, "on_failure": "wait"}
    server = Server.in_job(cluster, "s", "--state", tmp_path / "state", **job)
    example = EXAMPLES / "embeddings.py", "--workers", 1, "--steps", 100
    worker = cluster.node(*built_python(), *example, **job)
    assert worker.line().startswith("step 1:")
    server.restart()
    check_success(worker)
    assert "the weights went back" in worker.logged()


@pytest.mark.slow
@plain_build_only
@pytest.mark.parametrize("flags", [[], ["--staleness", 2]], ids=["synchronous", "asynchronous"])
def test_the_example_learns_embeddings(tmp_path, flags):
    output = run(
        *built_python(), EXAMPLES / "embeddings.py", *flags, timeout=10 * WAIT_LIMIT_S
    ).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 4
    assert float(output.partition("2 servers and 3 workers: test accuracy")[2]) > 0.78
    assert not list((tmp_path / "tmp").iterdir())
