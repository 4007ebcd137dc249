"""Who gets a pool's free places, and who joins or leaves its queue."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from cronlock.records.holder import Holder
from cronlock.records.pools import PoolState, Waiter
from cronlock.records.run import Outcome
from cronlock.schedule.job import Job
from cronlock.slots.candidates import Candidate, RecordedSlot
from cronlock.slots.decisions import CheckAgain, Decision, Skip, Start, Wait, recorded_wait
from cronlock.slots.local import Local
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import USED_UP, WaitsFor


class QueueChange(NamedTuple):
    pool: str
    # By the jobs' ids.
    waiting: dict[str, Waiter]
    leaving: set[str]


def with_places_taken(snapshot: Snapshot, under_way: Iterable[Start]) -> Snapshot:
    """A place that one of this runner's threads is about to take is not free, whatever the backend said."""
    if not snapshot.pools:
        return snapshot
    pools = {name: PoolState(list(pool.places), list(pool.queue)) for name, pool in snapshot.pools.items()}
    for candidate, place in under_way:
        job = candidate.job
        pool = pools.get(job.pool or "")
        if pool is None or place is None or place >= len(pool.places):
            continue
        pool.places[place] = pool.places[place] or Holder(job=job.id)
        pool.queue[:] = [each for each in pool.queue if (each.job, each.slot) != (job.id, candidate.slot)]
    return snapshot._replace(pools=pools)


def share_places(
    decisions: list[Decision], jobs: Collection[Job], snapshot: Snapshot, local: Local
) -> list[Decision]:
    """Gives each `Start` in a pool a place, or else holds it back."""
    in_pools: dict[Candidate, Decision] = {}
    starting = [decision.candidate for decision in decisions if isinstance(decision, Start)]
    for name, pool in snapshot.pools.items():
        wanting = [candidate for candidate in starting if candidate.job.pool == name]
        wanting.sort(key=lambda candidate: candidate.slot)
        leaving = _leaving(pool, decisions, jobs, snapshot, local)
        places = dict(zip(_jobs_in_line(pool, leaving, wanting), pool.free, strict=False))
        for candidate in sorted(wanting, key=lambda candidate: candidate.is_by_hand):
            place = places.pop(candidate.job.id, None)
            in_pools[candidate] = _without_place(candidate) if place is None else Start(candidate, place)
    return [in_pools.get(decision.candidate, decision) for decision in decisions]


def _jobs_in_line(pool: PoolState, leaving: set[str], wanting: Sequence[Candidate]) -> list[str]:
    """The longest wait comes first, and the schedule's slots before all that people have asked for."""
    gives_way = {waiter.job: waiter.gives_way for waiter in pool.queue if waiter.job not in leaving}
    for candidate in wanting:
        job_id = candidate.job.id
        gives_way[job_id] = candidate.is_by_hand and gives_way.get(job_id, True)
    return sorted(gives_way, key=lambda job_id: gives_way[job_id])


def _without_place(candidate: Candidate) -> Wait | Skip:
    reason = f"the pool {candidate.job.pool} has no free place"
    if candidate.waits_for_pool:
        return recorded_wait(WaitsFor.POOL, candidate, reason, CheckAgain.POLL_UNDER_WORK)
    return Skip(candidate, Outcome.SKIPPED_RUNNING, reason)


def queue_changes(
    decisions: list[Decision], jobs: Collection[Job], snapshot: Snapshot, local: Local
) -> Iterator[QueueChange]:
    """`jobs` are those that the decisions were made for."""
    without_place = [decision.candidate for decision in decisions if _waits_for_pool(decision)]
    without_place.sort(key=lambda candidate: (candidate.is_by_hand, candidate.slot))
    for name, pool in snapshot.pools.items():
        waiting: dict[str, Waiter] = {}
        for candidate in without_place:
            if candidate.job.pool == name and candidate.job.id not in waiting:
                waiting[candidate.job.id] = _waiter(candidate, snapshot.real_time)
        yield QueueChange(name, waiting, _leaving(pool, decisions, jobs, snapshot, local))


def _waiter(candidate: Candidate, real_time: float) -> Waiter:
    return Waiter(
        candidate.job.id,
        candidate.slot,
        int(real_time),
        is_patient=candidate.caller_waits,
        gives_way=candidate.is_by_hand,
    )


def _leaving(
    pool: PoolState, decisions: list[Decision], jobs: Collection[Job], snapshot: Snapshot, local: Local
) -> set[str]:
    """The jobs in the queue that no longer want a place.

    Only a runner that has checked a waiter, and could run it, can tell. For a waiter that a command such as
    `backfill` has entered, that is the command. For any other it is a tick.
    """
    still_wanting = set()
    checked_by_command = set()
    checked_by_tick = {job.id for job in jobs if local.left_through.get(job.name, 0) <= local.now}
    for decision in decisions:
        candidate = decision.candidate
        if _wants_a_place(decision, snapshot):
            still_wanting.add(candidate.job.id)
        if candidate.caller_waits or not candidate.waits_for_pool:
            checked_by_command.add(candidate.job.id)
        if _is_about_this_server(decision):
            checked_by_tick.discard(candidate.job.id)
    checked_by_tick -= checked_by_command
    leaving = set()
    for waiter in pool.queue:
        checked = checked_by_command if waiter.is_patient else checked_by_tick
        if waiter.job in checked and waiter.job not in still_wanting:
            leaving.add(waiter.job)
    return leaving


def _wants_a_place(decision: Decision, snapshot: Snapshot) -> bool:
    if isinstance(decision, Start) or _waits_for_pool(decision):
        return True
    candidate = decision.candidate
    if decision.outcome == Outcome.SKIPPED_OTHER_SERVER and isinstance(candidate, RecordedSlot):
        # Another server has claimed the slot. If that one gets no place, and so does not begin, it waits on.
        return not snapshot.tracked[candidate.job.id].record.has_status(candidate.slot, USED_UP)
    return False


def _waits_for_pool(decision: Decision) -> bool:
    return isinstance(decision, Wait) and decision.waits_for == WaitsFor.POOL


def _is_about_this_server(decision: Decision) -> bool:
    """Whether another server may well decide otherwise."""
    if isinstance(decision, Wait):
        return decision.check_again == CheckAgain.AFTER_HEAD_START
    if isinstance(decision, Skip):
        is_local_fault = decision.outcome in (Outcome.SKIPPED_LATE, Outcome.BACKEND_ERROR)
        return is_local_fault or decision.filter in ("hosts", "environments", "server")
    return False
