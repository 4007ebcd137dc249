"""What stays with a slot through an edit, what a gap owes, and which period gets how many runs."""

from datetime import UTC, datetime

import pytest

from cronlock.records.requests import RetryRequest
from cronlock.slots.events import NotBegun
from cronlock.slots.periods import moved_slots
from cronlock.slots.reconcile import reconcile
from cronlock.slots.record import SlotRecord
from cronlock.slots.request_rules import pending_slots
from cronlock.slots.stored import decode_record, encode_record
from cronlock.slots.timetable import timetable_of
from tests.slots.scene import ALL, Scene, at, clock, schedule_of

RETRY = RetryRequest(id="r", job="job", name="job", at=0, until=0, within=60, by="ops")


def daily(hour, **keys):
    return {"cron": f"0 {hour} * * *", **ALL, **keys}


def check(scene, time, statuses):
    """After a tick at that time, and after the record has been stored."""
    scene.tick(time)
    scene.record.revision = scene.record.next_revision()
    scene.records["job"] = decode_record(encode_record(scene.record, None), None)
    assert {slot: scene.status(slot, time) for slot in statuses} == statuses


def finer():
    """10:00 has succeeded and 11:00 has failed. From 11:10, the job is due every 20 minutes."""
    return Scene(**ALL).ran("10:00").ran("11:00", "failed").edited(cron="*/20 * * * *", **ALL).tick("11:10")


STATE_RULES = {
    "a state stays with its own slot": (finer(), {"10:00": "succeeded", "11:00": "failed"}),
    "and is no other's": (finer(), {"9:40": "unknown", "10:40": "unknown"}),
    "nor that of a slot which only another server's file has": (
        Scene(**ALL).ran("10:00"),
        {"9:40": "unknown"},
    ),
    "a later run of a new slot leaves its neighbours alone": (
        finer().ran("10:40"),
        {"10:20": "unknown", "10:40": "succeeded", "11:00": "failed"},
    ),
    "so does one of an old slot": (finer().ran("11:00"), {"10:40": "unknown", "11:00": "succeeded"}),
    "each keeps its state through a second edit": (
        finer().ran("10:40").edited(cron="*/10 * * * *", **ALL),
        {"10:00": "succeeded", "10:30": "unknown", "10:40": "succeeded", "11:00": "failed"},
    ),
    "a trial of a coming slot hides none of the new timing's": (
        Scene(**ALL).ran("12:00").edited(cron="*/20 * * * *", **ALL),
        {"11:20": "owed", "12:00": "succeeded"},
    ),
}


@pytest.mark.parametrize(("scene", "statuses"), STATE_RULES.values(), ids=STATE_RULES)
def test_states(scene, statuses):
    check(scene, "11:15", statuses)


def test_a_failure_from_before_an_edit_is_gone_once_its_slot_has_succeeded():
    assert finer().ran("11:00").record.failed_since(0) == []


def test_a_slot_that_is_brought_back_makes_no_time_missed_that_was_never_due():
    def every(seconds):
        return {"cron": None, "every": f"{seconds} seconds"}

    scene = Scene(**every(2)).edited(**every(5)).tick("9:31:01").edited(**every(3)).tick("9:34:21")
    missed = [line.slot for line in scene.lines]
    assert at("9:32:20") in missed
    assert at("9:32:21") not in missed


def test_a_slot_that_is_given_back_after_an_edit_has_taken_it_away_is_missed():
    scene = Scene(**ALL).began("10:00").edited(cron="30 * * * *", **ALL).tick("10:01")
    scene.event(NotBegun("job", (at("9:00") + 1, at("10:00")), "run-1"))
    check(scene, "10:12", {"10:00": "missed"})


def test_a_run_by_a_file_that_no_tick_has_had_covers_no_owed_slot():
    scene = Scene(**ALL).edited(cron="30 11 * * *", **ALL).ran("11:30").edited(**ALL)
    check(scene, "11:45", {"10:00": "owed+", "11:00": "owed+", "11:30": "succeeded"})


