"""Marks the slots that a retry or a backfill wants to run.

A retry counts its marks to tell when it is done, so nobody may take one from it while it is open.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cronlock.calendar.timing import MINUTE
from cronlock.records.requests import WITHDRAWN, Request, RetryRequest, change_request, read_requests
from cronlock.schedule.job import Job
from cronlock.slots.record import SlotRecord
from cronlock.slots.request_rules import without_retry
from cronlock.slots.states import DONE, Mark, SlotState, SlotStatus, pending_mark
from cronlock.slots.timetable import range_of
from cronlock.slots.tracked import TrackedJob
from cronlock.steering.pick_slots import Picked
from cronlock.steering.request_queue import as_it_stands
from cronlock.text import command_line
from cronlock.tracking.slot_records import SlotRecords

# A request that is not on the open list by then never will be.
_ABANDONED_AFTER = 10 * MINUTE


class EarlierRetries(NamedTuple):
    """The retries that have marks in some slot records, by their ids."""

    open: dict[str, RetryRequest]
    # None for one that the backend no longer has.
    ended: dict[str, Request | None]

    def holder_of(self, record: SlotRecord, slot: int) -> RetryRequest | None:
        """The open retry that has marked the slot."""
        mark = record.marks.at(slot)
        return self.open.get(mark.retry_id) if mark and mark.retry_id else None


def held_by(retry: Request, *, has_tried: bool) -> str:
    """Why a slot is left out."""
    verb = "has tried it" if has_tried else "has it"
    withdraw = command_line("stop", retry.name, "--request", retry.id)
    return f"the request {retry.id} {verb} already, and must end first. To withdraw that: {withdraw}"


def read_earlier_retries(
    records: SlotRecords, jobs: Iterable[TrackedJob], listed_ids: Collection[str]
) -> EarlierRetries:
    """`listed_ids` are those on the list of open requests."""
    marks = (mark for tracked in jobs for _, _, mark in tracked.record.marks.entries)
    ids = sorted({mark.retry_id for mark in marks if mark.retry_id})
    earlier = EarlierRetries(open={}, ended={})
    for retry_id, stored in zip(ids, read_requests(records.backend, ids), strict=True):
        request = _current(records, stored, is_listed=retry_id in listed_ids) if stored else None
        if isinstance(request, RetryRequest) and not request.has_ended:
            earlier.open[retry_id] = request
        else:
            earlier.ended[retry_id] = request
    return earlier


def _current(records: SlotRecords, request: Request, *, is_listed: bool) -> Request:
    is_abandoned = not is_listed and request.asked_at < time.time() - _ABANDONED_AFTER
    if is_abandoned and not request.has_ended:
        return replace(request, state=WITHDRAWN, reason="the command that asked for it was cut short")
    return as_it_stands(records.backend, records.schedule, request)


def clear_ended(records: SlotRecords, earlier: EarlierRetries, jobs: Collection[Job]) -> None:
    """Takes the marks of the retries that have ended off these jobs, without waiting for a tick to."""
    for retry_id, request in earlier.ended.items():
        if request:
            # First, because only its marks show how it has ended.
            change_request(records.backend, request, partial(_ended_as, request))
        records.change({job.id: partial(without_retry, retry_id=retry_id) for job in jobs})


def _ended_as(ended: Request, stored: Request) -> Request:
    return replace(stored, state=ended.state, reason=ended.reason)


def mark_slots(
    records: SlotRecords, picked: Mapping[Job, Picked], retry_id: str | None = None
) -> dict[str, SlotRecord]:
    """For a retry, or without its id for a backfill. Returns the records that it has marked, by job id."""
    changes = {job.id: partial(with_marks, job, each, retry_id) for job, each in picked.items() if each.slots}
    return records.change(changes)


def mark_all_or_none(records: SlotRecords, job: Job, picked: Picked, retry_id: str) -> bool:
    """Marks one job's slots, unless another retry has any of them. Returns whether it has."""

    def has_rival(record: SlotRecord) -> bool:
        marks = filter(None, map(record.marks.at, picked.slots))
        return any(mark.retry_id not in (None, retry_id) for mark in marks)

    def change(record: SlotRecord) -> SlotRecord:
        return record if has_rival(record) else with_marks(job, picked, retry_id, record)

    return not has_rival(records.change({job.id: change})[job.id])


def with_marks(job: Job, picked: Picked, retry_id: str | None, record: SlotRecord) -> SlotRecord:
    """Returns the record with a mark on each picked slot that no retry has. Pure."""
    record = record.copy()
    # Before history drops them, to make room for the runs that are to come.
    for slot, status in sorted(picked.from_history.items()):
        if status != SlotStatus.RUNNING and record.states.at(slot) is None:
            record.set_state(range_of(job.timing, slot), SlotState(status))
    for slot in picked.slots:
        if _is_of_a_retry(record.marks.at(slot)):
            continue
        slot_range = range_of(job.timing, slot)
        record.marks.put(slot_range, pending_mark(retry_id, picked.params.get(slot)))
        record.marked_at = round(time.time(), 3)
        if _has_run_since(picked, slot, record):
            record.use_up_mark(slot_range)
    return record


def _is_of_a_retry(mark: Mark | None) -> bool:
    """A backfill's mark can be replaced, because a backfill also runs what a retry has marked."""
    return mark is not None and mark.retry_id is not None


def _has_run_since(picked: Picked, slot: int, record: SlotRecord) -> bool:
    run = record.running(slot)
    if run and not picked.knew_of(run.run_id):
        return True
    return record.has_status(slot, DONE) and not picked.is_again
