"""Finds out which of the runs that have gone silent are known to have ended."""

import os
from collections.abc import Iterable

from cronlock.machine import server_name
from cronlock.pids import has_ended
from cronlock.records.leases import declared_down_among
from cronlock.records.state_files import undelivered_folder
from cronlock.slots.record import OpenRun, SilentRun
from cronlock.slots.tracked import TrackedJob
from cronlock.tracking.slot_records import SlotRecords


def runs_without_result(jobs: Iterable[TrackedJob]) -> list[OpenRun | SilentRun]:
    runs: list[OpenRun | SilentRun] = []
    for tracked in jobs:
        runs += [*tracked.record.live_runs, *tracked.record.may_still_run]
    return runs


def ended_among(records: SlotRecords, silent: list[OpenRun | SilentRun]) -> set[str]:
    """Returns the ids of those whose runner is gone from this server, or whose server was declared down."""
    ended = {run.run_id for run in silent if run.server == server_name() and has_ended(run.runner)}
    # After the look for the runners: each leaves its result in that folder before it ends.
    if ended and os.path.exists(undelivered_folder(records.schedule)):
        ended = set()
    others = [run.run_id for run in silent if run.run_id not in ended]
    return ended | declared_down_among(records.backend, others)
