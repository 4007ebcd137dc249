"""`cronlock list`: the jobs, when each is due next, and who runs it now."""

import json
import math
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import click

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import whole_groups
from cronlock.cli.terminal import complain, local_time, say, show_json, show_pieces, show_table
from cronlock.errors import BAD_INPUT, CronlockError, Invalid
from cronlock.records.pauses import Pauses, pause_of, read_pauses
from cronlock.reports.activity import read_activity
from cronlock.reports.slot_list import slots_in_order
from cronlock.schedule.chain import Link, chain
from cronlock.schedule.describe import keys_in_words, locks_in_words, schedule_in_words
from cronlock.schedule.filters import coming_slots
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import iso, printable, relative

_HEADERS = ["JOB", "SCHEDULE", "NEXT DUE", "LOCKS", "NOW", "DESCRIPTION"]
_SLOTS_IN_FULL = 3
_BRANCHES_LEFT_OUT = {None: "", "repeated": " (see above)", "too deep": " (and more)"}


class _FleetState(NamedTuple):
    """What the backend says of the jobs."""

    # By the job's name, the servers on which it is running.
    running_on: dict[str, set[str]]
    pauses: Pauses
    # Not 0 if the backend could not be asked.
    exit_status: int = 0


class _ListedJob(NamedTuple):
    job: Job
    upcoming: list[int]
    # Where it is running, in words.
    servers: str | None
    # How many of its items are paused. Any other job counts as one.
    paused: int

    @property
    def state(self) -> str:
        parts = []
        if self.servers:
            parts.append(f"running on {self.servers}")
        if self.paused:
            is_all_paused = self.paused == len(self.job.runs_as)
            parts.append("paused" if is_all_paused else f"{self.paused:,} paused")
        return ", ".join(parts)

    @property
    def why_not_due(self) -> str:
        if not self.job.enabled:
            return "disabled"
        return "never" if self.job.has_timing else "on request"


@click.command("list")
@options.names_argument
@options.tag_option
@click.option("--next", "how_many", type=click.IntRange(1, 10_000), metavar="N", help="Show N due times.")
@click.option("--from", "start", type=options.MOMENT, help="With --to: the first time. The default is now.")
@click.option(
    "--to",
    "end",
    type=options.LAST_MOMENT,
    help="Print every slot up to and including this time, or this whole day.",
)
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
    start: datetime | None,
    end: datetime | None,
    at: datetime | None,
    zone: Zone | None,
    as_json: bool,
) -> int:
    """Show the jobs, when each is due next, and who runs it now.

    Give one job's name to see all of its keys, the jobs that it needs and the jobs that need it. Give several
    names, a glob or a tag to see only those jobs. A job with `for_each` has one line, and 'NAME/*' shows
    its items.

    With --from and --to, it prints each slot and its job on a line, in the order of time and then of name,
    so that `diff` can compare two schedules. The times are in UTC, unless you give --timezone. It leaves out
    what `enabled`, `between` and `unless_between` rule out, and does not ask the backend.

    \b
    Examples:
      cronlock list
      cronlock list weekly-report
      cronlock list 'sync-*' --tag billing
      cronlock list 'bill/*'
      cronlock list --next 5 --at 2026-03-28T12:00 --timezone Asia/Tokyo
      cronlock list --from 2027-03-01 --to 2027-03-31
    """
    _check_options(how_many, start, end)
    for problem in schedule.problems:
        complain(problem)
    jobs = schedule.select(names, tags)
    now = options.instant_of(at, schedule.timezone)
    status = BAD_INPUT if schedule.problems else 0
    if end:
        first, last = _range_of(start, end, now, schedule.timezone)
        slots = slots_in_order(schedule, jobs, first, last)
        show_pieces(_slots_as_json(slots) if as_json else _slots_as_lines(slots, zone))
        return status

    fleet = _read_fleet_state(schedule, jobs)
    if not as_json:
        jobs = _with_items_together(schedule, jobs, names, tags)
    in_full = not as_json and _is_one_exact_name(jobs, names, tags)
    default_slots = _SLOTS_IN_FULL if in_full else 1
    listed = _listed_jobs(jobs, fleet, now, how_many or default_slots)

    if as_json:
        show_json([_public(schedule, each, with_upcoming=bool(how_many)) for each in listed])
    elif in_full:
        _show_in_full(schedule, listed[0], zone, now)
    elif listed:
        _show_as_table(listed, zone, now, full_times=bool(how_many))
    elif not schedule.problems:
        say(f"{schedule.path} has no jobs yet. Add one under 'jobs:', or see `cronlock import --help`.")
    return max(fleet.exit_status, status)


