"""A client of federated learning. It is not a node of any job: it only dials `musterd server`.

```python
def train(weights, plan):
    return weights, samples, {"loss": 0.3}

with Client("host:7471", tls_dir="certs/alice") as client:
    client.run(train)
    final = client.model()
```
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from muster import _native
from muster._values import Duration, by_name, contiguous, milliseconds, real, text, whole
from muster.errors import FinishedError, InvalidArgumentError, LateError, UntrustedError
from muster.model import (
    Model,
    Weights,
    fits_bfloat16,
    from_c,
    load_model,
    narrow_if_exact,
    save_model,
    to_c,
)

__all__ = [
    "Client",
    "Clipping",
    "FinishedError",
    "LateError",
    "Metrics",
    "Model",
    "Trainer",
    "UntrustedError",
    "Weights",
    "load_model",
    "save_model",
]

Metrics = Mapping[str, float]
"""Up to 16 numbers by name. Servers chart "loss" and "accuracy"."""

Trainer = Callable[
    [Model, dict[str, Any]], tuple[Weights, int, Metrics | None] | tuple[Weights, int]
]
"""The function that Client.run calls to train each iteration's model."""

_MOST_SAMPLES = 2**32
_MOST_MASKED = 255
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clipping:
    """Says how the plan limited an update's change from the published model. No server is told
    this."""

    elements: int
    """The number of elements in the update, or 0 unless the plan has secure aggregation or
    differential privacy."""
    clipped: int
    """How many elements were beyond secure aggregation's clip."""
    largest: float
    l2_norm: float
    """The L2 norm of the change as it was trained, before any scaling."""
    l2_scale: float
    """What differential privacy multiplied the weights' change by: 1 if it was short enough."""


class _Attempt:
    """The attempt number, types and shapes that an update to a model must match. It holds no
    elements, and later changes to the model do not affect it."""

    def __init__(self, model: Model) -> None:
        self.number: int = model.plan["attempt"]
        self.excluded = model.excluded
        self._bfloat16 = model.bfloat16
        self._float16 = model.float16
        self._forms = {name: (array.dtype, array.shape) for name, array in model.items()}

    def tensors(self, weights: Weights, left_out: frozenset[str]) -> "_native._Tensors":
        tensors = []
        for name, array in by_name("weights", weights, "arrays"):
            if name not in self._forms:
                raise InvalidArgumentError(f'the model has no tensor "{name}"')
            if name in left_out:
                continue
            dtype, shape = self._forms[name]
            if name in self._float16 and getattr(array, "dtype", None) == np.float16:
                dtype = array.dtype
            checked = contiguous(f'tensor "{name}"', array, dtype, shape)
            if name in self._float16 and dtype == np.float32:
                checked = narrow_if_exact(checked)
            tensors.append(to_c(name, checked, name in self._bfloat16 and fits_bfloat16(checked)))
        return tuple(tensors)


def _metrics(metrics: Metrics | None) -> "_native._Metrics":
    pairs = by_name("metrics", {} if metrics is None else metrics, "numbers")
    return tuple((name, real(f'metric "{name}"', value)) for name, value in pairs)


def _needed(attempt: _Attempt | None, call: str, first: str) -> _Attempt:
    if attempt is None:
        raise InvalidArgumentError(f"{call} has no iteration to answer; call {first} first")
    return attempt


