"""When a trouble is news, and which success ends it. These functions change the record that they get."""

from cronlock.backend.shapes import NO_REVISION
from cronlock.slots.record import SlotRecord, Success
from cronlock.slots.states import WENT_WRONG
from cronlock.slots.timetable import is_ahead
from cronlock.slots.trouble import Trouble, TroubleEnding

_MOST_TROUBLES = 24


def add_trouble(record: SlotRecord, new: Trouble) -> None:
    """It takes the place of the earlier one of its kind."""
    old = next((trouble for trouble in record.troubles if trouble.kind == new.kind), None)
    if old and new.run_id and old.run_id == new.run_id:
        return
    if old:
        new = _merged(record, old, new)
    new = _counted(record, old, new)
    if _is_from_before(new, record.last_success):
        new = _after_success(record, new)
    others = [trouble for trouble in record.troubles if trouble is not old]
    record.troubles = [*_kept_small(others), new]


def end_trouble(record: SlotRecord, trouble: Trouble, ending: TroubleEnding) -> None:
    record.troubles[record.troubles.index(trouble)] = trouble._replace(ending=ending)


def withdraw_death(record: SlotRecord, run_id: str) -> None:
    """For a run that was taken for dead, and whose own failure takes that trouble's place."""
    record.troubles = [each for each in record.troubles if (each.event, each.run_id) != ("died", run_id)]


def note_success(record: SlotRecord, success: Success, *, leaves_dependants_blocked: bool = False) -> None:
    """Ends the troubles that came before it."""
    previous = record.last_success
    is_latest = previous is None or (success.slot, success.at) >= (previous.slot, previous.at)
    if is_latest and not is_ahead(success.slot, success.at):
        record.last_success = success
    for place, trouble in enumerate(record.troubles):
        if leaves_dependants_blocked and record.has_status(trouble.slot, WENT_WRONG):
            continue
        if _makes_good(success, trouble):
            record.troubles[place] = _after_success(record, trouble)


def _merged(record: SlotRecord, old: Trouble, new: Trouble) -> Trouble:
    if new.request and old.number > record.alerted_through:
        return new._replace(untold_requests=old.untold_requests + 1)
    is_about_earlier_slot = not new.is_extra and new.slot < old.slot
    if is_about_earlier_slot and not old.ending:
        return old
    return new


def _counted(record: SlotRecord, old: Trouble | None, new: Trouble) -> Trouble:
    """With its place in the row, and with a new number if that makes it news."""
    # Those of all servers count, because a container has a new name each time.
    earlier = (trouble.in_a_row for trouble in record.lasting_troubles if trouble.event == new.event)
    in_a_row = 1 + max(earlier, default=0)
    if in_a_row >= new.alert_after:
        return new._replace(in_a_row=in_a_row, number=record.next_revision())
    return new._replace(in_a_row=in_a_row, number=old.number if old else NO_REVISION)


def _is_from_before(trouble: Trouble, success: Success | None) -> bool:
    """Whether the news of it comes after the news of a success that has followed it."""
    if success is None or trouble.only_there or trouble.is_extra:
        return False
    return success.slot > trouble.slot and success.at >= trouble.at


def _kept_small(troubles: list[Trouble]) -> list[Trouble]:
    """Only a fleet makes many, one for each server. So those lose their output, and are dropped first."""
    of_servers = [trouble._replace(output=None) for trouble in troubles if trouble.only_there]
    of_the_job = [trouble for trouble in troubles if not trouble.only_there]
    return [*of_servers, *of_the_job][-_MOST_TROUBLES:]


def _makes_good(success: Success, trouble: Trouble) -> bool:
    if trouble.only_there and success.server not in (None, trouble.server):
        return False
    if not trouble.is_extra and success.slot < trouble.slot:
        return False
    return success.at >= trouble.at


def _after_success(record: SlotRecord, trouble: Trouble) -> Trouble:
    trouble = trouble._replace(in_a_row=0)
    if trouble.ending or _awaits_repair(record, trouble):
        return trouble
    return trouble._replace(ending=TroubleEnding.RECOVERED)


def _awaits_repair(record: SlotRecord, trouble: Trouble) -> bool:
    """With `slots: all`, a failure lasts for as long as any slot within the window has failed."""
    spec = record.spec
    if not spec or not spec.all_slots or not trouble.is_failure or trouble.is_extra:
        return False
    latest = max(trouble.slot, record.last_success.slot if record.last_success else 0)
    window_start = int(latest - spec.within)
    return bool(record.failed_since(min(trouble.slot, window_start)))
