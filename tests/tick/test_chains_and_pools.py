import json
from contextlib import closing

import pytest

from cronlock.stores import Write, open_store
from tests.servers import wait_until
from tests.site import CRONLOCK, HOLD, LOG, job, minute

NOON = {"cron": "0 12 * * *"}


def after(name, *needs, command=LOG, **keys):
    return {"name": name, "command": command, "needs": list(needs), **keys}


def ran(site):
    return [run.job for run in site.runs()]


def test_a_chain_crosses_servers_and_a_job_with_two_needs_starts_once(fleet):
    fleet.write(
        after("report", "left", "right", hosts="c"),
        after("join", "left", "right", run_in_background=True),
        job("left", HOLD, **NOON, on_one_server=True, hosts="a"),
        job("right", HOLD, **NOON, on_one_server=True, hosts="b"),
    )
    runners = [fleet.start_tick(0, server=server) for server in "ab"]
    fleet.wait_for_runs(2)
    assert sorted(fleet.tick(0, server="c").outcomes) == ["skipped_filter"] * 2 + ["waiting"] * 2
    fleet.let_go()
    assert [runner.finish().status for runner in runners] == [0, 0]
    fleet.wait_until_quiet()
    assert ran(fleet)[2:] == ["join"]
    fleet.tick(1, server="c")
    assert [run[:3] for run in fleet.runs()[3:]] == [("report", minute(0), "c")]


def test_one_tick_runs_a_whole_chain_through_foreground_and_background(site):
    steps = [after(f"step {n}", f"step {n - 1}", run_in_background=n % 3 == 0) for n in range(6, 0, -1)]
    site.write(*steps, job("step 0", **NOON, on_one_server=True))
    site.tick(0)
    site.wait_until_quiet()
    assert ran(site) == [f"step {number}" for number in range(7)]


@pytest.mark.parametrize(
    "repair", [["backfill", "load", "--from", minute(0)], ["run", "--force", "--with-dependants", "load"]]
)
def test_why_names_the_first_cause_and_one_command_repairs_the_night(site, moved_clock, repair):
    site.write(
        job("extract", **NOON, on_one_server=True),
        after("load", "extract", command=f"test -e mended && {LOG}"),
        after("clean", "load"),
        after("report", "clean", cron="0 13 * * *"),
    )
    assert sorted(site.tick(0).outcomes) == ["failed", "skipped_needs", "succeeded"]
    assert site.tick(60).outcomes == ["skipped_needs"]
    moved_clock.set(minute(90))
    why = site.cronlock("why", "report", "--json", env=moved_clock.env).json
    assert (why["verdict"], why["cause"]["job"], "failed" in why["explanation"]) == (
        "skipped_needs",
        "load",
        True,
    )
    (site.folder / "mended").touch()
    assert site.cronlock(*repair, env=moved_clock.env).status == 0
    assert site.tick(91).outcomes == []
    assert [run[:2] for run in site.runs()[1:]] == [
        ("load", minute(0)),
        ("clean", minute(0)),
        ("report", minute(60)),
    ]


def test_force_ignores_needs_and_starts_no_dependant(site):
    site.write(job("first", **NOON, on_one_server=True), after("second", "first"), after("third", "second"))
    assert (site.cronlock("run", "--force", "second").status, ran(site)) == (0, ["second"])


def test_a_pool_is_never_overfull_and_one_tick_of_each_server_empties_its_queue(fleet):
    command = f"echo + >> inside; {LOG}; sleep 0.02; echo - >> inside"
    jobs = [job(f"job {n}", command, **NOON, pool="db", run_in_background=n % 2 == 0) for n in range(12)]
    fleet.write(*jobs, pools={"db": 2})
    servers = "abcdefgh" if fleet.server.kind == "redis" else "ab"
    runners = [fleet.start_tick(0, server=server) for server in servers]
    assert {(runner.finish().status, runner.err) for runner in runners} == {(0, "")}
    fleet.wait_until_quiet()
    marks = fleet.read("inside").split()
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks))) <= 2
    assert sorted(ran(fleet)) == sorted(each["name"] for each in jobs)


