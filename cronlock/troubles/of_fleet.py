"""What is wrong with the fleet: a forgotten pause, a server that has gone, an error in a schedule.

A new kind is a function here, its line in `_RULES`, and the words for its end in `ending_of`.
Servers with different files must find the same troubles, or one would end what another has just told.
"""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY, MINUTE, first_slot_after
from cronlock.records.pauses import Pauses, decode_pauses, pause_keys
from cronlock.records.schedule_versions import Version, clashes, decode_versions, versions_key
from cronlock.records.servers import Server, decode_servers, still_ticking
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, listed
from cronlock.troubles.listed import ListedTrouble

# Long enough for a reboot or a deploy.
_GONE_AFTER = 10 * MINUTE
_MOST_NAMED = 3


class FleetFacts(NamedTuple):
    schedule: Schedule
    pauses: Pauses
    servers: Sequence[Server]
    versions: Sequence[Version]
    # The real time.
    now: float
    # For a tick, its own server. What the backend says of that may be a moment behind.
    ticking: str | None = None


class FleetTrouble(NamedTuple):
    # Tells it from the others of its event. It stays the same for as long as the trouble lasts.
    subject: str
    trouble: ListedTrouble
    # When it begins to count, if nothing changes.
    due_at: float = 0


def fleet_keys(backend: Backend) -> list[str]:
    """Returns the keys whose values `decode_fleet` takes."""
    return [backend.key("servers"), versions_key(backend), *pause_keys(backend)]


def decode_fleet(schedule: Schedule, values: Sequence[str | None], now: float) -> FleetFacts:
    servers, versions, *pauses = values
    return FleetFacts(
        schedule, decode_pauses(pauses), decode_servers(servers), decode_versions(versions, now), now
    )


def fleet_troubles(facts: FleetFacts) -> list[FleetTrouble]:
    return [each for rule in _RULES for each in rule(facts) if each.due_at <= facts.now]


def next_fleet_trouble(facts: FleetFacts) -> float:
    """Returns when time alone will next add one."""
    times = (each.due_at for rule in _RULES for each in rule(facts))
    return min((at for at in times if at > facts.now), default=math.inf)


def ending_of(event: str, subject: str) -> str:
    """The words for the end of a trouble. They follow its job's name, if it has one."""
    if event == "paused":
        return (
            "is no longer paused without an end"
            if subject
            else "the fleet is no longer paused without an end"
        )
    if event == "server_gone":
        return f"the server {subject} is back, or has been given up"
    if subject == "clash":
        return "the servers agree on their jobs again"
    return "the schedule is fine again"


def _schedule_errors(facts: FleetFacts) -> Iterator[FleetTrouble]:
    """Those that name no job, on any server, and in the file that was read here."""
    errors: dict[str, tuple[float, str | None]] = {}
    for version in facts.versions:
        servers = [name for name in version.servers if not _is_own(version, name, facts)]
        if version.error and servers:
            errors[version.error] = (version.since, servers[-1])
    if own_error := facts.schedule.error:
        errors.setdefault(own_error, (facts.now, facts.ticking))
    for error, (since, server) in errors.items():
        trouble = ListedTrouble(
            "schedule_error", None, "the schedule has an error", error, since, "cronlock check", server
        )
        yield FleetTrouble("file", trouble)


def _is_own(version: Version, server: str, facts: FleetFacts) -> bool:
    """Whether it is what this very tick's file was before it was mended."""
    is_same_file = server == facts.ticking and version.path == os.path.abspath(facts.schedule.path or "")
    return is_same_file and version.error != facts.schedule.error


def _clashing_schedules(facts: FleetFacts) -> Iterator[FleetTrouble]:
    for clash in clashes(facts.versions):
        what = f"two schedules share the locks of {_first_names(clash.jobs)}"
        trouble = ListedTrouble("schedule_error", None, what, clash.reason, clash.since, "cronlock status")
        yield FleetTrouble("clash", trouble._replace(affects=tuple(map(facts.schedule.name_of, clash.jobs))))