@pytest.mark.parametrize("cron", ["*/10 * * * *", "45 * * * *", "0 22 * * *"])
def test_a_mark_names_the_same_slot_under_any_timing(cron):
    scene = Scene().marked("10:00", "r").edited(cron=cron)
    assert list(map(clock, pending_slots(scene.tracked(), RETRY))) == ["10:00"]
    assert list(map(clock, pending_slots(scene.tick("10:30").tracked(), RETRY))) == ["10:00"]


@pytest.mark.parametrize("cron", ["30 9 * * *", "20 10 * * *"])
def test_a_dependant_goes_by_the_slot_that_the_needed_job_had(cron):
    scene = Scene(cron="0 10 * * *").ran("10:00").edited(cron=cron).tick("10:30")
    assert clock(scene.tracked().slot_in_force(at("11:00"))) == "10:00"


def test_a_record_keeps_only_so_much_of_earlier_timings():
    scene = Scene(**ALL)
    for hour in range(10, 22):
        holidays = [f"{2030 + hour}-{month:02}-{day:02}" for month in range(1, 13) for day in range(1, 29, 2)]
        scene.ran(f"{hour}:00").edited(skip_dates=holidays, **ALL).tick(f"{hour}:30")
    assert len(encode_record(scene.record, None)) < 28_000
    check(scene, "21:45", {"10:00": "unknown", "21:00": "succeeded"})


def gap(since, has_had_it_since=None, **keys):
    """Another server's tick has lacked the job, and this one's has it."""
    scene = Scene(**keys).removed(since).tick(since).edited(**keys)
    return scene.evidence(enabled_since={"job": at(has_had_it_since)} if has_had_it_since else {})


def gone_again(since):
    scene = gap("9:57", **ALL).tick("9:58")
    return scene.removed(since).tick(since).edited(**ALL)


GAP_RULES = {
    "its slot is owed if this server had the job all along": (gap("9:58", "9:30", **ALL), "10:03", "owed+"),
    "however early the gap began": (gap("9:31", "9:30", **ALL), "10:09", "owed+"),
    "even by a clock that is behind": (gap("9:29", "9:30", **ALL), "10:09", "owed+"),
    "but not ten minutes after that slot": (gap("9:58", "9:30", **ALL), "10:10", "unknown"),
    "a plain job's slot is missed as ever": (gap("9:58", "9:30"), "10:03", "missed"),
    "if the job has come back, the slot is missed": (gap("9:58", "10:03", **ALL), "10:03", "missed"),
    "unless a pause covered it": (gap("9:58", **ALL).paused("9:50", "10:01"), "10:03", "unknown"),
    "or it is the latest of a plain catch_up": (gap("9:58", catch_up="1h"), "10:03", "owed+"),
    "so is a slot of the very tick that ends it": (gap("9:58", "10:00").tick("10:00"), "10:03", "missed"),
    "a gap of ten minutes owes nothing": (gap("9:53", **ALL), "10:03", "unknown"),
    "a job that leaves again at once is in two files": (gone_again("9:59"), "10:03", "owed+"),
}


@pytest.mark.parametrize(("scene", "time", "status"), GAP_RULES.values(), ids=GAP_RULES)
def test_gaps(scene, time, status):
    check(scene, time, {"10:00": status})
    assert scene.troubles == (["missed 10:00"] if status == "missed" else [])


def moved_on(status="succeeded"):
    return Scene(**daily(10)).ran("10:00", status).edited(**daily(14)).tick("11:00")


