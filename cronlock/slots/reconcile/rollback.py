"""Notices that the backend has forgotten a slot record, or has gone back to an older copy of it.

An older copy would owe slots that have run since. `missed.close_after_rollback` ends those.
"""

from typing import NamedTuple

from cronlock.backend.shapes import NEVER, Revision
from cronlock.slots.record import SlotRecord
from cronlock.slots.timetable import GRACE
from cronlock.slots.trouble import Trouble, TroubleEnding
from cronlock.slots.trouble_rules import add_trouble

# A record's first revision is the time in microseconds. Writes add only one each.
_REVISIONS_PER_SECOND = 1_000_000
_LOSS = Trouble(
    "backend_error",
    0,
    "the backend has lost its records",
    "it has forgotten which slots have run and which were owed, so what was owed will not run",
    ending=TroubleEnding.TOLD,
)


class Seen(NamedTuple):
    """The latest revision of a slot record that this server has seen, and by when it had."""

    revision: int = 0
    at: float = NEVER


def checked_against(seen: Seen, record: SlotRecord, *, is_stored: bool, real_time: float) -> SlotRecord:
    """The record, with a note if this server has `seen` a later revision of it than the backend has now."""
    if seen.revision and not is_stored:
        record = record.copy()
        record.revision = Revision(max(seen.revision, record.revision))
        record.lost_at = round(real_time, 3)
        add_trouble(record, _LOSS)
    elif _was_made_anew(record, seen) and not record.lost_at:
        record = record.copy()
        record.lost_at = record.first_seen
        add_trouble(record, _LOSS)
    elif record.revision < seen.revision:
        record = record.copy()
        record.revision = Revision(seen.revision)
        # The copy lacks what this server had seen by then. GRACE is for clocks that differ.
        _note_rollback(record, real_time, copy_is_before=min(real_time, seen.at + GRACE))
    return record


def notice_restore(record: SlotRecord, restored_at: int, *, is_vouched_for: bool) -> None:
    """The first server that comes to the record after a restore settles for all whether it is in doubt."""
    if restored_at <= record.restore_settled:
        return
    record.restore_settled = restored_at
    if not is_vouched_for:
        _note_rollback(record, restored_at, copy_is_before=restored_at)


def may_have_run_unseen(record: SlotRecord, asked_at: float, due_at: float) -> bool:
    """Of a request that is open: whether it is from an older copy, and came due before that was noticed."""
    is_from_copy = asked_at < (record.copy_is_before or record.rolled_back_at)
    return is_from_copy and due_at < record.rolled_back_at


def _was_made_anew(record: SlotRecord, seen: Seen) -> bool:
    """By a server that remembers nothing, such as a new container."""
    return record.first_seen > seen.at and record.revision > seen.revision + _REVISIONS_PER_SECOND


def _note_rollback(record: SlotRecord, real_time: float, copy_is_before: float) -> None:
    record.rolled_back_at = max(record.rolled_back_at, round(real_time, 3))
    record.copy_is_before = max(record.copy_is_before, round(copy_is_before, 3))
    record.unsettled_rollback = record.rolled_back_at
    record.renew_id()