def _forgotten_pauses(facts: FleetFacts) -> Iterator[FleetTrouble]:
    """A paused server leaves its slots to the others, or they are missed."""
    name_of = _names_by_id(facts.schedule) if facts.pauses else {}
    for pause in facts.pauses.values():
        if pause.until or pause.server:
            continue
        name = name_of.get(pause.job, pause.job) if pause.job else None
        what = "is still paused" if name else "the whole fleet is still paused"
        why = f" ({pause.reason})" if pause.reason else ""
        reason = f"by {pause.by}, with no end{why}"
        trouble = ListedTrouble("paused", name, what, reason, pause.since, command_line("resume", name))
        yield FleetTrouble(pause.job or "", trouble, due_at=pause.since + DAY)


def _names_by_id(schedule: Schedule) -> Mapping[str, str]:
    names = {job_id: name for name, job_id in schedule.broken_ids.items()}
    return names | {job.id: job.name for job in [*schedule.written_jobs, *schedule.jobs]}


def _gone_servers(facts: FleetFacts) -> Iterator[FleetTrouble]:
    for server in facts.servers:
        is_accounted_for = server.name == facts.ticking or (None, server.name) in facts.pauses
        if is_accounted_for or not server.would_be_missed(facts.now):
            continue
        due_at = _expected(server, server.due_at, facts.schedule) + _GONE_AFTER
        reason = (
            f"{server.name} no longer runs its own {_first_names(server.own_jobs or ())}. "
            "Start cron or `work` there again, or give the server up"
        )
        trouble = ListedTrouble(
            "server_gone",
            None,
            "the ticks have stopped",
            reason,
            server.ticked_at,
            command_line("pause", None, "--server", server.name),
            server.name,
            affects=_jobs_of(server, facts.schedule) if due_at <= facts.now else (),
        )
        yield FleetTrouble(server.name, trouble, due_at)


def _jobs_of(server: Server, schedule: Schedule) -> tuple[str, ...]:
    """Its entry has room for only a few names."""
    own = [
        job.name for job in schedule.written_jobs if not job.on_one_server and job.is_for_host(server.name)
    ]
    return (*(server.own_jobs or ()), *own)


def _no_server_left(facts: FleetFacts) -> Iterator[FleetTrouble]:
    """Only a view can find this one, since no tick is left to."""
    known = [server for server in facts.servers if server.schedule]
    if facts.ticking or not known or still_ticking(known, facts.now):
        return
    last = max(known, key=lambda server: server.ticked_at)
    if last.until is None:
        return  # It has no slots, and so gives no sign of life.
    reason = f"the last was {last.name}. Start cron or `work` again"
    if not facts.schedule.alerts:  # Then an idle tick does not come to the backend.
        reason += ". If that is done, this ends when a job is next due"
    trouble = ListedTrouble(
        "server_gone", None, "no server is ticking", reason, last.ticked_at, "cronlock install"
    )
    yield FleetTrouble("", trouble, due_at=_expected(last, 0, facts.schedule))


def _expected(server: Server, promised: float, schedule: Schedule) -> float:
    """When it should have been heard of again.

    Without `alerts`, a server does not go to the backend just because its file has changed. So what it has
    promised may be for a slot that an edit has taken away.
    """
    has_this_file = server.file == os.path.basename(schedule.path or "")
    if schedule.alerts or not has_this_file or server.schedule == schedule.digest:
        return promised
    timings = {job.timing for job in schedule.jobs if job.enabled}
    return max(promised, first_slot_after(timings, server.ticked_at) or math.inf)


def _first_names(names: Sequence[str]) -> str:
    if len(names) <= _MOST_NAMED:
        return listed(names)
    return listed([*names[:_MOST_NAMED], "others"])


_RULES: list[Callable[[FleetFacts], Iterator[FleetTrouble]]] = [
    _schedule_errors,
    _clashing_schedules,
    _no_server_left,
    _gone_servers,
    _forgotten_pauses,
]
