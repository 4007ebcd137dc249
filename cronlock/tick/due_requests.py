"""A runner's knowledge of the requests that are due. It also ends those that have died or are missed."""

import math
import threading
import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from cronlock.calendar.timing import MINUTE
from cronlock.machine import server_name
from cronlock.records.history import RUNS, read_runs, write_history
from cronlock.records.leases import silent_among
from cronlock.records.requests import (
    OpenRequest,
    Request,
    RetryRequest,
    StartRequest,
    change_request,
    read_open_entries,
    read_requests,
    remove_from_open_list,
)
from cronlock.records.run import DIED_BECAUSE, Outcome, Run
from cronlock.schedule.job import Job
from cronlock.slots.candidates import Candidate
from cronlock.slots.events import HeldBack, WentSilent, found_in_history
from cronlock.slots.reconcile.missed import WENT_BACK
from cronlock.slots.reconcile.rollback import may_have_run_unseen
from cronlock.slots.request_rules import (
    after_progress,
    after_run,
    has_open_run,
    jobs_named_by,
    jobs_of,
    pending_slots,
    with_missed_slot,
    without_retry,
)
from cronlock.slots.tracked import LONGEST_DEPLOY, TrackedJob
from cronlock.slots.trouble import Trouble, death_of
from cronlock.tracking.load import this_moment
from cronlock.tracking.refresh import refresh
from cronlock.tracking.restores import check_identity
from cronlock.tracking.slot_records import SlotRecords

# Of one job's starts, this many run beside each other on a server.
_MOST_AT_ONCE = 100
# A request that was held back here is tried again by the next minute's tick.
_PASSED_OVER_FOR = MINUTE - 5


