"""Writes down and reports the slots that did not start, so that any server's later tick knows."""

from itertools import islice
from typing import NamedTuple

from cronlock.errors import CronlockError
from cronlock.records.pools import (
    LONGEST_QUEUE,
    PoolState,
    needs_confirming,
    pool_keys,
    queue_update,
    read_pool,
)
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.slots.candidates import FirstTry, RecordedSlot
from cronlock.slots.decide.pools import QueueChange, queue_changes
from cronlock.slots.decisions import Decision, Hold, Start, Wait, line_for
from cronlock.slots.events import Event, held_back
from cronlock.slots.local import Local
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import WaitsFor
from cronlock.tick.connections import Connections
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Checklist

_MOST_REMEMBERED = 200


class Committed(NamedTuple):
    # Whether the slot records have taken the new states.
    has_states: bool
    # The pools in which a place may be free, or somebody else's, by now.
    changed_pools: list[str]


class Holds:
    def __init__(self, connections: Connections, listener: Listener) -> None:
        self._connections = connections
        self._listener = listener
        # For each pool, the ids of the jobs that this runner has seen wait for it, the longest wait first.
        self._waiting: dict[str, dict[str, None]] = {}
        # By job and slot, the reason that was last reported.
        self._reported: dict[str, dict[int, str | None]] = {}

    def commit(
        self, decisions: list[Decision], checklist: Checklist, snapshot: Snapshot, local: Local
    ) -> Committed:
        """Writes each `Wait` and `Skip` into the slot records, the pools' queues, history and the output."""
        holds = [decision for decision in decisions if not isinstance(decision, Start)]
        # A request that is held back just waits, and `status` says why.
        lines = [(hold, line_for(hold)) for hold in holds if not hold.candidate.request]
        committed = Committed(has_states=False, changed_pools=[])
        try:
            self._connections.records.apply([*_new_states(lines, snapshot), *_slots_given_up(holds)])
            committed = Committed(has_states=True, changed_pools=[])
            committed = Committed(True, self._update_queues(decisions, checklist, snapshot, local))
        except CronlockError as error:
            self._listener.warn(None, f"cannot note which slots wait: {error}", error.status)
        for hold, run in lines:
            self._report(hold, run, snapshot)
        return committed

    # History and the output

    def _report(self, hold: Hold, run: Run, snapshot: Snapshot) -> None:
        candidate = hold.candidate
        if hold.outcome == Outcome.BACKEND_ERROR and snapshot.error:
            self._listener.warn(None, str(snapshot.error), snapshot.error.status)
        if not self._is_news(hold):
            return
        is_in_history = hold.state and candidate.is_owed and not _changes_state(hold, snapshot)
        if not is_in_history:
            # A plain job's state goes into its record in the background, together with its line.
            state = None if isinstance(candidate, RecordedSlot) else hold.state
            self._connections.record(candidate, run, state)
        self._listener.finished(run)

    def _is_news(self, hold: Hold) -> bool:
        """A slot that stays owed is decided again and again, and is reported only when its reason changes."""
        candidate = hold.candidate
        if hold.is_quiet:
            return False
        is_still_paused = hold.outcome == Outcome.SKIPPED_PAUSED and candidate.is_owed
        if not isinstance(hold, Wait) and not is_still_paused:
            return True
        if candidate.caller_waits and isinstance(hold, Wait) and hold.waits_for != WaitsFor.NEEDS:
            return False  # The command that waits says so itself.
        reported = self._reported.setdefault(candidate.job.name, {})
        is_new = reported.get(candidate.slot) != hold.reason
        reported[candidate.slot] = hold.reason
        if len(reported) > _MOST_REMEMBERED:
            del reported[min(reported)]
        return is_new

    # The pools' queues

    def has_waiters(self, pool: str) -> bool:
        return bool(self._waiting.get(pool))

    def next_in(self, pool: str) -> list[str]:
        """The ids of the jobs that a free place is for, and of some that may now join the queue."""
        schedule = self._connections.schedule
        if pool not in schedule.pools:  # The file has changed meanwhile.
            return []
        state = read_pool(self._connections.backend, pool, schedule.pools[pool])
        queued = [waiter.job for waiter in state.queue]
        room = _room_in_queue(state)
        longest_waiting = list(islice(self._waiting.get(pool, ()), room + len(queued)))
        outside = [job_id for job_id in longest_waiting if job_id not in queued]
        return [*queued[: len(state.free)], *outside[:room]]

    def _update_queues(
        self, decisions: list[Decision], checklist: Checklist, snapshot: Snapshot, local: Local
    ) -> list[str]:
        """Returns the pools that need another check."""
        backend = self._connections.backend
        jobs = [*checklist.jobs, *(candidate.job for candidate in checklist.candidates)]
        updates = []
        changed_pools = []
        for change in queue_changes(decisions, jobs, snapshot, local):
            state = snapshot.pools[change.pool]
            is_joined = _is_joined(change, state)
            if is_joined or change.leaving or _is_stale(change, state):
                queue, *_ = pool_keys(backend, change.pool, snapshot.schedule.pools[change.pool])
                updates.append(queue_update(queue, change.waiting, change.leaving))
            has_fewer_waiters = self._remember_waiters(change, jobs) or change.leaving
            has_place_left = _places_given(decisions, change.pool) < len(state.free)
            if is_joined or (has_fewer_waiters and has_place_left):
                changed_pools.append(change.pool)
        backend.update(*updates)
        return changed_pools

    def _remember_waiters(self, change: QueueChange, decided: list[Job]) -> bool:
        """Returns whether any of the decided jobs had waited, and no longer does."""
        known = self._waiting.setdefault(change.pool, {})
        no_longer = {job.id for job in decided if job.id in known and job.id not in change.waiting}
        for job_id in no_longer:
            known.pop(job_id, None)
        for job_id, waiter in change.waiting.items():
            if not waiter.is_patient:
                known[job_id] = None
        return bool(no_longer)


