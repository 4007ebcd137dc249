"""What each event does to a slot record.

A write is sent again after a lost reply, so an event that is applied twice must change nothing more.
"""

from collections.abc import Iterable

from cronlock.calendar.slot_map import SlotRange
from cronlock.slots.events import (
    AnyEvent,
    Began,
    Ended,
    GivenUp,
    HeldBack,
    HooksEnded,
    MarkedDone,
    NotBegun,
    WentSilent,
)
from cronlock.slots.record import OpenRun, SlotRecord, Success
from cronlock.slots.states import DONE, OPEN, RAN, USED_UP, SlotState, SlotStatus, as_set_aside
from cronlock.slots.timetable import timetable_from
from cronlock.slots.trouble import TroubleEnding
from cronlock.slots.trouble_rules import add_trouble, end_trouble, note_success, withdraw_death

_MOST_OPEN_RUNS = 400


def apply(record: SlotRecord, events: Iterable[AnyEvent]) -> SlotRecord:
    """Returns the record after these events."""
    record = record.copy()
    for event in events:
        apply_in_place(record, event)
    return record


def apply_in_place(record: SlotRecord, event: AnyEvent) -> None:
    match event:
        case Began():
            _began(record, event)
        case Ended():
            _ended(record, event)
        case WentSilent():
            _went_silent(record, event)
        case NotBegun():
            _not_begun(record, event)
        case HeldBack():
            _held_back(record, event)
        case GivenUp():
            _given_up(record, event)
        case HooksEnded():
            _hooks_ended(record, event)
        case MarkedDone():
            _marked_done(record, event)


def _began(record: SlotRecord, event: Began) -> None:
    if record.has_heard_of(event.run_id):
        return
    _, slot = event.slot_range
    run = OpenRun(
        slot,
        event.run_id,
        event.server,
        event.trigger,
        event.at,
        counts_for_slot=event.counts_for_slot,
        reruns=event.reruns,
        is_from_history=event.is_from_history,
        params=event.params if event.counts_for_slot else None,
        runner=event.runner,
    )
    if event.counts_for_slot:
        run = run._replace(state_before=record.states.at(slot), mark=record.marks.at(slot))
        record.supersede_runs(slot)
        record.use_up_mark(event.slot_range)
        if event.replaces_success or not record.has_status(slot, DONE):
            record.set_state(event.slot_range, SlotState(SlotStatus.BEGUN))
    record.open_runs = [*record.open_runs[-_MOST_OPEN_RUNS:], run]


def _ended(record: SlotRecord, event: Ended) -> None:
    """A run's own result always counts, also after the run was taken for dead."""
    run = record.open_run(event.run_id)
    if run is None and record.has_ended(event.run_id):
        return
    was_taken_for_dead = record.has_gone_silent(event.run_id)
    if was_taken_for_dead:
        # Another run may have made the slot good meanwhile.
        event = event._replace(replaces_success=False)
    record.remember_end(event.run_id)
    if run:
        record.open_runs.remove(run)
    counts_for_slot = event.counts_for_slot and (run is None or run.counts_for_slot)
    if counts_for_slot:
        _end_slot(record, event, run)
    _end_being_stuck(record, event)
    has_died = event.status == SlotStatus.DIED
    if event.trouble and not has_died:
        withdraw_death(record, event.run_id)
    # Its silence has made that trouble already, and a success may have ended it since.
    is_old_news = has_died and was_taken_for_dead and counts_for_slot
    if event.trouble and not is_old_news:
        add_trouble(record, event.trouble)
    if event.status == SlotStatus.SUCCEEDED and event.ends_trouble:
        _, slot = event.slot_range
        success = Success(slot, event.at, event.server)
        note_success(
            record, success, event.params, leaves_dependants_blocked=event.is_needed and not counts_for_slot
        )


def _end_being_stuck(record: SlotRecord, event: Ended) -> None:
    """If the run has failed, that takes the trouble's place, and nobody is told that it has recovered."""
    for trouble in record.lasting_troubles:
        if (trouble.event, trouble.run_id) != ("stuck", event.run_id):
            continue
        if event.trouble:
            record.troubles.remove(trouble)
        else:
            end_trouble(record, trouble, TroubleEnding.RECOVERED)


def _end_slot(record: SlotRecord, event: Ended, run: OpenRun | None) -> None:
    _, slot = event.slot_range
    has_succeeded = event.status == SlotStatus.SUCCEEDED
    if has_succeeded:
        # A success that comes late also spares the slot a rerun or a retry.
        record.supersede_runs(slot)
        record.use_up_mark(event.slot_range)
    elif run and event.status == SlotStatus.DIED:
        record.open_runs.append(run._replace(died=True))  # For `rerun_if_died`.
    if has_succeeded or event.replaces_success or not record.has_status(slot, DONE):
        _set_result(record, event.slot_range, event.status)


def _set_result(record: SlotRecord, slot_range: SlotRange, status: str) -> None:
    first, slot = record.states.range_of(slot_range)
    record.set_state(slot_range, SlotState(status))
    if first <= record.owed_from <= slot:
        record.owed_from = slot + 1


