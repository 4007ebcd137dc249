"""What a change of the schedule does to a slot record.

A slot that both schedules have stays owed, and no edit makes one owed that was not. Files have no order:
whichever a tick has becomes the record's, and the slots that it lacks are set aside for the other.
"""

from cronlock.calendar.slot_map import END_OF_TIME
from cronlock.calendar.timing import MINUTE
from cronlock.schedule.job import Job
from cronlock.slots.reconcile.moves import follow_moved_slots
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import START_UP, Moment, Snapshot
from cronlock.slots.states import NOT_OWED, OPEN, SlotState, SlotStatus, as_set_aside, is_undecided
from cronlock.slots.timetable import Timetable, is_watched, range_of, tick_of, timetable_from
from cronlock.slots.tracked import TrackedJob

# Of the keys of earlier timings, a record keeps so many characters. A list of holidays makes them long.
_MOST_OF_EARLIER_KEYS = 20_000


def recorded_timetable(tracked: TrackedJob) -> Timetable | None:
    """The one for which the record's states were written, if that can be told."""
    record = tracked.record
    if not record.timing:
        return None
    if tracked.timetable and tracked.timetable.spec == record.spec:
        return tracked.timetable
    return timetable_from(record.spec)


def has_changed(tracked: TrackedJob) -> bool:
    """Whether the schedule has the job otherwise than the record has."""
    record = tracked.record
    timetable = tracked.timetable
    if not tracked.job or not timetable:
        return False
    if not tracked.job.enabled:
        return bool(record.timing) and not record.removed_at
    return bool(record.removed_at) or record.spec != timetable.spec or record.timing != timetable.text


def follow_schedule(tracked: TrackedJob, snapshot: Snapshot, age: float = 0) -> None:
    """Makes this tick's timetable the record's."""
    record = tracked.record
    job = tracked.job
    timetable = tracked.timetable
    if not job or not timetable or not job.enabled:
        return
    moment = snapshot.moment
    recorded = recorded_timetable(tracked)
    if recorded is None or _starts_in_the_future(record, moment, age):
        _start_afresh(tracked, job, snapshot, age)
    elif recorded.spec.timing_keys != timetable.spec.timing_keys:
        if is_watched(job, snapshot.schedule) or recorded.spec.can_be_owed:
            _follow_new_timing(tracked, recorded, timetable, moment)
        else:
            # No tick checked when it was edited, so there is no telling up to when its old slots were due.
            _start_afresh(tracked, job, snapshot, age)
    record.spec = timetable.spec
    record.timing = timetable.text
    record.group = job.group_id
    record.first_seen = record.first_seen or int(moment.real_time)


def _starts_in_the_future(record: SlotRecord, moment: Moment, age: float) -> bool:
    """A trial with --at has started it then, and would leave nothing owed until that time."""
    return record.since > max(moment.now, moment.real_time) + age + MINUTE


def _start_afresh(tracked: TrackedJob, job: Job, snapshot: Snapshot, age: float) -> None:
    """Gives the record a new starting point, before which nothing is owed."""
    record = tracked.record
    moment = snapshot.moment
    # A runner can be hours behind its tick, and other servers have run the slots in between.
    # A slot may still wait for its jitter, but if the record was lost, it may just as well have run.
    was_lost = record.lost_at and not record.timing
    jitter = 0 if was_lost else job.jitter
    start = max(moment.tick, tick_of(moment.now + age - jitter - START_UP))
    record.expected_from = int(moment.now) + 1
    if record.timing:
        record.states.change(start, END_OF_TIME, _unless_open)
    elif earlier_start := _tracked_since(tracked, job, snapshot):
        start = min(start, earlier_start)
        record.expected_from = 0
    if tracked.timetable:
        _change_timing(record, tracked.timetable, start)
    record.renew_id()
    record.since = start
    record.owed_from = start
    record.removed_at = 0


def _unless_open(state: SlotState | None) -> SlotState | None:
    return None if state and state.status in OPEN else state


def _tracked_since(tracked: TrackedJob, job: Job, snapshot: Snapshot) -> int | None:
    """A plain `catch_up` keeps the starting point that it had before there were slot records.

    For a job that cannot be owed, the start of its history lets a view show what history lacks.
    """
    if job.has_only_plain_catch_up or not job.can_be_owed:
        return snapshot.history_of(tracked).tracked_since
    return None


def _follow_new_timing(tracked: TrackedJob, old: Timetable, new: Timetable, moment: Moment) -> None:
    record = tracked.record
    edit_time = moment.edit_time(old, new)
    owed = _owed_before_edit(tracked, old, edit_time, moment.closing_time)
    set_aside = {slot: record.states.at(slot) for slot in tracked.set_aside_slots()}
    # First nothing is owed, so that the slots which only the new timing has are not owed for the past.
    # That includes the time just before `owed_from`, which a slot that is brought back would open again.
    after_last_slot, _ = range_of(old.timing, record.owed_from)
    record.states.fill(after_last_slot, min(record.owed_from, edit_time) - 1, NOT_OWED)
    for first, last, state in list(tracked.open_ranges()):
        if is_undecided(state) or last in owed:
            record.states.overwrite(first, last, None)
            record.states.fill(first, min(last, edit_time - 1), NOT_OWED)
    _change_timing(record, new, edit_time)
    for slot, state in sorted((owed | set_aside).items()):
        if new.has(slot):
            record.set_state(range_of(new.timing, slot), _brought_back(state) if slot in set_aside else state)
            record.owed_from = min(record.owed_from, slot)
        elif slot not in set_aside:
            record.set_state((slot, slot), as_set_aside(state))
            record.set_aside_at = int(moment.closing_time)
    if new.counts_periods:
        follow_moved_slots(record, old, new, edit_time)
    if not tracked.set_aside_slots():
        record.set_aside_at = 0


def _change_timing(record: SlotRecord, new: Timetable, edit_time: int) -> None:
    """Each state and mark stays with the slot that it was written for."""
    record.states.change_timing(new.spec.timing_keys, edit_time)
    record.marks.change_timing(new.spec.timing_keys, edit_time)
    entries = record.states.other_timings.entries
    latest_first = list(dict.fromkeys(keys for _, _, keys in reversed(entries) if keys))
    too_old = []
    while len(latest_first) > 1 and sum(map(len, latest_first)) > _MOST_OF_EARLIER_KEYS:
        too_old.append(latest_first.pop())
    record.forgotten_through = max(record.forgotten_through, record.states.forget_timings(too_old))


def _owed_before_edit(
    tracked: TrackedJob, old: Timetable, edit_time: int, now: float
) -> dict[int, SlotState | None]:
    owed = {}
    for first, last, state in tracked.open_ranges():
        if state is None:
            last = min(last, edit_time - 1)
            if not old.spec.within:
                first = max(first, tracked.record.expected_from)
        elif not is_undecided(state):
            first = max(first, old.oldest_owed(now, state))
        for slot in tracked.record.states.slots(first, last, old):
            owed[slot] = state
    return owed


def _brought_back(state: SlotState | None) -> SlotState | None:
    """The state of a slot that was set aside, once a tick has it again."""
    if state and state.waits_for:
        return state._replace(status=SlotStatus.WAITING, reason=None)
    return None
