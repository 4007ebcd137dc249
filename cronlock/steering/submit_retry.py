"""Asks the fleet to run a planned retry. Of two people who ask for the same slots, both get one request.

The request is stored, its slots are marked, and only then is it listed for the ticks. Whoever marks the
first job's slots has made the request. The other one repeats the remaining steps under that request's id,
which also finishes the work of a command that was cut short.
"""

from dataclasses import replace
from functools import partial

from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.requests import RetryRequest, add_request, change_request, remove_request
from cronlock.schedule.settings import Schedule
from cronlock.slots.request_rules import count_marked, jobs_of
from cronlock.steering.marks import clear_ended, mark_all_or_none, mark_slots
from cronlock.steering.request_queue import DEFAULT_WITHIN, new_request, prepare_for_request, submit
from cronlock.steering.retries import RetryPlan, plan_retry
from cronlock.tick.due_requests import clear_marks
from cronlock.tracking.slot_records import SlotRecords


def submit_retry(
    backend: Backend, schedule: Schedule, plan: RetryPlan, by: str, within: float = DEFAULT_WITHIN
) -> tuple[RetryRequest, bool]:
    """Returns the request that has the plan's slots, and whether it is a new one."""
    records = SlotRecords(backend, schedule)
    own = new_request(RetryRequest, plan.job, by, None, within, plan.server)
    # Its slots are counted once they are marked.
    own = replace(own, params=plan.params or None, slots=1)

    if not plan.same_request:
        prepare_for_request(backend)
        add_request(backend, own)
        if _mark(records, plan, own):
            return _finish(records, own, own), True
        remove_request(backend, own)
        plan = plan_retry(backend, schedule, plan.job, plan.between, plan.again, plan.server, plan.params)

    if plan.same_request and _mark(records, plan, plan.same_request):
        return _finish(records, plan.same_request, own), False
    raise Invalid("another retry has just taken some of these slots. Give the command again, for the rest")


def _mark(records: SlotRecords, plan: RetryPlan, request: RetryRequest) -> bool:
    """Returns False, and has marked nothing, if another retry was first."""
    to_mark = plan.to_mark
    if not to_mark:
        return True
    clear_ended(records, plan.earlier, to_mark)
    first_job = next(iter(to_mark))
    if not mark_all_or_none(records, first_job, to_mark.pop(first_job), request.id):
        return False
    mark_slots(records, to_mark, request.id)
    return True


def _finish(records: SlotRecords, request: RetryRequest, asked: RetryRequest) -> RetryRequest:
    """Counts the request's slots, gives it at least the time that was `asked` for, and lists it."""
    chain = records.read([job.id for job in jobs_of(request, records.schedule)])
    marked = sum(count_marked(tracked, request) for tracked in chain)

    def completed(stored: RetryRequest) -> RetryRequest:
        return replace(
            stored,
            slots=max(stored.slots, marked),
            until=max(stored.until, asked.until),
            within=max(stored.within, asked.within),
        )

    stored = change_request(records.backend, request, completed)
    if stored is None:
        raise Invalid(f"the backend has forgotten the request {request.id}. Give the command again")
    unmark = partial(clear_marks, records, stored)
    if stored.has_ended:
        unmark()
    submit(records.backend, stored, asked.by, undo=unmark)
    return stored
