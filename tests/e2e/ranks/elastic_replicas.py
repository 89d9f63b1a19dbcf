"""Resuming, newcomers, failed steps and drift under Elastic. Each case runs on 3 ranks."""

import copy
import itertools

import torch
from checks import chosen_cases, raises
from elastic_common import (
    RANK,
    X,
    Y,
    adam,
    assert_close,
    assert_same_on_all_ranks,
    indices,
    loss_of,
    mlp,
    release,
    running,
)
from torch import nn

import muster
from muster.torch import Elastic


class Position:
    """An extra that rightly differs between ranks."""

    def __init__(self, place):
        self.place = place

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def turn(elastic, model, step):
    share = elastic.shard(indices(step))
    loss_of(model, share).backward()
    return elastic.step(samples=len(share))


def alone(model, optimizer, steps):
    for step in steps:
        model.zero_grad()
        loss_of(model, indices(step)).backward()
        optimizer.step()
    return model, optimizer


def checkpoint_at(step):
    model = mlp()
    return alone(model, adam(model), range(step))


def untrained():
    model = mlp(seed=RANK + 1)
    return model, adam(model)


def case_resuming_takes_the_checkpoint_of_the_rank_that_has_it():
    expected, _ = checkpoint_at(9)
    for loader, steps in ((0, [5, 5, 5]), (0, [5, 0, 0]), (2, [3, 4, 5])):
        model, optimizer = checkpoint_at(5) if loader == RANK else untrained()
        position = Position(RANK)
        with running(model, optimizer, step=steps[RANK], extras=[position]) as elastic:
            assert (elastic.completed, position.place) == (5, loader)
            for step in elastic.steps(9):
                turn(elastic, model, step)
        assert_close(model.parameters(), expected.parameters())


def case_ranks_that_loaded_their_own_checkpoints_keep_their_extras():
    position = Position(RANK)
    with running(*checkpoint_at(5), step=5, extras=[position]):
        assert position.place == RANK


def with_a_newcomer(build, train, *, newcomer, at, until, **options):
    """One rank drops its Elastic before step `at`, and comes back with what `build(True)` gives."""
    parts, given = build(False)
    elastic = Elastic(*parts[:2], leave_on=(), **given)
    for step in elastic.steps(until):
        if (step, RANK) == (at, newcomer):
            break
        train(elastic, parts, step)
    if newcomer == RANK:
        release(elastic, has_succeeded=False)
        parts, given = build(True)
        elastic = Elastic(*parts[:2], leave_on=(), **given, **options)
        assert elastic.completed == at
        for step in elastic.steps(until):
            train(elastic, parts, step)
    else:
        assert elastic.last_failure is not None
    release(elastic, has_succeeded=True)
    return parts


def case_a_newcomer_that_claims_the_same_step_takes_the_jobs_state():
    def build(is_new):
        position = Position("unset")
        return (*(untrained() if is_new else checkpoint_at(0)), position), {"extras": [position]}

    def train(elastic, parts, step):
        if step == 0:
            parts[2].place = RANK
        turn(elastic, parts[0], step)

    model, _, position = with_a_newcomer(build, train, newcomer=0, at=4, until=8, step=4)
    assert_close(model.parameters(), checkpoint_at(8)[0].parameters())
    assert position.place == (RANK or 1)


def case_a_newcomer_gets_changes_that_it_never_made():
    def change(model, optimizer, step):
        if step == 1:
            model[0].requires_grad_(True)
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.03})
            model[2].requires_grad_(False)
        if step == 4:
            return torch.optim.RMSprop(model.parameters(), lr=0.002)
        if step == 7:
            torch.manual_seed(0)
            model.append(nn.Linear(1, 1).double())
            optimizer.add_param_group({"params": model[5].parameters()})
        return optimizer

    def build(is_new):
        model = mlp(seed=is_new)
        model[0].requires_grad_(False)
        return (model, adam(model[2:])), {}

    def rebuild(elastic, step):
        if step > 7:
            elastic.model.append(nn.Linear(1, 1).double())

    def train(elastic, parts, step):
        elastic.optimizers = change(parts[0], elastic.optimizers[0], step)
        turn(elastic, parts[0], step)

    (expected, optimizer), _ = build(False)
    for step in range(11):
        _, optimizer = alone(expected, change(expected, optimizer, step), [step])
    for newcomer, at in ((0, 3), (1, 6), (2, 9)):
        model, _ = with_a_newcomer(
            build, train, newcomer=newcomer, at=at, until=11, rebuild=rebuild
        )
        assert_close(model.parameters(), expected.parameters(), 1e-8)


