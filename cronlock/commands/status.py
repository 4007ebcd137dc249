import time
from collections.abc import Iterable, Iterator

import click

from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, in_zone, nothing_recorded, whole_groups
from cronlock.cli.terminal import local_time, say, show_json, show_table
from cronlock.records.pauses import Pause
from cronlock.records.requests import Request
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import Server
from cronlock.reports.groups import Group, sum_up_states, together
from cronlock.reports.repairs import repair_commands
from cronlock.reports.status import FEWEST_OF_A_JOB, MOST_OF_A_JOB, TROUBLE, JobState, PoolStatus, read_status
from cronlock.reports.words import MOST_NAMED, params_in_words, some_of
from cronlock.schedule.settings import Schedule
from cronlock.steering.request_queue import read_open_requests
from cronlock.text import count, duration, relative

_MOST_ROWS = 20


@click.command("status")
@options.names_argument
@options.tag_option
@click.option("--all", "in_full", is_flag=True, help="Give each job and item a line, and shorten no list.")
@options.json_option
@options.with_schedule(required=False)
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
    backend, now, zone = connect(schedule), time.time(), schedule.timezone
    found, is_picked = find_jobs(schedule, backend, names, tags), bool(names or tags)
    status = read_status(backend, schedule, found, most_owed=MOST_OF_A_JOB if as_json else FEWEST_OF_A_JOB)
    picked = {*found, *(job.group for job in found.values() if job)}
    named = (each._replace(name=schedule.name_of(each.job)) for each in read_open_requests(backend, schedule))
    requests = [each for each in named if not is_picked or each.name in picked]
    if as_json:
        show_json(status.public() | {"requests": [each.public() for each in requests]})
        return

    jobs, running, pools, pauses, servers, warnings, _ = status
    if is_picked:
        pools = [pool for pool in pools if any(job and job.pool == pool.name for job in found.values())]
    lines = together(jobs.values(), () if in_full else whole_groups(schedule, names, tags))
    page = _Page(is_shortened=not (in_full or is_picked))
    _show_trouble(page, [each for each in lines if each.state in TROUBLE], now, zone)
    page.lines(f"Warning: {in_zone(warning, zone)}" for warning in warnings)
    if not running:
        page.lines(["Nothing is running."])
    page.table(
        ["RUNNING", "SERVER", "PID", "SINCE", "FOR"], (_running_row(run, now, zone) for run in running)
    )
    page.table(
        ["REQUEST", "JOB", "FOR", "BY", "STATE", "DETAILS"], (_request_row(each, zone) for each in requests)
    )
    page.table(
        ["OWED", "SLOT", "WINDOW CLOSES", "REASON"],
        (row for each in lines for row in _owed_rows(each, now, zone)),
    )
    page.table(["POOL", "IN USE", "HELD BY", "WAITING"], map(_pool_row, pools))
    widest_first = sorted(pauses.values(), key=lambda pause: (bool(pause.job), bool(pause.server)))
    page.table(["PAUSED", "BY", "SINCE", "ENDS", "REASON"], (_pause_row(each, now) for each in widest_first))
    if servers or any(job.last or job.servers_paused for job in jobs.values()):
        _show_the_rest(page, lines, now, zone)
        page.table(
            ["SERVER", "LAST SEEN", "VERSION", "SCHEDULE"], (_server_row(each, now) for each in servers)
        )
    elif not running:
        page.lines([nothing_recorded(schedule, backend)])


class _Page:
    """Sections, with an empty line between them. One that has nothing in it is left out."""

    def __init__(self, is_shortened: bool) -> None:
        self.is_shortened = is_shortened
        self._is_empty = True

    def lines(self, lines: Iterable[str]) -> None:
        if every := list(lines):
            self._begin()
            for line in every:
                say(line)

    def table(self, headers: list[str], rows: Iterable[list[str]], may_be_cut: bool = True) -> None:
        if every := list(rows):
            self._begin()
            shown = every[:_MOST_ROWS] if may_be_cut and self.is_shortened else every
            show_table(headers, shown)
            if len(shown) < len(every):
                say(f"and {count(len(every) - len(shown), 'more line')}: see `cronlock status --all`")

    def _begin(self) -> None:
        if not self._is_empty:
            say()
        self._is_empty = False


