"""A job's slots, and the window of each: the time for which it stays owed."""

import hashlib
import json
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cronlock.backend.shapes import stored_as
from cronlock.calendar.slot_map import SlotRange
from cronlock.calendar.timing import DAY, MINUTE, Timing
from cronlock.errors import Invalid
from cronlock.schedule.document import parse_document
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Context
from cronlock.schedule.settings import Schedule
from cronlock.schedule.timing_keys import fit_timing, parse_timing
from cronlock.slots.states import SlotState, SlotStatus, WaitsFor

# For a tick that is slow, and for the only server that may run a slot to tick once more.
GRACE = 2 * MINUTE


@stored_as(timing_keys="keys", all_slots="all")
class TimetableSpec(NamedTuple):
    """What a slot record keeps of a job's keys, so that a server with another file can tell its slots."""

    # The keys that say when it is due, as JSON.
    timing_keys: str
    jitter: float = 0
    # The two parts of `catch_up`: its seconds, or 0 without it, and whether it has `slots: all`.
    within: float = 0
    all_slots: bool = False
    can_be_owed: bool = False
    # Whether a slot is owed although no tick saw it in its own minute.
    is_owed_unseen: bool = False
    has_needs: bool = False
    reruns: int = 0


class Timetable(NamedTuple):
    spec: TimetableSpec
    # If it was made from a spec, this job has only its timing and its hours.
    job: Job
    # Whether a day, week or other period must have one run when its slot moves: see `periods.py`.
    counts_periods: bool = False

    @property
    def timing(self) -> Timing:
        return self.job.timing

    @property
    def text(self) -> str:
        """Slot records keep this, and 0.3.0 compares it with its own. So its spelling must stay."""
        return f"{self.timing.text.lower()} in {self.timing.zone.name}"

    def slots(self, first: int, last: int) -> Iterator[int]:
        """Those within its hours. Both ends are included."""
        return (slot for slot in self.timing.slots(first, last + 1) if not filtered_at(self.job, slot))

    def count_slots(self, first: int, last: int) -> int:
        if self.job.between or self.job.unless_between:
            return sum(1 for _ in self.slots(first, last))
        return self.timing.count(first, last + 1)

    def has(self, slot: int) -> bool:
        return self.timing.has(slot) and not filtered_at(self.job, slot)

    def oldest_owed(self, now: float, state: SlotState | None) -> int:
        """The time of the earliest slot that is still owed in this state. It is after `now` if none is."""
        waits_for = state.waits_for if state else None
        if waits_for == WaitsFor.RUN_BY_HAND:
            # It would have run on time but for a person, so even a plain job's slot gets a day.
            return min(int(now) - DAY, self.oldest_owed(now, None))
        if not (waits_for or self.spec.is_owed_unseen or _has_died(state)):
            return int(now) + 1
        if _waits_for_other_jobs(state):
            return self._oldest_in_window(now - GRACE, state)
        return self._oldest_in_window(now, state)

    def _oldest_in_window(self, now: float, state: SlotState | None) -> int:
        latest = latest_slot(self.timing, now) or 0
        if not self.spec.within:
            return latest if now < self.window_end(latest, state) else latest + 1
        oldest_by_age = math.ceil(tick_of(now) - self.spec.within)
        if self._outlasts_newer_slots(state):
            return oldest_by_age
        return max(oldest_by_age, latest)

    def window_end(self, slot: int, state: SlotState | None) -> float:
        next_slot = self.timing.next_after(slot)
        if not self.spec.within:
            return next_slot or slot + DAY
        end = slot + self.spec.within
        if next_slot and not self._outlasts_newer_slots(state):
            return min(end, next_slot)
        return end

    def oldest_unclosed(self, now: float, state: SlotState | None) -> int:
        """Earlier slots in this state can no longer start: not as owed, and not in their own tick."""
        own_tick_may_come_for = int(now - self.spec.jitter - GRACE) + 1
        return min(self.oldest_owed(now, state), own_tick_may_come_for)

    def _outlasts_newer_slots(self, state: SlotState | None) -> bool:
        if self.spec.all_slots or _has_died(state):
            return True
        # The jobs that it waits for may well take longer than its period.
        return self.spec.has_needs and state is not None and bool(state.waits_for)


