"""The promises that must hold on each backend, with real runners."""

import signal
import time
from collections import Counter

import pytest

from tests.servers import PROXIED_KINDS, wait_until
from tests.servers.fixtures import kinds
from tests.site import BOTH_LOCKS, HOLD, LOG, WAIT, is_alive, job, minute

COMBINATIONS = {
    "none": {},
    "one": {"on_one_server": True},
    "lease": {"without_overlapping": True},
    "both": BOTH_LOCKS,
}


def who_ran(site):
    found = {name: [] for name in COMBINATIONS}
    for run in site.runs():
        found[run.job].append(f"{run.server}{run.slot[15]}")
    return {name: " ".join(sorted(runs, key=lambda run: run[::-1])) for name, runs in found.items()}


@pytest.mark.usually_on("file", "redis")
def test_the_four_combinations_with_a_short_job(fleet):
    fleet.write(*(job(name, **locks) for name, locks in COMBINATIONS.items()))
    for number, servers in enumerate(["ab", "ba"]):
        for server in servers:
            assert fleet.tick(number, server=server).status == 0
    assert who_ran(fleet) == {"none": "a0 b0 a1 b1", "one": "a0 b1", "lease": "a0 b0 a1 b1", "both": "a0 b1"}


@pytest.mark.usually_on("redis", "mysql", "sqlite")
def test_the_four_combinations_with_a_job_that_outlasts_its_interval(fleet):
    fleet.write(*(job(name, HOLD, run_in_background=True, **locks) for name, locks in COMBINATIONS.items()))
    for number, server in [(0, "a"), (0, "b"), (1, "b"), (1, "a")]:
        fleet.tick(number, server=server)
    fleet.wait_for_runs(8)
    fleet.let_go()
    fleet.wait_until_quiet()
    for server in "ba":
        fleet.tick(2, "--wait", "one", "both", server=server)
    assert who_ran(fleet) == {"none": "a0 b0 a1 b1", "one": "a0 b1 b2", "lease": "a0", "both": "a0 b2"}


def test_racing_runners_run_every_slot_exactly_once(fleet):
    ticks = 4 if fleet.server.kind in ("file", "redis", "memcached") else 1
    names = [f"job {number}" for number in range(25)]
    fleet.write(*(job(name, **BOTH_LOCKS) for name in names))
    for number in range(ticks):
        runners = [fleet.start_tick(number, server=server) for server in "abcdefgh"]
        assert [(runner.finish().status, runner.err) for runner in runners] == [(0, "")] * 8
    expected = Counter((name, minute(number)) for name in names for number in range(ticks))
    assert Counter((run.job, run.slot) for run in fleet.runs()) == expected


@pytest.mark.usually_on("file", "memcached", "postgresql")
def test_a_job_ends_with_its_killed_runner_and_runs_again_once_the_lease_is_out(fleet):
    fleet.write(job(command=f"sleep 1000 & echo $! > child; {HOLD}", without_overlapping=True), lease="3s")
    runner = fleet.start_tick(0)
    [first] = fleet.wait_for_runs(1)
    runner.kill()
    wait_until(lambda: not is_alive(first.pid) and not is_alive(int(fleet.read("child"))), "the job to end")
    fleet.write(job(without_overlapping=True), lease="3s")
    wait_until(lambda: fleet.tick(1, server="b").outcomes == ["succeeded"], "the lease to run out", 20)


@pytest.mark.usually_on("file", "redis", "memcached", "postgresql")
def test_a_job_that_runs_for_several_leases_gets_no_second_copy(fleet):
    fleet.write(job(command=HOLD, without_overlapping=True, run_in_background=True), lease="3s")
    fleet.tick(0)
    several_leases_on = time.monotonic() + 7
    while time.monotonic() < several_leases_on:
        [record] = fleet.tick(1, server="b").records
        assert (record["outcome"], record["holder"]) == ("skipped_running", "a")
        time.sleep(1)
    assert len(fleet.runs()) == 1


@pytest.mark.usually_on("redis", "dynamodb")
def test_a_copy_that_outlived_its_cap_leaves_its_successors_lease_alone(fleet):
    fleet.write(job(command=HOLD, without_overlapping="1s"))
    first = fleet.start_tick(0)
    [overrun] = fleet.wait_for_runs(1)
    fleet.write(job(command=HOLD, without_overlapping=True, run_in_background=True))
    wait_until(lambda: fleet.tick(1, server="b").outcomes == ["started"], "the cap to pass", 20)
    fleet.let_go(overrun)
    assert (first.finish().status, first.err) == (0, "")
    assert [(r["outcome"], r["holder"]) for r in fleet.tick(2, server="c").records] == [
        ("skipped_running", "b")
    ]