def case_a_newcomer_gets_every_kind_of_state():
    """Sparse momentum, an optimiser that was not passed, a parameter outside the model, a scaler, a
    schedule, and a buffer that is in no state_dict."""

    def build(is_new):
        torch.manual_seed(is_new)
        model = nn.Sequential(nn.Embedding(101, 4, sparse=True), nn.Linear(4, 1))
        model.register_buffer("turns", torch.zeros(()), persistent=False)
        gain = nn.Parameter(torch.rand(()))
        first = torch.optim.SGD(model[0].parameters(), lr=0.1, momentum=0.9)
        second = torch.optim.Adam([*model[1].parameters(), gain], lr=0.1)
        schedule = torch.optim.lr_scheduler.StepLR(first, 2, 0.5)
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)
        return (model, first, second, gain, schedule, scaler), {"extras": [schedule, scaler]}

    def train(elastic, parts, step):
        model, _, second, gain, schedule, scaler = parts
        share = elastic.shard(indices(step))
        model.turns += 1
        scaler.scale(nn.functional.mse_loss(model(share) * gain, Y[share].float())).backward()
        if elastic.step(samples=len(share)):
            scaler.step(second)
            schedule.step()

    undisturbed, given = build(False)
    with running(*undisturbed[:2], **given) as elastic:
        for step in elastic.steps(7):
            train(elastic, undisturbed, step)
    parts = with_a_newcomer(build, train, newcomer=0, at=3, until=7)
    assert_close(
        [*parts[0].parameters(), parts[3]], [*undisturbed[0].parameters(), undisturbed[3]], 0
    )
    assert (parts[0].turns, parts[5].get_scale()) == (7, 2.0**19)


def case_a_newcomer_with_an_optimiser_that_wraps_another():
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, model):
            super().__init__(model.parameters(), {})
            self.inner = adam(model)
            self.param_groups, self.state = self.inner.param_groups, self.inner.state

        def step(self):
            self.inner.step()

        def load_state_dict(self, state):
            self.inner.load_state_dict(state)
            self.param_groups, self.state = self.inner.param_groups, self.inner.state

    def build(is_new):
        model = mlp(seed=is_new)
        return (model, Wrapper(model)), {}

    def train(elastic, parts, step):
        parts[1].param_groups[0]["lr"] = 0.01 / (1 + step)
        turn(elastic, parts[0], step)

    _, optimizer = with_a_newcomer(build, train, newcomer=1, at=2, until=5)
    assert optimizer.inner.param_groups[0]["lr"] == 0.002


def case_a_newcomer_with_another_model_is_refused_alone():
    class Custom(torch.optim.Adam):
        pass

    wider, shorter, custom = mlp(width=8), mlp()[:3], mlp()
    for wrong, words in (
        (
            (wider, adam(wider)),
            "0.weight, the job has float64[9, 6] but this rank has float64[8, 6]",
        ),
        ((shorter, adam(shorter)), "4.weight, the job has float64[1, 9] but this rank has nothing"),
        ((custom, adam(custom)), "optimizers[0], the job has Custom but this rank has Adam"),
    ):
        if RANK == 2:
            refused = Elastic.__new__(Elastic)
            with raises(muster.MismatchError, words, "rebuild"):
                refused.__init__(*wrong, leave_on=())
            release(refused, has_succeeded=False)
        model = mlp()
        with running(model, Custom(model.parameters(), lr=0.01)) as elastic:
            for step in elastic.steps(2):
                assert turn(elastic, model, step)
        assert_close(model.parameters(), checkpoint_at(2)[0].parameters())


