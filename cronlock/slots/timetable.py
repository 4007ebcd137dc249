"""A job's slots, and for how long each stays owed.

The slot record keeps the terms, so that a server with another schedule can tell which slots this one had.
"""

import hashlib
import json
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cronlock.calendar.timing import DAY, MINUTE, Timing
from cronlock.errors import Invalid
from cronlock.schedule.document import parse_document
from cronlock.schedule.filters import filtered_at
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Context
from cronlock.schedule.settings import Schedule
from cronlock.schedule.timing_keys import fit_timing, parse_timing
from cronlock.slots.states import Fate, State, Stretch

# For a tick that is slow, and for the only server that may run a slot to tick once more.
GRACE = 2 * MINUTE


class Terms(NamedTuple):
    # The keys that say when it is due, as a schedule could have them.
    keys: str
    jitter: float = 0
    within: float = 0
    all: bool = False
    can_be_owed: bool = False
    # Whether a slot is owed although no tick saw it in its own minute.
    is_owed_unseen: bool = False
    has_needs: bool = False
    reruns: int = 0


class Timetable(NamedTuple):
    terms: Terms
    # It has at least the timing and the hours.
    job: Job

    @property
    def timing(self) -> Timing:
        return self.job.timing

    @property
    def text(self) -> str:
        """Version 0.2 starts a slot record afresh if this differs. Keep its spelling as it is."""
        return f"{self.timing.text.lower()} in {self.timing.zone.name}"

    def slots(self, first: int, last: int) -> Iterator[int]:
        """Those within its hours. Both ends are included."""
        return (slot for slot in self.timing.slots(first, last + 1) if not filtered_at(self.job, slot))

    def count_slots(self, first: int, last: int) -> int:
        has_hours = self.job.between or self.job.unless_between
        return sum(1 for _ in self.slots(first, last)) if has_hours else self.timing.count(first, last + 1)

    def has(self, slot: int) -> bool:
        return any(self.slots(slot, slot))

    def oldest_owed(self, now: float, state: State | None) -> int:
        """The windows of earlier slots in this state have closed."""
        terms, waits_for = self.terms, state.waits_for if state else None
        if waits_for == "backfill":
            return min(int(now) - DAY, self.oldest_owed(now, None))
        if not waits_for and not terms.is_owed_unseen and not _has_died(state):
            return int(now) + 1
        if state and state.fate == Fate.WAITING and waits_for in ("needs", "pool"):
            now -= GRACE
        by_age, latest = math.ceil(tick_of(now) - terms.within), latest_slot(self.timing, now) or 0
        if terms.within:
            return by_age if self._outlasts_newer_slots(state) else max(by_age, latest)
        return latest if now < self.window_end(latest, state) else latest + 1

    def window_end(self, slot: int, state: State | None) -> float:
        next_slot = self.timing.next_after(slot)
        if not self.terms.within:
            return next_slot or slot + DAY
        is_replaced = next_slot and not self._outlasts_newer_slots(state)
        return min(slot + self.terms.within, next_slot if next_slot and is_replaced else math.inf)

    def oldest_unclosed(self, now: float, state: State | None) -> int:
        """Earlier slots in this state have ended. Until then, the tick of their own minute may still come."""
        return min(self.oldest_owed(now, state), int(now - self.terms.jitter - GRACE) + 1)

    def _outlasts_newer_slots(self, state: State | None) -> bool:
        # The jobs that it waits for may well take longer than its period.
        return self.terms.all or _has_died(state) or bool(self.terms.has_needs and state and state.waits_for)


def _has_died(state: State | None) -> bool:
    return state is not None and state.fate == Fate.DIED


def timetable_of(job: Job, schedule: Schedule) -> Timetable:
    source = job
    while not source.has_own_timing:
        name = source.written_needs[0].job
        if not (needed := schedule.find(name) or schedule.find_group(name)):
            break
        source = needed
    spelling = (source.cron, source.every, source.at, source.days, source.once and f"{source.once:%F %R}")
    hours = (job.between and str(job.between), job.unless_between and str(job.unless_between))
    keys = _keys_as_text(*spelling, job.timing.skipped, job.timing.zone.name, *hours)
    is_owed_unseen = bool(job.catch_up) or not job.has_own_timing
    window = job.catch_up, job.catch_up_all, job.can_be_owed, is_owed_unseen
    return Timetable(Terms(keys, job.jitter, *window, bool(job.written_needs), job.rerun_if_died), job)


@lru_cache(maxsize=1024)
def _keys_as_text(*values: object) -> str:
    names = ["cron", "every", "at", "days", "once", "skip_dates", "timezone", "between", "unless_between"]
    given = {name: value for name, value in zip(names, values, strict=True) if value}
    return json.dumps(given, separators=(",", ":"), ensure_ascii=False)


@lru_cache(maxsize=1024)
def timetable_from(terms: Terms) -> Timetable | None:
    """None if this release cannot read the keys."""
    try:
        node = parse_document(terms.keys.encode(errors="replace"))
        job = Job(Job.parse_values(node, Context("/", lambda _: None)))
        job.timing = (
            fit_timing(job, parse_timing(job, job.timezone, node), node) if job.timezone else job.timing
        )
    except (Invalid, AttributeError):
        return None
    return Timetable(terms, job)


def is_watched(job: Job, schedule: Schedule) -> bool:
    """Whether ticks look at its account. Otherwise only its own runs bring that up to date."""
    return bool(job.can_be_owed or job.on_request or schedule.alerts)


def latest_slot(timing: Timing, instant: float) -> int | None:
    return next(iter(timing.latest(instant)), None)


def stretch_of(timing: Timing, slot: int) -> Stretch:
    return (latest_slot(timing, slot - 1) or slot - 1) + 1, slot


def tick_of(instant: float) -> int:
    return int(instant // MINUTE) * MINUTE


def jitter_of(job: Job, slot: int) -> float:
    """The same on every server, so that the one with the shortest delay does not always win."""
    if not job.jitter:
        return 0
    digest = hashlib.sha256(f"{slot} {job.id}".encode()).digest()
    return job.jitter * int.from_bytes(digest[:4]) / 2**32
