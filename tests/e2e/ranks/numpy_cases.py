"""Each case runs on 3 ranks, in a world of its own."""

import array
import contextlib
import gc
import mmap
import os
import pickle
import queue
import select
import sys
import threading
import time
import weakref

import numpy as np
from checks import chosen_cases, raises

import muster

REFUSED = muster.InvalidArgumentError
NUMBERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 longdouble"
FOLDS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def own(rank, dtype="int32", shape=(6, 5)):
    return np.random.default_rng(rank).integers(0, 6, shape).astype(dtype)


def everyone(dtype="int32", shape=(6, 5)):
    return np.array([own(rank, dtype, shape) for rank in range(3)])


def same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), (found, expected)
    assert np.array_equal(found, expected), (found, expected)


def both_forms(world):
    yield lambda name, *a, **k: getattr(world, name)(*a, **k)
    yield lambda name, *a, **k: getattr(world.start, name)(*a, **k).wait()


def case_every_type_and_reduction(node, world):
    for dtype in NUMBERS.split():
        for op, fold in (FOLDS | (BITWISE if "int" in dtype else {})).items():
            data = own(world.rank, dtype)
            assert world.allreduce(data, op=op) is data
            same(data, fold.reduce(everyone(dtype), dtype=dtype))
    same(world.allreduce(np.array(1.0 + world.rank), op="avg"), np.array(2.0))
    same(world.allreduce(np.array([1 + 2j], "complex64")), np.array([3 + 6j], "complex64"))
    same(world.allreduce(np.arange(3) == world.rank, op="or"), np.ones(3, bool))
    halves = (np.float32([1.5, -4]).view("uint32") >> 16).astype("uint16")
    world.allreduce(halves, dtype="bf16")
    same((halves.astype("uint32") << 16).view("float32"), np.float32([4.5, -12]))


def case_averages_of_integers_do_not_wrap(node, world):
    for dtype in NUMBERS.split()[:8]:
        ends = np.iinfo(dtype)
        steps = np.arange(150_003, dtype="int64") % 100
        highs = ends.max - steps.astype(dtype) - np.array(world.rank, dtype)
        expected = ends.max - steps.astype(dtype) - np.array(1, dtype)
        block = np.empty(50_001, dtype)
        world.reduce_scatter(highs, block, op="avg")
        same(block, expected.reshape(3, -1)[world.rank])
        same(world.allreduce(highs, op="avg"), expected)
        lows = np.array([ends.min + (world.rank == 0)], dtype)
        same(world.allreduce(lows, op="avg"), np.array([ends.min + (ends.min < 0)], dtype))


def case_a_backlog_keeps_the_order_of_each_tag(node, world):
    box = np.zeros(1, "int64")
    to = (world.rank + 1) % 3
    sends = [world.start.send(np.array([number]), to, tag=number % 200) for number in range(600)]
    for tag in reversed(range(100, 200)):
        for turn in range(3):
            world.receive(box, (world.rank - 1) % 3, tag=tag)
            assert box[0] == tag + 200 * turn
    for send in sends:
        send.wait()
    world.barrier()


def case_other_threads_messages_do_not_renew_a_timeout(node, world):
    def chat():
        with contextlib.suppress(muster.MusterError):
            while True:
                group.send_receive(bytes(1), 2 - group.rank, bytearray(1), 2 - group.rank, tag=2)

    with node.group("timed", 3, op_timeout=0.2) as group:
        world.barrier()
        if group.rank == 0:
            talker = threading.Thread(target=chat)
            talker.start()
            with raises(muster.DeadlineError, "tag 1", "waiting for rank 1"):
                group.receive(bytearray(1), 1, tag=1)
            talker.join()
        elif group.rank == 2:
            chat()
        world.barrier()


