"""What the fleet has run."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from cronlock.backend.client import Backend, Update
from cronlock.records.journal import LONGEST_AGE, Head, Journal, Pages, finality, is_too_old
from cronlock.records.leases import heartbeat_key
from cronlock.records.run import Outcome, Run
from cronlock.stores import Write

# Each job has several journals, so that its skips cannot push its runs out. Slots that wait or were missed
# have their own, because the first release would take them for runs.
RUNS, SKIPS, OWED = "runs", "skips", "owed"
# Entries in a page, and pages in a journal. Every write sends the head three times, and it is half a page
# long on average. Every server writes a skip for every slot, so those have the smallest pages.
_PAGE_SIZE = {RUNS: 8, SKIPS: 3, OWED: 8}
_MOST_PAGES = {RUNS: 126, SKIPS: 100, OWED: 126}
_WRITTEN_AT_ONCE, _READ_AT_ONCE = 500, 100
_LONGEST_PAUSE = 0.5

T = TypeVar("T")
# The work on one journal, written as if it were alone. It yields a list of keys and gets their values, or
# yields a tuple of writes and gets how many were made. `_together` sends the requests of many as one.
Steps = Generator[list[str] | tuple[Write, ...], Any, T]


class _Keys(NamedTuple):
    backend: Backend
    kind: str
    name: str

    @property
    def head(self) -> str:
        return self.backend.key(self.kind, self.name)

    def page(self, number: int) -> str:
        """A new page takes the oldest one's key, so the store holds no more, whoever crashes and whenever."""
        return self.backend.key(self.kind, self.name, str(number % _MOST_PAGES[self.kind]))


def write_history(backend: Backend, runs: Iterable[Run], also: Sequence[Update] = ()) -> None:
    """Writing a run twice changes nothing. The updates in `also` come last in the same requests."""
    by_journal: dict[_Keys, list[Run]] = {}
    for run in runs:
        kind = OWED if run.outcome in (Outcome.WAITING, Outcome.MISSED) else SKIPS if run.is_skip else RUNS
        by_journal.setdefault(_Keys(backend, kind, run.job_id or run.job), []).append(run)
    work = [*(_add(keys, own) for keys, own in by_journal.items()), *map(_update, also)]
    for start in range(0, len(work), _WRITTEN_AT_ONCE):
        _together(backend, work[start : start + _WRITTEN_AT_ONCE])


def journals(backend: Backend, kind: str, names: Sequence[str]) -> Iterator[Journal]:
    """The heads. Each has the running entries, and the latest that has ended."""
    return map(Journal, backend.read_each([backend.key(kind, name) for name in names]))


def first_slot(runs: Journal, skips: Journal) -> int | None:
    """Where a job's record begins. Of earlier slots nothing is known."""
    return min(filter(None, [runs.first_slot, skips.first_slot]), default=None)


def mark_the_dead(backend: Backend, runs: Sequence[Run]) -> None:
    """A run that has not ended, and whose heartbeat has, never will."""
    unfinished = [run for run in runs if run.outcome == Outcome.RUNNING]
    heartbeats = backend.read_each([heartbeat_key(backend, run.run_id) for run in unfinished])
    for run, heartbeat in zip(unfinished, heartbeats, strict=True):
        if heartbeat is None:
            run.as_dead()


def read_runs(
    backend: Backend,
    names: Sequence[str],
    kinds: Sequence[str] = (RUNS, SKIPS, OWED),
    newest: int | None = None,
    slot: int | None = None,
) -> Iterator[Run]:
    """With `newest` or `slot`, it reads back only as far as those entries lie, and yields all it reads."""
    unfinished = []
    for kind in kinds:
        heads = zip(names, journals(backend, kind, names), strict=True)
        while some := list(islice(heads, _READ_AT_ONCE)):
            work = [_read(_Keys(backend, kind, name), head, newest, slot) for name, head in some]
            found = zip(some, _together(backend, work), strict=True)
            for run in (run.of_job(name) for (name, _), own in found for run in own.values()):
                if run.outcome == Outcome.RUNNING:
                    unfinished.append(run)
                else:
                    yield run
    mark_the_dead(backend, unfinished)
    yield from unfinished


