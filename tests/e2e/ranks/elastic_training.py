"""Ways to train under Elastic, each beside one process. Each case runs on 3 ranks."""

import copy
import itertools

import numpy as np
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
    loss_of,
    mlp,
    recorded_sends,
    running,
    weighted_gradients,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

import muster

WIDE = 500
"""With this width, the middle layer's gradient has a bucket to itself."""


def plain(model, step, rank, share):
    loss_of(model, share).backward()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.5)


def case_gradients_leave_before_backward_ends():
    """The first layer's gradient comes last. Its hook waits until a bucket has been reduced, which
    needs every rank to have sent it from inside backward()."""
    model, seen = mlp(WIDE), []

    def wait_for_a_bucket(_):
        requests = [one.bucket._request for one in elastic._averager._early]
        seen.append([request.wait() is not None for request in requests if request])

    model[0].weight.register_hook(wait_for_a_bucket)
    with running(model, sgd(model)) as elastic, recorded_sends() as sends:
        for step in elastic.steps(9):
            sends.clear()
            batch = elastic.batch(len(X), 50)
            loss_of(model, batch).backward()
            assert elastic.step(samples=len(batch))
            # The shares are 17, 17 and 16, and then 1, 0 and 0 in every third step.
            assert step == 0 or set(sends) == {"early"}, (step, sends)
    assert all(seen[step] for step in (1, 3, 4, 6, 7)), seen


def case_equal_and_unequal_shares_are_sent_once():
    for size in (9, 50):
        history = beside_one_process(mlp(WIDE), plain, sgd, size=size)
        assert all(set(sends) == {"early"} for sends in history[1:])


def case_shares_that_change_and_ranks_without_samples():
    sizes = [9, 9, 10, 2, 2, 1, 0, 9, 9, 9]
    beside_one_process(mlp(WIDE), plain, sgd, steps=len(sizes), size=sizes.__getitem__)


def case_a_wrong_prediction_changes_no_bit():
    ends = []
    for disturbs, size in itertools.product((False, True), (9, 10)):
        model = mlp(WIDE)
        with running(model, adam(model)) as elastic:
            for step in elastic.steps(5):
                share = elastic.shard(indices(step, size))
                loss_of(model, share).backward()
                for parameter in model.parameters() if disturbs and RANK == 1 else ():
                    parameter.grad = parameter.grad.clone()
                elastic.step(samples=len(share))
        ends.append(list(model.parameters()))
    assert_close(ends[0] + ends[1], ends[2] + ends[3], 0)


def case_a_rank_without_samples_adds_no_nan():
    model = mlp()
    with running(model, adam(model)) as elastic:
        for step in elastic.steps(4):
            share = elastic.shard(indices(step, 2 if step == 2 else 9))
            loss = loss_of(model, share) + (model[0].bias.sum() / len(share))
            loss.backward()
            elastic.step(samples=len(share), loss=loss)
            assert np.isfinite(elastic.metrics["loss"])
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def case_accumulation():
    def accumulate(passes):
        def backward(model, step, rank, share):
            for part in share.chunk(passes(step, rank)):
                (loss_of(model, part) * len(part) / len(share)).backward()

        return beside_one_process(mlp(WIDE), backward, sgd, size=24)

    steady = accumulate(lambda step, rank: 1 << rank)
    assert all(set(sends) == {"early"} for sends in steady[1:])
    accumulate(lambda step, rank: 1 + (step + rank) % 3)


def case_no_change_to_a_gradient_is_lost():
    def through_numpy(parameter):
        parameter.grad.numpy().reshape(-1)[-1] = 3

    changes = [
        lambda p: nn.utils.clip_grad_norm_([p], 0.01),
        lambda p: nn.utils.clip_grad_value_([p], 0.001, foreach=True),
        lambda p: p.grad.data.mul_(0.5),
        lambda p: setattr(p.grad, "data", p.grad.data * 2),
        lambda p: setattr(p, "grad", p.grad.sign()),
        lambda p: setattr(p, "grad", None),
        through_numpy,
    ]
    for change, size in itertools.product(changes, (9, 10)):

        def backward(model, step, rank, share, change=change):
            loss_of(model, share).backward()
            if (step, rank) in ((2, 1), (4, 2)):
                change(model[2].weight if step == 2 else model[4].bias)

        beside_one_process(mlp(WIDE), backward, sgd, steps=5, size=size)


