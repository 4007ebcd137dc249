"""The slots that a person has to make good, and the fewest commands that do it."""

from collections.abc import Iterable
from typing import NamedTuple

from cronlock.schedule.job import Job
from cronlock.slots.account import Account
from cronlock.slots.repair import repair_command
from cronlock.slots.states import Fate


class Repair(NamedTuple):
    job: Job
    slot: int
    # Where it failed, for a job that runs on every server.
    server: str | None = None


def repairs_of(account: Account, slot: int, now: float) -> list[Repair]:
    """A slot that is blocked has none: it follows once the job that it needs has been repaired."""
    job, table, answer = account.job, account.timetable, account.fate(slot, now)
    if not job or not table or not table.has(slot) or answer.fate == Fate.BLOCKED:
        return []
    # Its slot may have succeeded on the other servers.
    if job.on_request and not job.on_one_server:
        failures = (each for each in account.record.lasting_troubles if each.event in ("failed", "died"))
        if own := [Repair(job, slot, each.server) for each in failures if each.slot == slot]:
            return own
    return [Repair(job, slot)] if answer.can_be_repaired else []


def repair_commands(repairs: Iterable[Repair], as_ranges: bool = False) -> list[str]:
    """One for all the items of a job. With `as_ranges`, also one for all its slots. The latest come first."""
    alike: dict[object, list[Repair]] = {}
    for each in sorted(repairs, key=lambda each: -each.slot):
        alike.setdefault((each.job.group or each.job.name, each.server, as_ranges or each.slot), []).append(
            each
        )
    return [
        repair_command(
            own[0].job, own[-1].slot, own[0].server, len({each.job for each in own}) > 1, own[0].slot
        )
        for own in alike.values()
    ]
