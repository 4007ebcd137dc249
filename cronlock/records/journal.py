"""One job's runs, or its skips: a short head, and pages that hold the older entries. Pure, but for the time.

A head and a page look alike: a header, which is a line of fields, then a line for each entry, newest first.
`Journal` reads either. `Head` changes a head and fills pages, and `history.py` does the reading and writing.
"""

import os
import time
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from cronlock.backend.keys import AS_LONG_AS_HISTORY, decode, encode
from cronlock.backend.shapes import Fields, read_as
from cronlock.records.run import Outcome, Run

LONGEST_AGE = AS_LONG_AS_HISTORY
# A store takes 128 KiB. A head that is past its limit still gets one more entry.
_PAGE_BYTES = 64 * 1024
_HEAD_BYTES = 80 * 1024
_LONGEST_REASON = 500
# An outage ends every heartbeat, and the runners that live start theirs again.
_SURELY_DEAD_AFTER = 600
# Each server records these for itself. Other entries without a pid may come from several, with one run id.
_SKIPS_OF_ONE_SERVER = (Outcome.SKIPPED_OTHER_SERVER, Outcome.SKIPPED_FILTER)
# The shapes of the totals in a head's header.
_TOTALS: dict[str, Any] = {
    "first_slot": int,
    "dropped_through": int,
    "last_success": float,
    "counts": dict[str, int],
}
# How much an entry knows of its run, from least to most. See `finality`.
_NOT_STARTED, _STARTED, _TAKEN_FOR_DEAD, _ENDED = range(4)


class Pages(NamedTuple):
    """What a head knows of its pages, and a page of those before it."""

    # Tells them from the pages of a head that the store has lost.
    id: str
    # How many there have been, which is also the number of the next.
    written: int = 0
    # The latest slot, and the latest start, of any entry that has left the head.
    last_slot: int = 0
    last_start: float = 0
    # The latest slot of which an entry is gone for good.
    forgotten_through: int = 0

    def may_hold(self, run: Run) -> bool:
        """Whether these pages could have an entry with this run's id."""
        if run.slot > self.last_slot:
            return False
        comes_from_one_server = run.pid or run.outcome in _SKIPS_OF_ONE_SERVER
        if comes_from_one_server:
            return run.started_at <= self.last_start
        return True  # Another server may have recorded it with an earlier start.


class Entry(NamedTuple):
    # As stored, with the fields of later releases.
    line: str
    run: Run

    @property
    def size(self) -> int:
        """Its bytes in a journal, with the line break."""
        return len(self.line) + 1


class Journal:
    """A head or a page, as stored."""

    def __init__(self, value: str | None) -> None:
        first_line, _, self._body = (value or "").partition("\n")
        self.header = _read_header(first_line)

    @property
    def is_empty(self) -> bool:
        return not self.header

    @property
    def counts(self) -> dict[str, int]:
        """How often there has been each outcome, in the entries that have left the head too."""
        return dict(self.header.get("counts", {}))

    @property
    def last_success(self) -> float | None:
        """When the latest successful run ended."""
        return self.header.get("last_success")

    @property
    def first_slot(self) -> int | None:
        return self.header.get("first_slot")

    @property
    def dropped_through(self) -> int:
        """The latest slot of which the head lacks an entry."""
        return int(self.header.get("dropped_through", 0))

    @property
    def forgotten_through(self) -> int:
        """The latest slot of which the pages lack an entry too."""
        pages = self.pages
        if not pages or self.dropped_through > pages.last_slot:
            return self.dropped_through  # Entries left the head for no page, as those do that are too old.
        oldest_kept = int(time.time() - LONGEST_AGE)
        pages_may_have_expired = (self.first_slot or 0) <= oldest_kept
        if pages_may_have_expired:
            return max(pages.forgotten_through, min(oldest_kept, self.dropped_through))
        return pages.forgotten_through

    @property
    def pages(self) -> Pages | None:
        stored = self.header.get("pages")
        if not isinstance(stored, list):
            return None
        # A later release may append to the list.
        known = read_as(tuple[str, int, int, float, int], stored[: len(Pages._fields)])
        return Pages(*known) if known else None

    def is_page(self, of: Pages, number: int) -> bool:
        """Whether it is that page of that head, or a later one: a page's key is used again in time."""
        before = self.pages
        return before is not None and before.id == of.id and before.written >= number

    def entries(self, outcome: str | None = None) -> Iterator[Run]:
        """Yields the runs, or those with this outcome, newest first."""
        return (entry.run for entry in self.lines(outcome))

    def lines(self, outcome: str | None = None) -> Iterator[Entry]:
        """Yields the runs with their lines. It parses lazily: most readers want only the first few."""
        prefix = f'{{"outcome":"{outcome}",' if outcome else '{"outcome":'
        for line in self._body.split("\n"):
            if not line.startswith(prefix):
                continue
            if run := Run.from_stored(decode(line)):
                yield Entry(line, run)


