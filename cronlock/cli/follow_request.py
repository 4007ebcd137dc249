"""What `start` and `retry` print once their request is stored, and how --wait follows it to its end."""

import math
import time
from collections.abc import Callable

from cronlock.backend.client import Backend
from cronlock.cli.fleet import output_lines, quoted_output
from cronlock.cli.terminal import complain, local_time, say, show_json
from cronlock.errors import FAILED
from cronlock.records.history import RUNS, read_runs
from cronlock.records.outputs import read_outputs
from cronlock.records.requests import WITHDRAWN, Request, RetryRequest, StartRequest
from cronlock.records.run import Outcome, Run
from cronlock.schedule.settings import Schedule
from cronlock.slots.request_rules import jobs_of
from cronlock.steering.request_queue import as_it_stands, find_request, held_back_by
from cronlock.text import without_sequences

_POLL_EVERY = 0.5
# With many jobs it polls less often.
_JOBS_READ_PER_SECOND = 500
_NEWEST_RUNS = 120
# A result reaches the slot record first, and history a moment later.
_HISTORY_LAGS = 3.0


def report_request(
    backend: Backend, schedule: Schedule, request: Request, risks: list[str], *, wait: bool, as_json: bool
) -> int:
    """Says what holds the request back, and with `wait` follows it to its end. Returns the exit status."""
    for risk in risks:
        complain(f"warning: {risk}")
    if reason := held_back_by(backend, schedule, request):
        complain(f"it has to wait: {reason}")

    status = 0
    if wait:
        request = _follow(backend, schedule, request, tell=complain if as_json else say)
        if request.state != Outcome.SUCCEEDED:
            complain(_ending_in_words(request))
            status = FAILED
    if as_json:
        show_json(request.public())
    return status


def _ending_in_words(request: Request) -> str:
    ending = request.state.replace("_", " ")
    if request.state in (Outcome.MISSED, WITHDRAWN):
        ending = f"was {ending}"
    reason = f": {request.reason}" if request.reason else ""
    return f"the request {request.id} {ending}{reason}"


def _follow(backend: Backend, schedule: Schedule, request: Request, tell: Callable[[str], None]) -> Request:
    """Shows each of the request's runs once it has ended, and returns the request once that has."""
    job_ids = [job.id for job in jobs_of(request, schedule)]
    shown: set[str] = set()
    gives_up_at = math.inf
    while True:
        request = as_it_stands(backend, schedule, find_request(backend, request.id))
        for run in _ended_runs(backend, job_ids, request):
            if run.run_id not in shown:
                shown.add(run.run_id)
                _show_run(backend, schedule, run, tell)
        if request.has_ended:
            gives_up_at = min(gives_up_at, time.monotonic() + _HISTORY_LAGS)
            if len(shown) >= _runs_expected(request) or time.monotonic() > gives_up_at:
                return request
        time.sleep(max(_POLL_EVERY, len(job_ids) / _JOBS_READ_PER_SECOND))


def _ended_runs(backend: Backend, job_ids: list[str], request: Request) -> list[Run]:
    runs = read_runs(backend, job_ids, [RUNS], newest=_NEWEST_RUNS)
    ended = [run for run in runs if run.request == request.id and run.outcome != Outcome.RUNNING]
    return sorted(ended, key=lambda run: run.started_at)


def _runs_expected(request: Request) -> int:
    """A retry has a run for each slot, and a start has one if it has begun."""
    if isinstance(request, RetryRequest):
        return request.slots
    return 1 if isinstance(request, StartRequest) and request.run_id else 0


def _show_run(backend: Backend, schedule: Schedule, run: Run, tell: Callable[[str], None]) -> None:
    tell(f"{run.job} for {local_time(run.slot, schedule.timezone)} on {run.server}: {run.in_words()}")
    stored = read_outputs(backend, run.job_id or run.job).get(run.run_id)
    stored_lines = without_sequences(stored.text).expandtabs().splitlines() if stored else []
    lines = quoted_output(stored_lines) if stored_lines else output_lines(run)
    for line in lines:
        tell(line)