@pytest.mark.usually_on("file", "mysql")
@pytest.mark.real_start
def test_after_sigterm_the_lease_is_held_until_the_job_has_wound_down(fleet):
    (fleet.folder / "slow.sh").write_text(f"trap 'touch stopping; {WAIT}; exit' TERM\n{HOLD}\n")
    fleet.write(job(command="sh slow.sh; true", without_overlapping=True))
    runner = fleet.start_tick(0)
    fleet.wait_for_runs(1)
    runner.send_signal(signal.SIGTERM)
    wait_until((fleet.folder / "stopping").exists, "the signal to be passed on")
    assert fleet.tick(1, server="b").outcomes == ["skipped_running"]
    fleet.let_go()
    assert runner.finish().outcomes == ["failed"]
    assert fleet.tick(2, server="b").outcomes == ["succeeded"]


@pytest.mark.usually_on("redis", "memcached", "sqlite")
def test_a_lease_that_the_store_forgot_is_taken_again(fleet):
    fleet.write(job(command=HOLD, without_overlapping=True), lease="3s")
    runner = fleet.start_tick(0)
    fleet.wait_for_runs(1)
    fleet.server.flush()
    wait_until(fleet.lease_holder, "the lease to be back", 20)
    assert fleet.tick(1, server="b").outcomes == ["skipped_running"]
    fleet.let_go()
    assert (runner.finish().status, runner.err) == (0, "")


@pytest.mark.parametrize("backend", kinds(*PROXIED_KINDS), indirect=True)
def test_a_backend_that_never_answers_costs_one_wait_and_stops_only_locked_jobs(fleet, proxy_to):
    proxy = proxy_to(fleet.server)
    proxy.stall()
    locked = [job(f"locked {n}", run_in_background=n % 2 == 0, **BOTH_LOCKS) for n in range(200)]
    fleet.write(*locked, job("free", LOG), backend=proxy.url)
    result = fleet.tick()
    assert result.status == 3
    assert Counter(result.outcomes) == {"backend_error": 200, "succeeded": 1}
    assert [run.job for run in fleet.runs()] == ["free"]
    assert proxy.connections < 30


@pytest.mark.parametrize("backend", kinds(*PROXIED_KINDS), indirect=True)
def test_a_dropped_connection_is_made_again_and_the_lease_kept(fleet, proxy_to):
    proxy = proxy_to(fleet.server)
    fleet.write(job(command=HOLD, without_overlapping=True), lease="4s")
    runner = fleet.start_tick(0, "--backend", proxy.url)
    fleet.wait_for_runs(1)
    a_lease_on = time.monotonic() + 5
    while time.monotonic() < a_lease_on:
        proxy.cut()
        assert fleet.lease_holder() == "a"
        time.sleep(0.7)
    fleet.let_go()
    assert (runner.finish().status, runner.err) == (0, "")
    assert fleet.lease_holder() is None


@pytest.mark.parametrize("backend", kinds("redis", "memcached", "mysql", "dynamodb"), indirect=True)
@pytest.mark.parametrize("lock", [b":claim:", b":lease:"])
def test_a_holder_whose_reply_was_lost_recognises_its_own_token(fleet, proxy_to, lock):
    proxy = proxy_to(fleet.server)
    proxy.drop_next_reply(containing=lock)
    fleet.write(job(**BOTH_LOCKS), backend=proxy.url)
    assert fleet.tick().outcomes == ["succeeded"]
    assert proxy.dropped_replies == 1


@pytest.mark.usually_on("redis", "postgresql", "dynamodb")
def test_what_one_server_does_a_second_sees_and_a_third_steers(fleet):
    fleet.write(
        job("long", HOLD, run_in_background=True, **BOTH_LOCKS),
        job("bad", "echo no luck; exit 3"),
        lease="3s",
    )
    fleet.tick(0)
    [first] = fleet.wait_for_runs(1)

    def running():
        return [
            (r["job"], r["server"], r["pid"])
            for r in fleet.cronlock("status", "--json", server="b").json["running"]
        ]

    wait_until(lambda: running() == [("long", "a", first.pid)], "status to show the run")
    [failure] = fleet.cronlock("history", "--failed", "--json", server="b").json
    assert (failure["server"], failure["exit_code"], failure["output"]) == ("a", 3, "no luck\n")

    assert fleet.cronlock("pause", "bad", server="c").status == 0
    assert fleet.cronlock("unlock", "long", "--yes", server="c").status == 0
    assert sorted(fleet.tick(1, server="b").outcomes) == ["skipped_paused", "started"]
    second = fleet.wait_for_runs(2)[1]
    assert fleet.cronlock("stop", "long", "--wait", server="c").status == 0
    assert not is_alive(first.pid) and not is_alive(second.pid)


def test_test_lock_passes_and_a_second_server_sees_the_first(fleet):
    fleet.write()
    assert fleet.cronlock("test-lock").status == 0
    report = fleet.cronlock("test-lock", "--json", server="b").json
    assert (report["passed"], report["other_servers"]) == (True, ["a"])
    assert any("local" in warning for warning in report["warnings"]) == (
        fleet.server.kind in ("file", "sqlite")
    )
