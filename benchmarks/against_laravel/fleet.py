"""Servers that tick as under cron: plain `run`, on a moved clock. With --at, a tick looks at every job."""

import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from benchmarks.against_laravel.jobs import job
from benchmarks.against_laravel.measure import lines_of, require
from benchmarks.bare import CRONLOCK, environment
from cronlock.backend.client import Backend
from cronlock.slots.timetable import tick_of
from cronlock.text import iso
from tests.clock import MovedClock

MARK = 'echo "$CRONLOCK_JOB $CRONLOCK_SLOT" >> marks'
ALERTS = [{"command": "cat >> alerts; echo >> alerts"}]


class Cost(NamedTuple):
    """Of all servers together, but the peak is that of the largest process."""

    seconds: float
    cpu_seconds: float
    peak_mib: float
    requests: float
    kib: float


def median_of(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def mean_of(costs):
    """For a cost that differs from tick to tick by design, as when every eighth one writes a page."""
    return Cost(*map(statistics.mean, zip(*costs, strict=True)))


def marking(number, **keys):
    return job(number) | {"command": MARK, **keys}


def once_a_day(instant):
    return time.strftime("%M %H * * *", time.gmtime(instant))


class Fleet:
    """It has a namespace of its own. Minutes are counted from `start`, by default the present one."""

    def __init__(self, sides, jobs, start=None, env=None, **settings):
        self.start = start or tick_of(time.time())
        self._sides = sides
        self._clock = MovedClock(sides.new_folder() / "clock")
        self._env = self._clock.env | (env or {})
        self._where = settings.get("backend", sides.redis.url), self._clock.start_up_file.parents[1].name
        self._command = sides.cronlock(jobs, namespace=self._where[1], **settings)
        self.folder = self._command.folder

    def slot(self, minute):
        return self.start + 60 * minute

    def connect(self):
        return closing(Backend(*self._where, patience=60))

    def command(self, minute, *arguments, server="web1"):
        """Each run of it starts a second into that minute."""
        return self._command._replace(
            words=[CRONLOCK, *arguments],
            env=environment(self.folder, server) | self._env,
            prepare=lambda: self._clock.set(iso(self.slot(minute) + 1)),
        )

    def tick(self, minute, servers=("web1",)):
        """They all start at once, and must have nothing to say."""
        commands = [self.command(minute, "run", "--wait", server=server) for server in servers]
        commands[0].prepare()
        ended = []

        def run_all():
            with ThreadPoolExecutor(len(commands)) as pool:
                ended.extend(pool.map(lambda each: each._replace(prepare=lambda: None).measured(), commands))

        traffic = self._sides.traffic(run_all)
        require("".join(each.output for each in ended), "", "the ticks' output")
        require(lines_of(self.folder / "alerts"), [], "alerts")
        seconds, cpu_seconds, peaks = zip(
            *((e.seconds, e.cpu_seconds, e.peak_mib) for e in ended), strict=True
        )
        return Cost(max(seconds), sum(cpu_seconds), max(peaks), *traffic)

    def ran(self, minute):
        """The jobs that have run for that minute's slot, in their order. None may have run twice."""
        marks = (line.rpartition(" ") for line in lines_of(self.folder / "marks"))
        names = [name for name, _, slot in marks if slot == iso(self.slot(minute))]
        require([name for name, runs in Counter(names).items() if runs > 1], [], "jobs that ran twice")
        return names

    def tick_that_runs(self, how_many, minute, servers=("web1",)):
        cost = self.tick(minute, servers)
        require(len(self.ran(minute)), how_many, "jobs that ran")
        return cost
