"""What `retry`, `start`, `backfill` and `unlock` say and ask about runs that have gone silent."""

from cronlock.backend.client import Backend
from cronlock.cli.terminal import complain, is_confirmed
from cronlock.machine import operator_name
from cronlock.steering.silent_runs import SilentCopy, copies_in_words, count_as_ended
from cronlock.text import command_line


def wait_unless_down(backend: Backend, copies: list[SilentCopy], yes: bool) -> None:
    """For a request. Without --yes it waits for them, and this says how to end that."""
    if copies and yes:
        _take_as_down(backend, copies)
    elif copies:
        complain(
            f"this waits until {copies_in_words(copies)} is known to have ended. "
            f"If that server is down, say so with `{command_line('unlock', copies[0].job)}`"
        )


def confirm_down(backend: Backend, copies: list[SilentCopy], yes: bool) -> bool:
    """Returns whether nothing has to wait for them any more."""
    if not copies:
        return True
    question = f"{copies_in_words(copies)} has gone silent, and may still be running. Is that server down?"
    if not (yes or is_confirmed(question)):
        return False
    _take_as_down(backend, copies)
    return True


def _take_as_down(backend: Backend, copies: list[SilentCopy]) -> None:
    count_as_ended(backend, copies, operator_name())
    complain(f"{copies_in_words(copies)} went silent, and now counts as ended")
