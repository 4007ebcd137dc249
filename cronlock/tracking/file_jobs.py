"""The watched jobs that a schedule file had. From that, even a new container can tell which have left."""

import os
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import AS_LONG_AS_HISTORY, decode, encode
from cronlock.backend.shapes import read_all, read_as
from cronlock.calendar.timing import MINUTE
from cronlock.schedule.settings import Schedule
from cronlock.slots.reconcile.gaps import begin_gap
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Moment
from cronlock.slots.timetable import GRACE, timetable_from
from cronlock.tracking.memory import ServerMemory
from cronlock.tracking.slot_records import SlotRecords

_BYTES_PER_PAGE = 100_000
_GONE = "gone"


class FileJobs(NamedTuple):
    """Every tick reads this. The ids themselves are in pages, which are read only after a change."""

    digest: str = ""
    pages: int = 0
    # The tick that first had this file.
    tick: int = 0
    # These pages have the jobs that have left, and whose slots or troubles may still be open.
    gone_pages: int = 0
    # 0.3.0 keeps those jobs here.
    gone: list[str] = []  # noqa: RUF012


class FileChange(NamedTuple):
    """By the jobs' ids."""

    gone: list[str]
    added: list[str]


def file_key(backend: Backend, schedule: Schedule, *page: str) -> str:
    return backend.key("jobs", os.path.abspath(schedule.path or "/"), *page)


def follow_file(records: SlotRecords, memory: ServerMemory, value: str | None, moment: Moment) -> FileChange:
    """If the file has changed, notes which jobs it now has, and begins the gap of each that has left.

    `value` is that of `file_key`.
    """
    backend = records.backend
    schedule = records.schedule
    head = _decoded(value)
    # An error that names no job, such as a missing file, may hide any number of them.
    is_whole = len(schedule.problems) <= len(schedule.broken_names)
    has_watched_any = value or memory.watched_jobs or memory.seen_jobs
    if head.digest == schedule.digest:
        gone = _read_gone(backend, schedule, head)
        records.change(dict.fromkeys(gone, partial(_with_gap_after_race, moment, head.tick)))
        return FileChange(gone, [])
    if not is_whole or not has_watched_any:
        return FileChange(_read_gone(backend, schedule, head), [])

    listed = set(_read_pages(backend, schedule, head.pages))
    # Again: another server may have moved jobs from those pages to the gone ones since `value` was read.
    gone_before = _read_gone(backend, schedule, _read_head(backend, schedule))
    known = {*listed, *memory.seen_jobs}
    present = _present_jobs(schedule, memory, known)
    left = [job_id for job_id in known if job_id not in present]
    left_records = records.change(dict.fromkeys(left, partial(_with_gap, moment, head.tick)))
    memory.forget(left)

    all_gone = dict.fromkeys([*gone_before, *(job_id for job_id in left if left_records[job_id].removed_at)])
    gone = [job_id for job_id in all_gone if job_id not in present]
    # The gone ones first, so that a job is always in one of the two lists, also if this server dies.
    if gone or gone_before:
        gone_pages = _write_pages(backend, schedule, gone, _GONE)
        _change(backend, schedule, lambda old: old._replace(gone_pages=gone_pages, gone=[]))
    pages = _write_pages(backend, schedule, present)
    _change(
        backend,
        schedule,
        lambda old: old._replace(digest=schedule.digest, pages=pages, tick=moment.closing_tick),
    )
    added = [job_id for job_id in present if job_id not in listed] if value else []
    return FileChange(gone, added)


