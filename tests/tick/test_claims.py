import json

import pytest

from tests.servers import wait_until
from tests.servers.fixtures import kinds
from tests.site import BOTH_LOCKS, HOLD, LOG, job, minute


def test_with_a_file_store_each_server_locks_only_against_itself(site):
    site.write(job(command=HOLD, run_in_background=True, **BOTH_LOCKS), backend="local")
    outcomes = [site.tick(number, server=server).outcomes[0] for number in (0, 1) for server in "ab"]
    assert outcomes == ["started", "started", "skipped_running", "skipped_running"]


def test_a_skip_names_the_holder(redis_fleet):
    redis_fleet.write(job(on_one_server=True))
    redis_fleet.tick()
    assert redis_fleet.tick(server="b").records[0]["holder"] == "a"
    assert (
        redis_fleet.cronlock("run", "-v", "--at", minute(0), server="b").out
        == "job: skipped: a took this slot\n"
    )


def test_later_jobs_keep_the_ticks_slot_when_the_first_runs_past_the_minute(site):
    past_the_minute = "sleep 0.2"
    site.write(job("first", past_the_minute), job("second", on_one_server=True, cron="0 12 * * *"))
    site.cronlock("run", "--at", "2026-03-02T12:00:59.9Z")
    assert [(run.job, run.slot) for run in site.runs()] == [("second", minute(0))]


def test_servers_in_different_system_zones_share_a_slot(redis_fleet):
    redis_fleet.write(job(on_one_server=True, cron="0 12 * * *"))
    redis_fleet.cronlock("run", "--at", "2026-03-02T12:00", env={"TZ": "UTC"})
    redis_fleet.cronlock("run", "--at", "2026-03-02T21:00+09:00", server="b", env={"TZ": "Asia/Tokyo"})
    assert len(redis_fleet.runs()) == 1


@pytest.mark.parametrize("backend", kinds("memcached"), indirect=True)
def test_monthly_and_yearly_jobs_run_once_on_memcached(fleet):
    fleet.write(job("monthly", every="month"), job("yearly", every="year"), defaults={"on_one_server": True})
    for server in "ab":
        fleet.cronlock("run", "--at", "2027-01-01T00:00Z", server=server)
    assert [run.server for run in fleet.runs()] == ["a", "a"]


def test_a_claim_is_kept_until_an_hour_past_the_next_slot(site):
    site.write(job(on_one_server=True, every="day", at="12:00"))
    site.tick()
    [claim] = [
        r
        for path in site.root.glob("locks/*.cronlock")
        if ":claim:" in (r := json.loads(path.read_text()))["key"]
    ]
    assert claim["expires_at"] - json.loads(claim["value"])["started_at"] == pytest.approx(25 * 3600, abs=60)


def test_a_runner_that_comes_after_the_claim_would_have_expired_skips_loudly(site, moved_clock):
    site.write(job("first", HOLD), job("second", on_one_server=True), job("unlocked"))
    runner = site.start_tick(env=moved_clock.env)
    site.wait_for_runs(1)
    moved_clock.move(62 * 60)
    site.let_go()
    result = runner.finish()
    assert result.outcomes == ["succeeded", "skipped_late", "succeeded"]
    assert "second: skipped" in result.err


def test_namespaces_and_look_alike_names_never_share_a_lock(redis_fleet):
    names = [
        "Backup",
        "backup",
        "a:b",
        "a%3Ab",
        "a b",
        "é",
        "x" * 199 + "1",
        "x" * 199 + "2",
        "../up",
        "$(id)",
    ]
    redis_fleet.write(*(job(name, **BOTH_LOCKS) for name in names))
    assert set(redis_fleet.tick().outcomes) == {"succeeded"}
    other = redis_fleet.settings["namespace"] + ":claim"
    assert set(redis_fleet.tick(0, "--namespace", other).outcomes) == {"succeeded"}
    assert [run.job for run in redis_fleet.runs()] == names * 2


def test_editing_a_command_keeps_the_claim(site):
    site.write(job(on_one_server=True))
    site.tick()
    site.write(job(command=f"{LOG} # edited", on_one_server=True, cron="0 * * * *"))
    assert site.tick().outcomes == ["skipped_other_server"]


def test_force_ignores_time_claim_filters_and_pause_but_not_the_lease(site):
    keys = {"hosts": "other", "when": "false", "cron": "0 0 1 1 *", "run_in_background": True}
    site.write(job(command=HOLD, **keys, **BOTH_LOCKS))
    site.cronlock("pause")
    assert site.tick(0, "--force", "job").outcomes == ["started"]
    assert site.tick(0, "--force", "job").outcomes == ["skipped_running"]
    site.let_go()
    wait_until(lambda: not site.lease_holder(), "the release")
    assert site.tick(0, "--force", "--wait", "job").outcomes == ["succeeded"]