def test_the_longest_wait_goes_first_and_a_dead_holders_place_comes_free(site):
    keys = {"pool": "db", "hosts": "b"}
    site.write(
        job("young", cron="2 12 * * *", **keys),
        job("old", cron="1 12 * * *", **keys),
        job("holder", HOLD, **NOON, pool="db"),
        pools={"db": 1},
        lease="3s",
    )
    holder = site.start_tick(0)
    site.wait_for_runs(1)
    assert [site.tick(number, server="b").outcomes for number in (1, 2)] == [["waiting"], ["waiting"] * 2]
    [pool] = site.cronlock("status", "--json").json["pools"]
    assert [each["job"] for each in pool["holders"] + pool["waiting"]] == ["holder", "old", "young"]
    holder.kill()
    wait_until(lambda: not site.stored("place", "db", "0"), "the place to come free")
    site.tick(3, server="b")
    assert ran(site) == ["holder", "old", "young"]


def test_a_claim_that_is_given_back_does_not_cost_a_job_its_turn(site):
    site.write(job("holder", HOLD, **NOON, pool="db"), job("waiter", **NOON, pool="db"), pools={"db": 1})
    holder = site.start_tick(0, "holder")
    site.wait_for_runs(1)
    assert site.tick(0, "waiter", server="b").outcomes == ["waiting"]
    # Server c has claimed the slot, and is about to find that the pool is full.
    key = f"cronlock:1:{site.settings['namespace']}:claim:waiter:20260302T120000Z"
    claim = json.dumps({"v": 1, "server": "c", "record": json.loads(site.stored("slots", "waiter"))["id"]})
    with closing(open_store(site.settings["backend"])) as store:
        store.write([[Write(key, None, claim, 600)]])
        assert site.tick(0, "waiter", server="b").outcomes == ["skipped_other_server"]
        store.write([[Write(key, claim, None)]])
    site.let_go()
    holder.finish()
    assert ran(site) == ["holder", "waiter"]


def test_a_server_whose_own_pool_is_full_leaves_the_slot_to_others(site):
    pools = {"cpu": {"size": 1, "scope": "server"}}
    site.write(
        job("first", HOLD),
        job("second", HOLD),
        pools=pools,
        defaults={"pool": "cpu", "run_in_background": True},
    )
    assert [sorted(site.tick(0, server=server).outcomes) for server in "ab"] == [
        ["started", "waiting"],
        ["skipped_other_server", "started"],
    ]


def test_exec_waits_for_a_pool_or_skips_with_a_status_and_a_job_around_it_says_so(site):
    inner = ["exec", "--name", "inner", "--pool", "db"]
    outer = job("outer", f"{CRONLOCK} {' '.join(inner)} -- true", cron="1 12 * * *")
    site.write(job("holder", HOLD, **NOON, pool="db"), outer, pools={"db": 1})
    site.start_tick(0)
    site.wait_for_runs(1)
    assert site.cronlock(*inner, "--skip-status", 75, "--", "true").status == 75
    assert "`exec` skipped inner" in site.tick(1).records[0]["reason"]
    waiting = site.start(*inner, "--wait", "1m", "--", "sh", "-c", "exit 7")
    wait_until(lambda: json.loads(site.stored("queue", "db") or "{}").get("waiting"), "exec to wait")
    site.let_go()
    assert waiting.finish().status == 7


def test_commands_take_several_names_globs_and_tags(site):
    site.write(job("load-a"), job("load-b"), job("mail", tags="daily"), job("other"))
    assert [pause["job"] for pause in site.cronlock("pause", "load-*", "--json").json] == ["load-a", "load-b"]
    assert site.tick(0, "load-a", "--tag", "daily").outcomes == ["skipped_paused", "succeeded"]
    site.tick(0, "other", server="b")
    found = site.cronlock("history", "mail", "other", "--server", "b", "--since", "1h", "--json").json
    assert [run["job"] for run in found] == ["other"]
