"""Decides that a slot is missed. Whichever tick, on any server, first finds its window closed does that.

A slot that never began gets its final state here: missed, or blocked, or held back on purpose. A missed one
also gets a line in history and a trouble, from which its alert is sent.
"""

from collections.abc import Iterator
from itertools import islice

from cronlock.calendar.slot_map import END_OF_TIME
from cronlock.records.pauses import pauses_of_job
from cronlock.records.run import Outcome, Run
from cronlock.schedule.filters import previous_slot
from cronlock.slots.reconcile.edits import recorded_timetable
from cronlock.slots.reconcile.final_state import final_state, pause_at
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.slots.states import MISSED, SlotState, SlotStatus, StateRange, is_undecided
from cronlock.slots.timetable import GRACE, Timetable, latest_slot, range_of
from cronlock.slots.tracked import LONGEST_DEPLOY, TrackedJob
from cronlock.slots.trouble import Trouble, blocked
from cronlock.slots.trouble_rules import add_trouble
from cronlock.text import count

# Of the slots that end at once, this many of the latest get a reason of their own, and a line in history.
_MOST_EXPLAINED = 100
_EXPLAINED_IN_A_SUMMARY = 2
WENT_BACK = "the backend has gone back to an older copy, and cannot tell whether it ran"


def close_windows(tracked: TrackedJob, timetable: Timetable, snapshot: Snapshot) -> list[Run]:
    """Ends the slots that can no longer start."""
    if snapshot.evidence.is_after_outage and tracked.job and not tracked.job.needs_backend:
        return []  # It has run without the backend, and its results may still be on their way.
    now = snapshot.moment.closing_time
    _excuse_unseen_slots(tracked, timetable, snapshot)
    lines = []
    for first, last, state in _closed_ranges(tracked, timetable, now):
        lines += _close_range(tracked, timetable, (first, last, state), snapshot)
    _advance_owed_from(tracked._replace(timetable=timetable), timetable, now)
    return lines


def close_after_rollback(tracked: TrackedJob, timetable: Timetable, snapshot: Snapshot) -> list[Run]:
    """After the backend has gone back, open slots are missed: they may have run already."""
    record = tracked.record
    moment = snapshot.moment
    rolled_back_at = record.unsettled_rollback + moment.now - moment.real_time
    last = int(min(moment.closing_tick - 1, rolled_back_at))
    lines = _end_open_slots(tracked, timetable, last, SlotState(SlotStatus.ROLLED_BACK, WENT_BACK), snapshot)
    # So may the reruns and retries that it still waits for, unless they are from after that time.
    for number, run in enumerate(record.open_runs):
        if run.started_at <= record.unsettled_rollback:
            record.open_runs[number] = run._replace(reruns=max(run.reruns, timetable.spec.reruns))
    if record.marked_at <= record.unsettled_rollback:
        record.marks.overwrite(0, END_OF_TIME, None)
    return lines


def close_after_removal(tracked: TrackedJob, timetable: Timetable, snapshot: Snapshot) -> list[Run]:
    """Ends what was owed to a job that no server has had for the length of a deploy."""
    record = tracked.record
    if not record.removed_at or snapshot.moment.closing_time < record.removed_at + LONGEST_DEPLOY:
        return []
    if tracked.job:
        ending = SlotState(SlotStatus.NOT_OWED)  # It has been disabled.
    else:
        ending = SlotState(SlotStatus.MISSED, "the job has left the schedule")
    lines = _end_open_slots(tracked, timetable, record.removed_at - 1, ending, snapshot)
    record.open_runs = record.live_runs
    return lines


def close_set_aside(tracked: TrackedJob, snapshot: Snapshot) -> list[Run]:
    """Ends the slots that an edit took away, once no server has had them for the length of a deploy."""
    record = tracked.record
    if not record.set_aside_at or snapshot.moment.closing_time < record.set_aside_at + LONGEST_DEPLOY:
        return []
    missed = SlotState(SlotStatus.MISSED, "the schedule has changed, and no longer has this slot")
    slots = tracked.set_aside_slots()
    record.states.change(0, END_OF_TIME, lambda state: missed if _is_set_aside(state) else state)
    record.set_aside_at = 0
    return _report(tracked, slots[-_MOST_EXPLAINED:], missed, snapshot)


def miss_slots(
    tracked: TrackedJob, timetable: Timetable, slots: list[int], reason: str, snapshot: Snapshot
) -> list[Run]:
    """Ends these slots at once, whatever their windows say. One that a pause covered is not missed."""
    missed = SlotState(SlotStatus.MISSED, reason)
    unpaused = [slot for slot in slots if not pause_at(tracked.job, slot, snapshot)]
    for slot in unpaused:
        tracked.record.set_state(range_of(timetable.timing, slot), missed)
    return _report(tracked, unpaused[-_MOST_EXPLAINED:], missed, snapshot)


