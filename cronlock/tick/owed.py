"""Which slots of a job are still owed, by its slot record and the time. Pure."""

import heapq
import math
from collections.abc import Iterator

from cronlock.calendar.timing import DAY
from cronlock.records.slots import Begun, SlotRecord
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.tick.plan import Due, jitter_of, tick_of


def window_end(job: Job, slot: int, *, outlives_newer: bool) -> float:
    next_slot = job.timing.next_after(slot)
    if not job.catch_up:
        return next_slot or slot + DAY
    return min(slot + job.catch_up, math.inf if outlives_newer or job.catch_up_all else next_slot or math.inf)


def oldest_in_window(job: Job, now: float, *, outlives_newer: bool = False) -> int:
    """The windows of earlier slots have closed.

    With a plain `catch_up`, a newer slot takes an older one's place. Not so for one that `outlives_newer`: it
    has begun and died, or it waits for other jobs, which may well take longer than its period.
    """
    by_age = math.ceil(tick_of(now) - job.catch_up)
    if job.catch_up and (job.catch_up_all or outlives_newer):
        return by_age
    latest = next(iter(job.timing.latest(now)), 0)
    if job.catch_up:
        return max(by_age, latest)
    return latest if now < window_end(job, latest, outlives_newer=False) else latest + 1


def open_slots(job: Job, record: SlotRecord, start: int, end: int) -> Iterator[int]:
    """From `start` up to `end`, those that nobody has taken and that lie within the job's hours."""
    while start < end:
        for slot in job.timing.slots(start, end):
            if taken_through := record.taken.end_of(slot):
                start = taken_through + 1
                break
            if not filtered_at(job, slot):
                yield slot
        else:
            return


def owed_slots(job: Job, record: SlotRecord, now: float, after: float = 0) -> Iterator[Due]:
    """Oldest first, and lazily: there may be very many."""
    if not job.enabled or after > now:
        return
    reruns = {slot: begun for slot, begun in record.begun.items() if will_rerun(job, record, begun, now)}
    never_begun: Iterator[int] = iter(())
    if job.catch_up or job.needs:
        start = max(record.owed_from, oldest_in_window(job, now), int(after) + 1)
        never_begun = open_slots(job, record, start, int(now) + 1)
    previous = after
    for slot in heapq.merge(sorted(reruns), sorted(record.waiting), never_begun):
        if slot <= previous:
            continue
        previous = slot
        if slot in reruns:
            yield Due(job, slot, "rerun", is_kept=True, is_owed=True, replaces=reruns[slot].run_id)
        elif _has_had_its_moment(job, slot, now):
            is_late = job.catch_up and slot < tick_of(now) and slot not in record.waiting
            yield Due(job, slot, "catch_up" if is_late else "schedule", is_kept=True, is_owed=True)


def will_rerun(job: Job, record: SlotRecord, begun: Begun, now: float) -> bool:
    if not begun.died or begun.reruns >= job.rerun_if_died or begun.slot in record.succeeded:
        return False
    return begun.slot >= max(record.since, oldest_in_window(job, now, outlives_newer=True))


def may_still_succeed(job: Job, record: SlotRecord, slot: int, now: float) -> bool:
    """Without anybody's help. After a backfill, any slot may."""
    if begun := record.begun.get(slot):
        return not begun.died or will_rerun(job, record, begun, now)
    if not job.enabled or slot in record.taken or filtered_at(job, slot):
        return False
    if (slot in record.held or slot in record.refused) and (job.needs or not job.catch_up):
        return False
    return slot in record.waiting or slot >= record.owed_from


def next_look(job: Job, record: SlotRecord, now: float) -> float:
    """Until then, no tick has anything to do for this job."""
    if not job.enabled:
        return math.inf
    is_under_way = any(
        not begun.died or will_rerun(job, record, begun, now) for begun in record.begun.values()
    )
    unclaimed = next(open_slots(job, record, record.owed_from, int(now) + 1), None)
    if is_under_way or record.waiting or (unclaimed and (job.catch_up or job.needs)):
        return now
    return (
        window_end(job, unclaimed, outlives_newer=False)
        if unclaimed
        else job.timing.next_after(now) or math.inf
    )


def _has_had_its_moment(job: Job, slot: int, now: float) -> bool:
    if job.on_one_server:
        return slot + jitter_of(job, slot) <= now
    # Every server runs the slot in its own minute. A catch-up before that is over would shut them out.
    return slot + job.jitter < tick_of(now)
