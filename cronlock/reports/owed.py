"""The slots that a job still owes, each with the reason why it has not run. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from cronlock.records.run import Outcome
from cronlock.slots.decide import EARLIER_SLOTS_FIRST, decide_one, holds_later_slots_up
from cronlock.slots.decisions import Decision, Start, Wait
from cronlock.slots.local import Local
from cronlock.slots.servers import only_servers_paused
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import SlotState, SlotStatus, WaitsFor
from cronlock.slots.timetable import tick_of
from cronlock.slots.tracked import TrackedJob
from cronlock.text import iso


class OwedRow(NamedTuple):
    job: str
    slot: int
    reason: str
    # When its window closes.
    until: float
    # waiting, skipped_needs or skipped_paused
    outcome: str = Outcome.WAITING

    def public(self) -> dict[str, object]:
        return {"job": self.job, "slot": iso(self.slot), "reason": self.reason, "until": iso(self.until)}


def owed_slots(tracked: TrackedJob, snapshot: Snapshot) -> Iterator[OwedRow]:
    """Yields them oldest first, with the reasons that a tick would give. There may be very many."""
    now = snapshot.now
    for slot in tracked.set_aside_slots():
        current = tracked.state_of(slot, now)
        yield OwedRow(tracked.name, slot, current.state.reason or "", current.owed_until or now)
    for decision in _decisions(tracked, snapshot):
        slot = decision.candidate.slot
        until = tracked.state_of(slot, now).owed_until or now
        if isinstance(decision, Start):
            yield OwedRow(tracked.name, slot, _why_not_begun(tracked, slot, snapshot), until)
        elif decision.outcome != Outcome.SKIPPED_OTHER_SERVER:
            yield OwedRow(tracked.name, slot, decision.reason, until, decision.outcome)


def _decisions(tracked: TrackedJob, snapshot: Snapshot) -> Iterator[Decision]:
    """What a tick would decide about each slot that it may start."""
    is_held_up = False
    for owed in tracked.owed(snapshot.now):
        # Until a tick has stored a job's starting point, this minute only stands in for it.
        if not tracked.record.revision and owed.slot >= tick_of(snapshot.now):
            continue
        if is_held_up:
            yield Wait(owed, EARLIER_SLOTS_FIRST)
        else:
            decision = decide_one(owed, snapshot, Local(snapshot.now))
            is_held_up = holds_later_slots_up(decision)
            yield decision


def _why_not_begun(tracked: TrackedJob, slot: int, snapshot: Snapshot) -> str:
    """The reason for a slot against which a tick would have nothing."""
    if tracked.job:
        servers_paused = only_servers_paused(tracked.job, snapshot)
        if servers_paused:
            return servers_paused
    if dead := tracked.record.dead(slot):
        return f"its run on {dead.server} died, and the next tick starts it again"
    state = tracked.record.states.at(slot)
    if state and state.status == SlotStatus.REFUSED:
        return "its 'when' or 'unless' has said no so far"
    if state and state.reason and _may_still_wait(state, tracked, snapshot):
        return state.reason
    return "no server has begun it, and the next tick will"


def _may_still_wait(state: SlotState, tracked: TrackedJob, snapshot: Snapshot) -> bool:
    """Whether the reason that a tick has noted stands.

    Of a lease or a pool with the scope `server`, the snapshot has only this machine's, which proves nothing.
    """
    job = tracked.job
    if not job or state.status != SlotStatus.WAITING:
        return False
    if state.waits_for in (WaitsFor.COPY, WaitsFor.RUN_BY_HAND):
        return job.overlap_scope == "server" and bool(tracked.record.live_runs)
    if state.waits_for != WaitsFor.POOL or not job.pool:
        return False
    pool = snapshot.pools.get(job.pool)
    return snapshot.schedule.pools[job.pool].scope == "server" or pool is None or not pool.free
