"""From one reading to a list of slots, each to be started or with the reason why not.

`run`, `work`, `exec`, `backfill`, `status` and `why` all use it.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cronlock.records.pools import Waiter
from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.slots.reading import Reading
from cronlock.slots.reasons import REASONS, Decision, waiting
from cronlock.slots.requests import next_due
from cronlock.slots.rules import Due
from cronlock.slots.states import USED_UP


class QueueChange(NamedTuple):
    pool: str
    # By the jobs' ids.
    waiting: dict[str, Waiter]
    leaving: set[str]


def decide(dues: Sequence[Due], jobs: Sequence[Job], reading: Reading) -> list[Decision]:
    """Decides the slots that are due now, and any that are owed to their jobs or to `jobs`."""
    decisions = []
    present: dict[str, dict[int, Due]] = {job.name: {} for job in jobs}
    for due in dues:
        if due.rules.begins_if == "unused":
            present.setdefault(due.job.name, {})[due.slot] = due
        else:
            decisions.append(decide_one(due, reading))
    for name, own in present.items():
        decisions += (scheduled := list(_decide_in_order(name, own, reading)))
        decisions += _decide_requests(name, scheduled, reading)
    decisions.sort(key=lambda decision: (decision.due.job.position, decision.due.slot))
    return _share_places(decisions, [*jobs, *(due.job for due in dues)], reading)


def decide_one(due: Due, reading: Reading) -> Decision:
    return next(filter(None, (reason(due, reading) for reason in REASONS)), Decision(due))


def _decide_in_order(name: str, present: dict[int, Due], reading: Reading) -> Iterator[Decision]:
    account, has_present, is_held_up = reading.accounts.get(name), bool(present), False
    for owed in account.owed(reading.now, reading.left_through.get(name, 0)) if account else ():
        due = present.pop(owed.slot, owed)
        decision = decide_one(owed if owed.rules.begins_if == "died" or owed.for_retry else due, reading)
        # One line for each paused job is enough.
        is_repeated = (
            decision.outcome == Outcome.SKIPPED_PAUSED and has_present and decision.due.rules.is_owed
        )
        yield decision._replace(is_quiet=True) if is_repeated else decision
        if is_held_up := holds_later_slots_up(decision):
            break
    for due in present.values():
        decision = decide_one(due, reading)
        is_behind = is_held_up and not decision.outcome
        yield waiting(due, "earlier slots", "earlier slots of this job come first") if is_behind else decision


def _decide_requests(name: str, scheduled: list[Decision], reading: Reading) -> Iterator[Decision]:
    account = reading.accounts.get(name)
    goes_first = any(
        not each.outcome and each.due.rules.trigger == "schedule" and each.due.job.without_overlapping
        for each in scheduled
    )
    for request in reading.requests.get(name, ()) if not goes_first else ():
        if account and (due := next_due(account, request)):
            yield decide_one(due, reading)


def holds_later_slots_up(decision: Decision) -> bool:
    job = decision.due.job
    if job.catch_up_all:
        return decision.outcome != Outcome.SKIPPED_NEEDS
    return bool(job.without_overlapping) and not decision.outcome


def _share_places(decisions: list[Decision], jobs: Collection[Job], reading: Reading) -> list[Decision]:
    """It comes after every other reason, so that a slot takes no place while it waits for anything else."""
    shared = list(decisions)
    for name, state in reading.pools.items():
        wanting = [
            (each.due, n)
            for n, each in enumerate(decisions)
            if each.due.job.pool == name and not each.outcome
        ]
        # The longest wait first, and the schedule before what people have asked for.
        wanting.sort(key=lambda pair: pair[0].slot)
        leaving = _leaving(name, decisions, jobs, reading)
        gives_way = {each.job: each.gives_way for each in state.queue if each.job not in leaving}
        for due, _ in wanting:
            gives_way[due.job.id] = due.rules.is_by_hand and gives_way.get(due.job.id, True)
        places = dict(zip(sorted(gives_way, key=gives_way.__getitem__), state.free, strict=False))
        for due, number in sorted(wanting, key=lambda pair: pair[0].rules.is_by_hand):
            reason = f"the pool {name} has no free place"
            if due.job.id in places:
                shared[number] = Decision(due, place=places.pop(due.job.id))
            elif due.rules.waits_for_pool:
                shared[number] = waiting(due, "pool", reason)
            else:
                shared[number] = Decision(due, Outcome.SKIPPED_RUNNING, reason)
    return shared


def queue_changes(
    decisions: list[Decision], jobs: Collection[Job], reading: Reading
) -> Iterator[QueueChange]:
    for name in reading.pools:
        dues = [each.due for each in decisions if each.due.job.pool == name and each.waits_for == "pool"]
        now, waiters = int(reading.real_time), dict[str, Waiter]()
        for due in sorted(dues, key=lambda due: (due.rules.is_by_hand, due.slot)):
            waiters.setdefault(
                due.job.id, Waiter(due.job.id, due.slot, now, due.rules.caller_waits, due.rules.is_by_hand)
            )
        yield QueueChange(name, waiters, _leaving(name, decisions, jobs, reading))


def _leaving(pool: str, decisions: list[Decision], jobs: Collection[Job], reading: Reading) -> set[str]:
    """Those that no longer want a place. Only who has looked at a waiter, and could run it, can tell."""
    wanting = {
        each.due.job.id
        for each in decisions
        if not each.outcome or each.waits_for == "pool" or _may_be_given_back(each, reading)
    }
    by_caller = {
        each.due.job.id
        for each in decisions
        if each.due.rules.caller_waits or not each.due.rules.waits_for_pool
    }
    by_tick = {job.id for job in jobs if reading.left_through.get(job.name, 0) <= reading.now} - by_caller
    by_tick -= {each.due.job.id for each in decisions if each.is_about_this_server}
    queue = reading.pools[pool].queue
    return {each.job for each in queue if each.job in (by_caller if each.is_patient else by_tick)} - wanting


def _may_be_given_back(decision: Decision, reading: Reading) -> bool:
    """Another server has claimed the slot and not begun it. If that one gets no place, the slot waits on."""
    due = decision.due
    if decision.outcome != Outcome.SKIPPED_OTHER_SERVER or not due.rules.begins_if:
        return False
    return not reading.accounts[due.job.name].record.has_fate(due.slot, USED_UP)
