"""Gives the free places of each pool to the slots that have waited longest. Pure."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from cronlock.records.pools import Waiter
from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.tick.decision import Decision, Situation


class QueueChange(NamedTuple):
    pool: str
    # Each job that waits for a place, with its slot.
    waiting: dict[str, int]
    leaving: set[Waiter]


def share_places(decisions: list[Decision], jobs: Collection[Job], situation: Situation) -> list[Decision]:
    """It comes after every other reason, so that a slot takes no place while it waits for anything else."""
    shared = list(decisions)
    for name, state in situation.facts.pools.items():
        wanting = {
            n: each for n, each in enumerate(decisions) if each.due.job.pool == name and not each.outcome
        }
        leaving = _leaving(name, decisions, jobs, situation)
        ahead = [waiter.job for waiter in state.queue if waiter not in leaving]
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
        own = (each for each in decisions if each.due.job.pool == name and each.outcome == Outcome.WAITING)
        waiting = {each.due.job.name: each.due.slot for each in own if each.waits_for == "pool"}
        yield QueueChange(name, waiting, _leaving(name, decisions, jobs, situation))


def _leaving(
    pool: str, decisions: list[Decision], jobs: Collection[Job], situation: Situation
) -> set[Waiter]:
    """Those of `jobs` that no longer want a place, or have had their turn and are back with another slot."""
    decided = {job.name for job in jobs} - {
        each.due.job.name for each in decisions if each.is_about_this_server
    }
    wanting = {
        each.due.job.name: each.due.slot
        for each in decisions
        if not each.outcome or (each.waits_for == "pool" and each.outcome == Outcome.WAITING)
    }

    def leaves(waiter: Waiter) -> bool:
        if waiter.job not in wanting:
            return waiter.job in decided
        record = situation.facts.records.get(waiter.job)
        return wanting[waiter.job] != waiter.slot and bool(record and waiter.slot in record.taken)

    return set(filter(leaves, situation.facts.pools[pool].queue))