def _read(keys: _Keys, head: Journal, newest: int | None, slot: int | None) -> Steps[dict[str, Run]]:
    found = {run.run_id: run for run in head.entries()}

    def how_many(unread: Pages, read: int) -> int:
        if slot is not None and slot > unread.last_slot:
            return 0
        if newest is not None:
            # A run that was delivered late is in a newer page than the runs that came after it.
            lacking = newest - sum(run.started_at >= unread.last_start for run in found.values())
            return -(-lacking // _PAGE_SIZE[keys.kind])
        return unread.written if slot is None else 1 + 2 * read

    if pages := head.pages:
        yield from _read_pages(keys, pages, found, how_many)
    return found


def _read_pages(
    keys: _Keys, pages: Pages, found: dict[str, Run], how_many: Callable[[Pages, int], int]
) -> Steps[None]:
    """Newest first, into `found`. `how_many` is asked with what is unread, and the number read so far."""
    numbers, read = range(pages.written)[::-1][: _MOST_PAGES[keys.kind]], 0
    while some := numbers[read : read + max(0, how_many(pages, read))]:
        values = yield list(map(keys.page, some))
        for number, page in zip(some, map(Journal, values), strict=True):
            if page.is_page(pages, number):
                pages = page.pages or pages
                for run in (run for run in page.entries() if not is_too_old(run)):
                    found[run.run_id] = max(found.get(run.run_id, run), run, key=finality)
        read += len(some)


def _add(keys: _Keys, runs: list[Run]) -> Steps[None]:
    while True:
        [old] = yield [keys.head]
        head = Head(Journal(old), _PAGE_SIZE[keys.kind])
        left = head.add(runs, (yield from _find_in_pages(keys, head, runs)))
        if not (head.has_changed or head.is_long):
            return
        if (yield from _write(keys, head, old)) and not (runs := left) and not head.is_long:
            return


def _find_in_pages(keys: _Keys, head: Head, runs: list[Run]) -> Steps[dict[str, Run]]:
    """A run may come again at any time: after a lost reply, from a state folder, or from another server."""
    found: dict[str, Run] = {}

    def how_many(unread: Pages, read: int) -> int:
        sought = (run for run in runs if run not in head and run.run_id not in found)
        return 1 + 2 * read if any(map(unread.may_hold, sought)) else 0

    yield from _read_pages(keys, head.pages, found, how_many)
    return found


def _write(keys: _Keys, head: Head, old: str | None) -> Steps[bool]:
    """The pages that are due, one after the other, and then the head. False if it lost a race."""
    if ids := head.in_doubt():
        heartbeats = yield [heartbeat_key(keys.backend, run_id) for run_id in ids]
        head.note_heartbeats(ids, {run_id for run_id, beat in zip(ids, heartbeats, strict=True) if beat})
    writes: tuple[Write, ...] = ()
    while entries := head.next_page():
        if writes and not (yield writes):
            return False
        key, writes = keys.page(head.pages.written), ()
        [value] = yield [key]
        # The first to write a page says what is in it, also if it crashed before it wrote the head.
        if not (page := Journal(value)).is_page(head.pages, head.pages.written):
            age = time.time() - max(run.started_at for _, run in entries)
            new = head.page_of(entries, replaced=page)
            writes, page = (
                (Write(key, value, new, min(max(LONGEST_AGE - age, 60), LONGEST_AGE)),),
                Journal(new),
            )
        head.leave_to(page)
    writes += (Write(keys.head, old, head.encoded(), LONGEST_AGE),)
    return bool((yield writes) == len(writes))


def _update(update: Update) -> Steps[None]:
    while True:
        [old] = yield [update.key]
        if (new := update.change(old)) is None or (yield (Write(update.key, old, new, update.ttl),)):
            return


def _together(backend: Backend, work: Sequence[Steps[T]]) -> list[T]:
    results: dict[Steps[T], T] = {}
    reads: dict[Steps[T], list[str]] = {}
    writes: dict[Steps[T], tuple[Write, ...]] = {}
    answers: dict[Steps[T], Any] = dict.fromkeys(work)
    began = time.monotonic()
    while answers:
        for steps, answer in answers.items():
            try:
                request = steps.send(answer)
            except StopIteration as end:
                results[steps] = end.value
                continue
            if isinstance(request, list):
                reads[steps] = request
            else:
                writes[steps] = request
        if reads:  # The writes wait for them, so that they too go in one request.
            values = backend.read_each([key for keys in reads.values() for key in keys])
            answers, reads = {steps: list(islice(values, len(keys))) for steps, keys in reads.items()}, {}
        else:
            made = backend.write(*writes.values())
            if made != list(map(len, writes.values())):
                # Every server writes at the same moment, and a lost race costs all the bytes again. So they
                # drift apart, further with each loss and on a slower network.
                time.sleep(os.urandom(1)[0] / 256 * min(_LONGEST_PAUSE, 8 * (time.monotonic() - began)))
            answers, writes = dict(zip(writes, made, strict=True)), {}
    return [results[steps] for steps in work]
