"""Which schedule files use a namespace. Two that have a job of the same name would block each other."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from typing import Any

from cronlock.backend.client import Backend, Update
from cronlock.backend.shapes import read_as
from cronlock.machine import server_name
from cronlock.records.lists import Entries, decode_entries, entering
from cronlock.schedule.job import Job
from cronlock.text import listed, quoted

_MEMORY = 25 * 3600
_MOST_JOBS = 100
# One is too few: the second of two files that clash also seems to take over, until the first ticks again.
_SUCCESSORS = 3


def announcing_file(backend: Backend, path: str, jobs: Iterable[Job], found: Entries) -> Update:
    """Notes some of its locked jobs that were due. Afterwards `found` has the entries of all files."""
    path = os.path.abspath(path)
    due = {job.name: _digest(job) for job in islice((job for job in jobs if job.needs_backend), _MOST_JOBS)}

    def change(old: str | None) -> str | None:
        known = decode_entries(old).get(path, {})
        since = known["since"] if read_as(float, known.get("since")) is not None else round(time.time(), 3)
        facts = {"since": since, "server": server_name(), "jobs": due}
        new = entering(backend, "files", path, facts, _MEMORY, _without_moved).change(old)
        found.update(decode_entries(new))
        return new

    return Update(backend.key("files"), change, _MEMORY)


def name_clashes(entries: Entries, path: str | None = None) -> Iterator[str]:
    """With a path, only those of that file."""
    recent = {name: entry for name, entry in entries.items() if entry["seen_at"] > time.time() - _MEMORY}
    for (first, one), (second, other) in combinations(sorted(recent.items()), 2):
        if path and os.path.abspath(path) not in (first, second):
            continue
        if not (_is_complete(one) and _is_complete(other)):
            continue
        # A file that took over from another has only moved.
        if one["seen_at"] < other["since"] or other["seen_at"] < one["since"]:
            continue
        # One schedule may lie in different places on different servers.
        on_one_server = isinstance(one.get("server"), str) and one["server"] == other.get("server")
        shared = one["jobs"].keys() & other["jobs"].keys()
        if names := sorted(
            name for name in shared if on_one_server or one["jobs"][name] != other["jobs"][name]
        ):
            yield (
                f"{first} and {second} both have a job named {listed(map(quoted, names[:3]))}, and use one "
                "namespace, so these jobs take each other's locks. Give each file a 'namespace' of its own"
            )


def _without_moved(entries: Entries) -> Entries:
    """Where each deploy or container puts the file in a new folder, the old paths must not pile up."""
    newest_first = list(filter(_is_complete, reversed(entries.values())))

    def has_moved(entry: dict[str, Any]) -> bool:
        successors = (
            other
            for other in newest_first
            if other["since"] > entry["seen_at"]
            and any(other["jobs"].get(name) == digest for name, digest in entry["jobs"].items())
        )
        return len(list(islice(successors, _SUCCESSORS))) == _SUCCESSORS

    return {path: entry for path, entry in entries.items() if not (_is_complete(entry) and has_moved(entry))}


def _is_complete(entry: dict[str, Any]) -> bool:
    return type(entry.get("jobs")) is dict and read_as(float, entry.get("since")) is not None


def _digest(job: Job) -> str:
    # So short that a password in the command cannot be tested against it.
    return hashlib.sha256(ascii(job.command).encode()).hexdigest()[:2]