def finality(run: Run) -> int:
    """Returns how much an entry knows. Of two with one run id, the one that knows more holds."""
    if run.outcome == Outcome.RUNNING:
        return _STARTED if run.pid else _NOT_STARTED
    if run.has_only_gone_silent:
        return _TAKEN_FOR_DEAD
    return _ENDED


def is_too_old(run: Run) -> bool:
    return run.started_at < time.time() - LONGEST_AGE


class Head:
    """A head that is being changed: `add` runs, move each `next_page` out, and store it `encoded`."""

    def __init__(self, stored: Journal, page_size: int) -> None:
        self._page_size = page_size
        self._header = {"dropped_through": 0, **stored.header, "counts": stored.counts}
        # By run id.
        self._entries = {entry.run.run_id: entry for entry in reversed(list(stored.lines()))}
        stored_pages = stored.pages
        self.pages = (stored_pages or Pages(id=os.urandom(3).hex()))._replace(
            last_slot=stored.dropped_through, forgotten_through=stored.forgotten_through
        )
        # A page may outlive the write of this head, and another server then uses it. So it gets only what
        # the store already has, and under an id that the store has.
        self._lines_for_pages = {entry.line for entry in self._entries.values()} if stored_pages else set()
        # The ids of the running entries whose runs have surely died.
        self._dead: set[str] = set()
        self.has_changed = False

    def __contains__(self, run: Run) -> bool:
        return run.run_id in self._entries

    @property
    def is_long(self) -> bool:
        """Whether it should be shortened at once, and not by the next run."""
        return len(self._free_to_leave()) >= 2 * self._page_size

    def add(self, runs: list[Run], in_pages: dict[str, Run]) -> list[Run]:
        """Enters the runs that say something new. Returns those for which there is no room yet.

        `in_pages` has, by run id, what the pages know of these runs.
        """
        size = _size(self._entries.values())
        for number, run in enumerate(runs):
            if size > _HEAD_BYTES and self.has_changed:
                return runs[number:]
            in_page = in_pages.get(run.run_id)
            if self._is_news(run, in_page):
                size += self._enter(run, in_page).size
        return []

    def runs_to_check(self) -> list[str]:
        """Returns the ids of the running entries, once the head is so long that the dead should leave."""
        if len(self._entries) <= self._page_size:
            return []
        running = (entry for entry in self._entries.values() if entry.run.outcome == Outcome.RUNNING)
        return [entry.run.run_id for entry in running if entry.line in self._lines_for_pages]

    def note_heartbeats(self, checked: Iterable[str], alive: Container[str]) -> None:
        """Notes in each entry since when its run has had no heartbeat, and so finds the dead."""
        for run_id in checked:
            entry = self._entries[run_id]
            fields = decode(entry.line)
            noted = fields.pop("silent_since", None)
            if run_id not in alive:
                silent_since = read_as(float, noted)
                if silent_since is None:
                    silent_since = int(time.time())
                fields["silent_since"] = silent_since
                if silent_since < time.time() - _SURELY_DEAD_AFTER:
                    self._dead.add(run_id)
            if fields.get("silent_since") != noted:
                self._entries[run_id] = entry._replace(line=encode(fields))

    def next_page(self) -> list[Entry]:
        """Returns the entries for the next page, or none if no page is due."""
        leaving = self._allowed_in_page(self._free_to_leave())
        if len(leaving) < self._page_size:
            allowed = self._allowed_in_page(self._oldest_first())
            if _size(allowed) <= _PAGE_BYTES:
                return []
            # Hundreds of copies are running, or the entries are huge. So running entries must leave too.
            running = (entry for entry in allowed if entry.run.outcome == Outcome.RUNNING)
            leaving += [entry for entry in running if entry.run.run_id not in self._dead]
        return _first_that_fit_a_page(leaving[: self._page_size])

    def encoded_page(self, entries: list[Entry], replaced: Journal) -> str:
        """Returns the value of the next page. `replaced` is what its key holds now, and is then forgotten."""
        forgotten = [self.pages.forgotten_through]
        if replaced.is_page(self.pages, 0):
            forgotten += [run.slot for run in replaced.entries()]
        pages_before = self.pages._replace(forgotten_through=max(forgotten))
        return _encoded_journal({"pages": pages_before}, entries)

    def hand_over_to(self, page: Journal) -> None:
        """Counts the next page, whoever wrote it, and drops the entries that it has."""
        entries = list(page.lines())
        for line, run in entries:
            if run in self and self._entries[run.run_id].line == line:
                del self._entries[run.run_id]
                if run.outcome == Outcome.RUNNING:
                    self._count(Outcome.DIED, 1)
        own = self.pages
        theirs = page.pages or own
        self.pages = own._replace(
            written=own.written + 1,
            last_slot=max([own.last_slot, *(entry.run.slot for entry in entries)]),
            last_start=max([own.last_start, *(entry.run.started_at for entry in entries)]),
            forgotten_through=max(own.forgotten_through, theirs.forgotten_through),
        )

    def encoded(self) -> str:
        """Returns the value to store, without the entries that have ended and are too old."""
        kept = []
        dropped_through = self.pages.last_slot
        for entry in self._oldest_first():
            if is_too_old(entry.run) and entry.run.outcome != Outcome.RUNNING:
                dropped_through = max(dropped_through, entry.run.slot)
            else:
                kept.append(entry)
        header = self._header | {"dropped_through": dropped_through, "pages": self.pages}
        return _encoded_journal(header, kept)

    def _is_news(self, run: Run, in_page: Run | None) -> bool:
        """Whether the run says more than the entry with its id, which may be here or in a page."""
        if run in self:
            known = self._entries[run.run_id].run
            return finality(run) > finality(known) or _is_next_attempt(run, known)
        if in_page:
            # Only its end brings a run back into the head.
            return finality(run) > finality(in_page) and run.outcome != Outcome.RUNNING
        return True

    def _enter(self, run: Run, in_page: Run | None) -> Entry:
        if run in self:
            was_counted_as_died = self._entries[run.run_id].run.outcome == Outcome.DIED
        else:
            # It said died, or it said running and was counted when it left the head.
            was_counted_as_died = in_page is not None
        if was_counted_as_died:
            self._count(Outcome.DIED, -1)
        entry = Entry(_line_of(run), run)
        self._entries[run.run_id] = entry
        self._add_to_totals(run)
        self.has_changed = True
        return entry

    def _oldest_first(self) -> list[Entry]:
        return sorted(self._entries.values(), key=lambda entry: entry.run.started_at)

    def _free_to_leave(self) -> list[Entry]:
        """Returns all entries but those that readers expect in the head: the running, and the latest."""
        entries = self._oldest_first()
        ended = [entry.run for entry in reversed(entries) if entry.run.outcome != Outcome.RUNNING]
        free = {run.run_id for run in ended} - _ids_of_the_latest(ended)
        free |= self._dead
        return [entry for entry in entries if entry.run.run_id in free]

    def _allowed_in_page(self, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.line in self._lines_for_pages]

    def _count(self, outcome: str, more: int) -> None:
        counts = self._header["counts"]
        counts[outcome] = max(0, counts.get(outcome, 0) + more)

    def _add_to_totals(self, run: Run) -> None:
        header = self._header
        begins_at = run.slot
        if run.trigger == "backfill":  # It says nothing about the slots around its own.
            begins_at = max(run.slot, int(run.started_at))
        header["first_slot"] = min(header.get("first_slot", begins_at), begins_at)
        if run.outcome != Outcome.RUNNING:
            self._count(run.outcome, 1)
        if run.outcome == Outcome.SUCCEEDED:
            header["last_success"] = max(header.get("last_success", 0), round(_ended_at(run), 3))


