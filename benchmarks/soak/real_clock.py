"""Servers that keep their own time: two run `work`, and one has cron start `run` each minute."""

import json
import math
import signal
import threading
import time
from itertools import count

from benchmarks.soak import requests
from benchmarks.soak.evidence import RESTORE
from benchmarks.soak.faults import FAULTS, SHORT, Kind, Strike, keep_frozen
from benchmarks.soak.fleet import seat_of
from benchmarks.soak.jobs import RERUN, every_slot, marked, slot_at
from benchmarks.soak.record import Start
from tests.servers import backups, wait_until

FILE = "real.yaml"
POOLS = {"single": {"size": 1}}
_ALONE = {"without_overlapping": True}
# For each job: the seconds between its slots, those that it takes, and its keys.
_JOBS = {
    **{f"plain{number}": (1, 0, {}) for number in range(3)},
    "plain-slow": (2, 3, {}),
    "plain-alone": (4, 1, _ALONE),
    "plain-overruns": (5, 7, _ALONE),
    "plain-minutely": (60, 20, _ALONE),
    "plain-minutely-long": (60, 45, _ALONE | {"run_in_background": True}),
    "never-lost": (2, 0.2, every_slot() | RERUN),
    "never-lost-after": (2, 0, every_slot() | RERUN | {"needs": ["never-lost"]}),
    "never-lost-minutely": (60, 15, every_slot() | RERUN | {"run_in_background": True}),
    "once": (3, 1, every_slot()),
    "short": (3, 1.5, every_slot(60)),
    "latest": (3, 1, {"catch_up": {"within": "60s"}}),
    "latest-minutely": (60, 10, {"catch_up": {"within": "60s"}}),
    "rerun": (20, 4, RERUN),
    "waits": (5, 3, _ALONE | {"on_overlap": "wait"}),
    "extract": (5, 1, {}),
    "transform": (5, 1, {"needs": ["extract"], "run_in_background": True}),
    "publish": (5, 0, {"needs": ["transform"]}),
    "pooled1": (4, 1, {"pool": "single"}),
    "pooled2": (6, 1, {"pool": "single", "run_in_background": True}),
    "retimed-plain": (2, 0, {}),
    "retimed-owed": (2, 0.2, every_slot() | RERUN),
    "removed-plain": (2, 0, {}),
    "removed-owed": (2, 0.2, every_slot(120)),
    **requests.JOBS,
}
KEYS = {job: keys for job, (_, _, keys) in _JOBS.items()}


def _entry(job, period):
    _, seconds, keys = _JOBS[job]
    steps = [requests.ONLY_IF_RETRIED] if job == requests.RETRIED[0] else []
    steps += marked(f"sleep {seconds}" if seconds else ":", job, keys, POOLS)
    timing = {"every": f"{period} seconds", "on_one_server": True} if period else {}
    return {"name": job, "command": "; ".join(steps), **timing, **keys}


