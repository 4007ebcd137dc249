"""`cronlock status`: what needs attention, and what is running, owed and paused."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import click

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, in_zone, nothing_recorded, whole_groups
from cronlock.cli.terminal import local_time, say, show_json, show_table
from cronlock.records.pauses import Pause
from cronlock.records.requests import Request, RetryRequest, StartRequest
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import Server
from cronlock.reports.activity import Jobs
from cronlock.reports.groups import Group, sum_up_states, with_items_grouped
from cronlock.reports.repairs import repair_commands
from cronlock.reports.status import (
    FEWEST_OF_A_JOB,
    MOST_OF_A_JOB,
    TROUBLE,
    JobState,
    PoolStatus,
    Status,
    read_status,
)
from cronlock.reports.words import MOST_NAMED, params_in_words, some_of
from cronlock.schedule.settings import Schedule
from cronlock.steering.request_queue import read_open_requests
from cronlock.text import count, duration, relative
from cronlock.troubles.listed import ListedTrouble

_MOST_ROWS = 20

# What gets a line of its own: a job, or a job with `for_each` as a whole.
_Entry = JobState | Group


@click.command("status")
@options.names_argument
@options.tag_option
@click.option("--all", "in_full", is_flag=True, help="Give each job and item a line, and shorten no list.")
@options.json_option
@options.with_schedule(required=False, or_last_good=True)
def command(
    schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], in_full: bool, as_json: bool
) -> None:
    """Show what needs attention, and what is running, owed and paused.

    With more than 20 jobs, those that are fine are only counted, unless you name them or give --all. A job
    with `for_each` has one line, and one for each item that is in trouble. The JSON always has every item.

    \b
    Examples:
      cronlock status
      cronlock status --json | jq .running
    """
    backend = connect(schedule)
    now = time.time()
    jobs = find_jobs(schedule, backend, names, tags)
    status = read_status(backend, schedule, jobs, most_owed=MOST_OF_A_JOB if as_json else FEWEST_OF_A_JOB)
    requests = _read_requests(backend, schedule)
    is_picked = bool(names or tags)
    if is_picked:
        requests = _requests_for(jobs, requests)
        status = status.without_other_jobs()

    if as_json:
        show_json(status.public() | {"requests": [request.public() for request in requests]})
        return
    if is_picked:
        status = status._replace(pools=_pools_of(jobs, status.pools))
    entries = with_items_grouped(status.jobs.values(), () if in_full else whole_groups(schedule, names, tags))
    page = _Page(is_shortened=not (in_full or is_picked))
    _show_trouble(page, status, entries, now, schedule.timezone)
    _show_present(page, status, requests, entries, now, schedule.timezone)
    if _has_anything_on_record(status):
        _show_untroubled(page, entries, now, schedule.timezone)
        _show_servers(page, status.servers, now)
    elif not status.running:
        page.lines([nothing_recorded(schedule, backend)])


def _read_requests(backend: Backend, schedule: Schedule) -> list[Request]:
    """The open requests, with their jobs' present names."""
    requests = read_open_requests(backend, schedule)
    return [replace(request, name=schedule.name_of(request.job)) for request in requests]


def _requests_for(jobs: Jobs, requests: list[Request]) -> list[Request]:
    groups = {job.group for job in jobs.values() if job}
    return [request for request in requests if request.name in jobs or request.name in groups]


def _pools_of(jobs: Jobs, pools: list[PoolStatus]) -> list[PoolStatus]:
    used = {job.pool for job in jobs.values() if job}
    return [pool for pool in pools if pool.name in used]


def _has_anything_on_record(status: Status) -> bool:
    return bool(status.servers) or any(job.last or job.servers_paused for job in status.jobs.values())


class _Page:
    """Prints sections, with an empty line between them. One that has nothing in it is left out."""

    def __init__(self, is_shortened: bool) -> None:
        self.is_shortened = is_shortened
        self._is_empty = True

    def lines(self, lines: list[str]) -> None:
        if not lines:
            return
        self._begin_section()
        for line in lines:
            say(line)

    def table(self, headers: list[str], rows: list[list[str]], may_be_cut: bool = True) -> None:
        if not rows:
            return
        self._begin_section()
        shown = rows[:_MOST_ROWS] if may_be_cut and self.is_shortened else rows
        show_table(headers, shown)
        if len(shown) < len(rows):
            say(f"and {count(len(rows) - len(shown), 'more line')}: see `cronlock status --all`")

    def _begin_section(self) -> None:
        if not self._is_empty:
            say()
        self._is_empty = False


