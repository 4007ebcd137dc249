"""Telling running copies to stop."""

from collections.abc import Iterable
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.orders import order_stop
from cronlock.records.run import Outcome, Run
from cronlock.reports.activity import read_activity
from cronlock.reports.words import MOST_NAMED
from cronlock.schedule.settings import Schedule
from cronlock.steering.actions import record_action


class Stopping(NamedTuple):
    copies: list[Run]
    warnings: list[str]


def stop(backend: Backend, schedule: Schedule, names: Iterable[str], by: str) -> Stopping:
    """The name of a job with `for_each` stands for its items. It does not wait for the copies to end."""
    jobs = [each for name in names for each in [job.name for job in schedule.items_of(name)] or [name]]
    copies, last = read_activity(backend, schedule, jobs)
    for run in copies:
        order_stop(backend, run.run_id, by)
    busy = [run.job for run in copies]
    silent = [may_still_run(run) for name, run in last.items() if name not in busy and went_silent(run)]
    return Stopping(copies, silent[:MOST_NAMED] + record_action(backend, schedule, "stop", busy, by))


def went_silent(run: Run) -> bool:
    """Without a lease, or cut off from the backend, a job can outlive its runner's silence."""
    return run.outcome == Outcome.DIED and run.seconds is None


def may_still_run(run: Run) -> str:
    return f"{run.job} may still be running: its runner went silent. See pid {run.pid} on {run.server}"
