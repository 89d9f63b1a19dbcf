"""Capturing a replica's state, and loading it into a replica that is behind.

A newcomer runs the script from its start, so it has missed whatever the script changed during the
run. Frozen parameters, parameter groups and optimisers are therefore rebuilt here by name. Modules
cannot be, since that would need their code, so a model that differs is refused.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.optim import Optimizer

import muster
from muster.torch.elastic import state
from muster.torch.elastic.fingerprint import Fingerprint
from muster.torch.elastic.replica import Replica, form_of, is_optimizer, parameters_of
from muster.torch.tensors import overwrite


def check_can_be_copied(replica: Replica) -> None:
    """Raises if the state could not be sent, so that this shows at the start and not when the first
    newcomer needs it."""
    holders = [replica.model, *replica.optimizers, *replica.extras, *replica.unlisted]
    state.outline([holder.state_dict() for holder in holders], [])


def _groups(optimizer: Optimizer, names: Mapping[Tensor, str]) -> list[list[str]]:
    return [[names[p] for p in group["params"]] for group in optimizer.param_groups]


def _defaults(optimizer: Optimizer) -> dict[str, Any]:
    """Returns an optimiser's defaults. They are in no state_dict, but decide the settings of a
    group that is added later."""
    defaults = {}
    for key, value in getattr(optimizer, "defaults", {}).items():
        with contextlib.suppress(muster.InvalidArgumentError):
            state.outline(value, [])
            defaults[key] = value
    return defaults


def capture(replica: Replica) -> dict[str, Any]:
    """Returns the replica's state, in a form that `state.broadcast` can send. The result refers to
    the replica's own tensors."""
    replica.refresh()
    names = {parameter: name for name, parameter in replica.parameters.items()}
    model = replica.model.state_dict()
    in_modules = set(replica.model.parameters())
    for extra in replica.extras:
        in_modules.update(extra.parameters() if isinstance(extra, torch.nn.Module) else ())
    return {
        "model": model,
        "outside": {name: p for p, name in names.items() if p not in in_modules},
        "buffers": {name: one for name, one in replica.buffers().items() if name not in model},
        "parameters": {name: [form_of(p), p.requires_grad] for p, name in names.items()},
        "optimizers": {
            name: [type(one).__name__, _groups(one, names), (one.state_dict(), _defaults(one))]
            for name, one in replica.named_optimizers().items()
        },
        "extras": [
            ["optimiser", None] if is_optimizer(one) else [type(one).__name__, one.state_dict()]
            for one in replica.extras
        ],
    }


def _refuse(what: str, theirs: object, ours: object) -> NoReturn:
    raise muster.MismatchError(
        f"this rank cannot take the job's state: for {what}, the job has {theirs} but this rank "
        f"has {ours}. If the script changes that during the run, give Elastic a `rebuild` function "
        "that makes the same change"
    )


def _check_same(theirs: Mapping[str, str], ours: Mapping[str, str]) -> None:
    for name in {**theirs, **ours}:
        if theirs.get(name) != ours.get(name):
            _refuse(name, theirs.get(name, "nothing"), ours.get(name, "nothing"))


def _match_optimizers(replica: Replica, saved: Mapping[str, Any]) -> dict[str, Optimizer]:
    """Finds this rank's optimiser for each of the job's, and makes those that torch.optim has."""
    names = {parameter: name for name, parameter in replica.parameters.items()}
    unused = replica.named_optimizers()
    matched: dict[str, Optimizer] = {}
    # The best match has the same parameters, and the next best the same place in the lists.
    for needs_groups, needs_place in ((True, True), (True, False), (False, True)):
        for name, (kind, groups, _) in saved.items():
            for own_name, one in list(unused.items()):
                fits = type(one).__name__ == kind and (not needs_place or own_name == name)
                fits = fits and (not needs_groups or _groups(one, names) == groups)
                if fits and name not in matched:
                    matched[name] = unused.pop(own_name)
    for name, (kind, groups, _) in saved.items():
        if name in matched or name.startswith("unlisted"):
            continue
        stock = vars(torch.optim).get(kind)
        is_stock = isinstance(stock, type) and issubclass(stock, Optimizer)
        # The script steps an optimiser among the extras itself, and would not step a new one.
        if stock is None or not is_stock or name.startswith("extras"):
            _refuse(name, kind, type(unused[name]).__name__ if name in unused else "nothing")
        matched[name] = stock([replica.parameters[one] for group in groups for one in group])
    return {name: matched[name] for name in saved if name in matched}


