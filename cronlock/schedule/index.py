"""The index of a big schedule: where each job stands in its file, and in which minutes it is due.

It holds names, ids, places and times, and nothing else that a job says, since any of that may be a secret. It
is sealed with a hash of itself, the main file and the code that wrote it, so that a stale, damaged or foreign
index is not used.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from itertools import islice
from typing import NamedTuple

import yaml

from cronlock import __version__
from cronlock.calendar.timing import MINUTE, Timing
from cronlock.machine import private_folder, state_dir
from cronlock.schedule.job import Job

MINUTES = 8 * 60
_FOLDER = "schedules"
_SEAL_LENGTH = 32
_LARGEST = 128 << 20


class Place(NamedTuple):
    """Where a job stands. `size` is its `Node.size`, by which a wrong cut would show."""

    file: int
    start: int
    end: int
    indent: int
    line: int
    size: int


class Index(NamedTuple):
    # A hash of the other files and the variables that the jobs were checked with, and the names of those.
    inputs: str
    variables: list[str]
    zone_files: list[str]
    item_files: list[str]
    # For each file: how to cut its jobs out, and the positions of the jobs that define an anchor.
    cuts: list[list[int]]
    anchored: list[list[int]]
    # By position. A place is kept as text, so that reading the index makes few objects.
    names: list[str]
    places: list[str]
    # By name: the ids that differ from it, and the items of each job with `for_each`, one on a line.
    ids: dict[str, str]
    items: dict[str, str]
    # The jobs that every tick reads.
    always: list[int]
    takes_requests: bool
    # For each timing, a bit for each minute from the first (in hexadecimal), and the jobs that have it.
    first_minute: int | None = None
    due: Sequence[tuple[str, list[int]]] = ()

    def place(self, position: int) -> Place:
        return Place(*map(int, self.places[position].split()))

    def positions_due(self, start: int, end: int) -> set[int] | None:
        """None if the index does not cover that time."""
        if self.first_minute is None:
            return None
        first, stop = start // MINUTE - self.first_minute, -(-end // MINUTE) - self.first_minute
        if first < 0 or stop > MINUTES:
            return None
        wanted = (1 << max(first, stop)) - (1 << first)
        return {position for minutes, jobs in self.due if int(minutes, 16) & wanted for position in jobs}

    def covering(self, first_minute: int, jobs: Iterable[Job]) -> "Index":
        sharing: dict[Timing, list[int]] = {}
        for job in jobs:
            sharing.setdefault(job.timing, []).append(int(job.position))
        due: dict[int, list[int]] = {}
        for timing, positions in sharing.items():
            due.setdefault(_minutes_due(timing, first_minute), []).extend(positions)
        return self._replace(first_minute=first_minute, due=[(f"{bits:x}", due[bits]) for bits in due])


def _minutes_due(timing: Timing, first_minute: int) -> int:
    slots = list(islice(timing.slots(first_minute * MINUTE, (first_minute + MINUTES) * MINUTE), MINUTES))
    if len(slots) == MINUTES:  # Too many to go through. A job that is read in vain does no harm.
        return (1 << MINUTES) - 1
    return sum({1 << (slot // MINUTE - first_minute) for slot in slots})


def read_index(path: str, data: bytes) -> Index | None:
    """The index that this user wrote for this very file, if there is one."""
    with suppress(OSError):
        with open(_open(os.path.join(state_dir(), _FOLDER), path, os.O_RDONLY), "rb") as file:
            is_ours = os.fstat(file.fileno()).st_uid == os.geteuid()
            seal, body = file.read(_SEAL_LENGTH), file.read(min(_LARGEST, os.fstat(file.fileno()).st_size))
        if is_ours and body and seal == _seal(path, data, body):
            return Index(*json.loads(body))
    return None


def write_index(path: str, data: bytes, index: Index) -> None:
    body = json.dumps(index, separators=(",", ":")).encode()
    # Written in place: whoever reads half of it, or a mix of two, finds the seal broken.
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    with suppress(OSError), open(_open(private_folder(_FOLDER), path, flags), "wb") as file:
        file.write(_seal(path, data, body) + body)


def fingerprint(facts: object, contents: Sequence[bytes | None]) -> bytes:
    digest = hashlib.sha256(ascii((facts, [content and len(content) for content in contents])).encode())
    for content in contents:
        digest.update(content or b"")
    return digest.digest()


def _open(folder: str, path: str, flags: int) -> int:
    # At most 256 names, so that the folder cannot grow for ever.
    name = hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest()[:2]
    return os.open(os.path.join(folder, name), flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _seal(path: str, data: bytes, body: bytes) -> bytes:
    return fingerprint((os.path.abspath(path), _code()), [data, body])


def _code() -> object:
    """What decides whether a job is valid and when it is due. It can change while the version stays."""
    here = os.path.dirname(__file__)
    folders = [here, os.path.join(os.path.dirname(here), "calendar")]
    files = sorted(entry.path for folder in folders for entry in os.scandir(folder) if entry.is_file())
    croniter = PathFinder.find_spec("croniter")
    files += [croniter.origin] if croniter and croniter.origin else []
    changes = [(facts.st_size, facts.st_ctime_ns) for facts in map(os.stat, files)]
    return __version__, sys.version, yaml.__version__, files, changes
