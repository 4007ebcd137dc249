"""`cronlock check`: finds errors and likely mistakes in the schedule."""

import json
import math
from contextlib import closing
from datetime import datetime

import click

from cronlock.backend.client import Backend
from cronlock.cli.fleet import in_zone
from cronlock.cli.options import at_option, instant_of, json_option, schedule_loader, with_schedule
from cronlock.cli.terminal import complain, say, show_json
from cronlock.errors import BAD_INPUT, CronlockError, Invalid
from cronlock.processes.environment import read_job_env_file
from cronlock.records.pauses import read_pauses
from cronlock.records.servers import read_servers
from cronlock.reports.changes import Changes, compare, words
from cronlock.reports.left_behind import pauses_left_behind
from cronlock.reports.unknown_hosts import unknown_hosts
from cronlock.schedule.lint import lint
from cronlock.schedule.settings import Schedule, json_schema
from cronlock.text import count

_WAIT_FOR_BACKEND = 0.5


def _print_schema(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        click.echo(json.dumps(json_schema(), indent=2))
        ctx.exit()


@click.command("check")
@with_schedule()
@click.option(
    "--against",
    metavar="OLD",
    type=click.Path(readable=False),
    help="Also show what changes if this schedule takes the place of that file.",
)
@at_option
@click.option("--strict", is_flag=True, help="Fail on a warning too. Use this in CI.")
@click.option(
    "--file-only",
    is_flag=True,
    help="For CI: leave out what only a real server can know, such as users, folders, programs, "
    "dotenv files, variables, a missing list, the pauses and the hosts.",
)
@json_option
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the schedule's JSON Schema, for editors, and exit.",
)
def command(schedule: Schedule, against: str | None, at: datetime | None, strict: bool, as_json: bool) -> int:
    """Find errors and likely mistakes in the schedule.

    It runs no job. The exit status is 2 if there is an error. Warnings leave it at 0, unless you give
    --strict. If the backend answers at once, it also warns of each pause whose job is not in the schedule,
    and of each name under `hosts` that fits no server. That job may be another file's, and that server may be
    still to come, so these warnings never change the exit status.

    It warns of jobs that every server would run, keys that do nothing without another, timings that may not
    mean what they seem to, chains that can stall, commands that the shell cannot parse or cron cannot find,
    and secrets that a job could read.

    With --against, it shows the jobs that are added, removed and changed, and the slots that each gains and
    loses in the next seven days. It warns of a rename without `id`, a day or other period that gets two runs
    or none, a lock or `catch_up` that goes, and another backend or namespace.

    \b
    For completion in an editor, save the schema, and begin the schedule with:
      # yaml-language-server: $schema=./schedule.schema.json

    \b
    Examples:
      cronlock check -c deploy/schedule.yaml
      cronlock check --file-only --strict
      cronlock check --against /srv/shop/current/schedule.yaml
      cronlock check --schema > schedule.schema.json
    """
    now = instant_of(at, schedule.timezone)
    errors, warnings = lint(schedule, now, read_job_env_file)
    changes = None
    if against is not None:
        old = _load_old(against)
        changes = compare(old, schedule, math.ceil(now))
        warnings += _unread_parts(old) + words.warnings(changes, schedule)
    # Before the warnings about the fleet are added, which never change it.
    status = BAD_INPUT if errors or (strict and warnings) else 0
    if not schedule.file_only:
        warnings += _warnings_about_fleet(schedule)

    if as_json:
        show_json(_public(schedule, errors, warnings, changes))
    else:
        _show(schedule, errors, warnings)
        if changes:
            _show_changes(changes)
    return status


def _load_old(path: str) -> Schedule:
    if not path:
        raise Invalid("--against is empty. Give it the path of the old schedule")
    try:
        return schedule_loader(path)()
    except Invalid as error:
        raise Invalid(f"--against: {error}") from None


def _unread_parts(old: Schedule) -> list[str]:
    """A warning for each file of the old schedule whose jobs are unknown, and so would seem to be new."""
    about_jobs = set(old.problem_of.values())
    return [f"--against: {problem}" for problem in old.problems if problem not in about_jobs]


def _warnings_about_fleet(schedule: Schedule) -> list[str]:
    """About pauses without a job, and hosts without a server. None if the backend is slow or down."""
    try:
        with closing(Backend(schedule.backend, schedule.namespace, _WAIT_FOR_BACKEND)) as backend:
            about_pauses = pauses_left_behind(backend, schedule, read_pauses(backend))
            warnings = [in_zone(warning, schedule.timezone) for warning in about_pauses]
            return warnings + list(unknown_hosts(schedule, read_servers(backend)))
    except CronlockError:
        return []


def _show(schedule: Schedule, errors: list[str], warnings: list[str]) -> None:
    for error in errors:
        complain(error)
    for warning in warnings:
        complain(f"warning: {warning}")
    totals = []
    if errors:
        totals.append(count(len(errors), "error"))
    if warnings:
        totals.append(count(len(warnings), "warning"))
    problems = ", ".join(totals) or "no problems"
    say(f"{schedule.path}: {count(len(schedule.jobs), 'valid job')}, {problems}")


def _show_changes(changes: Changes) -> None:
    say(f"Against the old schedule: {words.summary(changes)}")
    for paragraph in words.paragraphs(changes):
        say()
        for line in paragraph:
            say(line)


def _public(
    schedule: Schedule, errors: list[str], warnings: list[str], changes: Changes | None
) -> dict[str, object]:
    fields: dict[str, object] = {
        "path": schedule.path,
        "jobs": len(schedule.jobs),
        "errors": errors,
        "warnings": warnings,
    }
    if changes:
        fields["changes"] = words.public(changes)
    return fields