def case_steady_clipping_stops_sending_twice():
    def clip_to(norm):
        def backward(model, step, rank, share):
            loss_of(model, share).backward()
            nn.utils.clip_grad_norm_(model.parameters(), norm)

        return beside_one_process(mlp(), backward, steps=40)

    assert sum("early" in sends for sends in clip_to(1e-3)) <= 7
    assert all(set(sends) == {"early"} for sends in clip_to(1e9)[1:])


def case_clipping_in_a_hook_sees_the_average():
    def clipping(model):
        def clip(*_):
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)

        optimizer = sgd(model)
        optimizer.register_step_pre_hook(clip)
        return optimizer

    history = beside_one_process(mlp(WIDE), plain, clipping)
    assert all(set(sends) == {"early"} for sends in history[1:])


def case_an_average_that_the_script_keeps_stays_as_it_is():
    for keep in (lambda g: g, lambda g: g.detach(), lambda g: g.view(-1)):
        model, kept = mlp(), []
        with running(model, adam(model)) as elastic:
            for step in elastic.steps(4):
                loss_of(model, elastic.shard(indices(step))).backward()
                elastic.step()
                kept.append((keep(model[0].bias.grad), model[0].bias.grad.clone()))
        assert_close(*zip(*kept, strict=True), 0)


def case_an_optimiser_that_redirects_gradients():
    def redirecting(model):
        def halve(*_):
            for parameter in model.parameters():
                parameter.grad.data = parameter.grad.data / 2

        optimizer = sgd(model)
        optimizer.register_step_pre_hook(halve)
        return optimizer

    beside_one_process(mlp(), plain, redirecting)


def case_collectives_inside_a_turn():
    model = mlp(WIDE)
    with running(model, sgd(model)) as elastic:
        for step in elastic.steps(5):
            if step % 3 != RANK:
                loss_of(model, elastic.shard(indices(step))).backward()
            assert elastic.world.allreduce(np.array([RANK + step]))[0] == 3 + 3 * step
            assert elastic.step()
        assert_same_on_all_ranks(elastic, model.parameters())


def case_several_optimisers_and_a_parameter_outside_the_model():
    def build():
        model, gain = mlp(), nn.Parameter(torch.ones((), dtype=torch.float64))
        second = torch.optim.AdamW([*model[2:].parameters(), gain], lr=0.05)
        return model, gain, sgd(model[0]), second

    alone, lone_gain, *optimizers = build()
    for step in range(6):
        alone.zero_grad()
        lone_gain.grad = None
        (loss_of(alone, indices(step)) * lone_gain).backward()
        for optimizer in optimizers:
            optimizer.step()
    for how in ("listed", "extras", "unlisted"):
        model, gain, first, second = build()
        given = [first, second] if how == "listed" else first
        with running(model, given, extras=[second] if how == "extras" else []) as elastic:
            for step in elastic.steps(6):
                share = elastic.shard(indices(step))
                (loss_of(model, share) * gain).backward()
                if elastic.step(samples=len(share)) and how != "listed":
                    second.step()
        assert_close([*model.parameters(), gain], [*alone.parameters(), lone_gain])


def case_two_networks_that_take_turns():
    def backward(model, step, rank, share):
        for index, network in enumerate(model):
            network.requires_grad_(index == step % 2)
        nn.functional.mse_loss(model[0](X[share]) * model[1](X[share]), Y[share]).backward()

    history = beside_one_process(nn.ModuleList([mlp(), mlp(seed=1)]), backward, steps=40)
    assert sum(map(len, history)) < 40 + 16


