"""A job's slot record: which of its slots have begun, succeeded or wait. docs/locks.md explains the states.

The starting point and the states are one value. A store that forgets it forgets both, and then owes nothing.
"""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import (
    Shape,
    decode,
    encode,
    is_flag,
    is_number,
    is_text,
    is_whole,
    mappings_in,
    well_formed,
)
from cronlock.records.ranges import Ranges, Stretch
from cronlock.records.seen_here import SeenHere

_TTL = 3660 * 86400
_MOST_STRETCHES = 200
_MOST_DIED = 50


_PLAIN: dict[str, Shape] = {
    "id": is_text,
    "timing": is_text,
    "within": is_number,
    "all": is_flag,
    "off": is_flag,
}
_PLAIN |= dict.fromkeys(["since", "owed_from", "forgotten_through"], is_whole)
_PLAIN |= {"revision": lambda value: type(value) is int}
_RANGES = ["taken", "succeeded", "held", "refused", "to_backfill"]
_BEGUN = {"slot": is_whole, "run_id": is_text, "server": is_text, "reruns": is_whole, "died": is_flag}
_BEGUN |= dict.fromkeys(["was_owed", "was_waiting", "is_backfill"], is_flag)
_WAITING = {"slot": is_whole, "reason": is_text}


# taken: by something that keeps no record. skipped and refused: on purpose, for good or for now.
ResultKind = Literal["succeeded", "failed", "died", "not_begun", "taken", "skipped", "refused"]


class Begun(NamedTuple):
    """A slot whose command has begun, and has no result yet."""

    slot: int
    run_id: str = ""
    server: str = "an unknown server"
    reruns: int = 0
    died: bool = False
    # What it was before, in case the command does not begin after all.
    was_owed: bool = True
    was_waiting: bool = False
    is_backfill: bool = False


class Result(NamedTuple):
    """What became of one server's attempt at a slot. Applying it twice changes nothing."""

    job: str
    stretch: Stretch
    run_id: str
    kind: ResultKind


