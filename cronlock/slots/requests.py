"""Requests on the account of slots.

A start is one extra run, and its own key says who has it. A retry marks slots as wanted in their
slot records, with its id, and the marks stay until it has ended.
"""

from collections.abc import Collection, Iterable, Iterator
from graphlib import TopologicalSorter

from cronlock.records.requests import Request
from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account
from cronlock.slots.rules import Due, due_for
from cronlock.slots.states import DONE, Fate
from cronlock.slots.timetable import GRACE


def jobs_named_by(request: Request, schedule: Schedule) -> list[Job]:
    """By this server's own schedule, and only if that lets the job be asked for."""
    found = [job] if (job := schedule.find_by_id(request.job)) else []
    groups = (job for job in schedule.written_jobs if job.is_group and job.id == request.job)
    found = found or [item for group in groups for item in group.runs_as if request.trigger == "retry"]
    return [job for job in found if job.on_request]


def jobs_of(request: Request, schedule: Schedule) -> list[Job]:
    """With those that follow a retry."""
    named = jobs_named_by(request, schedule)
    return with_dependants(named, schedule) if request.trigger == "retry" else named


def with_dependants(jobs: Iterable[Job], schedule: Schedule) -> list[Job]:
    """These and all that need them, however far down the chain. Each comes after its needs."""
    chain = {job.name: job for job in jobs}
    unvisited = list(chain.values())
    while unvisited:
        for job in filter(
            None, (schedule.find(name) for name in unvisited.pop().needed_by if name not in chain)
        ):
            chain[job.name] = job
            unvisited.append(job)
    needs = {name: [need for need in job.needs if need in chain] for name, job in chain.items()}
    return [chain[name] for name in TopologicalSorter(needs).static_order()]


def slots_that_need(dependant: Job, needed: Job, slot: int, now: float) -> list[int]:
    """The dependant's slots so far that wait for this slot of the needed job."""
    end = min(int(now) + 1, needed.timing.next_after(slot) or int(now) + 1)
    slots = list(dependant.timing.slots(slot, end))
    if not slots and dependant.need_of(needed.name).slots == "all":
        slots = [each for each in [dependant.timing.next_after(slot)] if each and each <= now]
    return slots


def slots_of_retry(account: Account, request_id: str, fate: Fate) -> Iterator[int]:
    """With `OWED` those that are still wanted, and with `TAKEN` those that have had their turn."""
    for first, last, mark in account.record.wanted.entries if (table := account.timetable) else ():
        if table and (mark.fate, mark.reason) == (fate, request_id):
            yield from table.slots(first, last)


def next_due(account: Account, request: Request) -> Due | None:
    """A retry runs a job's slots one at a time, oldest first."""
    if not (job := account.job):
        return None
    if request.trigger == "start":
        return due_for(job, request.at, "start")._replace(request=request)
    slot = (
        None
        if is_running(account, request.id)
        else next(slots_of_retry(account, request.id, Fate.OWED), None)
    )
    return None if slot is None else due_for(job, slot, "retry")._replace(request=request)


def after_progress(request: Request, accounts: Collection[Account], now: float) -> Request:
    """A retry as the accounts of its jobs show it."""
    tried = [(each, slot) for each in accounts for slot in slots_of_retry(each, request.id, Fate.TAKEN)]
    taken_over = sum(each.record.taken_over.get(request.id, 0) for each in accounts)
    if (number := len(tried) + taken_over) > request.slots_tried:
        until = max(request.until, int(now + request.within))
        request = request._replace(state=Outcome.RUNNING, slots_tried=number, until=until)
    if any(is_running(each, request.id) for each in accounts):
        # The time that a slot takes does not count against the next one.
        return request._replace(until=max(request.until, int(now + min(request.within, GRACE))))
    if number < request.slots:
        return request
    if failed := taken_over + sum(not each.record.has_fate(slot, DONE) for each, slot in tried):
        which = f"{failed:,} of its {number:,} slots" if number > 1 else "its slot"
        return request._replace(state=Outcome.FAILED, reason=f"{which} did not succeed")
    return request._replace(state=Outcome.SUCCEEDED)


def after_run(request: Request, job: Job | None, outcome: str, reason: str | None, now: float) -> Request:
    """A start, once its run has ended."""
    if outcome == Outcome.DIED and job and request.reruns < job.rerun_if_died:
        return request._replace(
            state=Outcome.WAITING, run_id="", reruns=request.reruns + 1, until=int(now + request.within)
        )
    return request._replace(state=outcome, reason=reason)


def is_running(account: Account, request_id: str) -> bool:
    """A run that has died counts, for as long as it will be run again."""
    return any(run.request == request_id for run in account.record.runs)