MOVE_RULES = {
    "a day that has had its run gets no second": (moved_on(), {"14:00": "same_period", "38:00": "owed"}),
    "even if that failed": (moved_on("failed"), {"14:00": "same_period"}),
    "or if the job moves again": (moved_on().edited(**daily(16)), {"16:00": "same_period"}),
    "a day that has had none runs at the new time": (
        Scene(**daily(10)).edited(**daily(14)),
        {"14:00": "owed"},
    ),
    "if that has passed, it is owed": (Scene(**daily(23)).edited(**daily(3)), {"3:00": "owed+"}),
    "or missed": (Scene(**daily(23)).edited(**daily(3, catch_up="1h")), {"3:00": "missed"}),
    "it takes the place of an old slot that was owed": (
        Scene(**daily(10)).edited(**daily(3)),
        {"3:00": "owed+", "10:00": "unknown"},
    ),
    "and a server with the old file then holds its own back": (
        Scene(**daily(23)).edited(**daily(3)).tick("11:00").ran("3:00").edited(**daily(23)),
        {"3:00": "succeeded", "23:00": "same_period"},
    ),
    "without catch_up, no period counts": (
        Scene(cron="0 10 * * *").ran("10:00").edited(cron="0 14 * * *"),
        {"14:00": "owed"},
    ),
}


@pytest.mark.parametrize(("scene", "statuses"), MOVE_RULES.values(), ids=MOVE_RULES)
def test_moves(scene, statuses):
    check(scene, "12:00", statuses)


def test_a_held_slot_is_told_of_when_it_is_due_and_leaves_no_trouble():
    scene = moved_on()
    assert scene.tick("13:59").record.troubles == []
    [held] = scene.tick("14:00").tick("14:01").record.troubles
    assert (held.event, held.in_a_row, scene.troubles) == ("missed", 1, [])


# The edit is at noon on Wednesday, 11 February 2026.
PERIOD_RULES = [
    ("0 3 * * *", "0 14 * * *", ["day 2026-02-11 twice"]),
    ("0 3 * * *", "0 12 * * *", ["day 2026-02-11 twice"]),
    ("0 3 * * *", "0 4 * * *", []),
    ("0 23 * * *", "0 3 * * *", ["day 2026-02-11 never"]),
    ("0 3 * * 1-5", "0 14 * * *", ["day 2026-02-11 twice"]),
    ("0 23 * * 1,4", "0 3 * * 1,3", []),
    ("0 3 * * 1", "0 3 * * 0", ["week 2026-02-09 twice"]),
    ("0 3 * * 5", "0 3 * * 2", ["week 2026-02-09 never"]),
    ("0 3 1 * *", "0 3 15 * *", ["month 2026-02-01 twice"]),
    ("0 3 1 3,6,9,12 *", "0 3 1 1,4,7,10 *", ["quarter 2026-01-01 never"]),
    ("0 3 1 1 *", "0 3 1 7 *", ["year 2026-01-01 twice"]),
    ("0 3 * * *", "0 3 * * 5", []),
    ("0 3,4 * * *", "0 14,15 * * *", []),
    ("0 3 * * *", {"cron": "0 9 * * *", "timezone": "America/New_York"}, ["day 2026-02-11 twice"]),
    ("0 23 * * *", {"cron": "0 20 * * *", "timezone": "Asia/Tokyo"}, ["day 2026-02-11 never"]),
]


@pytest.mark.parametrize(("old", "new", "expected"), PERIOD_RULES)
def test_periods(old, new, expected):
    def timetable(keys):
        schedule = schedule_of({"cron": keys} if isinstance(keys, str) else keys)
        return timetable_of(schedule.find("job"), schedule)

    noon = int(datetime(2026, 2, 11, 12, tzinfo=UTC).timestamp())
    found = [
        f"{moved.period.unit} {moved.period.first_day} {'twice' if moved.would_run_twice else 'never'}"
        for moved in moved_slots(timetable(old), timetable(new), noon)
        if moved.would_run_twice or moved.would_not_run
    ]
    assert found == expected


@pytest.mark.parametrize(("lost_at", "since"), [(0, "10:00"), (at("10:04"), "10:04")])
def test_a_late_runner_allows_for_jitter_in_a_new_record_but_not_in_a_lost_one(lost_at, since):
    scene = Scene(jitter="5m", catch_up="1h")
    record = SlotRecord()
    record.lost_at = lost_at
    snapshot = scene.snapshot("10:00")
    reconciled, _ = reconcile(scene.tracked().with_record(record), snapshot, age=4.5 * 60)
    assert reconciled.since == at(since)
