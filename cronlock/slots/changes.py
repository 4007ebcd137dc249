"""What a change of the schedule does to a slot record.

A slot that both schedules have stays owed, and no edit makes one owed that was not. Files have no order:
whichever a tick has becomes the record's, and the slots that it lacks are set aside for the other.
"""

from cronlock.calendar.timing import MINUTE
from cronlock.slots.account import Account
from cronlock.slots.reading import START_UP, Reading
from cronlock.slots.record import SlotRecord
from cronlock.slots.states import FOR_EVER, OPEN, Fate, State
from cronlock.slots.timetable import Timetable, is_watched, latest_slot, stretch_of, tick_of, timetable_from

_NOT_OWED = State(Fate.NOT_OWED)


def has_changed(account: Account) -> bool:
    record, job, table = account.record, account.job, account.timetable
    if not job or not table:
        return False
    if not job.enabled:
        return bool(record.timing) and not record.gone_at
    return bool(record.gone_at) or (record.terms, record.timing) != (table.terms, table.text)


def former_timetable(account: Account) -> Timetable | None:
    """The one for which the record's states were written, if that can be told."""
    record, table = account.record, account.timetable
    if not record.timing:
        return None
    if record.terms:
        return table if table and table.terms == record.terms else timetable_from(record.terms)
    if table and table.text == record.timing:  # Version 0.2 wrote it, and kept only the window.
        within, every_slot = record.old_window
        return table._replace(terms=table.terms._replace(within=within, all=every_slot))
    return None


def follow_schedule(account: Account, reading: Reading) -> None:
    record, job, table, former = account.record, account.job, account.timetable, former_timetable(account)
    if not job or not table:
        return
    # A runner can be hours behind its tick, and other servers have run the slots in between.
    tick = max(reading.tick, tick_of(reading.now + reading.age - job.jitter - START_UP))
    # A start in the future is a trial with --at, and would leave nothing owed until then.
    was_a_trial = record.since > max(reading.now, reading.real_time) + reading.age + MINUTE
    if not job.enabled:
        record.gone_at = record.gone_at or (reading.change_time(former) if record.timing else 0)
        return
    has_other_slots = not former or former.terms.keys != table.terms.keys
    # Nobody looked when such a job was edited, so there is no telling up to when its old slots were due.
    is_unwatched = not (is_watched(job, reading.schedule) or (former and former.terms.can_be_owed))
    if not former or was_a_trial or (has_other_slots and is_unwatched):
        proof = reading.proofs.get(account.name)
        # What version 0.1 would have caught up is still owed. For a plain job, a view shows what
        # history lacks.
        began = (
            proof
            and not record.timing
            and (job.has_only_plain_catch_up or not job.can_be_owed)
            and proof.began
        )
        _start_at(record, min(tick, began or tick), reading)
        record.expected_from = 0 if began else record.expected_from
    elif has_other_slots:
        _follow_edit(account, former, table, reading.change_time(former, table), reading.closing_time)
    # A `run` that began before the deploy goes on with the old file, and does not bring the job back.
    if 0 < record.gone_at <= reading.tick:
        _come_back(record, table, reading)
    record.terms, record.timing, record.group = table.terms, table.text, job.group_id
    record.first_seen = record.first_seen or int(reading.real_time)


def _start_at(record: SlotRecord, tick: int, reading: Reading) -> None:
    if record.timing:  # A stretch of the old timing may cover a coming slot of the new one.
        record.states.change(tick, FOR_EVER, lambda state: None if state and state.fate in OPEN else state)
    record.renew_id()
    record.since = record.owed_from = tick
    record.expected_from, record.gone_at = int(reading.now) + 1, 0


def _come_back(record: SlotRecord, table: Timetable, reading: Reading) -> None:
    """Nothing from the gap is owed, except the latest slot under a plain `catch_up`."""
    latest = latest_slot(table.timing, reading.closing_time)
    oldest = max(record.gone_at, table.oldest_owed(reading.closing_time, None))
    is_owed = latest and table.job.has_only_plain_catch_up and latest >= oldest and table.has(latest)
    if latest and is_owed and record.states.of(latest) == _NOT_OWED:
        record.states.put(stretch_of(table.timing, latest), None)
        record.owed_from = min(record.owed_from, latest)
    record.gone_at, record.expected_from = 0, int(reading.now) + 1


def _follow_edit(account: Account, old: Timetable, new: Timetable, tick: int, now: float) -> None:
    record, states = account.record, account.record.states
    owed = {
        slot: state
        for first, last, state in account.open_stretches()
        for slot in old.slots(first, last if state else min(last, tick - 1))
        if not state or state.fate == Fate.WAITING or slot >= old.oldest_owed(now, state)
        if state or old.terms.within or slot >= record.expected_from
    }
    set_aside = {slot: states.of(slot) for slot in account.left_out()}
    # Slots that only the new schedule has are not owed for the past.
    for first, last, state in list(account.open_stretches()):
        if not state or (last in owed or state.fate == Fate.WAITING):
            states.change(first, last, lambda _: None)
            states.fill(first, min(last, tick - 1), _NOT_OWED)
    for slot, state in sorted((owed | set_aside).items()):
        if new.has(slot):
            is_back = state and slot in set_aside
            back = state._replace(fate=Fate.WAITING, reason=None) if state and state.waits_for else None
            states.put(stretch_of(new.timing, slot), back if is_back else state)
            record.owed_from = min(record.owed_from, slot)
        elif slot not in set_aside:
            reason = "this schedule does not have it, and another server's may"
            states.put((slot, slot), (state or _NOT_OWED)._replace(fate=Fate.LEFT_OUT, reason=reason))
            record.left_out_at = int(now)
    if not any(account.left_out()):
        record.left_out_at = 0