def _is_set_aside(state: SlotState | None) -> bool:
    return state is not None and state.status == SlotStatus.SET_ASIDE


# Which windows have closed


def has_windows_to_close(tracked: TrackedJob, moment: Moment) -> bool:
    if tracked.record.set_aside_at or _may_owe_moved_slot(tracked):
        return True
    return any(slots_to_close(tracked, moment))


def _may_owe_moved_slot(tracked: TrackedJob) -> bool:
    """An edit can make a slot owed whose window has closed already."""
    spec = tracked.record.spec
    new = tracked.timetable
    return bool(spec and new and new.counts_periods and spec.timing_keys != new.spec.timing_keys)


def slots_to_close(tracked: TrackedJob, moment: Moment) -> Iterator[int]:
    """Under the timetable that the record has, and under this tick's."""
    # By now history or its claim must say what has become of such a run.
    yield from (
        slot for slot in tracked.taken_unseen(moment.closing_time) if slot <= moment.closing_time - GRACE
    )
    timetables = filter(None, [recorded_timetable(tracked), tracked.timetable])
    for timetable in dict.fromkeys(timetables):
        for first, last, _ in _closed_ranges(tracked, timetable, moment.closing_time):
            yield from timetable.slots(first, last)
        if tracked.ends_gap(moment.tick):
            first = max(tracked.record.removed_at, moment.closing_tick - LONGEST_DEPLOY)
            yield from timetable.slots(first, moment.edit_time(timetable) - 1)
    # A tick whose file has them again may find their windows closed.
    yield from tracked.set_aside_slots()


def _closed_ranges(tracked: TrackedJob, timetable: Timetable, now: float) -> list[StateRange]:
    """The slots that can no longer start, and still lack their final state."""
    ranges = []
    for first, last, state in tracked.open_ranges(int(now)):
        if _lacks_final_state(state, timetable):
            last = min(last, timetable.oldest_unclosed(now, state) - 1)
            if first <= last:
                ranges.append((first, last, state))
    return ranges


def _lacks_final_state(state: SlotState | None, timetable: Timetable) -> bool:
    """A slot that was itself held back on purpose, or could not start, has it already."""
    if state is None or state.status in (SlotStatus.WAITING, SlotStatus.BLOCKED, SlotStatus.NEEDS_HELD):
        return True
    return state.status == SlotStatus.PAUSED and timetable.spec.all_slots


# Closing them


def _excuse_unseen_slots(tracked: TrackedJob, timetable: Timetable, snapshot: Snapshot) -> None:
    """A slot that no tick saw is not missed if no tick could have known of it, or if a pause covered it."""
    record = tracked.record
    closed = _closed_ranges(tracked, timetable, snapshot.moment.closing_time)
    if closed and not timetable.spec.within:
        _, last, _ = closed[-1]
        record.states.fill(
            record.owed_from, min(last, record.expected_from - 1), SlotState(SlotStatus.NOT_OWED)
        )
    if tracked.job is None or timetable.spec.all_slots:
        return
    for pause in pauses_of_job(snapshot.evidence.pauses, tracked.job):
        paused_from = int(pause.since) + 1
        paused_through = int(pause.until or END_OF_TIME)
        for first, last, state in closed:
            if state is None:
                paused = SlotState(SlotStatus.PAUSED, pause.in_words())
                record.states.fill(max(first, paused_from), min(last, paused_through), paused)


def _close_range(
    tracked: TrackedJob, timetable: Timetable, closed: StateRange, snapshot: Snapshot
) -> list[Run]:
    """The latest slots are judged one by one. After a long outage, the earlier ones end as the first does."""
    first, last, state = closed
    most = _how_many_to_explain(tracked, first, snapshot)
    slots = list(islice(timetable.slots(first, last), most + 1))
    if len(slots) > most:
        slots = [slot for slot in timetable.timing.latest(last, most) if timetable.has(slot)] or slots[-1:]
        ending = final_state(tracked, timetable, slots[0], state, snapshot)
        if ending and ending.status != SlotStatus.WAITING:
            start_of_latest, _ = range_of(timetable.timing, slots[0])
            _end_range(tracked, timetable, first, start_of_latest - 1, ending)
    lines = []
    for slot in slots:
        if ending := final_state(tracked, timetable, slot, state, snapshot):
            is_blocked_again = ending.status == SlotStatus.BLOCKED and state and state.has_been_blocked
            is_news = not is_blocked_again and not tracked.record.has_status(slot, {ending.status})
            tracked.record.set_state(range_of(timetable.timing, slot), ending)
            if is_news:
                lines += _report(tracked, [slot], ending, snapshot)
    return lines


