import time

import click

from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, nothing_recorded
from cronlock.cli.terminal import local_time, say, show_json, show_table
from cronlock.records.pauses import Pause
from cronlock.records.run import Run
from cronlock.records.servers import Server
from cronlock.reports.status import JobState, PoolStatus, read_status
from cronlock.schedule.settings import Schedule
from cronlock.text import duration, listed, relative

_SHOWN = 3


@click.command("status")
@options.names_argument
@options.tag_option
@options.json_option
@options.with_schedule(required=False)
def command(schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], as_json: bool) -> None:
    """Show what is running, owed and paused, and how each job last ended.

    \b
    Example:
      cronlock status --json | jq .running
    """
    backend = connect(schedule)
    now = time.time()
    status = read_status(backend, schedule, find_jobs(schedule, backend, names, tags))
    if as_json:
        show_json(status.public())
        return

    jobs, running, pools, pauses, servers, warnings, _ = status
    if names or tags:
        pools = [
            pool for pool in pools if any(each.job and each.job.pool == pool.name for each in jobs.values())
        ]
    if running:
        rows = (_running_row(run, now, schedule.timezone) for run in running)
        show_table(["RUNNING", "SERVER", "PID", "SINCE", "FOR"], rows)
    else:
        say("Nothing is running.")
    _section(
        ["OWED", "SLOT", "WINDOW CLOSES", "REASON"],
        [row for job in jobs.values() for row in _owed_rows(job, now, schedule.timezone)],
    )
    _section(["POOL", "IN USE", "HELD BY", "WAITING"], list(map(_pool_row, pools)))
    _section(
        ["PAUSED", "BY", "SINCE", "ENDS", "REASON"], [_pause_row(pause, now) for pause in pauses.values()]
    )
    if servers or any(job.last for job in jobs.values()):
        _section(
            ["JOB", "LAST RUN", "SERVER", "RESULT"],
            [_last_row(job, now, schedule.timezone) for job in jobs.values()],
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


def _owed_rows(job: JobState, now: float, zone: Zone) -> list[list[str]]:
    rows = [
        [job.name, local_time(each.slot, zone), relative(each.until, now), each.reason]
        for each in job.owed[:_SHOWN]
    ]
    return rows + [[job.name, f"and {job.owed_count - _SHOWN:,} more", "", ""]] * (job.owed_count > _SHOWN)


def _pool_row(pool: PoolStatus) -> list[str]:
    places, queue = pool.state
    holders = [f"{holder.job} on {holder.server}" for holder in places if holder]
    waiting = [
        *(waiter.job for waiter in queue[:_SHOWN]),
        *([f"{len(queue) - _SHOWN:,} more"] if queue[_SHOWN:] else []),
    ]
    name = f"{pool.name} on {pool.server}" if pool.server else pool.name
    return [name, f"{len(holders)} of {len(places)}", ", ".join(holders), listed(waiting) if waiting else ""]


def _pause_row(pause: Pause, now: float) -> list[str]:
    ends = relative(pause.until, now) if pause.until else "on resume"
    whole = f"(the server {pause.server})" if pause.server else "(the whole fleet)"
    return [pause.job or whole, pause.by, relative(pause.since, now), ends, pause.reason or ""]


def _last_row(job: JobState, now: float, zone: Zone) -> list[str]:
    run = job.last
    notes = [run.in_words()] if run else []
    notes += [
        f"still failing: it {each.what} on {each.server}, for {local_time(each.slot, zone)}"
        for each in job.failures
        if not run or each.run_id != run.run_id
    ]
    notes += [f"missed {local_time(job.missed, zone)}: {job.missed_because}"] if job.missed else []
    return [
        job.name,
        relative(run.started_at, now) if run else "none on record",
        run.server if run else "",
        "; ".join(notes),
    ]


def _server_row(server: Server, now: float) -> list[str]:
    return [server.name, relative(server.seen_at, now), server.version, server.schedule or ""]
