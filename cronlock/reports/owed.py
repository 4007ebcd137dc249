"""The slots that are still owed, with the reasons that a tick would give."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.run import Outcome, Run
from cronlock.records.slots import SlotRecord
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import iso
from cronlock.tick.decide import decide
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.facts import FactFinder
from cronlock.tick.owed import owed_slots, window_end
from cronlock.tick.plan import Due, tick_of

MOST_OF_A_JOB = 100


class OwedSlot(NamedTuple):
    job: str
    slot: int
    reason: str
    until: float
    # waiting, skipped_needs or skipped_paused
    outcome: str = Outcome.WAITING

    def public(self) -> dict[str, object]:
        return {"job": self.job, "slot": iso(self.slot), "reason": self.reason, "until": iso(self.until)}


class Owed(NamedTuple):
    # Of each job, the oldest ones.
    slots: list[OwedSlot]
    # For each job that is owed any, how many.
    counts: dict[str, int]
    # Their windows have closed, and no tick has recorded that yet.
    missed: list[Run]
    records: dict[str, SlotRecord]


def read_owed(backend: Backend, schedule: Schedule, jobs: Iterable[Job | None], now: float) -> Owed:
    kept = [job for job in jobs if job and job.keeps_slots]
    facts = FactFinder(backend, None).look(schedule, [], kept, tick_of(now), now)
    by_job: dict[str, list[OwedSlot]] = {}
    for decision in decide([], kept, Situation(schedule, facts, now, None)):
        job, record = decision.due.job, facts.records[decision.due.job.name]
        # Until a tick has stored a job's starting point, this minute only stands in for it.
        is_new = not record.revision and decision.due.slot >= tick_of(now)
        if decision.outcome != Outcome.SKIPPED_OTHER_SERVER and not is_new:
            reason = decision.reason or _why_free(decision, record)
            by_job.setdefault(job.name, []).append(_owed(decision.due, reason, decision.outcome))
    counts = {name: len(own) for name, own in by_job.items()}
    for job in (job for job in kept if job.catch_up_all and job.name in by_job):
        own = by_job[job.name]
        behind = owed_slots(job, facts.records[job.name], now, after=own[-1].slot)
        own += [_owed(due, "earlier slots of this job come first") for due in islice(behind, MOST_OF_A_JOB)]
        counts[job.name] = len(own) + sum(1 for _ in behind)
    slots = [slot for own in by_job.values() for slot in own[:MOST_OF_A_JOB]]
    return Owed(slots, counts, facts.missed, facts.records)


def _owed(due: Due, reason: str, outcome: str | None = None) -> OwedSlot:
    until = window_end(due.job, due.slot, outlives_newer=due.trigger == "rerun" or bool(due.job.needs))
    return OwedSlot(due.job.name, due.slot, reason, until, outcome or Outcome.WAITING)


def _why_free(decision: Decision, record: SlotRecord) -> str:
    slot = decision.due.slot
    if decision.due.trigger == "rerun":
        return f"its run on {record.begun[slot].server} died, and the next tick starts it again"
    if slot in record.refused:
        return "its 'when' or 'unless' has said no so far"
    return "no server has begun it, and the next tick will"
