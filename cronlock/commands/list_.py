from datetime import datetime
from functools import cache
from itertools import islice
from typing import NamedTuple

import click

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.terminal import complain, local_time, say, show_json, show_table
from cronlock.errors import BAD_INPUT, CronlockError
from cronlock.records.pauses import Pauses, pause_of, read_pauses
from cronlock.reports.activity import read_activity
from cronlock.schedule.chain import Link, chain
from cronlock.schedule.describe import keys_in_words, locks_in_words, schedule_in_words
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import iso, relative

_HEADERS = ["JOB", "SCHEDULE", "NEXT DUE", "LOCKS", "NOW", "DESCRIPTION"]
_SLOTS_IN_FULL = 3
_LEFT_OUT = {None: "", "repeated": " (see above)", "too deep": " (and more)"}


@click.command("list")
@options.names_argument
@options.tag_option
@click.option("--next", "how_many", type=click.IntRange(1, 10_000), metavar="N", help="Show N due times.")
@options.at_option
@options.timezone_option
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    how_many: int | None,
    at: datetime | None,
    zone: Zone | None,
    as_json: bool,
) -> int:
    """Show the jobs, when each is due next, and who runs it now.

    Give one job's name to see all of its keys, the jobs that it needs and the jobs that need it. Give several
    names, a glob or a tag to see only those jobs.

    \b
    Examples:
      cronlock list
      cronlock list weekly-report
      cronlock list 'sync-*' --tag billing
      cronlock list --next 5 --at 2026-03-28T12:00 --timezone Asia/Tokyo
    """
    for problem in schedule.problems:
        complain(problem)
    jobs, now = schedule.select(names, tags), options.instant_of(at, schedule.timezone)
    in_full = len(names) == 1 and not tags and not as_json and schedule.find(names[0])
    status, running, pauses = _ask_the_backend(schedule, jobs)
    slots_of = cache(
        lambda timing: list(islice(timing.after(now), how_many or (_SLOTS_IN_FULL if in_full else 1)))
    )
    listed = [
        _Listed(
            job,
            slots_of(job.timing) if job.enabled else [],
            ", ".join(sorted(running.get(job.name, ()))) or None,
            pause_of(pauses, job) is not None,
        )
        for job in jobs
    ]
    if as_json:
        show_json([_entry(schedule, each, bool(how_many)) for each in listed])
    elif in_full:
        _show_in_full(schedule, listed[0], zone, now)
    elif listed:
        show_table(_HEADERS, [row for each in listed for row in _rows(each, zone, None if how_many else now)])
    elif not schedule.problems:
        say(f"{schedule.path} has no jobs yet. Add one under 'jobs:', or see `cronlock import --help`.")
    return max(status, BAD_INPUT if schedule.problems else 0)


class _Listed(NamedTuple):
    job: Job
    upcoming: list[int]
    servers: str | None
    paused: bool

    @property
    def state(self) -> str:
        running = [f"running on {self.servers}"] if self.servers else []
        return ", ".join(running + ["paused"] * self.paused)

    @property
    def why_not_due(self) -> str:
        return "never" if self.job.enabled else "disabled"


def _rows(listed: _Listed, zone: Zone | None, shorten_from: float | None) -> list[list[str]]:
    job = listed.job
    times = [_time(slot, zone or job.timing.zone, shorten_from) for slot in listed.upcoming]
    first, *later = times or [listed.why_not_due]
    return [
        [job.name, schedule_in_words(job), first, locks_in_words(job), listed.state, job.description],
        *(["", "", time, "", "", ""] for time in later),
    ]


def _time(slot: int, zone: Zone, shorten_from: float | None) -> str:
    if shorten_from is None:
        return local_time(slot, zone)
    weekday, date, *clock = local_time(slot, zone).split()
    return " ".join([weekday, *clock]) if slot - shorten_from < 6 * DAY else date


def _show_in_full(schedule: Schedule, listed: _Listed, zone: Zone | None, now: float) -> None:
    job = listed.job
    times = (
        f"{local_time(slot, zone or job.timing.zone)}, {relative(slot, now)}" for slot in listed.upcoming
    )
    words = job.timing.in_words() + (
        f" ({job.cron})" if job.cron and job.cron not in job.timing.in_words() else ""
    )
    facts = {
        "name": job.name,
        "file": f"{schedule.shown(job.path)}:{job.line}",
        "schedule": words if job.has_own_timing else f"that of {job.needs[0]}: {words}",
        "timezone": job.timing.zone.name,
        "next due": "\n".join(times) or listed.why_not_due,
        "now": listed.state,
        **keys_in_words(job),
    }
    width = max(map(len, facts)) + 2
    for name, text in facts.items():
        for number, line in enumerate(text.splitlines()):
            say(f"{'' if number else name:{width}}{line}")
    if job.needs:
        _show_tree("It waits for:", chain(schedule, job, "needs"))
    if job.needed_by:
        _show_tree("These wait for it:", chain(schedule, job, "needed_by"))


def _show_tree(title: str, links: list[Link]) -> None:
    say()
    say(title)
    for job, lasts, left_out in links:
        lines = "".join("    " if last else "│   " for last in lasts[:-1])
        lines += "".join("└── " if last else "├── " for last in lasts[-1:])
        when = f" ({job.timing.in_words(most_dates=1)})" if job.has_own_timing else ""
        say(f"  {lines}{job.name}{when if job.enabled else ' (disabled)'}{_LEFT_OUT[left_out]}")


def _ask_the_backend(schedule: Schedule, jobs: list[Job]) -> tuple[int, dict[str, set[str]], Pauses]:
    backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout / 2)
    running: dict[str, set[str]] = {}
    try:
        for run in read_activity(backend, {job.name: job for job in jobs}).running:
            running.setdefault(run.job, set()).add(run.server)
        return 0, running, read_pauses(backend)
    except CronlockError as error:
        complain(f"cannot tell what is running or paused: {error}")
        return error.status, running, {}


def _entry(schedule: Schedule, listed: _Listed, with_upcoming: bool) -> dict[str, object]:
    job, upcoming = listed.job, listed.upcoming
    capped = 0 < job.without_overlapping < float("inf")
    return {
        "name": job.name,
        "description": job.description or None,
        "enabled": job.enabled,
        "schedule": job.timing.text,
        "timezone": job.timing.zone.name,
        "next_due": iso(upcoming[0]) if upcoming else None,
        "on_one_server": job.on_one_server,
        "without_overlapping": bool(job.without_overlapping),
        "overlap_cap_seconds": job.without_overlapping if capped else None,
        "run_in_background": job.run_in_background,
        "tags": job.tags,
        "needs": job.needs,
        "needed_by": job.needed_by,
        "pool": job.pool,
        "file": schedule.shown(job.path),
        "line": job.line,
        "running": listed.servers,
        "paused": listed.paused,
        **({"upcoming": list(map(iso, upcoming))} if with_upcoming else {}),
    }
