"""The failures that are shown as a message, each with its exit status."""

FAILED = 1
BAD_INPUT = 2
BACKEND_FAILED = 3


class CronlockError(Exception):
    status = BAD_INPUT


class Invalid(CronlockError):
    """Something the user wrote cannot be used. The message gives the cause and the cure."""


class BackendError(CronlockError):
    """The backend refused, and would refuse again: a wrong password, a read-only replica, no room."""

    status = BACKEND_FAILED


class BackendUnavailable(BackendError):
    """The backend gave no usable answer, so a write may or may not have happened. Worth another try."""