class SlotRecord:
    taken: Ranges  # Begun, or used up in another way. Not owed, except as a rerun.
    succeeded: Ranges
    held: Ranges  # Held back on purpose, and so never missed.
    refused: Ranges  # The same, by `when` or `unless` on some server.
    to_backfill: Ranges  # Found to lack a success by a backfill, and not begun since.

    def __init__(self, value: str | None) -> None:
        self._fields = decode(value)
        plain = well_formed(self._fields, _PLAIN)
        # A new id says that what was decided under the old one no longer holds.
        self.id: str = plain.get("id", "")
        self.revision: int = plain.get("revision", 0)
        # The job as the last tick saw it. Without a timing, the next tick starts the record afresh.
        self.timing: str | None = plain.get("timing") if {"since", "owed_from"} <= plain.keys() else None
        self.within: float = plain.get("within", 0)
        self.all: bool = plain.get("all", False)
        self.off: bool = plain.get("off", False)
        # The starting point, and the time before which no slot is left that could become owed or missed.
        self.since: int = plain.get("since", 0)
        self.owed_from: int = plain.get("owed_from", 0)
        self.forgotten_through: int = plain.get("forgotten_through", 0)
        for name in _RANGES:
            setattr(self, name, Ranges(self._fields.get(name)))
        self.begun = {entry["slot"]: Begun(**entry) for entry in self._entries("begun", _BEGUN)}
        self.waiting: dict[int, str] = {
            entry["slot"]: entry.get("reason", "") for entry in self._entries("waiting", _WAITING)
        }

    def start_at(self, instant: int) -> None:
        """Nothing from before is owed."""
        self.id, self.since, self.owed_from, self.waiting = os.urandom(6).hex(), instant, instant, {}

    def doubt_unless_at(self, revision: int) -> None:
        """A store that has gone back to an old snapshot would owe slots that have run since."""
        if self.revision < revision:
            self.id, self.timing, self.revision = os.urandom(6).hex(), None, revision

    def is_running(self, slot: int) -> bool:
        return slot in self.begun and not self.begun[slot].died

    def begin(
        self, stretch: Stretch, run_id: str, server: str, reruns: int = 0, is_backfill: bool = False
    ) -> None:
        slot = stretch[1]
        was_waiting = slot in self.waiting
        was_owed = slot not in self.taken and (not is_backfill or was_waiting or slot >= self.owed_from)
        self.begun[slot] = Begun(slot, run_id, server, reruns, False, was_owed, was_waiting, is_backfill)
        self.taken.add(stretch)
        self.to_backfill.remove(stretch)
        self.waiting.pop(slot, None)

    def apply(self, result: Result) -> None:
        _, stretch, run_id, kind = result
        slot = stretch[1]
        begun = self.begun.get(slot)
        own = begun if begun and begun.run_id == run_id else None
        if kind == "refused":
            self.refused.add(stretch)
        elif kind in ("succeeded", "taken", "skipped"):
            self.taken.add(stretch)
            self.waiting.pop(slot, None)
            if kind == "succeeded":
                self.succeeded.add(stretch)
                self.to_backfill.remove(stretch)
                # A success that comes late also spares the slot a rerun.
                if begun and (own or begun.died):
                    del self.begun[slot]
        elif own and kind == "died":
            self.begun[slot] = own._replace(died=True)
        elif own and kind == "not_begun" and own.reruns:
            self.begun[slot] = own._replace(run_id="", reruns=own.reruns - 1, died=True)
        elif own:
            del self.begun[slot]
            if kind == "not_begun":
                self._take_back(own, stretch)

    def _take_back(self, begun: Begun, stretch: Stretch) -> None:
        if begun.is_backfill:
            self.to_backfill.add(stretch)
        if begun.was_owed:
            self.taken.remove(stretch)
            self.owed_from = max(self.since, min(self.owed_from, begun.slot))
        if begun.was_waiting and begun.slot >= self.since:
            self.waiting[begun.slot] = "its server could not begin it"

    def stored(self) -> dict[str, Any]:
        self._keep_within_bounds()
        later = {entry.get("slot"): entry for entry in self._entries("begun", None)}
        return {
            **self._fields,
            **{name: getattr(self, name) for name in _PLAIN},
            **{name: list(getattr(self, name).stretches) for name in _RANGES},
            "begun": [later.get(slot, {}) | begun._asdict() for slot, begun in sorted(self.begun.items())],
            "waiting": [{"slot": slot, "reason": reason} for slot, reason in sorted(self.waiting.items())],
        }

    def _keep_within_bounds(self) -> None:
        # In doubt a slot counts as taken, so the oldest gaps close.
        if oldest := self.taken.drop_oldest(_MOST_STRETCHES):
            self.taken.add(oldest)
        if forgotten := self.succeeded.drop_oldest(_MOST_STRETCHES):
            self.forgotten_through = max(self.forgotten_through, forgotten[1])
        for ranges in (self.held, self.refused):
            ranges.drop_oldest(_MOST_STRETCHES)
        for slot in sorted(slot for slot, begun in self.begun.items() if begun.died)[:-_MOST_DIED]:
            del self.begun[slot]

    def _entries(self, name: str, shapes: Mapping[str, Any] | None) -> list[dict[str, Any]]:
        entries = [entry for entry in mappings_in(self._fields.get(name)) if is_whole(entry.get("slot"))]
        return [well_formed(entry, shapes) for entry in entries] if shapes else entries


def slots_key(backend: Backend, job: str) -> str:
    return backend.key("slots", job)


def change_records(
    backend: Backend,
    seen: SeenHere,
    changes: Mapping[str, Callable[[SlotRecord], object]],
    learns_jobs: bool = True,
) -> dict[str, SlotRecord]:
    """Returns the records as they now stand. A change is made again after a lost race or a lost reply."""
    records: dict[str, SlotRecord] = {}

    def update(job: str) -> Update:
        # Noted before the read: a later look could find a revision that is newer than the one read.
        known = seen.revision_of(job)

        def change(old: str | None) -> str | None:
            record = records[job] = SlotRecord(old)
            before = record.stored()
            record.doubt_unless_at(known)
            changes[job](record)
            if record.stored() == before:
                return None
            record.id = record.id or os.urandom(6).hex()
            # From the clock at first, so that a record made anew does not look like an old snapshot.
            record.revision = max(record.revision + 1, 0 if old else int(time.time() * 1e6))
            return encode(record.stored())

        return Update(slots_key(backend, job), change, _TTL)

    backend.update(*map(update, changes))
    seen.saw(
        {job: record.revision for job, record in records.items() if learns_jobs or seen.revision_of(job)}
    )
    return records


def apply_results(backend: Backend, seen: SeenHere, results: list[Result]) -> None:
    by_job: dict[str, list[Result]] = {}
    for result in results:
        by_job.setdefault(result.job, []).append(result)

    def applying(own: list[Result]) -> Callable[[SlotRecord], object]:
        return lambda record: list(map(record.apply, own))

    # A result may be left over from another schedule file. That job must not pass for one that has left.
    change_records(backend, seen, {job: applying(own) for job, own in by_job.items()}, learns_jobs=False)
