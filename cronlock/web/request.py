"""What the page of one request shows."""

import time
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS
from cronlock.records.requests import Request, read_requests
from cronlock.records.run import Run
from cronlock.reports.names import read_named_runs
from cronlock.schedule.settings import Schedule
from cronlock.slots.requests import jobs_named_by, slots_that_need, with_dependants
from cronlock.steering.requests import as_it_stands, held_back_by

_NEWEST_OF_A_JOB = 120


class RequestView(NamedTuple):
    now: float
    request: Request
    held_back_by: str | None
    runs: list[Run]


def read_request(backend: Backend, schedule: Schedule, request_id: str) -> RequestView | None:
    if not (stored := read_requests(backend, [request_id])[0]):
        return None
    request = as_it_stands(backend, schedule, stored)
    runs = sorted(_runs_of(backend, schedule, request), key=lambda run: run.started_at)
    return RequestView(time.time(), request, held_back_by(backend, schedule, request), runs)


def _runs_of(backend: Backend, schedule: Schedule, request: Request) -> list[Run]:
    """A slot that follows a retry in its own minute runs as any other, without the request's id."""
    named = jobs_named_by(request, schedule)
    jobs = {job.name: job for job in (with_dependants(named, schedule) if request.slots else named)}
    runs: dict[str, list[Run]] = {name: [] for name in jobs}
    for run in read_named_runs(backend, schedule, jobs, [RUNS], newest=_NEWEST_OF_A_JOB):
        runs[run.job].append(run)
    for name, job in jobs.items():
        needed = (run for need in job.needs for run in runs.get(need, ()))
        slots = {
            slot for run in needed for slot in slots_that_need(job, jobs[run.job], run.slot, time.time())
        }
        runs[name] = [
            run
            for run in runs[name]
            if run.request == request.id or (run.slot in slots and run.started_at >= request.asked_at)
        ]
    return [run for own in runs.values() for run in own]
