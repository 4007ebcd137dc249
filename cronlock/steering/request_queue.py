"""The requests that wait for the fleet: adding one, withdrawing one, and saying how one stands."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY
from cronlock.errors import BackendError, Invalid
from cronlock.records.actions import note_action
from cronlock.records.identity import IdentityCheck
from cronlock.records.requests import (
    MOST_REQUESTS,
    WITHDRAWN,
    AnyRequest,
    Request,
    RetryRequest,
    StartRequest,
    add_request,
    add_to_open_list,
    change_request,
    read_open_entries,
    read_requests,
    remove_from_open_list,
    remove_request,
)
from cronlock.records.run import Outcome
from cronlock.records.servers import read_servers, still_ticking
from cronlock.records.stop_orders import order_stop
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params
from cronlock.schedule.settings import Schedule
from cronlock.slots.decide import decide_one
from cronlock.slots.decisions import Start
from cronlock.slots.local import Local
from cronlock.slots.request_rules import after_progress, jobs_named_by, jobs_of, next_candidate
from cronlock.slots.servers import only_servers_paused
from cronlock.slots.snapshot import Snapshot
from cronlock.text import command_line, quoted, suggestion
from cronlock.tick.due_requests import clear_marks
from cronlock.tracking.rechecks import REQUESTS, order_rechecks
from cronlock.tracking.refresh import preview
from cronlock.tracking.slot_records import SlotRecords

# A request is missed if it has not begun this long after it could.
DEFAULT_WITHIN = DAY


class TakesNoRequests(Invalid):
    def __init__(self, job: Job, local_command: str) -> None:
        super().__init__(
            f"{quoted(job.group or job.name)} takes no requests. Give it 'on_request: true' on every server, "
            f"or run it on this machine with `{local_command}`"
        )


def start(
    backend: Backend,
    job: Job,
    by: str,
    params: Mapping[str, str],
    at: float | None = None,
    *,
    within: float = DEFAULT_WITHIN,
    server: str | None = None,
    key: str | None = None,
) -> Request:
    """Asks the fleet for one extra run, or raises `Invalid`.

    With a `key` that was used before, it returns that earlier request.
    """
    if not job.on_request:
        raise TakesNoRequests(job, command_line("run", job.name, "--force"))
    check_server(job, server)
    request = new_request(StartRequest, job, by, at, within, server)
    request = replace(request, params=checked_params(job, params))

    earlier = None
    if key is not None:
        request = replace(request, id=_id_for_key(job, key))
        [earlier] = read_requests(backend, [request.id])
    if not earlier:
        prepare_for_request(backend)

    stored = add_request(backend, request)
    if (stored.params or {}) != request.params:
        raise Invalid(
            f"the key {quoted(key or '')} has been used for {job.name} with other parameters, "
            f"in the request {stored.id}"
        )
    return submit(backend, stored, by if stored.asked_at == request.asked_at else None)


def _id_for_key(job: Job, key: str) -> str:
    return hashlib.sha256(ascii((job.id, key)).encode()).hexdigest()[:16]


def check_server(job: Job, server: str | None) -> None:
    """Raises `Invalid` if a server is asked for on which the job may not run."""
    if server and not job.is_for_host(server):
        raise Invalid(f"{quoted(job.name)} does not run on {server}, because of its 'hosts'")


def new_request(
    kind: type[AnyRequest], job: Job, by: str, at: float | None, within: float, server: str | None
) -> AnyRequest:
    """A request with a new id, not yet stored. Without `at` it is due now."""
    now = time.time()
    due_at = int(at or now)
    return kind(
        id=os.urandom(6).hex(),
        job=job.id,
        name=job.name,
        at=due_at,
        until=int(max(due_at, now) + within),
        within=within,
        by=by,
        server=server,
        asked_at=round(now, 3),
    )


def prepare_for_request(backend: Backend) -> None:
    """Raises `Invalid` if the backend can take no more."""
    # If only a later tick noticed that the store has restarted, it would doubt the new request too.
    IdentityCheck(backend).perform()
    _make_room(backend)


def _make_room(backend: Backend) -> None:
    """Makes sure that the list of open requests can take one more, or raises `Invalid`.

    Ticks remove the requests that have ended, but a full list cannot wait for that.
    """
    entries = read_open_entries(backend)
    if len(entries) < MOST_REQUESTS:
        return
    requests = read_requests(backend, [entry.id for entry in entries])
    removable = {request.id for request in requests if request and _can_be_removed(request)}
    remove_from_open_list(backend, removable)
    if len(entries) - len(removable) >= MOST_REQUESTS:
        raise Invalid(f"{MOST_REQUESTS:,} requests are waiting, which is the limit. See `cronlock status`")


def _can_be_removed(request: Request) -> bool:
    """Whether it can leave the list without a tick. A retry, or a start that was missed, is left to one."""
    return request.has_ended and isinstance(request, StartRequest) and request.state != Outcome.MISSED


def submit(
    backend: Backend, request: Request, asked_by: str | None, undo: Callable[[], None] = lambda: None
) -> Request:
    """Puts a stored request on the list that ticks read, and wakes them. If it is refused, `undo` is called.

    Each step can be repeated, so giving the command again finishes one that was cut short.
    With `asked_by`, it goes on the record of who did what.
    """
    if not request.has_ended:
        try:
            add_to_open_list(backend, request)
        except Invalid:
            undo()
            remove_request(backend, request)
            raise
        order_rechecks(backend, {REQUESTS: request.at})
    if asked_by:
        with suppress(BackendError):  # The request stands, and its sender must hear that.
            note_action(backend, request.trigger, [request.job], asked_by, f"request {request.id}")
    return request


def withdraw(backend: Backend, schedule: Schedule, request: Request, by: str) -> Request:
    """Withdraws the request, and tells whatever it has begun to stop.

    Returns it as it now stands, which for one that had ended is unchanged.
    """
    current = as_it_stands(backend, schedule, request)
    if current.has_ended:
        return current

    def withdrawn(old: Request) -> Request:
        if old.has_ended:
            return old
        return replace(old, state=WITHDRAWN, reason=f"withdrawn by {by}")

    stored = change_request(backend, request, withdrawn) or current
    records = SlotRecords(backend, schedule)
    if isinstance(request, RetryRequest):
        clear_marks(records, request)
    run_ids = _runs_begun_by(records, schedule, stored)
    if stored.state == WITHDRAWN:
        for run_id in run_ids:
            order_stop(backend, run_id, by)
    order_rechecks(backend, {REQUESTS: time.time()})
    return stored


def _runs_begun_by(records: SlotRecords, schedule: Schedule, request: Request) -> set[str]:
    """The runs' ids. That of a start is in the request, and those of a retry are in the slot records."""
    run_ids = {request.run_id} if isinstance(request, StartRequest) else set()
    for tracked in records.read([job.id for job in jobs_of(request, schedule)]):
        run_ids.update(run.run_id for run in tracked.record.open_runs if run.retry_id == request.id)
    run_ids.discard("")
    return run_ids


