"""Corners in which a slot could end untold, an alert be false, or a value outgrow its limit."""

from contextlib import closing
from datetime import datetime

import pytest

from cronlock.backend.client import Backend
from cronlock.records.history import write_history
from cronlock.records.run import Run
from tests.site import HOLD, LOG, WAIT, job
from tests.tracking.support import ALL, DAY, HOURLY, at, minutes_of, soon, told

DAILY = {"every": "day", "at": "12:00", "on_one_server": True}
ONCE_MENDED = f"test -e mended && {LOG}"


def ask(site, *words):
    result = site.cronlock(*words, server="laptop")
    assert result.status == 0, result.err
    return result


def test_a_run_that_fails_soon_after_an_error_in_its_job_was_repaired_is_told(site, cron, chat):
    site.write(job(command="exit 3", **DAILY))
    cron.tick(-3, "container-1")
    site.write(job(command="exit 3", **DAILY, timeout="soon"))
    cron.move_to(-2)
    site.cronlock("run", server="container-2")
    site.write(job(command="exit 3", **DAILY))
    for minute in (-1, 0, 1, 12, 13):
        cron.tick(minute, f"new-container-{minute}")
    assert cron.history() == {0: "failed"}
    assert [(each["event"], each["exit_code"]) for each in chat.messages][-1:] == [("failed", 3)]


def test_a_retry_that_is_given_again_before_the_next_tick_sends_no_false_missed(site, cron, chat):
    site.write(job(command=ONCE_MENDED, **DAILY, on_request=True))
    cron.tick(0)
    ask(site, "retry", "job", "--within", "1h")
    cron.tick(1)
    (site.folder / "mended").touch()
    ask(site, "retry", "job", "--within", "1h")
    for minute in (2, 3):
        cron.tick(minute)
    cron.tick(70)
    assert (cron.ran(), chat.events) == ([0], ["failed", "recovered"])


def test_a_retry_that_is_missed_names_the_job_and_the_slot_that_it_has_not_run(site, cron, chat):
    second = {"name": "second", "command": LOG, "needs": ["job"], "hosts": "gone"}
    site.write(job(command=ONCE_MENDED, **DAILY, on_request=True), second)
    cron.tick(-1)
    cron.tick(0)
    (site.folder / "mended").touch()
    cron.move_to(10 * DAY - 60)
    ask(site, "retry", "job", "--at", at(0), "--within", "10m")
    cron.tick(10 * DAY - 60)
    cron.tick(10 * DAY - 59)
    cron.tick(10 * DAY - 40)
    [missed] = [each for each in chat.messages if "the retry that" in each["text"]]
    assert (missed["event"], missed["job"], minutes_of(missed["slot"])) == ("missed", "second", 0)
    assert not any("given up" in each["text"] for each in chat.messages)


@pytest.mark.parametrize("keys", [{}, {"hosts": "b"}], ids=["paused", "hosts"])
def test_a_slot_that_one_server_leaves_to_the_others_is_open_until_it_is_missed(site, cron, keys):
    site.write(job(**HOURLY, on_one_server=True, **keys))
    cron.tick(-1)
    if not keys:
        ask(site, "pause", "--server", "a")
    cron.tick(0)
    assert cron.verdict(0) == "not_taken"
    cron.tick(3)
    assert cron.verdict(0) == "missed"


def test_slots_that_are_missed_after_a_trial_of_next_month_do_not_recover(site, cron, chat):
    site.write(job(**HOURLY, on_one_server=True, hosts="a"))
    cron.tick(0)
    cron.tick(0, "a", "--at", at(30 * DAY), "--force", "job")
    for minute in (63, 123, 183):
        cron.tick(minute, "b")
    assert chat.events == ["missed"]


def test_over_a_hundred_missed_slots_are_told_although_a_forced_run_came_first(site, cron, chat):
    site.write(job(on_one_server=True))
    cron.tick(0)
    cron.tick(180, "a", "--force", "job")
    cron.tick_for_alerts(181)
    assert cron.verdict(90) == "missed"
    assert "missed" in chat.events


def test_the_record_of_a_frequent_job_that_a_daily_one_blocks_stays_within_128_kib(site, cron):
    site.write(job("load", "exit 1", **DAILY), job("feed", needs=["load"], on_one_server=True))
    for minute in range(0, 1001, 100):
        cron.tick(minute)
    assert len(site.stored("slots", "feed")) <= 128 * 1024


def test_a_start_on_one_server_leaves_each_server_its_slot_exactly_once(site, redis_cron):
    cron, command = redis_cron, f'{LOG}; if [ "$CRONLOCK_TRIGGER" = start ]; then {WAIT}; fi'
    once_it_has_run = "timeout 5 sh -c \"until grep -q ' b ' runs; do sleep 0.1; done\"; sleep 1"
    site.write(
        job("above", once_it_has_run, **HOURLY, hosts="b"),
        job(command=command, **HOURLY, without_overlapping=True, overlap_scope="server", on_request=True),
    )
    cron.tick(58)
    ask(site, "start", "job", "--server", "a")
    extra = cron.start_tick(59)
    site.wait_for_runs(1)
    waiting = cron.start_tick(60, "a")
    assert soon(lambda: site.stored("lease", "job", "a", ""))
    cron.tick(60, "b")
    site.let_go()
    assert [runner.finish().status for runner in (extra, waiting)] == [0, 0]
    cron.tick_for_alerts(61)
    assert sorted(run.server for run in site.runs() if run.slot == at(60)) == ["a", "b"]


