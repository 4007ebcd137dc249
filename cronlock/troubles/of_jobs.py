"""What is wrong with a job: the troubles that last in its slot record, and an error in its keys."""

from cronlock.records.run import FAILURES, Run
from cronlock.schedule.settings import Schedule
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import SlotStatus
from cronlock.slots.timetable import is_watched, latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble, blocked, end_of, failure_in_history
from cronlock.troubles.listed import ListedTrouble
from cronlock.troubles.repair import repair_of


def lasting_troubles(tracked: TrackedJob, last: Run | None, snapshot: Snapshot) -> list[Trouble]:
    """`last` is its latest run that has ended. Whoever has disabled a job needs no reminding of it."""
    if tracked.job and not tracked.job.enabled:
        return []
    noted = tracked.record.lasting_troubles
    troubles = [each for each in noted if not may_follow_unseen_edit(each, tracked, snapshot.schedule)]
    if last and not any(trouble.is_failure for trouble in troubles):
        troubles += _failure_unknown_to_record(last, tracked)
    if not any(trouble.is_miss for trouble in troubles):
        troubles += _miss_unknown_to_record(tracked, snapshot.now)
    return troubles


def may_follow_unseen_edit(trouble: Trouble, tracked: TrackedJob, schedule: Schedule) -> bool:
    """Whether a missed slot may be none. An unwatched job's record learns of an edit at its next run."""
    if not trouble.is_miss or not tracked.job or is_watched(tracked.job, schedule):
        return False
    return tracked.timetable is not None and not tracked.timetable.has(trouble.slot)


def job_troubles(tracked: TrackedJob, lasting: list[Trouble], snapshot: Snapshot) -> list[ListedTrouble]:
    schedule = snapshot.schedule
    if not tracked.job and (error := schedule.problem_of.get(tracked.name)):
        # Nobody notes when an error was made.
        return [broken_job(tracked.name, error, since=snapshot.real_time)]
    return [listed_trouble(trouble, tracked, schedule, snapshot.now) for trouble in lasting]


def broken_job(name: str, error: str, since: float) -> ListedTrouble:
    return ListedTrouble("failed", name, "cannot start", error, since, "cronlock check")


def listed_trouble(trouble: Trouble, tracked: TrackedJob, schedule: Schedule, now: float) -> ListedTrouble:
    return ListedTrouble(
        trouble.event,
        tracked.name,
        trouble.what,
        trouble.reason,
        since=trouble.began_at,
        repair=repair_of(trouble, tracked, schedule, now),
        server=trouble.server,
        slot=trouble.slot,
        request=trouble.request if trouble.is_of_request else None,
    )


def latest_ended_slot(tracked: TrackedJob, now: float) -> int | None:
    """None if there is none, or if it no longer matters because the job has run since."""
    record = tracked.record
    if not tracked.timetable or not record.timing or record.open_runs:
        return None
    slot = latest_slot(tracked.timetable.timing, min(now, record.owed_from - 1))
    if slot and record.last_success and record.last_success.slot > slot:
        return None
    return slot


def _failure_unknown_to_record(last: Run, tracked: TrackedJob) -> list[Trouble]:
    """The slot record knows nothing of `exec`, or from before its time."""
    success = tracked.record.last_success
    if last.outcome not in FAILURES or (success and success.at >= end_of(last)):
        return []
    if last.trigger == "start":
        return []  # The record has had it, and its trouble can end without a success.
    return [failure_in_history(last)]


def _miss_unknown_to_record(tracked: TrackedJob, now: float) -> list[Trouble]:
    """A slot from before any tick saw the job gets a state, and no trouble."""
    slot = latest_ended_slot(tracked, now)
    if not slot:
        return []
    current = tracked.state_of(slot, now)
    if not current.is_missed:
        return []
    if current.status == SlotStatus.BLOCKED:
        return [blocked(slot, current.state)]
    return [Trouble("missed", slot, "did not run", current.state.reason)]
