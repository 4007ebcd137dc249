"""What a fleet sends to its backend once it has been in use for a long time."""

import json
import os
import threading
import time
from unittest.mock import patch

from benchmarks.against_laravel.fleet import ALERTS, Fleet, marking, mean_of, once_a_day
from benchmarks.against_laravel.jobs import idle_jobs
from benchmarks.against_laravel.measure import lines_of, require
from benchmarks.against_laravel.rows import figure_row, row
from cronlock.records.history import RUNS, SKIPS, read_runs, write_history
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import announcing_server, read_servers
from cronlock.schedule.load import load
from cronlock.slots.timetable import tick_of
from tests.servers.gate import Gate

# More than history keeps.
_FULL = {RUNS: 1050, SKIPS: 330}
_KEPT_RUNS = 1000
_RUNS_IN_A_PAGE = 8


def _fill_history(fleet, jobs, runs=_FULL[RUNS], skips=0):
    """Of the minutes before the fleet's start. It would take too many real ticks."""
    kinds = [
        (runs, Outcome.SUCCEEDED, {"pid": 123_456, "seconds": 0.012, "exit_code": 0, "attempts": 1}),
        (skips, Outcome.SKIPPED_OTHER_SERVER, {"holder": "web2", "reason": "web2 has taken this slot"}),
    ]
    entries = (
        Run(job["name"], slot, outcome, server="web1", started_at=slot + 0.123, **facts)
        for job in jobs
        for how_many, outcome, facts in kinds
        for slot in map(fleet.slot, range(-how_many, 0))
    )
    with fleet.connect() as backend:
        write_history(backend, entries)


def _require_full_history(fleet, job, last_minute):
    with fleet.connect() as backend:
        slots = {run.slot for run in read_runs(backend, [job["name"]], [RUNS])}
    latest = set(map(fleet.slot, range(last_minute, last_minute - _KEPT_RUNS, -1)))
    require(len(slots & latest), _KEPT_RUNS, "the latest runs in history")


def ordinary_minute(sides, rounds):
    """The first two minutes are left out: they make the jobs' records, and each server's state folder."""
    due, servers = list(map(marking, range(21))), [f"web{number}" for number in range(10)]
    idle = idle_jobs(179, first=len(due))
    fleet = Fleet(sides, due + idle, alerts=ALERTS)
    _fill_history(fleet, due, skips=_FULL[SKIPS])
    _fill_history(fleet, idle, 3 * _RUNS_IN_A_PAGE, skips=3 * _RUNS_IN_A_PAGE)
    cost = mean_of([fleet.tick_that_runs(len(due), minute, servers) for minute in range(6)][2:])
    _require_full_history(fleet, due[0], 5)
    title = "An ordinary minute: 200 jobs of which 21 are due, 10 servers, alerts, full history"
    yield figure_row(title, cost.kib * 1024 / 1e6, "MB", 3, 1, [cost.peak_mib])


def full_history(sides, rounds):
    """Many jobs in a tick, so that what the tick sends in any case does not hide what a run does."""
    jobs, minutes = list(map(marking, range(20))), range(1, _RUNS_IN_A_PAGE + 1)
    full, empty = Fleet(sides, jobs), Fleet(sides, jobs)
    _fill_history(full, jobs)

    def without_history(minute):
        with empty.connect() as backend:
            heads = [backend.key(RUNS, job["name"]) for job in jobs]
        require(sides.redis.call("DEL", *heads), len(jobs), "jobs that had a history")
        return empty.tick_that_runs(len(jobs), minute)

    for fleet in (full, empty):
        fleet.tick(0)
    costs = [mean_of(full.tick_that_runs(len(jobs), minute) for minute in minutes)]
    costs += [mean_of(map(without_history, minutes))]
    _require_full_history(full, jobs[0], minutes[-1])
    title = "Bytes for one more run when history is full, against when it is empty"
    yield row(title, [each.kib / len(jobs) for each in costs], "KiB", 3, 1.2, [e.peak_mib for e in costs])


