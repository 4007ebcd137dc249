"""Turns a clock that may stall or step into plans, with no slot twice and no burst."""

from collections.abc import Callable, Sequence

from cronlock.calendar.timing import MINUTE
from cronlock.schedule.job import Job
from cronlock.slots.candidates import Candidate
from cronlock.slots.timetable import tick_of
from cronlock.text import duration, iso, listed
from cronlock.tick.plan import Plan, due_slots

# A busy machine can hold a process up this long. Slots within it still run, each of them.
_HICCUP = 5
_MOST_RANGES = 100
_MOST_NAMES = 5


class DueTimes:
    def __init__(self, now: float, warn: Callable[[str], None], *, can_trust_claims: bool = True) -> None:
        """Without `can_trust_claims`, this minute's earlier slots may have run although none is claimed."""
        self._can_trust_claims = can_trust_claims
        self._warn = warn
        self.next_second = int(now) + 1
        self._is_first = True
        # The seconds that have had a plan. These are ranges, and not one latest time: after a wrong step
        # far ahead, the right time must work again.
        self._planned: list[range] = []

    def plan(self, jobs: Sequence[Job], now: float) -> Plan:
        """What has come due since the last call."""
        end = int(now) + 1
        has_jumped = end - self.next_second > _HICCUP
        self._warn_of_step(self.next_second, end)
        start = max(min(self.next_second, end), end - MINUTE)
        is_new_minute = self._is_first or tick_of(end - 1) >= start
        if not is_new_minute:
            jobs = [job for job in jobs if job.timing.under_a_minute]
        candidates = [each for each in due_slots(jobs, start, end) if not self._was_planned(each.slot)]
        if self._is_first:
            candidates = self._just_missed(jobs, start) + candidates
        if has_jumped:
            candidates = _latest_of_each_job(candidates)
        self._note_planned(start, end)
        self.next_second = end
        self._is_first = False
        earliest = min([end - 1, *(candidate.slot for candidate in candidates)])
        return Plan(tick_of(earliest), candidates, [], is_tick=is_new_minute)

    def _warn_of_step(self, start: int, end: int) -> None:
        if end < start - 1:
            self._warn(f"the clock went back by {duration(start - end)}. No slot will run again")
        elif end - start > _HICCUP:
            self._warn(
                f"no tick for {duration(end - start)}, since {iso(start)}: the machine slept, or its clock "
                "was set. Each job runs only its latest slot of the last minute"
            )

    def _just_missed(self, jobs: Sequence[Job], start: int) -> list[Candidate]:
        """A restart across the top of a minute must not lose its slots. Only a claim can make that safe."""
        minute = tick_of(start - 1)
        candidates = due_slots([job for job in jobs if not job.timing.under_a_minute], minute, start)
        safe = [each for each in candidates if each.job.on_one_server and self._can_trust_claims]
        unsafe = [each for each in candidates if not (each.job.on_one_server and self._can_trust_claims)]
        lost = [each.job.name for each in unsafe if not each.job.catch_up]
        if len(lost) > _MOST_NAMES:
            lost = [*lost[:_MOST_NAMES], f"{len(lost) - _MOST_NAMES} more"]
        if lost:
            self._warn(f"started after {iso(minute)}, so that slot of {listed(lost)} is not run")
        self._note_planned(minute, start)
        return safe

    def _was_planned(self, slot: int) -> bool:
        return any(slot in seconds for seconds in self._planned)

    def _note_planned(self, start: int, end: int) -> None:
        if self._planned and self._planned[-1].stop == start:
            start = self._planned.pop().start
        self._planned = [*self._planned[-_MOST_RANGES:], range(start, end)]


def _latest_of_each_job(candidates: list[Candidate]) -> list[Candidate]:
    latest = {candidate.job.name: candidate for candidate in candidates}
    return list(latest.values())
