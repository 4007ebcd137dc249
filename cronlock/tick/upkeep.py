"""Brings a slot record up to date with the job, the time and the other evidence. Pure.

One rule runs through it: doubt never causes a run.
"""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

from cronlock.calendar.timing import HOUR
from cronlock.records.ranges import stretch_of
from cronlock.records.run import Outcome, Run
from cronlock.records.slots import SlotRecord
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.tick.owed import oldest_in_window, open_slots
from cronlock.tick.plan import tick_of

_MOST_MISSED = 100
_MOST_WAITING = 100
# A tick that started just before the end of its minute is not behind.
_START_UP = 2


class Evidence(NamedTuple):
    # The start of the tick, and the real time, which differs under --at.
    tick: int
    real_time: float
    # The runs whose heartbeats have ended.
    dead: Collection[str] = ()
    history: Sequence[Run] = ()
    # From when the first release would have caught this job up.
    first_seen: int | None = None
    # The seconds since `now` was read. They can be many, if this process was frozen.
    delay: float = 0


def timing_of(job: Job) -> str:
    return f"{job.timing.text.lower()} in {job.timing.zone.name}"


def needs_history(job: Job, record: SlotRecord, tick: int) -> bool:
    for slot in job.timing.latest(tick) if job.needed_by else ():
        # It may have succeeded on a server whose file has no `needs` yet.
        if slot in record.taken and slot not in record.succeeded and slot not in record.begun:
            return True
    return record.timing != timing_of(job) or any(islice(open_slots(job, record, record.owed_from, tick), 1))


def bring_up_to_date(record: SlotRecord, job: Job, now: float, evidence: Evidence) -> list[Run]:
    """Returns the slots that it found to have been missed."""
    for slot, begun in record.begun.items():
        if begun.run_id in evidence.dead:
            record.begun[slot] = begun._replace(died=True)
    if not job.keeps_slots:  # Only backfills use its record.
        return []
    if not job.enabled:
        record.off = bool(record.id)
        return []
    _follow_the_job(record, job, now, evidence)
    _follow_history(record, job, evidence.history)
    return _close_windows(record, job, now)


def _follow_the_job(record: SlotRecord, job: Job, now: float, evidence: Evidence) -> None:
    # A runner can be hours behind its tick, and other servers have run the slots in between.
    tick = max(evidence.tick, tick_of(now + evidence.delay - job.jitter - _START_UP))
    # A start in the future is a trial with --at, and would leave nothing owed until then.
    was_a_trial = record.owed_from > max(now, evidence.real_time) + HOUR
    if record.timing != timing_of(job):
        is_inherited = not record.id and job.only_catches_up and evidence.first_seen
        record.start_at(min(evidence.first_seen or tick, tick) if is_inherited else tick)
        if record.timing:  # A stretch of the old timing may cover a coming slot of the new one.
            record.taken.remove((tick, 2**62))
    elif was_a_trial or (record.off and not job.only_catches_up):
        record.start_at(tick)
    elif job.catch_up_all and (job.catch_up > record.within or not record.all):
        # Only what was owed under the old rules stays owed.
        latest = [] if record.all else job.timing.latest(now)
        record.owed_from = max(record.owed_from, int(tick - record.within), *latest)
    record.timing, record.within, record.all, record.off = (
        timing_of(job),
        job.catch_up,
        job.catch_up_all,
        False,
    )


def _follow_history(record: SlotRecord, job: Job, history: Sequence[Run]) -> None:
    for run in history:
        if (
            run.trigger == "force"
            or not (run.attempts or run.pid)
            or not any(job.timing.slots(run.slot, run.slot + 1))
        ):
            continue
        if run.outcome == Outcome.SUCCEEDED and run.slot not in record.succeeded:
            record.succeeded.add(stretch_of(job.timing, run.slot))
        if run.slot not in record.taken and run.slot >= record.owed_from and run.pid:
            # It ran without this record, as under an older file or release. So may the slots before it.
            record.taken.add((record.owed_from, run.slot))
            record.waiting = {slot: reason for slot, reason in record.waiting.items() if slot > run.slot}


def _close_windows(record: SlotRecord, job: Job, now: float) -> list[Run]:
    oldest, oldest_begun = oldest_in_window(job, now), oldest_in_window(job, now, outlives_newer=True)
    closed = list(islice(open_slots(job, record, record.owed_from, oldest), _MOST_MISSED + 1))
    if len(closed) > _MOST_MISSED:
        latest = job.timing.latest(oldest - 1, _MOST_MISSED)
        closed = [slot for slot in latest if slot not in record.taken and not filtered_at(job, slot)]
    missed = {slot: "no server began it" for slot in closed if slot not in record.waiting}
    for number, slot in enumerate(sorted(record.waiting, reverse=True)):
        if slot < (oldest_begun if job.needs else oldest) or (number >= _MOST_WAITING and slot < oldest):
            missed[slot] = f"it was still waiting ({record.waiting.pop(slot)})"
        elif number >= _MOST_WAITING:
            del record.waiting[slot]
    for slot in [slot for slot, begun in record.begun.items() if begun.died and slot < oldest_begun]:
        del record.begun[slot]

    # Up to the first slot that is open, so that no later look has to pass the same slots again.
    start = max(record.owed_from, oldest)
    newest = [slot + 1 for slot in job.timing.latest(now)]
    record.owed_from = next(open_slots(job, record, start, int(now) + 1), max([start, *newest]))

    def closing(slot: int) -> str:
        return "a newer slot took its place" if slot >= oldest_begun else "its window closed"

    return [
        Run(job.name, slot, Outcome.MISSED, reason=f"{closing(slot)}, and {why}").once_in_the_fleet()
        for slot, why in sorted(missed.items())
        if slot not in record.held and slot not in record.refused and slot not in record.taken
    ]