def case_a_newcomer_skips_the_epochs_that_are_over():
    def train(elastic, model, stop_at=None):
        for epoch in range(1, 5):
            for step in elastic.steps(2 * epoch):
                if step == stop_at:
                    return
                turn(elastic, model, step)

    for at in (4, 5):
        model, optimizer = checkpoint_at(0)
        if RANK == 1:
            elastic = Elastic(model, optimizer, leave_on=())
            train(elastic, model, at)
            release(elastic, has_succeeded=False)
            model, optimizer = untrained()
        with running(model, optimizer) as elastic:
            train(elastic, model)
        assert_close(model.parameters(), checkpoint_at(8)[0].parameters())


def case_a_failed_step_changes_nothing():
    def train(failure):
        torch.manual_seed(0)
        model = nn.Sequential(nn.BatchNorm1d(6), *mlp(500)).double()
        model.register_buffer("turns", torch.zeros(()))
        optimizer, scaler = adam(model), torch.amp.GradScaler("cpu", growth_interval=3)
        outcomes = []
        with running(model, optimizer, scaler=scaler) as elastic:
            for step in elastic.steps(5):
                before = copy.deepcopy([*model.state_dict().values()])
                model.turns = model.turns + 1
                share = elastic.shard(indices(step))
                loss = loss_of(model, share)
                if failure and len(outcomes) == 2 and RANK == 1:
                    loss.register_hook(lambda _: failure(elastic).abort("a test"))
                scaler.scale(loss).backward()
                outcomes.append(elastic.step(samples=len(share)))
                scaler.update()
                if not outcomes[-1]:
                    assert_close(model.state_dict().values(), before, 0)
        assert outcomes.count(False) == (failure is not None)
        return [*model.state_dict().values(), torch.tensor(scaler._get_growth_tracker())]

    undisturbed = train(None)
    for failure in (lambda elastic: elastic.world, lambda elastic: elastic._averager._comm):
        assert_close(train(failure), undisturbed, 0)


def case_leaving_in_the_middle_of_a_turn():
    model, optimizer = checkpoint_at(0)
    with running(model, optimizer) as elastic:
        for until in (5, 9):
            for step in elastic.steps(until):
                if step == until - 2:
                    if RANK == 1:
                        loss_of(model, indices(50)).backward()
                    break
                turn(elastic, model, step)
    assert_close(model.parameters(), checkpoint_at(7)[0].parameters())


def drifting(mistake, *, breaks=False, **options):
    """Rank 1 makes the mistake after step 3 of 8."""
    model, optimizer = checkpoint_at(0)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    with running(model, optimizer, extras=[schedule], **options) as elastic:
        for step in elastic.steps(100 if breaks else 8):
            turn(elastic, model, step)
            if (step, RANK) == (3, 1):
                with torch.no_grad():
                    mistake(model, optimizer, schedule)
            if breaks and step == 7:
                break


def nudge(model, *_):
    model[2].weight[4, 5] += 1e-12


def case_drift_is_named_on_every_rank():
    def moment(model, optimizer, _):
        optimizer.state[model[4].bias]["exp_avg_sq"].mul_(2)

    mistakes = {
        "differ in 2.weight (ranks 0, 2 have checksum": nudge,
        "optimizers[0].param_groups[0]['lr'] (ranks 0, 2 have 0.01; rank 1 has 0.5)": (
            lambda _, optimizer, __: optimizer.param_groups[0].update(lr=0.5)
        ),
        "StepLR extras[0].last_epoch (ranks 0, 2 have 0; rank 1 has 1)": (
            lambda _, __, schedule: schedule.step()
        ),
        "optimizers[0].state['4.bias']['exp_avg_sq']": moment,
    }
    for words, mistake in mistakes.items():
        with raises(muster.MismatchError, "by step 4:", words, "rank 1 has"):
            drifting(mistake, check_every=2)


