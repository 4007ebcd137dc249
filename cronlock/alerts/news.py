"""Turns what a slot record says into the news that an alert carries. Pure."""

from collections.abc import Sequence

from cronlock.records.incidents import News
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.record import Success
from cronlock.slots.repair import repair_command
from cronlock.slots.states import DONE, SlotStatus
from cronlock.slots.timetable import latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble
from cronlock.text import count


def news_of_trouble(
    trouble: Trouble, tracked: TrackedJob, all_items: Sequence[TrackedJob], schedule: Schedule, now: float
) -> News:
    """`all_items` are the jobs that share the incident, with this one among them."""
    job = tracked.job
    news = News(
        event=trouble.event,
        what=trouble.what,
        slot=trouble.slot,
        server=trouble.server,
        reason=_reason(trouble),
        exit_code=trouble.exit_code,
        output=trouble.output,
        next_command=_repair_of_blocker(trouble, job, schedule) or _repair_of_slot(trouble, tracked, now),
        description=job.description if job and job.description else None,
    )
    if job and job.group:
        return _for_all_items(news, trouble, tracked, all_items)
    return news


def news_of_success(success: Success | None) -> News:
    """The news that a job has recovered, by this success if one is on record."""
    if success is None:
        return News("recovered", "has recovered")
    if not success.server:
        return News("recovered", "has recovered", success.slot, reason="it was marked as done")
    return News("recovered", "has recovered", success.slot, success.server, "it succeeded", exit_code=0)


def _reason(trouble: Trouble) -> str | None:
    if not trouble.untold_requests:
        return trouble.reason
    others = f"So did {count(trouble.untold_requests, 'other request')}"
    return f"{others}. {trouble.reason}" if trouble.reason else others


def _for_all_items(
    news: News, trouble: Trouble, tracked: TrackedJob, all_items: Sequence[TrackedJob]
) -> News:
    """Adds which items have the same trouble, and how many have succeeded."""
    affected = [item.name for item in all_items if _suffers_from(item, trouble.event)]
    succeeded = [item for item in all_items if item.record.has_status(trouble.slot, DONE)]
    news = news._replace(jobs=affected or [tracked.name], succeeded=len(succeeded))
    if len(affected) > 1 and trouble.event != "blocked":
        # One item's server and output would pass for those of all.
        return news._replace(server=None, exit_code=None, output=None)
    return news


def _suffers_from(tracked: TrackedJob, event: str) -> bool:
    return any(trouble.event == event for trouble in tracked.record.lasting_troubles)


def _repair_of_blocker(trouble: Trouble, job: Job | None, schedule: Schedule) -> str | None:
    """For a blocked slot, the command that runs the job that blocks it."""
    cause = trouble.cause
    if cause is None or cause.status == SlotStatus.FORGOTTEN:  # That slot may have run already.
        return None
    blocker = schedule.find(cause.job)
    if blocker is None:
        return None
    first = latest_slot(blocker.timing, cause.slot) or cause.slot
    if job and cause.job in job.needs and job.need_of(cause.job).slots == "all":
        return repair_command(blocker, first, all_items=True, last=trouble.slot)
    return repair_command(blocker, first, all_items=True)


def _repair_of_slot(trouble: Trouble, tracked: TrackedJob, now: float) -> str | None:
    """The command that runs the trouble's own slot again, if there is one."""
    job = tracked.job
    if job and tracked.record.has_status(trouble.slot, {SlotStatus.SAME_PERIOD}):
        return repair_command(job, trouble.slot, all_items=True)
    if not job or not job.on_request or trouble.is_extra:
        return None
    if not tracked.timetable or not tracked.timetable.has(trouble.slot):
        return None
    # The slot itself may have succeeded, on the other servers.
    has_failed_on_one_of_many = trouble.event == "failed" and not job.on_one_server
    if has_failed_on_one_of_many or tracked.state_of(trouble.slot, now).can_be_repaired:
        return repair_command(job, trouble.slot, trouble.server, all_items=True, params=trouble.params)
    return None
