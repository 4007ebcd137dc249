"""The job is due hourly, has both locks, and its copy is for 12:00 unless a case says otherwise."""

import math

import pytest

from cronlock.slots.candidates import Backfill, ForcedRun, WrappedCommand, scheduled_slot
from cronlock.slots.deadline import by_real_clock, copy_for, deadline, stops_without
from tests.slots.scene import ALL, Scene, at

NEVER = None
CATCH_UP = {"catch_up": "1d"}
CONTINUE = {"on_lock_lost": "continue"}


def copy_of(keys, start=scheduled_slot, slot="12:00", began="12:00"):
    scene = Scene(without_overlapping=True, **keys)
    return copy_for(start(scene.job, at(slot)), scene.snapshot(began))


def forced(job, slot):
    return ForcedRun(job, slot, "somebody")


def backfill(job, slot):
    return Backfill(job, slot, "somebody")


# The copy, its lock, when that runs out, and the deadline.
CASES = {
    "the next slot": (copy_of({}), "lease", "12:10", "13:00"),
    "a nightly job has a day": (copy_of({"cron": "0 12 * * *"}), "lease", "12:10", "36:00"),
    "no further slot": (copy_of({"cron": None, "once": "2026-03-02 12:00"}), "lease", "12:10", NEVER),
    "a slot that was skipped long ago": (copy_of({}), "lease", "13:30", "14:00"),
    "a slot whose tick may be late": (copy_of({}), "lease", "13:01", "13:01"),
    "a slot that jitter holds back": (copy_of({"jitter": "30m"}), "lease", "13:30", "13:30"),
    "catch_up, and no slot since": (copy_of(CATCH_UP), "lease", "12:10", "13:00"),
    "catch_up, and a slot since": (copy_of(CATCH_UP), "lease", "13:30", "13:30"),
    "on_overlap, and no slot since": (copy_of({"on_overlap": "wait"}), "lease", "12:10", "13:00"),
    "on_overlap, and a slot since": (copy_of({"on_overlap": "wait"}), "lease", "13:30", "13:30"),
    "the only slot that is owed": (copy_of(ALL, slot="10:00", began="10:00"), "lease", "10:10", "11:00"),
    "later slots of a backlog": (copy_of(ALL, slot="10:00"), "lease", "12:10", "12:10"),
    "earlier slots of a backlog": (copy_of(ALL), "lease", "12:10", "12:10"),
    "a backfill": (copy_of({}, backfill, "7:00", "12:10"), "lease", "12:20", "13:00"),
    "a slot waits behind a backfill": (copy_of({}, backfill, "7:00", "12:10"), "lease", "13:30", "13:30"),
    "a forced run": (copy_of({}, forced, "12:10", "12:10"), "lease", "13:30", "14:00"),
    "a forced run just before a slot's tick": (copy_of({}, forced), "lease", "12:01", "12:01"),
    "a trial, for the real fleet": (by_real_clock(copy_of({}), at("20:30")), "lease", "20:40", "21:00"),
    "exec": (copy_of({}, WrappedCommand), "lease", "12:10", "12:10"),
    "stop": (copy_of({"on_lock_lost": "stop"}), "lease", "12:10", "12:10"),
    "continue": (copy_of(CONTINUE), "lease", "13:01", NEVER),
    "rerun_if_died": (copy_of({"rerun_if_died": True}), "heartbeat", "12:10", "12:10"),
    "rerun_if_died beats continue": (copy_of({"rerun_if_died": True} | CONTINUE), "lease", "12:10", "12:10"),
    "a forced run is not rerun": (copy_of({"rerun_if_died": True}, forced), "heartbeat", "12:10", NEVER),
    "only a heartbeat": (copy_of({}), "heartbeat", "12:10", NEVER),
    "a pool of one": (copy_of({"pool": "db"}), "place", "12:10", "12:10"),
    "a pool of one, continue": (copy_of({"pool": "db"} | CONTINUE), "place", "12:10", NEVER),
    "a larger pool": (copy_of({}), "place", "12:10", NEVER),
    "a larger pool, stop": (copy_of({"on_lock_lost": "stop"}), "place", "12:10", "12:10"),
}


@pytest.mark.parametrize(("copy", "lock", "runs_out", "expected"), CASES.values(), ids=CASES)
def test_the_deadline(copy, lock, runs_out, expected):
    assert deadline(copy, lock, at(runs_out)) == (at(expected) if expected else math.inf)


def test_a_copy_without_a_deadline_still_stops_for_another_holder():
    assert stops_without(copy_of({"cron": None, "once": "2026-03-02 12:00"}), "lease")
