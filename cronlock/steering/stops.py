"""Telling running copies to stop, and withdrawing a request."""

from collections.abc import Iterable
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.orders import order_stop
from cronlock.records.requests import WITHDRAWN, Request
from cronlock.records.run import Outcome, Run
from cronlock.reports.activity import read_activity
from cronlock.reports.words import MOST_NAMED
from cronlock.schedule.settings import Schedule
from cronlock.slots.requests import jobs_named_by, with_dependants
from cronlock.steering.actions import record_action
from cronlock.steering.requests import find_request, withdraw
from cronlock.text import command_line, quoted


class Stopping(NamedTuple):
    copies: list[Run]
    warnings: list[str]
    # The one that was to be withdrawn, as it now stands.
    request: Request | None = None


def stop(backend: Backend, schedule: Schedule, names: Iterable[str], by: str) -> Stopping:
    """The name of a job with `for_each` stands for its items. It does not wait for the copies to end."""
    jobs = [each for name in names for each in [job.name for job in schedule.items_of(name)] or [name]]
    copies, last = read_activity(backend, schedule, jobs)
    for run in copies:
        order_stop(backend, run.run_id, by)
    busy = [run.job for run in copies]
    silent = [may_still_run(run) for name, run in last.items() if name not in busy and went_silent(run)]
    return Stopping(copies, silent[:MOST_NAMED] + record_action(backend, schedule, "stop", busy, by))


def stop_request(
    backend: Backend, schedule: Schedule, names: Iterable[str], request_id: str, by: str
) -> Stopping:
    """Raises `Invalid` unless the request is for one of these jobs. Their other copies go on."""
    request = find_request(backend, request_id)
    name = schedule.name_of(request.job)
    given, items = set(names), {job.name for job in schedule.items_of(name)}
    if name not in given and not (items and items <= given):
        cure = command_line("stop", name, "--request", request.id)
        raise Invalid(f"the request {request.id} is for {quoted(name)}. To withdraw it: {cure}")
    now = withdraw(backend, schedule, request, by)._replace(name=name)
    chain = [job.name for job in with_dependants(jobs_named_by(request, schedule), schedule)]
    running = read_activity(backend, schedule, chain).running
    copies = [run for run in running if run.request == request.id or run.run_id == now.run_id]
    is_news = now.state == WITHDRAWN and not request.has_ended
    return Stopping(
        copies, record_action(backend, schedule, "stop", [name] * is_news, by, f"request {now.id}"), now
    )


def went_silent(run: Run) -> bool:
    """Without a lease, or cut off from the backend, a job can outlive its runner's silence."""
    return run.outcome == Outcome.DIED and run.seconds is None


def may_still_run(run: Run) -> str:
    return f"{run.job} may still be running: its runner went silent. See pid {run.pid} on {run.server}"
