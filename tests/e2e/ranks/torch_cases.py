"""Each case runs on 3 ranks, whose default group is Muster's. Start it with --keep-gloo: the real
Gloo gives the results to compare with."""

import datetime
import itertools
import json
import os
import random
import signal
import subprocess
import threading
import time
import warnings

import torch
import torch.distributed as dist
from checks import chosen_cases, raises
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

import muster
import muster.torch

Op = dist.ReduceOp
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
SIZE = 3

dist.init_process_group("muster")
RANK = dist.get_rank()
IS_OLD = torch.__version__ < "2.16"
SECOND = datetime.timedelta(seconds=1)


def case_nothing_listens_but_the_peer_port():
    """It comes first, since Gloo's groups listen too."""
    sockets = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    own = [line.split()[3] for line in sockets if f"pid={os.getpid()}," in line]
    assert own == [muster.torch.communicator().member(RANK).address]
    assert (os.environ["RANK"], os.environ["WORLD_SIZE"]) == (str(RANK), "3")


def case_sums_ignore_a_rank_that_flushes_subnormal_numbers():
    def sums():
        tiny = torch.tensor([3, 5], dtype=torch.int32).view(torch.float32)
        dense, started, scaled, sparse = (tiny.clone() for _ in range(4))
        sparse = torch.sparse_coo_tensor([[0, 1]], sparse, (2,), check_invariants=True)
        dist.all_reduce(dense)
        dist.all_reduce(started, Op.AVG, async_op=True).wait()
        dist.all_reduce(scaled, dist._make_nccl_premul_sum(2.0))
        dist.all_reduce(sparse)
        results = dense, started, scaled, sparse._values()
        return [result.view(torch.int32).tolist() for result in results]

    assert torch.set_flush_denormal(RANK == 1)
    found = sums()
    is_still_flushing = (torch.tensor(1e-30) * 1e-10).view(torch.int32).item() == 0
    torch.set_flush_denormal(False)
    assert found == [[9, 15], [3, 5], [18, 30], [9, 15]]
    assert is_still_flushing == (RANK == 1)


def real_gloo():
    group = dist.new_group(backend="gloo")
    assert isinstance(group._get_backend(torch.device("cpu")), dist.ProcessGroupGloo)
    return group


def draw(seed, shape, dtype, rank=RANK):
    """Small enough that no type rounds their sums and products."""
    generator = torch.Generator().manual_seed(seed * SIZE + rank)
    numbers = torch.randint(0, 2 if dtype == torch.bool else 6, shape, generator=generator)
    return (numbers * (1 + 2j) if dtype.is_complex else numbers).to(dtype)


def calls_on(group, seed, dtype, op, is_async):
    """Yields each collective's name and outputs."""
    dice = random.Random(seed)
    shape, root = (dice.choice([1, 2, 7, 20011]), dice.choice([1, 3])), dice.randrange(SIZE)
    whole = (SIZE * shape[0], shape[1])
    seeds = itertools.count(seed * 100)

    def one(of=shape):
        return draw(next(seeds), of, dtype)

    def each():
        return [one() for _ in range(SIZE)]

    def call(function, outputs, *arguments, **options):
        work = function(*arguments, **options, group=group, async_op=is_async)
        assert not is_async or work.wait()
        return function.__name__, outputs

    if op is not None:
        yield call(dist.all_reduce, x := one(), x, op)
        yield call(dist.all_reduce_coalesced, xs := [one(), one(whole)], xs, op)
        if dtype.is_complex:
            return
        x = one()
        yield call(dist.reduce, x if root == RANK else [], x, root, op)
        yield call(dist.reduce_scatter_tensor, x := one(), x, one(whole), op)
        yield call(dist.reduce_scatter, x := one(), x, each(), op)
        if op == Op.SUM and dtype == torch.float32:
            yield call(dist.all_reduce, x := one().to_sparse(1), x)
        return
    yield call(dist.broadcast, x := one(), x, root)
    yield call(dist.all_gather, xs := each(), xs, one())
    yield call(dist.all_gather_into_tensor, x := one(whole), x, one())
    lists = [[one(), one(whole)] for _ in range(SIZE)]
    yield call(dist.all_gather_coalesced, lists, lists, [one(), one(whole)])
    yield call(dist.all_to_all_single, x := one(whole), x, one(whole))
    if not IS_OLD:  # Gloo refuses.
        yield call(dist.all_to_all, xs := each(), xs, each())
    rows = [[dice.randrange(4) for _ in range(SIZE)] for _ in range(SIZE)]
    coming = [row[RANK] for row in rows]
    x, data = one((sum(coming), 2)), one((sum(rows[RANK]), 2))
    yield call(dist.all_to_all_single, x, x, data, coming, rows[RANK])
    xs, x, data = each(), one(), each()
    if not dtype.is_complex:  # Gloo refuses.
        yield call(dist.gather, xs, one(), xs if root == RANK else None, root)
        yield call(dist.scatter, x, x, data if root == RANK else None, root)
    x = one()
    works = [
        dist.isend(one(), (RANK + 1) % SIZE, group, seed),
        dist.irecv(x, (RANK - 1) % SIZE, group, seed),
    ]
    yield "send", (all(work.wait() for work in works), x)