def _check_options(how_many: int | None, start: datetime | None, end: datetime | None) -> None:
    if start and not end:
        raise click.UsageError("--from needs --to. For the next few slots, give --at and --next")
    if how_many and end:
        raise click.UsageError("--next does not go with --to. Give one of the two")


def _range_of(start: datetime | None, end: datetime, now: float, zone: Zone) -> tuple[int, int]:
    """Its first and its last second."""
    first = options.instant_of(start, zone) if start else now
    last = options.instant_of(end, zone)
    if first > last:
        raise Invalid("--from is later than --to" if start else "--to is in the past. Give --from too")
    return math.ceil(first), math.floor(last)


def _slots_as_lines(slots: Iterator[tuple[int, list[str]]], zone: Zone | None) -> Iterator[str]:
    for slot, names in slots:
        time = zone.local(slot).isoformat() if zone else iso(slot)
        for name in names:
            yield f"{time} {printable(name)}\n"


def _slots_as_json(slots: Iterator[tuple[int, list[str]]]) -> Iterator[str]:
    """The pieces of one array, which has a slot on each line."""
    yield "["
    separator = "\n"
    for slot, names in slots:
        time = iso(slot)
        for name in names:
            yield separator + json.dumps({"job": name, "slot": time})
            separator = ",\n"
    yield "\n]\n"


def _read_fleet_state(schedule: Schedule, jobs: list[Job]) -> _FleetState:
    running_on: dict[str, set[str]] = {}
    if schedule.file_only:
        return _FleetState(running_on, {})
    backend = Backend(schedule.backend, schedule.namespace, schedule.backend_timeout / 2)
    try:
        for run in read_activity(backend, schedule, [job.name for job in jobs]).running:
            running_on.setdefault(run.job, set()).add(run.server)
        return _FleetState(running_on, read_pauses(backend))
    except CronlockError as error:
        complain(f"cannot tell what is running or paused: {error}")
        return _FleetState(running_on, {}, error.status)


def _with_items_together(
    schedule: Schedule, jobs: list[Job], names: tuple[str, ...], tags: tuple[str, ...]
) -> list[Job]:
    """A job with `for_each` takes the place of its items, unless those were asked for."""
    whole = whole_groups(schedule, names, tags)
    rows = [*(job for job in jobs if job.group not in whole), *whole.values()]
    return sorted(rows, key=lambda job: job.position)


def _is_one_exact_name(jobs: list[Job], names: tuple[str, ...], tags: tuple[str, ...]) -> bool:
    return not tags and len(names) == 1 and [job.name for job in jobs] == list(names)


def _listed_jobs(jobs: list[Job], fleet: _FleetState, now: float, how_many_slots: int) -> list[_ListedJob]:
    # A big schedule has few distinct timings, so the slots of each are worked out once.
    slots_by_timing: dict[object, list[int]] = {}
    listed = []
    for job in jobs:
        timing = (job.timing, job.between, job.unless_between, job.enabled)
        if timing not in slots_by_timing:
            slots_by_timing[timing] = list(islice(coming_slots(job, now), how_many_slots))
        servers = {server for item in job.runs_as for server in fleet.running_on.get(item.name, ())}
        paused = [item for item in job.runs_as if pause_of(fleet.pauses, item)]
        listed.append(
            _ListedJob(job, slots_by_timing[timing], ", ".join(sorted(servers)) or None, len(paused))
        )
    return listed