def _load_optimizer(
    optimizer: Optimizer, groups: list[list[Tensor]], saved: Any, defaults: Mapping[str, Any]
) -> None:
    if defaults:
        optimizer.defaults.update(defaults)
    own = [list(map(id, group["params"])) for group in optimizer.param_groups]
    if own != [list(map(id, group)) for group in groups]:
        optimizer.state.clear()
        optimizer.param_groups[:] = [{**optimizer.defaults, "params": group} for group in groups]
    optimizer.load_state_dict(saved)
    if not isinstance(optimizer, Optimizer) or "state" not in saved:
        return
    # PyTorch casts the state to its parameter's type, which would round the float32 state that
    # some optimisers keep for 16-bit parameters.
    for index, parameter in enumerate(parameters_of(optimizer)):
        for key, value in saved["state"].get(index, {}).items():
            loaded = optimizer.state[parameter].get(key)
            are_tensors = isinstance(value, Tensor) and isinstance(loaded, Tensor)
            if are_tensors and loaded.dtype != value.dtype:
                optimizer.state[parameter][key] = value.to(loaded.device)


def restore(replica: Replica, saved: Mapping[str, Any], *, is_at_same_step: bool) -> None:
    """Makes the replica equal to the one that was captured, or raises MismatchError.

    A rank that is at the same step and already has the same weights and optimisers has loaded a
    checkpoint of its own. It keeps its extras, which may hold its own place in the data.
    """
    replica.refresh()
    parameters = replica.parameters
    _check_same(
        {name: form for name, (form, _) in saved["parameters"].items()},
        {name: form_of(parameter) for name, parameter in parameters.items()},
    )
    kinds = ["optimiser" if is_optimizer(one) else type(one).__name__ for one in replica.extras]
    _check_same(
        {f"extras[{index}]": kind for index, (kind, _) in enumerate(saved["extras"])},
        {f"extras[{index}]": kind for index, kind in enumerate(kinds)},
    )
    optimizers = _match_optimizers(replica, saved["optimizers"])
    before = Fingerprint.of(replica) if is_at_same_step else None

    try:
        replica.model.load_state_dict(saved["model"])
    except RuntimeError as error:
        raise muster.MismatchError(f"this rank cannot take the job's state: {error}") from error
    for name, (_, requires_grad) in saved["parameters"].items():
        parameters[name].requires_grad_(requires_grad)
    for name, values in saved["outside"].items():
        overwrite(parameters[name], values)
    for name, buffer in replica.buffers().items():
        if name in saved["buffers"] and saved["buffers"][name].shape == buffer.shape:
            overwrite(buffer, saved["buffers"][name])
    for name, optimizer in optimizers.items():
        _, groups, contents = saved["optimizers"][name]
        _load_optimizer(optimizer, [[parameters[n] for n in group] for group in groups], *contents)
    replica.optimizers[:] = [o for name, o in optimizers.items() if name.startswith("optimizers")]
    replica.unlisted = [o for name, o in optimizers.items() if name.startswith("unlisted")]
    replica.refresh()

    keeps_extras = before is not None and before == Fingerprint.of(replica)
    for extra, (_, contents) in zip(replica.extras, saved["extras"], strict=True):
        is_shared = isinstance(extra, torch.optim.lr_scheduler.LRScheduler | torch.amp.GradScaler)
        if not is_optimizer(extra) and (is_shared or not keeps_extras):
            extra.load_state_dict(contents)