class DueRequests:
    def __init__(self, records: SlotRecords) -> None:
        self._records = records
        self._backend = records.backend
        # By the job's name and the request's id, the earliest first.
        self._due: dict[str, dict[str, Request]] = {}
        # Those that this server has tried in vain, with the time from which it may try again.
        self._passed_over: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()

    def has_any(self, job: Job) -> bool:
        return bool(self._due.get(job.name))

    def next_for(self, job: Job, begun: Collection[Candidate]) -> list[Request]:
        """Its retries, and the next of its starts. The one after that comes once this one has begun."""
        under_way = {candidate.request_id for candidate in begun if candidate.job.name == job.name}
        requests = list(self._due.get(job.name, {}).values())
        free = [request for request in requests if request.id not in under_way]
        retries = [request for request in free if isinstance(request, RetryRequest)]
        starts = [request for request in free if isinstance(request, StartRequest)]
        if len(under_way) >= _MOST_AT_ONCE:
            return [*retries]
        return [*retries, *starts[:1]]

    def note_attempt(self, job: Job, request: Request, run: Run) -> None:
        """Only a retry that has run a slot goes on to the next."""
        is_held_back = not run.has_begun and run.outcome != Outcome.SKIPPED_OTHER_SERVER
        if is_held_back or run.is_skip or isinstance(request, StartRequest):
            self._due.get(job.name, {}).pop(request.id, None)
        if is_held_back:
            self._passed_over[job.name, request.id] = time.monotonic() + _PASSED_OVER_FOR

    def refresh(self, now: float) -> tuple[list[str], float]:
        """Returns the names of the jobs to wake, and when a tick must next come here.

        Raises `CronlockError`.
        """
        with self._lock:
            entries = read_open_entries(self._backend)
            due = [entry for entry in entries if entry.at <= now]
            stored = read_requests(self._backend, [entry.id for entry in due])
            requests = [request or _forgotten(entry) for entry, request in zip(due, stored, strict=True)]
            ended = self._review(requests)
            self._close(ended)
            closed = {(request.id, request.at) for request in ended}
            next_at = min((each.at for each in entries if (each.id, each.at) not in closed), default=math.inf)
            return list(self._due), next_at

    def _review(self, requests: list[Request]) -> list[Request]:
        """Brings each up to date, and notes those that could run here. Returns those that have ended."""
        in_doubt = self._in_doubt(requests)
        silent = self._silent_runs(requests)
        self._passed_over = {key: at for key, at in self._passed_over.items() if at > time.monotonic()}
        due: dict[str, dict[str, Request]] = {}
        ended = []
        for request in requests:
            request, jobs = self._up_to_date(request, silent, is_in_doubt=request.id in in_doubt)
            if request.has_ended:
                ended.append(request)
                continue
            for job in jobs:
                if _is_for_this_server(request, job) and (job.name, request.id) not in self._passed_over:
                    due.setdefault(job.name, {})[request.id] = request
        self._due = due
        return ended

    def _in_doubt(self, requests: list[Request]) -> set[str]:
        """The ids of those that may have run before the backend went back, as their jobs' records show."""
        first_jobs = []
        for request in requests:
            if jobs := jobs_named_by(request, self._records.schedule):
                first_jobs.append((request, jobs[0].id))
        if not first_jobs:
            return set()
        check_identity(self._records)
        snapshot = refresh(self._records, this_moment(), {job_id for _, job_id in first_jobs})
        return {
            request.id
            for request, job_id in first_jobs
            if may_have_run_unseen(snapshot.tracked[job_id].record, request.asked_at, request.at)
        }

    def _silent_runs(self, requests: list[Request]) -> set[str]:
        starts = [each for each in requests if isinstance(each, StartRequest) and not each.has_ended]
        silent = silent_among(self._backend, [start.run_id for start in starts if start.run_id])
        memory = self._records.memory
        if memory and memory.saw_outage_within(self._records.schedule.lease):
            return set()  # All heartbeats have ended, and their runners need a moment.
        return silent

    def _up_to_date(
        self, request: Request, silent: set[str], *, is_in_doubt: bool
    ) -> tuple[Request, list[Job]]:
        """Returns the request as it now stands, and the jobs of which it still wants a run."""
        schedule = self._records.schedule
        jobs = jobs_named_by(request, schedule)
        new = request
        is_under_way = False
        wanted = jobs
        chain: list[TrackedJob] = []
        if isinstance(request, RetryRequest):
            chain = self._records.read([job.id for job in jobs_of(request, schedule)])
            is_under_way = any(has_open_run(tracked, request) for tracked in chain)
            wanted = [each.job for each in chain if each.job and any(pending_slots(each, request))]
            if chain and not request.has_ended:
                new = after_progress(request, chain, time.time())
        elif isinstance(request, StartRequest):
            start = self._after_silence(request, jobs) if request.run_id in silent else request
            is_under_way = bool(start.run_id)
            new = start
        if not new.has_ended and not is_under_way:
            new = _missed_if_too_late(new, is_in_doubt=is_in_doubt, is_in_schedule=bool(jobs))
            if isinstance(new, RetryRequest) and new.has_ended:
                new = with_missed_slot(new, chain)
        request = self._store(request, new)
        if isinstance(request, StartRequest) and request.state != Outcome.WAITING:
            return request, []
        return request, wanted

    def _store(self, old: Request, new: Request) -> Request:
        """Unless another server has written to it meanwhile. Returns what the backend has."""
        if new == old:
            return old
        return change_request(self._backend, old, lambda stored: new if stored == old else stored) or old

    def _after_silence(self, start: StartRequest, jobs: list[Job]) -> StartRequest:
        """Its runner has gone silent. Its result may have reached history all the same."""
        job = jobs[0] if jobs else None
        now = time.time()
        for run in read_runs(self._backend, [start.job], [RUNS], slot=start.at):
            if run.run_id == start.run_id and run.seconds is not None:
                if job:  # Its runner may not have got as far as the slot record.
                    self._records.apply([found_in_history(job.id, job, run, is_old_news=False)])
                return after_run(start, job, run.outcome, run.reason, now)
        run = _line_for(start, Outcome.RUNNING)
        run.run_id = start.run_id
        run.server = start.ran_on
        run.started_at = start.began_at
        write_history(self._backend, [run])
        trouble = death_of(run)._replace(is_extra=True, request=start.id)
        self._records.apply(
            [WentSilent(start.job, (start.at, start.at), run.run_id, trouble, counts_for_slot=False)]
        )
        return after_run(start, job, Outcome.DIED, DIED_BECAUSE, now)

    def _close(self, ended: list[Request]) -> None:
        """A request leaves the list only once it has been told of, so that a crash here loses no alert."""
        for request in ended:
            if isinstance(request, RetryRequest):
                clear_marks(self._records, request)
        missed = [request for request in ended if request.state == Outcome.MISSED]
        write_history(self._backend, [self._missed_line(request) for request in missed])
        self._records.apply([self._missed_event(request) for request in missed])
        remove_from_open_list(self._backend, {request.id for request in ended})

    def _missed_line(self, request: Request) -> Run:
        run = _line_for(request, Outcome.MISSED)
        run.run_id = request.id
        run.reason = request.reason
        if isinstance(request, RetryRequest) and request.missed_slot:
            run.job = self._records.schedule.name_of(request.missed_job)
            run.job_id = request.missed_job
            run.slot = request.missed_slot
        return run

    def _missed_event(self, request: Request) -> HeldBack:
        job_id, slot = self._first_run_wanted(request)
        reason = f"the {request.trigger} that {request.by} asked for ({request.id}): {request.reason}"
        trouble = Trouble(
            "missed", slot, "did not run", reason, run_id=request.id, is_extra=True, request=request.id
        )
        if isinstance(request, StartRequest):
            trouble = trouble._replace(params=request.params)
        else:
            trouble = trouble._replace(at=request.at)  # Its slot may be weeks old.
        return HeldBack(job_id, (slot, slot), request.id, trouble=trouble)

    def _first_run_wanted(self, request: Request) -> tuple[str, int]:
        """The job's id and the slot. A retry whose marks were lost has only the time of its asking."""
        if isinstance(request, RetryRequest) and request.missed_slot:
            return request.missed_job, request.missed_slot
        jobs = jobs_named_by(request, self._records.schedule)
        return jobs[0].id if jobs else request.job, request.at


