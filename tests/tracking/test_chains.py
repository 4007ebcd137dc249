"""A slot that needs another job runs, or somebody hears why it cannot."""

import json
import shlex

import pytest

from tests.servers import wait_until
from tests.site import HOLD, job
from tests.tracking.support import DAY, HOURLY, soon, told

DAILY = {"every": "day", "at": "13:00", "on_one_server": True}


def test_a_team_hears_at_once_that_its_job_is_blocked_by_one_that_its_alert_does_not_cover(site, cron, chat):
    site.write(
        job("extract", "false", **DAILY),
        job("bill", every=None, needs="extract", tags=["billing"]),
        alerts=[{"webhook": chat.url, "tags": ["billing"], "repeat": "30d"}],
    )
    cron.tick(60)
    assert told(chat) == [("blocked", "bill")]
    assert "extract" in chat.messages[0]["text"]
    assert cron.verdict(60, "bill") == "skipped_needs"
    cron.tick(DAY + 60)
    cron.tick_for_alerts(2 * DAY + 60)
    assert (told(chat), cron.ran("bill")) == ([("blocked", "bill")], [])
    assert (cron.metrics("bill")["missed_slots"], cron.owed("bill")) == (2, [2 * DAY + 60])


def test_a_job_that_needs_a_slot_from_before_it_was_installed_is_blocked_and_the_alert_frees_it(
    site, cron, chat
):
    site.write(job("monthly", every="month", on_one_server=True), job("daily", **DAILY, needs="monthly"))
    for minute in (0, 60):
        cron.tick(minute)
    assert told(chat) == [("blocked", "daily")]
    assert (cron.ran("daily"), cron.verdict(60, "daily")) == ([], "skipped_needs")
    program, *arguments = shlex.split(chat.messages[0]["text"].rpartition("Next: ")[2])
    assert (program, site.cronlock(*arguments).status) == ("cronlock", 0)
    cron.tick(61)
    cron.assert_accounts("daily", succeeded=[60])


def test_each_slot_runs_although_its_server_always_ticks_just_before_the_one_that_it_needs(site, cron, chat):
    site.write(job("extract", hosts=["a"], on_one_server=True), job("load", hosts=["b"], needs="extract"))
    for minute in range(5):
        for server in "ba":
            cron.tick(minute, server)
    cron.assert_accounts("load", succeeded=[0, 1, 2, 3], owed=[4])
    assert told(chat) == []


@pytest.mark.parametrize("cause", ["failed", "died", "missed"])
def test_blocked_names_the_first_cause_and_goes_only_to_those_who_get_no_alert_for_it(
    site, cron, chat, cause
):
    extract = {
        "failed": {"command": "false"},
        "died": {"command": HOLD},
        "missed": {"hosts": ["down"], "catch_up": "2m"},
    }[cause]
    site.write(
        job("extract", **HOURLY, on_one_server=True, **extract),
        job("load", **HOURLY, needs="extract", catch_up="30m"),
        job("bill", **HOURLY, needs="load", catch_up="30m", tags=["billing"]),
        alerts=[{"webhook": chat.url, "tags": ["billing"]}, {"command": "cat >> everything"}],
        lease="30s",
    )
    cron.tick(59)
    runner = cron.start_tick(60)
    if cause == "died":
        wait_until(lambda: cron.history("extract"), "the run to be in history")
        runner.kill()
    runner.wait()
    cron.tick_for_alerts(65)
    assert told(chat) == [("blocked", "bill")]
    assert "extract" in chat.messages[0]["text"]
    assert cron.view("why", "bill")["cause"]["job"] == "extract"
    assert cron.verdict(60, "bill") == "skipped_needs"

    cron.tick_for_alerts(93)
    assert (cron.metrics("bill")["missed_slots"], cron.owed("bill")) == (1, [])
    everything = [json.loads(line) for line in site.read("everything").splitlines()]
    assert [(each["event"], each["job"]) for each in everything] == [(cause, "extract")]
    assert told(chat) == [("blocked", "bill")]


def test_a_slot_that_needs_one_that_was_held_back_on_purpose_is_neither_blocked_nor_missed(site, cron, chat):
    site.write(
        job("paused", **HOURLY, on_one_server=True),
        job("refused", **HOURLY, on_one_server=True, when="false"),
        *(job(f"after {name}", every=None, needs=name) for name in ("paused", "refused")),
    )
    site.cronlock("pause", "paused")
    for minute in (0, 1, 60):
        cron.tick(minute)
    cron.tick_for_alerts(62)
    assert (site.runs(), told(chat)) == ([], [])
    assert [figures["missed_slots"] for figures in cron.view("metrics")] == [0, 0, 0, 0]
    assert cron.verdict(0, "after paused") == "skipped_needs"


@pytest.mark.parametrize(
    ("minute", "fate"),
    [
        (61, "succeeded"),
        (63, "missed"),
    ],
)
def test_a_slot_that_came_free_at_the_end_of_its_window_has_two_more_minutes(site, redis_cron, minute, fate):
    cron = redis_cron
    site.write(
        job("extract", HOLD, cron="0 12 * * *", hosts=["a"], on_one_server=True),
        job("load", cron="0 12 * * *", hosts=["b"], needs="extract", catch_up="1h"),
    )
    runner = cron.start_tick(0)
    site.wait_for_runs(1)
    for waiting in (0, 59):
        cron.tick(waiting, "b")
    site.let_go()
    runner.finish()
    cron.tick(minute, "b")
    cron.assert_accounts("load", **{fate: [0]})


def test_under_work_a_slot_that_another_server_frees_starts_within_seconds(site, redis_cron):
    cron = redis_cron
    site.write(
        job("extract", HOLD, hosts=["a"], on_one_server=True), job("load", hosts=["b"], needs="extract")
    )
    cron.start_tick(0)
    site.wait_for_runs(1)
    worker = site.start("work", "--json", server="b")
    wait_until(lambda: "waiting" in worker.out, "the slot to wait")
    site.let_go()
    assert soon(lambda: cron.ran("load") == [0])
