"""Each imported job is due when Laravel would run its event, or a note says how it differs."""

from datetime import datetime
from itertools import takewhile

import pytest

from cronlock.schedule.filters import coming_slots
from tests.calendar.test_laravel import EXPRESSIONS

HOUR = 3600
# Debian's Laravel is older than these, or than their arguments. They stand here as their expressions.
NEWER = ("everyOddHour", "everySixHours(30", "daysOfMonth", "quarterlyOn")
FREQUENCIES = [
    f"cron('{expression}')" if method.startswith(NEWER) else method
    for method, expression in EXPRESSIONS.items()
    if "Second" not in method
]
OTHERS = [
    "cron('0 4 */2 * 1')",
    "cron('0 4 1 * */2')",
    "cron('0 4 ? * 5L')",
    "cron('*/60 */24 * * 5-0')",
    "cron('@daily')",
    "hourly()->between('8:00', '17:00')",
    "hourly()->between('22:00', '04:00:30')",
    "hourly()->unlessBetween('23:00', '4:00')",
    "dailyAt('2:30')->timezone('America/New_York')",
    "dailyAt('2:30')->timezone('UTC')",
    "dailyAt('3:30')->timezone('UTC')",
    "dailyAt('17:00')->timezone(new DateTimeZone('Asia/Kolkata'))",
    "hourly()->timezone('America/New_York')->between('1:00', '8:00')",
    "dailyAt('3:00')",
    "everyThirtyMinutes()->between('2:30', '5:00')",
    "everyThirtyMinutes()->unlessBetween('23:00', '2:30')",
]
MISREAD = ["cron('0 22-2,4 * * *')", "cron('0 4 * * fri-sun')", "cron('*/90 4 * * *')"]


def instant(text):
    return int(datetime.fromisoformat(text).timestamp())


def every(seconds, start, hours):
    return list(range(instant(start), instant(start) + hours * HOUR, seconds))


def differences(laravel, instants):
    """The names of the jobs that are not due at just the same of these instants as their events."""
    theirs = laravel.would_run(instants)
    jobs = laravel.loaded_jobs()
    ours = set()
    for place, job in enumerate(jobs):
        for moment in instants:
            if list(takewhile(lambda slot, moment=moment: slot == moment, coming_slots(job, moment - 1))):
                ours.add((place, moment))
    return {jobs[place].name for place, _ in ours ^ theirs}, {jobs[place].name for place, _ in theirs}


def named_in(notes, words):
    lines = [line.removeprefix("cronlock: ") for line in notes.splitlines() if words in line]
    return {name for line in lines for name in line.partition(": ")[0].split(", ")}


def import_all(laravel, methods):
    laravel.schedule(*(f"command('job:{number}')->{method}" for number, method in enumerate(methods)))
    jobs, notes = laravel.imported()
    assert len(jobs) == len(methods)
    return notes


def test_every_frequency_is_due_at_the_same_times_on_ordinary_days(laravel):
    laravel.env(APP_TIMEZONE="Europe/Berlin")
    notes = import_all(laravel, FREQUENCIES + OTHERS + MISREAD)
    jobs = laravel.loaded_jobs()
    # Each job's own next slots and the minutes after them, the hours of a day, and a time on many days.
    slots = {slot for job in jobs for slot in job.timing.latest(instant("2027-03-02T00:00Z"), 2)}
    instants = {*slots, *(slot + 60 for slot in slots), *every(HOUR, "2027-01-04T00:00Z", 24)}
    instants |= {*every(24 * HOUR, "2027-01-25T03:00Z", 8 * 24), instant("2027-01-31T03:30Z")}

    different, due = differences(laravel, sorted(instants))

    assert due == {job.name for job in jobs}
    assert different == {job.name for job in jobs[-len(MISREAD) :]}
    assert different == named_in(notes, ". Here it ") | named_in(notes, ". Here all ")


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_over_both_clock_changes_only_jobs_with_a_note_differ(laravel, zone):
    laravel.env(APP_TIMEZONE=zone)
    methods = [f"timezone('Europe/Berlin')->{method}" for method in FREQUENCIES + OTHERS]
    notes = import_all(laravel, methods)
    in_berlin = every(1800, "2027-03-27T20:00Z", 28) + every(1800, "2027-10-30T20:00Z", 28)
    in_new_york = every(1800, "2027-03-14T05:00Z", 5) + every(1800, "2027-11-07T05:00Z", 5)
    instants = in_berlin + in_new_york

    different, _ = differences(laravel, instants)

    noted = named_in(notes, "a clock change")
    assert "job-" + str(FREQUENCIES.index("dailyAt('2:30')")) in different
    assert different <= noted
    assert len(noted - different) <= 3, "a note on every job would say nothing"


def test_events_that_repeat_within_a_minute_keep_their_seconds(site, laravel):
    """Debian's Laravel has no everySecond() and its like, so this sets the property that they set."""
    intervals = [1, 2, 5, 10, 15, 20, 30]
    events = [f"command('every:{seconds}')->repeatSeconds = {seconds}" for seconds in intervals]
    laravel.schedule(
        *events, "command('at-night')->hourly()->repeatSeconds = 5", before="error_reporting(0);"
    )
    _, notes = laravel.imported(status=2)
    minute = ("--from", "2027-01-04T00:01:00", "--to", "2027-01-04T00:01:59")

    ours = site.cronlock("list", *minute).out

    assert ours == site.cronlock("import", "--laravel", ".", *minute).out
    assert len(ours.splitlines()) == sum(60 // seconds for seconds in intervals)
    assert "at-night: left out: it repeats every 5 seconds" in notes
