"""What the fleet has run: reads and writes the journals of many jobs in few requests.

The work on one journal is a generator, written as if it were alone. It yields what it wants of the backend,
and `_run_together` sends what all the generators want as one request.
"""

import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from cronlock.backend.client import Backend, Update
from cronlock.records.journal import LONGEST_AGE, Entry, Head, Journal, Pages, finality, is_too_old
from cronlock.records.leases import heartbeat_key, silent_among
from cronlock.records.run import Outcome, Run
from cronlock.stores import Write

# The kinds of journal. Each job has one of each, so that its skips, and its slots that wait or were missed,
# cannot push its runs out.
RUNS = "runs"
SKIPS = "skips"
OWED = "owed"
# Entries in a page, and pages in a journal. Every write sends the head three times, and it is half a page
# long on average. Every server writes a skip for every slot, so those have the smallest pages.
_PAGE_SIZE = {RUNS: 8, SKIPS: 3, OWED: 8}
_MOST_PAGES = {RUNS: 126, SKIPS: 100, OWED: 126}
_JOURNALS_WRITTEN_AT_ONCE = 500
_JOURNALS_READ_AT_ONCE = 100
_SHORTEST_PAGE_TTL = 60
_LONGEST_PAUSE = 0.5


class _AskToRead(NamedTuple):
    """The answer is the value of each key."""

    keys: list[str]


class _AskToWrite(NamedTuple):
    """Each write is made only if the one before it was. The answer is whether all were."""

    writes: list[Write]


T = TypeVar("T")
_Steps = Generator[_AskToRead | _AskToWrite, Any, T]
# How many more pages to read, given what is known of the unread ones and how many have been read.
_PagesWanted = Callable[[Pages, int], int]


class _Address(NamedTuple):
    """Where one journal is stored."""

    backend: Backend
    kind: str
    name: str

    @property
    def head_key(self) -> str:
        return self.backend.key(self.kind, self.name)

    def page_key(self, number: int) -> str:
        """A new page takes the oldest one's key, so the store holds no more, whoever crashes and whenever."""
        return self.backend.key(self.kind, self.name, str(number % _MOST_PAGES[self.kind]))


# Reading


def read_heads(backend: Backend, kind: str, names: Sequence[str]) -> Iterator[Journal]:
    """Yields the head for each name. It has the running entries, and the latest that has ended."""
    return map(Journal, backend.read_each([backend.key(kind, name) for name in names]))


def first_slot(runs: Journal, skips: Journal) -> int | None:
    """Returns where a job's history begins. Of earlier slots nothing is known."""
    return min((slot for slot in (runs.first_slot, skips.first_slot) if slot), default=None)


def mark_the_dead(backend: Backend, runs: Sequence[Run]) -> None:
    """Changes to `died` each run that has not ended although its heartbeat has. It never will."""
    unfinished = [run for run in runs if run.outcome == Outcome.RUNNING]
    silent = silent_among(backend, [run.run_id for run in unfinished])
    for run in unfinished:
        if run.run_id in silent:
            run.mark_dead()


def read_runs(
    backend: Backend,
    names: Sequence[str],
    kinds: Sequence[str] = (RUNS, SKIPS, OWED),
    newest: int | None = None,
    slot: int | None = None,
    since: float | None = None,
) -> Iterator[Run]:
    """Yields the entries of these jobs, in no order.

    With `newest`, `slot` or `since`, it reads back only as far as that many entries, that slot's, or those
    that began since then lie. It still yields all that it reads.
    """
    unfinished = []
    for kind in kinds:
        for run in _read_runs_of_kind(backend, names, kind, newest, slot, since):
            if run.outcome == Outcome.RUNNING:
                unfinished.append(run)
            else:
                yield run
    mark_the_dead(backend, unfinished)
    yield from unfinished


def _read_runs_of_kind(
    backend: Backend,
    names: Sequence[str],
    kind: str,
    newest: int | None,
    slot: int | None,
    since: float | None,
) -> Iterator[Run]:
    heads = zip(names, read_heads(backend, kind, names), strict=True)
    while some := list(islice(heads, _JOURNALS_READ_AT_ONCE)):
        work = [
            _read_journal(_Address(backend, kind, name), head, newest, slot, since) for name, head in some
        ]
        for (name, _), runs in zip(some, _run_together(backend, work), strict=True):
            for run in runs:
                yield run.of_job(name)