def clear_marks(records: SlotRecords, retry: Request) -> None:
    chain = jobs_of(retry, records.schedule)
    records.change({job.id: partial(without_retry, retry_id=retry.id) for job in chain})


def _missed_if_too_late(request: Request, *, is_in_doubt: bool, is_in_schedule: bool) -> Request:
    # Another server's schedule may have the job, and then knows better.
    deadline = request.until if is_in_schedule else request.until + LONGEST_DEPLOY
    if deadline < time.time():
        who = f"{request.server} did not begin it" if request.server else "no server began it"
        return replace(request, state=Outcome.MISSED, reason=f"{who} in time")
    if is_in_doubt:
        return replace(request, state=Outcome.MISSED, reason=WENT_BACK)
    return request


def _is_for_this_server(request: Request, job: Job) -> bool:
    """`--server` holds for the job that was named. Those that follow a retry run wherever they may."""
    if request.job not in (job.id, job.group_id):
        return True
    # This file may be older than the request. A server whose file has the parameter will run it.
    has_its_params = all(name in job.params for name in request.params or ())
    return has_its_params and request.server in (None, server_name())


def _forgotten(entry: OpenRequest) -> Request:
    """Stands in for a request that is in the list, and whose own key is gone."""
    return StartRequest(
        id=entry.id,
        job=entry.job,
        name=entry.job,
        at=entry.at,
        until=entry.at,
        within=MINUTE,
        by="somebody",
        state=Outcome.MISSED,
        reason="the backend has forgotten it",
    )


def _line_for(request: Request, outcome: Outcome) -> Run:
    return Run(
        request.name,
        request.at,
        outcome,
        request.trigger,
        request=request.id,
        params=request.params,
        by=request.by,
        job_id=request.job,
    )
