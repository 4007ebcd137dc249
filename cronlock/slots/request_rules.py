"""Which slots a request wants, and how it stands.

A start is one extra run, and its own key says who has it. A retry marks slots in their slot records, with
its id, and the marks stay until it has ended.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from cronlock.calendar.slot_map import END_OF_TIME
from cronlock.records.requests import Request, RetryRequest, StartRequest
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import RequestedRun, Retry
from cronlock.slots.needs import with_dependants
from cronlock.slots.reconcile.edits import recorded_timetable
from cronlock.slots.record import SlotRecord
from cronlock.slots.states import DONE, PENDING, TRIED, Mark
from cronlock.slots.timetable import GRACE
from cronlock.slots.tracked import TrackedJob


def jobs_named_by(request: Request, schedule: Schedule) -> list[Job]:
    """By this server's own schedule, and only if that lets the job be asked for."""
    jobs = []
    if job := schedule.find_by_id(request.job):
        jobs.append(job)
    elif isinstance(request, RetryRequest):
        for group in schedule.written_jobs:
            if group.is_group and group.id == request.job:
                jobs += group.runs_as
    return [job for job in jobs if job.on_request]


def jobs_of(request: Request, schedule: Schedule) -> list[Job]:
    """With the dependants that follow a retry."""
    named = jobs_named_by(request, schedule)
    if isinstance(request, RetryRequest):
        return with_dependants(named, schedule)
    return named


def next_candidate(tracked: TrackedJob, request: Request) -> RequestedRun | Retry | None:
    """What the request wants of this job now. A retry runs a job's slots one at a time, oldest first."""
    if tracked.job is None:
        return None
    if isinstance(request, StartRequest):
        return RequestedRun(tracked.job, request)
    if isinstance(request, RetryRequest) and not has_open_run(tracked, request):
        for slot in pending_slots(tracked, request):
            return Retry(tracked.job, slot, request).with_params(tracked.record.params_for(slot))
    return None


def pending_slots(tracked: TrackedJob, retry: RetryRequest) -> Iterator[int]:
    return _slots_with(Mark(PENDING, retry.id), tracked)


def count_marked(tracked: TrackedJob, retry: RetryRequest) -> int:
    """How many of this job's slots the retry has, tried or not."""
    tried = list(_slots_with(Mark(TRIED, retry.id), tracked))
    return len(tried) + len(list(pending_slots(tracked, retry)))


def has_open_run(tracked: TrackedJob, retry: RetryRequest) -> bool:
    """A run that has died counts, for as long as it will be run again."""
    return any(run.retry_id == retry.id for run in tracked.record.open_runs)


def after_progress(retry: RetryRequest, chain: Collection[TrackedJob], now: float) -> RetryRequest:
    """A retry as the slot records of its jobs show it."""
    taken_over = sum(tracked.record.taken_over.get(retry.id, 0) for tracked in chain)
    tried = taken_over
    failed = taken_over
    for tracked in chain:
        for slot in _slots_with(Mark(TRIED, retry.id), tracked):
            tried += 1
            if not tracked.record.has_status(slot, DONE):
                failed += 1
    if tried > retry.slots_tried:
        until = max(retry.until, int(now + retry.within))
        retry = replace(retry, state=Outcome.RUNNING, slots_tried=tried, until=until)
    if any(has_open_run(tracked, retry) for tracked in chain):
        # The time that a slot takes does not count against the next one.
        return replace(retry, until=max(retry.until, int(now + min(retry.within, GRACE))))
    if tried < retry.slots:
        return retry
    if failed:
        which = f"{failed:,} of its {tried:,} slots" if tried > 1 else "its slot"
        return replace(retry, state=Outcome.FAILED, reason=f"{which} did not succeed")
    return replace(retry, state=Outcome.SUCCEEDED)


def with_missed_slot(retry: RetryRequest, chain: Collection[TrackedJob]) -> RetryRequest:
    """For a retry that is missed. Its marks are about to go, and its alert must name the slot."""
    for tracked in chain:
        for slot in pending_slots(tracked, retry):
            return replace(retry, missed_job=tracked.id, missed_slot=slot)
    return retry


def after_run(
    start: StartRequest, job: Job | None, outcome: str, reason: str | None, now: float
) -> StartRequest:
    """A start, once its run has ended."""
    if outcome == Outcome.DIED and job and start.reruns < job.rerun_if_died:
        until = int(now + start.within)
        waiting = replace(start, state=Outcome.WAITING, until=until, reruns=start.reruns + 1)
        return replace(waiting, run_id="", dead_run_id=start.run_id)
    return replace(start, state=outcome, reason=reason)


def after_own_result(start: StartRequest, job: Job | None, run: Run, now: float) -> StartRequest:
    """A start, once its runner has delivered this result. It may have been taken for dead meanwhile."""
    if start.run_id == run.run_id and not (start.has_ended and run.outcome == Outcome.DIED):
        return after_run(start, job, run.outcome, run.reason, now)
    awaits_rerun = start.state == Outcome.WAITING and start.dead_run_id == run.run_id
    if awaits_rerun and run.outcome != Outcome.DIED:
        return replace(start, state=run.outcome, reason=run.reason, run_id=run.run_id)
    return start


def without_retry(record: SlotRecord, retry_id: str) -> SlotRecord:
    """The record, without all that it kept for a retry that has ended."""
    record = record.copy()
    record.marks.change(0, END_OF_TIME, lambda mark: None if mark and mark.retry_id == retry_id else mark)
    record.open_runs = [run for run in record.open_runs if not (run.died and run.retry_id == retry_id)]
    record.taken_over.pop(retry_id, None)
    return record


def _slots_with(wanted: Mark, tracked: TrackedJob) -> Iterator[int]:
    """Exactly those that were asked for, whatever this server's timing is."""
    marks = tracked.record.marks
    for first, last, mark in marks.entries:
        if (mark.progress, mark.retry_id) == (wanted.progress, wanted.retry_id):
            yield from marks.slots(first, last, recorded_timetable(tracked) or tracked.timetable)