def case_every_collective_type_and_reduction_agrees_with_gloo():
    gloo = real_gloo()
    plain = [None, Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX]
    bitwise = [Op.BAND, Op.BOR, Op.BXOR]
    trials = [
        *itertools.product(FLOATS, plain if IS_OLD else [*plain, Op.AVG]),
        *itertools.product(INTEGERS, plain + bitwise),
    ]
    trials += itertools.product([torch.bool], plain + bitwise)
    trials += itertools.product([torch.complex64, torch.complex128], [None, Op.SUM])
    compared = 0
    for seed, ((dtype, op), is_async) in enumerate(itertools.product(trials, [False, True])):
        both = (calls_on(group, seed, dtype, op, is_async) for group in (None, gloo))
        for (name, ours), (_, theirs) in zip(*both, strict=True):
            exactly = {} if op == Op.AVG else {"rtol": 0, "atol": 0}
            label = f"{name} of {dtype} by {op}, seed {seed}: {{}}"
            torch.testing.assert_close(ours, theirs, **exactly, msg=label.format)
            compared += 1
    assert compared > 700, compared


def case_awkward_tensors():
    base = torch.ones(4, 6)
    dist.all_reduce(base[:, ::2])
    assert base.tolist() == [[3, 1] * 3] * 4
    with torch.inference_mode():
        inferred = torch.ones(2, 3).t()
        work = dist.all_reduce(inferred, async_op=True)
    assert work.get_future().wait()[0].sum() == 18
    parameter = nn.Parameter(torch.tensor(float(RANK)))
    dist.broadcast(parameter, 2)
    assert parameter.item() == 2
    parameter.untyped_storage().resize_(0)
    dist.all_reduce(torch.empty(0))
    outputs = [torch.empty(rank + 1) for rank in range(SIZE)]
    dist.all_gather(outputs, torch.full((RANK + 1,), float(RANK)))
    assert torch.cat(outputs).tolist() == [0, 1, 1, 2, 2, 2]
    small = torch.full((2,), RANK + 1.0).to(torch.float8_e4m3fn)
    dist.broadcast(small, 1)
    assert small.float().tolist() == [2, 2]
    objects = [None] * SIZE
    dist.all_gather_object(objects, {"rank": RANK})
    assert objects == [{"rank": rank} for rank in range(SIZE)]
    for words, call in {
        "float8_e4m3fn has no sum": lambda: dist.all_reduce(small),
        "PREMUL_SUM is not supported on torch.int64": lambda: dist.all_reduce(
            torch.tensor(1), dist._make_nccl_premul_sum(2.0)
        ),
        "is for integers": lambda: dist.all_reduce(base, Op.BXOR),
        "2 tensors in a list that needs 3": lambda: dist.all_gather([base, base], base),
        "out has 5 elements": lambda: dist.all_gather_into_tensor(torch.ones(5), torch.ones(2)),
    }.items():
        with raises(muster.InvalidArgumentError, words):
            call()


