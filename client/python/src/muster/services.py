"""A job's key-value store and routes, which its scheduler keeps. Any thread may use them."""

from collections.abc import Iterable
from dataclasses import dataclass

from muster import _native
from muster._values import Bytes, Duration, as_bytes, milliseconds
from muster.errors import NotFoundError, Reason


class KeyValueStore:
    """A key has up to 1 KiB and a value 512 KiB. Each change takes effect once."""

    def __init__(self, node: _native.Node) -> None:
        self._node = node

    def set(self, key: str, value: Bytes) -> None:
        self._node.kv_set(key, as_bytes("value", value))

    def append(self, key: str, value: Bytes) -> None:
        self._node.kv_append(key, as_bytes("value", value))

    def get(self, key: str, timeout: Duration = 0) -> bytes:
        """Raises NotFoundError at once, or with a timeout DeadlineError after that long."""
        return self._node.kv_get(key, milliseconds("timeout", timeout))

    def wait(self, keys: Iterable[str], timeout: Duration) -> None:
        """Until all have a value."""
        listed = (keys,) if isinstance(keys, str) else tuple(keys)
        self._node.kv_wait(listed, milliseconds("timeout", timeout))

    def add(self, key: str, amount: int = 1) -> int:
        """Gives the sum. The value is a whole number in decimal text, and 0 at first."""
        return self._node.kv_add(key, amount)

    def compare_and_set(
        self, key: str, expected: Bytes | None, value: Bytes
    ) -> tuple[bool, bytes | None]:
        """Gives whether it was set, and the value now. None stands for no value."""
        old = None if expected is None else as_bytes("expected", expected)
        return self._node.kv_compare_and_set(key, old, as_bytes("value", value))

    def delete(self, key: str) -> bool:
        """Gives whether there was such a key."""
        return self._node.kv_delete(key)

    def keys(self, prefix: str = "") -> list[str]:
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
    address: str
    node_id: str
    rank: int | None


class Routes:
    """Where a job's actors can be reached, in any words. A route goes when its node does."""

    def __init__(self, node: _native.Node) -> None:
        self._node = node

    def register(self, name: str, address: str) -> None:
        """Raises AlreadyExistsError if the name is taken."""
        self._node.route_register(name, address)

    def lookup(self, name: str, timeout: Duration = 0) -> Route:
        """Raises NotFoundError at once, or with a timeout DeadlineError after that long."""
        address, node_id, rank = self._node.route_lookup(name, milliseconds("timeout", timeout))
        return Route(address, node_id, rank if rank >= 0 else None)

    def delete(self, name: str) -> None:
        """Only one of this node's own."""
        self._node.route_delete(name)
