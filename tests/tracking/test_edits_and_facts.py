"""An edit, or one server's old file, neither repeats a run nor loses one."""

import os
import shlex

import pytest

from tests.servers import wait_until
from tests.site import HOLD, LOG, job
from tests.tracking.support import ALL, DAY, HOURLY, at, told

ASKABLE = {"on_request": True, "on_one_server": True}


def daily(time, **keys):
    return job(every="day", at=time, **keys)


@pytest.mark.parametrize("timing", [{"every": "10 minutes"}, {"every": "day", "at": "22:00"}])
def test_a_retry_runs_the_slot_that_it_named_under_any_new_timing(site, cron, chat, timing):
    command = f"{LOG}; test -e mended"
    site.write(job(command=command, **HOURLY, **ASKABLE))
    cron.tick(0)
    (site.folder / "mended").touch()
    cron.move_to(3)
    cron.view("retry", "job", "--at", at(0))
    site.write(job(command=command, **timing, **ASKABLE))
    cron.tick_for_alerts(4)
    assert cron.ran() == [0, 0]
    assert told(chat) == [("failed", "job"), ("recovered", "job")]


@pytest.mark.parametrize("has_alerts", [True, False])
def test_a_time_that_was_no_slot_has_not_succeeded(site, cron, has_alerts):
    settings = {} if has_alerts else {"alerts": None}
    site.write(daily("12:00", on_one_server=True), **settings)
    cron.tick(0)
    cron.tick(DAY)
    site.write(daily("22:00", on_one_server=True), **settings)
    for _ in ("before a tick has seen the edit", "and after"):
        assert cron.verdict(600) in ("not_due", "unknown")
        assert cron.verdict(DAY) == "ran"
        cron.tick(DAY + 1)


@pytest.mark.parametrize("lacking", ["the job", "an item"])
def test_a_server_with_an_old_file_ends_nothing_for_one_that_misses_a_tick(site, cron, chat, lacking):
    stays = job("stays", every="day", on_one_server=True)

    def tick(minute, server):
        if server == "b":
            site.write(stays, job(**HOURLY, **ALL, for_each=["x", "y"]))
        elif lacking == "an item":
            site.write(stays, job(**HOURLY, **ALL, for_each=["x"]))
        else:
            site.write(stays)
        cron.tick(minute, server)

    tick(0, "b")
    for minute in (1, 30, 60, 61):
        tick(minute, "a")
    for minute in (61, 62, 63):
        tick(minute, "b")
    cron.assert_accounts("job/y", succeeded=[0, 60])
    assert told(chat) == []


def test_a_slot_from_a_short_gap_that_every_server_had_is_missed(site, cron, chat):
    stays, entry = job("stays", every="day", on_one_server=True), job(**HOURLY, **ALL)
    for jobs, minutes in [([stays, entry], [0]), ([stays], [58, 60]), ([stays, entry], [62, 63, 64])]:
        site.write(*jobs)
        for minute in minutes:
            cron.tick(minute)
    cron.assert_accounts(succeeded=[0], missed=[60])
    assert told(chat) == [("missed", "job")]


def test_a_slot_that_was_owed_to_a_removed_item_is_told(site, cron, chat):
    site.write(job(**HOURLY, **ALL, for_each=["x", "y"]))
    cron.tick(0)
    site.write(job(**HOURLY, **ALL, for_each=["x"]))
    cron.tick(65)
    cron.tick_for_alerts(76)
    assert (cron.ran("job/y"), cron.history("job/y")[60]) == ([0], "missed")
    assert told(chat)[0] == ("missed", "job")


@pytest.mark.slow
def test_each_of_600_jobs_that_leave_with_an_owed_slot_is_told(site, redis_cron, chat):
    cron = redis_cron
    names = [f"job{number}" for number in range(600)]
    stays = job("stays", **HOURLY, on_one_server=True)
    site.write(stays, *(job(name, **HOURLY, **ALL) for name in names))
    cron.tick(30, "first")
    site.write(stays)
    cron.tick(65, "second")
    cron.tick_for_alerts(76, "third")
    missed = [message for message in chat.messages if message["event"] == "missed"]
    assert {name for message in missed for name in message.get("jobs") or [message["job"]]} >= set(names)


