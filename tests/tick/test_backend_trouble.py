import os
import shutil

import pytest

from tests.servers import wait_until
from tests.servers.fixtures import kinds
from tests.site import BOTH_LOCKS, HOLD, job, minute

PASSWORD = "s3cret-Pa55"
# With the right to read everything, because the checkout and the test's folder may be root's alone.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def test_a_wrong_password_is_an_error_that_does_not_show_it(site, own_server):
    server = own_server("redis-acl")
    url = f"redis://nobody:{PASSWORD}@127.0.0.1:{server.port}"
    site.write(job(**BOTH_LOCKS), backend=url)
    assert site.tick().outcomes == ["backend_error"]
    for command in ["run", "list", "status", "history", "test-lock", "pause", "metrics", "timeline"]:
        result = site.cronlock(command)
        assert result.status == 3
        assert "password" in result.err
        assert PASSWORD not in result.out + result.err


@pytest.mark.parametrize(
    ("order", "cause"), [("REPLICAOF 127.0.0.1 {port}", "read-only"), ("CONFIG SET maxmemory 1", "full")]
)
def test_a_store_that_takes_no_writes_is_never_mistaken_for_another_server(site, own_server, order, cause):
    server = own_server("redis")
    server.call(*order.format(port=server.reserve_port()).split())
    site.using(server).write(job("locked", **BOTH_LOCKS), job("free"))
    result = site.tick()
    assert (result.status, result.outcomes) == (3, ["backend_error", "succeeded"])
    assert cause in result.err


def test_a_malformed_url_is_status_2_and_unlocked_jobs_still_run(site):
    site.write(job("locked", **BOTH_LOCKS), job("free"), backend=f"redis://:{PASSWORD}/x@127.0.0.1:1")
    result = site.tick()
    assert (result.status, result.outcomes) == (2, ["backend_error", "succeeded"])
    assert PASSWORD not in result.out + result.err


def test_unlocked_jobs_run_quietly_when_the_store_is_down_and_list_still_lists(site, own_server):
    site.using(own_server("redis")).write(job())
    site.server.stop()
    listing = site.start("list", "--json")
    assert site.cronlock("run") == (0, "", "")
    assert len(site.runs()) == 1
    assert (listing.finish().status, listing.finish().json[0]["name"]) == (3, "job")


def test_later_jobs_run_once_the_store_is_back(redis_fleet, proxy_to):
    proxy = proxy_to(redis_fleet.server)
    proxy.stall()
    redis_fleet.write(
        job("lost", **BOTH_LOCKS), job("slow", HOLD), job("late", **BOTH_LOCKS), backend=proxy.url
    )
    runner = redis_fleet.start_tick()
    redis_fleet.wait_for_runs(1)
    proxy.resume()
    probes = f"*{redis_fleet.settings['namespace']}:probe:*"
    wait_until(lambda: redis_fleet.server.call("KEYS", probes), "the runner to find the store again")
    wait_until(lambda: not redis_fleet.server.call("KEYS", probes), "every probe to have been answered")
    redis_fleet.let_go()
    assert runner.finish().outcomes == ["backend_error", "succeeded", "succeeded"]


def test_history_that_cannot_be_written_does_not_touch_the_job(site, own_server):
    server = own_server("redis")
    allowed = ["~*:claim:*", "~*:lease:*", "~*:pauses", "~*:commands:*"]
    server.call("ACL", "SETUSER", "default", "resetkeys", *allowed)
    site.using(server).write(job(**BOTH_LOCKS))
    assert site.cronlock("run", "--at", minute(0)) == (0, "", "")
    assert len(site.runs()) == 1


def test_a_due_job_costs_few_round_trips_however_long_its_history(redis_fleet, proxy_to):
    proxy = proxy_to(redis_fleet.server)
    redis_fleet.write(job(command="true", **BOTH_LOCKS), backend=proxy.url)
    costs = []
    for number in range(8):
        before = proxy.round_trips
        redis_fleet.tick(number)
        costs.append(proxy.round_trips - before)
    # The first also makes the fleet's records. How many requests go together depends on the machine's load.
    assert costs[0] <= 18
    assert max(costs[1:]) <= 14


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_after_a_tick_by_root_the_usual_user_goes_on_or_is_told_whose_folder_is_in_the_way(site):
    site.write(job(command="true", **BOTH_LOCKS))
    site.tick(0)
    refused = site.tick(1, prefix=AS_NOBODY)
    assert (refused.status, refused.outcomes) == (3, ["backend_error"])
    assert f"{site.root / 'locks'}, which belongs to root" in refused.err

    os.chown(site.root / "locks", 65534, 65534)
    site.tick(2)
    assert site.tick(3, prefix=AS_NOBODY).outcomes == ["succeeded"]


@pytest.mark.parametrize("backend", kinds("redis", "memcached", "postgresql"), indirect=True)
@pytest.mark.real_start
def test_claims_that_come_after_sigterm_are_given_back(fleet, proxy_to):
    names = [f"job{number}" for number in range(20)]
    locked = [job(name, run_in_background=True, **BOTH_LOCKS) for name in names]
    # This one needs no claim, so the runner has something to report while the claims are unanswered.
    fleet.write(job("unlocked", HOLD, run_in_background=True), *locked, backend_timeout="60s")
    proxy = proxy_to(fleet.server)
    with proxy.holding_replies(containing=b"run_id"):
        runner = fleet.start_tick(0, "--wait", "--backend", proxy.url)
        fleet.wait_for_runs(1)
        wait_until(lambda: any(fleet.stored("claim", name, "20260302T120000Z") for name in names), "a claim")
        runner.terminate()
        wait_until(lambda: runner.out, "the runner to act on the signal")
    assert sorted(runner.finish().outcomes) == ["failed"] + ["skipped_late"] * 20
    fleet.let_go()
    fleet.tick(0, "--wait", server="b")
    assert sorted(run.job for run in fleet.runs() if run.job != "unlocked") == sorted(names)


def test_slots_for_which_the_file_descriptors_ran_out_are_left_to_others(redis_fleet):
    site = redis_fleet
    site.write(*(job(f"job {number}", HOLD, run_in_background=True, **BOTH_LOCKS) for number in range(40)))
    runner = site.start_tick(0, "--wait", prefix=["prlimit", "--nofile=30:30"])
    wait_until(lambda: runner.out.count("\n") + len(site.runs()) == 40, "every slot to be decided")
    assert "Too many open files" in runner.out
    site.tick(0, server="b")
    assert len({run.job for run in site.wait_for_runs(40)}) == 40


def test_a_lost_lease_gives_the_cause(site, own_server):
    site.using(own_server("redis")).write(job(command=HOLD, without_overlapping=True), lease="3s")
    runner = site.start_tick()
    site.wait_for_runs(1)
    site.server.call("ACL", "SETUSER", "default", "-eval")
    wait_until(lambda: "lost its lease" in runner.err, "the loss")
    assert "lacks a right" in runner.err


def test_two_files_with_one_namespace_and_job_name_say_so(site):
    site.write(job(command="true", on_one_server=True))
    shutil.copy(site.path, site.folder / "other.yaml")
    site.tick(0)
    site.tick(0, "-c", "other.yaml")
    assert "other.yaml and" in site.tick(1).err
    assert "take each other's locks" in site.cronlock("status").out
