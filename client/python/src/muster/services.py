"""A job's key-value store and routes, which its scheduler keeps. Any thread may use them."""

from collections.abc import Iterable
from dataclasses import dataclass

from muster import _native
from muster._values import Bytes, Duration, as_bytes, milliseconds
from muster.errors import NotFoundError, Reason


class KeyValueStore:
    """The job's key-value store, which is `node.kv`. A key has up to 1 KiB and a value up to 512
    KiB. Each change takes effect exactly once."""

    def __init__(self, node: _native.Node) -> None:
        self._node = node

    def set(self, key: str, value: Bytes) -> None:
        """Sets the key's value, replacing any that it had."""
        self._node.kv_set(key, as_bytes("value", value))

    def append(self, key: str, value: Bytes) -> None:
        """Appends the bytes to the key's value."""
        self._node.kv_append(key, as_bytes("value", value))

    def get(self, key: str, timeout: Duration = 0) -> bytes:
        """Returns the key's value. If there is none, it raises NotFoundError at once; or with a
        timeout it waits that long for one, and then raises DeadlineError."""
        return self._node.kv_get(key, milliseconds("timeout", timeout))

    def wait(self, keys: Iterable[str], timeout: Duration) -> None:
        """Waits until all the keys have a value. It raises DeadlineError if `timeout` passes
        first."""
        listed = (keys,) if isinstance(keys, str) else tuple(keys)
        self._node.kv_wait(listed, milliseconds("timeout", timeout))

    def add(self, key: str, amount: int = 1) -> int:
        """Adds to a counter, and returns the sum. The value is a whole number in decimal text, and
        a missing key counts as 0."""
        return self._node.kv_add(key, amount)

    def compare_and_set(
        self, key: str, expected: Bytes | None, value: Bytes
    ) -> tuple[bool, bytes | None]:
        """Sets the key only if its value is `expected`. It returns whether the key was set, and its
        value now. None stands for no value."""
        old = None if expected is None else as_bytes("expected", expected)
        return self._node.kv_compare_and_set(key, old, as_bytes("value", value))

    def delete(self, key: str) -> bool:
        """Deletes the key, and returns whether it existed."""
        return self._node.kv_delete(key)

    def keys(self, prefix: str = "") -> list[str]:
        """Returns the keys that start with the prefix."""
        return self._node.kv_list(prefix)

    def __contains__(self, key: str) -> bool:
        try:
            self.get(key)
        except NotFoundError as error:
            if error.reason != Reason.NONE:
                raise
            return False
        return True


@dataclass(frozen=True)
class Route:
    """A registered address, with the node that registered it."""

    address: str
    node_id: str
    rank: int | None


class Routes:
    """The job's directory of named addresses, which is `node.routes`. An address may be any text. A
    route is removed when its node goes."""

    def __init__(self, node: _native.Node) -> None:
        self._node = node

    def register(self, name: str, address: str) -> None:
        """Registers the address under the name. It raises AlreadyExistsError if the name is
        taken."""
        self._node.route_register(name, address)

    def lookup(self, name: str, timeout: Duration = 0) -> Route:
        """Returns the route of that name. If there is none, it raises NotFoundError at once; or
        with a timeout it waits that long for one, and then raises DeadlineError."""
        address, node_id, rank = self._node.route_lookup(name, milliseconds("timeout", timeout))
        return Route(address, node_id, rank if rank >= 0 else None)

    def delete(self, name: str) -> None:
        """Deletes a route, which must be one that this node registered."""
        self._node.route_delete(name)