def case_work_is_really_asynchronous():
    store = muster.torch.Store(muster.torch.node(), "turns/")
    tensor = torch.ones(100)
    if RANK != 0:
        store.wait(["started"])
    work = dist.all_reduce(tensor, async_op=True)
    doubled = work.get_future().then(lambda future: future.value()[0] * 2)
    if RANK == 0:
        assert not work.is_completed()
        assert not doubled.done()
        with raises(muster.DeadlineError):
            work.wait(datetime.timedelta(milliseconds=10))
        store.set("started", "")
    assert doubled.wait().sum() == 600
    assert work.is_completed()
    assert work.is_success()


def case_a_later_call_brings_earlier_results():
    parts = [torch.zeros(1) for _ in range(SIZE)]
    dist.all_gather(parts, torch.ones(1), async_op=True)
    dist.barrier(async_op=True).wait()
    assert sum(parts) == 3
    tensor = torch.ones(2, 3).t()
    work = dist.all_reduce(tensor, async_op=True)
    dist.all_reduce(tensor)
    work.wait()
    assert tensor.unique() == 9


def case_a_thread_may_send_during_a_collective():
    tensor = torch.ones(1)
    sender = threading.Timer(0.2, dist.send, (torch.ones(1), 1))
    if RANK == 0:
        sender.start()
    elif RANK == 1:
        dist.recv(tensor, 0)
    dist.all_reduce(tensor)
    assert tensor == 3


def case_the_short_forms_of_a_groups_methods():
    group, parts = dist.group.WORLD, [torch.zeros(1) for _ in range(SIZE)]
    tensors = [torch.tensor([RANK + 1.0]) for _ in range(4)]
    group.broadcast(tensors[0], 2).wait()
    group.allreduce(tensors[1], op=Op.MIN).wait()
    group.allreduce([tensors[2]]).wait()
    group.allgather(parts, tensors[3]).wait()
    group.reduce(tensors[3], 0, Op.MAX).wait()
    group.barrier().wait()
    assert torch.cat(tensors + parts).tolist() == [3, 1, 6, RANK + 1 if RANK else 3, 1, 2, 3]


def case_messages_and_subgroups():
    tensor = torch.zeros(2)
    if RANK == 0:
        assert {(dist.recv(tensor), int(tensor[0])) for _ in range(2)} == {(1, 1), (2, 2)}
    else:
        dist.send(tensor + RANK, 0)
    dist.barrier()
    moves = [(dist.isend, torch.full((2,), RANK + 0.0), 1), (dist.irecv, tensor, -1)]
    batch = [dist.P2POp(op, data, (RANK + by) % SIZE) for op, data, by in moves]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    assert tensor[0] == (RANK - 1) % SIZE

    pairs = [dist.new_group(ranks) for ranks in ([0, 2], [1, 2])]
    for first, pair in enumerate(pairs):
        if RANK in (first, 2):
            dist.all_reduce(total := torch.tensor(RANK), group=pair)
            dist.broadcast(rank := torch.tensor(RANK), 2, group=pair)
            pair.monitored_barrier(60 * SECOND)
            assert (total, rank, dist.get_backend(pair)) == (first + 2, 2, "muster")
            dist.destroy_process_group(pair)
    if RANK == 0:
        with raises(muster.DeadlineError, "rank 1", "rank 2"):
            dist.group.WORLD.monitored_barrier(SECOND / 10)
    dist.barrier()


