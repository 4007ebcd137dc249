"""From one snapshot to a decision for each slot. `run`, `work`, `exec`, `backfill` and the views use it."""

from collections.abc import Iterator, Sequence

from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.slots.candidates import Candidate, DueSlot, Rerun
from cronlock.slots.decide.pools import share_places
from cronlock.slots.decide.reasons import REASONS
from cronlock.slots.decisions import Decision, Skip, Start, outcome_of, recorded_wait
from cronlock.slots.local import Local
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import WaitsFor
from cronlock.slots.tracked import TrackedJob

EARLIER_SLOTS_FIRST = "earlier slots of this job come first"


def decide(
    candidates: Sequence[Candidate], jobs: Sequence[Job], snapshot: Snapshot, local: Local
) -> list[Decision]:
    """Decides the candidates, and what is owed to or asked of the jobs, in the order of the file."""
    decisions = []
    due_by_job: dict[str, dict[int, Candidate]] = {job.id: {} for job in jobs}
    for candidate in candidates:
        if isinstance(candidate, DueSlot):
            # Its job may be owed earlier slots, so it is decided together with those.
            due_by_job.setdefault(candidate.job.id, {})[candidate.slot] = candidate
        else:
            decisions.append(decide_one(candidate, snapshot, local))
    for job_id, due in due_by_job.items():
        decisions += _decide_job(snapshot.tracked.get(job_id), due, snapshot, local)
    decisions.sort(key=lambda decision: (decision.candidate.job.position, decision.candidate.slot))
    # Last, so that a slot takes no place while it waits for anything else.
    return share_places(decisions, [*jobs, *(candidate.job for candidate in candidates)], snapshot, local)


def decide_one(candidate: Candidate, snapshot: Snapshot, local: Local) -> Decision:
    """The first reason that holds it back, if there is one."""
    for reason in REASONS:
        if hold := reason(candidate, snapshot, local):
            return hold
    return Start(candidate)


def holds_later_slots_up(decision: Decision) -> bool:
    job = decision.candidate.job
    if job.catch_up_all:
        return outcome_of(decision) != Outcome.SKIPPED_NEEDS
    return bool(job.without_overlapping) and isinstance(decision, Start)


def _decide_job(
    tracked: TrackedJob | None, due: dict[int, Candidate], snapshot: Snapshot, local: Local
) -> list[Decision]:
    if tracked is None:  # The backend did not answer.
        return [decide_one(candidate, snapshot, local) for candidate in due.values()]
    decisions = list(_decide_oldest_first(tracked, due, snapshot, local))
    if not any(map(_needs_the_lease_first, decisions)):
        decisions += _decide_requests(tracked, snapshot, local)
    return decisions


def _decide_oldest_first(
    tracked: TrackedJob, due: dict[int, Candidate], snapshot: Snapshot, local: Local
) -> Iterator[Decision]:
    """The slots that are owed, and then those of this minute."""
    undecided = dict(due)
    is_held_up = False
    for owed in tracked.owed(local.now, after=local.left_through.get(tracked.name, 0)):
        # This minute's slot is owed too. It goes as due, unless it is a rerun or a retry wants it.
        candidate = undecided.pop(owed.slot, owed)
        if isinstance(owed, Rerun) or owed.request_id:
            candidate = owed
        decision = decide_one(candidate, snapshot, local)
        if due and candidate.is_owed:
            decision = _quiet_if_paused(decision)
        yield decision
        is_held_up = holds_later_slots_up(decision)
        if is_held_up:
            break
    for candidate in undecided.values():
        decision = decide_one(candidate, snapshot, local)
        if is_held_up and isinstance(decision, Start):
            decision = recorded_wait(WaitsFor.EARLIER_SLOTS, candidate, EARLIER_SLOTS_FIRST)
        yield decision


def _quiet_if_paused(decision: Decision) -> Decision:
    """One line for each paused job is enough, and this minute's slot has it."""
    if isinstance(decision, Skip) and decision.outcome == Outcome.SKIPPED_PAUSED:
        return decision._replace(is_quiet=True)
    return decision


def _needs_the_lease_first(decision: Decision) -> bool:
    """Whether a slot of the schedule is about to take the lease, which a request must then leave to it."""
    candidate = decision.candidate
    return isinstance(decision, Start) and candidate.is_on_time and bool(candidate.job.without_overlapping)


def _decide_requests(tracked: TrackedJob, snapshot: Snapshot, local: Local) -> Iterator[Decision]:
    for request in local.requests.get(tracked.name, ()):
        from cronlock.slots.request_rules import next_candidate  # Most ticks meet no request.

        if candidate := next_candidate(tracked, request):
            yield decide_one(candidate, snapshot, local)