def case_every_collective(node, world):
    rank, whole, total = world.rank, everyone(), everyone().sum(0, dtype="int32")
    counts = [0, 7, 23]
    start = sum(counts[:rank])
    for call in both_forms(world):
        same(call("allreduce", own(rank), np.empty_like(total)), total)
        same(call("reduce", own(rank), root=1), total if rank == 1 else own(rank))
        same(call("broadcast", own(rank), root=2), own(2))
        same(call("allgather", own(rank)), whole)
        same(call("gather", own(rank), root=1), whole if rank == 1 else own(rank))
        same(call("scatter", whole if rank == 2 else None, own(9), root=2), own(rank))
        same(call("reduce_scatter", own(rank)), total[2 * rank : 2 * rank + 2])
        same(call("reduce_scatter", whole), 3 * own(rank))
        same(call("reduce_scatter", own(rank), counts=counts), total.flat[start:][: counts[rank]])
        same(call("alltoall", own(rank)), whole[:, 2 * rank : 2 * rank + 2].reshape(6, 5))
        same(
            call("allgather", np.full(counts[rank], rank), counts=counts),
            np.repeat(range(3), counts),
        )
        uneven = call("alltoall", np.full(30, rank), counts=counts, out_counts=[counts[rank]] * 3)
        same(uneven, np.repeat(range(3), counts[rank]))
        assert call("barrier") is None
        place = np.zeros_like(whole)
        place[rank] = own(rank)
        same(call("allgather", place[rank], place), whole)
        same(call("allreduce", np.empty((0, 4))), np.empty((0, 4)))
    assert world.allgather_bytes(b"ab" * rank) == [b"", b"ab", b"abab"]


def case_any_buffer_and_no_copy(node, world):
    numbers = array.array("d", [1, 2])
    world.allreduce(memoryview(numbers)[1:])
    assert numbers.tolist() == [1, 6]
    with mmap.mmap(-1, 8) as pages:
        pages[:] = np.float32([1, 2]).tobytes()
        world.allreduce(pages, dtype="f32")
        same(np.frombuffer(pages[:], "float32"), np.float32([3, 6]))
    assert bytes(world.broadcast(b"root" if world.rank == 0 else bytearray(4))) == b"root"
    records = np.array([(world.rank, b"Ox")], [("Order", "i8"), ("name", "S2")])
    assert world.allgather(records)["Order"].ravel().tolist() == [0, 1, 2]
    frozen = own(world.rank)
    frozen.flags.writeable = False
    same(world.allreduce(frozen, own(0)), everyone().sum(0, dtype="int32"))
    same(
        world.allreduce(np.ones(9, "uint8")[1:].view("int64"), op="max"),
        np.full(1, 0x0101010101010101),
    )


def case_strided_arrays_are_copied(node, world):
    rank, total = world.rank, everyone().sum(0, dtype="int32")
    views = [lambda a: a.T, lambda a: a[::2], lambda a: a[::-1, 1:3], lambda a: a[:, 2]]
    for call in both_forms(world):
        for view in views:
            base, expected = own(rank), own(rank)
            view(expected)[...] = view(total)
            assert call("allreduce", data := view(base)) is data
            same(base, expected)
            same(call("allgather", view(own(rank))), np.array([view(a) for a in everyone()]))
        same(call("allreduce", own(rank), np.empty((6, 5), "int32", order="F")), total)
        same(call("allreduce", np.broadcast_to(1.0, 4), np.empty(4)), np.full(4, 3.0))
        same(call("reduce", own(rank).T, root=1), (total if rank == 1 else own(rank)).T)

    letters = bytearray(b"%d-%d-" % (rank, rank))
    world.broadcast(memoryview(letters)[::2], root=2)
    assert letters == b"2-2-"
    out = np.zeros((5, 6), "int32").T
    world.send_receive(np.asfortranarray(own(rank)), (rank + 1) % 3, out, (rank - 1) % 3)
    same(out, own((rank - 1) % 3))

    # A later call that has ended brings the result, as it does for an array that is not copied.
    for call in both_forms(world):
        world.start.allreduce(unawaited := own(rank).T)
        call("barrier")
        same(unawaited, total.T)