class RealClock:
    """Each of the fleet's servers is a seat. A new container takes the seat over, with a name of its own."""

    def __init__(self, folder, fleet, record, webhook):
        self._folder, self._fleet, self._record, self._webhook = folder, fleet, record, webhook
        self.periods = {job: period for job, (period, _, _) in _JOBS.items()}
        self.names = {seat: seat for seat in fleet.servers}
        self._cron = fleet.servers[-1]
        self._numbers, self._down = count(1), set(fleet.servers)
        self._turn = threading.Lock()
        self._second = int(time.time())
        self.edit()

    def edit(self):
        # So that the file differs even if no job does.
        description = {"description": f"Edit {next(self._numbers)}"}
        jobs = [_entry(job, period) | description for job, period in self.periods.items()]
        alerts = [{"webhook": f"{self._webhook}/real"}]
        draft = self._folder / "draft"
        draft.write_text(
            json.dumps({"lease": f"{self._record.lease}s", "pools": POOLS, "alerts": alerts, "jobs": jobs})
        )
        with self._record.span("edit", periods=self.periods):
            draft.replace(self._folder / FILE)

    def tick(self, is_spare=False):
        """Lets one second pass."""
        slot = slot_at(self._second)
        with self._record.span("tick", slot=slot, is_spare=is_spare):
            with self._turn:
                if self._second % 60 == 0 and self._cron not in self._down:
                    self._start(self._cron)
            self._second += 1
            time.sleep(max(0, self._second - time.time()))

    def bring_up(self, seat, as_new_container=False):
        with self._turn:
            if as_new_container:
                self.names[seat] = f"{seat}-{next(self._numbers)}"
            self._down.discard(seat)
            if seat != self._cron:
                self._start(seat)

    def take_down(self, seat, number=signal.SIGKILL):
        """As a container is stopped: whatever has not ended after ten seconds is killed."""
        name = self.names[seat]
        with self._turn:
            self._down.add(seat)
        if number == signal.SIGTERM:
            for pid in self._fleet.runners(name):
                self._fleet.signal(pid, number)
            deadline = time.monotonic() + 10
            wait_until(lambda: not self._fleet.processes(name) or time.monotonic() > deadline, name)
        self._fleet.kill(name)

    def strike(self, name, store, random):
        seat = random.choice(self._fleet.servers)
        REAL_FAULTS[name].inject(
            Strike(name, Start("", self.names[seat], 0), self._fleet, store, self._record, self)
        )

    def upgrade(self, seat):
        with self._record.span("fault", name="upgrade", effect="killed", server=self.names[seat]):
            self.take_down(seat, signal.SIGTERM)
        self._fleet.upgrade(seat)
        self.bring_up(seat)

    def _start(self, seat):
        name = self.names[seat]
        self._fleet.start(name, ["run" if seat == self._cron else "work", "-c", FILE], [name])


class Restore:
    """Only one, because a store that forgets excuses much: a copy after a third, put back after two."""

    def __init__(self, store, record):
        self._store, self._record = store, record
        self._put_back = None
        self.is_done = False

    def follow(self, progress):
        if progress >= 1 / 3 and not self._put_back:
            self._put_back = backups.BY_KIND[self._store.kind](self._store)
        elif progress >= 2 / 3 and not self.is_done:
            with self._record.span("fault", name=RESTORE, effect="unreachable", forgets=math.inf):
                self._put_back()
            self.is_done = True


def _replace(strike, number, as_new_container):
    seat = seat_of(strike.victim.server)
    with strike.logged(effect="killed", server=strike.victim.server):
        strike.clock.take_down(seat, number)
    strike.clock.bring_up(seat, as_new_container)


def _black_out(strike):
    with strike.logged(effect="killed"):
        for seat in strike.fleet.servers:
            strike.clock.take_down(seat)
    time.sleep(2 * strike.long)
    for seat in strike.fleet.servers:
        strike.clock.bring_up(seat, as_new_container=True)


def _freeze(strike, seconds):
    """Its jobs go on, as when a runner is swapped out."""
    with strike.logged(effect="frozen", server=strike.victim.server):
        keep_frozen(strike, strike.fleet.runners(strike.victim.server), seconds)


def _edit(strike, change=lambda periods: None):
    with strike.logged():
        change(strike.clock.periods)
        strike.clock.edit()


def _retime(periods):
    periods.update({job: 5 - period for job, period in periods.items() if job.startswith("retimed")})


def _remove_or_restore(periods):
    for job in (job for job in _JOBS if job.startswith("removed")):
        if not periods.pop(job, None):
            periods[job] = _JOBS[job][0]


# These take slots away, which is told only ten minutes later.
EARLY_FAULTS = {
    "edit-timing": Kind(lambda strike: _edit(strike, _retime)),
    "edit-jobs": Kind(lambda strike: _edit(strike, _remove_or_restore)),
}
REAL_FAULTS = {
    "kill-server": Kind(lambda strike: _replace(strike, signal.SIGKILL, as_new_container=False)),
    "kill-container": Kind(lambda strike: _replace(strike, signal.SIGKILL, as_new_container=True)),
    "deploy": Kind(lambda strike: _replace(strike, signal.SIGTERM, as_new_container=True)),
    "blackout": Kind(_black_out),
    "pause-server": Kind(lambda strike: _freeze(strike, SHORT)),
    "freeze-server": Kind(lambda strike: _freeze(strike, strike.long)),
    "edit": Kind(_edit),
    **EARLY_FAULTS,
    **{
        name: FAULTS[name]
        for name in ["cut", "lose-replies", "short-stall", "long-stall", "restart", "outage"]
    },
}
