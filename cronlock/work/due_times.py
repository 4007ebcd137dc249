"""Turns readings of a clock that may stall or step into plans, with no slot twice and no burst."""

from collections.abc import Callable, Sequence

from cronlock.calendar.timing import MINUTE
from cronlock.schedule.job import Job
from cronlock.slots.rules import Due
from cronlock.slots.timetable import tick_of
from cronlock.text import duration, iso, listed
from cronlock.tick.plan import Plan, due_slots

# A busy machine can hold a process up this long. Slots within it still run, each of them.
_HICCUP = 5
_MOST_STRETCHES = 100


class DueTimes:
    def __init__(self, now: float, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.next_second = int(now) + 1
        self._first = True
        # Stretches, not a high-water mark: after a wrong step far ahead, the right time must work again.
        self._covered: list[range] = []

    def plan(self, jobs: Sequence[Job], now: float) -> Plan:
        """What has come due since the last call."""
        start, end = self.next_second, int(now) + 1
        if end < start - 1:
            self._warn(f"the clock went back by {duration(start - end)}. No slot will run again")
        if jumped := end - start > _HICCUP:
            self._warn(
                f"no tick for {duration(end - start)}, since {iso(start)}: the machine slept, or its clock "
                "was set. Each job runs only its latest slot of the last minute"
            )
        start = max(min(start, end), end - MINUTE)
        whole_minute = self._first or -start % MINUTE < end - start
        all_dues = due_slots(
            jobs if whole_minute else [job for job in jobs if job.timing.under_a_minute], start, end
        )
        dues = [due for due in all_dues if not any(due.slot in stretch for stretch in self._covered)]
        if self._first:
            dues = self._just_missed(jobs, start) + dues
        if jumped:
            dues = list({due.job.name: due for due in dues}.values())
        self._cover(start, end)
        self.next_second, self._first = end, False
        return Plan(
            min([tick_of(end - 1), *(tick_of(due.slot) for due in dues)]),
            dues,
            [],
            is_tick=whole_minute,
        )

    def _just_missed(self, jobs: Sequence[Job], start: int) -> list[Due]:
        """A restart across the top of a minute must not lose its slots. Only a claim can make that safe."""
        jobs = [job for job in jobs if not job.timing.under_a_minute]
        minute = tick_of(start - 1)
        dues = due_slots(jobs, minute, start)
        if passed := [due.job.name for due in dues if not due.job.on_one_server and not due.job.catch_up]:
            names = listed([*passed[:5], *([f"{len(passed) - 5} more"] if passed[5:] else [])])
            self._warn(f"started after {iso(minute)}, so that slot of {names} is not run")
        self._cover(minute, start)
        return [due for due in dues if due.job.on_one_server]

    def _cover(self, start: int, end: int) -> None:
        if self._covered and self._covered[-1].stop == start:
            start = self._covered.pop().start
        self._covered = [*self._covered[-_MOST_STRETCHES:], range(start, end)]
