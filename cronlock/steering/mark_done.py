"""Lets slots count as successes without running them."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cronlock.backend.client import Backend
from cronlock.calendar.slot_map import SlotRange
from cronlock.errors import Invalid
from cronlock.records.claims import LONGEST_CLAIM, claim_is_kept_until, claim_key
from cronlock.records.history import write_history
from cronlock.records.holder import Holder
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.apply import apply
from cronlock.slots.events import MarkedDone, WentSilent
from cronlock.slots.record import SlotRecord
from cronlock.slots.timetable import range_of
from cronlock.steering.actions import record_action
from cronlock.steering.pick_slots import Picked, pick_slots
from cronlock.stores import Write
from cronlock.text import command_line, quoted
from cronlock.tracking.rechecks import order_rechecks
from cronlock.tracking.refresh import preview
from cronlock.tracking.slot_records import SlotRecords

# Of a long range, only about this many slots get a claim and a line in history.
_MOST_LINES = 1000


def mark_done(
    backend: Backend,
    schedule: Schedule,
    jobs: Sequence[Job],
    first: int,
    last: int,
    by: str,
    reason: str | None,
) -> tuple[dict[Job, Picked], list[str]]:
    """Marks the slots from `first` to `last` that have no success, and returns them with any warnings.

    Raises `Invalid`, and marks nothing, if one of the slots is running.
    """
    records = SlotRecords(backend, schedule)
    tracked = preview(records, [job.id for job in jobs]).tracked
    picked = {}
    for job in jobs:
        found = pick_slots(backend, tracked[job.id], first, last, again=False)
        picked[job] = replace(found, slots=sorted(found.slots + found.unknown))
    _refuse_running_slots(picked)

    to_mark = {job: picked[job].slots for job in jobs if picked[job].slots}
    # Each slot that is still to come needs its claim, however many there are.
    newest = _coming_slots(to_mark) if first > time.time() else _newest_slots(to_mark)
    _claim(backend, newest, by)
    records.change(
        {job.id: partial(_mark, job, slots, tracked[job.id].record) for job, slots in to_mark.items()}
    )
    write_history(backend, (_history_line(job, slot, by, reason) for job, slot in newest))

    # The recheck is for the alerts. Slots that these have held up are open, so ticks check them anyway.
    to_recheck = [job for job in to_mark if schedule.alerts and tracked[job.id].record.lasting_troubles]
    order_rechecks(backend, {job.id: time.time() for job in to_recheck})
    return picked, record_action(backend, schedule, "mark-done", [job.name for job in to_mark], by, reason)


def _refuse_running_slots(picked: dict[Job, Picked]) -> None:
    for job, found in picked.items():
        if found.running:
            raise Invalid(
                f"{quoted(job.name)} is running for that time. "
                f"Let it end, or use `{command_line('stop', job.name)}`"
            )


def _coming_slots(slots_by_job: dict[Job, list[int]]) -> list[tuple[Job, int]]:
    for job, slots in slots_by_job.items():
        if len(slots) > _MOST_LINES:
            raise Invalid(
                f"that range has more than {_MOST_LINES:,} slots that are still to come. "
                f"Give a shorter one, or use `{command_line('pause', job.name)}`"
            )
    return [(job, slot) for job, slots in slots_by_job.items() for slot in slots]


def _newest_slots(slots_by_job: dict[Job, list[int]]) -> list[tuple[Job, int]]:
    """The newest slots of each job. The jobs share `_MOST_LINES` equally."""
    if not slots_by_job:
        return []
    share = math.ceil(_MOST_LINES / len(slots_by_job)) + 1
    return [(job, slot) for job, slots in slots_by_job.items() for slot in slots[-share:]]


def _claim(backend: Backend, slots: list[tuple[Job, int]], by: str) -> None:
    """Takes the claims that are still free.

    A job whose slots cannot be owed goes by its claim alone, and a tick may still be on its way to the slot.
    """
    batches = []
    for job, slot in slots:
        ttl = min(claim_is_kept_until(job, slot) - time.time(), LONGEST_CLAIM)
        if ttl > 0:
            holder = Holder(server=by, slot=slot, trigger="mark-done")
            batches.append([Write(claim_key(backend, job.id, slot), None, holder.encoded(), ttl)])
    backend.write(*batches)


def _mark(job: Job, slots: list[int], previewed: SlotRecord, record: SlotRecord) -> SlotRecord:
    now = time.time()
    # If no tick has noticed a death yet, the stored record still has that slot as running.
    deaths = [
        WentSilent(job.id, range_of(job.timing, run.slot), run.run_id, trouble=None)
        for run in record.live_runs
        if run.slot in slots and previewed.has_gone_silent(run.run_id)
    ]
    markings = [MarkedDone(_range_to_mark(job, slot, now), now) for slot in slots]
    return apply(record, [*deaths, *markings])


def _range_to_mark(job: Job, slot: int, now: float) -> SlotRange:
    """The time before a coming slot stays free, because a new timing may have slots there."""
    return (slot, slot) if slot > now else range_of(job.timing, slot)


def _history_line(job: Job, slot: int, by: str, reason: str | None) -> Run:
    return Run(job.name, slot, Outcome.MARKED_DONE, "mark-done", reason=reason, by=by, job_id=job.id)
