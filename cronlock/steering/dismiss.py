"""Ends the trouble of requests that have gone wrong, without running them again."""

import time
from collections.abc import Collection

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.reports.words import some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.record import SlotRecord
from cronlock.slots.trouble import Trouble, TroubleEnding
from cronlock.slots.trouble_rules import end_trouble
from cronlock.steering.actions import prefixed_reason, record_action
from cronlock.text import quoted
from cronlock.tracking.rechecks import order_rechecks
from cronlock.tracking.slot_records import SlotRecords

ALL = "all"


def dismiss_requests(
    backend: Backend, schedule: Schedule, jobs: Collection[Job], request_id: str, by: str, reason: str | None
) -> tuple[dict[str, str], list[str]]:
    """Returns the job's name by the id of each request that it has dismissed, and any warnings.

    `request_id` may be `ALL`. Raises `Invalid` if no such request is in trouble.
    """
    records = SlotRecords(backend, schedule)
    in_trouble = {
        str(trouble.request): tracked
        for tracked in records.read([job.id for job in jobs])
        for trouble in _troubles_of_requests(tracked.record)
    }
    picked = {each: tracked for each, tracked in in_trouble.items() if request_id in (each, ALL)}
    if not picked and request_id != ALL:
        others = f"These are: {some_of(list(in_trouble))}" if in_trouble else "None of this job is"
        raise Invalid(f"the request {quoted(request_id)} is not in trouble. {others}")

    def dismiss(record: SlotRecord) -> SlotRecord:
        record = record.copy()
        troubles = _troubles_of_requests(record)
        # An earlier request with the same parameters may have gone wrong in another way.
        params = {trouble.request_params for trouble in troubles if trouble.request in picked}
        for trouble in troubles:
            if trouble.request_params in params:
                end_trouble(record, trouble, TroubleEnding.DISMISSED)
        return record

    job_ids = {tracked.id for tracked in picked.values()}
    records.change(dict.fromkeys(job_ids, dismiss))
    if schedule.alerts:
        order_rechecks(backend, dict.fromkeys(job_ids, time.time()))
    names = {each: tracked.name for each, tracked in picked.items()}
    why = prefixed_reason(f"request {request_id}", reason)
    return names, record_action(backend, schedule, "mark-done", names.values(), by, why)


def _troubles_of_requests(record: SlotRecord) -> list[Trouble]:
    return [trouble for trouble in record.lasting_troubles if trouble.is_of_request]
