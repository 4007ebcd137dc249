"""From the schedule, the time and what the store said, to a list of slots with their reasons. Pure.

`run`, `work`, `exec`, `backfill`, `status` and `why` all use it.
"""

from collections.abc import Iterator, Sequence

from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.owed import owed_slots
from cronlock.tick.places import share_places
from cronlock.tick.plan import Due
from cronlock.tick.reasons import REASONS, needs_unmet


def decide(dues: Sequence[Due], jobs: Sequence[Job], situation: Situation) -> list[Decision]:
    """Decides the slots that are due now, and any that are owed to their jobs or to `jobs`."""
    decisions = []
    kept: dict[str, tuple[Job, dict[int, Due]]] = {job.name: (job, {}) for job in jobs}
    for due in dues:
        if due.is_kept and due.trigger == "schedule":
            kept.setdefault(due.job.name, (due.job, {}))[1][due.slot] = due
        else:
            decisions.append(decide_one(due, situation))
    for job, present in kept.values():
        decisions += _decide_in_order(job, present, situation)
    decisions.sort(key=lambda decision: (decision.due.job.position, decision.due.slot))
    return share_places(decisions, [*jobs, *(due.job for due in dues)], situation)


def decide_one(due: Due, situation: Situation) -> Decision:
    return next(filter(None, (reason(due, situation) for reason in REASONS)), Decision(due))


def _decide_in_order(job: Job, present: dict[int, Due], situation: Situation) -> Iterator[Decision]:
    has_present, is_blocked = bool(present), False
    for owed in _owed(job, situation):
        due = present.pop(owed.slot, owed)
        decision = decide_one(owed if owed.trigger == "rerun" else due, situation)
        # One line for each paused job is enough.
        is_repeated = decision.outcome == Outcome.SKIPPED_PAUSED and has_present and decision.due.is_owed
        yield decision._replace(is_quiet=True) if is_repeated else decision
        if is_blocked := _holds_later_slots_up(decision):
            break
    for due in present.values():
        decision = decide_one(due, situation)
        if is_blocked and not decision.outcome:
            reason = "earlier slots of this job come first"
            decision = Decision(due, Outcome.WAITING, reason, waits_for="earlier slots")
        yield decision


def _owed(job: Job, situation: Situation) -> Iterator[Due]:
    if record := situation.facts.records.get(job.name):
        for due in owed_slots(job, record, situation.now, situation.passed.get(job.name, 0)):
            # Without catch_up, a slot for which no server ticked is owed only if it would have had to wait.
            is_unseen = job.has_own_timing and due.trigger == "schedule" and due.slot not in record.waiting
            if job.catch_up or not is_unseen or needs_unmet(due, situation):
                yield due


def _holds_later_slots_up(decision: Decision) -> bool:
    job = decision.due.job
    if job.catch_up_all:
        return decision.outcome != Outcome.SKIPPED_NEEDS
    return bool(job.without_overlapping) and not decision.outcome
