"""What `catch_up` and `alerts` add to a tick that has little or nothing to do."""

import json

from benchmarks.against_laravel.fleet import ALERTS
from benchmarks.against_laravel.jobs import due_jobs, idle_jobs, job
from benchmarks.against_laravel.measure import compare, lines_of, require
from benchmarks.against_laravel.rows import figure_row, time_row
from tests.servers import wait_until

_JOBS = 100


def _settled(command):
    """The first tick makes the jobs' records, and may catch up. The second finds nothing left to do."""
    for _ in range(2):
        command._replace(verify=lambda finished: None).run()
    return command


def _connections_row(sides, title, jobs, rounds, **settings):
    proxy = sides.proxy(0)
    command = _settled(sides.tick(jobs, 0, backend=proxy.url, namespace="counted", **settings))
    require(proxy.connections > 0, True, "a connection by the first tick")
    before = proxy.connections
    for _ in range(rounds):
        command.run()
    made = proxy.connections - before
    return figure_row(f"Connections made by {rounds} idle ticks {title}", made, "", 0)


def catch_up(sides, rounds):
    jobs = idle_jobs(_JOBS)
    catching_up = [job | {"catch_up": "6h"} for job in jobs]
    command = _settled(sides.tick(catching_up, 0))
    require(sides.count("cronlock:*:slots:*"), _JOBS, "jobs with a record of their slots")
    found = compare(command, sides.tick(jobs, 0, namespace="plain"), 3 * rounds)
    yield time_row(f"Time of an idle tick of {_JOBS} jobs that all have `catch_up`, against none", found, 1.2)
    yield _connections_row(sides, "with `catch_up`", catching_up, rounds)


def alerts(sides, rounds):
    _prove_alerts_are_sent(sides)
    idle = idle_jobs(_JOBS)
    command = _settled(sides.tick(idle, 0, alerts=ALERTS))
    found = compare(command, sides.tick(idle, 0, namespace="plain"), 3 * rounds)
    require(lines_of(command.folder / "alerts"), [], "alerts from idle ticks")
    yield time_row(f"Time of an idle tick of {_JOBS} jobs with `alerts`, against without", found, 1.2)
    yield _connections_row(sides, "with `alerts`", idle, rounds, alerts=ALERTS)

    jobs = due_jobs(1) + idle[1:]
    command = sides.tick(jobs, 1, namespace="one-due", alerts=ALERTS)
    found = compare(command, sides.tick(jobs, 1, namespace="plain"), rounds)
    require(lines_of(command.folder / "alerts"), [], "alerts from healthy ticks")
    yield time_row("Time of a tick with one of them due, with `alerts` against without", found)


def _prove_alerts_are_sent(sides):
    command = sides.cronlock([job(0) | {"command": "false"}], "run", namespace="failing", alerts=ALERTS)
    with command.running() as runner:
        runner.wait()
    sent = wait_until(lambda: lines_of(command.folder / "alerts"), "the alert for a job that failed", 5)
    require(json.loads(sent[0])["event"], "failed", "the alert's event")


CASES = {"catch-up": catch_up, "alerts": alerts}