def _show_trouble(page: _Page, troubled: list[JobState | Group], now: float, zone: Zone) -> None:
    rows = []
    for each in troubled:
        items = each.in_trouble if isinstance(each, Group) else []
        rows += [
            _last_row(one, now, zone) for one in [each, *(items[:MOST_NAMED] if page.is_shortened else items)]
        ]
    page.table(["NEEDS ATTENTION", "LAST RUN", "SERVER", "RESULT"], rows, may_be_cut=False)
    jobs = (job for each in troubled for job in (each.items if isinstance(each, Group) else [each]))
    commands = repair_commands(repair for job in jobs for repair in job.repairs)
    shown = commands[:_MOST_ROWS] if page.is_shortened else commands
    more = [f"  and {len(commands) - len(shown):,} more: see `cronlock status --all`"] * (shown != commands)
    page.lines(
        ["Once the cause is gone, repair it with:"] * bool(shown) + [f"  {each}" for each in shown] + more
    )


def _show_the_rest(page: _Page, lines: list[JobState | Group], now: float, zone: Zone) -> None:
    rest = [each for each in lines if each.state not in TROUBLE]
    is_long = page.is_shortened and len(lines) > _MOST_ROWS
    counted = {
        each.name: each for each in rest if is_long and isinstance(each, JobState) and not each.servers_paused
    }
    rows = (_last_row(each, now, zone) for each in rest if each.name not in counted)
    page.table(["JOB", "LAST RUN", "SERVER", "RESULT"], rows)
    if counted:
        jobs = count(len(counted), "job" if len(counted) == len(lines) else "other job")
        page.lines([f"{jobs}: {sum_up_states(counted.values())}. `cronlock status --all` lists them."])


def _request_row(request: Request, zone: Zone) -> list[str]:
    slots = (
        f"{request.slots_tried:,} of {count(request.slots, 'slot')} begun"
        if request.trigger == "retry"
        else ""
    )
    server = request.ran_on if request.state == Outcome.RUNNING and request.ran_on else request.server
    state = request.state + (f" on {server}" if server else "")
    details = ": ".join(filter(None, [request.trigger, slots or params_in_words(request.params or {})]))
    return [request.id, request.name, local_time(request.at, zone), request.by, state, details]


def _running_row(run: Run, now: float, zone: Zone) -> list[str]:
    since = local_time(run.started_at, zone)
    return [run.job, run.server, str(run.pid), since, duration(max(0, now - run.started_at))]


def _owed_rows(job: JobState | Group, now: float, zone: Zone) -> Iterator[list[str]]:
    """The items that wait for the same thing share their lines."""
    alike: dict[object, list[JobState]] = {}
    for item in job.items if isinstance(job, Group) else [job]:
        alike.setdefault((item.owed_count, *((each.slot, each.reason) for each in item.owed)), []).append(
            item
        )
    for first, *others in alike.values():
        name = f"{job.name} ({count(len(others) + 1, 'item')})" if others else first.name
        for each in first.owed:
            yield [name, local_time(each.slot, zone), relative(each.until, now), in_zone(each.reason, zone)]
        if first.owed_count > len(first.owed):
            yield [name, f"and {first.owed_count - len(first.owed):,} more", "", ""]


def _pool_row(pool: PoolStatus) -> list[str]:
    places, queue = pool.state
    holders = [f"{holder.job} on {holder.server}" for holder in places if holder]
    name = f"{pool.name} on {pool.server}" if pool.server else pool.name
    waiting = [waiter.job for waiter in queue]
    lists = (some_of(each, most=3) if each else "" for each in (holders, waiting))
    return [name, f"{len(holders)} of {len(places)}", *lists]


def _pause_row(pause: Pause, now: float) -> list[str]:
    ends = relative(pause.until, now) if pause.until else "on resume"
    whole = f"(the server {pause.server})" if pause.server else "(the whole fleet)"
    return [pause.job or whole, pause.by, relative(pause.since, now), ends, pause.reason or ""]


def _last_row(job: JobState | Group, now: float, zone: Zone) -> list[str]:
    if isinstance(job, Group):
        started = max((each.last.started_at for each in job.items if each.last), default=None)
        words = "; ".join(filter(None, [job.words, job.items[0].servers_paused]))
        return [job.name, relative(started, now) if started else "none on record", "", in_zone(words, zone)]
    run = job.last
    notes = ["it has an error in the schedule"] * (job.state == "broken")
    older = [each for each in job.failures if not run or each.run_id != run.run_id]
    notes += [f"it {each.what} on {each.server}, for {local_time(each.slot, zone)}" for each in older]
    if run:
        notes.append(f"the last run {run.in_words()}" if older else run.in_words())
    notes += [f"missed {local_time(job.missed, zone)}: {job.missed_because}"] if job.missed else []
    if job.servers_paused and not any(job.servers_paused in note for note in notes):
        notes.append(job.servers_paused)
    when = relative(run.started_at, now) if run else "none on record"
    return [job.name, when, run.server if run else "", in_zone("; ".join(notes), zone)]


def _server_row(server: Server, now: float) -> list[str]:
    return [server.name, relative(server.seen_at, now), server.version, server.schedule or ""]