def test_alert_after_counts_the_failures_of_containers_together(site, cron, chat):
    site.write(job(command="exit 1", alert_after=2))
    for minute in range(5):
        cron.tick(minute, f"container-{minute}")
    assert told(chat) == [("failed", "job")]


def test_under_work_a_slot_that_is_marked_done_ends_the_incident_at_the_next_tick(site, cron, chat):
    site.write(job(command="exit 1", **DAILY, on_request=True))
    site.start("work")
    chat.wait_for(1)
    cron.move_to(5)
    assert not soon(lambda: chat.messages[1:], 4)
    ask(site, "mark-done", "job", "--at", at(0))
    cron.move_to(7)
    assert soon(lambda: chat.events == ["failed", "recovered"], 8)


def test_each_request_that_is_missed_is_told(site, cron, chat):
    site.write({"name": "refund", "command": LOG, "hosts": "gone", "params": {"ORDER": {}}})
    for minute in (0, 60):
        cron.move_to(minute)
        request = ask(site, "start", "refund", "-p", f"ORDER={minute}", "--within", "5m", "--json").json
        cron.tick(minute + 10)
        assert any(request["id"] in each["text"] for each in chat.messages), minute


def test_a_forced_run_in_the_minute_of_a_missed_slot_does_not_keep_retry_from_it(site, cron):
    site.write(job(**HOURLY, on_one_server=True, on_request=True))
    cron.tick(0)
    cron.tick(60, "a", "--force", "job")
    cron.tick(65)
    assert cron.metrics()["missed_slots"] == 1
    said = ask(site, "retry", "job", "--at", at(60))
    cron.tick(66)
    assert cron.metrics()["missed_slots"] == 0, said


def test_a_trial_of_tomorrow_does_not_start_a_request_before_its_time(site, cron):
    site.write({"name": "refund", "command": LOG, "on_request": True})
    ask(site, "start", "refund", "--at", at(125))
    cron.tick(0, "a", "--at", at(DAY))
    assert cron.ran("refund") == []


def test_marking_the_slot_of_many_items_as_done_keeps_the_calls_within_128_kib(redis_fleet, cron):
    items = [f"tenant-{number:04}-{'x' * 48}" for number in range(1500)]
    redis_fleet.write(job("bill", **DAILY, hosts="gone", for_each=items))
    for minute in (-1, 5):
        cron.tick(minute)
    ask(redis_fleet, "mark-done", "bill", "--at", at(0))
    assert len(redis_fleet.stored("calls")) <= 128 * 1024


def test_a_plain_slot_that_is_marked_done_while_it_waits_for_its_turn_does_not_run(site, redis_cron):
    site.write(job("above", HOLD, **DAILY), job(**DAILY))
    tick = redis_cron.start_tick(0)
    site.wait_for_runs(1)
    assert "marked 1 slot" in ask(site, "mark-done", "job", "--at", at(0)).out
    site.let_go()
    tick.finish()
    assert redis_cron.ran() == []


def test_a_slot_that_waited_for_its_need_and_was_then_refused_is_not_missed(site, cron, chat):
    site.write(
        job("first", **HOURLY, hosts="a", on_one_server=True), job(**HOURLY, needs="first", when="false")
    )
    for minute, server in [(0, "b"), (0, "a"), (60, "a"), (63, "a")]:
        cron.tick(minute, server)
    assert (cron.verdict(0), cron.metrics()["missed_slots"], chat.messages) == ("skipped_filter", 0, [])


def test_runs_that_only_history_knows_give_up_no_earlier_slot(site, cron):
    site.write(job(**HOURLY, **ALL))
    cron.tick(0)
    # More than the head of history holds.
    slots = [int(datetime.fromisoformat(at(60 * hour)).timestamp()) for hour in range(2, 30)]
    with closing(Backend(site.settings["backend"], site.settings["namespace"])) as backend:
        for slot in slots:
            write_history(backend, [Run("job", slot, "succeeded", started_at=slot, seconds=1, attempts=1)])
    cron.tick(29 * 60 + 5)
    assert cron.ran() == [0, 60]


@pytest.mark.parametrize(("later", "missed"), [("17:01:01", []), ("17:02:30", []), ("17:03:30", ["17:01"])])
def test_a_trial_of_a_past_minute_makes_no_slot_missed_from_before_the_job_existed(
    site, moved_clock, later, missed
):
    site.variables |= moved_clock.env
    site.write(job())
    moved_clock.set("2026-03-02T17:00:10Z")
    site.tick(0)
    moved_clock.set(f"2026-03-02T{later}Z")
    runs = site.cronlock("history", "--json", "--skips").json
    assert [run["slot"][11:16] for run in runs if run["outcome"] == "missed"] == missed
