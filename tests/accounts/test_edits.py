"""What is owed when the schedule changes, and when servers hold different files."""

import pytest

from tests.accounts.support import ALL, HOURLY, told
from tests.site import HOLD, job


@pytest.mark.xfail(strict=True, reason="the three hours run again")
def test_a_rename_that_is_rolled_back_in_new_containers_owes_nothing(site, cron, chat):
    for container, name, minutes in [
        ("first", "job", [0]),
        ("second", "renamed", [30, 60, 120, 180]),
        ("third", "job", [190, 191, 192, 193, 240]),
    ]:
        site.write(job(name, **HOURLY, **ALL))
        for minute in minutes:
            cron.tick(minute, container)
    assert cron.ran("renamed") == [60, 120, 180]
    cron.assert_accounts(succeeded=[0, 240])
    assert told(chat) == []


def leave_two_slots_owed(site, cron):
    site.write(job(**HOURLY, **ALL))
    cron.tick(0)
    cron.move_to(125)
    assert cron.owed() == [60, 120]


@pytest.mark.xfail(strict=True, reason="both slots are dropped")
def test_owed_slots_still_run_after_a_holiday_is_added(site, cron, chat):
    leave_two_slots_owed(site, cron)
    site.write(job(**HOURLY, **ALL, skip_dates=["2027-06-01"]))
    cron.tick_for_alerts(125)
    cron.assert_accounts(succeeded=[0, 60, 120])
    assert told(chat) == []


@pytest.mark.xfail(strict=True, reason="both slots are dropped without a word")
def test_owed_slots_that_the_new_timing_lacks_are_missed_ten_minutes_later(site, cron, chat):
    leave_two_slots_owed(site, cron)
    site.write(job(**HOURLY, **ALL, at=":30"))
    for minute in (125, 133):
        cron.tick(minute)
    assert told(chat) == []
    cron.tick_for_alerts(136)
    assert told(chat) == [("missed", "job")]
    cron.assert_accounts(succeeded=[0], missed=[60, 120])


@pytest.mark.xfail(strict=True, reason="load never runs")
def test_a_tick_with_last_weeks_file_does_not_break_a_chain_that_is_under_way(site, redis_cron, chat):
    def write(*holidays):
        extract = job("extract", HOLD, every="day", at="13:00", on_one_server=True, skip_dates=list(holidays))
        site.write(extract, job("load", every=None, needs="extract"))

    cron = redis_cron
    write("december 25", "december 26")
    cron.tick(59)
    runner = cron.start_tick(60)
    site.wait_for_runs(1)
    write("december 25")
    cron.tick(61, "b")
    write("december 25", "december 26")
    cron.tick(62)
    site.let_go()
    runner.finish()
    cron.tick_for_alerts(63)
    cron.assert_accounts("load", succeeded=[60])
    assert (cron.ran("extract"), told(chat)) == ([60], [])
