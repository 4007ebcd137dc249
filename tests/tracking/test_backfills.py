"""Backfills and long backlogs run every slot, and cost the present slots nothing."""

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, LOG, WAIT, job
from tests.tracking.support import ALL, DAY, at, soon, told

HOLDS_A_BACKFILL = f'{LOG}; [ "$CRONLOCK_TRIGGER" != backfill ] || {WAIT}'


@pytest.mark.parametrize("on_overlap", ["skip", "wait"])
def test_a_present_slot_runs_between_those_of_a_backfill(site, redis_cron, chat, on_overlap):
    cron = redis_cron
    site.write(job(command=HOLDS_A_BACKFILL, **BOTH_LOCKS, on_overlap=on_overlap))
    cron.tick(0)
    backfill = site.start("backfill", "job", "--from", at(-3), "--to", at(-1), "--yes", server="laptop")
    copy = site.wait_for_runs(2)[1]
    present = cron.start_tick(1)
    wait_until(lambda: present.poll() is not None or present.out, "the tick to find the lease taken")
    site.let_go(copy)
    if not soon(lambda: len(cron.ran()) > 2, seconds=5):
        cron.start_tick(2)
    site.wait_for_runs(3)
    assert cron.ran()[:3] == [0, -3, 1]
    site.let_go()
    assert backfill.finish().status == 0
    site.wait_until_quiet()
    for minute in (2, 3):
        cron.tick(minute)
    cron.assert_accounts(succeeded=range(-3, 4))
    assert told(chat) == []


def test_a_date_without_a_time_ends_a_backfill_with_that_whole_day(site, cron):
    site.write(job(every="day", at=["0:00", "3:00", "23:59"], on_one_server=True))
    assert site.cronlock("backfill", "job", "--from", "2026-01-09", "--to", "2026-01-09", "--yes").status == 0
    assert [run.slot for run in site.runs()] == [
        f"2026-01-09T{time}:00Z" for time in ("00:00", "03:00", "23:59")
    ]


@pytest.mark.slow
def test_a_long_backlog_in_which_every_other_slot_fails_loses_no_slot(site, redis_cron):
    cron, last = redis_cron, 410
    even, odd = list(range(0, last + 1, 2)), list(range(1, last, 2))
    fails_when_odd = f'{LOG}; case "$CRONLOCK_SLOT" in *[13579]:00Z) test -e mended;; esac'
    site.write(job("extract", fails_when_odd, **ALL), job("load", needs="extract", **ALL))
    for minute in (0, last):
        # With --at, the backlog has the same end however long it takes.
        cron.tick(minute, "a", "--at", at(minute))

    def up_to_last(job):
        return [slot for slot in cron.ran(job) if slot <= last]

    assert up_to_last("extract") == list(range(last + 1))
    assert up_to_last("load") == even
    assert cron.owed("load")[:100] == odd[:100]

    (site.folder / "mended").touch()
    assert site.cronlock("backfill", "extract", "--from", at(0), "--to", at(last)).status == 0
    cron.tick(last + 10)
    assert sorted(up_to_last("extract")) == sorted(even + odd + odd)
    assert sorted(up_to_last("load")) == list(range(last + 1))


def test_a_backfill_of_over_a_thousand_slots_that_between_separates_begins_with_the_oldest(site, cron):
    oldest = -1013 * DAY
    # It stops at the failure, which spares the test a thousand runs.
    site.write(job(command=f"{LOG}; false", every="12 hours", between="11:00-13:00", on_one_server=True))
    assert site.cronlock("backfill", "job", "--from", at(oldest), "--to", at(-DAY), "--yes").status == 1
    assert cron.ran() == [oldest]


def test_a_present_slot_gets_a_place_in_the_pool_before_the_next_slot_of_a_backfill(site, redis_cron):
    cron, keys = redis_cron, {"pool": "one", "every": "hour"}
    site.write(job("old", HOLDS_A_BACKFILL, **keys, at=":30"), job("present", **keys), pools={"one": 1})
    cron.tick(59)
    backfill = site.start("backfill", "old", "--from", at(-90), "--yes", server="laptop")
    [copy] = site.wait_for_runs(1)
    cron.tick(60)
    site.let_go(copy)
    if not soon(lambda: len(site.runs()) > 1, seconds=5):
        cron.tick(61)
    site.let_go()
    assert soon(lambda: len(site.runs()) == 4, seconds=30), "the backfill waits for a slot that has run"
    assert backfill.finish().status == 0
    assert [run.job for run in site.runs()] == ["old", "present", "old", "old"]


def test_a_backfills_failure_is_told_at_once(site, cron, chat):
    site.write(job(command="false", every="month", on_one_server=True))
    cron.tick(0)
    assert site.cronlock("backfill", "job", "--from", "2026-03-01", "--yes", server="laptop").status == 1
    assert told(chat) == [("failed", "job")]
    cron.tick_for_alerts(1)
    assert told(chat) == [("failed", "job")]