def find_request(backend: Backend, request_id: str) -> Request:
    """Returns the request as it is stored, or raises `Invalid`."""
    [request] = read_requests(backend, [request_id])
    if not request:
        raise Invalid(f"there is no request {quoted(request_id)}. `cronlock status` lists those that wait")
    return request


def read_open_requests(backend: Backend, schedule: Schedule) -> list[Request]:
    """Returns the requests that wait or run, the earliest first."""
    stored = read_requests(backend, [entry.id for entry in read_open_entries(backend)])
    current = [as_it_stands(backend, schedule, request) for request in stored if request]
    return [request for request in current if not request.has_ended]


def as_it_stands(backend: Backend, schedule: Schedule, request: Request) -> Request:
    """Returns the request brought up to date. A retry's slots may have run since a tick last wrote to it."""
    if request.has_ended or not isinstance(request, RetryRequest):
        return request
    job_ids = [job.id for job in jobs_of(request, schedule)]
    chain = SlotRecords(backend, schedule).read(job_ids)
    return after_progress(request, chain, time.time())


def held_back_by(backend: Backend, schedule: Schedule, request: Request) -> str | None:
    """Returns why a request that is due would have to wait, as far as can be told from here."""
    jobs = jobs_named_by(request, schedule)
    if request.state != Outcome.WAITING or request.at > time.time() or not jobs:
        return None
    records = SlotRecords(backend, schedule)
    snapshot = preview(records, [job.id for job in jobs])
    snapshot = snapshot._replace(servers=still_ticking(read_servers(backend), snapshot.real_time))
    if reason := _why_next_slot_waits(request, jobs, snapshot):
        return reason
    if request.server:
        return _why_server_is_unavailable(request.server, snapshot)
    return None


def _why_next_slot_waits(request: Request, jobs: list[Job], snapshot: Snapshot) -> str | None:
    for job in jobs:
        if candidate := next_candidate(snapshot.tracked[job.id], request):
            decision = decide_one(candidate, snapshot, Local(snapshot.now))
            return only_servers_paused(job, snapshot) if isinstance(decision, Start) else decision.reason
    return None


def _why_server_is_unavailable(server: str, snapshot: Snapshot) -> str | None:
    if pause := snapshot.pauses.get((None, server)):
        return pause.in_words()
    ticking = [each.name for each in snapshot.servers]
    if server not in ticking:
        return f"no server named {server} is known to tick.{suggestion(server, ticking)}"
    return None
