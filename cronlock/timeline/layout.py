"""Which window of time is shown, and where in it each run lies."""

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
    """When the run's bar ends. A skip takes no time, and neither does a run that died: nobody saw it end."""
    if run.outcome == Outcome.RUNNING:
        return max(now, run.started_at)
    return run.started_at + (run.seconds or 0)


def window_since(seconds: float, runs: Sequence[Run], now: float) -> Window:
    # A server whose clock is ahead records runs that end after this one's now.
    ends = [end_of(run, now) for run in runs]
    return Window(start=max(0, math.floor(now - seconds)), end=max([now, *ends]))


def recent_window(runs: Sequence[Run], now: float) -> Window:
    """Wide enough for the last few slots of a typical job, without empty time at either end."""
    if not runs:
        return window_since(_LEAST_LOOK_BACK, runs, now)
    first = min(run.started_at for run in runs)
    last = max(end_of(run, now) for run in runs)
    look_back = max(_LEAST_LOOK_BACK, last - _typical_start(runs))
    start = first
    if last - first > 1.5 * look_back:
        # Twice the look-back at most, or one hung copy would squeeze all the other runs into a corner.
        reaching_in = (run.started_at for run in runs if end_of(run, now) >= last - look_back)
        start = max(min(reaching_in), last - 2 * look_back)
    now_is_near = 0 < now - last < (last - start) / 4
    end = now if now_is_near else last
    return Window(math.floor(start), max(end, math.floor(start) + 1))


def _typical_start(runs: Sequence[Run]) -> float:
    """When each job's last few slots began, as the median over the jobs."""
    recent: dict[str, dict[int, float]] = {}
    for run in sorted(runs, key=lambda run: -run.started_at):
        start_by_slot = recent.setdefault(run.job, {})
        if len(start_by_slot) < _SLOTS_TO_SHOW or run.slot in start_by_slot:
            start_by_slot[run.slot] = run.started_at
    return median_high(min(start_by_slot.values()) for start_by_slot in recent.values())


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
    """A bar for each run, in the first lane that is free. So a copy or a skip during a run lies below it."""
    lane_ends: list[float] = []
    bars = []
    for run in runs:
        end = end_of(run, now)
        lane = _first_free_lane(lane_ends, run.started_at)
        if lane == len(lane_ends):
            lane_ends.append(end)
        else:
            lane_ends[lane] = end
        bars.append(Bar(run, end, lane))
    return bars


def _first_free_lane(lane_ends: list[float], instant: float) -> int:
    """If all are taken, the number of a new one."""
    for lane, end in enumerate(lane_ends):
        if end <= instant:
            return lane
    return len(lane_ends)