def train(group, *, hook=None, **options):
    torch.manual_seed(RANK)
    layers = [nn.Embedding(9, 8, sparse=hook is None), nn.Linear(8, 8), nn.BatchNorm1d(8)]
    network = nn.Sequential(*layers, nn.Linear(8, 2))
    if options.get("find_unused_parameters"):
        network.unused = nn.Identity()
        network.unused.weight = nn.Parameter(torch.ones(3))
    model = nn.parallel.DistributedDataParallel(network, process_group=group, **options)
    if isinstance(hook, dist.BuiltinCommHookType):
        model._register_builtin_comm_hook(hook)
    elif hook is not None:
        model.register_comm_hook(*hook(group))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with model.join(enable=hook is None and not options):
        for step in range(6 + (RANK if hook is None and not options else 0)):
            optimizer.zero_grad()
            model(draw(step, (16,), torch.int64)).square().mean().backward()
            optimizer.step()
    return [parameter.detach() for parameter in network.parameters()]


def case_ddp_in_each_mode_agrees_with_gloo():
    def low_rank(group):
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        return state, powerSGD_hook.powerSGD_hook

    gloo = real_gloo()
    for options in [
        {},
        {"find_unused_parameters": True},
        {"gradient_as_bucket_view": True, "bucket_cap_mb": 0.0001},
        {"hook": lambda group: (group, default_hooks.allreduce_hook), "static_graph": True},
        {"hook": low_rank},
        {"hook": dist.BuiltinCommHookType.ALLREDUCE},
    ]:
        torch.testing.assert_close(train(None, **options), train(gloo, **options))
    halves = (train(group, hook=dist.BuiltinCommHookType.FP16_COMPRESS) for group in (None, gloo))
    torch.testing.assert_close(*halves, atol=2e-3, rtol=0)


def case_sharded_training():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = nn.Linear(6, 6, bias=False)
    fully_shard(model, mesh=init_device_mesh("cpu", (SIZE,)))
    model(torch.full((1, 6), float(RANK))).sum().backward()
    assert model.weight.grad.full_tensor().tolist() == [[1] * 6] * 6
    model.zero_grad()
    model.set_gradient_divide_factor(0.5)
    model(torch.full((1, 6), float(RANK))).sum().backward()
    assert model.weight.grad.full_tensor().tolist() == [[6] * 6] * 6


def case_errors_name_the_rank():
    group = dist.new_group()
    with raises(muster.MismatchError, "rank 1 passed 3"):
        dist.all_reduce(torch.ones(3 if RANK == 1 else 2), group=group)
    group = dist.new_group()
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2), process_group=group)
    loss = model(torch.ones(2)).sum()
    dist.barrier()
    if RANK == 2:
        group.abort()
    with raises(RuntimeError, "rank 2", "was aborted"):
        loss.backward()
    work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    with raises(RuntimeError, "PeerAbortedError", "rank 2"):
        work.get_future().wait()
    assert (work.is_completed(), work.is_success()) == (True, False)
    with raises(muster.PeerAbortedError) as caught:
        work.wait()
    assert caught[0].rank == 2


def times_out(group, call, words):
    """Rank 0 makes the call alone."""
    if RANK == 0:
        with raises(muster.DeadlineError, f"no progress for {words}", "waiting for rank"):
            call(group)
    dist.barrier()


def case_timeouts_for_a_group_and_for_a_call():
    set_timeout = dist.distributed_c10d._set_pg_timeout if IS_OLD else dist.set_timeout
    dist.barrier()
    times_out(dist.new_group(timeout=5 * SECOND), dist.barrier, "5")
    for call in (dist.barrier, lambda group: dist.recv(torch.ones(1), 1, group)):
        set_timeout(SECOND / 10, group := dist.new_group())
        times_out(group, call, "100 ms")
    options = dist.AllreduceOptions()
    options.timeout = SECOND / 5
    times_out(
        dist.new_group(), lambda one: one.allreduce([torch.ones(1)], options).wait(), "200 ms"
    )

    # The longer timeout wins, whether it is the group's new one or the call's own.
    set_timeout(SECOND / 10, group := dist.new_group())
    options.timeout = 600 * SECOND
    time.sleep(0.5 * RANK)
    group.allreduce([torch.ones(1)], options).wait()
    set_timeout(600 * SECOND, group)
    time.sleep(0.5 * RANK)
    dist.barrier(group)