def _read_header(line: str) -> Fields:
    """Returns the header's fields, the unknown ones too, but for totals that have the wrong shape."""
    fields = decode(line)
    header = {name: field for name, field in fields.items() if name not in _TOTALS}
    for name, field in fields.items():
        if name in _TOTALS:
            total = read_as(_TOTALS[name], field)
            if total is not None:
                header[name] = total
    return header


def _is_next_attempt(run: Run, known: Run) -> bool:
    """Whether a run that goes on has started another process, after one that failed."""
    return finality(run) == finality(known) == _STARTED and run.pid != known.pid


def _ids_of_the_latest(newest_first: list[Run]) -> set[str]:
    """Returns the latest by start, by end and by slot. They differ after a backfill or an overlap."""
    if not newest_first:
        return set()
    by_start = newest_first[0]
    by_end = max(newest_first, key=_ended_at)
    by_slot = max(newest_first, key=lambda run: run.slot)
    return {by_start.run_id, by_end.run_id, by_slot.run_id}


def _first_that_fit_a_page(entries: list[Entry]) -> list[Entry]:
    """The very first always fits, or a huge entry would block all others."""
    fitting: list[Entry] = []
    size = 0
    for entry in entries:
        size += entry.size
        if fitting and size > _PAGE_BYTES:
            break
        fitting.append(entry)
    return fitting


def _ended_at(run: Run) -> float:
    return run.started_at + (run.seconds or 0)


def _size(entries: Iterable[Entry]) -> int:
    return sum(entry.size for entry in entries)


def _encoded_journal(header: Fields, oldest_first: list[Entry]) -> str:
    return "\n".join([encode(header), *(entry.line for entry in reversed(oldest_first))])


def _line_of(run: Run) -> str:
    fields = run.stored()
    if run.output:
        fields["output"] = run.short_output
    if run.reason:
        fields["reason"] = run.reason[:_LONGEST_REASON]
    return encode(fields)
