"""A torch.distributed.Store on the job's key-value service."""

import datetime
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch.distributed as dist

import muster

Result = TypeVar("Result")


class Store(dist.Store):  # type: ignore[misc]
    """A torch.distributed.Store whose keys are those of the node's job that start with the prefix.
    Keep a reference to it for as long as PyTorch uses it."""

    def __init__(self, node: muster.Node, prefix: str = "torch/") -> None:
        super().__init__()
        self._kv = node.kv
        self._prefix = prefix

    def _waiting(self, call: Callable[[float], Result], timeout: datetime.timedelta) -> Result:
        """Makes a call that waits. To PyTorch, a timeout of 0 means no limit."""
        try:
            return call(timeout.total_seconds() or float("inf"))
        except muster.DeadlineError as error:
            raise dist.DistStoreError(str(error)) from error

    def set(self, key: str, value: bytes | str) -> None:
        """Sets the key's value."""
        self._kv.set(self._prefix + key, value)

    def append(self, key: str, value: bytes | str) -> None:
        """Appends to the key's value."""
        self._kv.append(self._prefix + key, value)

    def get(self, key: str) -> bytes:
        """Returns the key's value, waiting up to the store's timeout for one."""
        return self._waiting(lambda limit: self._kv.get(self._prefix + key, limit), self.timeout)

    def wait(self, keys: Sequence[str], timeout: datetime.timedelta | None = None) -> None:
        """Waits until all the keys have a value, for `timeout` or else the store's timeout."""
        whole = [self._prefix + key for key in keys]
        limit = self.timeout if timeout is None else timeout
        self._waiting(lambda seconds: self._kv.wait(whole, seconds), limit)

    def add(self, key: str, amount: int) -> int:
        """Adds to the key's counter, and returns the sum."""
        return self._kv.add(self._prefix + key, amount)

    def check(self, keys: Sequence[str]) -> bool:
        """Returns whether all the keys have a value, without waiting."""
        return all(self._prefix + key in self._kv for key in keys)

    def compare_set(self, key: str, expected: bytes | str, desired: bytes | str) -> bytes:
        """Sets the key if its value is `expected`, and returns its value now. As in TCPStore, an
        empty `expected` also matches a missing key, and a key that stays missing returns
        `expected`."""
        old = expected.encode() if isinstance(expected, str) else expected
        was_set, current = self._kv.compare_and_set(self._prefix + key, old or None, desired)
        if not was_set and current == old:
            current = self._kv.compare_and_set(self._prefix + key, old, desired)[1]
        return old if current is None else current

    def delete_key(self, key: str) -> bool:
        """Deletes the key, and returns whether it existed."""
        return self._kv.delete(self._prefix + key)

    def list_keys(self) -> list[str]:
        """Returns the store's keys, without the prefix."""
        return [key.removeprefix(self._prefix) for key in self._kv.keys(self._prefix)]

    def num_keys(self) -> int:
        """Returns the number of keys in the store."""
        return len(self.list_keys())

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        """Returns the keys' values, waiting for each as `get` does."""
        return [self.get(key) for key in keys]

    def multi_set(self, keys: Sequence[str], values: Sequence[bytes | str]) -> None:
        """Sets each key to its value, one after another."""
        for key, value in zip(keys, values, strict=True):
            self.set(key, value)

    def has_extended_api(self) -> bool:
        """Returns True, since the store has `append`, `multi_get` and `multi_set`."""
        return True

    def clone(self) -> "Store":
        """Returns the store itself, since any number of threads may use it."""
        return self

    # PyTorch's C++ looks the methods up by these names.
    deleteKey = delete_key
    getNumKeys = num_keys
