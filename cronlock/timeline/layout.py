"""Which stretch of time is shown, and where in it each run lies."""

import math
from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import NamedTuple

from cronlock.records.run import Outcome, Run

_SLOTS_TO_SHOW = 15
_LEAST_LOOK_BACK = 60


class Window(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Bar(NamedTuple):
    run: Run
    end: float
    lane: int


class Row(NamedTuple):
    job: str
    server: str
    bars: list[Bar]

    @property
    def lanes(self) -> int:
        return 1 + max(bar.lane for bar in self.bars)


def end_of(run: Run, now: float) -> float:
    """A skip takes no time, and neither does a run that died, since nobody saw it end."""
    if run.outcome == Outcome.RUNNING:
        return max(now, run.started_at)
    return run.started_at + (run.seconds or 0)


def window_since(seconds: float, runs: Sequence[Run], now: float) -> Window:
    # A server whose clock is ahead records runs that end after this one's now.
    return Window(max(0, math.floor(now - seconds)), max([now, *(end_of(run, now) for run in runs)]))


def recent_window(runs: Sequence[Run], now: float) -> Window:
    """Wide enough for the last few slots of a typical job, without empty time at either end."""
    if not runs:
        return window_since(_LEAST_LOOK_BACK, runs, now)
    first, last = min(run.started_at for run in runs), max(end_of(run, now) for run in runs)
    look_back = max(_LEAST_LOOK_BACK, last - _typical_start(runs))
    start = first
    if last - first > 1.5 * look_back:
        # Twice the look-back at most, or one hung copy would squeeze all the other runs into a corner.
        reaching_in = (run.started_at for run in runs if end_of(run, now) >= last - look_back)
        start = max(min(reaching_in), last - 2 * look_back)
    end = now if 0 < now - last < (last - start) / 4 else last
    return Window(math.floor(start), max(end, math.floor(start) + 1))


def _typical_start(runs: Sequence[Run]) -> float:
    recent: dict[str, dict[int, float]] = {}
    for run in sorted(runs, key=lambda run: -run.started_at):
        if len(starts := recent.setdefault(run.job, {})) < _SLOTS_TO_SHOW or run.slot in starts:
            starts[run.slot] = run.started_at
    return median_high(min(starts.values()) for starts in recent.values())


def within(window: Window, runs: Iterable[Run], now: float) -> list[Run]:
    return [run for run in runs if end_of(run, now) >= window.start]


def lay_out(runs: Iterable[Run], jobs: Iterable[str], now: float) -> list[Row]:
    """Jobs in the given order, servers by name, bars by start."""
    by_job: dict[str, dict[str, list[Run]]] = {job: {} for job in jobs}
    for run in sorted(runs, key=lambda run: run.started_at):
        by_job.setdefault(run.job, {}).setdefault(run.server, []).append(run)
    return [
        Row(job, server, _in_lanes(by_server[server], now))
        for job, by_server in by_job.items()
        for server in sorted(by_server)
    ]


def _in_lanes(runs: list[Run], now: float) -> list[Bar]:
    """Each takes the first lane that is free, so a copy or a skip during a run lies below that run."""
    free_from: list[float] = []
    bars = []
    for run in runs:
        lane = next((lane for lane, free in enumerate(free_from) if free <= run.started_at), len(free_from))
        bars.append(bar := Bar(run, end_of(run, now), lane))
        free_from[lane : lane + 1] = [bar.end]
    return bars
