"""`start` asks the fleet for one extra run."""

import json
import shutil
import signal
from contextlib import closing

import pytest

from cronlock.stores import Write, open_store
from tests.servers import wait_until
from tests.site import HOLD, LOG, job
from tests.tracking.support import HOURLY, at, told

REFUND = {"name": "refund", "command": f'{LOG}; printf "%s|%s\\n" "$ORDER" "$REASON" >> given'}
REFUND |= {"params": {"ORDER": {"pattern": "[0-9]+"}, "REASON": {"default": "unknown"}}}
ON_REQUEST = {"name": "job", "command": LOG, "on_request": True}


def start(site, *arguments):
    result = site.cronlock("start", *arguments, "--json", server="laptop", env={"CRONLOCK_USER": "ops"})
    assert result.status == 0, result.err
    return result.json


def state_of(site, request):
    return json.loads(site.stored("request", request["id"])).get("state", "waiting")


def test_each_request_runs_once_whoever_races_for_it(fleet):
    fleet.write(REFUND)
    requests = [start(fleet, "refund", "-p", f"ORDER={number}") for number in range(3)]
    assert fleet.runs() == []
    servers = "abcdefgh" if fleet.server.kind == "redis" else "ab"
    assert {runner.finish() for runner in [fleet.start("run", server=each) for each in servers]} == {
        (0, "", "")
    }
    assert sorted(fleet.read("given").split()) == ["0|unknown", "1|unknown", "2|unknown"]
    runs = {run["request"]: run for run in fleet.cronlock("history", "--json").json}
    run = runs[requests[1]["id"]]
    assert (run["trigger"], run["by"], run["params"]["ORDER"], len(runs)) == ("start", "ops@laptop", "1", 3)


def test_a_request_for_later_waits_for_its_time_and_idle_ticks_find_it(site, cron):
    site.write(REFUND)
    cron.tick(0)
    assert start(site, "refund", "-p", "ORDER=123", "--at", at(125))["at"] == at(125)
    for minute in (1, 124):
        cron.tick(minute)
    assert site.runs() == []
    for minute in (125, 126):
        cron.tick(minute)
    assert cron.ran("refund") == [125]


def test_a_parameter_is_text_and_is_checked_against_the_schedule_of_the_server_that_runs_it(site):
    site.write(REFUND)
    for wrong in (["-p", "ORDER=12x"], ["-p", "ORDER=1", "-p", "PATH=/tmp"], [], ["-p", "ORDER"]):
        assert site.cronlock("start", "refund", *wrong).status == 2
    text = "$(touch hacked); `touch hacked` ${HOME} 'x"
    start(site, "refund", "-p", "ORDER=1", "-p", f"REASON={text}")
    forged = start(site, "refund", "-p", "ORDER=2")
    key, old = (
        f"cronlock:1:{site.settings['namespace']}:request:{forged['id']}",
        site.stored("request", forged["id"]),
    )
    with closing(open_store(site.settings["backend"])) as store:
        store.write([[Write(key, old, old.replace('"ORDER":"2"', '"ORDER":"2; rm"'), 600)]])
    assert site.cronlock("run").status == 1
    assert (site.read("given"), site.read("hacked"), state_of(site, forged)) == (f"1|{text}\n", "", "failed")


def test_without_on_request_it_names_the_key_and_the_way_to_run_it_here(site):
    site.write(job())
    for command, way in [("start", "--force"), ("retry", "backfill")]:
        result = site.cronlock(command, "job")
        assert (result.status, "on_request" in result.err, way in result.err) == (2, True, True)


def test_a_key_makes_the_command_safe_to_repeat_even_if_it_was_cut_short(site):
    site.write(REFUND)
    arguments = ["refund", "-p", "ORDER=1", "--key", "refund 1"]
    first = start(site, *arguments)
    with closing(open_store(site.settings["backend"])) as store:  # As if it had died after its first write.
        for kind in ("requests", "calls"):
            store.write([[Write(f"cronlock:1:{site.settings['namespace']}:{kind}", site.stored(kind), None)]])
    assert start(site, *arguments)["id"] == first["id"]
    site.cronlock("run")
    assert start(site, *arguments)["state"] == "succeeded"
    site.cronlock("run")
    assert len(site.runs()) == 1
    assert site.cronlock("start", "refund", "-p", "ORDER=2", "--key", "refund 1").status == 2


def test_it_waits_for_a_pause_and_its_server_and_is_missed_with_an_alert(site, cron, chat):
    site.write(ON_REQUEST)
    site.cronlock("pause", "--reason", "deploy")
    assert "deploy" in site.cronlock("start", "job", "--server", "b").err
    nowhere = start(site, "job", "--server", "gone", "--within", "10m")
    cron.tick(1, "b")
    site.cronlock("resume")
    cron.tick(2, "a")
    assert site.runs() == []
    cron.tick(3, "b")
    assert ([run.server for run in site.runs()], told(chat)) == (["b"], [])
    for minute in (11, 12):
        cron.tick(minute, "a")
    assert told(chat) == [("missed", "job")]
    assert [run["request"] for run in cron.view("history", "--failed")] == [nowhere["id"]]


