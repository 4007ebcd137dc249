"""The commands that a schedule file had, and the jobs that seem to have been renamed without `id`.

A new job that has the command of one that has just left is taken for its rename.
"""

import hashlib
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode, file_name_for
from cronlock.backend.shapes import as_stored, read_all, read_as
from cronlock.calendar.timing import DAY
from cronlock.machine import state_dir
from cronlock.records.history import RUNS, read_heads
from cronlock.records.pauses import Pauses
from cronlock.records.state_files import read_state_file, remove_state_file, write_state_file
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.stores import Write

# A day longer than history.
_KEPT_FOR = 401 * DAY
_JOBS_PER_PAGE = 250
_MOST_RENAMES = 250
# For so long, a copy may still run under the former id.
_RECENT_FOR = 7 * DAY


class Rename(NamedTuple):
    """Both are ids of jobs as they are written, and not of items."""

    job: str
    former: str
    noticed_at: float

    @property
    def is_recent(self) -> bool:
        return time.time() < self.noticed_at + _RECENT_FOR


class _Head(NamedTuple):
    """Every snapshot has this. The commands are in pages, which are read only after a change."""

    digest: str = ""
    pages: int = 0
    renames: list[Rename] = []  # noqa: RUF012


class _Command(NamedTuple):
    job: str
    # These digests are too short to give away a password in the command.
    command: str
    # Of the keys that tell jobs with one command apart.
    details: str


def commands_key(backend: Backend, schedule: Schedule) -> str:
    return backend.key("commands", os.path.abspath(schedule.path or "/"))


def decode_renames(value: str | None) -> list[Rename]:
    return _head_in(value).renames


def remembered_renames(backend: Backend, schedule: Schedule) -> list[Rename]:
    """Returns those that this server last saw, which count while the backend is down."""
    return decode_renames(read_state_file(_state_path(backend, schedule)))


def follow_commands(backend: Backend, schedule: Schedule, value: str | None, pauses: Pauses) -> list[Rename]:
    """Returns the renames. If the file has changed, it first looks for new ones, and notes its commands.

    `value` is that of `commands_key`.
    """
    while _head_in(value).digest != schedule.digest:
        value = _note_change(backend, schedule, value, pauses)
    _remember(backend, schedule, value)
    return decode_renames(value)


def _note_change(backend: Backend, schedule: Schedule, value: str | None, pauses: Pauses) -> str | None:
    """Returns the new value of `commands_key`, which another server may have written first."""
    key = commands_key(backend, schedule)
    present = [_command_of(job) for job in schedule.written_jobs]
    if value:
        renames = decode_renames(value)
        before = _read_pages(backend, key, _head_in(value))
    else:
        renames, before = _from_earlier_path(backend, present)
        renames = renames or remembered_renames(backend, schedule)

    ids = {each.job for each in present}
    left = [each for each in before if each.job not in ids]
    pairs = _pair_up(_new_jobs(backend, schedule, before, present), left) if left else {}
    renames = _with_pairs([each for each in renames if _still_matters(each, pauses)], pairs)
    if schedule.problems:  # A job that seems to have left may only have an error, under either name.
        present += left

    pages = [present[start : start + _JOBS_PER_PAGE] for start in range(0, len(present), _JOBS_PER_PAGE)]
    new_value = encode(as_stored(_Head(schedule.digest, len(pages), renames)))
    # The head first: whoever read the new pages under the old head would find no rename.
    if not backend.write([Write(key, value, new_value, _KEPT_FOR)])[0]:
        return backend.read(key)[0]
    _write_pages(backend, key, pages)
    return new_value


def _from_earlier_path(backend: Backend, present: list[_Command]) -> tuple[list[Rename], list[_Command]]:
    """Where each release has a folder of its own: the file that was noted last, if it shares a job."""
    [latest] = backend.read(backend.key("commands"))
    key = read_as(str, decode(latest).get("key"))
    if not key:
        return [], []
    head = _head_in(backend.read(key)[0])
    commands = _read_pages(backend, key, head)
    if set(commands).isdisjoint(present):
        return [], []
    return head.renames, commands


