"""What each job's runs cost in a period, and how that has changed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from cronlock.records.run import FAILURES, Outcome, Run

_ENDED = {Outcome.SUCCEEDED, *FAILURES}


class Summary(NamedTuple):
    job: str
    runs: int
    failures: int
    median_seconds: float | None
    p95_seconds: float | None
    max_rss: int | None
    # Of the median, against the period before: 0.25 is a quarter slower.
    change: float | None


@dataclass
class _Tally:
    runs: int = 0
    failures: int = 0
    max_rss: int = 0
    seconds: list[float] = field(default_factory=list)
    seconds_before: list[float] = field(default_factory=list)

    def add(self, run: Run) -> None:
        self.runs += 1
        if run.outcome in FAILURES:
            self.failures += 1
        self.max_rss = max(self.max_rss, run.max_rss or 0)
        if run.seconds is not None:
            self.seconds.append(run.seconds)


def summarize(jobs: Iterable[str], runs: Iterable[Run], start: float, length: float) -> list[Summary]:
    """One for each job, of the runs that have ended and that began at `start` or later."""
    tallies = {job: _Tally() for job in jobs}
    for run in runs:
        if run.outcome not in _ENDED:
            continue
        if run.started_at >= start:
            tallies[run.job].add(run)
        elif run.started_at >= start - length and run.seconds is not None:
            tallies[run.job].seconds_before.append(run.seconds)
    return [_summary(job, tally) for job, tally in tallies.items()]


def _summary(job: str, tally: _Tally) -> Summary:
    if not tally.seconds:
        return Summary(job, tally.runs, tally.failures, None, None, None, None)
    seconds = sorted(tally.seconds)
    usual = median(seconds)
    p95 = seconds[math.ceil(0.95 * len(seconds)) - 1]
    usual_before = median(tally.seconds_before or [0])
    change = round(usual / usual_before - 1, 3) if usual_before else None
    return Summary(job, tally.runs, tally.failures, round(usual, 3), p95, tally.max_rss or None, change)
