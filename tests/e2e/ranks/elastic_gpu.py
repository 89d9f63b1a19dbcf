"""Elastic with its parameters on a device, beside one process. It needs 2 ranks or more.

Usage: muster run -n 2 -- python elastic_gpu.py [DEVICE [CASE...]]
The default device is cuda:0.
"""

import copy
import sys

import torch
from checks import chosen_cases, raises
from elastic_common import (
    RANK,
    X,
    Y,
    adam,
    assert_close,
    assert_same_on_all_ranks,
    beside_one_process,
    indices,
    mlp,
    running,
)
from torch import nn

import muster

DEVICE = torch.device(sys.argv.pop(1) if len(sys.argv) > 1 else "cuda:0")


def backward(model, step, rank, share):
    device = next(model.parameters()).device
    nn.functional.mse_loss(model(X[share].to(device)), Y[share].to(device)).backward()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.5)


def case_gradients_leave_early_and_once():
    for size in (10, 11):
        history = beside_one_process(mlp(500).to(DEVICE), backward, sgd, size=size)
        assert all(set(sends) == {"early"} for sends in history[1:]), history


def case_no_change_to_a_gradient_is_lost():
    changes = [
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.01),
        lambda model: torch._foreach_mul_([one.grad.data for one in model.parameters()], 0.5),
    ]
    for change in changes:

        def changed(model, step, rank, share, change=change):
            backward(model, step, rank, share)
            if (step, rank) == (3, 1):
                change(model)

        beside_one_process(mlp(500).to(DEVICE), changed, sgd)


def case_channels_last_under_a_fused_optimiser():
    def convolve(model, step, rank, share):
        model(X[share].repeat(1, 8).view(-1, 3, 4, 4).to(DEVICE)).square().mean().backward()

    def fused(model):
        return torch.optim.Adam(model.parameters(), lr=0.01, fused=True)

    torch.manual_seed(0)
    model = nn.Conv2d(3, 4, 3).double().to(DEVICE, memory_format=torch.channels_last)
    beside_one_process(model, convolve, fused, tolerance=1e-8)


def case_a_model_on_the_host_and_the_device():
    def split(model, step, rank, share):
        hidden = model[:2](X[share]).to(DEVICE)
        nn.functional.mse_loss(model[2:](hidden), Y[share].to(DEVICE)).backward()

    model = mlp()
    model[2:].to(DEVICE)
    beside_one_process(model, split)


def case_16_bit_parameters():
    def narrow(model, step, rank, share):
        model(X[share].to(DEVICE, torch.bfloat16)).square().mean().backward()

    beside_one_process(mlp().to(DEVICE, torch.bfloat16), narrow, adam, steps=3, tolerance=0.02)


def case_sparse_gradients():
    def look_up(model, step, rank, share):
        if rank != step % 3:
            model((share % 7).to(DEVICE)).square().sum().backward()

    torch.manual_seed(0)
    model = nn.Embedding(50, 4, sparse=True).double().to(DEVICE)
    beside_one_process(model, look_up, lambda m: torch.optim.SparseAdam(m.parameters()))


def case_a_grad_scaler():
    for unscales in (False, True):
        model = mlp().float().to(DEVICE)
        optimizer, scaler = adam(model), torch.amp.GradScaler(DEVICE.type, init_scale=64.0)
        with running(model, optimizer, scaler=scaler) as elastic:
            for step in elastic.steps(5):
                before = model[0].weight.clone()
                with torch.autocast(DEVICE.type, torch.float16):
                    loss = model(X[elastic.shard(indices(step))].to(DEVICE).float()).float().mean()
                scaler.scale(loss * (1e9 if (step, RANK) == (2, 1) else 1)).backward()
                if unscales:
                    scaler.unscale_(optimizer)
                assert elastic.step()
                assert torch.equal(before, model[0].weight) == elastic.has_overflowed == (step == 2)
            assert_same_on_all_ranks(elastic, model.parameters())
        assert scaler.get_scale() == 32


def case_state_buffers_and_a_failed_step():
    model = nn.Sequential(nn.BatchNorm1d(6), *mlp(seed=RANK)).double().to(DEVICE)
    optimizer = adam(model)
    if RANK == 0:
        backward(model, 0, 0, indices(0))
        optimizer.step()
    with running(model, optimizer, step=1) as elastic:
        for step in elastic.steps(5):
            before = copy.deepcopy(list(model.state_dict().values()))
            backward(model, step, RANK, elastic.shard(indices(step)))
            if step == 3 and RANK == 1 and elastic.last_failure is None:
                elastic.world.abort("a test")
            if not elastic.step():
                assert_close(model.state_dict().values(), before, 0)
        assert elastic.last_failure is not None
        assert_same_on_all_ranks(elastic, model.state_dict().values())
    assert model[0].num_batches_tracked == 5
    assert optimizer.state[model[1].weight]["exp_avg"].device == model[1].weight.device


def case_drift():
    model = mlp().to(DEVICE)
    with raises(muster.MismatchError, "2.bias"), running(model, adam(model)) as elastic:
        for step in elastic.steps(3):
            backward(model, step, RANK, elastic.shard(indices(step)))
            elastic.step()
            model[2].bias.data[3] += 1e-9 * RANK


for case in chosen_cases(globals()):
    case()