def _show_trouble(page: _Page, status: Status, entries: list[_Entry], now: float, zone: Zone) -> None:
    """Prints the list of troubles. A job that has failed or was missed has one line for all of that."""
    others = status.other_troubles
    shown = others[:_MOST_ROWS] if page.is_shortened else others
    rows = [_trouble_row(trouble, now, zone) for trouble in shown]
    if len(shown) < len(others):
        rows.append([f"and {len(others) - len(shown):,} more", "", "", "see `cronlock status --all`"])
    troubled = [entry for entry in entries if entry.state in TROUBLE]
    for entry in troubled:
        rows.append(_troubled_job_row(entry, now, zone))
        if isinstance(entry, Group):
            items = entry.in_trouble[:MOST_NAMED] if page.is_shortened else entry.in_trouble
            rows += [_troubled_job_row(item, now, zone) for item in items]
    page.table(["NEEDS ATTENTION", "SINCE", "SERVER", "WHAT IS WRONG"], rows, may_be_cut=False)

    _show_next_steps(page, others, [job for entry in troubled for job in _jobs_in(entry)])


def _show_next_steps(page: _Page, others: list[ListedTrouble], troubled: list[JobState]) -> None:
    """The slots of many items share a command. Each other trouble has its own."""
    for_slots = repair_commands(repair for job in troubled for repair in job.repairs)
    of_requests = [trouble for job in troubled for trouble in job.troubles if trouble.request]
    mending = [each.repair for each in [*others, *of_requests] if each.has_mending_command]
    _show_commands(page, "Once the cause is gone, repair it with:", [*mending, *for_slots])

    unrepaired = [trouble for job in troubled if not job.repairs for trouble in job.troubles]
    explaining = [each.repair for each in [*others, *unrepaired] if not each.has_mending_command]
    _show_commands(page, "To see more:", [each for each in explaining if each != "cronlock status"])


def _trouble_row(trouble: ListedTrouble, now: float, zone: Zone) -> list[str]:
    name = trouble.job or "(the fleet)"
    return [name, relative(trouble.since, now), trouble.server or "", in_zone(trouble.words, zone)]


def _troubled_job_row(entry: _Entry, now: float, zone: Zone) -> list[str]:
    name, _, server, result = _last_run_row(entry, now, zone)
    since = min(trouble.since for job in _jobs_in(entry) for trouble in job.troubles)
    return [name, relative(since, now), server, result]


def _show_commands(page: _Page, heading: str, commands: list[str]) -> None:
    commands = list(dict.fromkeys(commands))
    if not commands:
        return
    shown = commands[:_MOST_ROWS] if page.is_shortened else commands
    lines = [heading]
    lines += [f"  {each}" for each in shown]
    if len(shown) < len(commands):
        lines.append(f"  and {len(commands) - len(shown):,} more: see `cronlock status --all`")
    page.lines(lines)


def _show_present(
    page: _Page, status: Status, requests: list[Request], entries: list[_Entry], now: float, zone: Zone
) -> None:
    """Prints the warnings, and what is running, asked for, owed, in a pool and paused."""
    page.lines([f"Warning: {in_zone(warning, zone)}" for warning in status.warnings])

    if not status.running:
        page.lines(["Nothing is running."])
    rows = [_running_row(run, now, zone) for run in status.running]
    page.table(["RUNNING", "SERVER", "PID", "SINCE", "FOR"], rows)

    rows = [_request_row(request, zone) for request in requests]
    page.table(["REQUEST", "JOB", "FOR", "BY", "STATE", "DETAILS"], rows)

    rows = [row for entry in entries for row in _owed_rows(entry, now, zone)]
    page.table(["OWED", "SLOT", "WINDOW CLOSES", "REASON"], rows)

    rows = [_pool_row(pool) for pool in status.pools]
    page.table(["POOL", "IN USE", "HELD BY", "WAITING"], rows)

    rows = [_pause_row(pause, now) for pause in _widest_first(status.pauses.values())]
    page.table(["PAUSED", "BY", "SINCE", "ENDS", "REASON"], rows)


def _show_untroubled(page: _Page, entries: list[_Entry], now: float, zone: Zone) -> None:
    """Prints the other jobs. In a long list, those of which there is nothing to say are only counted."""
    is_long = page.is_shortened and len(entries) > _MOST_ROWS
    rows = []
    counted = []
    for entry in entries:
        if entry.state in TROUBLE:
            continue
        if is_long and isinstance(entry, JobState) and not entry.servers_paused:
            counted.append(entry)
        else:
            rows.append(_last_run_row(entry, now, zone))
    page.table(["JOB", "LAST RUN", "SERVER", "RESULT"], rows)
    if counted:
        how_many = count(len(counted), "job" if len(counted) == len(entries) else "other job")
        page.lines([f"{how_many}: {sum_up_states(counted)}. `cronlock status --all` lists them."])