def drop_gone_jobs(backend: Backend, schedule: Schedule, job_ids: Collection[str]) -> None:
    """For those of which nothing is open any more."""
    if not job_ids:
        return
    seen = _read_head(backend, schedule)

    def drop_from_page(old: str | None) -> str:
        return encode({"jobs": [job_id for job_id in _ids_in(old) if job_id not in job_ids]})

    keys = _page_keys(backend, schedule, seen.gone_pages, _GONE)
    backend.update(*(Update(key, drop_from_page, AS_LONG_AS_HISTORY) for key in keys))
    is_any_left = bool(_read_pages(backend, schedule, seen.gone_pages, _GONE))

    def drop_from_head(head: FileJobs) -> FileJobs:
        # With another head, a tick has written the pages anew meanwhile.
        if head == seen and not is_any_left:
            head = head._replace(gone_pages=0)
        return head._replace(gone=[job_id for job_id in head.gone if job_id not in job_ids])

    _change(backend, schedule, drop_from_head)


def _present_jobs(schedule: Schedule, memory: ServerMemory, known: set[str]) -> dict[str, None]:
    """A job that has an error has not left, and neither have its items."""
    broken = list(schedule.broken_ids.values())
    item_prefixes = tuple(f"{job_id}/" for job_id in broken)
    broken_items = [job_id for job_id in known if job_id.startswith(item_prefixes)]
    return dict.fromkeys([*memory.watched_jobs, *broken, *broken_items])


def _with_gap(moment: Moment, other_files_tick: int, record: SlotRecord) -> SlotRecord:
    at = moment.edit_time(timetable_from(record.spec))
    if at == other_files_tick:
        at += MINUTE  # The other file was in use in this very minute, so its slots of this minute are due.
    record = record.copy()
    begin_gap(record, at)
    return record


def _with_gap_after_race(moment: Moment, files_tick: int, record: SlotRecord) -> SlotRecord:
    """A tick with the old file may have read the list just before it changed, and then ended the gap.

    It has not put the job back on the list, so no later tick would find that the job has left.
    """
    if record.returned_at > files_tick + GRACE:
        return record  # The job is in a file with another path now.
    return _with_gap(moment, record.returned_at, record)


def _decoded(value: str | None) -> FileJobs:
    return read_as(FileJobs, decode(value)) or FileJobs()


def _read_head(backend: Backend, schedule: Schedule) -> FileJobs:
    [value] = backend.read(file_key(backend, schedule))
    return _decoded(value)


def _read_gone(backend: Backend, schedule: Schedule, head: FileJobs) -> list[str]:
    return [*head.gone, *_read_pages(backend, schedule, head.gone_pages, _GONE)]


def _change(backend: Backend, schedule: Schedule, change: Callable[[FileJobs], FileJobs]) -> None:
    def changed(old: str | None) -> str:
        return encode(decode(old) | change(_decoded(old))._asdict())

    backend.update(Update(file_key(backend, schedule), changed, AS_LONG_AS_HISTORY))


def _page_keys(backend: Backend, schedule: Schedule, pages: int, *kind: str) -> list[str]:
    return [file_key(backend, schedule, *kind, str(number)) for number in range(pages)]


def _ids_in(page: str | None) -> list[str]:
    return read_all(str, decode(page).get("jobs"))


def _read_pages(backend: Backend, schedule: Schedule, pages: int, *kind: str) -> list[str]:
    values = backend.read(*_page_keys(backend, schedule, pages, *kind))
    return [job_id for value in values for job_id in _ids_in(value)]


def _write_pages(backend: Backend, schedule: Schedule, job_ids: Collection[str], *kind: str) -> int:
    """Returns how many pages they took."""

    def update(key: str, page: list[str]) -> Update:
        value = encode({"jobs": page})
        return Update(key, lambda _: value, AS_LONG_AS_HISTORY)

    pages: list[list[str]] = []
    size = 0
    for job_id in job_ids:
        size += 2 * len(ascii(job_id))  # JSON may spell a character longer than `ascii` does.
        if not pages or size > _BYTES_PER_PAGE:
            pages.append([])
            size = 0
        pages[-1].append(job_id)
    backend.update(*map(update, _page_keys(backend, schedule, len(pages), *kind), pages))
    return len(pages)
