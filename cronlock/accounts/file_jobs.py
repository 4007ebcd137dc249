"""The watched jobs that a schedule file had.

From that, even a new container can tell which ones have left.
"""

import os
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from cronlock.accounts.accounts import Accounts
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS, decode, encode
from cronlock.backend.shapes import read_all, read_as
from cronlock.calendar.timing import MINUTE
from cronlock.schedule.settings import Schedule
from cronlock.slots.reading import Reading
from cronlock.slots.record import SlotRecord
from cronlock.slots.timetable import timetable_from

_BYTES_PER_PAGE = 100_000
_MOST_GONE = 500


class FileJobs(NamedTuple):
    """Every tick reads this. The ids themselves are in pages, which are read only after a change."""

    digest: str = ""
    pages: int = 0
    tick: int = 0
    # The jobs that have left, and whose accounts may still be open.
    gone: list[str] = []  # noqa: RUF012


def file_key(backend: Backend, schedule: Schedule, *page: str) -> str:
    return backend.key("jobs", os.path.abspath(schedule.path or "/"), *page)


def follow_file(accounts: Accounts, value: str | None, reading: Reading) -> tuple[list[str], list[str]]:
    """Begins the gap of each job that this file lacks.

    Returns those that have left, and those that have come.
    """
    backend, schedule, seen = accounts.backend, accounts.schedule, accounts.seen
    head, digest = read_as(FileJobs, decode(value)) or FileJobs(), schedule.digest
    # An error that names no job, such as a missing file, may hide any number of them.
    is_whole = len(schedule.problems) <= len(schedule.broken_names)
    if head.digest == digest or not is_whole or not seen or not (value or seen.watched or seen.jobs):
        return head.gone, []
    present = dict.fromkeys([*seen.watched, *schedule.broken_ids.values()])
    pages = backend.read(*(file_key(backend, schedule, str(number)) for number in range(head.pages)))
    earlier = {job for page in pages for job in read_all(str, decode(page).get("jobs"))}
    tick = reading.closing_tick

    def begin_gap(record: SlotRecord) -> None:
        gone_at = reading.change_time(record.terms and timetable_from(record.terms))
        # The other file was in use in this very minute, so its slots of this minute are still due.
        gone_at += MINUTE * (gone_at == head.tick)
        record.gone_at = record.gone_at or (gone_at if record.timing else 0)

    broken = tuple(f"{job}/" for job in schedule.broken_ids.values())
    present |= dict.fromkeys(job for job in {*earlier, *seen.jobs} if job.startswith(broken))
    left = [job for job in {*earlier, *seen.jobs} if job not in present]
    records = accounts.change(dict.fromkeys(left, begin_gap))
    seen.forget(left)
    gone = [
        job
        for job in dict.fromkeys([*head.gone, *(job for job in left if records[job].gone_at)])
        if job not in present
    ]
    new_pages = _pages(present)
    keys = (file_key(backend, schedule, str(number)) for number in range(len(new_pages)))
    backend.update(
        *(
            Update(key, partial(lambda new, _: new, page), TEN_YEARS)
            for key, page in zip(keys, new_pages, strict=True)
        )
    )
    _change(backend, schedule, lambda _: FileJobs(digest, len(new_pages), tick, gone[-_MOST_GONE:]))
    return gone, [job for job in present if value and job not in earlier]


def close_accounts(backend: Backend, schedule: Schedule, closed: Collection[str]) -> None:
    if closed:
        _change(
            backend,
            schedule,
            lambda head: head._replace(gone=[job for job in head.gone if job not in closed]),
        )


def _change(backend: Backend, schedule: Schedule, change: Callable[[FileJobs], FileJobs]) -> None:
    def changed(old: str | None) -> str:
        new = change(read_as(FileJobs, decode(old)) or FileJobs())
        return encode(decode(old) | new._asdict())

    backend.update(Update(file_key(backend, schedule), changed, TEN_YEARS))


def _pages(ids: Collection[str]) -> list[str]:
    pages, size = [list[str]()], 0
    for job in ids:
        if (size := size + len(ascii(job)) * 2) > _BYTES_PER_PAGE:
            pages.append([])
            size = 0
        pages[-1].append(job)
    return [encode({"jobs": page}) for page in pages]