def _went_silent(record: SlotRecord, event: WentSilent) -> None:
    run = record.open_run(event.run_id)
    is_live = run is not None and not run.died
    if not is_live and record.has_heard_of(event.run_id):
        if event.trouble and event.trouble.is_of_request and record.has_gone_silent(event.run_id):
            add_trouble(record, event.trouble)  # A tick has found the silence, and left this to the request.
        return
    _, slot = event.slot_range
    record.remember_silence(event.run_id, slot)
    if run:
        record.remember_that_it_may_still_run(run)
        record.open_runs.remove(run)
    counts_for_slot = run.counts_for_slot if run else event.counts_for_slot
    if counts_for_slot and run:
        record.open_runs.append(run._replace(died=True))  # For `rerun_if_died`.
    if counts_for_slot and not record.has_status(slot, DONE):
        _set_result(record, event.slot_range, SlotStatus.DIED)
    if event.trouble:
        add_trouble(record, event.trouble)


def _not_begun(record: SlotRecord, event: NotBegun) -> None:
    run = record.open_run(event.run_id)
    record.may_still_run = [each for each in record.may_still_run if each.run_id != event.run_id]
    if run and run.died:
        return  # It is about to be run again anyway.
    if run:
        _take_beginning_back(record, event, run)
        return
    if record.has_gone_silent(event.run_id):
        _take_death_back(record, event)
    if not record.has_ended(event.run_id):
        # Its `Began` may still be on the way, and must find that the run is over.
        record.remember_end(event.run_id)


def _take_beginning_back(record: SlotRecord, event: NotBegun, run: OpenRun) -> None:
    record.open_runs.remove(run)
    if run.reruns:
        # The death that it was to make good stands again.
        record.open_runs.append(run._replace(run_id="", reruns=run.reruns - 1, died=True))
    if run.mark:
        record.marks.put(event.slot_range, run.mark)
    has_set_state = run.counts_for_slot and record.has_status(run.slot, {SlotStatus.BEGUN})
    if has_set_state and not record.running(run.slot):
        record.set_state(event.slot_range, run.state_before)
        if not run.mark:
            _owe_again(record, run.slot)


def _take_death_back(record: SlotRecord, event: NotBegun) -> None:
    """Its runner was taken for dead before the command began, and lived to say so."""
    _, slot = event.slot_range
    if event.trigger not in ("schedule", "catch_up"):
        return  # The slot had had a run before this one.
    if not record.spec or not record.spec.is_owed_unseen:
        return
    if record.is_last_run_and_silent(event.run_id, slot) and record.has_status(slot, {SlotStatus.DIED}):
        record.set_state(event.slot_range, None)
        _owe_again(record, slot)


def _owe_again(record: SlotRecord, slot: int) -> None:
    """An edit that came while the slot seemed to be running has not set it aside."""
    record.reopen(slot)
    timetable = timetable_from(record.spec)
    if timetable and not timetable.has(slot) and record.is_open(slot):
        record.set_state((slot, slot), as_set_aside(record.states.at(slot)))
        record.set_aside_at = max(record.set_aside_at, slot)


def _held_back(record: SlotRecord, event: HeldBack) -> None:
    _, slot = event.slot_range
    _note_that_server_ticks(record, event.server, slot)
    old = record.states.at(slot)
    was_blocked = old is not None and old.has_been_blocked
    state = _state_after_hold(record, event)
    if state:
        record.set_state(event.slot_range, state)
        if state.status in OPEN and slot >= record.since:
            record.reopen(slot)
    # A failure to start is always news. That a slot is blocked is news once.
    if event.trouble and (event.trouble.run_id or (state and not was_blocked)):
        add_trouble(record, event.trouble)


def _state_after_hold(record: SlotRecord, event: HeldBack) -> SlotState | None:
    """None if the slot keeps the state that it has."""
    _, slot = event.slot_range
    state = event.state
    if state is None or event.record_id not in (None, record.id):
        return None
    if state.status == SlotStatus.WAITING and slot < record.since:
        return None  # Nothing from before the starting point is owed, so no tick would come back to it.
    old = record.states.at(slot)
    if old is None:
        return state
    if old.status in USED_UP:
        return None
    has_ended = old.status != SlotStatus.NOT_OWED and not record.is_open(slot)
    if has_ended and state.status not in RAN:
        return None  # A slot's end is final. Only a run or a person changes it.
    return state.replacing(old) if state.status in OPEN else state


def _given_up(record: SlotRecord, event: GivenUp) -> None:
    _, slot = event.slot_range
    record.use_up_mark(event.slot_range)
    _note_that_server_ticks(record, event.server, slot)
    if event.trouble and event.trouble.run_id:
        add_trouble(record, event.trouble)


def _note_that_server_ticks(record: SlotRecord, server: str, slot: int) -> None:
    """A trouble of one server lasts only for as long as that server ticks."""
    for place, trouble in enumerate(record.troubles):
        if trouble.only_there and trouble.server == server:
            record.troubles[place] = trouble._replace(ticked_for=max(slot, trouble.ticked_for))


def _hooks_ended(record: SlotRecord, event: HooksEnded) -> None:
    if event.trouble:
        add_trouble(record, event.trouble)
        return
    _, slot = event.slot_range
    for trouble in record.lasting_troubles:
        is_same_place = not trouble.only_there or trouble.server == event.server
        if trouble.event == "hook_failed" and is_same_place and trouble.slot <= slot:
            end_trouble(record, trouble, TroubleEnding.RECOVERED)


def _marked_done(record: SlotRecord, event: MarkedDone) -> None:
    _, slot = event.slot_range
    if record.running(slot) or record.has_status(slot, DONE):
        return  # It has begun, or even succeeded, since the command picked it.
    record.set_state(event.slot_range, SlotState(SlotStatus.MARKED_DONE))
    record.use_up_mark(event.slot_range)
    record.supersede_runs(slot)
    if slot <= event.at:  # A slot that is still to come makes nothing good.
        note_success(record, Success(slot, round(event.at, 3)))