def _read_journal(
    address: _Address, head: Journal, newest: int | None, slot: int | None, since: float | None
) -> _Steps[list[Run]]:
    found = {run.run_id: run for run in head.entries()}

    def pages_wanted(unread: Pages, pages_read: int) -> int:
        if slot is not None and slot > unread.last_slot:
            return 0
        if since is not None and since > unread.last_start:
            return 0
        if newest is not None:
            # A run that was delivered late is in a newer page than the runs that came after it.
            surely_newest = [run for run in found.values() if run.started_at >= unread.last_start]
            return math.ceil((newest - len(surely_newest)) / _PAGE_SIZE[address.kind])
        if slot is not None or since is not None:
            return _pages_for_a_search(pages_read)
        return unread.written

    if pages := head.pages:
        yield from _read_pages(address, pages, found, pages_wanted)
    return list(found.values())


def _pages_for_a_search(pages_read: int) -> int:
    """Returns 1, 3, 9 and so on: most searches end in the first page, and the others in few requests."""
    return 1 + 2 * pages_read


def _read_pages(address: _Address, pages: Pages, found: dict[str, Run], wanted: _PagesWanted) -> _Steps[None]:
    """Adds the runs in the pages to `found`, by run id, from the newest page on until no more are wanted."""
    newest_first = range(pages.written - 1, -1, -1)[: _MOST_PAGES[address.kind]]
    unread = pages
    pages_read = 0
    while True:
        how_many = max(0, wanted(unread, pages_read))
        numbers = newest_first[pages_read : pages_read + how_many]
        if not numbers:
            return
        values = yield _AskToRead([address.page_key(number) for number in numbers])
        for number, value in zip(numbers, values, strict=True):
            page = Journal(value)
            if page.is_page(pages, number):
                unread = page.pages or unread
                _collect_runs(page, found)
        pages_read += len(numbers)


def _collect_runs(page: Journal, found: dict[str, Run]) -> None:
    for run in page.entries():
        if is_too_old(run):
            continue
        known = found.get(run.run_id)
        if known is None or finality(run) > finality(known):
            found[run.run_id] = run


# Writing


def write_history(backend: Backend, runs: Iterable[Run], also: Sequence[Update] = ()) -> None:
    """Adds the runs to their journals. Writing a run twice changes nothing.

    The updates in `also` share its reads, and are written only once history has been. Whoever crashes in
    between leaves a history from which the slot records can catch up, which does not work the other way.
    """
    by_journal: dict[_Address, list[Run]] = {}
    for run in runs:
        address = _Address(backend, _kind_of_journal(run), run.job_id or run.job)
        by_journal.setdefault(address, []).append(run)
    work = [_add_to_journal(address, own) for address, own in by_journal.items()]
    while len(work) > _JOURNALS_WRITTEN_AT_ONCE:
        _run_together(backend, work[:_JOURNALS_WRITTEN_AT_ONCE])
        del work[:_JOURNALS_WRITTEN_AT_ONCE]
    _run_together(backend, work, last=[_apply_update(update) for update in also[:_JOURNALS_WRITTEN_AT_ONCE]])
    backend.update(*also[_JOURNALS_WRITTEN_AT_ONCE:])


def _kind_of_journal(run: Run) -> str:
    if run.outcome in (Outcome.WAITING, Outcome.MISSED):
        return OWED
    return SKIPS if run.is_skip else RUNS


def _add_to_journal(address: _Address, runs: list[Run]) -> _Steps[None]:
    """Starts again after a lost race, and goes on while runs found no room or the head is too long."""
    while True:
        [old] = yield _AskToRead([address.head_key])
        head = Head(Journal(old), _PAGE_SIZE[address.kind])
        in_pages = yield from _find_in_pages(address, head, runs)
        without_room = head.add(runs, in_pages)
        if not head.has_changed and not head.is_long:
            return
        yield from _check_heartbeats(address.backend, head)
        was_written = yield from _write_pages_and_head(address, head, old)
        if was_written:
            runs = without_room
            if not runs and not head.is_long:
                return


def _find_in_pages(address: _Address, head: Head, runs: list[Run]) -> _Steps[dict[str, Run]]:
    """Returns, by run id, the entries of the pages that may have any of these runs.

    A run may come again at any time: after a lost reply, from a state folder, or from another server.
    """
    found: dict[str, Run] = {}

    def pages_wanted(unread: Pages, pages_read: int) -> int:
        sought = (run for run in runs if run not in head and run.run_id not in found)
        if any(unread.may_hold(run) for run in sought):
            return _pages_for_a_search(pages_read)
        return 0

    yield from _read_pages(address, head.pages, found, pages_wanted)
    return found


