"""The part of a tick that concerns no one slot: removed jobs, rechecks, requests, the fleet's troubles."""

import math
import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from cronlock.errors import CronlockError
from cronlock.records.run import Run
from cronlock.schedule.job import Job
from cronlock.slots.candidates import Candidate
from cronlock.slots.decisions import Start
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.slots.timetable import is_watched
from cronlock.slots.tracked import LONGEST_DEPLOY
from cronlock.tick.connections import Connections
from cronlock.tick.fleet_watch import keys_to_watch, watch_fleet
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Plan
from cronlock.tick.snapshots import Snapshots
from cronlock.tracking.file_jobs import drop_gone_jobs, file_key, follow_file
from cronlock.tracking.memory import NO_JOB, THE_FILE
from cronlock.tracking.rechecks import (
    EVERY_JOB,
    REQUESTS,
    Rechecks,
    answer_rechecks,
    decode_rechecks,
    read_rechecks,
    rechecks_key,
)

if TYPE_CHECKING:
    from cronlock.records.requests import Request
    from cronlock.tick.due_requests import DueRequests

# After a poll for requests, the next waits for this many times as long as that one took.
_REST_AFTER_POLL = 5


class Housekeeping:
    def __init__(self, connections: Connections, snapshots: Snapshots, listener: Listener) -> None:
        self._listener = listener
        self._connections = connections
        self._snapshots = snapshots
        # Only once a request has come due. Most ticks meet none, and do not import what it takes.
        self._requests: DueRequests | None = None
        self._next_poll = 0.0

    def perform(self, plan: Plan) -> list[str]:
        """Returns the names of the jobs to wake: those that are new, have a recheck, or have a request."""
        if self._connections.backend.outage:
            return []
        try:
            return self._perform(plan)
        except CronlockError:
            return []  # The next tick tries again.

    def _perform(self, plan: Plan) -> list[str]:
        connections = self._connections
        backend = connections.backend
        moment = self._snapshots.moment(plan.start)
        schedule = connections.schedule
        file_value, rechecks_value, *watched = backend.read(
            file_key(backend, schedule), rechecks_key(backend), *keys_to_watch(backend, schedule)
        )
        rechecks = decode_rechecks(rechecks_value)
        gone, added = follow_file(connections.records, connections.memory, file_value, moment)
        asked_for, next_request = self._due_requests(rechecks)
        ordered = self._due_rechecks(rechecks, plan, moment)

        snapshot = self._snapshots.refresh_or_raise(
            moment, [*gone, *ordered, *self._also_to_check(rechecks, moment)]
        )
        next_for_gone = self._close_removed_jobs(gone, snapshot)
        next_recheck = self._answer_rechecks(rechecks, ordered, snapshot)

        next_check = min(next_request, next_for_gone, next_recheck)
        if moment.is_trial and next_check < math.inf:
            next_check = 0  # What holds for another time says nothing about the real one.
        next_for_fleet = watch_fleet(connections, schedule, self._listener, watched)
        connections.memory.check_at(
            THE_FILE, next_check if moment.is_trial else min(next_check, next_for_fleet)
        )
        return [
            *self._not_in_plan(ordered, added, plan),
            *(job.name for job in asked_for if plan.includes(job.id)),
        ]

    def _also_to_check(self, rechecks: Rechecks, moment: Moment) -> list[str]:
        memory = self._connections.memory
        job_ids = []
        if self._connections.schedule.alerts and (moment.is_trial or NO_JOB in memory.checks_due(moment.now)):
            job_ids.append(NO_JOB)
        if EVERY_JOB in rechecks:
            job_ids += memory.watched_jobs
        return job_ids

    def _not_in_plan(self, ordered: list[str], added: list[str], plan: Plan) -> list[str]:
        """The names of those that the tick does not check anyway."""
        schedule = self._connections.schedule
        jobs = list(filter(None, map(schedule.find_by_id, ordered)))
        for job in filter(None, map(schedule.find_by_id, added)):
            if plan.includes(job.id) and is_watched(job, schedule):
                jobs.append(job)
        planned = set(plan.jobs)
        return [job.name for job in jobs if job not in planned]

    # Jobs that have left the file

    def _close_removed_jobs(self, gone: list[str], snapshot: Snapshot) -> float:
        """Stops checking those of which nothing is open. Returns when one of the others must be checked."""
        closed = set()
        next_check = math.inf
        for job_id in gone:
            at = _next_check(job_id, snapshot)
            is_back_elsewhere = not snapshot.tracked[job_id].record.removed_at
            if at == math.inf or is_back_elsewhere:
                closed.add(job_id)
            else:
                next_check = min(next_check, at)
        drop_gone_jobs(self._connections.backend, snapshot.schedule, closed)
        return next_check

    # Rechecks

    def _due_rechecks(self, rechecks: Rechecks, plan: Plan, moment: Moment) -> list[str]:
        due = [job_id for job_id, recheck in rechecks.items() if recheck.at <= moment.real_time]
        return [each for each in due if self._connections.schedule.find_by_id(each) and plan.includes(each)]

    def _answer_rechecks(self, rechecks: Rechecks, ordered: list[str], snapshot: Snapshot) -> float:
        """Removes those whose jobs have nothing open. Returns the time of the first that stays."""
        answered = [job_id for job_id in ordered if _next_check(job_id, snapshot) > snapshot.now]
        for_all = rechecks.get(EVERY_JOB)
        if for_all and for_all.at < snapshot.real_time - LONGEST_DEPLOY:
            answered.append(EVERY_JOB)  # Every server has had time to hear it.
        answer_rechecks(self._connections.backend, rechecks, dict.fromkeys(answered))
        staying = [each for each in rechecks if each not in answered and snapshot.schedule.find_by_id(each)]
        return min((rechecks[job_id].at for job_id in staying), default=math.inf)

    # Requests

    def reserve_poll(self) -> bool:
        """Whether to call `poll_requests` now. With many requests open, polling must not keep a core busy."""
        if time.monotonic() < self._next_poll:
            return False
        self._next_poll = math.inf
        return True

    def poll_requests(self) -> list[Job]:
        """Between ticks. Returns the jobs that have a request due."""
        backend = self._connections.backend
        began = time.monotonic()
        try:
            if backend.outage:
                return []
            jobs, _ = self._due_requests(read_rechecks(backend))
            return jobs
        except CronlockError:
            return []
        finally:
            took = time.monotonic() - began
            self._next_poll = time.monotonic() + _REST_AFTER_POLL * min(took, 1)

    def _due_requests(self, rechecks: Rechecks) -> tuple[list[Job], float]:
        """Returns the jobs that have a request due, and when a tick must next look for requests."""
        now = time.time()  # Not --at: a trial of one minute must not start every request up to then.
        recheck = rechecks.get(REQUESTS)
        if recheck is None:
            return [], math.inf
        if recheck.at > now:
            return [], recheck.at
        from cronlock.tick.due_requests import DueRequests

        self._requests = self._requests or DueRequests(self._connections.records)
        names, next_at = self._requests.refresh(now)
        if next_at > now:
            put_off_until = None if next_at == math.inf else next_at
            answer_rechecks(self._connections.backend, rechecks, {REQUESTS: put_off_until})
        return list(filter(None, map(self._connections.schedule.find, names))), next_at

    def has_requests(self, job: Job) -> bool:
        return self._requests is not None and self._requests.has_any(job)

    def requests_for(self, jobs: Sequence[Job], under_way: Collection[Start]) -> "dict[str, list[Request]]":
        """By the job's name, those that may start now."""
        requests = self._requests
        if requests is None:
            return {}
        begun = [start.candidate for start in under_way if start.candidate.request]
        return {job.name: requests.next_for(job, begun) for job in jobs if requests.has_any(job)}

    def note_attempt(self, candidate: Candidate, run: Run) -> None:
        if self._requests and candidate.request:
            self._requests.note_attempt(candidate.job, candidate.request, run)


def _next_check(job_id: str, snapshot: Snapshot) -> float:
    return snapshot.tracked[job_id].next_check(snapshot.now, bool(snapshot.schedule.alerts))
