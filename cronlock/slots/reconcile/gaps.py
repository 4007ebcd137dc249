"""A gap is a time in which some tick found a job disabled, or not in its file.

That is one server's file, which may be an old one. So the slots of a short gap are owed after all if another
server had the job all along, and are otherwise missed. A longer gap was meant, and owes nothing.
"""

from cronlock.calendar.slot_map import END_OF_TIME
from cronlock.records.run import Run
from cronlock.slots.reconcile.missed import miss_slots
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.slots.states import NOT_OWED
from cronlock.slots.timetable import GRACE, Timetable, latest_slot, range_of
from cronlock.slots.tracked import LONGEST_DEPLOY, TrackedJob

_WAS_AWAY = "the job was out of the schedule, or disabled, for a few minutes"


def begin_gap(record: SlotRecord, at: int) -> None:
    if record.timing and not record.removed_at:
        record.removed_at = at


def follow_gap(tracked: TrackedJob, recorded: Timetable, snapshot: Snapshot) -> list[Run]:
    """Nothing is owed for a gap while it lasts. A tick that has the job ends it."""
    record = tracked.record
    moment = snapshot.moment
    if tracked.job and not tracked.job.enabled:
        begin_gap(record, moment.edit_time(recorded))
    if not record.removed_at:
        return []
    back_at = moment.edit_time(tracked.timetable)
    record.states.fill(record.removed_at, back_at - 1, NOT_OWED)
    if not tracked.ends_gap(moment.tick):
        return []
    lines = []
    if _was_in_use_all_along(tracked, recorded, snapshot):
        _owe_from(record, record.removed_at)
    else:
        # A server whose clock is ahead may have taken the gap beyond its end.
        _owe_from(record, back_at)
        _owe_latest_slot(tracked, moment)
        if moment.closing_tick < record.removed_at + LONGEST_DEPLOY:
            lines = _miss_gap(tracked, recorded, back_at, snapshot)
        else:
            record.expected_from = int(moment.now) + 1
    record.removed_at = 0
    record.returned_at = moment.closing_tick
    return lines


def _was_in_use_all_along(tracked: TrackedJob, recorded: Timetable, snapshot: Snapshot) -> bool:
    """Whether this server has had the job throughout the gap, and was not away for long itself."""
    record = tracked.record
    now = snapshot.moment.closing_tick
    # An idle tick does not come to the backend, so nobody had reason to end the gap before its first slot.
    first_slot = next(recorded.slots(record.removed_at, now), now)
    if now >= first_slot + LONGEST_DEPLOY:
        return False
    # A new container remembers nothing. But a job that leaves again as soon as it is back is in two files.
    is_in_two_files = record.removed_at <= record.returned_at + GRACE
    # A server whose clock is behind may have begun the gap before the record itself.
    gap_began_at = max(record.removed_at, record.since)
    return is_in_two_files or snapshot.evidence.enabled_since.get(tracked.id, END_OF_TIME) <= gap_began_at


def _owe_from(record: SlotRecord, first: int) -> None:
    record.states.change(first, END_OF_TIME, lambda state: None if state == NOT_OWED else state)
    record.reopen(first)


def _owe_latest_slot(tracked: TrackedJob, moment: Moment) -> None:
    """A plain `catch_up` runs its latest slot, however long the gap."""
    record = tracked.record
    timetable = tracked.timetable
    if not timetable or not timetable.job.has_only_plain_catch_up:
        return
    now = moment.closing_time
    latest = latest_slot(timetable.timing, now)
    if not latest or not timetable.has(latest):
        return
    is_in_window = latest >= max(record.removed_at, timetable.oldest_owed(now, None))
    if is_in_window and record.states.at(latest) == NOT_OWED:
        record.set_state(range_of(timetable.timing, latest), None)
        record.owed_from = min(record.owed_from, latest)


def _miss_gap(tracked: TrackedJob, recorded: Timetable, back_at: int, snapshot: Snapshot) -> list[Run]:
    record = tracked.record
    in_gap = recorded.slots(record.removed_at, back_at - 1)
    slots = [slot for slot in in_gap if record.states.at(slot) == NOT_OWED]
    return miss_slots(tracked, recorded, slots, _WAS_AWAY, snapshot)
