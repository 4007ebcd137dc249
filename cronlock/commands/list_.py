from datetime import datetime
from itertools import islice
from typing import NamedTuple

import click

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import whole_groups
from cronlock.cli.terminal import complain, local_time, say, show_json, show_table
from cronlock.errors import BAD_INPUT, CronlockError
from cronlock.records.pauses import Pauses, pause_of, read_pauses
from cronlock.reports.activity import read_activity
from cronlock.schedule.chain import Link, chain
from cronlock.schedule.describe import keys_in_words, locks_in_words, schedule_in_words
from cronlock.schedule.filters import coming_slots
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
@click.option(
    "--file-only", is_flag=True, help="For CI: read no dotenv file or variable, and do not ask the backend."
)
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
    names, a glob or a tag to see only those jobs. A job with `for_each` has one line, and 'NAME/*' shows
    its items.

    \b
    Examples:
      cronlock list
      cronlock list weekly-report
      cronlock list 'sync-*' --tag billing
      cronlock list 'bill/*'
      cronlock list --next 5 --at 2026-03-28T12:00 --timezone Asia/Tokyo
    """
    for problem in schedule.problems:
        complain(problem)
    jobs, now = schedule.select(names, tags), options.instant_of(at, schedule.timezone)
    status, running, pauses = (0, {}, {}) if schedule.file_only else _ask_the_backend(schedule, jobs)
    shown = jobs if as_json else _with_items_together(schedule, jobs, names, tags)
    in_full = not tags and not as_json and [job.name for job in shown] == list(names[:1]) == list(names) != []
    slots: dict[object, list[int]] = {}
    listed = []
    for job in shown:
        if (alike := (job.timing, job.between, job.unless_between, job.enabled)) not in slots:
            slots[alike] = list(
                islice(coming_slots(job, now), how_many or (_SLOTS_IN_FULL if in_full else 1))
            )
        servers = {server for each in job.runs_as for server in running.get(each.name, ())}
        paused = sum(pause_of(pauses, each) is not None for each in job.runs_as)
        listed.append(_Listed(job, slots[alike], ", ".join(sorted(servers)) or None, paused))
    if as_json:
        show_json([_entry(schedule, each, bool(how_many)) for each in listed])
    elif in_full:
        _show_in_full(schedule, listed[0], zone, now)
    elif listed:
        show_table(_HEADERS, [row for each in listed for row in _rows(each, zone, None if how_many else now)])
    elif not schedule.problems:
        say(f"{schedule.path} has no jobs yet. Add one under 'jobs:', or see `cronlock import --help`.")
    return max(status, BAD_INPUT if schedule.problems else 0)


def _with_items_together(
    schedule: Schedule, jobs: list[Job], names: tuple[str, ...], tags: tuple[str, ...]
) -> list[Job]:
    """A job with `for_each` takes the place of its items, unless those were asked for."""
    whole = whole_groups(schedule, names, tags)
    rows = [*(job for job in jobs if job.group not in whole), *whole.values()]
    return sorted(rows, key=lambda job: job.position)


class _Listed(NamedTuple):
    job: Job
    upcoming: list[int]
    servers: str | None
    # How many of its items are paused. Any other job counts as one.
    paused: int

    @property
    def state(self) -> str:
        running = [f"running on {self.servers}"] if self.servers else []
        paused = "paused" if self.paused == len(self.job.runs_as) else f"{self.paused:,} paused"
        return ", ".join(running + [paused] * bool(self.paused))

    @property
    def why_not_due(self) -> str:
        if not self.job.enabled:
            return "disabled"
        return "never" if self.job.has_timing else "on request"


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
    words = job.timing.in_words()
    if job.cron and not all(text in words for text in job.cron):
        words += f" ({'; '.join(job.cron)})"
    facts = {
        "name": job.name,
        "file": f"{schedule.shown(job.path)}:{job.line}",
        "schedule": words if job.has_own_timing else f"that of {job.written_needs[0].job}: {words}",
        "timezone": job.timing.zone.name,
        "next due": "\n".join(times) or listed.why_not_due,
        "now": listed.state,
        **keys_in_words(job),
    }
    width = max(map(len, facts)) + 2
    for name, text in facts.items():
        for number, line in enumerate(text.splitlines()):
            say(f"{'' if number else name:{width}}{line}")
    if any(each.needs for each in job.runs_as):
        _show_tree("It waits for:", chain(schedule, job, "needs"))
    if any(each.needed_by for each in job.runs_as):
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
        for run in read_activity(backend, schedule, [job.name for job in jobs]).running:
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
        "id": job.id,
        "group": job.group,
        "item": job.item,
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
        "on_request": job.on_request,
        "params": {name: param._asdict() for name, param in job.params.items()},
        "file": schedule.shown(job.path),
        "line": job.line,
        "running": listed.servers,
        "paused": bool(listed.paused),
        **({"upcoming": list(map(iso, upcoming))} if with_upcoming else {}),
    }
