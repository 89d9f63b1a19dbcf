"""Muster gathers a job's processes, gives them ranks and moves their arrays, encrypted by default.

```python
with muster.join() as node, node.world() as world:
    world.allreduce(gradient)
```
"""

from muster._native import Reduction
from muster.calls import Request, wait_all
from muster.communicator import Commit, Communicator, Link, Member, Progress
from muster.errors import (
    AbortedError,
    AccessDeniedError,
    AlreadyExistsError,
    DeadlineError,
    EvictedError,
    FinishedError,
    InvalidArgumentError,
    LateError,
    LinkFailedError,
    MismatchError,
    MusterError,
    NotFoundError,
    PeerAbortedError,
    PeerFinishedError,
    PeerLostError,
    Reason,
    RemovedError,
    RolledBackError,
    SchedulerLostError,
    Status,
    StepsLostError,
    UntrustedError,
)
from muster.events import Event, Events, EventType
from muster.instance import Instance
from muster.node import Colleague, Node, join
from muster.services import KeyValueStore, Route, Routes

__version__ = "0.1.0"

__all__ = [
    "AbortedError",
    "AccessDeniedError",
    "AlreadyExistsError",
    "Colleague",
    "Commit",
    "Communicator",
    "DeadlineError",
    "Event",
    "EventType",
    "Events",
    "EvictedError",
    "FinishedError",
    "Instance",
    "InvalidArgumentError",
    "KeyValueStore",
    "LateError",
    "Link",
    "LinkFailedError",
    "Member",
    "MismatchError",
    "MusterError",
    "Node",
    "NotFoundError",
    "PeerAbortedError",
    "PeerFinishedError",
    "PeerLostError",
    "Progress",
    "Reason",
    "Reduction",
    "RemovedError",
    "Request",
    "RolledBackError",
    "Route",
    "Routes",
    "SchedulerLostError",
    "Status",
    "StepsLostError",
    "UntrustedError",
    "join",
    "wait_all",
]