class Client:
    """A participant in federated learning. It holds no connection while it trains, and every call
    waits out servers that are unreachable or in safe mode. It takes one call at a time; closing it
    ends a call that another thread is waiting in.

    `server` is "host:port", or several servers of one instance. The TLS settings default to
    MUSTER_TLS_DIR and so on. `name` is the client's name without TLS. `timeout`, 10 minutes by
    default, limits the wait for servers that are away or in safe mode. `turn_timeout`, 24 hours by
    default, limits the wait for servers that say "not yet".

    A plan switches secure aggregation on. Whatever the server says, a masked sum must have
    `min_clients` and take `min_threshold` shares to unmask. `peers` is a PEM file of the only
    certificates that count as participants, and implies `require_secure_aggregation`. Where the
    server falls short, calls raise UntrustedError.

    Calls also raise UntrustedError if a plan protects this client less than an earlier plan of
    these servers did, unless `allow_weaker_terms` is set, and before an update that would bring
    its privacy loss past `max_epsilon`, at `max_delta`. The file `privacy_record` remembers the
    terms and the loss across restarts. It is privacy.json in the TLS directory by default.
    """

    def __init__(
        self,
        server: str | Sequence[str],
        *,
        tls_dir: str | os.PathLike[str] | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        tls_server_name: str | None = None,
        insecure: bool = False,
        name: str | None = None,
        timeout: Duration | None = None,
        turn_timeout: Duration | None = None,
        require_secure_aggregation: bool = False,
        min_clients: int = 3,
        min_threshold: int = 2,
        peers: str | os.PathLike[str] | None = None,
        allow_weaker_terms: bool = False,
        max_epsilon: float | None = None,
        max_delta: float = 1e-5,
        privacy_record: str | os.PathLike[str] | None = None,
    ) -> None:
        servers = server if isinstance(server, list | tuple) else [server]
        self._server = ",".join(text("server", address) for address in servers)
        options: dict[str, object] = {"server": self._server, "insecure": int(bool(insecure))}
        texts = {"tls_dir": tls_dir, "tls_ca": tls_ca, "tls_server_name": tls_server_name}
        texts |= {"name": name, "peers": peers, "privacy_record": privacy_record}
        for key, value in texts.items():
            given = os.fspath(value) if isinstance(value, os.PathLike) else value
            options |= {} if given is None else {key: text(key, given)}
        for key, duration in (("timeout", timeout), ("turn_timeout", turn_timeout)):
            options |= {} if duration is None else {key: milliseconds(key, duration, 1)}
        for key, limit in (("max_epsilon", max_epsilon), ("max_delta", max_delta)):
            if limit is not None and not real(key, limit) > 0:
                raise InvalidArgumentError(f"{key} is {limit!r}; expected a number above 0")
            options |= {} if limit is None else {key: real(key, limit)}
        self._handle = _native.client(
            **options,
            allow_weaker_terms=int(bool(allow_weaker_terms)),
            require_secure_aggregation=int(bool(require_secure_aggregation)),
            min_clients=whole("min_clients", min_clients, 2, _MOST_MASKED),
            min_threshold=whole("min_threshold", min_threshold, 2, _MOST_MASKED),
        )
        self.clipping = Clipping(*self._handle.clipping())
        """The clipping of the last update that was accepted."""
        self._started: _Attempt | None = None
        self._pulled: _Attempt | None = None

    def __repr__(self) -> str:
        return f"<muster.federated.Client of {self._server}>"

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the client. The models that it returned stay valid."""
        self._handle.close()

    @property
    def spent_epsilon(self) -> float:
        """The privacy budget that this client has spent with these servers, in this and earlier
        processes."""
        return self._handle.spent_epsilon()

    def run(self, train: Trainer) -> int:
        """Takes part in iterations until the instance has finished, and returns how many of this
        client's updates were accepted. A late update is logged, and is not a failure.

        `train(weights, plan)` may work in place. It returns the weights, how many samples they
        stand for, and optionally a dict of metrics. Any other result raises
        InvalidArgumentError."""
        if not callable(train):
            raise InvalidArgumentError(f"train is {train!r:.80}; expected a function")
        accepted = 0
        while True:
            try:
                weights = self.start()
            except FinishedError:
                return accepted
            result = train(weights, weights.plan)
            if not isinstance(result, tuple) or len(result) not in (2, 3):
                size = f" of {len(result)}" if isinstance(result, tuple) else ""
                raise InvalidArgumentError(
                    f"train returned {type(result).__name__}{size}; expected a tuple of the "
                    "weights, the number of samples and, optionally, a dict of metrics"
                )
            try:
                self.update(*result)
                accepted += 1
            except LateError as error:
                _log.warning("%s", error)
            except FinishedError:
                pass
            del weights, result  # Free this model before the next one arrives.

    def start(self) -> Model:
        """Waits to be admitted to an iteration, and returns its model, with the `plan`. It raises
        FinishedError once there will be no more iterations."""
        model = from_c(self._handle.start(), widens_float16=True)
        self._started = _Attempt(model)
        return model

    def update(self, weights: Weights, samples: int, metrics: Metrics | None = None) -> Clipping:
        """Sends the weights that were trained since the last `start`, and returns how they were
        clipped. The update counts once however often it is sent. A tensor that is left out has no
        part in that tensor's average.

        After LateError, start again. After InvalidArgumentError, a corrected update may follow.

        Under secure aggregation or differential privacy, a tensor that is left out counts as
        unchanged. Under secure aggregation, the call lasts until the protocol's rounds have ended,
        and those need the other clients."""
        attempt = _needed(self._started, "update", "start")
        tensors = attempt.tensors(weights, attempt.excluded)
        count = whole("samples", samples, 1, _MOST_SAMPLES)
        self._handle.update(attempt.number, tensors, count, _metrics(metrics))
        self.clipping = clipping = Clipping(*self._handle.clipping())
        if clipping.clipped:
            _log.warning(
                "secure aggregation clipped %d of this update's %d elements; the largest change "
                "was %g",
                *(clipping.clipped, clipping.elements, clipping.largest),
            )
        return clipping

    def model(self, iteration: int | None = None) -> Model:
        """Returns the latest model, or waits for and returns the one that an iteration publishes; 0
        is the initial one. It raises NotFoundError for a model that is no longer kept, or will
        never be made."""
        number = -1 if iteration is None else whole("iteration", iteration)
        return from_c(self._handle.get_model(number))

    def pull_aggregate(self) -> Model:
        """In hybrid mode, waits for an aggregate to review, and returns it. The caller must be an
        admin or a node of the server's job.

        It raises FinishedError as `start` does. The pushes that follow can raise LateError as an
        update can."""
        model = from_c(self._handle.pull_aggregate(), widens_float16=True)
        self._pulled = _Attempt(model)
        return model

    def push_weights(self, weights: Weights) -> None:
        """Replaces these tensors of the aggregate that was pulled last, even excluded ones."""
        attempt = _needed(self._pulled, "push_weights", "pull_aggregate")
        self._handle.push_weights(attempt.number, attempt.tensors(weights, frozenset()))

    def push_metrics(self, metrics: Metrics | None = None) -> None:
        """Publishes the aggregate that was pulled last. These metrics replace the clients' metrics
        of the same names."""
        attempt = _needed(self._pulled, "push_metrics", "pull_aggregate")
        self._handle.push_metrics(attempt.number, _metrics(metrics))
