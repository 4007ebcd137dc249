"""A slot record as the backend holds it: the fields of version 0.2, and all others under `details`."""

from collections.abc import Container
from dataclasses import fields
from typing import Any, NamedTuple

from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import NO_REVISION, Revision, as_stored, read_as
from cronlock.slots.record import Begun, Details, SlotRecord
from cronlock.slots.states import DONE, FOR_EVER, OPEN, USED_UP, Fate, Packed, State, States, Stretch

_BY_BACKFILL = State(Fate.OWED)
_TAKEN = {*USED_UP, Fate.NOT_OWED}
_HELD = OPEN - {Fate.WAITING, Fate.REFUSED, Fate.NOT_STARTED}
_MOST_TAKEN, _MOST_OTHERS = 100, 20
_DETAILS = [each.name for each in fields(Details)]


class _OldWaiting(NamedTuple):
    slot: int
    reason: str = ""


class _Old(NamedTuple):
    id: str = ""
    revision: Revision = NO_REVISION
    timing: str | None = None
    within: float = 0
    all: bool = False
    off: bool = False
    since: int | None = None
    owed_from: int | None = None
    forgotten_through: int = 0


class _OldSlots(NamedTuple):
    taken: list[tuple[int, int]] = []  # noqa: RUF012
    succeeded: list[tuple[int, int]] = []  # noqa: RUF012
    held: list[tuple[int, int]] = []  # noqa: RUF012
    refused: list[tuple[int, int]] = []  # noqa: RUF012
    to_backfill: list[tuple[int, int]] = []  # noqa: RUF012
    begun: list[Begun] = []  # noqa: RUF012
    waiting: list[_OldWaiting] = []  # noqa: RUF012


class _NewSlots(NamedTuple):
    states: Packed | None = None
    wanted: Packed | None = None
    owed_from: int = 0
    forgotten_through: int = 0
    timing: str | None = None


_KNOWN_DETAILS = {*_DETAILS, *_NewSlots._fields}


def decode_record(value: str | None) -> SlotRecord:
    stored = decode(value)
    old, details = read_as(_Old, stored) or _Old(), read_as(Details, stored.get("details")) or Details()
    new = read_as(_NewSlots, stored.get("details")) or _NewSlots()
    record = SlotRecord(**vars(details), id=old.id, since=old.since or 0, owed_from=old.owed_from or 0)
    record.timing = old.timing if old.since is not None and old.owed_from is not None else None
    record.states, record.wanted = States(new.states), States(new.wanted)
    record.forgotten_through, record.old_window = new.forgotten_through, (old.within, old.all)
    if details.revision != old.revision:
        _take_in_old_fields(record, old, read_as(_OldSlots, stored) or _OldSlots(), new)
    return record


def encode_record(record: SlotRecord, previous: str | None) -> str:
    """What a later release has put into the previous value stays."""
    stored, terms, states = decode(previous), record.terms, record.states
    succeeded = _stretches(states, DONE)
    dropped = [last for _, last in succeeded[:-_MOST_OTHERS]]
    stored |= {"id": record.id, "revision": record.revision, "timing": record.timing}
    stored |= {"since": record.since, "owed_from": record.owed_from}
    stored |= {"forgotten_through": max([record.forgotten_through, *dropped])}
    if terms:
        stored |= {
            "within": terms.within,
            "all": terms.all,
            "off": bool(record.gone_at) or not terms.can_be_owed,
        }
    lists: dict[str, list[Any]] = {
        "taken": _taken(states),
        "succeeded": succeeded[-_MOST_OTHERS:],
        "held": _stretches(states, _HELD)[-_MOST_OTHERS:],
        "refused": _stretches(states, {Fate.REFUSED})[-_MOST_OTHERS:],
        "to_backfill": [entry[:2] for entry in record.wanted.entries if entry[2] == _BY_BACKFILL][
            -_MOST_TAKEN:
        ],
        "begun": [_as_old(run) for run in record.runs if run.counts_for_slot][-_MOST_TAKEN:],
        "waiting": [
            {"slot": last, "reason": state.reason or ""}
            for _, last, state in states.entries
            if state.waits_for and state.fate in OPEN and last >= record.owed_from
        ][-_MOST_OTHERS:],
    }
    stored = {name: value for name, value in (stored | lists).items() if lists.get(name, True)}
    later = stored["details"] if type(stored.get("details")) is dict else {}
    later = {name: value for name, value in later.items() if name not in _KNOWN_DETAILS}
    new = _NewSlots(
        states.packed(), record.wanted.packed(), record.owed_from, record.forgotten_through, record.timing
    )
    details = Details(**{name: getattr(record, name) for name in _DETAILS})
    return encode(stored | {"details": later | as_stored(details) | as_stored(new)})