def case_callbacks_run_in_order_and_may_make_calls(node, world):
    seen, is_over = [], threading.Event()

    def note(request):
        seen.append((request.wait().tolist(), threading.current_thread().name))

    def go_on(request):
        seen.append(world.start.allreduce(request.wait()).wait().tolist())
        is_over.set()

    if world.rank != 0:
        node.kv.get("added", 60)
    for number in range(20):
        world.start.allreduce(np.full(4, number)[::2]).add_done_callback(note)
    world.start.allreduce(np.ones(1)).add_done_callback(go_on)
    if world.rank == 0:
        assert not seen
        node.kv.set("added", "")
    assert is_over.wait(60)
    assert seen == [([3 * number] * 2, "muster-callbacks") for number in range(20)] + [[9]]

    # One that has ended already, and one that fails.
    outcomes = queue.SimpleQueue()
    (ended := world.start.barrier()).wait()
    ended.add_done_callback(outcomes.put)
    assert outcomes.get(timeout=60) is ended
    (unsent := world.start.receive(bytearray(1), world.rank)).add_done_callback(outcomes.put)
    node.barrier("started")
    world.abort("enough")
    assert outcomes.get(timeout=60) is unsent
    with raises(muster.PeerAbortedError, "enough"):
        unsent.wait()


def case_each_waiting_thread_keeps_its_own_timeout(node, world):
    """A second thread's wait ends while the first still waits, for a message that never comes."""
    with raises(REFUSED, "timeout is 0"):
        world.set_op_timeout(0)
    if world.rank == 0:
        soon = world.start.receive(bytearray(1), 1, tag=1)
        (other := threading.Timer(0.05, soon.wait)).start()
        world.set_op_timeout(1)
    elif world.rank == 1:
        time.sleep(0.2)
        with contextlib.suppress(muster.DeadlineError):
            world.send(b"x", 0, tag=1)
    with raises(muster.DeadlineError, "rank 0 made no progress for 1", "in a receive"):
        world.receive(bytearray(1), 2 if world.rank == 0 else world.rank, tag=2)
    if world.rank == 0:
        other.join()


def case_bad_arrays_are_refused_by_name(node, world):
    good, frozen = np.ones(6), np.frombuffer(bytes(48))
    for words, call in {
        "data is read-only": lambda: world.allreduce(frozen),
        "out is read-only": lambda: world.start.allreduce(good, frozen),
        "is read-only": lambda: world.allreduce(np.broadcast_to(1.0, 6)),
        "out has 5 elements, but this allreduce needs 6": lambda: world.allreduce(good, good[1:]),
        "out has 6 elements, but this allgather needs 18": lambda: world.allgather(good, +good),
        "data has 6 elements, but this reduce_scatter needs 3": lambda: world.reduce_scatter(
            good, np.ones(1)
        ),
        "5 elements, which 3 ranks cannot share": lambda: world.alltoall(good[1:]),
        "differ in type": lambda: world.allreduce(good, np.ones(6, "int64")),
        "overlap": lambda: world.allreduce(good[1:], good[:-1]),
        "data is of type list": lambda: world.allreduce([1.0]),
        "no out can be made": lambda: world.allgather([1.0]),
        "Python objects": lambda: world.broadcast(np.array([None])),
        "holds Python": lambda: world.broadcast(np.zeros(1, [("a", "i4"), ("b", "O")])),
        "byte order": lambda: world.allreduce(np.ones(2, ">f4")),
        "does not lend its memory": lambda: world.broadcast(np.zeros(1, "M8[s]")),
        "holds no numbers": lambda: world.allreduce(np.array(["a"])),
        "complex, which has no prod": lambda: world.allreduce(good.view(complex), op="prod"),
        "boolean, which has no sum": lambda: world.allreduce(good > 0),
        "is for integers": lambda: world.allreduce(good, op="xor"),
        "op is 'mean'; expected one of sum": lambda: world.allreduce(good, op="mean"),
        "dtype is 'f8'": lambda: world.allreduce(good, dtype="f8"),
        "3 bytes, which is no whole number of f16": lambda: world.allreduce(
            bytearray(3), dtype="f16"
        ),
        "root is 3": lambda: world.broadcast(good, root=3),
        "2 counts for 3 ranks": lambda: world.alltoall(good, counts=[3, 3]),
        "count 1 is -1": lambda: world.alltoall(good, counts=[3, -1, 4]),
        "count 2 is": lambda: world.alltoall(good, counts=[2**63 - 1] * 3),
        "rank is 7": lambda: world.send(good, 7),
        "op_timeout is nan": lambda: node.world(op_timeout=float("nan")),
        "nothing is pickled": lambda: node.kv.set("key", {"a": 1}),
    }.items():
        with raises(REFUSED, words):
            call()
    same(good, np.ones(6))
    same(world.allreduce(good), np.full(6, 3.0))


