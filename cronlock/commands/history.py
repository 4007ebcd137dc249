import heapq
import time
from fnmatch import fnmatchcase

import click

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import (
    connect,
    find_jobs,
    in_zone,
    names_as_given,
    nothing_recorded,
    output_lines,
    source_in_words,
)
from cronlock.cli.terminal import local_time, say, show_json, show_table, table
from cronlock.records.actions import read_actions
from cronlock.records.history import OWED, RUNS, SKIPS
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.reports.activity import Jobs
from cronlock.reports.explain import with_endings
from cronlock.reports.names import read_named_runs
from cronlock.reports.status import read_accounts
from cronlock.reports.words import how_it_was_asked_for
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, duration

_SHOWN_BY_DEFAULT = 40
_HEADERS = ["JOB", "SLOT", "SERVER", "STARTED", "TOOK", "OUTCOME", "EXIT", "NOTE"]
_TRIGGERS = {"catch_up": "caught up", "rerun": "run again"}


@click.command("history")
@options.names_argument
@options.tag_option
@click.option("--since", type=options.DURATION, help="Only what started this long ago or later, like 12h.")
@click.option(
    "--server", "servers", metavar="NAME", multiple=True, help="Only on this server. It can be a glob."
)
@click.option("--failed", is_flag=True, help="Only runs that failed, timed out or died, and missed slots.")
@click.option("--skips", is_flag=True, help="Also the slots that were skipped or had to wait.")
@click.option(
    "--actions",
    is_flag=True,
    help="Instead of runs, show who paused, resumed, stopped, unlocked, forced, backfilled, retried, started "
    "or marked what. The latest 1,000 are kept, for 400 days.",
)
@click.option(
    "-n", "--limit", type=click.IntRange(1), metavar="N", help="At most N. Default: 40; all for JSON."
)
@options.timezone_option
@options.json_option
@options.with_schedule(required=False)
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    since: float | None,
    servers: tuple[str, ...],
    failed: bool,
    skips: bool,
    actions: bool,
    limit: int | None,
    zone: Zone | None,
    as_json: bool,
) -> None:
    """Show the whole fleet's recent runs, newest first.

    Without a name it covers the jobs of this schedule and of `exec`. To see a job that has left the schedule,
    name it.

    \b
    Examples:
      cronlock history
      cronlock history weekly-report --failed
      cronlock history --tag etl --since 12h --server 'web*'
      cronlock history --actions
    """
    if actions and (servers or failed or skips):
        raise click.UsageError("--server, --failed and --skips pick runs, so they do not go with --actions")
    backend, zone = connect(schedule), zone or schedule.timezone
    found = find_jobs(schedule, backend, names, tags)
    earliest = time.time() - since if since else 0
    limit = limit or (2**62 if as_json else _SHOWN_BY_DEFAULT)
    if actions:
        _show_actions(schedule, backend, found if names or tags else None, earliest, limit, zone, as_json)
        return

    def is_wanted(run: Run) -> bool:
        is_there = not servers or any(fnmatchcase(run.server.lower(), glob.lower()) for glob in servers)
        is_of_kind = (
            run.outcome in (*FAILURES, Outcome.MISSED)
            if failed
            else skips or not run.is_skip or run.outcome == Outcome.MISSED
        )
        return is_of_kind and is_there and run.started_at >= earliest

    newest = None if failed or servers else limit + 1
    recorded = list(
        read_named_runs(backend, schedule, found, [RUNS, OWED, *([SKIPS] if skips else [])], newest)
    )
    every = with_endings(recorded, read_accounts(backend, schedule, found))
    wanted = (run for run in every if is_wanted(run) and run.job in found)
    runs = heapq.nlargest(limit + 1, wanted, key=lambda run: (run.started_at, run.slot))
    if as_json:
        show_json([run.public() for run in runs[:limit]])
    elif runs:
        header, *lines = table(_HEADERS, (_row(run, zone) for run in runs[:limit]))
        click.echo(header)
        for run, line in zip(runs, lines, strict=False):
            click.echo("\n".join([line, *output_lines(run)]))
        if len(runs) > limit:
            say(f"These are the newest {limit}. For more, give --limit.")
    elif since or servers:
        say("Nothing on record matches. Without --since and --server, there may be more.")
    else:
        named = names_as_given(schedule, names, tags, found)
        say(_why_empty(schedule, backend, found, named[0] if len(named) == 1 and names else None))


def _show_actions(
    schedule: Schedule,
    backend: Backend,
    jobs: Jobs | None,
    earliest: float,
    limit: int,
    zone: Zone,
    as_json: bool,
) -> None:
    wanted = {*(jobs or ()), *(job.group for job in (jobs or {}).values() if job and job.group)}
    recorded = read_actions(backend, None if jobs else limit + 1)
    named = (each._replace(job=each.job and schedule.name_of(each.job)) for each in recorded)
    actions = [each for each in named if each.time >= earliest and (not jobs or each.job in wanted)]
    if as_json:
        show_json([each.public() for each in actions[:limit]])
    elif actions:
        rows = (
            [local_time(time, zone), action, job or "", by or "", reason or ""]
            for time, action, job, by, reason in actions[:limit]
        )
        show_table(["TIME", "ACTION", "JOB", "BY", "REASON"], rows)
        if len(actions) > limit:
            say(f"These are the newest {limit}. For more, give --limit.")
    else:
        subject = "No such action" if jobs or earliest else "No action"
        say(f"{subject} is on record in {source_in_words(schedule, backend)}.")


def _why_empty(schedule: Schedule, backend: Backend, jobs: Jobs, name: str | None) -> str:
    of_job = f" of {name}" if name else ""
    if any(read_named_runs(backend, schedule, jobs, [RUNS], 1)):
        return f"No failure{of_job} is on record."
    if any(read_named_runs(backend, schedule, jobs, [SKIPS, OWED], 1)):
        return f"No run{of_job} is on record, only skips: see `cronlock history --skips`."
    if name:
        source = source_in_words(schedule, backend)
        return f"No run{of_job} is on record in {source}. See `{command_line('why', name)}`."
    return nothing_recorded(schedule, backend)


def _row(run: Run, zone: Zone) -> list[str]:
    slot, started = zone.local(run.slot), zone.local(run.started_at)
    attempts = f"{run.attempts} attempts" if run.attempts and run.attempts > 1 else None
    how = _TRIGGERS.get(run.trigger) or how_it_was_asked_for(run)
    return [
        run.job,
        local_time(run.slot, zone),
        "" if run.outcome == Outcome.MISSED else run.server,
        f"{started:%H:%M:%S}" if started.date() == slot.date() else f"{started:%Y-%m-%d %H:%M:%S}",
        "" if run.seconds is None else duration(run.seconds),
        run.outcome.replace("_", " "),
        str(run.exit_code or ""),
        "; ".join(filter(None, [how, attempts, in_zone(run.reason or "", zone)])),
    ]
