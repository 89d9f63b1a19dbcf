"""Each case runs on 3 ranks, whose default group is Muster's."""

import datetime
import itertools
import os
import random
import subprocess
import threading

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


def case_nothing_listens_but_the_peer_port():
    """It comes first, since Gloo's groups listen too."""
    sockets = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    own = [line.split()[3] for line in sockets if f"pid={os.getpid()}," in line]
    assert own == [dist.group.WORLD.communicator.member(RANK).address]
    assert (os.environ["RANK"], os.environ["WORLD_SIZE"]) == (str(RANK), "3")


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
    gloo = dist.new_group(backend="gloo")
    plain = [None, Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX]
    bitwise = [Op.BAND, Op.BOR, Op.BXOR]
    trials = [
        *itertools.product(FLOATS, [*plain, Op.AVG]),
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
        "on meta": lambda: dist.all_reduce(torch.ones(1, device="meta")),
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
            dist.monitored_barrier(pair)
            assert (total, rank, dist.get_backend(pair)) == (first + 2, 2, "muster")
            dist.destroy_process_group(pair)
    if RANK == 0:
        with raises(muster.DeadlineError, "rank 1", "rank 2"):
            dist.monitored_barrier(timeout=datetime.timedelta(milliseconds=100))
    dist.barrier()


def train(group, *, hook=None, **options):
    torch.manual_seed(RANK)
    layers = [nn.Embedding(9, 8, sparse=hook is None), nn.Linear(8, 8), nn.BatchNorm1d(8)]
    network = nn.Sequential(*layers, nn.Linear(8, 2))
    if options.get("find_unused_parameters"):
        network.unused = nn.Identity()
        network.unused.weight = nn.Parameter(torch.ones(3))
    model = nn.parallel.DistributedDataParallel(network, process_group=group, **options)
    if hook is not None:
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

    gloo = dist.new_group(backend="gloo")
    for options in [
        {},
        {"find_unused_parameters": True},
        {"gradient_as_bucket_view": True, "bucket_cap_mb": 0.0001},
        {"hook": lambda group: (group, default_hooks.allreduce_hook), "static_graph": True},
        {"hook": low_rank},
    ]:
        torch.testing.assert_close(train(None, **options), train(gloo, **options))


def case_sharded_training():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = nn.Linear(6, 6, bias=False)
    fully_shard(model, mesh=init_device_mesh("cpu", (SIZE,)))
    model(torch.full((1, 6), float(RANK))).sum().backward()
    assert model.weight.grad.full_tensor().tolist() == [[1] * 6] * 6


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
    assert (work.is_success(), work.exception().rank) == (False, 2)
    group = dist.new_group(timeout=datetime.timedelta(seconds=5))
    if RANK == 0:
        with raises(muster.DeadlineError, "waiting for rank"):
            dist.barrier(group)
    dist.barrier()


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
