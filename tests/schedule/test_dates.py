"""`dates`, and `skip_dates` as people type and export them."""

import os
import sys
from datetime import date, datetime
from itertools import islice
from pathlib import Path

import pytest

from cronlock.schedule.lint import lint
from cronlock.schedule.load import load
from cronlock.slots.timetable import timetable_from, timetable_of
from cronlock.text import iso

DAILY = {"name": "job", "every": "day"}
FROM_FILE = DAILY | {"skip_dates": {"file": "closed.txt"}}


def instant(text):
    return int(datetime.fromisoformat(text + "Z").timestamp())


def slots_after(timing, start, how_many=9):
    return [iso(slot) for slot in islice(timing.after(instant(start)), how_many)]


@pytest.mark.parametrize(
    "timing", [{"every": "hour"}, {"every": "7 minutes"}, {"cron": ["0 0 * * *", "59 23 * * *"]}]
)
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Havana"])  # Havana has no midnight on 14 March.
def test_dates_leave_exactly_the_slots_on_those_days_of_the_jobs_zone(jobs, timing, zone):
    always, limited = (
        job.timing
        for job in jobs(
            {"name": "a"}, {"name": "b", "dates": "2027-03-14..2027-03-28"}, timezone=zone, **timing
        ).jobs
    )
    start, end = instant("2027-03-01T00:00"), instant("2027-04-30T00:00")
    days = {date(2027, 3, number) for number in range(14, 29)}
    expected = [slot for slot in always.slots(start, end) if always.zone.local(slot).date() in days]
    assert list(limited.after(0)) == list(limited.slots(start, end)) == expected
    assert (limited.count(start, end), limited.latest(end, 2)) == (len(expected), expected[-2:])
    assert (limited.latest(start), limited.next_after(end)) == ([], None)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("2027-01-01..", "from 2027-01-01"),
        ("..30 Jun 2027", "until 2027-06-30"),
        ("01.02.2027 - 30.06.2027", "from 2027-02-01 until 2027-06-30"),
        ("Jan 4, 2027", "from 2027-01-04 until 2027-01-04"),
        ("2127-01-01..", "from 2127-01-01"),
    ],
)
def test_dates_are_part_of_the_timing_that_is_stored(jobs, written, words):
    schedule = jobs(DAILY | {"dates": written}, DAILY | {"name": "plain"})
    limited, plain = (timetable_of(job, schedule) for job in schedule.jobs)
    assert limited.text == timetable_from(limited.spec).text == f"every day at 00:00, {words} in UTC"
    assert limited.timing.next_after(0)
    assert (plain.text, plain.spec.timing_keys) == (
        "every day at 00:00 in UTC",
        '{"every":["day"],"timezone":"UTC"}',
    )


