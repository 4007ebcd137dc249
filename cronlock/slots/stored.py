"""A slot record as the backend holds it. docs/internals/formats.md describes that."""

from typing import NamedTuple

from cronlock import migrations
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import NO_REVISION, Fields, Revision, as_stored, read_as, stored_as, stored_names
from cronlock.calendar.slot_map import SlotMap, Value
from cronlock.slots.record import SlotRecord
from cronlock.slots.slot_table import SlotTable
from cronlock.slots.states import Mark, SlotState
from cronlock.slots.timetable import Timetable


class _Head(NamedTuple):
    """The fields at the top of the value. All others are under `details`.

    0.3.0 looks for these there, and it must find them for as long as it may run beside this release.
    """

    id: str = ""
    revision: Revision = NO_REVISION
    timing: str | None = None
    since: int | None = None
    owed_from: int | None = None


class _PackedTimings(NamedTuple):
    """A table's `other_timings`. A step has a place in `keys`, since those can be long.

    It is stored inside its table. 0.3.0 then drops it when it writes that, and cannot leave it out of date.
    """

    keys: list[str]
    steps: list[tuple[int, int, int]]
    order: str = ""


class _PackedStates(NamedTuple):
    steps: list[tuple[int, int, SlotState]]
    order: str = ""
    timings: _PackedTimings | None = None


class _PackedMarks(NamedTuple):
    steps: list[tuple[int, int, Mark]]
    order: str = ""
    timings: _PackedTimings | None = None


@stored_as(marks="wanted")
class _Maps(NamedTuple):
    states: _PackedStates | None = None
    marks: _PackedMarks | None = None


def decode_record(value: str | None, timetable: Timetable | None) -> SlotRecord:
    """`timetable` is the one that this schedule has for the job."""
    stored = decode(value)
    if migrations.is_old_slot_record(stored):
        spec_by_timing = {timetable.text: as_stored(timetable.spec)} if timetable else {}
        stored = migrations.slot_record(stored, spec_by_timing)
    record = read_as(SlotRecord, stored.get("details")) or SlotRecord()
    head = read_as(_Head, stored) or _Head()
    record.id = head.id
    record.revision = head.revision
    if head.since is not None and head.owed_from is not None:
        record.timing = head.timing
        record.since = head.since
        record.owed_from = head.owed_from
    maps = read_as(_Maps, stored.get("details")) or _Maps()
    if maps.states:
        _unpack(record.states, *maps.states)
    if maps.marks:
        _unpack(record.marks, *maps.marks)
    if record.spec:
        record.states.timing_keys = record.spec.timing_keys
        record.marks.timing_keys = record.spec.timing_keys
    return record


def encode_record(record: SlotRecord, previous: str | None) -> str:
    """What a later release has put into the previous value stays."""
    stored = migrations.without_old_slot_fields(decode(previous), has_spec=record.spec is not None)
    head = _Head(record.id, record.revision, record.timing, record.since, record.owed_from)
    maps = _Maps(
        _PackedStates(*_packed(record.states)) if record.states.entries else None,
        _PackedMarks(*_packed(record.marks)) if record.marks.entries else None,
    )
    details = _unknown_details(stored) | as_stored(record) | as_stored(maps)
    return encode(stored | head._asdict() | {"details": details})


def _packed(table: SlotTable[Value]) -> tuple[list[tuple[int, int, Value]], str, _PackedTimings | None]:
    steps, order = table.packed()
    entries = table.other_timings.entries
    if not entries:
        return steps, order, None
    keys = list(dict.fromkeys(its_keys for _, _, its_keys in entries))
    places = SlotMap((first, last, keys.index(its_keys)) for first, last, its_keys in entries)
    return steps, order, _PackedTimings(keys, *places.packed())


def _unpack(
    table: SlotTable[Value], steps: list[tuple[int, int, Value]], order: str, timings: _PackedTimings | None
) -> None:
    table.entries = SlotMap.unpacked(steps, order).entries
    if timings:
        for first, last, place in SlotMap.unpacked(timings.steps, timings.order).entries:
            if 0 <= place < len(timings.keys):
                table.other_timings.entries.append((first, last, timings.keys[place]))


def _unknown_details(stored: Fields) -> Fields:
    details = read_as(Fields, stored.get("details")) or {}
    known = {*stored_names(SlotRecord).values(), *stored_names(_Maps).values()}
    return {name: value for name, value in details.items() if name not in known}