def case_drift_is_found_at_the_end():
    for breaks in (False, True):
        with raises(muster.MismatchError, "by step 8:", "2.weight"):
            drifting(nudge, breaks=breaks, check_every=1000)


def case_drift_is_found_in_a_run_that_has_no_end():
    model, optimizer = checkpoint_at(0)
    with raises(muster.MismatchError, "drifted"), running(model, optimizer) as elastic:
        for step in elastic.steps(10**9):
            turn(elastic, model, step)
            model[0].bias.data[0] += (step, RANK) == (3, 2)


def case_a_change_of_structure_on_one_rank_is_named():
    def add_parameter(model, *_):
        model.gain = nn.Parameter(torch.ones(2))

    with raises(muster.MismatchError, "gain (ranks 0, 2 have nothing; rank 1 has float32[2])"):
        drifting(add_parameter)


def case_no_false_alarm():
    for breaks in (False, True):
        model = nn.Sequential(nn.BatchNorm1d(6), *mlp()).double()
        model.broken = nn.Parameter(torch.tensor([torch.nan, torch.inf]))
        optimizer, position = adam(model), Position(0)
        optimizer.param_groups[0]["note"] = float("nan")
        average = torch.optim.swa_utils.AveragedModel(model)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=100)
        extras = [position, average, plateau]
        with running(model, optimizer, extras=extras, check_every=1) as elastic:
            for step in elastic.steps(9 if breaks else 4):
                turn(elastic, model, step)
                position.place += RANK
                plateau.step(RANK - step)
                if RANK == 0:
                    average.update_parameters(model)
                    model(X)
                if breaks and step == 3:
                    break
            if RANK == 0:
                model.load_state_dict(average.module.state_dict())
        assert position.place == 4 * RANK


def case_ranks_that_round_differently():
    """Each rank has its own number of threads, and an optimiser whose last bits depend on that."""

    def train(error):
        model, optimizer = checkpoint_at(0)
        with running(model, optimizer, check_every=3) as elastic:
            for step in elastic.steps(7):
                turn(elastic, model, step)
                model[0].weight.data.mul_(1 + RANK * 2e-16)
                model[2].weight.data[0, 0] += error * RANK
            assert_same_on_all_ranks(elastic, model.parameters())

    threads = torch.get_num_threads()
    torch.set_num_threads(1 + RANK % 2)
    train(0)
    with raises(muster.MismatchError, "differ in 2.weight ("):
        train(1e-5)
    torch.set_num_threads(threads)


def case_metrics_that_differ_are_named():
    with (
        raises(muster.MismatchError, "rank 0 has ['a']; ranks 1, 2 have ['b']"),
        running(*checkpoint_at(0)) as elastic,
    ):
        for _ in elastic.steps(1):
            elastic.step(**{"b" if RANK else "a": 1})


def case_bad_arguments_are_named():
    class Odd(Position):
        def state_dict(self):
            return {"when": [print]}

    model, optimizer = checkpoint_at(0)
    for words, given in {
        "state[2]['when'][0] is of type builtin_function_or_method": {"extras": [Odd(0)]},
        "extras[0] is of type int": {"extras": [3]},
        "model is of type list": {"model": [model]},
        "an optimiser is of type NoneType": {"optimizer": None},
        "listed twice": {"optimizer": [optimizer, optimizer]},
        "scaler is of type bool": {"scaler": True},
        "step is -1": {"step": -1},
        "check_every is 0": {"check_every": 0},
        "rebuild is 3": {"rebuild": 3},
    }.items():
        with raises(muster.InvalidArgumentError, words):
            Elastic(**{"model": model, "optimizer": optimizer} | given)
    with running(model, optimizer) as elastic:
        with raises(muster.InvalidArgumentError, "once in each turn"):
            elastic.step()
        with raises(muster.InvalidArgumentError, "must call step() once"):
            for _, samples in zip(elastic.steps(2), itertools.repeat(-1), strict=False):
                with raises(muster.InvalidArgumentError, "samples is -1"):
                    elastic.step(samples)


for case in chosen_cases(globals()):
    case()
