"""What is owed when the schedule changes, and when servers hold different files."""

from tests.site import HOLD, job
from tests.tracking.support import ALL, DAY, HOURLY, told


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


def test_owed_slots_still_run_after_a_holiday_is_added(site, cron, chat):
    leave_two_slots_owed(site, cron)
    site.write(job(**HOURLY, **ALL, skip_dates=["2027-06-01"]))
    cron.tick_for_alerts(125)
    cron.assert_accounts(succeeded=[0, 60, 120])
    assert told(chat) == []


def test_owed_slots_that_the_new_timing_lacks_are_missed_ten_minutes_later(site, cron, chat):
    leave_two_slots_owed(site, cron)
    site.write(job(**HOURLY, **ALL, at=":30"))
    for minute in (125, 133):
        cron.tick(minute)
    assert told(chat) == []
    cron.tick_for_alerts(136)
    assert told(chat) == [("missed", "job")]
    cron.assert_accounts(succeeded=[0], missed=[60, 120])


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


def test_an_edit_keeps_the_slots_that_both_timings_have_and_makes_no_other_owed(site, cron, chat):
    leave_two_slots_owed(site, cron)
    site.write(job(every="30 minutes", **ALL))
    cron.tick(125)
    cron.tick_for_alerts(150)
    cron.assert_accounts(succeeded=[0, 60, 120, 150])
    assert told(chat) == []


def test_a_holiday_that_is_taken_away_afterwards_owes_nothing(site, cron, chat):
    site.write(job(every="day", at="12:00", **ALL, skip_dates=["2026-03-03"]))
    cron.tick(0)
    site.write(job(every="day", at="12:00", **ALL))
    cron.tick_for_alerts(DAY + 60)
    cron.assert_accounts(succeeded=[0])
    assert told(chat) == []


def test_a_slot_stays_owed_for_as_long_as_one_servers_file_offers_it(site, cron, chat):
    def tick(minute, server, **timing):
        site.write(job(**HOURLY, **ALL, **timing, when="test -e ready"))
        cron.tick(minute, server)

    for minute in (0, 4, 8, 12, 16, 20):
        tick(minute, "a")
        tick(minute, "b", at=":45")
    (site.folder / "ready").touch()
    tick(21, "b", at=":45")
    assert cron.ran() == []
    for minute in (21, 22, 23, 24):
        tick(minute, "a")
    cron.assert_accounts(succeeded=[0])
    assert told(chat) == []


def test_a_slot_that_the_new_timing_lacks_is_not_missed_while_it_runs(site, redis_cron, chat):
    cron = redis_cron
    site.write(job(command=HOLD, **HOURLY, **ALL))
    runner = cron.start_tick(0)
    site.wait_for_runs(1)
    site.write(job(command=HOLD, **HOURLY, **ALL, at=":45"))
    cron.tick(1, "b")
    cron.tick_for_alerts(12, "b")
    assert (cron.history(), cron.metrics()["missed_slots"]) == ({0: "running"}, 0)
    site.let_go()
    runner.finish()
    cron.tick(16, "b")
    assert (cron.history(), cron.ran(), told(chat)) == ({0: "succeeded"}, [0], [])


def test_a_job_that_returns_in_a_new_container_has_no_missed_slots_and_a_plain_catch_up_runs_its_latest(
    site, cron, chat
):
    stays, jobs = (
        job("stays", **HOURLY),
        [job("plain", **HOURLY, on_one_server=True), job(**HOURLY, catch_up="6h")],
    )
    site.write(stays, *jobs)
    cron.tick_for_alerts(0, "first")
    site.write(stays)
    for minute in (30, 60, 120):
        cron.tick(minute, "second")
    site.write(stays, *jobs)
    cron.tick_for_alerts(130, "third")
    assert (cron.ran("plain"), cron.ran(), told(chat)) == ([0], [0, 120], [])
    assert [figures["missed_slots"] for figures in cron.view("metrics")] == [0, 0, 0]


def test_no_gap_counts_while_another_servers_file_has_the_job(site, cron, chat):
    stays, entry = job("stays", **HOURLY, on_one_server=True), job(**HOURLY, **ALL, hosts=["c"])
    # Only c may run the job, and it is away. b has the job, and the file of a has lost it.
    site.write(stays, entry)
    for server in "ca":
        cron.tick(0, server)
    for minute in (59, 60, 61, 119, 120, 121):
        site.write(stays)
        cron.tick(minute, "a")
        site.write(stays, entry)
        cron.tick(minute, "b")
    cron.tick(122, "c")
    cron.assert_accounts(succeeded=[0, 60, 120])
    assert told(chat) == []


def test_another_schedule_file_in_the_namespace_does_not_take_a_job_for_removed(site, cron, chat):
    site.write(job("other", **HOURLY, **ALL))
    other = site.path.rename(site.folder / "other.yaml")
    site.write(job(**HOURLY, **ALL))
    cron.tick(0)
    for minute in (0, 60, 120):
        cron.tick(minute, "a", "-c", other)
    cron.tick_for_alerts(125)
    cron.assert_accounts(succeeded=[0, 60, 120])
    assert told(chat) == []


def test_slots_outside_dates_are_neither_run_nor_missed_and_a_later_end_owes_none_of_the_past(
    site, cron, chat
):
    site.write(job(every="day", at="12:00", **ALL, dates="2026-03-03..2026-03-04"))
    for day in (0, 3, 4):
        cron.tick(day * DAY + 1)
    site.write(job(every="day", at="12:00", **ALL, dates="2026-03-01.."))
    cron.tick(4 * DAY + 2)
    cron.tick_for_alerts(5 * DAY)
    cron.assert_accounts(succeeded=[DAY, 2 * DAY, 5 * DAY])
    assert told(chat) == []
