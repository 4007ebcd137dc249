"""When a trouble is news, and which success ends it. These functions change the record that they get."""

from collections.abc import Mapping

from cronlock.backend.keys import encode
from cronlock.backend.shapes import NO_REVISION, Revision
from cronlock.slots.record import SlotRecord, Success
from cronlock.slots.states import WENT_WRONG
from cronlock.slots.timetable import is_ahead
from cronlock.slots.trouble import Trouble, TroubleEnding

# A success says nothing about another copy that hangs, or about the hooks that follow it.
_ENDED_BY_OWN_EVENT = ("stuck", "hook_failed")
_MOST_TROUBLES = 24
_MOST_REQUESTS = 100
_REQUESTS_WITH_OUTPUT = 5
_MOST_BYTES_OF_PARAMS = 40_000


def add_trouble(record: SlotRecord, new: Trouble) -> None:
    """It takes the place of the earlier one of its kind."""
    old = next((trouble for trouble in record.troubles if trouble.kind == new.kind), None)
    if old and new.run_id and old.run_id == new.run_id:
        return
    if old:
        new = _merged(record, old, new)
    if old and not old.ending:
        new = new._replace(since=old.began_at)
    new = _counted(record, old, new)
    if _is_from_before(new, record.last_success):
        new = _after_success(record, new)
    others = [trouble for trouble in record.troubles if trouble is not old]
    record.troubles = [*_kept_small(others, record.alerted_through), new]
    while _has_too_many_requests(record):
        _join_oldest_requests(record)


def end_trouble(record: SlotRecord, trouble: Trouble, ending: TroubleEnding) -> None:
    record.troubles[record.troubles.index(trouble)] = trouble._replace(ending=ending)


def withdraw_death(record: SlotRecord, run_id: str) -> None:
    """For a run that was taken for dead, and whose own failure takes that trouble's place."""
    for trouble in list(record.troubles):
        has_earlier_death_to_tell = trouble.in_a_row > 1 and trouble.number > record.alerted_through
        if (trouble.event, trouble.run_id) == ("died", run_id) and not has_earlier_death_to_tell:
            record.troubles.remove(trouble)


def note_success(
    record: SlotRecord,
    success: Success,
    params: Mapping[str, str] | None = None,
    *,
    leaves_dependants_blocked: bool = False,
) -> None:
    """Ends the troubles that came before it. `params` are all those of its run, if it had any."""
    previous = record.last_success
    is_latest = previous is None or (success.slot, success.at) >= (previous.slot, previous.at)
    if is_latest and not is_ahead(success.slot, success.at):
        record.last_success = success
    for place, trouble in enumerate(record.troubles):
        if leaves_dependants_blocked and record.has_status(trouble.slot, WENT_WRONG):
            continue
        if not _makes_good(success, trouble):
            continue
        if _asks_for_other_work(trouble, params or {}):
            record.troubles[place] = trouble._replace(in_a_row=0)
        else:
            record.troubles[place] = _after_success(record, trouble)


def _merged(record: SlotRecord, old: Trouble, new: Trouble) -> Trouble:
    if not old.ending:
        new = new._replace(earlier_requests=old.earlier_requests)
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
    if success is None or trouble.only_there or trouble.is_extra or trouble.event in _ENDED_BY_OWN_EVENT:
        return False
    return success.slot >= trouble.slot and success.at >= trouble.at


def _kept_small(troubles: list[Trouble], alerted_through: Revision) -> list[Trouble]:
    """Only a fleet makes many, one for each server. So those lose their output, and are dropped first."""
    of_servers = [trouble for trouble in troubles if trouble.only_there]
    # The next alert quotes this one.
    first_untold = next((trouble for trouble in of_servers if trouble.number > alerted_through), None)
    of_servers = [each if each is first_untold else each._replace(output=None) for each in of_servers]
    of_the_job = [trouble for trouble in troubles if not trouble.only_there and not trouble.is_of_request]
    return [*of_servers, *of_the_job][-_MOST_TROUBLES:] + _with_few_outputs(troubles)


def _with_few_outputs(troubles: list[Trouble]) -> list[Trouble]:
    """Those of requests. History has the output of the older ones."""
    of_requests = [trouble for trouble in troubles if trouble.is_of_request and not trouble.only_there]
    older = [trouble._replace(output=None) for trouble in of_requests[:-_REQUESTS_WITH_OUTPUT]]
    return older + of_requests[-_REQUESTS_WITH_OUTPUT:]


def _has_too_many_requests(record: SlotRecord) -> bool:
    params = [trouble.params for trouble in record.troubles if trouble.is_of_request]
    if len(params) <= 2:
        return False
    return len(params) > _MOST_REQUESTS or len(encode({"": params})) > _MOST_BYTES_OF_PARAMS


def _join_oldest_requests(record: SlotRecord) -> None:
    """The oldest goes. The next stands for it while it lasts, and the latest tells of it if need be."""
    of_requests = [trouble for trouble in record.troubles if trouble.is_of_request]
    oldest, following, *_, latest = sorted(of_requests, key=lambda trouble: not trouble.ending)
    record.troubles.remove(oldest)
    if not oldest.ending:
        earlier = following.earlier_requests + oldest.earlier_requests + 1
        record.troubles[record.troubles.index(following)] = following._replace(earlier_requests=earlier)
    if oldest.number > record.alerted_through:
        untold = latest.untold_requests + oldest.untold_requests + 1
        record.troubles[record.troubles.index(latest)] = latest._replace(untold_requests=untold)


def _asks_for_other_work(trouble: Trouble, params: Mapping[str, str]) -> bool:
    """Than a run with these parameters has done. One that the job has lost since does not count."""
    if trouble.earlier_requests:
        return True
    if not params:
        return bool(trouble.request_params)
    return any(params.get(name, value) != value for name, value in trouble.request_params)


def _makes_good(success: Success, trouble: Trouble) -> bool:
    if trouble.event in _ENDED_BY_OWN_EVENT:
        return False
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