def _has_died(state: SlotState | None) -> bool:
    return state is not None and state.status == SlotStatus.DIED


def _waits_for_other_jobs(state: SlotState | None) -> bool:
    if state is None or state.status != SlotStatus.WAITING:
        return False
    return state.waits_for in (WaitsFor.NEEDS, WaitsFor.POOL)


def timetable_of(job: Job, schedule: Schedule) -> Timetable:
    source = _source_of_timing(job, schedule)
    spec = TimetableSpec(
        _timing_keys_of(job, source),
        jitter=job.jitter,
        within=job.catch_up,
        all_slots=job.catch_up_all,
        can_be_owed=job.can_be_owed,
        is_owed_unseen=bool(job.catch_up) or not job.has_own_timing,
        has_needs=bool(job.written_needs),
        reruns=job.rerun_if_died,
    )
    return Timetable(spec, job, counts_periods=bool(job.catch_up or source.catch_up))


def _source_of_timing(job: Job, schedule: Schedule) -> Job:
    """A job without a timing has that of the first job that it needs."""
    while not job.has_own_timing:
        name = job.written_needs[0].job
        needed = schedule.find(name) or schedule.find_group(name)
        if needed is None:
            break
        job = needed
    return job


def _timing_keys_of(job: Job, source: Job) -> str:
    return _as_json(
        cron=source.cron,
        every=source.every,
        at=source.at,
        days=source.days,
        once=f"{source.once:%F %R}" if source.once else None,
        dates=str(job.timing.dates) if job.timing.dates else None,
        skip_dates=job.timing.skipped,
        timezone=job.timing.zone.name,
        between=str(job.between) if job.between else None,
        unless_between=str(job.unless_between) if job.unless_between else None,
    )


@lru_cache(maxsize=1024)
def _as_json(**keys: object) -> str:
    given = {name: value for name, value in keys.items() if value}
    return json.dumps(given, separators=(",", ":"), ensure_ascii=False)


@lru_cache(maxsize=1024)
def timetable_from(spec: TimetableSpec | None) -> Timetable | None:
    """None without a spec, or if this release cannot read its keys."""
    if spec is None:
        return None
    try:
        node = parse_document(spec.timing_keys.encode(errors="replace"))
        job = Job(Job.parse_values(node, Context("/", lambda _: None)))
        if not job.timezone:
            return None
        job.timing = fit_timing(job, parse_timing(job, job.timezone, node), node)
    except (Invalid, AttributeError):
        return None
    return Timetable(spec, job)


def is_watched(job: Job, schedule: Schedule) -> bool:
    """Whether ticks check its slot record. Otherwise only the job's own runs bring that up to date."""
    return bool(job.can_be_owed or job.on_request or schedule.alerts)


def latest_slot(timing: Timing, instant: float) -> int | None:
    return next(iter(timing.latest(instant)), None)


def range_of(timing: Timing, slot: int) -> SlotRange:
    """From just after the slot before, up to this one."""
    previous = latest_slot(timing, slot - 1)
    return (previous + 1, slot) if previous else (slot, slot)


def tick_of(instant: float) -> int:
    """The start of its minute."""
    return int(instant // MINUTE) * MINUTE


def is_ahead(slot: int, real_time: float) -> bool:
    """Whether a run at that real time was a trial, with --at, of a slot that is still to come."""
    return slot > real_time + MINUTE


def jitter_of(job: Job, slot: int) -> float:
    """The same on every server, so that the one with the shortest delay does not always win."""
    if not job.jitter:
        return 0
    digest = hashlib.sha256(f"{slot} {job.id}".encode()).digest()
    return job.jitter * int.from_bytes(digest[:4]) / 2**32
