"""`cronlock history`: the recent runs of the whole fleet, or what people did to it."""

import heapq
import time
from fnmatch import fnmatchcase
from typing import NamedTuple

import click

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY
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
from cronlock.records.actions import Action, read_actions
from cronlock.records.history import OWED, RUNS, SKIPS
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.reports.activity import Jobs
from cronlock.reports.explain import with_new_history
from cronlock.reports.names import read_named_runs
from cronlock.reports.status import load_snapshot
from cronlock.reports.summary import Summary, summarize
from cronlock.reports.words import how_it_was_asked_for
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, duration, memory

_SHOWN_BY_DEFAULT = 40
_NO_LIMIT = 2**62
_RUN_HEADERS = ["JOB", "SLOT", "SERVER", "STARTED", "TOOK", "OUTCOME", "EXIT", "NOTE"]
_SUMMARY_HEADERS = ["JOB", "RUNS", "FAILURES", "MEDIAN", "P95", "MEMORY", "CHANGE"]
_SUMMED_UP_BY_DEFAULT = 7 * DAY
_ACTION_HEADERS = ["TIME", "ACTION", "JOB", "BY", "REASON"]
_TRIGGER_IN_WORDS = {"catch_up": "caught up", "rerun": "run again"}


class _RunFilter(NamedTuple):
    """Which runs the options ask for."""

    earliest: float
    server_globs: tuple[str, ...]
    only_failed: bool
    with_skips: bool

    def lets_through(self, run: Run) -> bool:
        return run.started_at >= self.earliest and self._wants_outcome(run) and self._wants_server(run)

    def _wants_outcome(self, run: Run) -> bool:
        if run.outcome == Outcome.MISSED:
            return True
        if self.only_failed:
            return run.outcome in FAILURES
        return self.with_skips or not run.is_skip

    def _wants_server(self, run: Run) -> bool:
        if not self.server_globs:
            return True
        return any(fnmatchcase(run.server.lower(), glob.lower()) for glob in self.server_globs)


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
    "--summary",
    is_flag=True,
    help="Instead of runs, show each job's failures, times and peak memory since --since (default: 7d), and "
    "how its median time has changed against the period before.",
)
@click.option(
    "-n", "--limit", type=click.IntRange(1), metavar="N", help="At most N. Default: 40; all for JSON."
)
@options.timezone_option
@options.json_option
@options.with_schedule(required=False, or_last_good=True)
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    since: float | None,
    servers: tuple[str, ...],
    failed: bool,
    skips: bool,
    actions: bool,
    summary: bool,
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
      cronlock history --summary --since 30d
      cronlock history --actions
    """
    _check_options(actions, servers, failed, skips)
    if summary and (actions or failed or skips or limit):
        raise click.UsageError("--summary covers all runs. Leave out --actions, --failed, --skips and -n")
    zone = zone or schedule.timezone
    if not limit:
        limit = _NO_LIMIT if as_json else _SHOWN_BY_DEFAULT

    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    earliest = time.time() - since if since else 0
    history = _History(backend, schedule, zone, limit, as_json)
    if summary:
        history.show_summary(jobs, since or _SUMMED_UP_BY_DEFAULT, servers)
    elif actions:
        history.show_actions(jobs if names or tags else {}, earliest)
    else:
        wanted = _RunFilter(earliest, servers, failed, skips)
        history.show_runs(jobs, wanted, _the_one_job_named(schedule, names, tags, jobs))


def _check_options(actions: bool, servers: tuple[str, ...], failed: bool, skips: bool) -> None:
    if actions and (servers or failed or skips):
        raise click.UsageError("--server, --failed and --skips pick runs, so they do not go with --actions")


class _History(NamedTuple):
    """Reads the newest entries and prints them. It reads one beyond `limit`, to learn if there are more."""

    backend: Backend
    schedule: Schedule
    zone: Zone
    limit: int
    as_json: bool

    def show_runs(self, jobs: Jobs, wanted: _RunFilter, only_name: str | None) -> None:
        runs = _newest_runs(self.backend, self.schedule, jobs, wanted, self.limit + 1)
        shown = runs[: self.limit]
        if self.as_json:
            show_json([run.public() for run in shown])
        elif runs:
            _show_table_of_runs(shown, self.zone)
            self._say_if_there_are_more(len(runs))
        elif wanted.earliest or wanted.server_globs:
            say("Nothing on record matches. Without --since and --server, there may be more.")
        else:
            say(_why_no_run(self.schedule, self.backend, jobs, only_name))

    def show_actions(self, only_jobs: Jobs, earliest: float) -> None:
        actions = _newest_actions(self.backend, self.schedule, only_jobs, earliest, self.limit + 1)
        shown = actions[: self.limit]
        if self.as_json:
            show_json([action.public() for action in shown])
        elif actions:
            show_table(_ACTION_HEADERS, (_action_row(action, self.zone) for action in shown))
            self._say_if_there_are_more(len(actions))
        else:
            subject = "No such action" if only_jobs or earliest else "No action"
            say(f"{subject} is on record in {source_in_words(self.schedule, self.backend)}.")

    def show_summary(self, jobs: Jobs, length: float, servers: tuple[str, ...]) -> None:
        start = time.time() - length
        wanted = _RunFilter(start - length, servers, only_failed=False, with_skips=False)
        runs = read_named_runs(self.backend, self.schedule, jobs, [RUNS], since=wanted.earliest)
        summaries = summarize(jobs, filter(wanted.lets_through, runs), start, length)
        if self.as_json:
            show_json([summary._asdict() for summary in summaries])
        elif summaries:
            show_table(_SUMMARY_HEADERS, map(_summary_row, summaries))
        else:
            say(nothing_recorded(self.schedule, self.backend))

    def _say_if_there_are_more(self, found: int) -> None:
        if found > self.limit:
            say(f"These are the newest {self.limit}. For more, give --limit.")


def _newest_runs(
    backend: Backend, schedule: Schedule, jobs: Jobs, wanted: _RunFilter, most: int
) -> list[Run]:
    kinds = [RUNS, OWED, SKIPS] if wanted.with_skips else [RUNS, OWED]
    # These two filters can pass over any number of newer runs, so they need all of history.
    most_of_each_job = None if wanted.only_failed or wanted.server_globs else most
    recorded = list(read_named_runs(backend, schedule, jobs, kinds, most_of_each_job))
    every_run = with_new_history(recorded, load_snapshot(backend, schedule, jobs))
    runs = (run for run in every_run if wanted.lets_through(run) and run.job in jobs)
    return heapq.nlargest(most, runs, key=lambda run: (run.started_at, run.slot))


def _newest_actions(
    backend: Backend, schedule: Schedule, only_jobs: Jobs, earliest: float, enough: int
) -> list[Action]:
    """With the jobs' present names. An action on a job with `for_each` counts for each of its items."""
    wanted_names = set(only_jobs)
    wanted_names.update(job.group for job in only_jobs.values() if job and job.group)
    actions = []
    for action in read_actions(backend, None if only_jobs else enough):
        if action.job:
            action = action._replace(job=schedule.name_of(action.job))
        if action.time >= earliest and (not only_jobs or action.job in wanted_names):
            actions.append(action)
    return actions