def case_a_refusal_on_one_rank_is_never_a_wrong_sum(node, world):
    if world.rank == 1:
        with raises(REFUSED, "read-only"):
            world.allreduce(np.frombuffer(bytes(32)))
    with raises(muster.MismatchError, "disagree"):
        world.allreduce(np.ones(4))


def case_errors_carry_the_rank_and_the_cause(node, world):
    with raises(muster.MismatchError, "rank 2 passed 5") as caught:
        world.allreduce(np.ones(5 if world.rank == 2 else 4))
    for error in (caught[0], pickle.loads(pickle.dumps(caught[0]))):
        assert isinstance(error, ValueError)
        assert (error.status.name, error.reason.name) == ("INVALID_ARGUMENT", "MISMATCH")
    with raises(Exception, "KeyError: 'oops'" if world.rank else "oops") as caught:  # noqa: SIM117
        with node.world() as second:
            {}["oops"] if world.rank == 0 else second.barrier()
    assert world.rank == 0 or (type(caught[0]), caught[0].rank) == (muster.PeerAbortedError, 0)


def case_requests_keep_their_buffers(node, world):
    requests = [world.start.allreduce(np.full(1000, number)) for number in range(50)]
    for number in range(1, 3001):
        world.start.allreduce(np.ones(3))
        if number % 500 == 0:
            world.barrier()
            gc.collect()
    assert [result[0] for result in muster.wait_all(reversed(requests))] == list(range(147, -1, -3))
    assert requests[1].done()
    assert requests[1].wait()[0] == 3

    data = bytearray(4)
    references = sys.getrefcount(data)
    request = world.start.receive(data, world.rank)
    with raises(BufferError):
        data.append(0)
    with raises(muster.DeadlineError, "goes on"):
        request.wait(0.01)
    assert not request.done()
    world.send(b"self", world.rank)
    assert request.wait(60) == b"self"
    del request
    gc.collect()
    data.append(0)
    assert sys.getrefcount(data) == references


def case_messages(node, world):
    rank = world.rank
    out = world.send_receive(own(rank), (rank + 1) % 3, own(9), (rank - 1) % 3)
    same(out, own((rank - 1) % 3))
    if rank == 0:
        seen = []
        for _ in range(4):
            source = world.receive(out, tag=5)
            same(out, own(source))
            seen.append(source)
        assert sorted(seen) == [1, 1, 2, 2]
        first, second = world.start.receive(bytearray(1)), world.start.receive(bytearray(1), 2)
        world.send(b"", 2)
        assert (muster.wait_all([first, second]), first.source) == ([b"a", b"b"], 2)
        assert world.receive(big := np.empty(1000000), tag=6) == 1
        assert big.sum() == 1000000
    else:
        for _ in range(2):
            world.send(own(rank), 0, tag=5)
        if rank == 1:
            world.send(np.ones(1000000), 0, tag=6)
        else:
            world.receive(bytearray(), 0)
            world.send(b"a", 0)
            world.send(b"b", 0)
    world.barrier()