def _check_heartbeats(backend: Backend, head: Head) -> _Steps[None]:
    run_ids = head.runs_to_check()
    if run_ids:
        heartbeats = yield _AskToRead([heartbeat_key(backend, run_id) for run_id in run_ids])
        alive = {run_id for run_id, heartbeat in zip(run_ids, heartbeats, strict=True) if heartbeat}
        head.note_heartbeats(run_ids, alive)


def _write_pages_and_head(address: _Address, head: Head, old_head: str | None) -> _Steps[bool]:
    """Writes the pages that are due, one after the other, and then the head. False if it lost a race."""
    # A page's write is held back, so that the last one goes in the same request as the head's.
    held_back: list[Write] = []
    while entries := head.next_page():
        if held_back:
            was_written = yield _AskToWrite(held_back)
            if not was_written:
                return False
            held_back = []
        key = address.page_key(head.pages.written)
        [old_page] = yield _AskToRead([key])
        page = Journal(old_page)
        # The first to write a page says what is in it, also if it crashed before it wrote the head.
        if not page.is_page(head.pages, head.pages.written):
            new_page = head.encoded_page(entries, replaced=page)
            held_back = [Write(key, old_page, new_page, _page_ttl(entries))]
            page = Journal(new_page)
        head.hand_over_to(page)
    head_write = Write(address.head_key, old_head, head.encoded(), LONGEST_AGE)
    were_written: bool = yield _AskToWrite([*held_back, head_write])
    return were_written


def _page_ttl(entries: list[Entry]) -> float:
    """Returns the seconds until the newest of the entries is too old."""
    age = time.time() - max(entry.run.started_at for entry in entries)
    return min(max(LONGEST_AGE - age, _SHORTEST_PAGE_TTL), LONGEST_AGE)


def _apply_update(update: Update) -> _Steps[None]:
    is_done = False
    while not is_done:
        [old] = yield _AskToRead([update.key])
        new = update.change(old)
        if new is None:
            return
        is_done = yield _AskToWrite([Write(update.key, old, new, update.ttl)])


# Sharing requests


def _run_together(backend: Backend, work: Sequence[_Steps[T]], last: Sequence[_Steps[T]] = ()) -> list[T]:
    """Runs the generators to their ends, and returns the results of `work` in order.

    Those in `last` write only once all the others have ended.
    """
    began = time.monotonic()
    results: dict[_Steps[T], T] = {}
    reads: dict[_Steps[T], list[str]] = {}
    writes: dict[_Steps[T], list[Write]] = {}
    # A generator is started by sending it None.
    answers: dict[_Steps[T], Any] = dict.fromkeys([*work, *last])
    while answers:
        for steps, answer in answers.items():
            try:
                asked = steps.send(answer)
            except StopIteration as end:
                results[steps] = end.value
                continue
            if isinstance(asked, _AskToRead):
                reads[steps] = asked.keys
            else:
                writes[steps] = asked.writes
        if reads:  # The writes wait for them, so that they too go in one request.
            answers = _answer_reads(backend, reads)
            reads = {}
        else:
            first = [steps for steps in work if steps in writes] or list(writes)
            answers = _answer_writes(backend, {steps: writes.pop(steps) for steps in first})
            if not all(answers.values()):
                _pause_after_lost_race(began)
    return [results[steps] for steps in work]


def _answer_reads(backend: Backend, reads: dict[T, list[str]]) -> dict[T, list[str | None]]:
    values = backend.read_each([key for keys in reads.values() for key in keys])
    return {asker: list(islice(values, len(keys))) for asker, keys in reads.items()}


def _answer_writes(backend: Backend, writes: dict[T, list[Write]]) -> dict[T, bool]:
    made = backend.write(*writes.values())
    return {asker: count == len(writes[asker]) for asker, count in zip(writes, made, strict=True)}


def _pause_after_lost_race(began: float) -> None:
    """Every server writes at the same moment, and a lost race costs all the bytes again.

    So they drift apart, further with each loss and on a slower network.
    """
    longest = min(_LONGEST_PAUSE, 8 * (time.monotonic() - began))
    random_share = os.urandom(1)[0] / 256
    time.sleep(random_share * longest)
