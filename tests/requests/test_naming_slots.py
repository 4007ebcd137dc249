"""A slot that is still to come, a date alone, and a range that reaches back before the job's record."""

import pytest

from tests.requests.test_retry import DAILY, after
from tests.site import job
from tests.tracking.support import ALL, DAY, HOURLY, at, told

KINDS = {"plain": {"on_one_server": True}, "on every server": {}, "can be owed": ALL}


@pytest.mark.parametrize("keys", KINDS.values(), ids=KINDS)
def test_a_coming_slot_that_is_marked_done_does_not_run(site, cron, chat, keys):
    site.write(job(**HOURLY, **keys))
    cron.tick(0)
    assert cron.view("mark-done", "job", "--at", at(60)) == [{"job": "job", "slot": at(60)}]
    for minute in (60, 64, 120):
        cron.tick(minute)
    assert (cron.ran(), cron.verdict(60), told(chat)) == ([0, 120], "marked_done", [])


def test_marking_a_coming_slot_ends_no_incident_and_its_dependants_wait_for_their_time(site, cron, chat):
    site.write(job("load", "false", **HOURLY, on_one_server=True), after("report", "load"))
    cron.tick(0)
    assert "give --to" in site.cronlock("mark-done", "load", "--from", at(60)).err
    assert len(cron.view("mark-done", "load", "--from", at(60), "--to", at(120))) == 2
    cron.tick(1)
    assert (cron.ran("report"), told(chat)) == ([], [("failed", "load")])
    cron.tick(60)
    assert cron.ran("report") == [60]


def test_a_date_alone_names_the_slot_of_that_day(site, cron):
    keys = {"every": "day", "at": "08:00", "timezone": "Asia/Tokyo", "on_one_server": True}
    site.write(job(command="echo printed; false", **keys, on_request=True, store_output=True))
    slot = "2026-03-01T23:00:00Z"
    on_that_day = ["job", "--at", "2026-03-02"]
    assert [run["slot"] for run in site.cronlock("run", "--force", "--json", *on_that_day).records] == [slot]
    assert cron.view("why", *on_that_day)["slot"] == slot
    assert "printed" in site.cronlock("logs", *on_that_day).out
    assert [run["slot"] for run in cron.view("retry", *on_that_day, "--dry-run")] == [slot]
    assert cron.view("mark-done", *on_that_day) == [{"job": "job", "slot": slot}]


@pytest.mark.parametrize("command", ["retry", "mark-done", "why", "logs", "run --force"])
def test_a_day_with_several_slots_is_refused_with_a_list_of_them(site, command):
    site.write(job(cron="0 3,15 * * *", on_one_server=True, on_request=True), timezone="UTC")
    result = site.cronlock(*command.split(), "job", "--at", "2026-03-02")
    assert (result.status, "2026-03-02: 03:00 UTC and 15:00 UTC" in result.err) == (2, True)


@pytest.mark.parametrize("command", ["retry", "backfill"])
@pytest.mark.parametrize(("flags", "answer"), [(["--yes"], ""), ([], "y\n")], ids=["--yes", "asked"])
def test_a_range_from_before_the_record_runs_only_after_a_yes(site, cron, command, flags, answer):
    site.write(job(**DAILY, on_request=True))
    cron.tick(0)
    words = [command, "job", "--from", at(-2 * DAY)]
    refused = site.cronlock(*words)
    cron.tick(1)
    assert (refused.status, "--yes" in refused.err, cron.ran()) == (2, True, [0])
    assert site.cronlock(*words, *flags, input=answer).status == 0
    cron.tick(2)
    assert cron.ran() == [0, -2 * DAY, -DAY]
