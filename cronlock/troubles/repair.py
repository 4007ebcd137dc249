"""The command to give next for a job's trouble. The alert and the list offer the same one."""

from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.repair import repair_command, start_command
from cronlock.slots.states import SlotStatus
from cronlock.slots.timetable import latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble
from cronlock.text import command_line, iso


def repair_of(
    trouble: Trouble, tracked: TrackedJob, schedule: Schedule, now: float, all_items: bool = True
) -> str:
    """The command that mends it, or else the one that says more.

    With `all_items`, one command repairs the slot for every item of the job that needs it.
    """
    job = tracked.job
    if trouble.event == "stuck":
        return command_line("stop", tracked.name)
    if trouble.event == "slow":
        return "cronlock status"
    if trouble.event == "schedule_error" and job:  # A `once` that came too late.
        return repair_command(job, trouble.slot, all_items=all_items)
    name = job.group if job and job.group and all_items else tracked.name
    why = command_line("why", name, "--at", iso(trouble.slot))
    if trouble.event == "hook_failed":  # To run the slot again would repeat the job's work.
        return why
    if tracked.record.awaited_retry(trouble.slot):
        return why
    if job and trouble.request_params and trouble.event != "died":  # One that died may have done its work.
        return start_command(job, trouble.params or {})
    return (
        _repair_of_blocker(trouble, job, schedule) or _repair_of_slot(trouble, tracked, now, all_items) or why
    )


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


def _repair_of_slot(trouble: Trouble, tracked: TrackedJob, now: float, all_items: bool) -> str | None:
    """The command that runs the trouble's own slot again, if there is one."""
    job = tracked.job
    if job and tracked.record.has_status(trouble.slot, {SlotStatus.SAME_PERIOD}):
        return repair_command(job, trouble.slot, all_items=all_items)
    if not job or not job.on_request or trouble.is_extra:
        return None
    if not tracked.timetable or not tracked.timetable.has(trouble.slot):
        return None
    # The slot itself may have succeeded, on the other servers.
    has_failed_on_one_of_many = trouble.event == "failed" and not job.on_one_server
    if has_failed_on_one_of_many or tracked.state_of(trouble.slot, now).can_be_repaired:
        return repair_command(job, trouble.slot, trouble.server, all_items=all_items, params=trouble.params)
    return None
