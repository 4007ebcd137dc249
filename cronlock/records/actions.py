"""Who has paused, resumed, stopped, unlocked, forced, backfilled, retried, started or marked what."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, read_runs, write_history
from cronlock.records.run import Run
from cronlock.text import iso

# They are kept as the history of an id that no job can have.
_ID = "\0actions"


class Action(NamedTuple):
    time: float
    # The command's name.
    action: str
    job: str | None
    by: str | None
    reason: str | None

    def public(self) -> dict[str, object]:
        return self._asdict() | {"time": iso(self.time)}


def note_action(
    backend: Backend, action: str, jobs: Iterable[str | None], by: str, reason: str | None = None
) -> None:
    """Records the action once for each job. None stands for an action that is about no one job."""
    write_history(backend, [action_line(action, job, by, reason) for job in jobs])


def action_line(action: str, job: str | None, by: str | None, reason: str | None = None) -> Run:
    """Returns the action as an entry of history, whose outcome is the command's name."""
    return Run(job or "", int(time.time()), action, by=by, reason=reason, job_id=_ID)


def read_actions(backend: Backend, newest: int | None = None) -> list[Action]:
    """Returns the actions, newest first. With `newest`, at least so many if there are."""
    runs = sorted(read_runs(backend, [_ID], [RUNS], newest), key=lambda run: -run.started_at)
    return [Action(run.started_at, run.outcome, run.job or None, run.by, run.reason) for run in runs]
