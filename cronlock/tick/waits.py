"""Writes down what was decided about slots that did not start, so that any server's later tick knows."""

from collections.abc import Collection
from functools import partial

from cronlock.backend.client import Backend
from cronlock.records.pools import needs_confirming, pool_keys, queue_update
from cronlock.records.ranges import stretch_of
from cronlock.records.run import Outcome
from cronlock.records.seen_here import SeenHere
from cronlock.records.slots import SlotRecord, change_records
from cronlock.schedule.job import Job
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.places import queue_changes


def note_waits(backend: Backend, seen: SeenHere, decisions: list[Decision], situation: Situation) -> None:
    by_job: dict[str, list[Decision]] = {}
    for decision in decisions:
        record = situation.facts.records.get(decision.due.job.name)
        if record and any(_changes_to(record, decision)):
            by_job.setdefault(decision.due.job.name, []).append(decision)
    change_records(
        backend,
        seen,
        {job: partial(_note, own, situation.facts.records[job].id) for job, own in by_job.items()},
    )


def update_queues(
    backend: Backend, decisions: list[Decision], jobs: Collection[Job], situation: Situation
) -> list[str]:
    """Returns the pools that need another look: a place may be free, or somebody else's, by now."""
    updates, changed = [], []
    for pool, waiting, leaving in queue_changes(decisions, jobs, situation):
        state = situation.facts.pools[pool]
        queue = {waiter.job: waiter for waiter in state.queue}
        is_joined = not waiting.keys() <= queue.keys()
        if (
            leaving
            or is_joined
            or any(
                needs_confirming(queue[job]) or queue[job].slot != each.slot for job, each in waiting.items()
            )
        ):
            key = pool_keys(backend, pool, situation.schedule.pools[pool])[0]
            updates.append(queue_update(key, waiting, leaving))
        given = sum(each.place is not None and each.due.job.pool == pool for each in decisions)
        if (is_joined and len(queue) < 500) or (leaving and given < len(state.free)):
            changed.append(pool)
    backend.update(*updates)
    return changed


def _changes_to(record: SlotRecord, decision: Decision) -> tuple[bool, bool]:
    """Whether the record must learn that the slot waits, and that it was held back on purpose."""
    due = decision.due
    if not due.is_kept or due.trigger in ("rerun", "backfill") or due.slot in record.taken:
        return False, False
    # With `slots: all` every slot is owed anyway, and there may be too many to list.
    is_in_a_row = due.job.catch_up_all and (
        decision.waits_for != "needs" or decision.outcome != Outcome.WAITING
    )
    waits = bool(decision.waits_for) and not is_in_a_row
    is_news = not decision.is_quiet or decision.outcome == Outcome.SKIPPED_NEEDS
    is_held = (
        decision.outcome in (Outcome.SKIPPED_PAUSED, Outcome.SKIPPED_NEEDS)
        and not decision.is_about_this_server
    )
    return waits and is_news and record.waiting.get(
        due.slot
    ) != decision.reason, is_held and due.slot not in record.held


def _note(decisions: list[Decision], record_id: str, record: SlotRecord) -> None:
    if record.id != record_id:
        return  # The record was forgotten meanwhile, and with it whether these slots have run since.
    for decision in decisions:
        due, (waits, is_held) = decision.due, _changes_to(record, decision)
        if waits:
            record.waiting[due.slot] = decision.reason or ""
        if is_held:
            record.held.add(stretch_of(due.job.timing, due.slot))
