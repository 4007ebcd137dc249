"""The slots that a job still owes, each with the reason why it has not run. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from cronlock.records.run import Outcome
from cronlock.slots.account import Account
from cronlock.slots.decide import decide_one, holds_later_slots_up
from cronlock.slots.reading import Reading
from cronlock.slots.reasons import Decision
from cronlock.slots.servers import only_servers_paused
from cronlock.slots.states import Fate
from cronlock.slots.timetable import tick_of
from cronlock.text import iso

EARLIER_SLOTS_FIRST = "earlier slots of this job come first"


class OwedSlot(NamedTuple):
    job: str
    slot: int
    reason: str
    # When its window closes.
    until: float
    # waiting, skipped_needs or skipped_paused
    outcome: str = Outcome.WAITING

    def public(self) -> dict[str, object]:
        return {"job": self.job, "slot": iso(self.slot), "reason": self.reason, "until": iso(self.until)}


def owed_slots(account: Account, snapshot: Reading) -> Iterator[OwedSlot]:
    """Yields them oldest first, with the reasons that a tick would give. There may be very many."""
    now = snapshot.now
    for slot in account.left_out():
        answer = account.fate(slot, now)
        yield OwedSlot(account.name, slot, answer.state.reason or "", answer.owed_until or now)
    for decision in _decisions(account, snapshot):
        if decision.outcome == Outcome.SKIPPED_OTHER_SERVER:
            continue
        slot = decision.due.slot
        yield OwedSlot(
            job=account.name,
            slot=slot,
            reason=decision.reason or _why_not_begun(account, slot, snapshot),
            until=account.fate(slot, now).owed_until or now,
            outcome=decision.outcome or Outcome.WAITING,
        )


def _decisions(account: Account, snapshot: Reading) -> Iterator[Decision]:
    """What a tick would decide about each slot that it may start."""
    is_held_up = False
    for due in account.owed(snapshot.now):
        # Until a tick has stored a job's starting point, this minute only stands in for it.
        if not account.record.revision and due.slot >= tick_of(snapshot.now):
            continue
        if is_held_up:
            yield Decision(due, Outcome.WAITING, EARLIER_SLOTS_FIRST)
        else:
            decision = decide_one(due, snapshot)
            is_held_up = holds_later_slots_up(decision)
            yield decision


def _why_not_begun(account: Account, slot: int, snapshot: Reading) -> str:
    """The reason for a slot against which a tick would have nothing."""
    if account.job:
        servers_paused = only_servers_paused(account.job, snapshot)
        if servers_paused:
            return servers_paused
    if dead := account.record.dead(slot):
        return f"its run on {dead.server} died, and the next tick starts it again"
    state = account.record.states.of(slot)
    if state and state.fate == Fate.REFUSED:
        return "its 'when' or 'unless' has said no so far"
    if state and state.waits_for == "pool" and state.reason and not _pool_has_room(account, snapshot):
        return state.reason
    return "no server has begun it, and the next tick will"


def _pool_has_room(account: Account, snapshot: Reading) -> bool:
    if not account.job or not account.job.pool:
        return False
    pool = snapshot.pools.get(account.job.pool)
    return pool is not None and bool(pool.free)
