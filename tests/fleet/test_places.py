"""What holds a slot up, as a laptop sees it, and how `unlock` frees a place in a pool."""

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, job
from tests.tracking.support import Cron

HOURLY = {"every": "hour", "on_one_server": True}


@pytest.fixture
def cron(site, redis, moved_clock):
    return Cron(site.using(redis), moved_clock)


def reasons(cron):
    return [each["reason"] for each in cron.view("status")["owed"]]


def test_a_laptop_names_the_pool_of_a_server_for_which_a_slot_waits(site, cron):
    jobs = [job("first", HOLD, **HOURLY, pool="cpu"), job("second", **HOURLY, pool="cpu")]
    site.write(*jobs, pools={"cpu": {"size": 1, "scope": "server"}})
    cron.start_tick(0)
    site.wait_for_runs(1)
    wait_until(lambda: reasons(cron) == ["the pool cpu has no free place"], "the true reason", 15)


def test_a_laptop_names_the_copy_on_a_server_for_which_a_slot_waits(site, cron):
    site.write(job(command=HOLD, **BOTH_LOCKS, overlap_scope="server", on_overlap="wait"))
    cron.start_tick(0)
    site.wait_for_runs(1)
    cron.tick(1)
    assert reasons(cron) == ["a copy is still running on a"]


@pytest.mark.parametrize(
    ("scope", "has_lease"), [("fleet", True), ("server", False)], ids=["with a lease", "on one server"]
)
def test_unlock_frees_a_place_which_its_holder_does_not_take_again(site, cron, scope, has_lease):
    stuck = job(command=HOLD, on_one_server=True, without_overlapping=has_lease, pool="db")
    site.write(stuck, pools={"db": {"size": 1, "scope": scope}}, lease="3s")
    runner = cron.start_tick(0)
    site.wait_for_runs(1)
    assert len(cron.view("unlock", "job", "--yes")["unlocked"]) == 1
    wait_until(lambda: "it was unlocked" in runner.err, "the holder to hear of it", 15)
    assert site.server.call("KEYS", f"*{site.settings['namespace']}:place:*") == []
    cron.start_tick(1)
    site.wait_for_runs(2)


def test_actions_follow_a_job_that_is_renamed(site, cron):
    keys = {**HOURLY, "id": "kept", "on_request": True}
    site.write(job("old", **keys))
    cron.view("start", "old")
    assert site.cronlock("backfill", "old", "--from", "2026-03-02T12:00Z", "--yes").status == 0
    site.write(job("new", **keys))
    assert {each["action"] for each in cron.view("history", "new", "--actions")} == {"start", "backfill"}


def test_status_shows_a_name_of_exec_beside_a_job_with_items_of_that_name(site, cron):
    site.write(job("bill", "false", **HOURLY, for_each=["acme", "globex"]))
    cron.tick(0)
    site.cronlock("exec", "--name", "bill", "--without-overlapping", "--", "true")
    assert "2 failed" in site.cronlock("status").out