# Which job is which


def likely_renames(added: Sequence[Job], left: Sequence[Job]) -> dict[str, str]:
    """Returns the former id of each added job that a tick would take for a rename of one that left."""
    return _pair_up(list(map(_command_of, added)), list(map(_command_of, left)))


def _command_of(job: Job) -> _Command:
    details = (job.timing.text, sorted((job.env or {}).items()), job.hosts, job.user)
    return _Command(job.id, _digest(job.command), _digest(details))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:4]


def _new_jobs(
    backend: Backend, schedule: Schedule, before: list[_Command], present: list[_Command]
) -> list[_Command]:
    """One that has run before is not new: it is back, or the servers have different files."""
    known = {each.job for each in before}
    added = [each for each in present if each.job not in known]
    first_ids = {job.id: next(iter(job.runs_as), job).id for job in schedule.written_jobs}
    histories = read_heads(backend, RUNS, [first_ids[each.job] for each in added])
    return [each for each, history in zip(added, histories, strict=True) if history.is_empty]


def _pair_up(new: list[_Command], left: list[_Command]) -> dict[str, str]:
    """Returns the former id of each new job that has one. Of several, the most alike counts."""
    pairs = _pair_by(lambda each: each.command + each.details, new, left)
    taken = set(pairs.values())
    new = [each for each in new if each.job not in pairs]
    left = [each for each in left if each.job not in taken]
    return pairs | _pair_by(lambda each: each.command, new, left)


def _pair_by(
    likeness: Callable[[_Command], str], new: list[_Command], left: list[_Command]
) -> dict[str, str]:
    formers: dict[str, deque[str]] = defaultdict(deque)
    for each in left:
        formers[likeness(each)].append(each.job)
    pairs = {}
    for each in new:
        if alike := formers[likeness(each)]:
            pairs[each.job] = alike.popleft()
    return pairs


def _with_pairs(renames: list[Rename], pairs: dict[str, str]) -> list[Rename]:
    """A job that is renamed again keeps its earlier ids too."""
    new_id_of = {former: job for job, former in pairs.items()}
    inherited = [each._replace(job=new_id_of[each.job]) for each in renames if each.job in new_id_of]
    found = [Rename(job, former, int(time.time())) for job, former in pairs.items()]
    distinct: dict[tuple[str, str], Rename] = {}
    for each in [*renames, *inherited, *found]:
        distinct.setdefault((each.job, each.former), each)
    return list(distinct.values())[-_MOST_RENAMES:]


def _still_matters(rename: Rename, pauses: Pauses) -> bool:
    if rename.is_recent:
        return True
    paused_ids = [job_id for job_id, _ in pauses if job_id]
    return any(each == rename.former or each.startswith(f"{rename.former}/") for each in paused_ids)


# How it is stored


def _head_in(value: str | None) -> _Head:
    return read_as(_Head, decode(value)) or _Head()


def _read_pages(backend: Backend, key: str, head: _Head) -> list[_Command]:
    values = backend.read(*(f"{key}:{number}" for number in range(head.pages)))
    entries = (
        entry for value in values for entry in read_all(tuple[str, str, str], decode(value).get("jobs"))
    )
    return [_Command(*entry) for entry in entries]


def _write_pages(backend: Backend, key: str, pages: Sequence[list[_Command]]) -> None:
    def putting(key: str, value: str) -> Update:
        return Update(key, lambda _: value, _KEPT_FOR)

    updates = [putting(f"{key}:{number}", encode({"jobs": page})) for number, page in enumerate(pages)]
    backend.update(*updates, putting(backend.key("commands"), encode({"key": key})))


def _remember(backend: Backend, schedule: Schedule, value: str | None) -> None:
    path = _state_path(backend, schedule)
    if not value or not decode_renames(value):
        remove_state_file(path)
    elif read_state_file(path) != value:
        with suppress(OSError):
            write_state_file(path, value)


def _state_path(backend: Backend, schedule: Schedule) -> str:
    return os.path.join(state_dir(), "renames", file_name_for(backend.url, commands_key(backend, schedule)))
