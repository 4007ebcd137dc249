"""Each row of cases.tsv, through the real `list` and the tick's own plan."""

import csv
from pathlib import Path

import pytest

from cronlock.schedule.load import load
from cronlock.text import iso
from cronlock.tick.plan import due_slots
from tests.calendar.support import instant
from tests.site import job

with Path(__file__).with_name("cases.tsv").open() as file:
    ROWS = list(csv.DictReader(file, delimiter="\t"))
GOOD = {row["what it shows"]: row for row in ROWS if row["next due times"] != "error"}
BAD = [row for row in ROWS if row["next due times"] == "error"]

# Where a wrong calendar would be due: the other pass, the skipped time at either offset, the other day field.
NOT_DUE = {
    "02:00 does not exist: once, right after the gap": ["2017-03-12T06:00:00Z"],
    "02:30 does not exist: once, at 03:00": ["2026-03-29T00:30:00Z", "2026-03-29T01:30:00Z"],
    "01:00 comes twice: the first only": ["2017-11-05T06:00:00Z"],
    "02:30 comes twice: the first only": ["2026-10-25T01:30:00Z"],
    "a starred minute gets no make-up run for the gap": ["2026-03-29T01:00:00Z"],
    "midnight itself does not exist": ["2026-09-06T03:00:00Z"],
    "a starred day field: both must match": ["2025-01-06T00:00:00Z", "2025-01-07T00:00:00Z"],
    "a range with equal ends is one value": ["2026-01-04T04:06:00Z", "2026-01-05T04:05:00Z"],
    "a cron step starts again each hour": ["2026-01-01T01:03:00Z"],
    "the last day, in a leap year": ["2028-02-28T12:00:00Z"],
    "short months are passed over": ["2026-02-28T00:00:00Z"],
}


def write(site, rows, *others):
    site.write(
        *(job(row["what it shows"], cron=row["cron"], timezone=row["timezone"]) for row in rows), *others
    )


@pytest.mark.parametrize("after", sorted({row["after"] for row in GOOD.values()}))
def test_list_shows_the_next_due_times(site, after):
    rows = [row for row in GOOD.values() if row["after"] == after]
    write(site, rows)
    listed = site.cronlock("list", "--json", "--at", after, "--next", 5).json
    for row, shown in zip(rows, listed, strict=True):
        expected = row["next due times"].split()
        assert (shown["next_due"], shown["upcoming"][: len(expected)]) == (expected[0], expected), row


DUE = {name: row["next due times"].split() for name, row in GOOD.items()}
MOMENTS = sorted({moment for moments in [*DUE.values(), *NOT_DUE.values()] for moment in moments})


def assert_due(due, moment):
    spoken_for = {name for name, row in GOOD.items() if row["after"] < moment <= DUE[name][-1]}
    assert {name for name in NOT_DUE if moment in NOT_DUE[name]} <= spoken_for
    assert {name for name, _ in due} & spoken_for == {name for name in GOOD if moment in DUE[name]}, moment
    assert all(slot == moment for _, slot in due)


def test_a_tick_finds_a_job_due_at_its_times_and_at_none_between_them(site):
    write(site, GOOD.values())
    jobs = load(str(site.path)).jobs
    for moment in MOMENTS:
        dues = due_slots(jobs, instant(moment), instant(moment) + 60)
        assert_due([(due.job.name, iso(due.slot)) for due in dues], moment)


@pytest.mark.parametrize("moment", [moment for moment in MOMENTS if moment.startswith("2026-10-25")])
def test_run_agrees_on_the_night_when_the_clocks_go_back(site, moment):
    write(site, GOOD.values())
    result = site.cronlock("run", "--dry-run", "--json", "--at", iso(instant(moment) + 59))
    assert result.status == 0 and set(result.outcomes) <= {"due"}
    assert_due([(record["job"], record["slot"]) for record in result.records], moment)


@pytest.mark.parametrize("command", [["list"], ["run", "--dry-run"]], ids=["list", "run"])
def test_each_bad_expression_is_an_error_that_quotes_it(site, command):
    write(site, BAD, job("good"))
    result = site.cronlock(*command, "--json")
    assert (result.status, '"good"' in result.out) == (2, True)
    for row, line in zip(BAD, result.err.splitlines(), strict=True):
        assert f"job '{row['what it shows']}': cron '{row['cron']}': " in line