def test_a_job_that_takes_its_timing_from_another_stays_within_the_dates_of_both(jobs):
    schedule = jobs(
        DAILY | {"dates": "2027-01-01..2027-01-03", "on_one_server": True},
        {"name": "later", "needs": "job", "dates": "2027-01-03.."},
        {"name": "never", "needs": "job", "dates": "2027-01-04.."},
    )
    stored = timetable_from(timetable_of(schedule.find("later"), schedule).spec)
    assert slots_after(stored.timing, "2026-01-01T00:00") == ["2027-01-03T00:00:00Z"]
    assert "is due only from 2027-01-01 until 2027-01-03" in schedule.problem_of["never"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"dates": "..2026-12-31"}, ["its last slot is past"]),
        ({"dates": "2027-01-02..2027-01-03", "every": "monday"}, ["no slot on these days"]),
        ({"dates": "2027-02-01..", "every": None, "once": "2027-01-15"}, ["not within its dates"]),
        ({"dates": "2027-06-01..2027-09-01", "every": "month", "skip_dates": "may 1"}, []),
    ],
)
def test_check_warns_of_dates_that_leave_no_slot(jobs, keys, said):
    warnings = lint(jobs(DAILY | keys | {"command": "true"}), instant("2027-01-01T12:00")).warnings
    assert len(warnings) == len(said) and all(map(str.__contains__, warnings, said)), warnings


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (["01.05.2027", "25.12.2027"], ["2027-05-01", "2027-12-25"]),
        ("01.05.2027, 12.25.2027", ["2027-01-05", "2027-12-25"]),
        ("24.12.2027..02.01.2028", ["2027-12-24..2028-01-02"]),
        ("2027-01-04 00:00:00", ["2027-01-04"]),
        ("2027-01-04T00:00:00.000Z", ["2027-01-04"]),
        ("04-Jan-27", ["2027-01-04"]),
        ("Monday, January 4, 2027, Wed, 6 Jan 2027", ["2027-01-04", "2027-01-06"]),
        (["Monday", "January 4", "2027"], ["2027-01-04"]),
        ("2027-01-04\u200b", ["2027-01-04"]),
        (["last monday of may", "november 4th thu"], ["last Monday of May", "fourth Thursday of November"]),
        ([{"holidays": "de-by"}, "dec 24"], ["December 24", "the holidays of DE-BY"]),
    ],
)
def test_each_clear_spelling_is_read_and_can_be_read_again_from_a_slot_record(jobs, written, words):
    schedule = jobs(DAILY | {"skip_dates": written})
    assert schedule.problems == []
    timetable = timetable_of(schedule.jobs[0], schedule)
    assert list(timetable.timing.skipped) == list(timetable_from(timetable.spec).timing.skipped) == words


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"skip_dates": ["01.05.2027", "02.06.2027"]}, "could be 2027-05-01 or 2027-01-05"),
        ({"skip_dates": ["01.05.2027", "25.12.2027", "12.26.2027"]}, "could be"),
        ({"skip_dates": ["01/05/2027", "25/12/2027"]}, "could be"),
        ({"skip_dates": "2027-01-04 23:00:00"}, "has a time of day"),
        ({"skip_dates": "Tuesday, January 4, 2027"}, "is a Monday"),
        ({"skip_dates": {"holidays": "Germany"}}, "not a country's code"),
        ({"skip_dates": {"holidays": "XX"}}, "no holidays are known for 'XX'"),
        ({"skip_dates": {"holidays": "DE-BAY"}}, "DE has no part 'BAY'. It has BB, BE"),
        ({"skip_dates": {}}, "write {file: closed.txt} or"),
        ({"dates": "2027-02-01..2027-01-01"}, "ends before it starts"),
        ({"dates": "may 1..june 1"}, "write it with years"),
        ({"dates": ".."}, "write it with years"),
        ({"dates": ["2027-01-01", "2027-02-01"]}, "write one range"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(jobs, keys, said):
    assert said in jobs(DAILY | keys).problem_of["job"]


@pytest.mark.parametrize(
    ("skip_dates", "start", "first_slot"),
    [
        ("last monday of may", "2027-05-01", "2027-05-28"),
        ({"holidays": "US"}, "2027-05-01", "2027-05-28"),
        ({"holidays": "US"}, "2027-12-01", "2027-12-30"),  # New Year's Day of 2028 is a Saturday.
        ({"holidays": "DE"}, "2029-05-01", "2029-05-31"),
        ({"holidays": "DE-BY"}, "2029-05-01", "2029-05-30"),  # Corpus Christi
    ],
)
def test_a_holiday_that_moves_is_no_business_day(jobs, skip_dates, start, first_slot):
    [job] = jobs(
        {"name": "job", "every": "month", "days": "last business day", "skip_dates": skip_dates}
    ).jobs
    assert slots_after(job.timing, f"{start}T00:00", 1) == [f"{first_slot}T00:00:00Z"]


def test_without_the_library_only_the_jobs_with_holidays_have_an_error(jobs, monkeypatch):
    monkeypatch.setitem(sys.modules, "holidays", None)
    schedule = jobs(DAILY | {"skip_dates": {"holidays": "FR"}}, DAILY | {"name": "other"})
    assert ("its 'holidays' extra" in schedule.problem_of["job"], len(schedule.jobs)) == (True, 1)


@pytest.mark.parametrize(
    "text",
    [
        "2027-05-01\n2027-12-24..2027-12-25 # Christmas\n",
        "\ufeffDatum;Name\r\n01.05.2027;1. Mai\r\n;\r\n24.12.2027;\r\n25.12.2027;1. Weihnachtstag\r\n",
        'Holiday,Date\n"Labour Day, 2027","Saturday, May 1, 2027"\nEve,Dec 24, 2027\nXmas,25-Dec-27',
        "2027-05-01 00:00:00+02\tSat\n2027-12-24 00:00:00+01\tFri\n2027-12-25 00:00:00+01\tSat\n",
    ],
    ids=["clean", "spreadsheet", "named", "database"],
)
def test_a_file_of_dates_is_read_however_it_was_exported(jobs, text):
    Path("closed.txt").write_bytes(text.encode())
    schedule = jobs(DAILY | {"skip_dates": [{"file": "closed.txt"}, "july 4"]})
    assert schedule.problems == []
    assert schedule.jobs[0].timing.skipped == ("2027-05-01", "2027-12-24..2027-12-25", "July 4")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("2027-05-01\n2027-02-30", "closed.txt:2: there is no such day"),
        ("2027-05-01\nlast mondy of may", "closed.txt:2: 'last mondy of may' is not a date"),
        ("2027-05-01 May Day", "put a # before any other words"),
        ("2027-12-24;2027-12-31", "has several dates"),
        ("24.12.2027;31.12.", "has several dates"),
        ("01.05.2027\n02.06.2027", "closed.txt:1: '01.05.2027' could be"),
        ("BEGIN:VCALENDAR\n", "an iCalendar file"),
        ("", "it is empty"),
        ("Date,Name\n", "nothing but a heading"),
        ("Date,Name\n46405,King's Day", "Format that column as a date"),
        (None, "cannot read"),
        ("\n".join(f"{year}-01-01" for year in range(2000, 3001)), "more than 1,000 dates"),
    ],
    ids=lambda text: str(text)[:20],
)
def test_a_bad_file_under_defaults_stops_only_the_jobs_that_use_it(jobs, text, said):
    if text is not None:
        Path("closed.txt").write_text(text)
    schedule = jobs(DAILY, DAILY | {"name": "own", "skip_dates": "may 1"}, skip_dates={"file": "closed.txt"})
    assert said in schedule.problem_of["job"]
    assert [job.timing.skipped for job in schedule.jobs] == [("May 1",)]


def test_a_file_of_dates_counts_for_the_digest_and_may_be_missing_in_ci(jobs):
    Path("closed.txt").write_text("# none")
    before = jobs(FROM_FILE)
    Path("closed.txt").write_text("may 1")
    assert (before.jobs[0].timing.skipped, jobs(FROM_FILE).digest != before.digest) == ((), True)
    os.remove("closed.txt")
    assert load("schedule.yaml", file_only=True).problems == []
