"""Items, needs over a period, deadlines, and jobs that flap."""

import shlex

import pytest

from tests.site import LOG, job
from tests.tracking.support import DAY, HOURLY, at, told

DAILY = {"every": "day", "at": "12:00", "on_one_server": True}


def summary(**need):
    return {"name": "summary", "command": LOG, "needs": [{"job": "bill", **need}]}


def test_failing_items_are_one_incident_and_one_command_repairs_them(site, cron, chat):
    command = f'case "$CRONLOCK_ITEM" in t[0-6]) test -e mended || exit 1;; esac; {LOG}'
    bill = job("bill", command, **DAILY, for_each=[f"t{n}" for n in range(12)], on_request=True, pool="db")
    site.write(bill, summary(), pools={"db": 3}, alerts=[{"webhook": chat.url, "jobs": ["bill"]}])
    cron.tick(0)
    [message] = chat.messages
    assert "bill: 5 succeeded, 7 failed" in message["text"] and len(message["jobs"]) == 7
    (site.folder / "mended").touch()
    assert site.cronlock(*shlex.split(message["text"].rpartition("Next: ")[2])[1:]).status == 0
    cron.tick(1)
    ran = [run.job for run in site.runs()]
    assert (len(ran), len(set(ran)), ran[-1]) == (13, 13, "summary")
    assert told(chat) == [("failed", "bill"), ("recovered", "bill")]


def test_with_outcome_any_a_summary_waits_for_neither_a_failed_nor_a_paused_item(site, cron):
    command = f'test "$CRONLOCK_ITEM" != bad && {LOG}'
    site.write(
        job("bill", command, **DAILY, for_each=["good", "bad", "held"], catch_up="1h"), summary(outcome="any")
    )
    site.cronlock("pause", "bill/held")
    cron.tick(0)
    assert [run.job for run in site.runs()] == ["bill/good", "summary"]


def test_servers_with_different_lists_run_each_item_and_the_summary_once(site, cron, chat):
    for minute, server, items in [
        (0, "a", "xy"),
        (0, "b", "yz"),
        (1, "a", "xy"),
        (1, "b", "yz"),
        (2, "b", "yzw"),
    ]:
        site.write(job("bill", **DAILY, for_each=list(items)), summary())
        cron.tick(minute, server)
    cron.tick_for_alerts(15, "b")
    assert sorted(run.job for run in site.runs()) == ["bill/x", "bill/y", "bill/z", "summary"]
    assert told(chat) == []


def test_a_job_that_needs_an_empty_list_is_blocked(site, cron, chat):
    (site.folder / "tenants.txt").write_text("# none yet\n")
    site.write(job("bill", **DAILY, for_each={"file": "tenants.txt"}), summary())
    cron.tick(0)
    assert (site.runs(), told(chat)) == ([], [("blocked", "summary")])


def test_with_slots_all_a_report_waits_for_every_slot_of_its_period(site, cron):
    command = f'[ "$CRONLOCK_SLOT" != {at(60)} -o -e mended ] && {LOG}'
    load = job("bill", command, **HOURLY, on_one_server=True, on_request=True)
    site.write(load, summary(slots="all") | {"cron": "0 12,15 * * *"})
    for minute in (1, 60, 120, 180):
        cron.tick(minute)
    assert (cron.ran("summary"), cron.view("why", "summary")["cause"]["slot"]) == ([], at(60))
    (site.folder / "mended").touch()
    cron.view("retry", "bill")
    cron.tick(181)
    assert (cron.ran("bill"), cron.ran("summary")) == ([120, 180, 60], [180])


@pytest.mark.parametrize(
    "keys", [{"when": "test -e mended", "catch_up": "6h"}, {"command": "test -e mended"}]
)
def test_a_slot_that_has_not_succeeded_in_time_is_late(site, cron, chat, keys):
    site.write(
        job(**DAILY, **keys, succeed_within="2h"),
        alerts=[{"webhook": chat.url, "on": ["late"], "repeat": "9d"}],
    )
    for minute in (-1, 0, 5, 119):
        cron.tick(minute)
    assert chat.events == []
    for minute in (120, 121):
        cron.tick(minute)
    assert chat.events == ["late"]
    (site.folder / "mended").touch()
    for minute in (122, DAY, DAY + 121):
        cron.tick(minute)
    assert chat.events == ["late", "recovered"]


def test_alert_after_waits_for_so_many_failures_in_a_row(site, cron, chat):
    site.write(job(command='grep -q "$CRONLOCK_SLOT" good', alert_after=2, on_one_server=True))
    (site.folder / "good").write_text(f"{at(1)} {at(3)} {at(6)}")
    for minute in range(5):
        cron.tick(minute)
    assert chat.events == []
    for minute in (5, 6):
        cron.tick(minute)
    assert chat.events == ["failed", "recovered"]


def test_a_dependant_that_runs_long_after_its_slot_is_a_catch_up(site, cron):
    keys = {"catch_up": {"within": "7d", "slots": "all"}}
    load = summary() | keys | {"command": 'echo "$CRONLOCK_TRIGGER" >> triggers'}
    site.write(job("bill", **DAILY, **keys), load)
    for minute in (0, 3 * DAY):
        cron.tick(minute)
    assert site.read("triggers").split() == ["schedule", "catch_up", "catch_up", "schedule"]
