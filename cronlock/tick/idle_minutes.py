"""What an idle tick leaves for the next ones: the idle minutes ahead, and all that this depends on."""

import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from cronlock import idle
from cronlock.calendar.timing import MINUTE
from cronlock.records.late_news import late_news_folder
from cronlock.records.state_files import undelivered_folder, unsent_logs_folder
from cronlock.schedule.job import Job
from cronlock.schedule.locate import candidates
from cronlock.schedule.settings import Schedule

_MINUTES_AHEAD = 60
_VARIABLES = ["CRONLOCK_BACKEND", "CRONLOCK_ENV", "CRONLOCK_SCHEDULE", "HOME", "PYTHONTZPATH", "TZ"]
# An install from git can change these without changing the version.
_CODE = (
    "cronlock.calendar.",
    "cronlock.schedule.",
    "cronlock.tick.plan",
    "cronlock.slots.",
    "cronlock.commands.run",
    "holidays.countries.",
)


def remember_idle(
    arguments: list[str],
    schedule: Schedule,
    jobs: Sequence[Job],
    tick: int,
    at: bool,
    until: float,
    seen_files: idle.Files,
) -> None:
    """`at` says that the arguments, not the clock, gave the tick. From `until` on, a tick has work to do."""
    if schedule.problems or (at and until < math.inf):
        return
    if any(os.path.abspath(path).startswith("/dev/") for path in schedule.sources):
        return  # A pipe cannot be read again to see whether it has changed.
    minutes = 1 if at else _MINUTES_AHEAD
    if until < tick + minutes * MINUTE:
        minutes = int(until - tick) // MINUTE
    busy = _busy_minutes(jobs, tick, minutes)
    first_minute = None if at else tick // MINUTE
    variables = sorted({*_VARIABLES, *schedule.variables_used})
    with suppress(OSError):
        # A runner that is still at work may yet note there that a job must be checked sooner.
        files = _files(schedule) | seen_files
        idle.write_idle_minutes(arguments, first_minute, busy, variables, files, schedule.globs)


def _busy_minutes(jobs: Sequence[Job], tick: int, minutes: int) -> list[bool]:
    """For each of that many minutes from this tick on, whether any job has a slot in it."""
    busy = [False] * minutes
    for timing in {job.timing for job in jobs if job.enabled}:
        for slot in timing.slots(tick, tick + minutes * MINUTE):
            busy[(slot - tick) // MINUTE] = True
    return busy


def _files(schedule: Schedule) -> idle.Files:
    # The bytes that were parsed, not the files as they are now: those may have changed since.
    files: idle.Files = dict(schedule.sources)
    files |= {**schedule.zone_files, undelivered_folder(schedule): None}
    if not schedule.alerts and any(job.run_in_background for job in schedule.written_jobs):
        files[late_news_folder(schedule)] = None
    if schedule.logs.to:
        files[unsent_logs_folder(schedule)] = None
    # A file that appears in a place which is searched earlier would take the schedule's place.
    places = list(map(os.path.normpath, candidates(None)))
    if schedule.path in places:
        files.update(dict.fromkeys(places[: places.index(schedule.path)]))
    for name, module in list(sys.modules.items()):
        if name.startswith(_CODE) and module.__file__:
            files[module.__file__] = idle.read_if_present(module.__file__)
    return files