def case_a_receive_from_any_rank_outlasts_some_and_not_all(node, world):
    if world.rank == 1:
        world.send(b"1", 0)
    if world.rank == 0:
        assert world.receive(bytearray(1)) == 1
        with raises(muster.PeerFinishedError, "from any rank", "every other has finished"):
            world.receive(bytearray(1))


def case_own_reductions(node, world):
    pair = np.dtype([("value", "f8"), ("rank", "i4")])
    best = world.add_reduction(lambda a, b: np.where(a["value"] >= b["value"], a, b), pair)
    data = np.array([(-abs(i - world.rank), world.rank) for i in range(3)] * 50000, pair)
    for call in both_forms(world):
        assert call("allreduce", data.copy(), op=best)["rank"].tolist() == [0, 1, 2] * 50000
    with raises(REFUSED, "op has elements of 16"):
        world.allreduce(np.ones(3), op=world.add_reduction(np.add, ("f8", 2)))
    with raises(REFUSED, 'format "f", but op was added for another type'):
        world.allreduce(np.ones(2, "f4"), op=world.add_reduction(np.hypot, "f8"))
    with node.world() as other, raises(REFUSED, "another communicator"):
        other.allreduce(data, op=best)


def case_a_reduction_that_raises_gives_nobody_a_result(node, world):
    for form in range(2):
        with node.world() as comm:
            op = comm.add_reduction(lambda a, b: a + b if world.rank != 1 else 1 / 0, "int64")
            with raises(muster.PeerAbortedError, "its own reduction failed") as caught:
                list(both_forms(comm))[form]("allreduce", np.ones(300000, "int64"), op=op)
            assert isinstance(caught[0].__cause__, ZeroDivisionError) == (world.rank == 1)


def case_requests_that_have_ended_let_go_of_their_buffers(node, world):
    request = world.start.allreduce(data := bytearray(8))
    world.barrier()
    assert request.done()
    data.append(0)
    forgotten = []
    for _ in range(50):
        world.start.allreduce(array := np.ones(1))
        forgotten.append(weakref.ref(array))
        world.barrier()
    assert sum(array() is not None for array in forgotten) == 1


def case_a_forked_child_may_leave_the_blocks(node, world):
    if (child := os.fork()) == 0:
        with contextlib.suppress(SystemExit), node, world:
            raise SystemExit
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert world.allreduce(np.ones(1)) == world.size


