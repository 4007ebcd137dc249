"""A store that forgets or goes back causes no run, and the loss is told."""

import shutil

import pytest

from tests.site import job
from tests.tracking.support import ALL, HOURLY, at, told


@pytest.fixture
def redis_without_log(site, own_server):
    """It keeps only what SAVE has put in its snapshot."""
    server = own_server("redis", settings=["appendonly no"])
    site.using(server)
    return server


@pytest.mark.parametrize(("first", "minute"), [("new-container", 130), ("a", 180)])
def test_after_a_restart_from_a_snapshot_no_slot_runs_twice_and_the_doubtful_ones_are_missed(
    site, redis_without_log, cron, chat, first, minute
):
    redis = redis_without_log
    site.write(job(**HOURLY, **ALL))
    cron.tick(0)
    redis.call("SAVE")
    cron.tick(60)
    cron.tick(120)
    redis.stop()
    redis.start()
    assert redis.call("DBSIZE") > 0

    # A server that knows of nothing owed does not ask the backend before the next slot.
    cron.tick_for_alerts(minute, first)
    assert [slot for slot in cron.ran() if slot < 180] == [0, 60, 120]
    assert cron.history().items() >= {0: "succeeded", 60: "missed", 120: "missed"}.items()
    assert (cron.verdict(120), cron.metrics()["missed_slots"], cron.owed()) == ("missed", 2, [])
    assert told(chat).count(("missed", "job")) == 1
    cron.tick(next_slot := minute // 60 * 60 + 60, "another-container")
    assert cron.ran() == list(range(0, next_slot + 1, 60))


def test_a_server_that_can_tell_only_that_the_store_forgot_says_so(site, cron, chat):
    site.write(job(**HOURLY, **ALL))
    cron.tick(0)
    assert cron.view("status")["warnings"] == []
    shutil.rmtree(site.root / "locks")
    cron.tick_for_alerts(130)
    assert cron.ran() == [0]
    assert chat.events.count("backend_error") == 1
    assert cron.view("status")["warnings"] != []
    cron.tick(180)
    assert cron.ran() == [0, 180]


def test_it_says_so_also_if_a_new_container_has_made_the_records_anew(site, cron, chat):
    site.write(job(**HOURLY, **ALL))
    cron.tick(0)
    shutil.rmtree(site.root / "locks")
    cron.tick(130, "new-container")
    assert chat.events == []
    cron.tick_for_alerts(131)
    assert chat.events == ["backend_error"]


def test_a_dependant_says_that_the_backend_forgot_what_it_needs(site, cron, chat):
    load = job("load", cron="30 * * * *", needs=["extract"], on_request=True)
    site.write(job("extract", **HOURLY, on_one_server=True, on_request=True), load)
    cron.tick(0)
    shutil.rmtree(site.root / "locks")
    cron.tick_for_alerts(30)
    assert (cron.ran("extract"), cron.ran("load")) == ([0], [])
    [alert] = [message["text"] for message in chat.messages if message["event"] == "blocked"]
    why = site.cronlock("why", "load", "--at", at(30), server="laptop").out
    for text in (alert, why):
        assert "it needs extract, which may have run, but the backend has forgotten that slot" in text
        assert "cronlock retry" not in text and "first saw" not in text
