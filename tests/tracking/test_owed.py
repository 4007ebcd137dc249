"""A slot that is owed is looked at again, and starts when it is free and no sooner."""

import pytest

from tests.servers import wait_until
from tests.site import HOLD, LOG, WAIT, job
from tests.tracking.support import ALL, DAY, HOURLY, at, soon, told


@pytest.mark.parametrize("server", ["a", "onlooker"])
def test_a_trial_of_next_month_gives_up_no_slot(site, cron, chat, server):
    site.write(job(**HOURLY, catch_up={"within": "3h", "slots": "all"}, hosts=["a"]))
    cron.tick(0)
    cron.tick(125, server, "--at", at(30 * DAY + 30))
    cron.tick_for_alerts(126)
    cron.tick(180)
    assert [slot for slot in cron.ran() if slot < DAY] == [0, 60, 120, 180]
    assert "missed" not in cron.history().values()
    assert (cron.owed(), cron.metrics()["missed_slots"], told(chat)) == ([], 0, [])


def test_each_slot_that_when_refused_is_asked_again_and_the_oldest_free_one_goes_first(site, cron, chat):
    def deliver(*slots):
        for slot in slots:
            (site.folder / f"in-{at(slot)}").touch()

    site.write(job(**HOURLY, **ALL, when='test -e "in-$CRONLOCK_SLOT"'))
    for minute in (0, 60):
        cron.tick(minute)
    deliver(60)
    cron.tick(61)
    assert cron.ran() == [60]
    for minute in (120, 180, 240):
        cron.tick(minute)
    deliver(240, 180)
    cron.tick(241)
    assert cron.ran() == [60, 180, 240]
    assert (cron.owed(), cron.metrics()["missed_slots"], told(chat)) == ([0, 120], 0, [])


def test_a_later_tick_does_not_start_a_slot_that_waits_for_its_turn(site, redis_cron, chat):
    cron = redis_cron
    site.write(job("dump", HOLD, **HOURLY), job("upload", **HOURLY, catch_up="6h"))
    cron.tick(59)
    runner = cron.start_tick(60)
    wait_until(lambda: '"dump"' in (site.stored("turns") or ""), "the tick to say that it is busy")
    # It has no claim, and the clock must not leap over the moment in which its start is written.
    wait_until(lambda: cron.history("dump"), "the run to be in history")
    cron.tick_for_alerts(61)
    cron.assert_accounts("upload", owed=[60])
    site.let_go()
    runner.finish()
    cron.tick(65)
    cron.assert_accounts("upload", succeeded=[60])
    assert told(chat) == []


def test_unlock_lets_the_next_slot_start_beside_a_stuck_one(site, redis_cron):
    cron = redis_cron
    site.write(job(command=f'{LOG}; [ "$CRONLOCK_SLOT" != {at(0)} ] || {WAIT}', **HOURLY, **ALL))
    stuck = cron.start_tick(0)
    site.wait_for_runs(1)
    cron.tick(60, "b")
    assert cron.owed() == [60]
    assert site.cronlock("unlock", "job", "--yes").status == 0
    cron.tick(61, "b")
    assert cron.ran() == [0, 60]
    site.let_go()
    stuck.finish()
    cron.assert_accounts(succeeded=[0, 60])


def test_under_work_another_server_reruns_a_slot_at_its_first_tick_after_the_lease(site, cron):
    # So b has seen the slot before anybody began it, and a is the one that begins it.
    when = '[ "$CRONLOCK_SERVER" = a ] || { touch asked; until [ -e runs ]; do sleep 0.1; done; }'
    site.write(job(command=HOLD, **HOURLY, rerun_if_died=True, when=when), lease="3s")
    other = site.start("work", "--json", server="b")
    wait_until((site.folder / "asked").exists, "b to look at the slot")
    first = site.start("work")
    wait_until(lambda: other.out, "b to lose the slot")
    first.kill()
    first.wait()
    cron.move_to(1)
    assert soon(lambda: cron.ran() == [0, 0])
    site.let_go()
    assert soon(lambda: cron.history() == {0: "succeeded"})
    assert (cron.owed(), cron.metrics()["missed_slots"]) == ([], 0)


@pytest.mark.parametrize(
    ("first_tick", "settings"), [(59, {"alerts": None}), (60, {})], ids=["without alerts", "its first slot"]
)
def test_a_slot_whose_jitter_crosses_the_minute_gets_the_pool_when_it_is_free(
    site, redis_cron, chat, first_tick, settings
):
    def tick(*minutes):
        for minute in minutes:
            for server in "ab":
                cron.tick(minute, server)

    # For this slot, the jitter of backup is just over two minutes, and that of orders 40 seconds more.
    cron, keys = redis_cron, {**HOURLY, "pool": "one", "jitter": "3m", "run_in_background": True}
    site.write(
        job("backup", HOLD, hosts="a", **keys), job("orders", hosts="b", **keys), pools={"one": 1}, **settings
    )
    tick(*range(first_tick, 62))
    cron.move_to(62.1)
    assert soon(lambda: cron.ran("backup"))
    cron.move_to(63)
    assert soon(lambda: cron.view("status")["pools"][0]["waiting"])
    tick(63, 64)
    site.let_go()
    site.wait_until_quiet()
    tick(65)
    site.wait_until_quiet()
    for name in ("backup", "orders"):
        cron.assert_accounts(name, succeeded=[60])
    tick(66, 67)
    assert told(chat) == []


def test_a_run_ends_although_its_job_waits_on_overlap_and_always_overruns(site, redis_cron):
    cron = redis_cron
    site.write(job(command=HOLD, without_overlapping=True, on_overlap="wait"))
    first = cron.start_tick(0)
    # Each copy ends only when the next slot is waiting, whoever then starts that one.
    for minute in range(1, 5):
        copy = site.wait_for_runs(minute)[-1]
        waiting = cron.start_tick(minute)
        assert soon(lambda minute=minute: minute in cron.owed())
        soon(lambda waiting=waiting: waiting.poll() is not None, seconds=5)
        site.let_go(copy)
        wait_until(lambda minute=minute: first.poll() is not None or len(site.runs()) > minute, "its end")
        if first.poll() is not None:
            break
    assert first.poll() == 0
    site.let_go()
    site.wait_until_quiet()
    cron.tick(minute + 1)
    assert cron.ran()[-1] == minute + 1
