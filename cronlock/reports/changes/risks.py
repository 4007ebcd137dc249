"""The edits that can cost a run, or add one, although both schedules are fine."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cronlock.calendar.zones import Zone
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.periods import MovedSlot
from cronlock.slots.timetable import Timetable
from cronlock.stores import place_of
from cronlock.text import quoted

_MOVE = (
    "no history, pause or owed slot is carried over, and until all servers have this file, each job runs "
    'in both. See "Moving to another backend" in docs/recipes.md'
)


class Risk(NamedTuple):
    key: str
    warning: str


class MovedPeriods(NamedTuple):
    """What a job's new time does to the day, week or other period of the edit."""

    risks: list[Risk]
    notes: list[str]
    # The new slots that will not run, because their period has had its run.
    held_back: list[int]


def in_settings(old: Schedule, new: Schedule) -> Iterator[Risk]:
    if place_of(old.backend_in_file) != place_of(new.backend_in_file):
        yield Risk("backend", f"it seems to be another one: {_MOVE}")
    if old.namespace_in_file != new.namespace_in_file:
        yield Risk("namespace", f"it is another one: {_MOVE}")


def in_job(before: Job, after: Job) -> Iterator[Risk]:
    if before.id != after.id:
        key = "id" if before.name == after.name else "name"
        problem = f"it seems to be a rename of {quoted(before.id)}, and loses its history and owed slots"
        yield Risk(key, f"{problem}. If it is, write id: {quoted(before.id)}")
    if before.on_one_server and not after.on_one_server:
        yield Risk("on_one_server", "this lock goes, so every server will run the job")
    if before.without_overlapping and not after.without_overlapping:
        yield Risk("without_overlapping", "this lock goes, so a copy can start while another runs")
    elif before.without_overlapping and (before.overlap_scope, after.overlap_scope) == ("fleet", "server"):
        yield Risk("overlap_scope", "the fleet's lock goes, so each server can run a copy at the same time")
    if before.catch_up and not after.catch_up:
        yield Risk("catch_up", "it goes, so a slot that is missed will not run late")
    elif before.catch_up_all and not after.catch_up_all:
        yield Risk("catch_up", "'slots: all' goes, so of several missed slots only the latest will run")


def moved_periods(moves: Sequence[MovedSlot], new: Timetable, is_renamed: bool) -> MovedPeriods:
    found = MovedPeriods([], [], [])
    # A job with another id has a new slot record, which knows nothing of the old one's runs.
    is_guarded = new.counts_periods and not is_renamed
    key = _key_of_timing(new.job)
    zone = new.timing.zone
    for moved in moves:
        if not (moved.would_run_twice or moved.would_not_run):
            continue
        new_slot = zone.in_words(moved.new_slot)
        if not is_guarded:
            found.risks.append(Risk(key, _unguarded(moved, zone)))
        elif moved.would_run_twice:
            found.held_back.append(moved.new_slot)
            found.notes.append(f"{new_slot} is held back, as that {moved.period.unit} has had its run")
        elif new.oldest_owed(moved.edit_time, None) <= moved.new_slot:
            found.notes.append(f"{new_slot} is owed, and runs at once")
        else:
            found.risks.append(Risk(key, f"{_no_run(moved, zone)}, and too long ago for 'catch_up'"))
    if not is_guarded and not found.risks:
        found.notes.extend(_next_bad_time(moves, zone))
    return found


def _unguarded(moved: MovedSlot, zone: Zone) -> str:
    if moved.would_run_twice:
        slots = f"{zone.in_words(moved.old_slot)} and {zone.in_words(moved.new_slot)}"
        problem = f"if it is deployed now, one {moved.period.unit} gets two runs, for {slots}"
    else:
        problem = _no_run(moved, zone)
    return f"{problem}. Deploy it after {zone.in_words(max(moved.old_slot, moved.new_slot))}"


def _no_run(moved: MovedSlot, zone: Zone) -> str:
    problem = f"if it is deployed now, one {moved.period.unit} gets no run"
    return f"{problem}, as its new slot, {zone.in_words(moved.new_slot)}, is past"


def _next_bad_time(moves: Sequence[MovedSlot], zone: Zone) -> Iterator[str]:
    """A review and the deploy can be days apart."""
    for moved in moves:
        earlier, later = sorted([moved.old_slot, moved.new_slot])
        if moved.edit_time <= earlier:
            runs = "two runs" if moved._replace(edit_time=later).would_run_twice else "no run"
            times = f"{zone.in_words(earlier)} and {zone.in_words(later)}"
            yield f"a deploy between {times} gives that {moved.period.unit} {runs}"
            return


def _key_of_timing(job: Job) -> str:
    return next((key for key in ("cron", "at", "days", "every") if getattr(job, key)), "needs")
