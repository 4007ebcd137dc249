"""Notices that the backend has forgotten a slot record, or has gone back to an older copy of it.

An older copy would owe slots that have run since. `missed.close_after_rollback` ends those.
"""

from cronlock.backend.shapes import Revision
from cronlock.slots.record import SlotRecord
from cronlock.slots.trouble import Trouble, TroubleEnding
from cronlock.slots.trouble_rules import add_trouble

_LOSS = Trouble(
    "backend_error",
    0,
    "the backend has lost its records",
    "it has forgotten which slots have run and which were owed, so what was owed will not run",
    ending=TroubleEnding.TOLD,
)


def checked_against(seen: int, record: SlotRecord, *, is_stored: bool, real_time: float) -> SlotRecord:
    """The record, with a note if this server has `seen` a later revision of it than the backend has now."""
    if seen and not is_stored:
        record = record.copy()
        record.revision = Revision(max(seen, record.revision))
        record.lost_at = round(real_time, 3)
        add_trouble(record, _LOSS)
    elif record.revision < seen:
        record = record.copy()
        record.revision = Revision(seen)
        _note_rollback(record, real_time)
    return record


def notice_restore(record: SlotRecord, restored_at: int, *, is_vouched_for: bool) -> None:
    """The first server that comes to the record after a restore settles for all whether it is in doubt."""
    if restored_at <= record.restore_settled:
        return
    record.restore_settled = restored_at
    if not is_vouched_for:
        _note_rollback(record, restored_at)


def _note_rollback(record: SlotRecord, real_time: float) -> None:
    record.rolled_back_at = max(record.rolled_back_at, round(real_time, 3))
    record.unsettled_rollback = record.rolled_back_at
    record.renew_id()
