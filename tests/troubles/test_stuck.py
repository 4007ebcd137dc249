"""A run that hangs, and those that only take long."""

from datetime import datetime

import pytest

from cronlock.backend.client import Backend
from cronlock.records.history import write_history
from cronlock.records.run import Run
from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, job
from tests.tracking.support import at, told
from tests.troubles.support import assert_told_as_listed, events, start_and_hang

HOURLY_HOLD = {"command": HOLD, "every": "hour", **BOTH_LOCKS}


def test_a_job_that_hangs_is_told_once_and_the_command_in_the_alert_frees_it(site, redis_cron, chat):
    cron = redis_cron
    site.write(job(**HOURLY_HOLD), alerts=[{"webhook": chat.url, "on": ["missed", "failed"]}])
    runner = start_and_hang(cron, 0)
    for minute in (60, 119):
        cron.tick(minute, "b")
    assert told(chat) == [] and events(cron) == []
    for minute in (120, 121):
        cron.tick(minute, "b")
    assert told(chat) == [("stuck", "job")]
    trouble = assert_told_as_listed(cron, chat.messages[0])
    assert trouble["since"][:16] == at(0)[:16] and trouble["repair"] == "cronlock stop job"
    assert runner.poll() is None

    site.cronlock(*trouble["repair"].split()[1:])
    runner.finish()
    assert chat.events == ["stuck", "failed"] and events(cron) == [("failed", "job")]


def test_one_that_ends_well_after_all_has_recovered(site, redis_cron, chat):
    cron = redis_cron
    site.write(job(**HOURLY_HOLD))
    runner = start_and_hang(cron, 0)
    for minute in (60, 120):
        cron.tick(minute, "b")
    site.let_go()
    runner.finish()
    assert chat.events == ["stuck", "recovered"] and events(cron) == []


def test_a_foreground_job_that_hangs_names_those_behind_it(site, redis_cron, chat):
    cron = redis_cron
    daily = {"cron": "0 12 * * *", "on_one_server": True}
    site.write(job(command=HOLD, **daily), job("billing", **daily), job("later", cron="0 23 * * *"))
    start_and_hang(cron, 0)
    wait_until(lambda: site.stored("turns"), "the tick to say that it is busy")
    cron.tick(59)
    assert told(chat) == []
    cron.tick(61)
    assert told(chat) == [("stuck", "job")]
    assert "and holds up billing." in chat.messages[0]["text"]
    assert_told_as_listed(cron, chat.messages[0])


def test_a_long_foreground_job_is_not_stuck_if_another_server_ran_those_behind_it(site, redis_cron, chat):
    cron = redis_cron
    daily = {"cron": "0 12 * * *", "on_one_server": True}
    site.write(job(command=HOLD, **daily), job("billing", **daily))
    start_and_hang(cron, 0)
    wait_until(lambda: site.stored("turns"), "the tick to say that it is busy")
    for minute in (0, 300):
        cron.tick(minute, "b")
    assert cron.ran("billing") == [0] and told(chat) == [] and events(cron) == []


@pytest.mark.parametrize("keys", [{"timeout": "9h"}, {"warn_after": "9h"}])
def test_a_job_with_a_limit_of_its_own_is_never_stuck(site, redis_cron, chat, keys):
    site.write(job(**HOURLY_HOLD, **keys))
    start_and_hang(redis_cron, 0)
    for minute in (60, 120):
        redis_cron.tick(minute, "b")
    assert told(chat) == []


def test_a_job_that_always_overruns_is_stuck_only_at_three_times_its_usual_length(site, redis_cron, chat):
    cron = redis_cron
    site.write(job(**HOURLY_HOLD))

    slot = int(datetime.fromisoformat(at(-60)).timestamp())
    backend = Backend(site.settings["backend"], site.settings["namespace"])
    write_history(backend, [Run("job", slot, "succeeded", started_at=slot, seconds=70 * 60, pid=1)])
    backend.close()
    start_and_hang(cron, 0)
    for minute in (60, 120, 180, 209):
        cron.tick(minute, "b")
    assert told(chat) == [] and events(cron) == []
    cron.tick(211, "b")
    assert "Its recent successes took at most 1h10m" in chat.messages[0]["text"]


def test_without_alerts_the_tick_that_finds_it_prints_it_once(site, redis_cron):
    site.write(job(**HOURLY_HOLD, catch_up="30m"), alerts=None)
    start_and_hang(redis_cron, 0)
    printed = [redis_cron.tick(minute, "b").err.count("job is stuck on a") for minute in (60, 120, 121)]
    assert printed == [0, 1, 0]