def case_groups_and_instances(node, world):
    part = world.split(None if world.rank == 1 else 0, -world.rank)
    assert part is None if world.rank == 1 else (part.rank, part.size) == (world.rank == 0, 2)
    with node.group("reversed", 3, rank=2 - world.rank, algorithm="ring") as group:
        assert group.link((group.rank + 1) % 3) is None
        assert group.allgather(np.array(node.rank)).tolist() == [2, 1, 0]
        assert group.member(group.rank).node_id == node.id
        assert group.link((group.rank + 1) % 3) == muster.Link("shared memory", "direct", "")

    devices = {}

    def join_as(device):
        with node.group("gpus", 6, device=device, device_type="gpu", ring_order=[5, 2]) as comm:
            devices[device] = comm.rank, comm.task_count, int(comm.allreduce(np.array(1)))

    threads = [threading.Thread(target=join_as, args=(device,)) for device in (2, 5)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert devices == {5: (2 * world.rank, 3, 6), 2: (2 * world.rank + 1, 3, 6)}

    instance = world.resolve("weights", "broadcast", (6, 5), "int32", is_source=world.rank == 2)
    assert (instance.source, instance.implementation) == (2, "binomial")
    same(instance.run(own(world.rank)), own(2))
    with raises(REFUSED, "for 30 of int32, not 30 of float64"):
        instance.run(own(0, "float64"))
    highest = world.resolve("top", "allreduce", (6, 5), "int32", op="max")
    same(highest.start(own(world.rank)).wait(), everyone().max(0))
    with raises(REFUSED, "shape"):
        world.resolve("differs", "allreduce", (world.rank,))


def case_steps(node, world):
    assert world.commit(vote=world.rank != 1) == muster.Commit(0, False, 1, False, False)
    assert world.commit().step == 1
    node.set_step(40 if world.rank == 2 else 1)
    with node.world() as second:
        progress = second.progress
        assert (progress.step, progress.source, progress.is_behind) == (40, 2, world.rank != 2)
        second.sync_state(state := own(world.rank))
        same(state, own(2))


def case_services(node, world):
    kv, key = node.kv, f"own/{world.rank}"
    assert key not in kv
    with raises(muster.NotFoundError):
        kv.get(key)
    with raises(muster.DeadlineError):
        kv.get(key, timeout=0.01)
    assert kv.compare_and_set(key, "x", "y") == (False, None)
    assert kv.compare_and_set(key, None, "é") == (True, "é".encode())
    kv.append(key, bytearray(b"\0"))
    assert kv.get(key) == "é\0".encode()
    kv.wait([f"own/{rank}" for rank in range(3)], 60)
    assert kv.keys("own/") == ["own/0", "own/1", "own/2"]
    assert sorted(world.allgather(np.array(kv.add("count", 2)))) == [2, 4, 6]
    node.barrier("listed")
    assert (kv.delete(key), kv.delete(key)) == (True, False)

    node.routes.register(key, f"at {world.rank}")
    assert node.routes.lookup("own/1", 60) == muster.Route("at 1", world.member(1).node_id, 1)
    with raises(muster.AlreadyExistsError):
        node.routes.register("own/1", "elsewhere")
    node.barrier("looked up", 3, timeout=60)
    node.routes.delete(key)
    with raises(LookupError):
        node.routes.lookup(key)
    node.log("a line with \0 and \udc80")


def case_events(node, world):
    while node.events.next(0) is not None:
        pass
    world.barrier()
    if world.rank == 1:
        node.events.send(7, b"\0data")
    assert select.select([node.events], [], [], 60)[0]
    while (event := node.events.next()).type != muster.EventType.USER:
        pass
    assert (event.rank, event.code, event.data, event.workers) == (1, 7, b"\0data", 3)
    world.barrier()
    heard = []
    node.events.listen(lambda event: heard.append(event.code))
    node.events.send(8)
    while heard.count(8) < 3:
        time.sleep(0.001)
    node.events.listen(None)


def case_a_wait_holds_no_other_thread_up(node, world):
    """Rank 0 can only be released by its own second thread."""
    if world.rank == 0:
        thread = threading.Thread(target=world.barrier)
        thread.start()
        while True:
            try:
                world.progress  # noqa: B018
            except muster.MusterError as error:
                assert "under way" in str(error)  # noqa: PT017
                break
            time.sleep(0.01)
        node.kv.set("go", "")
        thread.join()
    else:
        node.kv.get("go", 60)
        world.barrier()


def case_closing_ends_calls_on_other_threads(node, world):
    failures = []

    def wait_in_vain():
        with raises(muster.MusterError) as caught:
            request.wait()
        failures.extend(caught)

    request = world.start.receive(bytearray(1), world.rank)
    threads = [threading.Thread(target=wait_in_vain) for _ in range(2)]
    for thread in threads:
        thread.start()
    node.barrier("all wait")
    world.close()
    for thread in threads:
        thread.join()
    assert len(failures) == 2
    assert request.done()
    with raises(muster.MusterError, "the communicator is closed"):
        world.barrier()


with muster.join() as joined:
    for case in chosen_cases(globals()):
        with joined.world() as formed:
            case(joined, formed)
