"""A job that comes, goes or changes in the middle of a minute, whose earlier slots have already passed."""

import pytest

from cronlock.slots.record import SlotRecord
from tests.slots.scene import ALL, Scene, at

FREQUENT = {"every": "20 seconds"}


def first_seen(time, **keys):
    scene = Scene(**keys)
    scene.records["job"] = SlotRecord()
    return scene.tick(time)


def owed(scene, time, *slots):
    scene.tick(time)
    return [slot for slot in slots if scene.status(slot, time) == "owed+"]


def missed(scene):
    return [line.slot for line in scene.lines if line.outcome == "missed"]


def test_slots_that_were_replaced_before_the_job_was_first_seen_are_not_missed():
    scene = first_seen("10:00:45", **FREQUENT, catch_up="1h").tick("10:03")
    assert missed(scene) == [at("10:00:40"), at("10:01")]


@pytest.mark.parametrize(("seen", "expected"), [("9:59:30", [at("10:00")]), ("10:00:30", [])])
def test_an_edit_makes_a_slot_missed_only_if_the_job_had_been_seen_by_then(seen, expected):
    scene = first_seen(seen).edited(cron="30 * * * *").tick("10:01").tick("10:12")
    assert missed(scene) == expected


def test_a_new_timing_owes_nothing_from_earlier_in_its_minute():
    scene = Scene(**FREQUENT, **ALL).edited(every="10 seconds", **ALL).tick("9:31:45")
    assert owed(scene, "9:32", "9:31:20", "9:31:30", "9:31:40", "9:31:50") == [
        "9:31:20",
        "9:31:40",
        "9:31:50",
    ]


def test_slots_from_just_before_a_job_was_disabled_are_missed():
    scene = Scene(**FREQUENT).edited(**FREQUENT, enabled=False).tick("9:30:45").tick("9:34")
    assert missed(scene) == [at("9:30:20"), at("9:30:40")]


def test_a_job_that_returns_owes_nothing_from_earlier_in_that_minute():
    scene = Scene(**FREQUENT, **ALL).removed("9:31").tick("9:31").edited(**FREQUENT, **ALL).tick("9:50:30")
    assert owed(scene, "9:51", "9:50:00", "9:50:20", "9:50:40") == ["9:50:40"]


def test_a_run_that_began_before_its_job_was_removed_does_not_bring_it_back():
    scene = Scene(**FREQUENT, **ALL).removed("9:31:30").tick("9:31:30")
    # That `run` stays for its whole minute, with the file that it read at first.
    scene.edited(**FREQUENT, **ALL).tick("9:31:40")
    assert owed(scene, "9:50", "9:31:20", "9:35", "9:49:40") == ["9:31:20"]