def case_premultiplied_sums():
    for factor in (0.5, torch.tensor([0.5])):
        op = dist._make_nccl_premul_sum(factor)
        dist.all_reduce(total := torch.full((2,), RANK + 1.0), op)
        dist.reduce(at_root := torch.full((2, 2), 4.0).t(), 1, op)
        dist.reduce_scatter_tensor(part := torch.zeros(1), whole := torch.arange(3.0), op)
        assert (total.tolist(), at_root.unique(), part) == (
            [3, 3],
            6 if RANK == 1 else 4,
            1.5 * RANK,
        )
        assert whole.tolist() == [0, 1, 2]
    dist.all_reduce(total := torch.ones(1), dist._make_nccl_premul_sum(RANK + 1.0))
    assert total == 6


def unusual_calls(group):
    """Yields the results of calls that Gloo takes, though few scripts make them."""
    room = torch.full((5,), -1.0)
    sent = dist.isend(torch.full((RANK + 1,), 7.0), (RANK + 1) % SIZE, group)
    dist.recv(room, (RANK - 1) % SIZE, group)
    yield sent.wait(), room
    room = torch.zeros(6, dtype=torch.uint8)
    sent = dist.isend(torch.tensor([258], dtype=torch.int32), (RANK + 1) % SIZE, group)
    yield dist.recv(room, None, group), sent.wait(), room

    def two():
        return [draw(seed, (4,), torch.float32) for seed in (1, 2)]

    for op in (Op.SUM, Op.MAX):
        group.allreduce(tensors := two(), op).wait()
        yield tensors
    group.allreduce(tensors := [one.to_sparse() for one in two()]).wait()
    yield [tensor.to_dense() for tensor in tensors]
    options = dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 2, 1
    group.broadcast(tensors := two(), options).wait()
    yield tensors
    group.allgather(lists := [[torch.zeros(4) for _ in range(6)] for _ in range(2)], two()).wait()
    yield lists

    # The shorter buffer lies at the start of the longer, and then at this rank's own place.
    for start in (0, 2 * RANK):
        whole = torch.arange(6.0) + 10 * RANK
        dist.all_gather_into_tensor(whole, whole[start : start + 2], group)
        yield whole
        whole = torch.arange(6.0) + 10 * RANK
        dist.reduce_scatter_tensor(whole[start : start + 2], whole, group=group)
        yield whole[start : start + 2]


def case_unusual_calls_agree_with_gloo():
    both = unusual_calls(dist.group.WORLD), unusual_calls(real_gloo())
    for index, (ours, theirs) in enumerate(zip(*both, strict=True)):
        torch.testing.assert_close(ours, theirs, msg=f"call {index}: {{}}".format)
    group = dist.new_group()
    if RANK == 0:
        dist.send(torch.ones(3), 1, group)
    dist.barrier()
    with raises(muster.MismatchError, "sent 12 of u8", "expected at most 8"):
        dist.recv(torch.ones(2), 0, group) if RANK == 1 else dist.barrier(group)


def case_no_option_is_ignored_in_silence():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dist.new_group(pg_options=dist.ProcessGroupGloo._Options())
    assert "pg_options" in str(caught[0].message)
    options = dist.ReduceOptions()
    options.rootTensor = 1
    with raises(muster.InvalidArgumentError, "rootTensor is 1"):
        dist.group.WORLD.reduce([torch.ones(1)], options)
    if IS_OLD:
        with raises(muster.InvalidArgumentError, torch.__version__, "split_group"):
            dist.group.WORLD.split_group([0, 1])
        return
    with raises(muster.InvalidArgumentError, "takes no config"):
        dist.all_reduce(torch.ones(1), config={"priority": 1})
    half = dist.split_group(split_ranks=[[2, 0], [1]])
    dist.broadcast(first := torch.tensor(RANK), group=half, group_src=0)
    assert (first, half.size()) == ((1, 1) if RANK == 1 else (2, 2))


