from datetime import datetime
from functools import cache
from itertools import islice

import click

from cronlock.backend.client import Backend
from cronlock.calendar.timing import Timing
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.terminal import complain, local_time, say, show_json, show_table
from cronlock.errors import BAD_INPUT, CronlockError
from cronlock.records.pauses import Pauses, pause_of, read_pauses
from cronlock.reports.activity import read_activity
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import duration, iso, relative

_PATIENCE = 2.5
_HEADERS = ["JOB", "SCHEDULE", "NEXT DUE", "", "LOCKS", "NOW", "DESCRIPTION"]


@click.command("list")
@click.option("--next", "how_many", type=click.IntRange(1, 10_000), metavar="N", help="Show N due times.")
@options.at_option
@options.timezone_option
@options.json_option
@options.with_schedule()
def command(
    schedule: Schedule, how_many: int | None, at: datetime | None, zone: Zone | None, as_json: bool
) -> int:
    """Show the jobs, when each is due next, and who runs it now.

    \b
    Examples:
      cronlock list
      cronlock list --next 5 --at 2026-03-28T12:00 --timezone Asia/Tokyo
    """
    now = options.instant_of(at, schedule.timezone)
    status, running, pauses = _ask_the_backend(schedule)
    slots_of = cache(lambda timing: list(islice(timing.after(now), how_many or 1)))
    words_of = cache(_schedule_in_words)
    entries, rows = [], []
    for job in schedule.jobs:
        upcoming = slots_of(job.timing) if job.enabled else []
        servers = ", ".join(sorted(running.get(job.name, ()))) or None
        paused = pause_of(pauses, job.name, job.even_when_paused) is not None
        if as_json:
            entry = _entry(job, upcoming) | {"running": servers, "paused": paused}
            entries.append(entry | ({"upcoming": list(map(iso, upcoming))} if how_many else {}))
            continue
        first, *later = [
            [local_time(slot, zone or job.timing.zone), relative(slot, now)] for slot in upcoming
        ] or [["never" if job.enabled else "disabled", ""]]
        state = ", ".join(filter(None, [servers and f"running on {servers}", "paused" if paused else None]))
        rows.append(
            [job.name, words_of(job.timing) + _window(job), *first, _locks(job), state, job.description]
        )
        rows += [["", "", *times, "", "", ""] for times in later]

    if as_json:
        show_json(entries)
    elif rows:
        show_table(_HEADERS, rows)
    elif not schedule.problems:
        say(f"{schedule.path} has no jobs yet. Add one under 'jobs:', or see `cronlock import --help`.")
    for problem in schedule.problems:
        complain(problem)
    return max(status, BAD_INPUT if schedule.problems else 0)


def _ask_the_backend(schedule: Schedule) -> tuple[int, dict[str, set[str]], Pauses]:
    backend = Backend(schedule.backend, schedule.namespace, _PATIENCE)
    running: dict[str, set[str]] = {}
    try:
        for run in read_activity(backend, {job.name: job for job in schedule.jobs}).running:
            running.setdefault(run.job, set()).add(run.server)
        return 0, running, read_pauses(backend)
    except CronlockError as error:
        complain(f"cannot tell what is running or paused: {error}")
        return error.status, running, {}


def _entry(job: Job, upcoming: list[int]) -> dict[str, object]:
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
    }


def _schedule_in_words(timing: Timing) -> str:
    words = timing.in_words()
    return words if words == timing.text else f"{words} ({timing.text})"


def _window(job: Job) -> str:
    inside = f", within {job.between}" if job.between else ""
    return inside + (f", not within {job.unless_between}" if job.unless_between else "")


def _locks(job: Job) -> str:
    locks = ["one server"] if job.on_one_server else []
    if job.without_overlapping:
        cap = "" if job.without_overlapping == float("inf") else f" for {duration(job.without_overlapping)}"
        locks.append(f"no overlap{' per server' if job.overlap_scope == 'server' else ''}{cap}")
    return (", ".join(locks) or "none") + (" (background)" if job.run_in_background else "")