def test_a_request_with_a_new_parameter_is_left_to_a_server_that_has_it(site, cron, chat):
    old = job(every=None, command=f'{LOG}; test "$REGION" = eu', **ASKABLE)
    new = old | {"params": {"REGION": {"default": "all"}}}
    site.write(new)
    cron.view("start", "job", "-p", "REGION=eu")
    site.write(old)
    cron.tick(1, "a")
    site.write(new)
    cron.tick_for_alerts(1, "b")
    assert [run.server for run in site.runs()] == ["b"]
    assert (list(cron.history().values()), told(chat)) == (["succeeded"], [])


@pytest.mark.parametrize("on_request", [True, False])
def test_a_day_that_has_had_its_run_gets_no_second_and_that_is_told_once(site, cron, chat, on_request):
    report = job("report", every="day", at="14:00", needs="job")
    site.write(daily("12:00", **ALL, on_request=on_request), report)
    cron.tick(0)
    site.write(daily("13:00", **ALL, on_request=on_request), report)
    cron.tick(30)
    cron.tick(60, "b")
    cron.tick_for_alerts(60)
    cron.tick(120)
    assert (cron.ran(), cron.ran("report"), told(chat)) == ([0], [120], [("missed", "job")])
    assert cron.verdict(60) == "skipped_filter"

    command = chat.messages[0]["text"].partition("Next: ")[2].splitlines()[0]
    assert site.cronlock(*shlex.split(command)[1:]).status == 0
    cron.tick(121)
    cron.tick(DAY + 60)
    assert (cron.ran(), told(chat)) == ([0, 60, DAY + 60], [("missed", "job")])


def test_a_day_whose_new_time_has_passed_runs_once_although_a_server_keeps_the_old_file(site, cron, chat):
    def tick(minute, server, time):
        site.write(daily(time, **ALL), {"name": "report", "command": LOG, "needs": "job"})
        cron.tick(minute, server)

    tick(-13 * 60, "a", "23:00")
    tick(0, "a", "03:00")
    assert (cron.ran(), told(chat)) == ([-13 * 60, -9 * 60], [])
    tick(11 * 60, "b", "23:00")
    assert cron.ran() == cron.ran("report") == [-13 * 60, -9 * 60]


def test_what_removed_items_and_old_paths_leave_behind_goes_with_the_history(site, redis_cron):
    site.write(job(**HOURLY, **ALL, for_each=["x", "y"]))
    old_path = site.path.rename(site.folder / "release-1.yaml")
    redis_cron.tick(0, "a", "-c", old_path)
    [old_file] = (site.state() / "seen").iterdir()
    os.utime(old_file, (0, 0))
    site.write(job(**HOURLY, **ALL, for_each=["x"]))
    redis_cron.tick(1)
    assert not old_file.exists()

    client = site.server.client()
    own_keys = client.keys(f"*:{site.settings['namespace']}:*")
    left_behind = [key for key in own_keys if "job%2Fy" in key or ":jobs:" in key]
    assert len(left_behind) >= 4
    assert max(map(client.ttl, left_behind)) < 401 * 86400


def test_a_server_that_dies_while_it_notes_a_removal_leaves_the_owed_slot_to_be_told(
    cron, chat, redis, proxy_to
):
    site, proxy = cron.site.using(redis), proxy_to(redis)
    kept = job("kept", cron="0 0 1 1 *")
    site.write(job(**HOURLY, **ALL), kept)
    cron.tick(-1, "pod-1")
    site.write(kept)
    with proxy.holding_replies(b'{"jobs":["kept"]'):
        runner = cron.start_tick(1, "pod-2", "--backend", proxy.url)
        wait_until(lambda: proxy.held_replies, "the new list of jobs")
        runner.kill()
    cron.tick(2, "pod-3")
    cron.tick(12, "pod-4")
    assert told(chat) == [("missed", "job"), ("recovered", "job")]


def test_a_removed_job_that_the_old_file_brings_back_for_a_moment_still_has_its_slot_told(
    site, redis_cron, chat
):
    cron, slow = redis_cron, job("slow", HOLD, cron="0 12 * * *", on_one_server=True)
    site.write(slow, job(**HOURLY, **ALL, when="false"))
    cron.tick(-61, "pod-1")
    old = cron.start_tick(0, "pod-2")
    site.wait_for_runs(1)
    site.write(slow)
    cron.tick(0, "pod-3")
    site.let_go()
    old.finish()
    for minute in (2, 13):
        cron.tick(minute, f"later-{minute}")
    assert told(chat)[0] == ("missed", "job")
