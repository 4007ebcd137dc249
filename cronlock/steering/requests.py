"""Asks the fleet for an extra run, withdraws a request, and says how one stands."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from cronlock.accounts.accounts import Accounts
from cronlock.accounts.calls import REQUESTS, call
from cronlock.accounts.look import look, new_reading
from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY
from cronlock.errors import BackendError, Invalid
from cronlock.records.actions import note_action
from cronlock.records.orders import order_stop
from cronlock.records.requests import (
    MOST_REQUESTS,
    WITHDRAWN,
    Request,
    add_request,
    change_request,
    enter,
    read_open_entries,
    read_requests,
    remove_request,
    strike,
)
from cronlock.records.run import Outcome
from cronlock.records.servers import read_servers, still_ticking
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params
from cronlock.schedule.settings import Schedule
from cronlock.slots.decide import decide_one
from cronlock.slots.requests import after_progress, jobs_named_by, jobs_of, next_due
from cronlock.slots.servers import only_servers_paused
from cronlock.text import command_line, quoted, suggestion
from cronlock.tick.requests import clear_marks

WITHIN = DAY


class NotAllowed(Invalid):
    def __init__(self, job: Job, way_here: str) -> None:
        super().__init__(
            f"{quoted(job.group or job.name)} takes no requests. Give it 'on_request: true' on every server, "
            f"or run it on this machine with `{way_here}`"
        )


def new_request(
    job: Job, trigger: str, by: str, at: float | None, within: float, server: str | None
) -> Request:
    now = time.time()
    at = int(at or now)
    if server and not job.is_for_host(server) and trigger == "start":
        raise Invalid(f"{quoted(job.name)} does not run on {server}, because of its 'hosts'")
    return Request(
        os.urandom(6).hex(),
        job.id,
        job.name,
        trigger,
        at,
        int(max(at, now) + within),
        within,
        by,
        server=server,
        asked_at=round(now, 3),
    )


def start(
    backend: Backend,
    job: Job,
    by: str,
    params: Mapping[str, str],
    at: float | None = None,
    *,
    within: float = WITHIN,
    server: str | None = None,
    key: str | None = None,
) -> Request:
    """Raises `Invalid`. With a `key` that was used before, it returns that request."""
    if not job.on_request:
        raise NotAllowed(job, command_line("run", job.name, "--force"))
    request = new_request(job, "start", by, at, within, server)._replace(params=checked_params(job, params))
    if key is not None:
        request = request._replace(id=hashlib.sha256(ascii((job.id, key)).encode()).hexdigest()[:16])
    if key is None or not read_requests(backend, [request.id])[0]:
        make_room(backend)
    stored = add_request(backend, request)
    if (stored.params or {}) != request.params:
        raise Invalid(
            f"the key {quoted(key or '')} has been used for {job.name} with other parameters, "
            f"in the request {stored.id}"
        )
    return submit(backend, stored, is_new=stored.asked_at == request.asked_at)


def make_room(backend: Backend) -> None:
    """Ticks strike the requests that have ended from the list. A full list cannot wait for that."""
    if len(entries := read_open_entries(backend)) >= MOST_REQUESTS:
        requests = read_requests(backend, [entry.id for entry in entries])
        over = {
            each.id
            for each in requests
            if each and each.has_ended and each.trigger == "start" and each.state != Outcome.MISSED
        }
        strike(backend, over)
        if len(entries) - len(over) >= MOST_REQUESTS:
            raise Invalid(
                f"{MOST_REQUESTS:,} requests are waiting, which is the limit. See `cronlock status`"
            )


def submit(
    backend: Backend, request: Request, is_new: bool = True, undo: Callable[[], None] = lambda: None
) -> Request:
    """Each step can be repeated, so giving the command again finishes one that was cut short."""
    if not request.has_ended:
        try:
            enter(backend, request)
        except Invalid:
            undo()
            remove_request(backend, request)
            raise
        call(backend, {REQUESTS: request.at})
    if is_new:
        with suppress(BackendError):  # The request stands, and its sender must hear that.
            note_action(backend, request.trigger, [request.name], request.by, f"request {request.id}")
    return request


def withdraw(backend: Backend, schedule: Schedule, request: Request, by: str) -> Request:
    """Whatever it has begun is stopped.

    Returns it as it now stands, which for one that had ended is unchanged.
    """
    accounts, now = Accounts(backend, schedule), as_it_stands(backend, schedule, request)
    if now.has_ended:
        return now
    stored = (
        change_request(
            backend, request.id, lambda old: old._replace(state=WITHDRAWN, reason=f"withdrawn by {by}")
        )
        or now
    )
    if request.trigger == "retry":
        clear_marks(accounts, request)
    chain = accounts.read([job.id for job in jobs_of(request, schedule)])
    running = {run.run_id for each in chain for run in each.record.runs if run.request == request.id}
    for run_id in filter(None, {stored.run_id, *running} if stored.state == WITHDRAWN else ()):
        order_stop(backend, run_id, by)
    call(backend, {REQUESTS: time.time()})
    return stored


def find_request(backend: Backend, request_id: str) -> Request:
    if not (request := read_requests(backend, [request_id])[0]):
        raise Invalid(f"there is no request {quoted(request_id)}. `cronlock status` lists those that wait")
    return request


def read_open_requests(backend: Backend, schedule: Schedule) -> list[Request]:
    """Those that wait or run, the earliest first."""
    stored = read_requests(backend, [entry.id for entry in read_open_entries(backend)])
    return [now for each in stored if each and not (now := as_it_stands(backend, schedule, each)).has_ended]


def as_it_stands(backend: Backend, schedule: Schedule, request: Request) -> Request:
    """A retry's slots may have run since a tick last wrote to it."""
    if request.has_ended or request.trigger != "retry":
        return request
    chain = jobs_of(request, schedule)
    return after_progress(request, Accounts(backend, schedule).read([job.id for job in chain]), time.time())


def held_back_by(backend: Backend, schedule: Schedule, request: Request) -> str | None:
    """Why a request that is due would have to wait, as far as can be told from here."""
    jobs, accounts = jobs_named_by(request, schedule), Accounts(backend, schedule)
    if request.state != Outcome.WAITING or request.at > time.time() or not jobs:
        return None
    reading = look(accounts, new_reading(accounts), [job.id for job in jobs])
    reading.servers = still_ticking(read_servers(backend), reading.real_time)
    due = next(filter(None, (next_due(reading.accounts[job.name], request) for job in jobs)), None)
    if due and (reason := decide_one(due, reading).reason or only_servers_paused(due.job, reading)):
        return reason
    if request.server and (pause := reading.pauses.get((None, request.server))):
        return pause.in_words()
    if request.server and request.server not in (known := [server.name for server in reading.servers]):
        return f"no server named {request.server} is known to tick.{suggestion(request.server, known)}"
    return None
