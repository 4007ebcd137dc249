"""A slot stays owed until it has run."""

import json
import os
import shutil
import signal

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, WAIT, is_alive, job, minute

ALL = {"catch_up": {"within": "1d", "slots": "all"}}
HOURLY = {"cron": "0 * * * *"}


def slots(site):
    return [run.slot for run in site.runs()]


def history(site, *arguments):
    return [(run["slot"], run["outcome"]) for run in site.cronlock("history", "--json", *arguments).json]


def begun(site):
    return json.loads(site.stored("slots", "job") or "{}").get("details", {}).get("runs", [])


@pytest.mark.usually_on("file", "redis", "mysql", "dynamodb")
def test_every_owed_slot_runs_once_and_in_order_whoever_races_for_it(fleet):
    fleet.write(job(**ALL))
    fleet.tick(0)
    runners = [fleet.start_tick(8, server=server) for server in "abc"]
    assert [runner.finish().status for runner in runners] == [0, 0, 0]
    fleet.tick(8)
    assert slots(fleet) == [minute(number) for number in range(9)]


def test_one_tick_works_through_the_window_and_what_fell_out_of_it_is_missed(site):
    site.write(
        job(command=f'{LOG}; echo "$CRONLOCK_TRIGGER" >> triggers', catch_up={"within": "2m", "slots": "all"})
    )
    site.tick(0)
    result = site.tick(5)
    assert result.outcomes == ["missed", "missed", "succeeded", "succeeded", "succeeded"]
    assert site.read("triggers").split() == ["schedule", "catch_up", "catch_up", "schedule"]
    assert f"job: the slot of {minute(1)} was missed" in result.err
    assert sorted(history(site, "--failed")) == [(minute(1), "missed"), (minute(2), "missed")]
    assert site.cronlock("why", "job", "--json", "--at", minute(1)).json["verdict"] == "missed"


@pytest.mark.parametrize(
    "between",
    [
        job(cron="0 * * * *", **ALL),
        job(enabled=False, **ALL),
        job("renamed", "true", **ALL),
        job(every="year"),
    ],
    ids=["timing", "disabled", "renamed", "no catch_up"],
)
def test_a_change_that_is_taken_back_owes_no_old_slots(site, between):
    for number, entry in [(0, job(**ALL)), (1, between), (30, job(**ALL))]:
        site.write(entry)
        site.tick(number)
    assert slots(site) == [minute(0), minute(30)]


def test_a_wider_window_owes_only_what_the_narrow_one_did(site):
    site.write(job(catch_up={"within": "1m", "slots": "all"}))
    site.tick(0)
    site.write(job(**ALL))
    site.tick(30)
    assert slots(site) == [minute(0), minute(29), minute(30)]


def test_a_slot_that_ran_while_catch_up_was_taken_out_is_not_repeated(site):
    for number, keys in [(0, {"catch_up": "6h"}), (60, {}), (61, {"catch_up": "6h"})]:
        site.write(job(**HOURLY, **keys))
        site.tick(number)
    assert slots(site) == [minute(0), minute(60)]


@pytest.mark.parametrize("loss", ["forgets", "goes back"])
def test_a_store_that_loses_its_records_repeats_no_earlier_slot(site, loss):
    store, snapshot = site.root / "locks", site.root / "snapshot"
    site.write(job(**ALL))
    site.tick(0)
    shutil.copytree(store, snapshot)
    site.tick(3)
    shutil.rmtree(store)
    if loss == "goes back":
        snapshot.rename(store)
    site.tick(4)
    assert slots(site) == [minute(number) for number in range(5)]


def test_a_slot_that_succeeded_is_settled_after_its_claim_has_gone_and_by_a_forced_run(redis_fleet):
    site = redis_fleet
    site.write(job("plain", on_one_server=True), job(**HOURLY, catch_up="6h"))
    site.tick(0)
    site.server.call("DEL", *site.server.call("KEYS", f"*{site.settings['namespace']}:claim:*"))
    assert "already succeeded" in site.tick(0, "plain").records[0]["reason"]
    site.tick(60, "--force", "job")
    assert site.tick(61, "job").outcomes == []
    assert len(site.runs()) == 3


