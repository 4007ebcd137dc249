import heapq
from shlex import quote

import click

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, nothing_recorded, output_lines, where
from cronlock.cli.terminal import local_time, say, show_json, table
from cronlock.records.history import RUNS, SKIPS, read_runs
from cronlock.records.run import FAILURES, Run
from cronlock.schedule.settings import Schedule
from cronlock.text import duration

_SHOWN_BY_DEFAULT = 40
_HEADERS = ["JOB", "SLOT", "SERVER", "STARTED", "TOOK", "OUTCOME", "EXIT", "NOTE"]
_TRIGGERS = {"force": "forced", "catch_up": "caught up"}


@click.command("history")
@options.optional_name_argument
@click.option("--failed", is_flag=True, help="Only runs that failed, timed out or died.")
@click.option("--skips", is_flag=True, help="Also the slots that servers skipped.")
@click.option(
    "-n", "--limit", type=click.IntRange(1), metavar="N", help="At most N. Default: 40; all for JSON."
)
@options.timezone_option
@options.json_option
@options.with_schedule(required=False)
def command(
    schedule: Schedule,
    name: str | None,
    failed: bool,
    skips: bool,
    limit: int | None,
    zone: Zone | None,
    as_json: bool,
) -> None:
    """Show the whole fleet's recent runs, newest first.

    \b
    Examples:
      cronlock history
      cronlock history weekly-report --failed
    """
    backend = connect(schedule)
    names = list(find_jobs(schedule, backend, name))
    found = read_runs(backend, names, [RUNS, SKIPS] if skips else [RUNS])
    wanted = (run for run in found if not failed or run.outcome in FAILURES)
    limit = limit or (2**62 if as_json else _SHOWN_BY_DEFAULT)
    runs = heapq.nlargest(limit + 1, wanted, key=lambda run: run.started_at)
    if as_json:
        show_json([run.public() for run in runs[:limit]])
    elif runs:
        header, *lines = table(_HEADERS, (_row(run, zone or schedule.timezone) for run in runs[:limit]))
        click.echo(header)
        for run, line in zip(runs, lines, strict=False):
            click.echo("\n".join([line, *output_lines(run)]))
        if len(runs) > limit:
            say(f"These are the newest {limit}. For more, give --limit.")
    else:
        say(_why_empty(schedule, backend, names, name))


def _why_empty(schedule: Schedule, backend: Backend, names: list[str], name: str | None) -> str:
    of_job = f" of {name}" if name else ""
    if any(read_runs(backend, names, [RUNS])):
        return f"No failure{of_job} is on record."
    if any(read_runs(backend, names, [SKIPS])):
        return f"No run{of_job} is on record, only skips: see `cronlock history --skips`."
    if name:
        return f"No run{of_job} is on record in {where(schedule, backend)}. See `cronlock why {quote(name)}`."
    return nothing_recorded(schedule, backend)


def _row(run: Run, zone: Zone) -> list[str]:
    slot, started = zone.local(run.slot), zone.local(run.started_at)
    attempts = f"{run.attempts} attempts" if run.attempts and run.attempts > 1 else None
    return [
        run.job,
        local_time(run.slot, zone),
        run.server,
        f"{started:%H:%M:%S}" if started.date() == slot.date() else f"{started:%Y-%m-%d %H:%M:%S}",
        "" if run.seconds is None else duration(run.seconds),
        run.outcome.replace("_", " "),
        str(run.exit_code or ""),
        "; ".join(filter(None, [_TRIGGERS.get(run.trigger), attempts, run.reason])),
    ]
