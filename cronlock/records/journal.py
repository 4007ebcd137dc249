"""One job's runs, or its skips: a short head, and pages that hold the older entries. Pure, but for the time.

A head and a page look alike: a line of fields, then a line for each entry, newest first. Versions 0.1 and 0.2
know only the head. They keep the fields that they do not know, and so the way to the pages.
"""

import os
import time
from collections.abc import Container, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import read_as
from cronlock.records.run import Outcome, Run

LONGEST_AGE = 400 * 86400
# A store takes 128 KiB. A head gets one more entry when it is past the larger of these.
_PAGE_BYTES, _HEAD_BYTES = 64 * 1024, 80 * 1024
# An outage ends every heartbeat, and the runners that live start theirs again.
_SURELY_DEAD_AFTER = 600
# Each server records these for itself. Other entries without a pid may come from several, with one run id.
_SKIPS_OF_ONE_SERVER = (Outcome.SKIPPED_OTHER_SERVER, Outcome.SKIPPED_FILTER)
_FIELDS: dict[str, Any] = {
    "first_slot": int,
    "dropped_through": int,
    "last_success": float,
    "counts": dict[str, int],
}


class Pages(NamedTuple):
    """What a head knows of its pages, and a page of those before it."""

    # Tells them from the pages of a head that the store has lost.
    id: str
    written: int = 0
    last_slot: int = 0
    last_start: float = 0
    forgotten_through: int = 0

    def may_hold(self, run: Run) -> bool:
        has_one_start = run.pid or run.outcome in _SKIPS_OF_ONE_SERVER
        return run.slot <= self.last_slot and (run.started_at <= self.last_start or not has_one_start)


class Entry(NamedTuple):
    # As stored, with the fields of later releases.
    line: str
    run: Run


class Journal:
    """A head or a page, as stored."""

    def __init__(self, value: str | None) -> None:
        header, _, self._body = (value or "").partition("\n")
        fields = decode(header)
        unknown = {name: field for name, field in fields.items() if name not in _FIELDS}
        known = {name: read_as(_FIELDS[name], field) for name, field in fields.items() if name in _FIELDS}
        self.header = unknown | {name: field for name, field in known.items() if field is not None}

    @property
    def is_empty(self) -> bool:
        return not self.header

    @property
    def counts(self) -> dict[str, int]:
        """Of each outcome, those that have left the head too."""
        return dict(self.header.get("counts", {}))

    @property
    def last_success(self) -> float | None:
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
        pages, too_old = self.pages, int(time.time() - LONGEST_AGE)
        # Entries left the head for no page: they were too old, or an earlier release made room.
        if not pages or self.dropped_through > pages.last_slot:
            return self.dropped_through
        expired = min(too_old, self.dropped_through) if (self.first_slot or 0) <= too_old else 0
        return max(pages.forgotten_through, expired)

    @property
    def pages(self) -> Pages | None:
        stored = self.header.get("pages")
        if not isinstance(stored, list):
            return None
        known = read_as(tuple[str, int, int, float, int], stored[: len(Pages._fields)])
        return Pages(*known) if known else None

    def is_page(self, of: Pages, number: int) -> bool:
        """Its key is used again in time, so it may be a later page than the one that was asked for."""
        before = self.pages
        return before is not None and before.id == of.id and before.written >= number

    def entries(self, outcome: str | None = None) -> Iterator[Run]:
        return (entry.run for entry in self.lines(outcome))

    def lines(self, outcome: str | None = None) -> Iterator[Entry]:
        """Lazily, because most readers want only the first few."""
        prefix = f'{{"outcome":"{outcome}",' if outcome else '{"outcome":'
        for line in self._body.split("\n"):
            if line.startswith(prefix) and (run := Run.from_stored(decode(line))):
                yield Entry(line, run)


def finality(run: Run) -> int:
    """Of two entries with one run id, the one for which this is greater holds."""
    if run.outcome == Outcome.RUNNING:
        return 1 if run.pid else 0
    # Only its own runner knows how long it took. Anybody else has only taken it for dead.
    return 2 if run.outcome == Outcome.DIED and run.seconds is None else 3