def case_a_signal_handler_may_make_a_call_during_another():
    """As one that writes a checkpoint does. Rank 1 comes only once the handler is running."""
    store, totals = muster.torch.Store(muster.torch.node(), "handler/"), torch.ones(2, 1)
    if RANK == 0:

        def handle(*_):
            store.set("running", "")
            dist.all_reduce(totals[1])

        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
    else:
        store.wait(["running"])
    dist.all_reduce(totals[0])
    if RANK != 0:
        dist.all_reduce(totals[1])
    assert totals.tolist() == [[3], [3]]


def case_the_compiler_goes_around_ddp_and_takes_collectives_in():
    def weights(group):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
        model = nn.parallel.DistributedDataParallel(network, process_group=group)
        compiled = torch.compile(model, backend="aot_eager")
        for step in range(3):
            compiled(draw(step, (8, 4), torch.float32)).square().mean().backward()
        return [parameter.grad for parameter in network.parameters()]

    torch.testing.assert_close(weights(None), weights(real_gloo()))

    def doubled_sum(tensor):
        dist.all_reduce(tensor := tensor * 2)
        return tensor

    assert torch.compile(doubled_sum, backend="aot_eager", fullgraph=True)(torch.ones(1)) == 6


def case_the_profiler_sees_each_call():
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2, bias=False))
    with torch.profiler.profile(record_shapes=True) as profile:
        model(torch.ones(2)).sum().backward()
        dist.broadcast(torch.ones(5), 0)
    ours = [(one.name, one.input_shapes) for one in profile.events() if "muster:" in one.name]
    assert ours == [("muster:all_reduce", [[4]]), ("muster:broadcast", [[5]])], ours
    assert all(one.is_async for one in profile.events() if "muster:" in one.name)


def case_the_flight_recorder_tells_a_finished_call_from_a_stuck_one():
    dump = torch._C._distributed_c10d._dump_fr_trace_json
    if IS_OLD:
        with raises(muster.InvalidArgumentError, "flight recorder", torch.__version__):
            dump()
        return

    def last_two():
        entries = json.loads(dump(backend="muster"))["entries"][-2:]
        return [(one["profiling_name"], one["input_sizes"], one["state"]) for one in entries]

    store = muster.torch.Store(muster.torch.node(), "recorder/")
    dist.broadcast(torch.ones(2), 0)
    if RANK != 0:
        store.wait(["looked"])
    work = dist.all_reduce(torch.ones(3), async_op=True)
    first = "muster:broadcast", [[2]], "completed"
    if RANK == 0:
        assert last_two() == [first, ("muster:all_reduce", [[3]], "scheduled")], last_two()
        store.set("looked", "")
    work.wait()
    assert last_two() == [first, ("muster:all_reduce", [[3]], "completed")], last_two()


def case_the_store_behaves_as_pytorchs_own():
    def transcript(store):
        store = dist.PrefixStore("p", store)
        store.set_timeout(datetime.timedelta(milliseconds=100))
        store.set("a", "1")
        store.append("a", b"\0")
        store.multi_set(["b", "empty"], ["2", ""])
        with raises(dist.DistStoreError):
            store.get("missing")
        with raises(dist.DistStoreError):
            store.wait(["a", "missing"], datetime.timedelta(milliseconds=10))
        store.wait(["a", "b"])
        swaps = [
            ("c", "x", "y"),
            ("c", "", "y"),
            ("c", "x", "z"),
            ("c", "y", "z"),
            ("empty", "", "e"),
        ]
        return [
            store.multi_get(["a", "b"]),
            [store.add("n", amount) for amount in (5, -7)],
            [store.compare_set(*swap) for swap in swaps],
            [store.check(keys) for keys in (["a"], ["a", "missing"])],
            [store.delete_key("a") for _ in range(2)],
            store.num_keys(),
        ]

    ours = muster.torch.Store(muster.torch.node(), f"{RANK}/")
    assert transcript(ours) == transcript(dist.HashStore())


for case in chosen_cases(globals()):
    case()
dist.destroy_process_group()
