"""Which schedule files use a namespace. Two that have a job of the same name would block each other."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.shapes import Fields, read_as
from cronlock.machine import server_name
from cronlock.records.lists import Entries, decode_entries, entering
from cronlock.schedule.job import Job
from cronlock.text import listed, quoted

_MEMORY = 25 * 3600
_MOST_JOBS = 100
_MOST_NAMES_IN_A_WARNING = 3
# One is too few: the second of two files that clash also seems to take over, until the first ticks again.
_SUCCESSORS = 3


class _File(NamedTuple):
    """A file's entry in the list."""

    # When it was first and last announced.
    since: float
    seen_at: float
    # By the job's name, a digest of its command.
    jobs: Fields
    server: str | None = None

    def came_after(self, other: "_File") -> bool:
        return self.since > other.seen_at


def announcing_file(backend: Backend, path: str, jobs: Iterable[Job], found: Entries) -> Update:
    """Returns the update that lists a file with some of these jobs, which were due.

    Once it has been made, `found` has the entries of all files.
    """
    path = os.path.abspath(path)
    locked_jobs = (job for job in jobs if job.needs_backend)
    digests = {job.name: command_digest(job) for job in islice(locked_jobs, _MOST_JOBS)}

    def change(old: str | None) -> str | None:
        known = decode_entries(old).get(path, {})
        since = read_as(float, known.get("since"))
        if since is None:
            since = round(time.time(), 3)
        facts = {"since": since, "server": server_name(), "jobs": digests}
        new = entering(backend, "files", path, facts, _MEMORY, _without_moved).change(old)
        found.update(decode_entries(new))
        return new

    return Update(backend.key("files"), change, _MEMORY)


def name_clashes(entries: Entries, path: str | None = None) -> Iterator[str]:
    """Yields a warning for each two files whose jobs clash. With a path, only those about that file."""
    files = _files_in(entries)
    recent = sorted(each for each, file in files.items() if file.seen_at > time.time() - _MEMORY)
    for first, second in combinations(recent, 2):
        if path and os.path.abspath(path) not in (first, second):
            continue
        if names := _clashing_names(files[first], files[second]):
            shown = listed(map(quoted, names[:_MOST_NAMES_IN_A_WARNING]))
            yield (
                f"{first} and {second} both have a job named {shown}, and use one "
                "namespace, so these jobs take each other's locks. Give each file a 'namespace' of its own"
            )


def _clashing_names(one: _File, other: _File) -> list[str]:
    if one.came_after(other) or other.came_after(one):
        return []  # A file that took over from another has only moved.
    shared = sorted(one.jobs.keys() & other.jobs.keys())
    if one.server is not None and one.server == other.server:
        return shared
    # One schedule may lie in different places on different servers.
    return [name for name in shared if one.jobs[name] != other.jobs[name]]


def _without_moved(entries: Entries) -> Entries:
    """Drops the old paths, which would pile up where each deploy or container has a new folder."""
    files = _files_in(entries)
    newest_first = list(reversed(files.values()))
    moved = {path for path, file in files.items() if _has_moved(file, newest_first)}
    return {path: entry for path, entry in entries.items() if path not in moved}


def _has_moved(file: _File, newest_first: list[_File]) -> bool:
    successors = (other for other in newest_first if other.came_after(file) and _share_a_job(file, other))
    return len(list(islice(successors, _SUCCESSORS))) == _SUCCESSORS


def _share_a_job(one: _File, other: _File) -> bool:
    return any(other.jobs.get(name) == digest for name, digest in one.jobs.items())


def _files_in(entries: Entries) -> dict[str, _File]:
    """Returns the entries that are complete, by path."""
    return read_as(dict[str, _File], entries) or {}


def command_digest(job: Job) -> str:
    # So short that a password in the command cannot be tested against it.
    return hashlib.sha256(ascii(job.command).encode()).hexdigest()[:2]
