"""Slots of which history says nothing. One that began has died, and the others are missed."""

import os
from contextlib import closing
from datetime import datetime

import pytest

from cronlock.backend.client import Backend
from cronlock.records.claims import claim_key
from cronlock.records.history import write_history
from cronlock.records.holder import Holder
from cronlock.records.run import Outcome, Run
from tests.site import job
from tests.tracking.support import HOURLY, told

ONLY_ON_B = {"hosts": ["b"], "on_one_server": True}


@pytest.fixture
def locks(site):
    with closing(Backend(site.settings["backend"], site.settings["namespace"])) as backend:
        yield backend


def leave_claim(backend, time):
    """All that is left of a runner that was killed as its command began."""
    slot = int(datetime.fromisoformat(f"2026-03-02T{time}Z").timestamp())
    holder = Holder("killed", "b", os.getpid(), slot, started_at=slot)
    backend.put(claim_key(backend, "job", slot), holder.encoded(), 10 * 365 * 24 * 3600)
    return holder


def outcomes(cron):
    """The newest of each slot."""
    return {run["slot"][11:19]: run["outcome"] for run in reversed(cron.view("history", "job", "-n", 200))}


def test_a_claim_proves_its_run_although_another_server_has_written_the_line_for_its_death(
    site, cron, chat, locks
):
    site.write(job(**HOURLY, on_one_server=True))
    cron.tick(0)
    holder = leave_claim(locks, "13:00:00")
    # That server has not yet reached the slot record.
    line = Run("job", holder.slot, Outcome.RUNNING, server="b", run_id="killed", started_at=holder.slot)
    write_history(locks, [line])
    cron.tick_for_alerts(63)
    assert told(chat) == [("died", "job")]
    assert cron.history() == {0: "succeeded", 60: "died"}


def test_a_claim_is_found_among_all_the_slots_of_a_minute(site, cron, locks):
    site.write(job(every="1 second", **ONLY_ON_B))
    # Late in the minute, because a tick stays for its last slot.
    cron.tick(55 / 60)
    leave_claim(locks, "12:01:40")
    cron.tick(3 + 55 / 60)
    found = outcomes(cron)
    assert [found[f"12:01:{second}"] for second in (39, 40, 41)] == ["missed", "died", "missed"]


def test_slots_from_just_before_a_job_left_the_file_are_missed(site, cron):
    site.write(job(every="30 seconds", **ONLY_ON_B))
    cron.tick(35 / 60)
    site.write(job("other", every="month"))
    cron.tick(1 + 35 / 60)
    cron.tick(5)
    assert outcomes(cron) == dict.fromkeys(["12:01:00", "12:01:30"], "missed")
