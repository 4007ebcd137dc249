"""The timeline, in the shares of its width that a template needs."""

import time
from dataclasses import dataclass

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY, HOUR
from cronlock.calendar.zones import Zone
from cronlock.records.run import Outcome
from cronlock.schedule.settings import Schedule
from cronlock.timeline import axis
from cronlock.timeline.chart import Chart, read_chart
from cronlock.timeline.marks import MARKS, Mark, mark_of

# What ?since= may say. Without it, the timeline shows the latest activity.
RANGES = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY}
_AXIS_COLUMNS = 75


@dataclass(eq=False)
class Timeline:
    chart: Chart

    def percent(self, instant: float) -> float:
        """How far across the timeline an instant is. One outside it stands at the edge."""
        window = self.chart.window
        percent = (instant - window.start) / window.seconds * 100
        return round(min(100, max(0, percent)), 2)

    def labels(self, zone: Zone) -> list[tuple[float, str]]:
        return [(self.percent(at), text) for at, text in axis.labels(self.chart.window, zone, _AXIS_COLUMNS)]

    @property
    def legend(self) -> list[Mark]:
        used = {mark_of(bar.run) for row in self.chart.rows for bar in row.bars}
        return [mark for mark in MARKS if mark in used]

    @property
    def is_incomplete(self) -> bool:
        """Whether history has dropped runs that it would show."""
        return any(self.chart.forgotten.get(row.job, 0) > self.chart.window.start for row in self.chart.rows)


def read_timeline(backend: Backend, schedule: Schedule, jobs: tuple[str, ...], since: int | None) -> Timeline:
    # That the other servers left a slot alone is the normal case, and would take most of the rows.
    left_out = {Outcome.SKIPPED_OTHER_SERVER}
    return Timeline(read_chart(backend, schedule, jobs, since, time.time(), left_out=left_out))


def read_zoomable_chart(
    backend: Backend, schedule: Schedule, jobs: tuple[str, ...], since: int | None
) -> Chart:
    return read_chart(backend, schedule, jobs, since, time.time())
