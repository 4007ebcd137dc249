"""The versions of schedules that servers have in use, so that every server and view knows of their errors.

A version outlasts the containers that have it. That tells two projects in one namespace from a deploy.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import as_stored, read_all
from cronlock.calendar.timing import DAY, MINUTE
from cronlock.machine import server_name
from cronlock.records.schedule_files import command_digest
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule

# No deploy keeps two versions in use for this long.
_CLASH_AFTER = 15 * MINUTE
# A server has a version until this long after the tick for which it is next expected.
_GRACE = 3 * MINUTE
_TTL = 400 * DAY
_MOST_BYTES = 100_000
_MOST_JOBS = 200
_MOST_SERVERS = 200


class Version(NamedTuple):
    id: str
    path: str
    environment: str
    # When it was first and last announced.
    since: float
    seen_at: float
    # By name, until when each server counts as having it. The latest stands last.
    servers: dict[str, float]
    # For each of its jobs with locks that has been due, by id, a digest of the command.
    commands: dict[str, str]
    # Its first error that names no job.
    error: str | None = None

    def in_words(self) -> str:
        return f"{self.path} on {next(reversed(self.servers))}"


class Clash(NamedTuple):
    """Two versions that have been in use side by side, and mean different things by these jobs' ids."""

    one: Version
    other: Version
    jobs: tuple[str, ...]

    @property
    def since(self) -> float:
        return max(self.one.since, self.other.since)

    @property
    def reason(self) -> str:
        one, other = self.one, self.other
        difference = "commands"
        if one.environment != other.environment:
            difference = f"environments ({one.environment}, {other.environment})"
        return (
            f"{one.in_words()} and {other.in_words()} have different {difference}. "
            "Give each a 'namespace' of its own, or finish the deploy"
        )


def versions_key(backend: Backend) -> str:
    return backend.key("versions")


def decode_versions(value: str | None, now: float) -> list[Version]:
    """Returns those that some server still has, each with only those servers."""
    versions = []
    for version in read_all(Version, decode(value).get("versions")):
        if servers := {name: until for name, until in version.servers.items() if until > now}:
            versions.append(version._replace(servers=servers))
    return versions


def version_id(schedule: Schedule) -> str:
    facts = (os.path.abspath(schedule.path or ""), schedule.digest, schedule.environment, schedule.error)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]


def announcing_version(
    backend: Backend, schedule: Schedule, due: Sequence[Job], next_due: float | None, found: list[Version]
) -> Update:
    """Returns the update that says which version this server has. Once it has been made, `found` has all."""

    def change(old: str | None) -> str:
        now = time.time()
        versions = {version.id: version for version in decode_versions(old, now)}
        own = versions.pop(version_id(schedule), None) or _new_version(schedule, now)
        # A server with an error announces it at every tick.
        expected_at = now + 2 * MINUTE if own.error else max(now, next_due or 0)
        own = _with_this_server(own, expected_at + _GRACE)
        commands = dict(list((own.commands | _commands_of(due)).items())[:_MOST_JOBS])
        others = [_without_this_file(version, own.path) for version in versions.values()]
        found[:] = [
            *(each for each in others if each.servers),
            own._replace(seen_at=int(now), commands=commands),
        ]
        return _encoded_to_fit(old, found)

    return Update(versions_key(backend), change, _TTL)


def _new_version(schedule: Schedule, now: float) -> Version:
    # Version 0.3 took a server without CRONLOCK_ENV for production, so setting it changes nothing.
    environment = (schedule.environment or "production").lower()
    path = os.path.abspath(schedule.path or "")
    return Version(version_id(schedule), path, environment, int(now), int(now), {}, {}, schedule.error)


def _commands_of(due: Sequence[Job]) -> dict[str, str]:
    """Of the jobs that could take another server's slot. The items of one have the same command."""
    rivals = (job for job in due if job.on_one_server and not filtered_here(job))
    return {job.group_id or job.id: command_digest(job) for job in rivals}


def _with_this_server(version: Version, until: float) -> Version:
    others = [(name, at) for name, at in version.servers.items() if name != server_name()]
    return version._replace(servers=dict(others[-_MOST_SERVERS:]) | {server_name(): int(until)})


def _without_this_file(version: Version, path: str) -> Version:
    """This server has left what its file was before. If it goes back to that, the time counts anew."""
    if version.path != path:
        return version
    return version._replace(
        servers={name: at for name, at in version.servers.items() if name != server_name()}
    )


def _encoded_to_fit(old: str | None, versions: list[Version]) -> str:
    """Those that were announced longest ago leave first."""
    value = encode(decode(old) | {"versions": as_stored(versions)})
    if len(value) <= _MOST_BYTES or len(versions) == 1:
        return value
    return _encoded_to_fit(old, versions[len(versions) // 10 + 1 :])


def clashes(versions: Sequence[Version]) -> Iterator[Clash]:
    lasting = [version for version in versions if version.seen_at - version.since >= _CLASH_AFTER]
    for one, other in combinations(sorted(lasting, key=lambda version: version.id), 2):
        side_by_side = min(one.seen_at, other.seen_at) - max(one.since, other.since)
        if side_by_side >= _CLASH_AFTER and (jobs := _differing_jobs(one, other)):
            yield Clash(one, other, jobs)


def _differing_jobs(one: Version, other: Version) -> tuple[str, ...]:
    shared = sorted(one.commands.keys() & other.commands.keys())
    if one.environment != other.environment:
        return tuple(shared)
    return tuple(job_id for job_id in shared if one.commands[job_id] != other.commands[job_id])
