"""The exceptions that Muster raises. The class says what happened; `rank` and the message say where
and why."""

import enum


class Status(enum.IntEnum):
    """The general kind of an error. These are gRPC's status codes."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Reason(enum.IntEnum):
    """A finer cause than the status. A later release on another node may give a number that is not
    here."""

    NONE = 0
    PEER_LOST = 1
    MISMATCH = 2
    EVICTED = 3
    PEER_FINISHED = 4
    PEER_ABORTED = 5
    LINK_FAILED = 6
    TIMEOUT = 7
    INTERRUPTED = 8
    SCHEDULER_LOST = 9
    FULL = 10
    FORKED = 11
    REMOVED = 12
    ROLLED_BACK = 13
    LATE = 14
    FINISHED = 15
    UNTRUSTED = 16
    STEPS_LOST = 17


class MusterError(RuntimeError):
    """The base class of Muster's exceptions."""

    status: Status | int = Status.UNKNOWN
    reason: Reason | int = Reason.NONE
    rank: int | None = None
    """The rank behind the failure, within the communicator or the job that failed."""
    os_errno: int | None = None
    """The operating system's error number, if a system call failed."""


class InvalidArgumentError(MusterError, ValueError):
    """An argument or a setting is not valid."""

    status = Status.INVALID_ARGUMENT


class MismatchError(InvalidArgumentError):
    """Ranks disagree on a call, or a node's settings disagree with its job's."""


class AbortedError(MusterError):
    """The communicator or the job has failed. If the job goes on, ask for a new communicator."""

    status = Status.ABORTED


class PeerLostError(AbortedError):
    """A node died or fell silent."""


class EvictedError(AbortedError):
    """The scheduler declared this node lost, or another node replaced it."""


class PeerFinishedError(AbortedError):
    """A member that is needed has finished, or closed the communicator."""


class PeerAbortedError(AbortedError):
    """Another node aborted. The message has the cause that it gave."""


class LinkFailedError(AbortedError):
    """Two living ranks cannot talk to each other."""


class RolledBackError(AbortedError):
    """The scale-out that formed this world was undone."""


class LateError(AbortedError):
    """The federated iteration went on without this update. Start again."""


class FinishedError(MusterError):
    """The federated instance has run its iterations, or spent its budget. That is no failure."""

    status = Status.FAILED_PRECONDITION


class StepsLostError(MusterError):
    """A parameter server restarted with older weights. To go on from them, make the call again."""

    status = Status.DATA_LOSS


class RemovedError(MusterError):
    """The job no longer needs this node. That is no failure: finish, and exit with success."""


class SchedulerLostError(MusterError):
    """The scheduler cannot be reached, or has forgotten the job."""


class DeadlineError(MusterError):
    """A timeout passed."""

    status = Status.DEADLINE_EXCEEDED


class NotFoundError(MusterError, LookupError):
    """What was asked for, such as a key, a route or a model, does not exist."""

    status = Status.NOT_FOUND


class AlreadyExistsError(MusterError):
    """The name is already taken."""

    status = Status.ALREADY_EXISTS


class AccessDeniedError(MusterError):
    """A certificate was refused, or does not allow this."""


class UntrustedError(AccessDeniedError):
    """Going on might show a federation's server this client's update."""

    status = Status.PERMISSION_DENIED


_BY_REASON: dict[int, type[MusterError]] = {
    Reason.PEER_LOST: PeerLostError,
    Reason.MISMATCH: MismatchError,
    Reason.EVICTED: EvictedError,
    Reason.PEER_FINISHED: PeerFinishedError,
    Reason.PEER_ABORTED: PeerAbortedError,
    Reason.LINK_FAILED: LinkFailedError,
    Reason.SCHEDULER_LOST: SchedulerLostError,
    Reason.REMOVED: RemovedError,
    Reason.ROLLED_BACK: RolledBackError,
    Reason.LATE: LateError,
    Reason.FINISHED: FinishedError,
    Reason.UNTRUSTED: UntrustedError,
    Reason.STEPS_LOST: StepsLostError,
}
_BY_STATUS: dict[int, type[MusterError]] = {
    Status.INVALID_ARGUMENT: InvalidArgumentError,
    Status.DEADLINE_EXCEEDED: DeadlineError,
    Status.NOT_FOUND: NotFoundError,
    Status.ALREADY_EXISTS: AlreadyExistsError,
    Status.PERMISSION_DENIED: AccessDeniedError,
    Status.ABORTED: AbortedError,
    Status.UNAUTHENTICATED: AccessDeniedError,
}


def _from_c(status: int, reason: int, rank: int, os_errno: int, message: str) -> MusterError:
    kind = _BY_REASON.get(reason) or _BY_STATUS.get(status, MusterError)
    # Programs answer AbortedError by forming a new world, so an error that would only recur there
    # must not be one.
    if issubclass(kind, AbortedError) and status != Status.ABORTED:
        kind = _BY_STATUS.get(status, MusterError)
    error = kind(message)
    error.status = Status(status) if status in set(Status) else status
    error.reason = Reason(reason) if reason in set(Reason) else reason
    error.rank = rank if rank >= 0 else None
    error.os_errno = os_errno or None
    return error
