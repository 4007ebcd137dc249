"""A whole application, as jobs and as notes on what will be different."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from cronlock.crontab.jobs import Keys
from cronlock.crontab.names import distinct_names, stem_of_command, stem_of_words
from cronlock.errors import Invalid
from cronlock.laravel import artisan
from cronlock.laravel.application import Application, Event, boot, find_php
from cronlock.laravel.closures import Filters, filters_of
from cronlock.laravel.jobs import job_keys
from cronlock.laravel.timing import with_last_day
from cronlock.schedule.programs import CRON_PATH

PAGE = "docs/reference/laravel.md"
# In the past, so that nothing that the application caches meanwhile lasts too long.
_IN_A_SHORT_MONTH = int(datetime(2021, 2, 16, 13, 37, tzinfo=UTC).timestamp())
_IN_A_LONG_MONTH = int(datetime(2021, 7, 16, 13, 37, tzinfo=UTC).timestamp())
_DEPENDS_ON_THE_DATE = "on another day, the application defines it differently or not at all. This is today's"


class NamedEvent(NamedTuple):
    name: str
    event: Event
    filters: Filters
    depends_on_the_date: bool


class Reading(NamedTuple):
    application: Application
    events: list[NamedEvent]
    has_more_on_other_days: bool


class Conversion(NamedTuple):
    application: Application
    jobs: list[Keys]
    notes: list[str]
    is_complete: bool


def read(folder: str) -> Reading:
    """Boots the application twice, to see which parts of its schedule it works out from the date."""
    today = boot(folder)
    other_day = boot(folder, _IN_A_LONG_MONTH if today.days_in_month == 28 else _IN_A_SHORT_MONTH)
    counterparts = today.counterparts(other_day)
    events = []
    for name, event, other in zip(_names(today), today.events, counterparts, strict=True):
        event = event._replace(has_date=_has_date(today, event, other))
        filters = filters_of(event, other)
        if other is None:
            events.append(NamedEvent(name, event, filters, depends_on_the_date=True))
            continue
        lasting = with_last_day(event, other, other_day.days_in_month)
        differs = lasting.expression != with_last_day(other, event, today.days_in_month).expression
        events.append(NamedEvent(name, lasting, filters, depends_on_the_date=differs))
    application = today._replace(events=[named.event for named in events])
    return Reading(application, events, has_more_on_other_days=len(other_day.events) > len(today.events))


def _has_date(application: Application, event: Event, on_another_day: Event | None) -> bool:
    """A wrong yes does no harm: Laravel then runs the event."""
    other = on_another_day or event
    if any(getattr(event, part) != getattr(other, part) for part in ("command", "output", "before", "after")):
        return True
    # PHP's own date() does not follow the clock of the other boot, so look for a year too.
    text = f"{application.command_line(event)} {event.output}".replace(application.base_path, "")
    this_year = datetime.now(UTC).year
    return any(str(year) in text for year in (this_year - 1, this_year, this_year + 1))


def convert(folder: str, locks: Mapping[str, bool]) -> Conversion:
    reading = read(folder)
    php = _php_for_cron()
    jobs = []
    names_by_remark: dict[str, list[str]] = {}
    for named in reading.events:
        remarks = [_DEPENDS_ON_THE_DATE] if named.depends_on_the_date else []
        try:
            keys = job_keys(reading.application, named.event, named.filters, php, remarks.append)
        except Invalid as error:
            remarks = [f"left out: {error}"]
        else:
            jobs.append({"name": named.name, **keys})
        for remark in remarks:
            names_by_remark.setdefault(remark, []).append(_for_a_note(named))
    notes = [f"{', '.join(names)}: {remark}" for remark, names in names_by_remark.items()]
    notes += _notes_on_the_whole(reading, jobs, locks)
    return Conversion(reading.application, jobs, notes, is_complete=len(jobs) == len(reading.events))


def _php_for_cron() -> str:
    """Plain `php`, if cron finds the same program."""
    ours = find_php()
    crons = shutil.which("php", path=CRON_PATH)
    return "php" if crons and os.path.samefile(ours, crons) else ours


def _names(application: Application) -> list[str]:
    return distinct_names([(_stem(application, event), event.expression) for event in application.events])


def _stem(application: Application, event: Event) -> str:
    if application.is_artisan(event):
        return stem_of_words(application.program(event))
    if description := application.description(event):
        class_name = description.rpartition("\\")[2]
        return stem_of_words(re.sub("(?<=[a-z])(?=[A-Z])", " ", class_name))
    if event.command:
        return stem_of_command(application.env.as_variables(event.command))
    return "closure"


def _for_a_note(named: NamedEvent) -> str:
    """A closure without a name is known by where it stands."""
    if named.event.source and not named.event.description:
        return f"{named.name} ({named.event.source})"
    return named.name


def _notes_on_the_whole(reading: Reading, jobs: list[Keys], locks: Mapping[str, bool]) -> Iterator[str]:
    application = reading.application
    if reading.has_more_on_other_days:
        yield "on another day, the application has more events than today. Write those by hand"
    if not reading.events:
        yield "the application has no scheduled event. Import it where it has production's configuration"
        return
    needs_command = any(artisan.COMMAND in job["command"] or "when" in job for job in jobs)
    if needs_command and artisan.COMMAND not in application.commands:
        yield f"the application has no command {artisan.COMMAND} yet, so those jobs would fail. See {PAGE}"
    everywhere = [job["name"] for job in jobs if "on_one_server" not in job]
    if everywhere and not locks["on_one_server"]:
        yield f"{', '.join(everywhere)}: run on every server. For one only, import with --on-one-server"
    if application.has_listeners:
        yield "Laravel's listeners no longer hear ScheduledTaskStarting and its like. Use `alerts` or `ping`"
    yield "`artisan down` and `schedule:pause` hold no job back. Add `cronlock pause` and `resume`"
