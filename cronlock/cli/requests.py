"""What `start`, `retry` and `mark-done` share: their options, and following a request to its end."""

import math
import time
from collections.abc import Callable
from datetime import datetime

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import output_lines
from cronlock.cli.terminal import complain, local_time, say
from cronlock.errors import FAILED, Invalid
from cronlock.records.history import RUNS, read_runs
from cronlock.records.outputs import read_outputs
from cronlock.records.requests import Request
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.requests import jobs_of
from cronlock.steering.requests import WITHIN, as_it_stands, find_request, held_back_by
from cronlock.text import printable, without_sequences

_POLL_EVERY = 0.5
_NEWEST = 120
# A result reaches the slot record first, and history a moment later.
_HISTORY_LAGS = 3.0

server_option = click.option("--server", type=options.NAME, help="Run it on this server, and on no other.")
within_option = click.option(
    "--within",
    type=options.DURATION,
    default=WITHIN,
    help="It is missed if it has not begun this long after it could. Default: 1d.",
)
wait_option = click.option(
    "--wait",
    is_flag=True,
    help="Follow it to its end, show any stored output, and end with 1 unless it succeeded.",
)
slot_option = click.option("--at", type=options.MOMENT, help="The slot, like 2026-03-24T03:00.")
from_option = click.option("--from", "first", type=options.MOMENT, help="The first of several slots.")
to_option = click.option(
    "--to",
    "last",
    type=options.LAST_MOMENT,
    help="The last slot, or a date for all of that day. Default: now.",
)


def written_job(schedule: Schedule, name: str) -> Job:
    """One job, one item, or a job with `for_each` as a whole."""
    if job := schedule.find(name) or schedule.find_group(name):
        return job
    if name in schedule.problem_of:
        raise Invalid(schedule.problem_of[name])
    if len(found := schedule.select([name])) != 1:
        raise Invalid(f"that matches {len(found):,} jobs. Name one")
    return found[0]


def slots_asked_for(
    schedule: Schedule, job: Job, at: datetime | None, first: datetime | None, last: datetime | None
) -> tuple[int, int] | None:
    """Both ends are included. None if the command line has neither --at nor --from."""
    if (at and (first or last)) or (last and not first):
        raise click.UsageError("give either --at, or --from with an optional --to")
    if not (given := at or first):
        return None
    start, now = int(options.instant_of(given, schedule.timezone)), int(time.time())
    end = start if at else min(now, int(options.instant_of(last, schedule.timezone))) if last else now
    if start > min(end, now):
        raise Invalid(
            f"{'--at' if at else '--from'} is {'in the future' if start > now else 'later than --to'}"
        )
    if at and job.has_timing and not any(job.timing.slots(start, start + 1)):
        nearest = (
            local_time(slot, job.timing.zone)
            for slot in [*job.timing.latest(start), job.timing.next_after(start)]
            if slot
        )
        raise Invalid(
            f"{job.name} has no slot at {local_time(start, job.timing.zone)}. "
            f"The nearest: {' and '.join(nearest)}"
        )
    return start, end


def acknowledge(
    backend: Backend, schedule: Schedule, request: Request, risks: list[str], wait: bool, as_json: bool
) -> tuple[Request, int]:
    """Says what holds it back, and with `wait` follows it.

    Returns it as it then stands, and the exit status.
    """
    for risk in risks:
        complain(f"warning: {risk}")
    if reason := held_back_by(backend, schedule, request):
        complain(f"it has to wait: {reason}")
    if not wait:
        return request, 0
    request = _follow(backend, schedule, request, complain if as_json else say)
    if request.state != Outcome.SUCCEEDED:
        ending = request.state.replace("_", " ")
        complain(
            f"the request {request.id} {'was ' * (ending in ('missed', 'withdrawn'))}{ending}"
            + (f": {request.reason}" if request.reason else "")
        )
    return request, 0 if request.state == Outcome.SUCCEEDED else FAILED


def _follow(backend: Backend, schedule: Schedule, request: Request, tell: Callable[[str], None]) -> Request:
    jobs, shown, gives_up_at = jobs_of(request, schedule), set[str](), math.inf
    while True:
        request = as_it_stands(backend, schedule, find_request(backend, request.id))
        runs = read_runs(backend, [job.id for job in jobs], [RUNS], newest=_NEWEST)
        own = [run for run in runs if run.request == request.id]
        for run in sorted(own, key=lambda run: run.started_at):
            if run.outcome != Outcome.RUNNING and run.run_id not in shown:
                shown.add(run.run_id)
                _show(backend, schedule, run, tell)
        if request.has_ended:
            gives_up_at = min(gives_up_at, time.monotonic() + _HISTORY_LAGS)
            if len(shown) >= max(request.slots, bool(request.run_id)) or time.monotonic() > gives_up_at:
                return request
        time.sleep(max(_POLL_EVERY, len(jobs) / 500))


def _show(backend: Backend, schedule: Schedule, run: Run, tell: Callable[[str], None]) -> None:
    tell(f"{run.job} for {local_time(run.slot, schedule.timezone)} on {run.server}: {run.in_words()}")
    stored = read_outputs(backend, run.job_id or run.job).get(run.run_id)
    lines = without_sequences(stored.text).expandtabs().splitlines() if stored else []
    for line in [f"    | {printable(line)}" for line in lines] or output_lines(run):
        tell(line)