class Head:
    """A head that is being changed."""

    def __init__(self, stored: Journal, page_size: int) -> None:
        self._page_size = page_size
        self._header = {"dropped_through": 0, **stored.header, "counts": stored.counts}
        self._entries = {entry.run.run_id: entry for entry in reversed(list(stored.lines()))}
        self.pages = (stored.pages or Pages(os.urandom(3).hex()))._replace(
            last_slot=stored.dropped_through, forgotten_through=stored.forgotten_through
        )
        # A page may outlive the write of this head, and another server then uses it. So it gets only what
        # the store already has, and under an id that the store has.
        self._stored = {entry.line for entry in self._entries.values()} if stored.pages else set()
        self._dead: set[str] = set()
        self.has_changed = False

    def __contains__(self, run: Run) -> bool:
        return run.run_id in self._entries

    @property
    def is_long(self) -> bool:
        """Whether it should be shortened at once, and not by the next run."""
        return len(self._movable()) >= 2 * self._page_size

    def add(self, runs: list[Run], in_pages: dict[str, Run]) -> list[Run]:
        """Returns those for which there is no room yet."""
        size = _size(self._entries.values())
        for number, run in enumerate(runs):
            if size > _HEAD_BYTES and self.has_changed:
                return runs[number:]
            here = self._entries.get(run.run_id)
            known = here.run if here else in_pages.get(run.run_id)
            is_next_attempt = here and finality(run) == finality(here.run) == 1 and run.pid != here.run.pid
            if known and finality(run) <= finality(known) and not is_next_attempt:
                continue
            if known and not here and run.outcome == Outcome.RUNNING:
                continue
            if known and (known.outcome == Outcome.DIED or not here):
                self._count(Outcome.DIED, -1)
            self._entries[run.run_id] = entry = Entry(_line(run), run)
            self._add_to_totals(run)
            size, self.has_changed = size + _size([entry]), True
        return []

    def in_doubt(self) -> list[str]:
        """The ids of the running entries, once there are so many entries that the dead should leave."""
        entries = self._entries.values() if len(self._entries) > self._page_size else ()
        return [
            run.run_id for line, run in entries if run.outcome == Outcome.RUNNING and line in self._stored
        ]

    def note_heartbeats(self, asked: Iterable[str], alive: Container[str]) -> None:
        for run_id in asked:
            fields = decode(self._entries[run_id].line)
            since = fields.pop("silent_since", None)
            if run_id not in alive:
                fields["silent_since"] = since if read_as(float, since) is not None else int(time.time())
                if fields["silent_since"] < time.time() - _SURELY_DEAD_AFTER:
                    self._dead.add(run_id)
            if fields.get("silent_since") != since:
                self._entries[run_id] = self._entries[run_id]._replace(line=encode(fields))

    def next_page(self) -> list[Entry]:
        """Empty unless a page is due."""
        entries = [entry for entry in self._movable() if entry.line in self._stored]
        if len(entries) < self._page_size:
            # Hundreds of copies are running, or the entries are huge.
            stored = [entry for entry in self._oldest_first() if entry.line in self._stored]
            running = [entry for entry in stored if entry.run.outcome == Outcome.RUNNING]
            entries += [entry for entry in running if entry.run.run_id not in self._dead]
            if _size(stored) <= _PAGE_BYTES:
                return []
        sizes = accumulate(_size([entry]) for entry in entries[: self._page_size])
        return entries[: max(1, sum(size <= _PAGE_BYTES for size in sizes))]

    def page_of(self, entries: list[Entry], replaced: Journal) -> str:
        forgotten = [run.slot for run in replaced.entries()] if replaced.is_page(self.pages, 0) else []
        before = self.pages._replace(forgotten_through=max([self.pages.forgotten_through, *forgotten]))
        return _value({"pages": before}, entries)

    def leave_to(self, page: Journal) -> None:
        """Drops the entries that the next page has, whoever wrote it."""
        entries, own, theirs = list(page.lines()), self.pages, page.pages or self.pages
        for line, run in entries:
            if run in self and self._entries[run.run_id].line == line:
                del self._entries[run.run_id]
                if run.outcome == Outcome.RUNNING:
                    self._count(Outcome.DIED, 1)
        self.pages = own._replace(
            written=own.written + 1,
            last_slot=max([own.last_slot, *(run.slot for _, run in entries)]),
            last_start=max([own.last_start, *(run.started_at for _, run in entries)]),
            forgotten_through=max(own.forgotten_through, theirs.forgotten_through),
        )

    def encoded(self) -> str:
        kept, dropped = [], [self.pages.last_slot]
        for entry in self._oldest_first():
            if is_too_old(entry.run) and entry.run.outcome != Outcome.RUNNING:
                dropped.append(entry.run.slot)
            else:
                kept.append(entry)
        return _value(self._header | {"dropped_through": max(dropped), "pages": self.pages}, kept)

    def _oldest_first(self) -> list[Entry]:
        return sorted(self._entries.values(), key=lambda entry: entry.run.started_at)

    def _movable(self) -> list[Entry]:
        entries = self._oldest_first()
        ended = [run for _, run in reversed(entries) if run.outcome != Outcome.RUNNING]
        if not ended:
            return [entry for entry in entries if entry.run.run_id in self._dead]
        # Usually one run. They differ after a backfill, or when copies overlap.
        latest = ended[0], max(ended, key=_ended_at), max(ended, key=lambda run: run.slot)
        movable = {run.run_id for run in ended} - {run.run_id for run in latest} | self._dead
        return [entry for entry in entries if entry.run.run_id in movable]

    def _count(self, outcome: str, more: int) -> None:
        counts = self._header["counts"]
        counts[outcome] = max(0, counts.get(outcome, 0) + more)

    def _add_to_totals(self, run: Run) -> None:
        header = self._header
        # A backfill says nothing about the slots around its own.
        begins_at = max(run.slot, int(run.started_at)) if run.trigger == "backfill" else run.slot
        header["first_slot"] = min(header.get("first_slot", begins_at), begins_at)
        if run.outcome != Outcome.RUNNING:
            self._count(run.outcome, 1)
        if run.outcome == Outcome.SUCCEEDED:
            header["last_success"] = max(header.get("last_success", 0), round(_ended_at(run), 3))


def is_too_old(run: Run) -> bool:
    return run.started_at < time.time() - LONGEST_AGE


def _ended_at(run: Run) -> float:
    return run.started_at + (run.seconds or 0)


def _size(entries: Iterable[Entry]) -> int:
    return sum(len(entry.line) + 1 for entry in entries)


def _value(header: dict[str, Any], oldest_first: list[Entry]) -> str:
    return "\n".join([encode(header), *(entry.line for entry in reversed(oldest_first))])


def _line(run: Run) -> str:
    shortened = {"output": run.short_output, "reason": run.reason and run.reason[:500]}
    return encode(run.stored() | {name: text for name, text in shortened.items() if text})
