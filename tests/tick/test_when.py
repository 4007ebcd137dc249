"""Filters, jitter, seconds and catch_up, each with several servers on one Redis."""

import time
from datetime import datetime

import pytest

from tests.site import BOTH_LOCKS, HOLD, LOG, job, minute


@pytest.fixture
def site(site, redis):
    return site.using(redis)


def at(site, moment, server="a"):
    return site.cronlock("run", "--json", "--at", moment, server=server)


def race(site, moment, servers="abc"):
    runners = [site.start("run", "--json", "--wait", "--at", moment, server=server) for server in servers]
    return [record for runner in runners for record in runner.finish().records]


def test_a_window_may_cross_midnight_and_is_in_the_jobs_zone(site):
    window = "22:00-06:00"
    site.write(job("in", between=window), job("out", unless_between=window), timezone="Asia/Tokyo")
    night = ["22:00", "23:30", "00:00", "05:59", "06:00"]
    for clock in [*night, "06:01", "12:00"]:
        expected = ["succeeded", "skipped_filter"] if clock in night else ["skipped_filter", "succeeded"]
        assert at(site, f"2026-03-02T{clock}").outcomes == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"hosts": ["db*", "WEB-?"]},
        {"environments": ["staging"]},
        {"when": '[ "$CRONLOCK_SERVER" = web-1 ]'},
        {"unless": '[ "$CRONLOCK_SERVER" = a ]'},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_server_that_is_filtered_out_leaves_the_slot_to_the_others(site, keys):
    site.write(job(**keys, **BOTH_LOCKS))
    filtered = site.tick(env={"CRONLOCK_ENV": "production"})
    assert (filtered.status, filtered.outcomes, filtered.err) == (0, ["skipped_filter"], "")
    assert site.tick(server="web-1", env={"CRONLOCK_ENV": "staging"}).outcomes == ["succeeded"]


@pytest.mark.parametrize("key", ["when", "unless"])
@pytest.mark.parametrize("command", ["sleep 1000", "no-such-program", "kill -9 $$"])
def test_a_condition_that_gives_no_answer_is_a_failure_to_start(site, key, command):
    site.write(job(**{key: command}, hook_timeout="1s"), job("next"))
    result = site.tick()
    assert (result.status, result.outcomes) == (1, ["failed", "succeeded"])
    assert f"job: failed: '{key}'" in result.err and '"outcome":"failed"' in site.stored("runs", "job")


def test_jitter_is_the_same_on_every_server_and_differs_between_jobs_and_slots(site):
    site.write(job("one"), job("two"), defaults={"jitter": "1h", "run_in_background": True})
    ticks = [(0, "a"), (0, "b"), (1, "a")]
    first, same, later = ([r["reason"] for r in site.tick(n, server=server).records] for n, server in ticks)
    assert first == same
    assert len({*first, *later}) == 4


def test_a_job_with_jitter_waits_for_its_delay_runs_once_and_holds_no_other_up(site):
    def other_has_run(name):
        return f"until grep -q {name} runs; do sleep 0.05; done; {LOG}"

    site.write(job("late", other_has_run("prompt"), jitter="4s"), job("prompt"), defaults=BOTH_LOCKS)
    began = time.time()
    [late] = [r for r in race(site, minute(0)) if (r["job"], r["outcome"]) == ("late", "succeeded")]
    assert [run.job for run in site.runs()] == ["prompt", "late"]
    # Its delay in this slot is 2.4 s, and the time of the start is cut to whole seconds.
    assert datetime.fromisoformat(late["started_at"]).timestamp() + 1 >= began + 2.4


def test_each_slot_under_a_minute_has_its_own_claim(site):
    site.write(job(every="2 seconds", on_one_server=True))
    records = race(site, "2026-03-02T12:00:54Z")
    ran = [run.slot[17:19] for run in site.runs()]
    assert len(ran) == len(set(ran)) and "58" in ran
    assert len(records) == 3 * 30
    assert {r["outcome"] for r in records if r["slot"] < "2026-03-02T12:00:48Z"} == {"skipped_late"}


@pytest.mark.parametrize("keys", [{}, {"on_one_server": True, "run_in_background": True}])
def test_servers_that_return_catch_up_the_missed_slot_once(site, keys):
    site.write(job(every="day", at="3:00", catch_up="6h", **keys))
    at(site, "2026-03-02T02:00Z")
    race(site, "2026-03-02T03:20Z")
    assert at(site, "2026-03-02T03:21Z", "d").outcomes == []
    assert [run.slot for run in site.runs()] == ["2026-03-02T03:00:00Z"]


def test_only_the_latest_missed_slot_is_caught_up(site):
    site.write(job(every="hour", catch_up="6h"))
    for moment in ["00:30", "05:20", "05:21"]:
        at(site, f"2026-03-02T{moment}Z")
    assert [run.slot for run in site.runs()] == ["2026-03-02T05:00:00Z"]


@pytest.mark.parametrize(
    "ticks", [["03:20"], ["02:00", "09:01"], ["02:00", "03:00", "03:20"]], ids=["new", "too old", "taken"]
)
def test_nothing_is_caught_up_for_a_new_job_an_old_slot_or_a_taken_one(site, ticks):
    site.write(job(every="day", at="3:00", catch_up="6h"))
    results = [at(site, f"2026-03-02T{moment}Z") for moment in ticks]
    assert (results[-1].status, results[-1].outcomes) == (0, [])


@pytest.mark.parametrize(
    ("other_times", "outcomes"), [([], ["succeeded"]), (["17:00"], [])], ids=["once a day", "twice a day"]
)
def test_a_time_that_moves_into_the_past_is_caught_up_only_if_its_day_would_have_no_run(
    site, other_times, outcomes
):
    site.write(job(every="day", at=["5:00", *other_times], catch_up="6h"))
    at(site, "2026-03-02T02:00Z")
    site.write(job(every="day", at=["3:00", *other_times], catch_up="6h"))
    assert at(site, "2026-03-02T03:20Z").outcomes == outcomes


def test_a_catch_up_waits_for_a_lease_to_go_instead_of_using_the_slot_up(site):
    site.write(job(command=HOLD, every="hour", catch_up="6h", run_in_background=True, **BOTH_LOCKS))
    assert at(site, "2026-03-02T02:00Z").outcomes == ["started"]
    assert at(site, "2026-03-02T03:20Z").outcomes == []
    site.let_go()
    site.wait_until_quiet()
    assert at(site, "2026-03-02T03:21Z").outcomes == ["started"]


def test_a_trial_in_the_future_does_not_switch_catching_up_off(site):
    site.write(job(every="day", at="3:00", catch_up="6h"))
    for moment in ["2099-01-01T02:00Z", "2026-03-02T02:00Z", "2026-03-02T03:20Z"]:
        at(site, moment)
    assert len(site.runs()) == 1


def test_a_background_job_with_jitter_reports_a_dead_backend_before_run_leaves(site):
    site.write(job(jitter="1h", run_in_background=True, **BOTH_LOCKS))
    result = site.tick(0, "--backend", f"redis://127.0.0.1:{site.server.reserve_port()}")
    assert (result.status, "backend redis://127.0.0.1" in result.err) == (3, True)