def _as_old(run: Begun) -> dict[str, Any]:
    return {
        "slot": run.slot,
        "run_id": run.run_id,
        "server": run.server,
        "reruns": run.reruns,
        "died": run.died,
    }


def _stretches(states: States, fates: Container[str]) -> list[Stretch]:
    found: list[Stretch] = []
    for first, last, state in states.entries:
        if state.fate in fates:
            found.append((found.pop()[0] if found and found[-1][1] + 1 == first else first, last))
    return found


def _taken(states: States) -> list[Stretch]:
    """In doubt a slot counts as taken, so the oldest gaps close."""
    taken = _stretches(states, _TAKEN)
    oldest = taken[:-_MOST_TAKEN]
    return [(oldest[0][0], oldest[-1][1]), *taken[-_MOST_TAKEN:]] if oldest else taken


def _take_in_old_fields(record: SlotRecord, old: _Old, slots: _OldSlots, new: _NewSlots) -> None:
    """Version 0.2 has written since. What it changed goes into the details."""
    states, taken = record.states, State(Fate.TAKEN)
    record.revision = old.revision
    if record.timing != new.timing:
        record.terms = None
    if old.off and (not record.terms or record.terms.can_be_owed):
        record.gone_at = record.gone_at or record.owed_from
    elif not old.off:
        record.gone_at = 0

    was_taken, is_taken = _as_map(_taken(states)), _as_map(slots.taken)
    for first, last, _ in was_taken.entries:
        for a, b in ((a, b) for a, b, state in is_taken.between(first, last) if not state):
            states.change(a, b, lambda state: None if state == taken else state)
    for first, last, _ in is_taken.entries:
        for a, b in ((a, b) for a, b, state in was_taken.between(first, last) if not state):
            states.change(a, b, lambda state: state if state and state.fate in USED_UP else taken)
    for first, last in slots.succeeded:
        states.change(
            first, last, lambda state: state if state and state.fate in DONE else State(Fate.SUCCEEDED)
        )
    if not new.states:
        record.forgotten_through = old.forgotten_through
    for slot, reason in slots.waiting:
        states.fill(slot, slot, State(Fate.WAITING, reason, "needs"))
    for stretches, fate in [(slots.held, Fate.PAUSED), (slots.refused, Fate.REFUSED)]:
        for first, last in stretches:
            states.fill(first, last, State(fate, "it was held back on purpose"))
    states.fill(
        max(record.since, new.owed_from), record.owed_from - 1, State(Fate.MISSED, "its window closed")
    )

    record.wanted.change(0, FOR_EVER, lambda state: None if state == _BY_BACKFILL else state)
    for first, last in slots.to_backfill:
        record.wanted.fill(first, last, _BY_BACKFILL)
    known = {run.run_id: run for run in record.runs}
    begun = (known.get(run.run_id, run)._replace(died=run.died, reruns=run.reruns) for run in slots.begun)
    record.runs = [*(run for run in record.runs if not run.counts_for_slot), *begun]
    for run in (run for run in record.runs if run.died):
        states.change(run.slot, run.slot, lambda state: State(Fate.DIED) if state == taken else state)


def _as_map(stretches: list[Stretch]) -> States:
    states = States()
    for first, last in stretches:
        states.fill(first, last, State(Fate.TAKEN))
    return states
