"""Writes down and reports the slots that did not start, so that any server's later tick knows."""

import time
from contextlib import suppress
from itertools import islice

from cronlock.errors import CronlockError
from cronlock.machine import server_name
from cronlock.records.holder import Holder
from cronlock.records.leases import lease_key_here
from cronlock.records.orders import order_stop
from cronlock.records.pools import LONGEST_QUEUE, needs_confirming, pool_keys, queue_update, read_pool
from cronlock.records.run import Outcome
from cronlock.running.shutdown import Shutdown
from cronlock.slots.decide import queue_changes
from cronlock.slots.reading import Reading
from cronlock.slots.reasons import Decision
from cronlock.slots.results import note_for
from cronlock.text import iso
from cronlock.tick.connections import Connections
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Group

_POLL_EVERY = 0.5
_MOST_REMEMBERED = 200


class Waits:
    def __init__(self, connections: Connections, listener: Listener) -> None:
        self._connections = connections
        self._listener = listener
        # For each pool, the ids of the jobs that this runner has seen wait for it, the longest wait first.
        self._waiting: dict[str, dict[str, None]] = {}
        # Whether the last note was refused. To look again at once would then find the same, for ever.
        self.could_not_note = False
        self._reported: dict[str, dict[int, str | None]] = {}

    def note(self, decisions: list[Decision], group: Group, reading: Reading) -> list[str]:
        """Returns the pools that need another look: a place may be free, or somebody else's, by now."""
        connections, pools = self._connections, list[str]()
        runs = [
            (each, each.as_run(), _changes_record(each, reading))
            for each in decisions
            if each.outcome and not each.due.request
        ]
        notes = [
            note_for(each.due, run, each.state, reading.accounts[run.job].record.id)
            for each, run, changes_record in runs
            if changes_record and each.due.rules.begins_if
        ]
        # A retry cannot go on with a slot whose needs have failed. Any other request that is held back waits.
        notes += [
            note_for(each.due, each.as_run(), None)
            for each in decisions
            if each.due.request and each.outcome == Outcome.SKIPPED_NEEDS
        ]
        try:
            self.could_not_note = True
            connections.accounts.apply(notes)
            self.could_not_note = False
            pools = self._update_queues(decisions, group, reading)
        except CronlockError as error:
            self._listener.warn(None, f"cannot note which slots wait: {error}", error.status)
        for decision, run, changes_record in runs:
            due = decision.due
            if decision.outcome == Outcome.BACKEND_ERROR and reading.error:
                self._listener.warn(None, str(reading.error), reading.error.status)
            if self._is_news(decision):
                if changes_record or not (decision.state and due.rules.is_owed):
                    connections.record(due, run, None if due.rules.begins_if else decision.state)
                self._listener.finished(run)
        return pools

    def leave_out(self, under_way: list[Decision], reading: Reading) -> None:
        """A place that one of this runner's threads is about to take is not free."""
        for each in under_way:
            job, state = each.due.job, reading.pools.get(each.due.job.pool or "")
            if state and each.place is not None and each.place < len(state.places):
                state.places[each.place] = state.places[each.place] or Holder(job=job.id)
                state.queue[:] = (waiter for waiter in state.queue if waiter[:2] != (job.id, each.due.slot))

    def has_waiters(self, pool: str) -> bool:
        return bool(self._waiting.get(pool))

    def next_in(self, pool: str) -> list[str]:
        """The ids of the jobs whose turn it is, and of some that may now join the queue."""
        schedule = self._connections.schedule
        if pool not in schedule.pools:  # The file has changed meanwhile.
            return []
        state = read_pool(self._connections.backend, pool, schedule.pools[pool])
        queued = [waiter.job for waiter in state.queue]
        room = (
            LONGEST_QUEUE - len(queued) + len(state.free)
            if len(queued) <= max(LONGEST_QUEUE // 2, len(state.free))
            else 0
        )
        others = (
            job for job in list(islice(self._waiting.get(pool, ()), room + len(queued))) if job not in queued
        )
        return [*queued[: len(state.free)], *islice(others, room)]

    def _update_queues(self, decisions: list[Decision], group: Group, reading: Reading) -> list[str]:
        backend, updates, changed = self._connections.backend, [], []
        jobs = [*group.jobs, *(due.job for due in group.dues)]
        for pool, waiting, leaving in queue_changes(decisions, jobs, reading):
            state, known = reading.pools[pool], self._waiting.setdefault(pool, {})
            queue = {waiter.job: waiter for waiter in state.queue}
            is_joined = not waiting.keys() <= queue.keys() and len(queue) - len(leaving) < LONGEST_QUEUE
            is_stale = any(
                needs_confirming(each) or each.slot != waiting[job].slot
                for job, each in queue.items()
                if job in waiting
            )
            if leaving or is_joined or is_stale:
                updates.append(
                    queue_update(pool_keys(backend, pool, reading.schedule.pools[pool])[0], waiting, leaving)
                )
            no_longer = [job.id for job in jobs if job.id not in waiting and known.pop(job.id, False) is None]
            known.update(dict.fromkeys(job for job, each in waiting.items() if not each.is_patient))
            given = sum(each.place is not None and each.due.job.pool == pool for each in decisions)
            if is_joined or ((leaving or no_longer) and given < len(state.free)):
                changed.append(pool)
        backend.update(*updates)
        return changed

    def _is_news(self, decision: Decision) -> bool:
        due = decision.due
        is_still_paused = decision.outcome == Outcome.SKIPPED_PAUSED and due.rules.is_owed
        if decision.is_quiet or not (decision.outcome == Outcome.WAITING or is_still_paused):
            return not decision.is_quiet
        if due.rules.caller_waits and decision.waits_for != "needs":
            return False
        reported = self._reported.setdefault(due.job.name, {})
        is_new, reported[due.slot] = reported.get(due.slot) != decision.reason, decision.reason
        if len(reported) > _MOST_REMEMBERED:
            del reported[min(reported)]
        return is_new


def _changes_record(decision: Decision, reading: Reading) -> bool:
    due, account = decision.due, reading.accounts.get(decision.due.job.name)
    if not decision.state or not account or due.rules.begins_if not in ("unused", "open"):
        return False
    old = account.record.states.of(due.slot)
    return old is None or old != decision.state.after(old)


def replace_copy(connections: Connections, decision: Decision, shutdown: Shutdown) -> bool:
    """Ends the running copy, as `stop` does. False if it did not end in time; the slot then stays owed."""
    backend, (job, slot, *_) = connections.backend, decision.due
    # A dead runner's copy seems to run for a whole lease.
    deadline = time.monotonic() + 1.5 * connections.schedule.lease + job.kill_after
    with suppress(CronlockError):
        order_stop(
            backend, decision.stops or "", f"the slot of {iso(slot)} on {server_name()}, which replaces it"
        )
        while time.monotonic() < deadline and not shutdown.wait(_POLL_EVERY):
            if Holder.decoded(backend.read(lease_key_here(backend, job))[0] or "").run_id != decision.stops:
                return True
    return False
