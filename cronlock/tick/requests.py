"""A runner's knowledge of the requests that are due. It also ends those that have died or are missed."""

import math
import threading
import time
from collections.abc import Collection
from functools import partial

from cronlock.accounts.accounts import Accounts
from cronlock.accounts.look import look, new_reading
from cronlock.calendar.timing import MINUTE
from cronlock.machine import server_name
from cronlock.records.history import RUNS, read_runs, write_history
from cronlock.records.leases import heartbeat_key
from cronlock.records.requests import Entry, Request, change_request, read_open_entries, read_requests, strike
from cronlock.records.run import DIED_BECAUSE, Outcome, Run
from cronlock.schedule.job import Job
from cronlock.slots.account import LEFT_AFTER, Account
from cronlock.slots.record import Result, SlotRecord, Trouble
from cronlock.slots.requests import (
    after_progress,
    after_run,
    is_running,
    jobs_named_by,
    jobs_of,
    slots_of_retry,
    with_dependants,
)
from cronlock.slots.rules import Due
from cronlock.slots.states import Fate
from cronlock.slots.upkeep import WENT_BACK

# Of one job's starts, this many run beside each other on a server.
_MOST_AT_ONCE = 100


class Requests:
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._backend = accounts.backend
        # By the job's name and the request's id, the earliest first.
        self._due: dict[str, dict[str, Request]] = {}
        # Those that this server has tried in vain, with the time from which it may try again.
        self._passed_over: dict[tuple[str, str], float] = {}
        self._turn = threading.Lock()

    def has_any(self, job: Job) -> bool:
        return bool(self._due.get(job.name))

    def next_for(self, job: Job, begun: Collection[Due]) -> list[Request]:
        """Its retries, and the next of its starts.

        The one after that is looked at once this one has begun.
        """
        under_way = {due.request.id for due in begun if due.request and due.job.name == job.name}
        free = [each for each in list(self._due.get(job.name, {}).values()) if each.id not in under_way]
        starts = [each for each in free if each.trigger == "start"] if len(under_way) < _MOST_AT_ONCE else []
        return [*(each for each in free if each.trigger != "start"), *starts[:1]]

    def leave(self, job: Job, request: Request, seconds: float = 0) -> None:
        self._due.get(job.name, {}).pop(request.id, None)
        if seconds:
            self._passed_over[job.name, request.id] = time.monotonic() + seconds

    def refresh(self, now: float) -> tuple[list[str], float]:
        """Returns the names of the jobs to look at, and when a tick next has to come here.

        Raises `CronlockError`.
        """
        with self._turn:
            entries = read_open_entries(self._backend)
            due = [entry for entry in entries if entry.at <= now]
            stored = read_requests(self._backend, [entry.id for entry in due])
            requests = [request or _forgotten(entry) for entry, request in zip(due, stored, strict=True)]
            self._due, ended = self._sort(requests)
            self._close(ended)
            left = {entry.id: entry.at for entry in entries}.items() - {(each.id, each.at) for each in ended}
            return list(self._due), min((at for _, at in left), default=math.inf)

    def _sort(self, requests: list[Request]) -> tuple[dict[str, dict[str, Request]], list[Request]]:
        schedule, due, ended = self._accounts.schedule, dict[str, dict[str, Request]](), []
        named = {request.id: jobs_named_by(request, schedule) for request in requests}
        first_ids = list({jobs[0].id for jobs in named.values() if jobs})
        found = look(self._accounts, new_reading(self._accounts), first_ids).accounts if first_ids else {}
        ago = self._backend.call(lambda store: store.restored_ago()) if first_ids else None
        restored_at, silent = 0 if ago is None else time.time() - ago, self._silent(requests)
        self._passed_over = {key: at for key, at in self._passed_over.items() if at > time.monotonic()}
        for request in requests:
            jobs = named[request.id]
            chain = (
                self._accounts.read([job.id for job in with_dependants(jobs, schedule)])
                if request.trigger == "retry"
                else []
            )
            went_back_at = max(restored_at, found[jobs[0].name].record.went_back_at) if jobs else 0
            request = self._up_to_date(request, jobs, chain, request.id in silent, went_back_at)
            if request.has_ended:
                ended.append(request)
                continue
            wanted = [
                each.job for each in chain if each.job and any(slots_of_retry(each, request.id, Fate.OWED))
            ]
            for job in wanted if request.trigger == "retry" else jobs * (request.state == Outcome.WAITING):
                # The jobs that follow a retry run wherever they may.
                is_for_here = request.server in (None, server_name()) or request.job not in (
                    job.id,
                    job.group_id,
                )
                if is_for_here and (job.name, request.id) not in self._passed_over:
                    due.setdefault(job.name, {})[request.id] = request
        return due, ended

    def _silent(self, requests: list[Request]) -> set[str]:
        seen, lease = self._accounts.seen, self._accounts.schedule.lease
        running = [each for each in requests if each.run_id and not each.has_ended]
        heartbeats = self._backend.read(*(heartbeat_key(self._backend, each.run_id) for each in running))
        is_after_outage = seen and seen.saw_outage_within(lease)
        return {
            each.id
            for each, beat in zip(running, heartbeats, strict=True)
            if not beat and not is_after_outage
        }

    def _up_to_date(
        self, request: Request, jobs: list[Job], chain: list[Account], is_silent: bool, went_back_at: float
    ) -> Request:
        now, new = time.time(), request
        if request.has_ended:
            return request
        if is_silent:
            new = after_run(request, next(iter(jobs), None), *self._end_of_run(request), now)
        elif chain:
            new = after_progress(request, chain, now)
        is_under_way = new.run_id or any(is_running(account, new.id) for account in chain)
        # Another schedule may have the job, and then knows better.
        if not new.has_ended and not is_under_way and new.until + (0 if jobs else LEFT_AFTER) < now:
            where = f"{new.server} did not begin it" if new.server else "no server began it"
            new = new._replace(state=Outcome.MISSED, reason=f"{where} in time")
        elif not new.has_ended and not is_under_way and max(new.at, new.asked_at) < went_back_at:
            new = new._replace(state=Outcome.MISSED, reason=WENT_BACK)
        if new == request:
            return request
        return (
            change_request(self._backend, request.id, lambda old: new if old == request else old) or request
        )

    def _end_of_run(self, request: Request) -> tuple[str, str | None]:
        """Of a start whose runner has gone silent. Its result may have reached history all the same."""
        runs = read_runs(self._backend, [request.job], [RUNS], slot=request.at)
        if run := next(
            (run for run in runs if run.run_id == request.run_id and run.seconds is not None), None
        ):
            return run.outcome, run.reason
        run = _line_of(request, Outcome.RUNNING)
        died = Trouble(
            "died", request.at, "died", DIED_BECAUSE, run.server, request.began_at, run_id=run.run_id
        )
        died = died._replace(is_extra=True, request=request.id)
        write_history(self._backend, [run])
        self._accounts.apply(
            [
                Result(
                    request.job, (run.slot, run.slot), run.run_id, "died", trouble=died, counts_for_slot=False
                )
            ]
        )
        return Outcome.DIED, DIED_BECAUSE

    def _close(self, ended: list[Request]) -> None:
        """A request leaves the list only once it has been told of, so that a crash here loses no alert."""
        schedule, results = self._accounts.schedule, []
        for request in ended:
            jobs = jobs_named_by(request, schedule)
            if request.state == Outcome.MISSED:
                reason = f"the {request.trigger} that {request.by} asked for ({request.id}): {request.reason}"
                missed = Trouble(
                    "missed",
                    request.at,
                    "did not run",
                    reason,
                    run_id=request.id,
                    is_extra=True,
                    request=request.id,
                )
                results.append(
                    Result(
                        jobs[0].id if jobs else request.job,
                        (request.at, request.at),
                        request.id,
                        "noted",
                        trouble=missed,
                    )
                )
            if request.trigger == "retry":
                clear_marks(self._accounts, request)
        write_history(
            self._backend, [_line_of(each, Outcome.MISSED) for each in ended if each.state == Outcome.MISSED]
        )
        self._accounts.apply(results)
        strike(self._backend, {request.id for request in ended})


def clear_marks(accounts: Accounts, request: Request) -> None:
    chain = jobs_of(request, accounts.schedule)
    accounts.change({job.id: partial(SlotRecord.clear_wanted, request_id=request.id) for job in chain})


def _forgotten(entry: Entry) -> Request:
    unknown = Request(entry.id, entry.job, entry.job, "start", entry.at, entry.at, MINUTE, "somebody")
    return unknown._replace(state=Outcome.MISSED, reason="the backend has forgotten it")


def _line_of(request: Request, outcome: Outcome) -> Run:
    run = Run(
        request.name,
        request.at,
        outcome,
        request.trigger,
        request=request.id,
        params=request.params,
        by=request.by,
    )
    if outcome == Outcome.MISSED:
        run.run_id, run.reason = request.id, request.reason
    else:
        run.run_id, run.server, run.started_at = request.run_id, request.ran_on, request.began_at
    return run.of_job(request.job)