def gone_servers(sides, rounds):
    def after(names):
        fleet = Fleet(sides, [marking(0)])
        _come_and_go(fleet, names)
        return fleet.tick_that_runs(1, 0, ["cron-last"])

    costs = [after(1000), after(3)]
    title = "Bytes of a tick after 1,000 container names have come and gone, against 3"
    yield row(title, [each.kib for each in costs], "KiB", 1.5, 1.1, [each.peak_mib for each in costs])


def _come_and_go(fleet, names):
    """One a minute, each as its tick would have announced it. The backend's clock cannot be moved along."""
    schedule = load(str(fleet.folder / "schedule.yaml"), None)
    with fleet.connect() as backend, patch("cronlock.records.servers.clock_ahead", lambda store: 0.0):
        for minute in range(-names, 0):
            name, then = f"cron-{-minute:08}-x7k2p", fleet.slot(minute) + 1
            with patch.dict(os.environ, CRONLOCK_SERVER=name), patch.object(time, "time", return_value=then):
                backend.update(announcing_server(backend, schedule, None, fleet.slot(minute + 1)))
            require(name in [server.name for server in read_servers(backend)], True, "the announced server")


def troubles(sides, rounds):
    """No server ticks while the jobs are due, so each misses its slot."""

    def costs_of(count):
        start = tick_of(time.time())
        jobs = [marking(number, cron=once_a_day(start + 60)) for number in range(count)]
        fleet = Fleet(sides, jobs, start, alerts=[{"command": "cat >> told; echo >> told", "repeat": "10m"}])
        fleet.tick_that_runs(0, 0)
        costs = [fleet.tick(5).kib, fleet.tick(16).kib]
        told = [len(json.loads(line)["jobs"]) for line in lines_of(fleet.folder / "told") if line]
        require(told, [count, count], "the jobs in the alert and in its reminder")

        def read_status():
            listed = json.loads(fleet.command(17, "status", "--json").run().output)["troubles"]
            require(len(listed), count, "troubles in `status`")

        _, kib = sides.traffic(read_status)
        return [*costs, kib]

    titles = ["Bytes of the tick that finds 1,000 troubles, against 100", "Of their reminder", "Of `status`"]
    for title, *figures in zip(titles, costs_of(1000), costs_of(100), strict=True):
        yield row(title, figures, "KiB", 12, 10)


class _Meter(Gate):
    """A write costs a unit for each KB of the larger of the old and the new item, even if it is refused."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self.units, self._sizes, self._turn = 0, {}, threading.Lock()

    def admits(self, action, request):
        if action in ("PutItem", "DeleteItem"):
            item = request.get("Item") or request["Key"]
            key = item["cronlock_key"]["S"]
            size = sum(
                len(name) + len(text.encode()) for name, value in item.items() for text in value.values()
            )
            with self._turn:
                self.units += -(-max(size, self._sizes.get(key, 0)) // 1024)
                self._sizes[key] = size
        return True


def dynamodb_units(sides, rounds):
    """All that a tick with one job writes, its announcement too."""
    server, job, minutes = sides.server("dynamodb"), marking(0), range(1, _RUNS_IN_A_PAGE + 1)
    with _Meter(server.port) as meter, patch.dict(os.environ, server.env):
        fleet = Fleet(sides, [job], env=server.env, backend=server.url_through(meter))
        _fill_history(fleet, [job])
        fleet.tick(0)
        meter.units = 0
        cost = mean_of(fleet.tick_that_runs(1, minute) for minute in minutes)
        units = meter.units / len(minutes)
        _require_full_history(fleet, job, minutes[-1])
    require(units >= 4, True, "units for a claim, a lease, its release and history")
    title = "DynamoDB write units for one short run with full history"
    yield figure_row(title, units, "units", 15, 8, [cost.peak_mib])


CASES = {
    "minute": ordinary_minute,
    "full-history": full_history,
    "gone-servers": gone_servers,
    "troubles": troubles,
    "dynamodb-units": dynamodb_units,
}
