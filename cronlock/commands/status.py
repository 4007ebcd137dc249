import time

import click

from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, nothing_recorded
from cronlock.cli.terminal import local_time, say, show_json, show_table
from cronlock.records.pauses import Pause, read_pauses
from cronlock.records.run import Run
from cronlock.records.servers import Server, disagreements, read_servers
from cronlock.reports.activity import read_activity
from cronlock.schedule.settings import Schedule
from cronlock.text import duration, iso, relative


@click.command("status")
@options.json_option
@options.with_schedule(required=False)
def command(schedule: Schedule, as_json: bool) -> None:
    """Show what runs where, what is paused, last results, and the servers.

    \b
    Example:
      cronlock status --json | jq .running
    """
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend)
    running, last = read_activity(backend, jobs)
    pauses, servers, now = read_pauses(backend).values(), read_servers(backend), time.time()
    warnings = [*schedule.problems, *disagreements(servers, now)]
    if as_json:
        facts = {
            "running": [run.public() for run in running],
            "paused": [pause.public() for pause in pauses],
            "jobs": [{"name": name, "last": last[name].public() if name in last else None} for name in jobs],
            "servers": [server._asdict() | {"seen_at": iso(server.seen_at)} for server in servers],
            "warnings": warnings,
        }
        show_json(facts)
        return

    if running:
        rows = (_running_row(run, now, schedule.timezone) for run in running)
        show_table(["RUNNING", "SERVER", "PID", "SINCE", "FOR"], rows)
    else:
        say("Nothing is running.")
    _section(["PAUSED", "BY", "SINCE", "ENDS", "REASON"], [_pause_row(pause, now) for pause in pauses])
    if last or servers:
        _section(
            ["JOB", "LAST RUN", "SERVER", "RESULT"], [_last_row(name, last.get(name), now) for name in jobs]
        )
        _section(["SERVER", "LAST SEEN", "VERSION", "SCHEDULE"], [_server_row(each, now) for each in servers])
    elif not running:
        say(nothing_recorded(schedule, backend))
    if warnings:
        say()
    for warning in warnings:
        say(f"Warning: {warning}")


def _section(headers: list[str], rows: list[list[str]]) -> None:
    if rows:
        say()
        show_table(headers, rows)


def _running_row(run: Run, now: float, zone: Zone) -> list[str]:
    since = local_time(run.started_at, zone)
    return [run.job, run.server, str(run.pid), since, duration(max(0, now - run.started_at))]


def _pause_row(pause: Pause, now: float) -> list[str]:
    ends = relative(pause.until, now) if pause.until else "on resume"
    return [pause.job or "(the whole fleet)", pause.by, relative(pause.since, now), ends, pause.reason or ""]


def _last_row(name: str, run: Run | None, now: float) -> list[str]:
    if not run:
        return [name, "none on record", "", ""]
    return [name, relative(run.started_at, now), run.server, run.in_words()]


def _server_row(server: Server, now: float) -> list[str]:
    return [server.name, relative(server.seen_at, now), server.version, server.schedule or ""]