def _how_many_to_explain(tracked: TrackedJob, first: int, snapshot: Snapshot) -> int:
    """A summary saves the work, unless the slots from `first` on may have ended in different ways."""
    has_needs = tracked.job is not None and bool(tracked.job.needs)
    has_skips = any(skip.slot >= first for skip in snapshot.history_of(tracked).skips)
    if not snapshot.is_summary or has_needs or has_skips or snapshot.busy_ticks:
        return _MOST_EXPLAINED
    return _EXPLAINED_IN_A_SUMMARY


def _end_open_slots(
    tracked: TrackedJob, timetable: Timetable, through: int, ending: SlotState, snapshot: Snapshot
) -> list[Run]:
    """Ends all that may still start, up to that time, whatever their windows say."""
    lines = []
    for first, last, state in list(tracked.open_ranges(through)):
        if is_undecided(state) or last >= timetable.oldest_owed(snapshot.moment.closing_time, state):
            _end_range(tracked, timetable, first, last, ending)
            latest = timetable.timing.latest(last, _MOST_EXPLAINED)
            slots = [slot for slot in latest if slot >= first and timetable.has(slot)]
            lines += _report(tracked, slots, ending, snapshot)
    return lines


def _end_range(tracked: TrackedJob, timetable: Timetable, first: int, last: int, ending: SlotState) -> None:
    if any(timetable.slots(first, last)):
        tracked.record.states.overwrite(first, last, ending.for_any_slot())


def _advance_owed_from(tracked: TrackedJob, timetable: Timetable, now: float) -> None:
    record = tracked.record
    newest = latest_slot(timetable.timing, now) or 0
    owed_from = tracked.first_open(now) or newest + 1
    # Only past a slot, or each tick would write the record once more before it begins its own.
    if any(timetable.timing.slots(record.owed_from, owed_from)):
        record.owed_from = owed_from


# Telling of them


def ended_before_first_seen(tracked: TrackedJob, slot: int, moment: Moment) -> bool:
    """Whether it is from before any tick saw the job, so that nobody is told that it was missed.

    There are such slots if history, or a trial with --at, has started the record in the past.
    """
    timetable = tracked.timetable
    first_seen = tracked.record.first_seen
    if moment.is_trial or not timetable or first_seen > moment.real_time:
        return False
    was_started_by_trial = 0 < tracked.record.expected_from < first_seen
    if was_started_by_trial and slot <= first_seen:
        return True
    # The next slot ends a window at once. For a job that is due every few seconds, that is within a tick.
    is_replaced = bool(timetable.spec.within) and slot < timetable.oldest_owed(first_seen, None)
    return is_replaced or slot < timetable.oldest_unclosed(first_seen, None)


def _report(tracked: TrackedJob, slots: list[int], ending: SlotState, snapshot: Snapshot) -> list[Run]:
    """If that ending is bad, notes a trouble for each slot, and returns their lines for history."""
    if ending.status not in MISSED:
        return []
    lines = []
    for slot in slots:
        if ended_before_first_seen(tracked, slot, snapshot.moment):
            continue
        if ending.status == SlotStatus.BLOCKED:
            outcome = Outcome.SKIPPED_NEEDS
            add_trouble(tracked.record, blocked(slot, ending))
        else:
            outcome = Outcome.MISSED
            _add_missed_trouble(tracked, slot, ending.reason)
        lines.append(Run(tracked.name, slot, outcome, reason=ending.reason).once_in_the_fleet())
    return lines


def _add_missed_trouble(tracked: TrackedJob, slot: int, reason: str | None) -> None:
    record = tracked.record
    timetable = tracked.timetable
    follows_missed_slot = (
        timetable is not None and previous_slot(timetable.job, slot) == record.missed_through
    )
    record.missed_through = slot
    earlier = next((each for each in record.troubles if each.event == "missed" and not each.is_extra), None)
    if follows_missed_slot and earlier is None and record.last_success and record.last_success.slot > slot:
        return  # The last slots of an outage close after the success that ended it, and are no new incident.
    if follows_missed_slot and earlier and not earlier.ending and earlier.in_a_row:
        reason = f"{reason}. At least {count(earlier.in_a_row, 'slot')} before it had no run either"
    add_trouble(record, Trouble("missed", slot, "did not run", reason))
