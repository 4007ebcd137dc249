"""The state in which one slot ends, if its window closes before it has begun."""

from collections.abc import Sequence

from cronlock.records.pauses import Pause, pauses_of_job
from cronlock.records.run import Outcome, Run
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.slots.needs import state_from_needs
from cronlock.slots.servers import only_servers_paused
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import ON_PURPOSE, SlotState, SlotStatus
from cronlock.slots.timetable import Timetable
from cronlock.slots.tracked import TrackedJob

_STATUS_AFTER_SKIP: dict[str, SlotStatus] = {
    Outcome.SKIPPED_PAUSED: SlotStatus.PAUSED,
    Outcome.SKIPPED_RUNNING: SlotStatus.OVERLAPPED,
    Outcome.SKIPPED_FILTER: SlotStatus.REFUSED,
}


def final_state(
    tracked: TrackedJob, timetable: Timetable, slot: int, state: SlotState | None, snapshot: Snapshot
) -> SlotState | None:
    """`state` is the one that it has so far. Returns None if the slot's own tick is still to come to it."""
    job = tracked.job
    now = snapshot.moment.closing_time
    skips = [skip for skip in snapshot.history_of(tracked).skips if skip.slot == slot]
    if timetable.spec.all_slots and (pause_in_words := _pause_that_outlasted(job, slot, state, snapshot)):
        # With `slots: all`, a pause only puts a slot off. Nobody has asked for it to be dropped.
        return SlotState(SlotStatus.MISSED, f"its window closed under a pause ({pause_in_words})")
    if state is None:
        if job and snapshot.tick_still_to_come(job, slot):
            return None
        if on_purpose := _held_back_without_note(job, skips):
            return on_purpose
    elif pause := pause_at(job, now, snapshot):
        return SlotState(SlotStatus.PAUSED, pause.in_words())
    if job and (from_needs := _state_from_needs(job, slot, snapshot)):
        if from_needs.status != SlotStatus.WAITING:
            return from_needs
        if state is None and slot >= timetable.oldest_owed(now, from_needs):
            return from_needs  # No tick saw it, and it would have had to wait anyway. That window is longer.
        state = from_needs
    why = _why_not_begun(job, state, skips, snapshot)
    return SlotState(SlotStatus.MISSED, _with_end_of_window(why, timetable, slot, state, now))


def _pause_that_outlasted(
    job: Job | None, slot: int, state: SlotState | None, snapshot: Snapshot
) -> str | None:
    """In words, the pause that has held the slot back."""
    if state and state.status == SlotStatus.PAUSED:
        return state.reason
    pause = pause_at(job, snapshot.moment.closing_time, snapshot) or pause_at(job, slot, snapshot)
    return pause.in_words() if pause else None


def _held_back_without_note(job: Job | None, skips: Sequence[Run]) -> SlotState | None:
    """For a slot of which the record knows nothing, although it was not meant to run."""
    for skip in skips:
        if skip.outcome in _STATUS_AFTER_SKIP and skip.filter not in ("hosts", "server"):
            return SlotState(_STATUS_AFTER_SKIP[skip.outcome], skip.reason)
    if job and (excluded := filtered_here(job)):
        key, reason = excluded
        # A job for another environment may never have been meant to run on this backend.
        if key == "environments":
            return SlotState(SlotStatus.FILTERED, reason)
    return None


def _state_from_needs(job: Job, slot: int, snapshot: Snapshot) -> SlotState | None:
    """A slot that still waits for a job which is held back on purpose ends as held back too."""
    state = state_from_needs(job, slot, snapshot, snapshot.moment.closing_time)
    if state is None or state.status != SlotStatus.WAITING or state.cause is None:
        return state
    cause = state.cause
    if cause.status in ON_PURPOSE or pause_at(snapshot.schedule.find(cause.job), cause.slot, snapshot):
        return state._replace(status=SlotStatus.NEEDS_HELD)
    return state


def pause_at(job: Job | None, instant: float, snapshot: Snapshot) -> Pause | None:
    if job is None:
        return None
    return next(
        (pause for pause in pauses_of_job(snapshot.evidence.pauses, job) if pause.covers(instant)), None
    )


def _why_not_begun(job: Job | None, state: SlotState | None, skips: Sequence[Run], snapshot: Snapshot) -> str:
    if state and state.status == SlotStatus.WAITING:
        return f"it was still waiting ({state.reason})"
    for skip in skips:
        if skip.outcome == Outcome.BACKEND_ERROR:
            return f"{skip.server} could not use the backend"
        if skip.outcome == Outcome.SKIPPED_LATE:
            return f"{skip.server} skipped it, because {skip.reason}"
        if skip.filter == "server":
            return f"{skip.server} is paused, and no other server began it"
    if any(skip.filter == "hosts" for skip in skips):
        return "no server that matches its 'hosts' began it"
    if job and (servers_paused := only_servers_paused(job, snapshot)):
        return servers_paused
    return "no server began it"


def _with_end_of_window(
    why: str, timetable: Timetable, slot: int, state: SlotState | None, now: float
) -> str:
    if state is None and not timetable.spec.is_owed_unseen:
        return why  # It never had a window.
    if timetable.spec.within and slot + timetable.spec.within >= now:
        return f"a newer slot took its place, and {why}"
    return f"its window closed, and {why}"