def _new_states(lines: list[tuple[Hold, Run]], snapshot: Snapshot) -> list[Event]:
    events: list[Event] = []
    for hold, run in lines:
        if _changes_state(hold, snapshot):
            record = snapshot.tracked[hold.candidate.job.id].record
            events.append(held_back(hold.candidate, run, hold.state, record.id))
    return events


def _changes_state(hold: Hold, snapshot: Snapshot) -> bool:
    tracked = snapshot.tracked.get(hold.candidate.job.id)
    if not hold.state or not tracked or not isinstance(hold.candidate, FirstTry):
        return False
    old = tracked.record.states.at(hold.candidate.slot)
    return old is None or old != hold.state.replacing(old)


def _slots_given_up(holds: list[Hold]) -> list[Event]:
    """A retry cannot go on with a slot whose needs have failed."""
    blocked = [hold for hold in holds if hold.candidate.request and hold.outcome == Outcome.SKIPPED_NEEDS]
    return [held_back(hold.candidate, line_for(hold), None) for hold in blocked]


def _room_in_queue(state: PoolState) -> int:
    """It is filled up only once it is half empty, so that many jobs join with one write."""
    if len(state.queue) > max(LONGEST_QUEUE // 2, len(state.free)):
        return 0
    return LONGEST_QUEUE - len(state.queue) + len(state.free)


def _is_joined(change: QueueChange, state: PoolState) -> bool:
    queued = {waiter.job for waiter in state.queue}
    has_room = len(queued) - len(change.leaving) < LONGEST_QUEUE
    return has_room and not queued.issuperset(change.waiting)


def _is_stale(change: QueueChange, state: PoolState) -> bool:
    """Whether a waiter's entry is about to run out, or names another slot by now."""
    for entry in state.queue:
        waiter = change.waiting.get(entry.job)
        if waiter and (needs_confirming(entry) or entry.slot != waiter.slot):
            return True
    return False


def _places_given(decisions: list[Decision], pool: str) -> int:
    return len([each for each in decisions if isinstance(each, Start) and each.candidate.job.pool == pool])
