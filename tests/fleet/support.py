"""A recent past, for commands that compare the record with the real clock."""

import time
from contextlib import closing

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, write_history
from cronlock.records.run import Run
from cronlock.text import iso
from tests.servers import wait_until

# A whole hour, at least five hours ago.
START = int(time.time()) // 3600 * 3600 - 5 * 3600


def slot(minutes):
    return iso(START + 60 * minutes)


def tick(site, minutes, *arguments, **options):
    return site.cronlock("run", "--json", "--at", slot(minutes), *arguments, **options)


def start_tick(site, minutes, **options):
    """Returns once history has the run, which is a moment after its job has started."""
    runner = site.start("run", "--json", "--at", slot(minutes), **options)
    wait_until(lambda: '"running"' in (site.stored(RUNS, "job") or ""), "the run to be recorded")
    return runner


def connect(site, url=None):
    return closing(Backend(url or site.settings["backend"], site.settings["namespace"], patience=60))


def move_clock(monkeypatch, seconds):
    """Of this process."""
    before = time.time
    monkeypatch.setattr(time, "time", lambda: before() + seconds)


def fill(site, outcome, minutes, **facts):
    """Records what would take too many real ticks."""
    runs = [
        Run("job", at, outcome, **{"server": "a", "started_at": at} | facts)
        for at in (START + 60 * m for m in minutes)
    ]
    with connect(site) as backend:
        write_history(backend, runs)


def history(site, *arguments):
    return site.cronlock("history", "--json", *arguments).json