def _show_table_of_runs(runs: list[Run], zone: Zone) -> None:
    """The end of a failed run's output goes below its row."""
    header, *lines = table(_RUN_HEADERS, (_run_row(run, zone) for run in runs))
    click.echo(header)
    for run, line in zip(runs, lines, strict=True):
        click.echo("\n".join([line, *output_lines(run)]))


def _summary_row(summary: Summary) -> list[str]:
    return [
        summary.job,
        str(summary.runs),
        str(summary.failures),
        "" if summary.median_seconds is None else duration(summary.median_seconds),
        "" if summary.p95_seconds is None else duration(summary.p95_seconds),
        "" if summary.max_rss is None else memory(summary.max_rss),
        "" if summary.change is None else f"{summary.change:+.0%}",
    ]


def _action_row(action: Action, zone: Zone) -> list[str]:
    when = local_time(action.time, zone)
    return [when, action.action, action.job or "", action.by or "", action.reason or ""]


def _run_row(run: Run, zone: Zone) -> list[str]:
    started = zone.local(run.started_at)
    started_on_the_slots_day = started.date() == zone.local(run.slot).date()
    return [
        run.job,
        local_time(run.slot, zone),
        "" if run.outcome == Outcome.MISSED else run.server,
        f"{started:%H:%M:%S}" if started_on_the_slots_day else f"{started:%Y-%m-%d %H:%M:%S}",
        "" if run.seconds is None else duration(run.seconds),
        run.outcome.replace("_", " "),
        str(run.exit_code or ""),
        _note(run, zone),
    ]


def _note(run: Run, zone: Zone) -> str:
    parts = []
    if cause := _TRIGGER_IN_WORDS.get(run.trigger) or how_it_was_asked_for(run):
        parts.append(cause)
    if run.attempts and run.attempts > 1:
        parts.append(f"{run.attempts} attempts")
    if run.reason:
        parts.append(in_zone(run.reason, zone))
    return "; ".join(parts)


def _the_one_job_named(
    schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], jobs: Jobs
) -> str | None:
    given = names_as_given(schedule, names, tags, jobs)
    return given[0] if names and len(given) == 1 else None


def _why_no_run(schedule: Schedule, backend: Backend, jobs: Jobs, name: str | None) -> str:
    of_job = f" of {name}" if name else ""
    if any(read_named_runs(backend, schedule, jobs, [RUNS], 1)):
        return f"No failure{of_job} is on record."
    if any(read_named_runs(backend, schedule, jobs, [SKIPS, OWED], 1)):
        return f"No run{of_job} is on record, only skips: see `cronlock history --skips`."
    if name:
        source = source_in_words(schedule, backend)
        return f"No run{of_job} is on record in {source}. See `{command_line('why', name)}`."
    return nothing_recorded(schedule, backend)