@pytest.mark.real_start
def test_a_server_that_claimed_a_slot_and_froze_neither_loses_nor_doubles_it(redis_fleet, proxy_to):
    site = redis_fleet
    site.write(job(**HOURLY, catch_up="6h", on_one_server=True), lease="3s")
    site.tick(0)
    proxy = proxy_to(site.server)
    with proxy.holding_replies(containing=b"run_id"):
        frozen = site.start_tick(60, "--backend", proxy.url)
        wait_until(lambda: site.stored("claim", "job", "20260302T130000Z"), "the claim")
        frozen.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, frozen.pid, os.WSTOPPED)
    assert not begun(site)
    wait_until(lambda: site.tick(61, server="b").outcomes == ["succeeded"], "the claim to run out")
    frozen.send_signal(signal.SIGCONT)
    assert frozen.finish().outcomes == ["skipped_other_server"]
    assert [(run.slot, run.server) for run in site.runs()] == [(minute(0), "a"), (minute(60), "b")]


@pytest.mark.usually_on("redis", "memcached", "postgresql")
def test_a_slot_whose_server_was_killed_runs_again_elsewhere_within_its_limit(fleet):
    fleet.write(job(command=HOLD, **HOURLY, rerun_if_died=1, run_in_background=True), lease="3s")
    first = fleet.start_tick(0, "--wait")
    [old] = fleet.wait_for_runs(1)
    assert fleet.tick(1, server="b").outcomes == []
    first.kill()
    wait_until(lambda: not is_alive(old.pid), "the job to end with its runner")
    wait_until(lambda: not fleet.stored("alive", begun(fleet)[0]["run_id"]), "the heartbeat to end")
    second = fleet.start_tick(1, "--wait", server="b")
    fleet.wait_for_runs(2)
    second.terminate()
    assert [(run["outcome"], run["trigger"]) for run in second.finish().records] == [("died", "rerun")]
    assert fleet.tick(2, server="c").outcomes == []
    assert [(run.slot, run.server) for run in fleet.runs()] == [(minute(0), "a"), (minute(0), "b")]


def test_a_job_that_fails_or_is_stopped_did_not_die(site):
    keys = {**HOURLY, "rerun_if_died": True}
    site.write(job("fails", "exit 3", **keys), job(command=HOLD, **keys), lease="3s")
    runner = site.start_tick(0)
    wait_until(lambda: '"running"' in (site.stored("runs", "job") or ""), "the run")
    site.cronlock("stop", "job")
    assert (runner.finish().outcomes, site.tick(1).outcomes) == (["failed", "failed"], [])


def test_a_runner_that_is_cut_off_ends_such_a_job_before_its_lease_expires(redis_fleet, proxy_to):
    site, proxy = redis_fleet, proxy_to(redis_fleet.server)
    site.write(job(command=f"trap '' TERM; {HOLD}", **HOURLY, **BOTH_LOCKS, rerun_if_died=True), lease="6s")
    runner = site.start_tick(0, "--backend", proxy.url)
    [run] = site.wait_for_runs(1)
    proxy.stall()
    wait_until(lambda: not site.lease_holder(), "the lease to expire")
    assert not is_alive(run.pid)
    assert runner.finish().outcomes == ["died"]
    assert "could not be renewed" in runner.err


def test_a_result_that_the_backend_did_not_take_is_delivered_and_the_outage_is_no_death(site, own_server):
    site.using(own_server("redis")).write(
        job(command=HOLD, **HOURLY, rerun_if_died=True), backend_timeout="1s"
    )
    runner = site.start_tick(0)
    site.wait_for_runs(1)
    run_id = begun(site)[0]["run_id"]
    site.server.stop()
    site.let_go()
    assert (runner.finish().outcomes, site.tick(1, server="b").status) == (["succeeded"], 3)
    site.server.start()
    site.server.call("DEL", f"cronlock:1:{site.settings['namespace']}:alive:{run_id}")
    assert [site.tick(2, server=server).outcomes for server in "ba"] == [[], []]
    assert (history(site), begun(site)) == ([(minute(0), "succeeded")], [])
    assert not list(site.state().glob("undelivered/*"))