def _show_servers(page: _Page, servers: list[Server], now: float) -> None:
    rows = [[each.name, relative(each.seen_at, now), each.version, each.schedule or ""] for each in servers]
    page.table(["SERVER", "LAST SEEN", "VERSION", "SCHEDULE"], rows)


def _jobs_in(entry: _Entry) -> list[JobState]:
    return entry.items if isinstance(entry, Group) else [entry]


def _widest_first(pauses: Iterable[Pause]) -> list[Pause]:
    """The fleet's, then those of servers, then those of jobs."""
    return sorted(pauses, key=lambda pause: (bool(pause.job), bool(pause.server)))


def _request_row(request: Request, zone: Zone) -> list[str]:
    server = request.server
    if isinstance(request, StartRequest) and request.state == Outcome.RUNNING and request.ran_on:
        server = request.ran_on
    state = f"{request.state} on {server}" if server else request.state
    if isinstance(request, RetryRequest):
        details = f"retry: {request.slots_tried:,} of {count(request.slots, 'slot')} begun"
    elif request.params:
        details = f"{request.trigger}: {params_in_words(request.params)}"
    else:
        details = request.trigger
    return [request.id, request.name, local_time(request.at, zone), request.by, state, details]


def _running_row(run: Run, now: float, zone: Zone) -> list[str]:
    since = local_time(run.started_at, zone)
    return [run.job, run.server, str(run.pid), since, duration(max(0, now - run.started_at))]


def _owed_rows(entry: _Entry, now: float, zone: Zone) -> Iterator[list[str]]:
    """The items that are owed the same slots, for the same reasons, share their rows."""
    alike: dict[object, list[JobState]] = {}
    for job in _jobs_in(entry):
        slots_and_reasons = tuple((owed.slot, owed.reason) for owed in job.owed)
        alike.setdefault((job.owed_count, slots_and_reasons), []).append(job)
    for jobs in alike.values():
        first = jobs[0]
        name = f"{entry.name} ({count(len(jobs), 'item')})" if len(jobs) > 1 else first.name
        for owed in first.owed:
            yield [name, local_time(owed.slot, zone), relative(owed.until, now), in_zone(owed.reason, zone)]
        if first.owed_count > len(first.owed):
            yield [name, f"and {first.owed_count - len(first.owed):,} more", "", ""]


def _pool_row(pool: PoolStatus) -> list[str]:
    holders = [f"{holder.job} on {holder.server}" for holder in pool.state.places if holder]
    waiting = [waiter.job for waiter in pool.state.queue]
    return [
        f"{pool.name} on {pool.server}" if pool.server else pool.name,
        f"{len(holders)} of {len(pool.state.places)}",
        some_of(holders, most=3) if holders else "",
        some_of(waiting, most=3) if waiting else "",
    ]


def _pause_row(pause: Pause, now: float) -> list[str]:
    ends = relative(pause.until, now) if pause.until else "on resume"
    whole = f"(the server {pause.server})" if pause.server else "(the whole fleet)"
    return [pause.job or whole, pause.by, relative(pause.since, now), ends, pause.reason or ""]


def _last_run_row(entry: _Entry, now: float, zone: Zone) -> list[str]:
    runs = [job.last for job in _jobs_in(entry) if job.last]
    when = relative(max(run.started_at for run in runs), now) if runs else "none on record"
    if isinstance(entry, Group):
        return [entry.name, when, "", in_zone(_group_result(entry), zone)]
    server = entry.last.server if entry.last else ""
    return [entry.name, when, server, in_zone(_job_result(entry, zone), zone)]


def _group_result(group: Group) -> str:
    parts = [group.words, group.items[0].servers_paused]
    return "; ".join(part for part in parts if part)


def _job_result(job: JobState, zone: Zone) -> str:
    notes = []
    if job.state == "broken":
        notes.append("it has an error in the schedule")
    last = job.last
    earlier_failures = [failure for failure in job.failures if not last or failure.run_id != last.run_id]
    for failure in earlier_failures[-MOST_NAMED:]:
        notes.append(f"it {failure.what} on {failure.server}, for {local_time(failure.slot, zone)}")
    if last:
        notes.append(f"the last run {last.in_words()}" if earlier_failures else last.in_words())
    if requests := [trouble.request for trouble in job.troubles if trouble.request]:
        notes.append(f"{count(len(requests), 'request')} in trouble: {some_of(requests)}")
    if job.missed:
        notes.append(f"missed {local_time(job.missed, zone)}: {job.missed_because}")
    if job.servers_paused and not any(job.servers_paused in note for note in notes):
        notes.append(job.servers_paused)
    return "; ".join(notes)