def _show_as_table(listed: list[_ListedJob], zone: Zone | None, now: float, full_times: bool) -> None:
    rows = []
    for each in listed:
        job_zone = zone or each.job.timing.zone
        if full_times:
            times = [local_time(slot, job_zone) for slot in each.upcoming]
        else:
            times = [_short_time(slot, job_zone, now) for slot in each.upcoming]
        rows += _rows(each, times)
    show_table(_HEADERS, rows)


def _rows(listed: _ListedJob, times: list[str]) -> list[list[str]]:
    """The job's row, and one more for each time after the first."""
    job = listed.job
    next_due = times[0] if times else listed.why_not_due
    rows = [[job.name, schedule_in_words(job), next_due, locks_in_words(job), listed.state, job.description]]
    rows += [["", "", time, "", "", ""] for time in times[1:]]
    return rows


def _short_time(slot: int, zone: Zone, now: float) -> str:
    """The weekday and the time if it is soon, and else only the date."""
    weekday, date, *clock = local_time(slot, zone).split()
    return " ".join([weekday, *clock]) if slot - now < 6 * DAY else date


def _show_in_full(schedule: Schedule, listed: _ListedJob, zone: Zone | None, now: float) -> None:
    job = listed.job
    zone = zone or job.timing.zone
    times = [f"{local_time(slot, zone)}, {relative(slot, now)}" for slot in listed.upcoming]
    _show_facts(
        {
            "name": job.name,
            "file": f"{schedule.shown(job.path)}:{job.line}",
            "schedule": _timing_in_full(job),
            "timezone": job.timing.zone.name,
            "next due": "\n".join(times) or listed.why_not_due,
            "now": listed.state,
            **keys_in_words(job),
        }
    )
    if any(item.needs for item in job.runs_as):
        _show_tree("It waits for:", chain(schedule, job, "needs"))
    if any(item.needed_by for item in job.runs_as):
        _show_tree("These wait for it:", chain(schedule, job, "needed_by"))


def _timing_in_full(job: Job) -> str:
    words = job.timing.in_words()
    if job.cron and not all(expression in words for expression in job.cron):
        words += f" ({'; '.join(job.cron)})"
    if job.has_own_timing:
        return words
    return f"that of {job.written_needs[0].job}: {words}"


def _show_facts(facts: dict[str, str]) -> None:
    """Prints them in two columns. A fact may have several lines, and one that is empty is left out."""
    width = max(len(name) for name in facts) + 2
    for name, text in facts.items():
        for number, line in enumerate(text.splitlines()):
            label = name if number == 0 else ""
            say(label.ljust(width) + line)


def _show_tree(title: str, links: list[Link]) -> None:
    say()
    say(title)
    for job, lasts, left_out in links:
        say(f"  {_tree_lines(lasts)}{job.name}{_remark_in_tree(job)}{_BRANCHES_LEFT_OUT[left_out]}")


def _tree_lines(is_last_at_level: tuple[bool, ...]) -> str:
    """What is drawn before a row's name. The root has no level, and gets nothing."""
    if not is_last_at_level:
        return ""
    *ancestors, is_last = is_last_at_level
    trunks = "".join("    " if ancestor_is_last else "│   " for ancestor_is_last in ancestors)
    return trunks + ("└── " if is_last else "├── ")


def _remark_in_tree(job: Job) -> str:
    if not job.enabled:
        return " (disabled)"
    if job.has_own_timing:
        return f" ({job.timing.in_words(most_dates=1)})"
    return ""


def _public(schedule: Schedule, listed: _ListedJob, with_upcoming: bool) -> dict[str, object]:
    job = listed.job
    upcoming = listed.upcoming
    has_overlap_cap = 0 < job.without_overlapping < math.inf
    fields: dict[str, object] = {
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
        "overlap_cap_seconds": job.without_overlapping if has_overlap_cap else None,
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
    }
    if with_upcoming:
        fields["upcoming"] = [iso(slot) for slot in upcoming]
    return fields
