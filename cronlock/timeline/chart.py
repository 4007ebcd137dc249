"""The fleet's history, read and laid out for drawing."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, SKIPS, read_heads
from cronlock.records.run import Outcome, Run
from cronlock.reports.names import read_named_runs
from cronlock.schedule.settings import Schedule
from cronlock.text import iso
from cronlock.timeline.layout import Bar, Row, Window, lay_out, recent_window, window_since, within


class Chart(NamedTuple):
    now: float
    window: Window
    jobs: Sequence[str]
    rows: list[Row]
    # All that history holds, outside the window too.
    runs: list[Run]
    # For each job, the latest slot whose run or skip has left history. A gap before it proves nothing.
    forgotten: dict[str, int]
    # By job, for the page's filter.
    tags: Mapping[str, Sequence[str]] = {}

    def public(self) -> dict[str, object]:
        return {
            "from": iso(self.window.start),
            "to": iso(math.ceil(self.window.end)),
            "rows": [self._public_row(row) for row in self.rows],
        }

    def _public_row(self, row: Row) -> dict[str, object]:
        return {
            "job": row.job,
            "server": row.server,
            "lanes": row.lanes,
            "incomplete_until": iso(self.forgotten[row.job]) if row.job in self.forgotten else None,
            "runs": [self._public_bar(bar) for bar in row.bars],
        }

    def _public_bar(self, bar: Bar) -> dict[str, object]:
        has_ended = bar.run.outcome not in (Outcome.RUNNING, Outcome.DIED)
        return bar.run.public() | {
            "ended_at": iso(bar.end) if has_ended else None,
            "offset_seconds": round(bar.run.started_at - self.window.start, 3),
            "lane": bar.lane,
        }


def read_chart(
    backend: Backend,
    schedule: Schedule,
    jobs: Sequence[str],
    since: float | None,
    now: float,
    left_out: Container[str] = (),
) -> Chart:
    """The chart of these jobs, without the runs whose outcomes are in `left_out`.

    It covers the last `since` seconds, or else a window that suits the runs.
    """
    runs = [run for run in read_named_runs(backend, schedule, jobs) if run.outcome not in left_out]
    for run in runs:
        # A missed slot is drawn in the gap that it left.
        # All the slots of an outage are noticed at once, and would otherwise hide each other.
        if run.outcome == Outcome.MISSED:
            run.started_at = run.slot
    window = window_since(since, runs, now) if since else recent_window(runs, now)
    rows = lay_out(within(window, runs, now), jobs, now)
    forgotten = _read_forgotten(backend, schedule, sorted({run.job for run in runs}))
    tags = {name: job.tags for name in jobs if (job := schedule.find(name))}
    return Chart(now, window, jobs, rows, runs, forgotten, tags)


def _read_forgotten(backend: Backend, schedule: Schedule, jobs: Sequence[str]) -> dict[str, int]:
    ids = [schedule.id_of(job) for job in jobs]
    both = zip(jobs, read_heads(backend, RUNS, ids), read_heads(backend, SKIPS, ids), strict=True)
    slots = {job: max(runs.forgotten_through, skips.forgotten_through) for job, runs, skips in both}
    return {job: slot for job, slot in slots.items() if slot}