@pytest.mark.parametrize("reruns", [0, 1])
def test_a_request_whose_runner_dies_is_told_of_and_runs_again_only_if_it_may(redis_fleet, chat, reruns):
    site = redis_fleet
    site.write(ON_REQUEST | {"command": HOLD, "rerun_if_died": reruns}, lease="3s")
    request = start(site, "job")
    runner = site.start("run")
    site.wait_for_runs(1)
    run_id = json.loads(site.stored("request", request["id"]))["run_id"]
    runner.kill()
    wait_until(lambda: not site.stored("alive", run_id), "the heartbeat to end")
    site.let_go()
    for server in "bc":
        site.cronlock("run", server=server)
    assert (len(site.runs()), state_of(site, request)) == (1 + reruns, "succeeded" if reruns else "died")
    assert chat.events == ["died", *["recovered"] * reruns]


def test_each_of_two_requests_that_die_together_is_told_with_its_parameters(site, cron, chat):
    site.write(ON_REQUEST | {"command": HOLD, "params": {"ORDER": {}}})
    cron.move_to(0)
    for order in "12":
        start(site, "job", "-p", f"ORDER={order}")
    runner = cron.start_tick(0)
    site.wait_for_runs(2)
    wait_until(lambda: (site.stored("slots", "job") or "").count('"start"') == 2, "both to be in the record")
    runner.kill()
    cron.tick(2, "b")
    assert chat.events == ["died", "died"]
    assert all(any(f"ORDER={order}" in each["text"] for each in chat.messages) for order in "12")


@pytest.mark.parametrize("step", [b'"running"', b"alive"])
def test_a_server_that_froze_while_it_took_a_request_does_not_double_it(redis_fleet, proxy_to, step):
    site, proxy = redis_fleet, proxy_to(redis_fleet.server)
    site.write(ON_REQUEST | {"rerun_if_died": 1}, lease="3s")
    start(site, "job")
    with proxy.holding_replies(containing=step):
        frozen = site.start("run", "--backend", proxy.url)
        prefix = f"*{site.settings['namespace']}:alive:*"
        wait_until(lambda: site.server.call("KEYS", prefix), "its heartbeat")
        frozen.send_signal(signal.SIGSTOP)
    wait_until(lambda: site.cronlock("run", server="b") and site.runs(), "another server to run it")
    frozen.send_signal(signal.SIGCONT)
    frozen.finish()
    assert [run.server for run in site.runs()] == ["b"]


def test_a_scheduled_slot_waits_for_a_request_that_has_the_lease_and_then_goes_first(site, redis_cron):
    cron, command = (
        redis_cron,
        f'{LOG}; [ "$CRONLOCK_TRIGGER" != start ] || until [ -e go ]; do sleep 0.1; done',
    )
    site.write(job(command=command, **HOURLY, on_request=True, on_one_server=True, without_overlapping=True))
    cron.tick(58)
    for _ in range(2):
        start(site, "job")
    runner = cron.start_tick(59)
    site.wait_for_runs(1)
    assert cron.tick(60, "b").outcomes == ["waiting"]
    site.let_go()
    runner.finish()
    assert cron.ran() == [58, 60, 58]


def test_under_work_it_starts_within_seconds_beside_others_and_wait_shows_its_output(redis_fleet):
    site = redis_fleet
    site.write(ON_REQUEST | {"command": f"echo hello; {HOLD}; exit 3", "store_output": "always"})
    site.start("work")
    waiting = [site.start("start", "job", "--wait", server="laptop") for _ in range(2)]
    site.wait_for_runs(2)
    site.let_go()
    for result in (each.finish() for each in waiting):
        assert (result.status, "| hello" in result.out, "exit status 3" in result.out) == (1, True, True)


def test_a_background_job_is_started_by_the_supervisor_and_run_does_not_stay(site):
    site.write(ON_REQUEST | {"command": HOLD, "run_in_background": True})
    start(site, "job")
    assert site.cronlock("run", "--json").outcomes == ["started"]
    assert len(site.wait_for_runs(1)) == 1


def test_an_idle_tick_stays_quiet_if_the_backend_is_away(site, own_server):
    site.using(own_server("redis")).write(ON_REQUEST, backend_timeout="1s")
    site.cronlock("run")
    site.server.stop()
    assert site.cronlock("run") == (0, "", "")


def test_a_request_that_was_due_is_missed_after_the_backend_has_gone_back(site, chat):
    store, copy = site.root / "locks", site.root / "copy"
    site.write(ON_REQUEST)
    site.cronlock("run")
    request = start(site, "job")
    shutil.copytree(store, copy)
    site.cronlock("run")
    shutil.rmtree(store)
    copy.rename(store)
    site.cronlock("run")
    assert (len(site.runs()), state_of(site, request), chat.events) == (1, "missed", ["missed"])
