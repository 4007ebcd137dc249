"""What the page of one request shows."""

import time
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS
from cronlock.records.requests import Request, read_requests
from cronlock.records.run import Run
from cronlock.reports.names import read_named_runs
from cronlock.schedule.settings import Schedule
from cronlock.slots.request_rules import jobs_of
from cronlock.steering.request_queue import as_it_stands, held_back_by

_NEWEST_OF_A_JOB = 120


class RequestView(NamedTuple):
    now: float
    request: Request
    held_back_by: str | None
    runs: list[Run]


def read_request(backend: Backend, schedule: Schedule, request_id: str) -> RequestView | None:
    """Returns None if there is no such request."""
    [stored] = read_requests(backend, [request_id])
    if not stored:
        return None
    request = as_it_stands(backend, schedule, stored)
    runs = sorted(_runs_of(backend, schedule, request), key=lambda run: run.started_at)
    return RequestView(time.time(), request, held_back_by(backend, schedule, request), runs)


def _runs_of(backend: Backend, schedule: Schedule, request: Request) -> list[Run]:
    names = [job.name for job in jobs_of(request, schedule)]
    runs = read_named_runs(backend, schedule, names, [RUNS], newest=_NEWEST_OF_A_JOB)
    return [run for run in runs if run.request == request.id]