def case_unused_parameters_and_ones_that_some_ranks_use():
    def backward(model, step, rank, share):
        loss_of(model[(step // 2 + rank) % 4], share).backward()

    model = nn.ModuleList(mlp(seed=seed) for seed in range(5))
    beside_one_process(model, backward, lambda m: torch.optim.AdamW(m.parameters()), steps=10)
    assert_close(model[4].parameters(), mlp(seed=4).parameters(), 0)


def case_tied_weights_and_checkpointing():
    for is_reentrant in (False, True):

        def backward(model, step, rank, share, is_reentrant=is_reentrant):
            hidden = model[:2](X[share])
            for block in (model[2:4], model[4:6]):
                hidden = checkpoint(block, hidden, use_reentrant=is_reentrant)
            nn.functional.mse_loss(model[6](hidden), Y[share]).backward()

        model = mlp()
        model = nn.Sequential(*model[:4], nn.Linear(9, 9).double(), nn.Tanh(), model[4])
        model[4].weight = model[2].weight
        history = beside_one_process(model, backward)
        assert all(set(sends) == {"early"} for sends in history[1:])


def case_other_types_and_layouts():
    def backward(model, step, rank, share):
        images = X[share].repeat(1, 8).view(-1, 3, 4, 4)
        loss = model["image"](images).square().mean()
        for parameter in model["numbers"].values():
            loss = loss + (parameter * X[share].mean()).abs().double().square().sum()
        loss.backward()

    torch.manual_seed(0)
    kinds = [torch.float16, torch.bfloat16, torch.float32, torch.complex64, torch.complex128]
    numbers = {f"p{i}": torch.randn(5, dtype=kind) for i, kind in enumerate(kinds)}
    numbers |= {"empty": torch.ones(0, 3), "scalar": torch.ones(()), "t": torch.randn(3, 4).t()}
    for is_same_layout in (True, False):
        image = nn.Conv2d(3, 4, 3).double()
        if is_same_layout or RANK == 1:
            image.to(memory_format=torch.channels_last)
        model = nn.ModuleDict({"image": image, "numbers": nn.ParameterDict(copy.deepcopy(numbers))})
        alone = copy.deepcopy(model)
        with running(model, torch.optim.SGD(model.parameters(), lr=0)) as elastic:
            for step in elastic.steps(3):
                shares = [indices(step)[rank::3] for rank in range(3)]
                backward(model, step, RANK, shares[RANK])
                elastic.step(samples=len(shares[RANK]))
                weighted_gradients(alone, shares, lambda r, s, m=alone: backward(m, 0, r, s))
                for own, other in zip(model.parameters(), alone.parameters(), strict=True):
                    tolerance = 4 * torch.finfo(own.dtype).eps
                    torch.testing.assert_close(own.grad, other.grad, rtol=tolerance, atol=tolerance)
                    assert own.grad.stride() == own.stride()


def case_a_scripted_model():
    """TorchScript's modules keep their parameters and buffers in tables that are not dicts. Only
    older releases have it."""
    model = getattr(torch.jit, "script", lambda module: module)(
        nn.Sequential(nn.BatchNorm1d(6), *mlp()).double()
    )
    with running(model, adam(model)) as elastic:
        for step in elastic.steps(4):
            loss_of(model, elastic.shard(indices(step))).backward()
            assert elastic.step()
        assert_same_on_all_ranks(elastic, model.state_dict().values())
    assert model.state_dict()["0.num_batches_tracked"] == 4


def case_a_compiled_model():
    compiled = {}

    def backward(model, step, rank, share):
        if model not in compiled:
            compiled[model] = torch.compile(model, backend="aot_eager", dynamic=True)
        loss_of(compiled[model], share).backward()

    history = beside_one_process(mlp(), backward, steps=4)
    assert set(history[-1]) == {"early"}
    model = torch.compile(mlp(), backend="aot_eager", dynamic=True)
    beside_one_process(model, plain, steps=4)


def case_sparse_gradients_stay_sparse():
    def backward(model, step, rank, share):
        if rank != step % 4:
            model(share % 7).square().sum().backward()

    def checked(kind, **settings):
        def check(optimizer, *_):
            assert optimizer.param_groups[0]["params"][0].grad.is_sparse

        def make(model):
            optimizer = kind(model.parameters(), lr=0.01, **settings)
            optimizer.register_step_pre_hook(check)
            return optimizer

        return make

    for make in (checked(torch.optim.SGD, momentum=0.5), checked(torch.optim.SparseAdam)):
        torch.manual_seed(0)
        assert not any(
            beside_one_process(nn.Embedding(50, 4, sparse=True).double(), backward, make)
        )


def case_a_gradient_that_is_sparse_on_some_ranks_or_steps():
    def backward(model, step, rank, share):
        loss = model(share % 7).square().sum()
        (loss + model.weight.sum() if rank == 1 and step % 3 else loss).backward()

    def densified(model, step, rank, share):
        backward(model, step, rank, share)
        if model is not ours:
            model.weight.grad = model.weight.grad.to_dense()

    torch.manual_seed(0)
    ours = nn.Embedding(50, 4, sparse=True).double()
    beside_one_process(ours, densified, lambda m: torch.optim.SGD(m.parameters(), lr=0.01))


def scaled_backward(model, scaler, step, rank, share):
    """Rank 1 overflows in step 2, and rank 2 in step 5."""
    loss = nn.functional.mse_loss(model(X[share].float()), Y[share].float())
    scaler.scale(loss * (1e38 if (step, rank) in ((2, 1), (5, 2)) else 1)).backward()


def build_scaled(**settings):
    model = mlp().float()
    optimizers = [
        torch.optim.SGD(part.parameters(), 0.05, **settings) for part in (model[0], model[2:])
    ]
    return model, optimizers, torch.amp.GradScaler("cpu", growth_interval=2)


def scaled_shares(step):
    return [indices(step, 2 if step in (0, 4) else 10)[rank::3] for rank in range(3)]


def case_a_grad_scaler():
    alone, optimizers, lone_scaler = build_scaled()
    scales = []
    for step in range(8):
        backward = lambda r, s, step=step: scaled_backward(alone, lone_scaler, step, r, s)  # noqa: E731
        weighted_gradients(alone, scaled_shares(step), backward)
        for optimizer in optimizers:
            lone_scaler.step(optimizer)
        lone_scaler.update()
        scales.append(lone_scaler.get_scale())
    choices = (False, True), (False, True), (None, "itself", "through the scaler")
    for unscales, updates, steps_second in itertools.product(*choices):
        model, (first, second), scaler = build_scaled(fused=updates)
        given = {"extras": [scaler]} if unscales else {"scaler": scaler}
        with running(model, first if steps_second else [first, second], **given) as elastic:
            for step in elastic.steps(8):
                assert step == 0 or scaler.get_scale() == scales[step - 1]
                share = scaled_shares(step)[RANK]
                if len(share):
                    scaled_backward(model, scaler, step, RANK, share)
                if unscales and (len(share) or updates):
                    scaler.unscale_(first)
                    scaler.unscale_(second)
                    # This hides the overflow from any check of the averaged gradients.
                    for parameter in model.parameters() if len(share) else ():
                        parameter.grad.nan_to_num_(0, 0, 0)
                assert elastic.step(samples=len(share))
                assert elastic.has_overflowed == (step in (2, 5))
                if steps_second:
                    second.step() if steps_second == "itself" else scaler.step(second)
                if updates:
                    scaler.update()
        assert scaler.state_dict() == lone_scaler.state_dict()
        assert_close(model.parameters(), alone.parameters(), 1e-6)


def case_a_grad_scaler_for_each_optimiser():
    model, optimizers, first = build_scaled()
    scalers = [first, torch.amp.GradScaler("cpu", init_scale=4.0)]
    with running(model, optimizers, extras=scalers) as elastic:
        for step in elastic.steps(3):
            for part, optimizer, scaler in zip(
                (model[0], model[2:]), optimizers, scalers, strict=True
            ):
                size = 1e38 if (step, RANK, scaler) == (1, 1, first) else 1
                scaler.scale(next(part.parameters()).sum() * size).backward()
                scaler.unscale_(optimizer)
            elastic.step()
    start = mlp().float()
    assert_close(
        [model[0].weight, model[2].weight], [start[0].weight - 0.1, start[2].weight - 0.15], 1e-6
    )


def case_misuse_of_a_grad_scaler_is_refused():
    def train(is_given, misuse):
        model, (first, _), scaler = build_scaled()
        with running(model, first, scaler=scaler if is_given else None) as elastic:
            for step in elastic.steps(1):
                scaled_backward(model, scaler, step, RANK, indices(step))
                misuse(scaler, first)
                elastic.world.barrier()
                elastic.step()

    with raises(muster.InvalidArgumentError, "pass it as scaler="):
        train(False, lambda scaler, optimizer: scaler.unscale_(optimizer))
    with raises(muster.InvalidArgumentError, "update() was called before step()"):
        train(True, lambda scaler, optimizer: (scaler.unscale_(optimizer), scaler.update()))
    with raises(muster.MismatchError, "only some of the ranks", "optimizers[0]"):
        train(True, lambda scaler, optimizer: RANK and scaler.unscale_(optimizer))


def case_a_model_and_an_optimiser_that_change():
    def change(model, optimizer, step):
        """Gives the optimiser to go on with."""
        if step == 2:
            model[0].requires_grad_(True)
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.03})
        elif step == 4:
            model[2].requires_grad_(False)
        elif step == 6:
            torch.manual_seed(1)
            model.append(nn.Linear(1, 1).double())
            optimizer.add_param_group({"params": model[5].parameters()})
        elif step == 8:
            return sgd(model)
        elif step == 10:
            model[4].weight.data = model[4].weight.data.repeat(2, 1)
            model[4].bias.data = model[4].bias.data.repeat(2)
            model[5] = nn.Linear(2, 1).double()
            return sgd(model)
        return optimizer

    def build():
        model = mlp()
        model[0].requires_grad_(False)
        return model, adam(model[2:])

    alone, optimizer = build()
    for step in range(13):
        optimizer = change(alone, optimizer, step)
        alone.zero_grad()
        loss_of(alone, indices(step)).backward()
        optimizer.step()
    for is_after_step in (False, True):
        model, optimizer = build()
        with running(model, optimizer) as elastic, recorded_sends() as sends:
            for step in elastic.steps(13):
                sends.clear()
                if not is_after_step:
                    elastic.optimizers = change(model, elastic.optimizers[0], step)
                share = elastic.shard(indices(step))
                loss_of(model, share).backward()
                elastic.step(samples=len(share))
                if is_after_step:
                    elastic.optimizers = change(model, elastic.optimizers[0], step + 1)
        assert set(sends) == {"early"}
        assert_close(model.parameters(), alone.parameters())


def case_a_new_layer_gets_rank_0s_weights():
    model = mlp()
    optimizer = adam(model)
    with running(model, optimizer) as elastic:
        for step in elastic.steps(4):
            if step == 2:
                torch.manual_seed(RANK)
                model.append(nn.Linear(1, 1).double())
                optimizer.add_param_group({"params": model[5].parameters()})
            loss_of(model, elastic.shard(indices(step))).backward()
            elastic.step()
            assert_same_on_all_ranks(elastic, model.parameters())


def case_buffers_are_rank_0s():
    def build():
        torch.manual_seed(0)
        return nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 1)).double()

    model, alone = build(), build()
    model.register_buffer("flag", torch.zeros(3, dtype=torch.bool), persistent=False)
    with running(model, adam(model)) as elastic:
        for step in elastic.steps(3):
            loss_of(model, elastic.shard(indices(step))).backward()
            model.flag = torch.arange(3) == RANK
            alone(X[indices(step)[::3]])
            elastic.step()
            assert_close(model[0].buffers(), alone.buffers(), 0)
            assert model.flag.tolist() == [True, False, False]


for case in chosen_cases(globals()):
    case()