def test_on_overlap_wait_runs_the_slot_late_and_replace_ends_the_copy(site):
    keys = {**HOURLY, "without_overlapping": True, "run_in_background": True}
    site.write(
        job("wait", HOLD, on_overlap="wait", **keys),
        job("replace", HOLD, on_overlap="replace", **keys),
        lease="3s",
    )
    site.tick(0)
    old = {run.job: run for run in site.wait_for_runs(2)}
    assert site.tick(60, server="b").records[0]["reason"] == "a copy is still running on a"
    assert site.wait_for_runs(3)[2][:3] == ("replace", minute(60), "b")
    assert (is_alive(old["replace"].pid), is_alive(old["wait"].pid)) == (False, True)
    site.let_go()
    site.wait_until_quiet()
    assert [(run["job"], run["slot"]) for run in site.tick(61, server="c").records] == [("wait", minute(60))]


@pytest.mark.real_start
def test_on_shutdown_finish_lets_the_job_end_until_a_second_sigterm(site):
    keys = {"command": HOLD, "run_in_background": True}
    site.write(
        job("stops", **keys),
        job("ends", **keys, on_shutdown="finish"),
        job("hangs", **keys, on_shutdown="finish"),
    )
    runner = site.start_tick(0, "--wait")
    runs = {run.job: run for run in site.wait_for_runs(3)}
    runner.terminate()
    wait_until(lambda: runner.out, "the first job to be stopped")
    site.let_go(runs["ends"])
    wait_until(lambda: runner.out.count("\n") == 2, "the second to end")
    runner.terminate()
    assert [(run["job"], run["outcome"]) for run in runner.finish().records] == [
        ("stops", "failed"),
        ("ends", "succeeded"),
        ("hangs", "failed"),
    ]


def test_a_slot_that_when_refuses_stays_owed_holds_no_other_up_and_is_not_missed(site):
    when = f'[ -e yes ] || [ "$CRONLOCK_SLOT" != {minute(1)} ]'
    site.write(job(when=when, **ALL), job("never", when="false", catch_up={"within": "1m", "slots": "all"}))
    for number in (0, 1, 2):
        site.tick(number)
    (site.folder / "yes").touch()
    assert "missed" not in site.tick(3).outcomes
    assert slots(site) == [minute(number) for number in (0, 2, 1, 3)]


def test_status_why_and_metrics_show_what_is_owed(site, moved_clock):
    site.write(job(**HOURLY, **ALL))
    site.tick(0)
    moved_clock.set(minute(125))
    site.cronlock("pause", "--reason", "deploy")
    owed = site.cronlock("status", "--json", env=moved_clock.env).json["owed"]
    assert [(each["slot"], each["until"][:10]) for each in owed] == [
        (minute(n), "2026-03-03") for n in (60, 120)
    ]
    assert "deploy" in owed[0]["reason"]
    assert "stays owed until" in site.cronlock("why", "job", env=moved_clock.env).out
    [figures] = site.cronlock("metrics", "--json", env=moved_clock.env).json
    assert (figures["waiting_slots"], figures["missed_slots"]) == (2, 0)


def test_once_its_slots_are_settled_a_tick_is_idle_until_the_next_one(redis_fleet, proxy_to, moved_clock):
    site, proxy = redis_fleet, proxy_to(redis_fleet.server)
    site.write(job(cron="30 * * * *", catch_up="6h"), backend=proxy.url)
    connections = []
    for number in (0, 29, 45):
        moved_clock.set(minute(number))
        site.cronlock("run", env=moved_clock.env)
        connections.append(proxy.connections)
    assert connections[0] == connections[1] and slots(site) == [minute(30)]


def test_a_paused_server_leaves_its_slots_to_others_and_wait_returns_when_it_is_drained(site):
    site.write(
        job(command=f"{LOG}; [ $CRONLOCK_SERVER = b ] || {WAIT}", on_one_server=True, even_when_paused=True)
    )
    site.start_tick(0)
    site.wait_for_runs(1)
    pause = site.start("pause", "--server", "a", "--wait", server="b")
    wait_until(lambda: site.stored("servers", "pauses"), "the pause")
    assert [site.tick(1, server=server).outcomes for server in "ab"] == [["skipped_paused"], ["succeeded"]]
    assert (pause.poll(), site.stored("pauses")) == (None, None)
    site.let_go()
    assert "Nothing that it covers is running" in pause.finish().out
    site.cronlock("resume", "--server", "a")
    assert site.tick(2).outcomes == ["succeeded"]
