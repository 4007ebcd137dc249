"""The run for 10:00 goes silent on b, and a tick notices that at 10:10."""

import pytest

from cronlock.records.holder import Holder
from cronlock.records.run import Run
from cronlock.slots.candidates import Backfill, scheduled_slot
from cronlock.slots.decide.reasons import silent_run
from tests.slots.scene import Scene, at

LEASE = {"without_overlapping": True}


def silent(**keys):
    return Scene(on_request=True, **keys).began("10:00").silent().tick("10:10")


def heard_again(scene):
    return scene.evidence(silent_runs=set())


# The scene, the slot that a backfill wants, when it comes, and whether it waits.
CASES = {
    "its slot waits": (silent(), "10:00", "20:00", True),
    "another slot does not": (silent(), "9:00", "10:20", False),
    "unless it needs the lease": (silent(**LEASE), "9:00", "10:20", True),
    "which continue does not guard": (silent(**LEASE, on_lock_lost="continue"), "9:00", "10:20", False),
    "nor a lease past its cap": (silent(without_overlapping="15m"), "9:00", "10:20", False),
    "past its cap it has no deadline": (silent(without_overlapping="15m"), "10:00", "12:00", True),
    "its deadline passes": (silent(**LEASE), "10:00", "11:00", False),
    "not if it renews again": (heard_again(silent(**LEASE)), "10:00", "11:00", True),
    "with stop it has ended": (silent(**LEASE, on_lock_lost="stop"), "10:00", "10:10", False),
    "and in a pool of one": (silent(pool="db"), "10:00", "10:10", False),
    "its result comes": (silent().ended("10:00", "failed"), "10:00", "10:20", False),
    "its runner is gone": (silent().evidence(ended_runs={"run-1"}), "10:00", "10:20", False),
    "each server has its own slot": (silent(on_one_server=False), "10:00", "10:20", False),
    "a week passes": (silent(), "10:00", "179:00", False),
    "after an outage, before anybody calls it dead": (
        Scene(**LEASE).began("10:00").silent().evidence(is_after_outage=True),
        "9:00",
        "10:20",
        True,
    ),
}


@pytest.mark.parametrize(("scene", "slot", "time", "waits"), CASES.values(), ids=CASES)
def test_what_waits_for_a_silent_run(scene, slot, time, waits):
    scene.tick(time)
    hold = silent_run(Backfill(scene.job, at(slot), "ops"), scene.snapshot(time), scene.local(time))
    assert bool(hold) == waits


def test_a_run_that_left_only_its_claim_keeps_its_runner():
    claim = Run("job", at("10:00"), runner="7 1234").as_holder()
    runner = Run.of_holder("job", Holder.decoded(claim.encoded())).runner
    scene = Scene().in_history("10:00", "running", pid=7, runner=runner).silent().tick("10:03")
    assert [run.runner for run in scene.record.may_still_run] == ["7 1234"]


def test_the_schedule_does_not_wait():
    scene = silent(**LEASE)
    slot = scheduled_slot(scene.job, at("11:00"))
    assert silent_run(slot, scene.snapshot("11:00"), scene.local("11:00")) is None
