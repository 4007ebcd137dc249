"""When a run is stuck, how the trouble with a hook ends, and what a pause costs a job with `slots: all`."""

import pytest

from cronlock.alerts.incident_rules import update_job_incident
from cronlock.alerts.situation import Situation
from cronlock.records.incidents import AlertRecord
from cronlock.slots.events import HooksEnded
from cronlock.slots.reconcile import reconcile_all
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import LongRunEvidence
from cronlock.slots.trouble import Trouble
from cronlock.slots.trouble_rules import add_trouble
from tests.slots.scene import Scene, at

LEASE = {"without_overlapping": True}
SHORT_WINDOW = {"catch_up": {"within": "30m", "slots": "all"}}


def lasting(record):
    return [trouble.event for trouble in record.lasting_troubles if trouble.event != "missed"]


def with_long_run(scene, time, usual_minutes):
    snapshot = scene.snapshot(time)._replace(long_runs=LongRunEvidence({"job": usual_minutes * 60}))
    scene.records["job"] = reconcile_all(snapshot).tracked["job"].record
    return scene


STUCK_RULES = {
    "a slot has been held up for an hour": (Scene(**LEASE), "12:00", 1, ["stuck"]),
    "not yet": (Scene(**LEASE), "11:59", 1, []),
    "it is not three times its usual length": (Scene(**LEASE), "12:00", 41, []),
    "without a lease it holds nothing up": (Scene(), "12:00", 1, []),
    "nor with one that has run out": (Scene(without_overlapping="30m"), "12:00", 1, []),
    "nor under a pause": (Scene(**LEASE).paused(), "12:00", 1, []),
    "timeout is its own limit": (Scene(timeout="5h", **LEASE), "12:00", 1, []),
}


@pytest.mark.parametrize(("scene", "time", "usual", "expected"), STUCK_RULES.values(), ids=STUCK_RULES)
def test_stuck(scene, time, usual, expected):
    assert lasting(with_long_run(scene.began("10:00"), time, usual).record) == expected


ENDS_OF_STUCK = {
    "its success": (lambda scene: scene.ended("10:00", "succeeded"), []),
    "its failure takes the place": (lambda scene: scene.ended("10:00", "failed"), ["failed"]),
    "so does its death": (lambda scene: scene.silent().tick("12:01"), ["died"]),
    "not another run's success": (lambda scene: scene.ran("12:00"), ["stuck"]),
}


@pytest.mark.parametrize(("then", "expected"), ENDS_OF_STUCK.values(), ids=ENDS_OF_STUCK)
def test_what_ends_being_stuck(then, expected):
    assert lasting(then(with_long_run(Scene(**LEASE).began("10:00"), "12:00", 1)).record) == expected


def hooks(scene, slot, server="a", have_failed=False):
    trouble = Trouble(
        "hook_failed", at(slot), "", server=server, at=at(slot), only_there=True, ticked_for=at(slot)
    )
    return scene.event(
        HooksEnded("job", scene.range_of(slot), slot, trouble if have_failed else None, server)
    )


ENDS_OF_A_HOOKS_TROUBLE = {
    "hooks that work": (lambda scene: hooks(scene, "11:00"), []),
    "not those of another server": (lambda scene: hooks(scene, "11:00", "b"), ["hook_failed"]),
    "not those of an earlier slot": (lambda scene: hooks(scene, "9:00"), ["hook_failed"]),
    "not the job's success": (
        lambda scene: hooks(scene, "10:00", "b", True).ran("11:00"),
        ["hook_failed"] * 2,
    ),
    "an edit that takes the hooks away": (lambda scene: scene.edited().tick("10:01"), []),
    "a week": (lambda scene: scene.tick("178:01"), []),
}


@pytest.mark.parametrize(("then", "expected"), ENDS_OF_A_HOOKS_TROUBLE.values(), ids=ENDS_OF_A_HOOKS_TROUBLE)
def test_what_ends_the_trouble_with_a_hook(then, expected):
    assert lasting(then(hooks(Scene(after="true"), "10:00", have_failed=True)).record) == expected


PAUSE_RULES = {
    "a tick saw the pause": (Scene(**SHORT_WINDOW).paused().held("10:00", "paused"), "missed"),
    "none did": (Scene(**SHORT_WINDOW).paused(), "missed"),
    "without slots: all, it was held back on purpose": (Scene(catch_up="30m").paused(), "paused"),
}


@pytest.mark.parametrize(("scene", "status"), PAUSE_RULES.values(), ids=PAUSE_RULES)
def test_a_window_that_closes_under_a_pause(scene, status):
    assert scene.tick("10:31").status("10:00", "10:31") == status


def test_of_servers_that_fail_together_the_first_keeps_its_output_for_the_alert():
    record = SlotRecord()
    for server in "abcd":
        add_trouble(
            record, Trouble("failed", 60, "failed", server=server, only_there=True, output="disk full")
        )
    assert [each.server for each in record.troubles if each.output] == ["a", "d"]


def test_a_record_that_was_read_too_early_keeps_no_other_trouble_from_the_alerts():
    scene = Scene().ran("10:00", "failed")
    alerts = AlertRecord(None)
    alerts.copied["first"] = scene.records["first"].revision + 1
    situation = Situation(scene.schedule, {}, at("10:01"), at("10:01"))
    update_job_incident(alerts, [scene.tracked("first"), scene.tracked("job")], situation)
    assert [unsent.news.event for unsent in alerts.outbox] == ["failed"]
