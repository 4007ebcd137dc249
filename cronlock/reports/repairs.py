"""The slots that a person has to make good, and the fewest commands that do it."""

from collections.abc import Iterable
from typing import NamedTuple

from cronlock.schedule.job import Job
from cronlock.slots.repair import repair_command
from cronlock.slots.states import SlotStatus
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble


class Repair(NamedTuple):
    """A slot to run again."""

    job: Job
    slot: int
    # Where it failed, for a job that runs on every server.
    server: str | None = None


def lasting_failures(tracked: TrackedJob) -> list[Trouble]:
    """The failures and deaths that keep a job failing."""
    return [trouble for trouble in tracked.record.lasting_troubles if trouble.is_failure]


def repairs_of(tracked: TrackedJob, slot: int, now: float) -> list[Repair]:
    """Returns what makes this slot good: nothing, one run, or one on each server where it failed."""
    job = tracked.job
    if not job or not tracked.timetable or not tracked.timetable.has(slot):
        return []
    current = tracked.state_of(slot, now)
    if current.status == SlotStatus.BLOCKED:  # It follows once the job that it needs has been repaired.
        return []
    if job.on_request and not job.on_one_server:  # The slot may have succeeded on the other servers.
        failed_on = [failure.server for failure in lasting_failures(tracked) if failure.slot == slot]
        if failed_on:
            return [Repair(job, slot, server) for server in failed_on]
    return [Repair(job, slot)] if current.can_be_repaired else []


def latest_repairs(tracked: TrackedJob, lasting: list[Trouble], now: float) -> list[Repair]:
    """Returns the repairs of the latest slot that keeps the job in trouble, and has any."""
    slots = {trouble.slot for trouble in lasting if trouble.is_failure or trouble.is_miss}
    if tracked.job and tracked.job.catch_up_all and (failed_ranges := tracked.failed_ranges(now)):
        _, latest_failed = failed_ranges[-1]
        slots.add(latest_failed)
    slots.discard(0)  # A run whose slot is not known.
    for slot in sorted(slots, reverse=True):
        if tracked.record.awaited_retry(slot):
            continue
        if repairs := repairs_of(tracked, slot, now):
            return repairs
    return []


def repair_commands(repairs: Iterable[Repair], as_ranges: bool = False) -> list[str]:
    """Returns the commands for these repairs, the latest first.

    The items of a job share a command. With `as_ranges`, so do all its slots.
    """
    by_command: dict[tuple[str, str | None, int | None], list[Repair]] = {}
    for repair in sorted(repairs, key=lambda repair: repair.slot, reverse=True):
        name = repair.job.group or repair.job.name
        slot = None if as_ranges else repair.slot
        by_command.setdefault((name, repair.server, slot), []).append(repair)
    return [_one_command(latest_first) for latest_first in by_command.values()]


def _one_command(latest_first: list[Repair]) -> str:
    latest = latest_first[0]
    oldest = latest_first[-1]
    has_several_items = len({repair.job for repair in latest_first}) > 1
    return repair_command(latest.job, oldest.slot, latest.server, has_several_items, last=latest.slot)
