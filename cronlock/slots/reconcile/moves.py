"""Gives a period one run, when an edit has moved its slot. `periods.py` says which periods those are."""

from cronlock.slots.periods import MovedSlot, moved_slots
from cronlock.slots.record import SlotRecord
from cronlock.slots.states import NOT_OWED, OPEN, RAN, SlotState, SlotStatus
from cronlock.slots.timetable import Timetable, range_of
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble, TroubleEnding
from cronlock.slots.trouble_rules import add_trouble
from cronlock.text import iso


def follow_moved_slots(record: SlotRecord, old: Timetable, new: Timetable, edit_time: int) -> None:
    """The record has the new timing already, and the slots that only the old one had are set aside."""
    for moved in moved_slots(old, new, edit_time):
        if slot_that_ran := _slot_that_ran(record, moved, old, new):
            _hold_back(record, moved, new, slot_that_ran)
        elif moved.new_slot < edit_time and _was_still_to_run(record, moved):
            _owe_new_slot(record, moved, new)


def tell_of_held_slot(tracked: TrackedJob, now: float) -> None:
    """Only once it is due: until then the edit may be taken back, and no command can run the slot."""
    record = tracked.record
    slot = record.untold_hold
    if not slot or slot > now or not tracked.job or not tracked.timetable or not tracked.timetable.has(slot):
        return
    record.untold_hold = 0
    state = record.states.at(slot)
    if state and state.status == SlotStatus.SAME_PERIOD:
        held = Trouble("missed", slot, "was held back", state.reason, run_id=f"{slot:x}", is_extra=True)
        add_trouble(record, held._replace(ending=TroubleEnding.TOLD))


def _slot_that_ran(record: SlotRecord, moved: MovedSlot, old: Timetable, new: Timetable) -> int | None:
    """If the job has moved twice, it is a third timing's. Both time zones must put that in the period."""
    first = max(moved.period.start(old.timing), moved.period.start(new.timing))
    last = min(moved.period.end(old.timing), moved.period.end(new.timing))
    slots = [moved.old_slot, *record.states.slots(first, last, new)]
    return next((slot for slot in slots if record.has_status(slot, RAN)), None)


def _hold_back(record: SlotRecord, moved: MovedSlot, new: Timetable, slot_that_ran: int) -> None:
    slot = moved.new_slot
    if not record.is_open(slot):
        return
    reason = f"its time has changed, and that {moved.period.unit} has had its run, for {iso(slot_that_ran)}"
    record.set_state(range_of(new.timing, slot), SlotState(SlotStatus.SAME_PERIOD, reason))
    record.untold_hold = slot


def _was_still_to_run(record: SlotRecord, moved: MovedSlot) -> bool:
    state = record.states.at(moved.old_slot)
    if moved.would_not_run:
        return state is None or state.status in OPEN
    return record.has_status(moved.old_slot, {SlotStatus.SET_ASIDE})


def _owe_new_slot(record: SlotRecord, moved: MovedSlot, new: Timetable) -> None:
    """In place of the old one. If its window has closed, it is then missed like any other."""
    slot = moved.new_slot
    if record.states.at(slot) not in (None, NOT_OWED):
        return
    if record.has_status(moved.old_slot, {SlotStatus.SET_ASIDE}):
        record.set_state((moved.old_slot, moved.old_slot), NOT_OWED)
    record.set_state(range_of(new.timing, slot), None)
    record.since = min(record.since, slot)
    record.reopen(slot)
