"""Telling running copies to stop, and withdrawing a request."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.requests import WITHDRAWN, Request, StartRequest
from cronlock.records.run import Outcome, Run
from cronlock.records.stop_orders import order_stop
from cronlock.reports.activity import read_activity
from cronlock.reports.words import MOST_NAMED
from cronlock.schedule.settings import Schedule
from cronlock.slots.needs import with_dependants
from cronlock.slots.request_rules import jobs_named_by
from cronlock.steering.actions import record_action
from cronlock.steering.request_queue import find_request, withdraw
from cronlock.text import command_line, quoted


class Stopping(NamedTuple):
    # Those that have been told to stop.
    copies: list[Run]
    warnings: list[str]
    # The one that was to be withdrawn, as it now stands.
    request: Request | None = None


def stop(backend: Backend, schedule: Schedule, names: Iterable[str], by: str) -> Stopping:
    """Tells every running copy of these jobs to stop, and does not wait for them to end."""
    activity = read_activity(backend, schedule, _expand_items(schedule, names))
    recording_warnings = stop_copies(backend, schedule, activity.running, by)

    stopped = [run.job for run in activity.running]
    silent = [run for name, run in activity.last.items() if name not in stopped and went_silent(run)]
    warnings = [may_still_run(run) for run in silent[:MOST_NAMED]]
    return Stopping(activity.running, warnings + recording_warnings)


def stop_copies(backend: Backend, schedule: Schedule, copies: list[Run], by: str) -> list[str]:
    """Tells just these copies to stop. Returns the warnings."""
    for run in copies:
        order_stop(backend, run.run_id, by)
    return record_action(backend, schedule, "stop", [run.job for run in copies], by)


def stop_request(
    backend: Backend, schedule: Schedule, names: Iterable[str], request_id: str, by: str
) -> Stopping:
    """Withdraws a request and stops what it has begun. The jobs' other copies go on.

    Raises `Invalid` unless the request is for one of the named jobs.
    """
    request = find_request(backend, request_id)
    name = schedule.name_of(request.job)
    if not _is_among(schedule, name, set(names)):
        right_command = command_line("stop", name, "--request", request.id)
        raise Invalid(f"the request {request.id} is for {quoted(name)}. To withdraw it: {right_command}")

    current = replace(withdraw(backend, schedule, request, by), name=name)
    chain = with_dependants(jobs_named_by(request, schedule), schedule)
    running = read_activity(backend, schedule, [job.name for job in chain]).running
    # A copy that is known only by its lease does not name its request.
    own_run_id = current.run_id if isinstance(current, StartRequest) else None
    copies = [run for run in running if run.request == request.id or run.run_id == own_run_id]

    is_newly_withdrawn = current.state == WITHDRAWN and not request.has_ended
    stopped = [name] if is_newly_withdrawn else []
    warnings = record_action(backend, schedule, "stop", stopped, by, f"request {current.id}")
    return Stopping(copies, warnings, current)


def went_silent(run: Run) -> bool:
    """Whether the run counts as dead only because its runner is no longer heard from.

    Without a lease, or cut off from the backend, the job itself can still be running.
    """
    return run.outcome == Outcome.DIED and run.seconds is None


def may_still_run(run: Run) -> str:
    """The warning about a run that went silent."""
    return f"{run.job} may still be running: its runner went silent. See pid {run.pid} on {run.server}"


def _expand_items(schedule: Schedule, names: Iterable[str]) -> list[str]:
    """The names, with that of a job with `for_each` replaced by those of its items."""
    expanded = []
    for name in names:
        if items := schedule.items_of(name):
            expanded += [item.name for item in items]
        else:
            expanded.append(name)
    return expanded


def _is_among(schedule: Schedule, name: str, names: set[str]) -> bool:
    """Whether the job is named, either by its own name or by those of all its items."""
    return name in names or names.issuperset(_expand_items(schedule, [name]))
