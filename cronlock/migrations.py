"""Reads what versions 0.1 and 0.2 stored. Each function takes an old value and returns today's.

They work one way only: no server of those versions runs beside this release, so nothing is written for them.
`tests/test_migrations.py` opens data that the real releases wrote.

Claims, leases, pauses, pools, outputs and incidents need no function, since they have only gained or lost
optional fields. Nor does history: a head without pages is read like a new one, and gets them in time.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import Fields, as_stored, read_all, read_as
from cronlock.calendar.slot_map import END_OF_TIME, SlotMap, SlotRange

# Version 0.1


def server_entry_from_0_1(entry: Fields, counts_for: float) -> Fields:
    """Returns an entry of the list of servers that says `until` when it counts.

    Version 0.1 named no schedule file, so there is no telling whether its fleet goes on without it.
    """
    return entry | {"until": entry["seen_at"] + counts_for}


# The kind of key under which it kept from when a job's `catch_up` counts.
STARTING_POINT = "seen"


def starting_point(value: str | None, timing: str | None) -> int | None:
    """Returns that time, if it is for this timing, and no slot record has been started from it before."""
    fields = decode(value)
    if fields.get("timing") != timing or fields.get("moved") is True:
        return None
    return read_as(int, fields.get("since"))


def used_starting_point(value: str | None) -> str | None:
    return encode(decode(value) | {"moved": True}) if value else None


# Version 0.2: results in the state folder

_STATUS_OF_NOTE = {"taken": "taken", "skipped": "overlapped", "refused": "refused"}


def undelivered_event(stored: Fields) -> Fields:
    """It had a kind of result for each way in which a slot is held back."""
    status = _STATUS_OF_NOTE.get(read_as(str, stored.get("kind")) or "")
    if status is None:
        return stored
    return stored | {"kind": "noted", "state": {"fate": status}}


# Version 0.2: slot records
#
# It kept lists of slots at the top of the value. 0.3 added `details`, kept the lists up to date beside them,
# and took in what 0.2 had changed since. So a value may have only lists, or lists that are newer than its
# details. The names and values below are the stored ones, which no later renaming changes.

_OLD_WINDOW = {"within", "all"}
_OLD_FIELDS = {"off", "forgotten_through", "taken", "succeeded", "held", "refused", "to_backfill"}
_OLD_FIELDS |= {"begun", "waiting"}
_OLD_DETAILS = {"timing", "owed_from"}
_DONE = {"succeeded", "marked_done"}
_USED_UP = {*_DONE, "failed", "died", "taken", "overlapped", "doubted"}
_MOST_TAKEN = 100


class _Cause(NamedTuple):
    job: str
    fate: str
    is_direct: bool = True


class _State(NamedTuple):
    fate: str
    reason: str | None = None
    waits_for: str | None = None
    is_late: bool = False
    cause: _Cause | None = None


class _Packed(NamedTuple):
    steps: list[tuple[int, int, _State]]
    order: str = ""


_TAKEN = _State("taken")
_FOR_BACKFILL = _State("owed")


def is_old_slot_record(stored: Fields) -> bool:
    details = _details_of(stored)
    lacks_spec = bool(stored.get("timing")) and "terms" not in details
    return lacks_spec or details.get("revision") != stored.get("revision")


def slot_record(stored: Fields, spec_by_timing: Mapping[str, Fields]) -> Fields:
    """Returns the record with everything in its details.

    0.2 kept only the text of a job's timing and its window. If the schedule still has that timing,
    `spec_by_timing` gives the rest. Otherwise the record is started afresh, as 0.2 would have done.
    """
    details = _details_of(stored)
    if details.get("revision") != stored.get("revision"):
        details = _with_lists_taken_in(details, stored)
    spec = spec_by_timing.get(read_as(str, stored.get("timing")) or "")
    if spec and "terms" not in details:
        window = {"within": stored.get("within", 0), "all": stored.get("all", False)}
        details = details | {"terms": spec | window}
    return stored | {"details": details}


def without_old_slot_fields(stored: Fields, *, has_spec: bool) -> Fields:
    """For a record that is about to be written. Its window stays until a spec has taken that in."""
    old = _OLD_FIELDS | _OLD_WINDOW if has_spec else _OLD_FIELDS
    details = {name: value for name, value in _details_of(stored).items() if name not in _OLD_DETAILS}
    return {name: value for name, value in stored.items() if name not in old} | {"details": details}


def _details_of(stored: Fields) -> Fields:
    return read_as(Fields, stored.get("details")) or {}


def _with_lists_taken_in(details: Fields, stored: Fields) -> Fields:
    details = details | {"revision": stored.get("revision")}
    if details.get("timing") != stored.get("timing"):
        details.pop("terms", None)
    if "states" not in details:
        details["forgotten_through"] = stored.get("forgotten_through", 0)
    details["gone_at"] = _gone_at(details, stored)
    details["runs"] = _runs(details, stored)
    details["states"] = _packed(_states(details, stored))
    details["wanted"] = _packed(_marks(details, stored))
    return details


def _gone_at(details: Fields, stored: Fields) -> int:
    """`off` was set for a disabled job, and also for one whose slots cannot be owed."""
    if stored.get("off") is not True:
        return 0
    gone_at = read_as(int, details.get("gone_at")) or 0
    spec = read_as(Fields, details.get("terms"))
    if spec and not spec.get("can_be_owed"):
        return gone_at
    return gone_at or read_as(int, stored.get("owed_from")) or 0


def _runs(details: Fields, stored: Fields) -> list[Fields]:
    """`begun` has all runs that are for a slot, but with fewer fields."""
    known = read_all(Fields, details.get("runs"))
    runs = [run for run in known if run.get("counts_for_slot") is False]
    for begun in read_all(Fields, stored.get("begun")):
        same = next((run for run in known if run.get("run_id", "") == begun.get("run_id", "")), begun)
        runs.append(same | {"died": begun.get("died", False), "reruns": begun.get("reruns", 0)})
    return runs


def _states(details: Fields, stored: Fields) -> SlotMap[_State]:
    states = _unpacked(details.get("states"))
    _follow_taken(states, _ranges(stored, "taken"))
    for first, last in _ranges(stored, "succeeded"):
        states.change(first, last, lambda old: old if old and old.fate in _DONE else _State("succeeded"))
    for waiting in read_all(Fields, stored.get("waiting")):
        if slot := read_as(int, waiting.get("slot")):
            states.fill(slot, slot, _State("waiting", read_as(str, waiting.get("reason")) or "", "needs"))
    for name, status in [("held", "paused"), ("refused", "refused")]:
        for first, last in _ranges(stored, name):
            states.fill(first, last, _State(status, "it was held back on purpose"))
    # It moved `owed_from` past the slots that it gave up, and kept nothing else of them.
    first = max(read_as(int, stored.get("since")) or 0, read_as(int, details.get("owed_from")) or 0)
    owed_from = read_as(int, stored.get("owed_from")) or 0
    states.fill(first, owed_from - 1, _State("missed", "its window closed"))
    for run in details["runs"]:
        if run.get("died") is True and (slot := read_as(int, run.get("slot"))):
            states.change(slot, slot, lambda old: _State("died") if old == _TAKEN else old)
    return states


def _follow_taken(states: SlotMap[_State], taken: list[SlotRange]) -> None:
    """Only where `taken` differs from what 0.3 put there has 0.2 begun a slot, or given one back."""
    written = _taken_as_written(states)
    for first, last in _without(written, taken):
        states.change(first, last, lambda old: None if old == _TAKEN else old)
    for first, last in _without(taken, written):
        states.change(first, last, lambda old: old if old and old.fate in _USED_UP else _TAKEN)


def _taken_as_written(states: SlotMap[_State]) -> list[SlotRange]:
    """It had room for only so many ranges, so the oldest were made one."""
    ranges = [entry[:2] for entry in states.entries if entry[2].fate in {*_USED_UP, "not_owed"}]
    taken = [entry[:2] for entry in _as_map(ranges).entries]
    oldest = taken[:-_MOST_TAKEN]
    if not oldest:
        return taken
    return [(oldest[0][0], oldest[-1][1]), *taken[-_MOST_TAKEN:]]


def _without(ranges: list[SlotRange], others: list[SlotRange]) -> Iterator[SlotRange]:
    rest = _as_map(ranges)
    for first, last in others:
        rest.overwrite(first, last, None)
    return ((first, last) for first, last, _ in rest.entries)


def _as_map(ranges: list[SlotRange]) -> SlotMap[bool]:
    joined: SlotMap[bool] = SlotMap()
    for first, last in ranges:
        joined.fill(first, last, True)
    return joined


def _marks(details: Fields, stored: Fields) -> SlotMap[_State]:
    """It knew only backfills. The marks of retries stay."""
    marks = _unpacked(details.get("wanted"))
    marks.change(0, END_OF_TIME, lambda old: None if old == _FOR_BACKFILL else old)
    for first, last in _ranges(stored, "to_backfill"):
        marks.fill(first, last, _FOR_BACKFILL)
    return marks


def _ranges(stored: Fields, name: str) -> list[SlotRange]:
    return read_as(list[SlotRange], stored.get(name)) or []


def _unpacked(value: object) -> SlotMap[_State]:
    packed = read_as(_Packed, value)
    return SlotMap.unpacked(*packed) if packed else SlotMap()


def _packed(slot_map: SlotMap[_State]) -> object:
    return as_stored(_Packed(*slot_map.packed()))
