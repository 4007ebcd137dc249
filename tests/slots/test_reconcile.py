"""What a tick finds when it brings a slot record up to date."""

import pytest

from cronlock.slots.reconcile import reconcile
from cronlock.slots.reconcile.rollback import Seen, checked_against
from tests.slots.scene import ALL, Scene, at, clock

NEEDS = {"needs": "first"}


def check(scene, time, statuses, troubles):
    """After a tick at that time: the statuses of the 10:00 and 11:00 slots, with "+" if still owed."""
    scene.tick(time)
    assert " ".join(scene.status(slot, time) for slot in ("10:00", "11:00")) == statuses
    assert scene.troubles == troubles


WINDOW_RULES = {
    "a slot is not missed while its own tick may still come": (
        Scene().ran("10:00"),
        "11:01",
        "succeeded owed",
        [],
    ),
    "two minutes after its time it is": (Scene().ran("10:00"), "11:02", "succeeded missed", ["missed 11:00"]),
    "jitter adds to those": (Scene(jitter="5m").ran("10:00"), "11:06", "succeeded owed", []),
    "with catch_up it stays owed": (Scene(catch_up="30m").ran("10:00"), "11:30", "succeeded owed+", []),
    "until that is over": (Scene(catch_up="30m").ran("10:00"), "11:31", "succeeded missed", ["missed 11:00"]),
    "or a newer slot takes its place": (Scene(catch_up="6h"), "11:00", "missed owed+", ["missed 10:00"]),
    "with slots: all, none does": (Scene(**ALL), "11:30", "owed+ owed+", []),
    "a slot that waits for a copy is owed until the next one": (
        Scene(without_overlapping=True, on_overlap="wait").held("10:00", "waiting", "copy"),
        "11:00",
        "missed owed",
        ["missed 10:00"],
    ),
    "one that waits for a pool has two more minutes": (
        Scene(pool="db").held("10:00", "waiting", "pool"),
        "11:01",
        "waiting+ owed",
        [],
    ),
    "a slot that a pause covered is not missed, even if no tick saw it": (
        Scene().paused("9:45", "10:15"),
        "10:30",
        "paused owed",
        [],
    ),
    "nor is one that history shows as skipped on purpose": (
        Scene().in_history("10:00", "skipped_running"),
        "10:30",
        "overlapped owed",
        [],
    ),
    "but one that a server only left to other hosts is": (
        Scene().in_history("10:00", "skipped_filter", filter="hosts"),
        "10:30",
        "missed owed",
        ["missed 10:00"],
    ),
    "nor is one whose tick is busy with a job above it": (
        Scene().busy_with_first("10:00"),
        "10:30",
        "owed owed",
        [],
    ),
    "nor one that history shows to have run": (
        Scene().in_history("10:00", "succeeded", attempts=1),
        "10:30",
        "succeeded owed",
        [],
    ),
    "a failure that only reached history is a trouble": (
        Scene().in_history("10:00", "failed", attempts=1),
        "10:30",
        "failed owed",
        ["failed 10:00"],
    ),
    "a forced run in history is not the slot's": (
        Scene().in_history("10:00", "succeeded", attempts=1, trigger="force"),
        "10:30",
        "missed owed",
        ["missed 10:00"],
    ),
    "after an outage, a job without locks may yet deliver its result": (
        Scene(on_one_server=False).evidence(is_after_outage=True),
        "10:30",
        "owed owed",
        [],
    ),
    "a slot whose need has failed ends as blocked": (
        Scene(**NEEDS).ran("10:00", "failed", name="first"),
        "10:30",
        "blocked+ owed",
        ["blocked 10:00"],
    ),
    "one whose need was paused is held back too": (
        Scene(**NEEDS).held("10:00", "paused", name="first"),
        "10:30",
        "needs_held+ owed",
        [],
    ),
    "one whose need is running waits, even if no tick saw it": (
        Scene(**NEEDS).began("10:00", name="first"),
        "10:30",
        "waiting+ owed",
        [],
    ),
}

DEATH_RULES = {
    "a run with a heartbeat is running": (Scene().began("10:00"), "10:30", "running owed", []),
    "one without has died": (Scene().began("10:00").silent(), "10:30", "died owed", ["died 10:00"]),
    "but not just after an outage": (
        Scene().began("10:00").silent().evidence(is_after_outage=True),
        "10:30",
        "running owed",
        [],
    ),
    "and not if history has its result": (
        Scene().began("10:00").silent().in_history("10:00", "succeeded", attempts=1),
        "10:30",
        "succeeded owed",
        [],
    ),
    "even if that comes later": (
        Scene().began("10:00").silent().tick("10:10").in_history("10:00", "succeeded", attempts=1, seconds=5),
        "10:30",
        "succeeded owed",
        [],
    ),
    "with rerun_if_died its slot stays owed": (
        Scene(rerun_if_died=True).began("10:00").silent(),
        "10:30",
        "died+ owed",
        ["died 10:00"],
    ),
    "a run that outlasts warn_after is slow": (
        Scene(warn_after="10m").began("10:00"),
        "10:30",
        "running owed",
        ["slow 10:00"],
    ),
    "a slot that outlasts succeed_within is late": (
        Scene(succeed_within="10m").began("10:00"),
        "10:30",
        "running owed",
        ["late 10:00"],
    ),
}


