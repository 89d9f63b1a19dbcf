"""What the programs that test Elastic share. They run many cases on one node, to start fast."""

import contextlib
import copy

import numpy as np
import torch
from torch import nn

import muster.torch
from muster.torch import Elastic, session
from muster.torch.elastic.buckets import Bucket

RANK = muster.torch.node().rank
GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(101, 6, dtype=torch.float64, generator=GENERATOR)
Y = X.sin().sum(1, keepdim=True)


def mlp(width=9, seed=0):
    torch.manual_seed(seed)
    layers = [nn.Linear(6, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear(width, 1)).double()


def adam(model):
    return torch.optim.Adam(model.parameters(), lr=0.01)


def loss_of(model, batch):
    return nn.functional.mse_loss(model(X[batch]), Y[batch])


def indices(step, size=10):
    """A step's whole batch."""
    return (torch.arange(size) * 7 + step * 13) % len(X)


def release(elastic, *, has_succeeded):
    """Ends an Elastic as close() or an exception would, but keeps the node for the next case."""
    session.forget(elastic._close)
    elastic._close(has_succeeded)


@contextlib.contextmanager
def running(model, optimizer, **options):
    elastic = Elastic(model, optimizer, leave_on=(), **options)
    try:
        yield elastic
    except BaseException:
        release(elastic, has_succeeded=False)
        raise
    release(elastic, has_succeeded=True)


@contextlib.contextmanager
def recorded_sends():
    """Gives a list that gets "early" or "late" for each bucket that is sent."""
    sends, send = [], Bucket.send

    def record(bucket, comm, weight, *, is_early):
        sends.append("early" if is_early else "late")
        send(bucket, comm, weight, is_early=is_early)

    Bucket.send = record
    try:
        yield sends
    finally:
        Bucket.send = send


def assert_same_on_all_ranks(elastic, tensors):
    for tensor in tensors:
        data = tensor.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8).numpy()
        copies = elastic.world.allgather(data)
        assert np.array_equal(copies, np.broadcast_to(data, copies.shape))


def assert_close(ours, theirs, tolerance=1e-10):
    for own, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(own, other, rtol=0, atol=tolerance)


def weighted_gradients(model, shares, backward):
    """In one process: gives the model the mean of what `backward(rank, share)` leaves in .grad for
    each rank's share, weighted by the shares' lengths."""
    sums, total = {}, sum(map(len, shares))
    for rank, share in enumerate(shares):
        model.zero_grad()
        if len(share):
            backward(rank, share)
        for parameter in model.parameters():
            if parameter.grad is not None:
                part = parameter.grad * (len(share) / total)
                sums[parameter] = sums[parameter] + part if parameter in sums else part
    for parameter in model.parameters():
        parameter.grad = sums.get(parameter)


def beside_one_process(model, backward, make_optimizer=adam, steps=8, tolerance=1e-10, size=10):
    """Trains with `backward(model, step, rank, share)` under Elastic, and again in this process
    alone. Gives what the buckets did in each step."""
    alone = copy.deepcopy(model)
    optimizer, history = make_optimizer(alone), []
    before = [parameter.detach().clone() for parameter in model.parameters()]
    with running(model, make_optimizer(model)) as elastic, recorded_sends() as sends:
        for step in elastic.steps(steps):
            share = elastic.shard(indices(step, size(step) if callable(size) else size))
            if len(share):
                backward(model, step, RANK, share)
            assert elastic.step(samples=len(share))
            history.append(sends.copy())
            sends.clear()
        assert_same_on_all_ranks(elastic, model.parameters())
    for step in range(steps):
        batch = indices(step, size(step) if callable(size) else size)
        shares = [batch[rank :: elastic.size] for rank in range(elastic.size)]
        weighted_gradients(alone, shares, lambda r, s, step=step: backward(alone, step, r, s))
        optimizer.step()
    assert_close(model.parameters(), alone.parameters(), tolerance)
    assert not all(map(torch.equal, before, model.parameters()))
    return history
