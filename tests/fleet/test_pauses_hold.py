"""A pause outlasts an outage, a backend that forgets, and a rename. One that was resumed stays over."""

import json
import shutil

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, LOG, job, minute

PAUSED = ["skipped_paused"]
RAN = ["succeeded"]


@pytest.fixture
def server(site, own_server):
    """A Redis that returns from a restart with its last SAVE."""
    redis = own_server("redis", settings=["appendonly no"])
    site.using(redis).settings["backend_timeout"] = "1s"
    site.write(job())
    return redis


def restart(server):
    server.stop()
    server.start()


def from_laptop(site, *command):
    assert site.cronlock(*command, server="laptop").status == 0


def paused_in_backend(site):
    return [each["job"] for each in site.cronlock("status", "--json", server="laptop").json["paused"]]


@pytest.mark.parametrize("target", [["job"], [], ["--server", "a"]], ids=["job", "fleet", "server"])
def test_a_pause_that_a_tick_has_seen_holds_while_the_backend_is_down(site, server, target):
    from_laptop(site, "pause", *target)
    site.tick(0)
    server.stop()
    assert (site.tick(1).outcomes, site.runs()) == (PAUSED, [])


def test_a_resume_that_a_tick_has_seen_holds_while_the_backend_is_down(site, server):
    from_laptop(site, "pause", "job")
    site.tick(0)
    from_laptop(site, "resume", "job")
    site.tick(1)
    server.stop()
    assert site.tick(2).outcomes == RAN


@pytest.mark.parametrize("has_snapshot", [True, False], ids=["gone back", "forgotten"])
def test_a_lost_pause_is_put_back_for_all_servers_beside_a_newer_one(site, server, has_snapshot):
    from_laptop(site, "pause", "job")
    from_laptop(site, "resume", "job")
    if has_snapshot:
        server.call("SAVE")
    from_laptop(site, "pause", "job", "--reason", "legal hold")
    site.tick(0)
    restart(server)
    site.write(job(), job("other", "true"))
    site.cronlock("pause", "other", server="another laptop")
    assert site.tick(1).outcomes == site.tick(2, server="new").outcomes == PAUSED * 2
    assert "legal hold" in site.cronlock("status", server="new").out


@pytest.mark.parametrize("others", [0, 30], ids=["at once", "after many other resumes"])
def test_a_server_that_slept_through_a_resume_does_not_undo_it(site, server, others):
    site.write(job(), job("bill", "true", enabled=False, for_each=[f"t{n}" for n in range(30)]))
    from_laptop(site, "pause", "job")
    site.tick(0)
    from_laptop(site, "resume", "job")
    if others:
        from_laptop(site, "resume", "bill/*")
    server.call("SAVE")
    restart(server)
    assert (site.tick(1).outcomes, paused_in_backend(site)) == (RAN, [])


def test_a_resume_after_the_backend_forgot_the_pause_counts(site, server):
    from_laptop(site, "pause", "job")
    site.tick(0)
    server.flush()
    site.cronlock("resume", "job", server="another laptop")
    assert site.tick(1).outcomes == RAN


@pytest.mark.parametrize("has_snapshot", [True, False], ids=["gone back", "forgotten"])
def test_a_lost_resume_is_put_back_too(site, server, has_snapshot):
    from_laptop(site, "pause", "job")
    site.tick(0, server="asleep")
    if has_snapshot:
        server.call("SAVE")
    from_laptop(site, "resume", "job")
    site.tick(1)
    restart(server)
    assert site.tick(2).outcomes == site.tick(3, server="asleep").outcomes == RAN


def test_a_pause_of_the_last_release_is_put_back_and_its_resume_counts(site, server):
    """That release changes only the list of pauses, and keeps the other fields."""
    key = f"cronlock:1:{site.settings['namespace']}:pauses"

    def store(pauses):
        fields = json.loads(site.stored("pauses") or "{}")
        server.call("SET", key, json.dumps(fields | {"pauses": pauses, "v": 1}))

    store([{"job": "job", "by": "ops", "since": 1772409600}])
    site.tick(0)
    server.flush()
    assert site.tick(1).outcomes == PAUSED
    store([])
    assert site.tick(2).outcomes == RAN


