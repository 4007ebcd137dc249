"""Ends the requests of `start`, once their results are in history and in the slot records."""

import time
from collections.abc import Iterable
from functools import partial

from cronlock.records.run import Outcome, Run
from cronlock.tracking.slot_records import SlotRecords


def end_starts(records: SlotRecords, runs: Iterable[Run]) -> None:
    """Raises `CronlockError`."""
    ended = {run.request: run for run in runs if run.request and _is_result_of_start(run)}
    if not ended:
        return
    # Most ticks meet no request.
    from cronlock.records.requests import StartRequest, change_request, read_requests
    from cronlock.slots.request_rules import after_own_result

    for start in read_requests(records.backend, list(ended)):
        if isinstance(start, StartRequest):
            job = records.schedule.find_by_id(start.job)
            change = partial(after_own_result, job=job, run=ended[start.id], now=time.time())
            change_request(records.backend, start, change)


def _is_result_of_start(run: Run) -> bool:
    return run.trigger == "start" and run.has_begun and run.outcome != Outcome.RUNNING
