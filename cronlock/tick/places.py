"""Gives the free places of each pool to the slots that have waited longest. Pure."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from cronlock.records.pools import Waiter
from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.tick.decision import Decision, Situation


class QueueChange(NamedTuple):
    pool: str
    waiting: dict[str, Waiter]
    leaving: set[str]


def share_places(decisions: list[Decision], jobs: Collection[Job], situation: Situation) -> list[Decision]:
    """It comes after every other reason, so that a slot takes no place while it waits for anything else."""
    shared = list(decisions)
    for name, state in situation.facts.pools.items():
        wanting = {
            n: each for n, each in enumerate(decisions) if each.due.job.pool == name and not each.outcome
        }
        leaving = _leaving(name, decisions, jobs, situation)
        ahead = [waiter.job for waiter in state.queue if waiter.job not in leaving]
        in_order = dict.fromkeys([*ahead, *(each.due.job.name for each in wanting.values())])
        places = dict(zip(in_order, state.free, strict=False))
        for number, decision in wanting.items():
            due = decision.due
            if due.job.name in places:
                shared[number] = decision._replace(place=places.pop(due.job.name))
            else:
                outcome = Outcome.WAITING if due.is_kept or due.is_patient else Outcome.SKIPPED_RUNNING
                shared[number] = Decision(
                    due, outcome, f"the pool {name} has no free place", waits_for="pool"
                )
    return shared


def queue_changes(
    decisions: list[Decision], jobs: Collection[Job], situation: Situation
) -> Iterator[QueueChange]:
    for name in situation.facts.pools:
        dues = (each.due for each in decisions if each.due.job.pool == name and _waits_for_pool(each))
        now = int(situation.facts.real_time)
        waiting = {due.job.name: Waiter(due.job.name, due.slot, now, due.is_patient) for due in dues}
        yield QueueChange(name, waiting, _leaving(name, decisions, jobs, situation))


def _leaving(pool: str, decisions: list[Decision], jobs: Collection[Job], situation: Situation) -> set[str]:
    """Those that no longer want a place. Only who has looked at a waiter, and could run it, can tell."""
    wanting = {
        each.due.job.name
        for each in decisions
        if not each.outcome or _waits_for_pool(each) or _may_be_given_back(each, situation)
    }
    by_tick = {job.name for job in jobs} - {
        each.due.job.name for each in decisions if each.is_about_this_server
    }
    by_caller = {
        each.due.job.name for each in decisions if each.due.trigger == "backfill" or not each.due.is_kept
    }
    queue = situation.facts.pools[pool].queue
    return {each.job for each in queue if each.job in (by_caller if each.is_patient else by_tick)} - wanting


def _may_be_given_back(decision: Decision, situation: Situation) -> bool:
    """Another server has claimed the slot and not begun it. If that one gets no place, the slot waits on."""
    due = decision.due
    if decision.outcome != Outcome.SKIPPED_OTHER_SERVER or not due.is_kept:
        return False
    return due.slot not in situation.facts.records[due.job.name].taken


def _waits_for_pool(decision: Decision) -> bool:
    return decision.waits_for == "pool" and decision.outcome == Outcome.WAITING