def moved(cron):
    """The job is owed 10:00, and a tick at 10:10 has it with another timing."""
    return Scene(**ALL).edited(cron=cron, **ALL).tick("10:10")


EDIT_RULES = {
    "a slot that both timings have stays owed": (moved("0 */2 * * *"), "10:30", "owed+ owed", []),
    "one that the new timing lacks is set aside": (moved("45 * * * *"), "10:15", "waiting+ owed", []),
    "it comes back with the old file": (moved("45 * * * *").edited(**ALL), "10:15", "owed+ owed", []),
    "and is missed after ten minutes without it": (
        moved("45 * * * *"),
        "10:21",
        "missed owed",
        ["missed 10:00"],
    ),
    "no edit makes a past slot owed": (
        Scene(cron="0 11 * * *", **ALL).edited(**ALL),
        "10:30",
        "unknown owed",
        [],
    ),
    "nothing is owed for the time in which a job was disabled": (
        Scene(**ALL).edited(enabled=False, **ALL).tick("9:45").edited(**ALL),
        "11:30",
        "unknown unknown",
        [],
    ),
    "except the latest slot of a plain catch_up": (
        Scene(catch_up="6h").edited(enabled=False, catch_up="6h").tick("9:45").edited(catch_up="6h"),
        "11:30",
        "unknown owed+",
        [],
    ),
    "what a removed job was owed waits for the length of a deploy": (
        Scene(**ALL).removed("10:10"),
        "10:15",
        "owed+ owed",
        [],
    ),
    "and is missed then": (Scene(**ALL).removed("10:10"), "10:21", "missed owed", []),
}


def rolled_back(scene, time):
    scene.record.revision = 5
    scene.records["job"] = checked_against(Seen(9), scene.record, is_stored=True, real_time=at(time))
    return scene


ROLLBACK_RULES = {
    "after the backend has gone back, open slots are missed": (
        rolled_back(Scene(**ALL), "11:30"),
        "11:30",
        "doubted doubted",
        ["missed 11:00"],
    ),
    "but not that of the present minute": (
        rolled_back(Scene(**ALL), "11:00"),
        "11:00",
        "doubted owed+",
        ["missed 10:00"],
    ),
    "no run that died before is run again": (
        rolled_back(Scene(rerun_if_died=True).ran("10:00", "died"), "10:30"),
        "10:30",
        "died owed",
        ["died 10:00"],
    ),
    "a new container doubts what was open when the store's identity changed": (
        Scene(**ALL).evidence(restored_at=at("10:20")),
        "11:30",
        "doubted owed+",
        ["missed 10:00"],
    ),
    "a state folder vouches for the copy": (
        Scene(**ALL).evidence(restored_at=at("10:20"), vouched_for={"job"}),
        "11:30",
        "owed+ owed+",
        [],
    ),
    "and that holds for the containers that come after it": (
        Scene(**ALL)
        .evidence(restored_at=at("10:20"), vouched_for={"job"})
        .tick("10:25")
        .evidence(restored_at=at("10:20"), vouched_for=()),
        "11:30",
        "owed+ owed+",
        [],
    ),
    "a run from before a restore is not run again": (
        Scene(rerun_if_died=True).ran("10:00", "died").evidence(restored_at=at("10:20")),
        "10:30",
        "died owed",
        ["died 10:00"],
    ),
    "but one from after it is": (
        Scene(rerun_if_died=True).ran("10:00", "died").evidence(restored_at=at("9:59")),
        "10:30",
        "died+ owed",
        ["died 10:00"],
    ),
}


@pytest.mark.parametrize("case", WINDOW_RULES.values(), ids=WINDOW_RULES)
def test_windows(case):
    check(*case)


@pytest.mark.parametrize("case", DEATH_RULES.values(), ids=DEATH_RULES)
def test_runs(case):
    check(*case)


@pytest.mark.parametrize("case", EDIT_RULES.values(), ids=EDIT_RULES)
def test_edits(case):
    check(*case)


@pytest.mark.parametrize("case", ROLLBACK_RULES.values(), ids=ROLLBACK_RULES)
def test_rollbacks(case):
    check(*case)


def test_each_missed_slot_gets_one_line_in_history_however_many_ticks_come():
    scene = Scene().tick("12:30").tick("12:31")
    found = [(clock(run.slot), run.outcome, run.reason) for run in scene.lines]
    assert found == [(slot, "missed", "no server began it") for slot in ("10:00", "11:00", "12:00")]


def test_nothing_from_before_a_job_was_first_seen_is_owed_or_missed():
    scene = Scene(**ALL).tick("9:45")
    assert (scene.status("9:00", "9:45"), scene.lines) == ("unknown", [])


def test_it_leaves_the_record_that_it_is_given_as_it_is():
    scene = Scene().began("10:00").silent()
    before = scene.record.copy()
    record, _ = reconcile(scene.tracked(), scene.snapshot("12:30"))
    assert scene.record == before != record
