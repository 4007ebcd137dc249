"""The troubles that begin or end with time alone."""

from cronlock.calendar.timing import DAY
from cronlock.schedule.filters import filtered_here
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import DONE, FAILED, RAN, STATUS_IN_WORDS, SlotStatus
from cronlock.slots.timetable import Timetable, latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import LOG_NOT_KEPT, Trouble, TroubleEnding
from cronlock.slots.trouble_rules import add_trouble, end_trouble
from cronlock.text import duration

_MOST_LATE_SLOTS = 100
# No later run may come to end these, so they last for this long at most.
_MAY_HAVE_NO_END = ("hook_failed", "schedule_error")
_WEEK = 7 * DAY


def notice_late(tracked: TrackedJob, timetable: Timetable, snapshot: Snapshot) -> None:
    """Checks each slot against `succeed_within`, once."""
    record = tracked.record
    job = tracked.job
    if not job or not job.succeed_within or not job.enabled or not snapshot.schedule.alerts:
        record.late_through = 0
        return
    now = snapshot.moment.closing_time
    last = int(now - job.succeed_within)
    if not record.late_through:
        record.late_through = last  # The slots from before the key was set are not checked.
    for slot in timetable.timing.latest(last, _MOST_LATE_SLOTS):
        if slot <= record.late_through:
            continue
        record.late_through = slot
        state = tracked.state_of(slot, now).state
        if state.status not in (*DONE, SlotStatus.FILTERED, SlotStatus.UNKNOWN):
            how = state.reason or f"it {STATUS_IN_WORDS.get(state.status, 'has not begun')}"
            reason = f"it has not succeeded within {duration(job.succeed_within)} ({how})"
            add_trouble(record, Trouble("late", slot, "is late", reason))


def notice_once_too_late(tracked: TrackedJob, timetable: Timetable, snapshot: Snapshot) -> None:
    """A `once` whose time had passed before any tick had it. An old one has only been left in the file."""
    record = tracked.record
    if not tracked.job or not tracked.job.enabled or not timetable.timing.is_once or snapshot.moment.is_trial:
        return
    now = snapshot.now
    slot = latest_slot(timetable.timing, now)
    if not slot or slot < now - _WEEK or slot <= record.missed_through or record.lost_at > slot:
        return
    if tracked.state_of(slot, now).status == SlotStatus.UNKNOWN and not filtered_here(tracked.job):
        record.missed_through = slot
        reason = "its 'once' had passed when the servers got it"
        add_trouble(record, Trouble("schedule_error", slot, "will never run", reason, at=int(now)))


def end_troubles(tracked: TrackedJob, now: float) -> None:
    for trouble in tracked.record.lasting_troubles:
        if ending := _ending_of(trouble, tracked, now):
            end_trouble(tracked.record, trouble, ending)


def _ending_of(trouble: Trouble, tracked: TrackedJob, now: float) -> TroubleEnding | None:
    if tracked.has_left(now):
        return TroubleEnding.REMOVED
    if trouble.expires_at <= now:
        return TroubleEnding.EXPIRED
    if trouble.event in _MAY_HAVE_NO_END and (
        now > trouble.at + _WEEK or _has_been_edited_away(trouble, tracked)
    ):
        return TroubleEnding.RECOVERED
    if _lasts_until_repaired(trouble, tracked):
        return _ending_of_failed_slot(trouble.slot, tracked, now)
    if trouble.only_there and _server_has_gone(trouble, tracked, now):
        return TroubleEnding.RECOVERED
    return None


def _has_been_edited_away(trouble: Trouble, tracked: TrackedJob) -> bool:
    if not tracked.job or not tracked.timetable:
        return False
    if trouble.what == LOG_NOT_KEPT:
        return not tracked.job.store_output
    if trouble.event == "hook_failed":
        return not tracked.job.has_hooks_or_notices
    return not tracked.timetable.has(trouble.slot)


def _lasts_until_repaired(trouble: Trouble, tracked: TrackedJob) -> bool:
    """With `slots: all`, a later slot's success does not end a failure."""
    if not tracked.timetable or not tracked.timetable.spec.all_slots:
        return False
    return trouble.is_failure and not trouble.is_extra and tracked.record.has_status(trouble.slot, RAN)


def _ending_of_failed_slot(slot: int, tracked: TrackedJob, now: float) -> TroubleEnding | None:
    record = tracked.record
    if tracked.failed_ranges(now) or _is_being_repaired(record):
        return None
    if not record.has_status(slot, {*FAILED, SlotStatus.BEGUN}):
        return TroubleEnding.RECOVERED
    return None if record.running(slot) else TroubleEnding.GIVEN_UP


def _is_being_repaired(record: SlotRecord) -> bool:
    return any(run.counts_for_slot and run.mark for run in record.open_runs)


def _server_has_gone(trouble: Trouble, tracked: TrackedJob, now: float) -> bool:
    """Whether the one server that had the trouble no longer ticks, and the job has since run on another."""
    record = tracked.record
    if not record.last_success or record.last_success.slot <= trouble.ticked_for:
        return False
    if any(run.server == trouble.server for run in record.live_runs):
        return False
    return tracked.server_is_gone_at(trouble.ticked_for) <= now
