"""A torch.distributed.Store on the job's key-value service."""

import datetime
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch.distributed as dist

import muster

Result = TypeVar("Result")


class Store(dist.Store):  # type: ignore[misc]
    """Its keys are those of the node's job that start with the prefix. Keep a reference to it for
    as long as PyTorch uses it."""

    def __init__(self, node: muster.Node, prefix: str = "torch/") -> None:
        super().__init__()
        self._kv = node.kv
        self._prefix = prefix

    def _waiting(self, call: Callable[[float], Result], timeout: datetime.timedelta) -> Result:
        """To PyTorch, a timeout of 0 is none."""
        try:
            return call(timeout.total_seconds() or float("inf"))
        except muster.DeadlineError as error:
            raise dist.DistStoreError(str(error)) from error

    def set(self, key: str, value: bytes | str) -> None:
        self._kv.set(self._prefix + key, value)

    def append(self, key: str, value: bytes | str) -> None:
        self._kv.append(self._prefix + key, value)

    def get(self, key: str) -> bytes:
        return self._waiting(lambda limit: self._kv.get(self._prefix + key, limit), self.timeout)

    def wait(self, keys: Sequence[str], timeout: datetime.timedelta | None = None) -> None:
        whole = [self._prefix + key for key in keys]
        limit = self.timeout if timeout is None else timeout
        self._waiting(lambda seconds: self._kv.wait(whole, seconds), limit)

    def add(self, key: str, amount: int) -> int:
        return self._kv.add(self._prefix + key, amount)

    def check(self, keys: Sequence[str]) -> bool:
        return all(self._prefix + key in self._kv for key in keys)

    def compare_set(self, key: str, expected: bytes | str, desired: bytes | str) -> bytes:
        """As in TCPStore, an empty value expects none too, and a missing key gives `expected`."""
        old = expected.encode() if isinstance(expected, str) else expected
        was_set, current = self._kv.compare_and_set(self._prefix + key, old or None, desired)
        if not was_set and current == old:
            current = self._kv.compare_and_set(self._prefix + key, old, desired)[1]
        return old if current is None else current

    def delete_key(self, key: str) -> bool:
        return self._kv.delete(self._prefix + key)

    def list_keys(self) -> list[str]:
        return [key.removeprefix(self._prefix) for key in self._kv.keys(self._prefix)]

    def num_keys(self) -> int:
        return len(self.list_keys())

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return [self.get(key) for key in keys]

    def multi_set(self, keys: Sequence[str], values: Sequence[bytes | str]) -> None:
        for key, value in zip(keys, values, strict=True):
            self.set(key, value)

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> "Store":
        """Any number of threads may use one, so it is its own clone."""
        return self

    # The names by which PyTorch's C++ looks for them.
    deleteKey = delete_key
    getNumKeys = num_keys