# A rename without `id`


@pytest.mark.parametrize("keys", [{}, BOTH_LOCKS, {"catch_up": "1h"}, {"for_each": ["acme"]}], ids=str)
def test_a_renamed_job_obeys_its_pause_and_says_what_to_write(site, keys):
    site.write(job("old", **keys))
    site.cronlock("pause", "old", "--reason", "legal hold")
    site.write(job("between", **keys))
    site.tick(0, server="b")
    site.write(job("new", **keys), job("unrelated", "true"))
    held, other = site.tick(1, server="c").records
    assert (held["outcome"], other["outcome"], site.runs()) == ("skipped_paused", "succeeded", [])
    assert "legal hold" in held["reason"] and "write id: 'old'" in held["reason"]
    site.cronlock("resume", "old")
    assert site.tick(2, server="c").outcomes == RAN * 2


@pytest.mark.parametrize("keys", [{}, BOTH_LOCKS, {"catch_up": "1h", "on_one_server": True}], ids=str)
def test_a_renamed_job_waits_for_its_old_copy_and_repeats_no_slot(site, chat, keys):
    keys = keys | {"cron": "0 * * * *"}
    site.write(job("old", HOLD, **keys))
    old = site.start_tick(0)
    wait_until(lambda: '"running"' in (site.stored("runs", "old") or ""), "the run to be recorded")
    site.write(job("new", HOLD, **keys))
    assert site.tick(0).outcomes == ["skipped_other_server"]
    [waiting] = site.tick(60).records
    assert waiting["outcome"] == "waiting" and "write id: 'old'" in waiting["reason"]
    site.let_go()
    old.finish()
    site.tick(61)
    assert [run[:2] for run in site.runs()] == [("old", minute(0)), ("new", minute(60))]
    assert chat.events == []


@pytest.mark.parametrize("keys", [{}, BOTH_LOCKS], ids=str)
def test_where_no_later_tick_would_check_its_slot_the_runner_waits_for_the_old_copy(site, keys):
    site.write(job("old", HOLD, cron="0 * * * *", **keys))
    site.start_tick(0)
    wait_until(lambda: '"running"' in (site.stored("runs", "old") or ""), "the run to be recorded")
    site.write(job("new", HOLD, cron="0 * * * *", **keys))
    new = site.start_tick(60)
    wait_until(lambda: '"waiting"' in (site.stored("owed", "new") or ""), "the slot to wait")
    assert len(site.runs()) == 1
    site.let_go()
    assert new.finish().status == 0
    assert [run[:2] for run in site.runs()] == [("old", minute(0)), ("new", minute(60))]


def test_of_jobs_that_share_a_command_only_the_renamed_one_is_held(site):
    site.write(job("eu", env={"REGION": "eu"}), job("us", env={"REGION": "us"}))
    site.cronlock("pause", "us")
    site.write(job("america", env={"REGION": "us"}), job("europe", env={"REGION": "eu"}), job("asia"))
    assert site.tick().outcomes == PAUSED + RAN * 2


def test_a_new_item_is_no_rename(site):
    site.write(job(for_each=["acme"], on_one_server=True))
    site.tick()
    site.write(job(for_each=["globex"], on_one_server=True))
    assert site.tick().outcomes == RAN


def test_a_rename_is_noticed_in_the_folder_of_a_new_release_but_not_in_another_project(site):
    def tick_in(folder, *jobs):
        site.write(*jobs)
        (site.root / folder).mkdir()
        return site.tick(0, "-c", shutil.copy(site.path, site.root / folder)).outcomes

    site.write(job("old"), job("stays", "true"))
    site.cronlock("pause", "old")
    assert tick_in("release-2", job("new"), job("stays", "true")) == PAUSED + RAN
    assert tick_in("blog", job("theirs", LOG)) == RAN


def test_a_renamed_job_stays_paused_while_the_backend_is_down_and_after_it_forgot(site, server):
    from_laptop(site, "pause", "job")
    site.write(job("new"))
    site.tick(0)
    server.stop()
    assert site.tick(1).outcomes == PAUSED
    server.start()
    assert site.tick(2).outcomes == PAUSED
