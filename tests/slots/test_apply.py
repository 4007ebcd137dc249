"""What each event does to a slot record."""

import pytest

from cronlock.slots.apply import apply
from cronlock.slots.events import Began, Ended, GivenUp, HeldBack, MarkedDone, NotBegun
from cronlock.slots.states import PENDING, TRIED, Mark, SlotState
from cronlock.slots.trouble import Trouble
from tests.slots.scene import ALL, Scene, at

TEN = (at("9:00") + 1, at("10:00"))
NOT_BEGUN = NotBegun("job", TEN, "run-1")


def job(**keys):
    return Scene(**{"catch_up": "1h", **keys})


def went_silent(**keys):
    return job(**keys).began("10:00").silent().tick("10:02")


# The status of the 10:00 slot at 10:05, with "+" if it is still owed.
SLOT_RULES = {
    "a slot that nothing has happened to is owed": (job(), "owed+"),
    "a slot that has begun is running": (job().began("10:00"), "running"),
    "a run's result is its slot's": (job().ran("10:00", "failed"), "failed"),
    "a result needs no beginning": (job().ended("10:00", "succeeded"), "succeeded"),
    "a beginning that arrives after its result changes nothing": (
        job().ended("10:00", "failed").began("10:00"),
        "failed",
    ),
    "an extra run says nothing about the slot": (
        job().began("10:00", counts_for_slot=False).ended("10:00", "succeeded"),
        "owed+",
    ),
    "one server's failure does not undo another's success": (
        job().ran("10:00").ran("10:00", "failed"),
        "succeeded",
    ),
    "a repair's failure does": (
        job().ran("10:00").ended("10:00", "failed", replaces_success=True),
        "failed",
    ),
    "a slot whose run died is not owed": (job().ran("10:00", "died"), "died"),
    "with rerun_if_died it is": (job(rerun_if_died=1).ran("10:00", "died"), "died+"),
    "but only so many times": (
        job(rerun_if_died=1).began("10:00", reruns=1).ended("10:00", "died"),
        "died",
    ),
    "a success that comes after the death spares the rerun": (
        job(rerun_if_died=1).began("10:00").ended("10:00", "died").ended("10:00", "succeeded"),
        "succeeded",
    ),
    "a run that has only gone silent gets its own result": (
        went_silent().ended("10:00", "succeeded"),
        "succeeded",
    ),
    "also a failure, which spares the rerun": (
        went_silent(rerun_if_died=1).ended("10:00", "failed"),
        "failed",
    ),
    "but that does not undo a repair that has succeeded meanwhile": (
        went_silent().ran("10:00").ended("10:00", "failed", replaces_success=True),
        "succeeded",
    ),
    "a beginning that is taken back leaves the slot owed": (job().began("10:00").event(NOT_BEGUN), "owed+"),
    "and as it was before": (job().held("10:00", "paused").began("10:00").event(NOT_BEGUN), "paused+"),
    "also if the beginning arrives later": (job().event(NOT_BEGUN).began("10:00"), "owed+"),
    "and if the run was taken for dead meanwhile": (
        went_silent().event(NOT_BEGUN),
        "owed+",
    ),
    "unless a repair has begun since, and died too": (
        went_silent().began("10:00", "run-2").silent("run-2").tick("10:03").event(NOT_BEGUN),
        "died",
    ),
    "a slot that waits is owed even without catch_up": (
        Scene(pool="db").held("10:00", "waiting", "pool"),
        "waiting+",
    ),
    "and stays so through a pause": (
        Scene(pool="db").held("10:00", "waiting", "pool").held("10:00", "paused"),
        "paused+",
    ),
    "a slot that was only paused does not": (Scene(pool="db").held("10:00", "paused"), "paused"),
    "a slot that was skipped for a running copy is used up": (
        job().held("10:00", "overlapped"),
        "overlapped",
    ),
    "nothing holds back a slot that has run": (job().ran("10:00").held("10:00", "paused"), "succeeded"),
    "a missed slot is not paused afterwards": (
        job().held("10:00", "missed").held("10:00", "paused"),
        "missed",
    ),
    "but a late runner's run counts": (job().held("10:00", "missed").ran("10:00"), "succeeded"),
    "a missed slot does not begin to wait": (
        job().held("10:00", "missed").held("10:00", "waiting", "copy"),
        "missed",
    ),
    "a server in another environment does not overrule one that waits": (
        job().held("10:00", "waiting", "copy").held("10:00", "filtered"),
        "waiting+",
    ),
    "what was decided on a forgotten record is not written": (
        job().held("10:00", "paused", record_id="an older one"),
        "owed+",
    ),
}


@pytest.mark.parametrize(("scene", "status"), SLOT_RULES.values(), ids=SLOT_RULES)
def test_slots(scene, status):
    assert scene.status("10:00", "10:05") == status


def failure(server, **fields):
    trouble = Trouble("failed", at("10:00"), "failed", server=server, run_id=server, **fields)
    return Ended("job", TEN, server, "failed", trouble, server)


def failed_request(order):
    return failure(f"{order}-run", is_extra=True, request=f"request-{order}", params={"ORDER": str(order)})


def after_requests(how_many):
    scene = job()
    for order in range(how_many):
        scene = scene.event(failed_request(order))
    return scene


def test_requests_that_find_no_room_are_still_counted_and_no_success_ends_them():
    scene = after_requests(150).ended("11:00", "succeeded", params={"ORDER": "50"})
    troubles = scene.record.lasting_troubles
    assert len(troubles) == 100
    assert sum(1 + each.earlier_requests for each in troubles) == 150
    assert sum(1 + each.untold_requests for each in troubles) == 150


TROUBLE_RULES = {
    "each request is a trouble of its own": (after_requests(2), ["failed 10:00"] * 2),
    "which only a run with its parameters ends": (
        after_requests(2).ran("11:00").ended("12:00", "succeeded", params={"ORDER": "1", "NEW": "x"}),
        ["failed 10:00"],
    ),
    "a failure is a trouble": (job().ran("10:00", "failed"), ["failed 10:00"]),
    "so is a silence": (went_silent(), ["died 10:00"]),
    "until the run's success comes": (went_silent().ended("10:00", "succeeded"), []),
    "or its failure takes its place": (went_silent().ended("10:00", "failed"), ["failed 10:00"]),
    "but not that of an earlier death, which has yet to be told": (
        went_silent().began("11:00", "run-2").silent("run-2").tick("11:02").ended("11:00", "failed", "run-2"),
        ["died 11:00", "failed 11:00"],
    ),
    "the next failure takes its place": (
        job().ran("10:00", "failed").ran("11:00", "failed"),
        ["failed 11:00"],
    ),
    "an earlier slot's does not": (job().ran("11:00", "failed").ran("10:00", "failed"), ["failed 11:00"]),
    "a later success ends it": (job().ran("10:00", "failed").ran("11:00"), []),
    "also if the news of the failure comes last": (job().ran("11:00").ran("10:00", "failed"), []),
    "or that of a death, after its rerun has succeeded": (job().ran("10:00").ended("10:00", "died"), []),
    "an earlier slot's success does not": (job().ran("11:00", "failed").ran("10:00"), ["failed 11:00"]),
    "with slots: all, it lasts until its own slot is made good": (
        job(**ALL).ran("10:00", "failed").ran("11:00"),
        ["failed 10:00"],
    ),
    "and then ends": (job(**ALL).ran("10:00", "failed").ran("11:00").ran("10:00"), []),
    "one server's trouble outlasts a success on another": (
        job().event(failure("a", only_there=True)).ran("11:00"),
        ["failed 10:00"],
    ),
    "but not one there": (job().event(failure("b", only_there=True)).ran("11:00"), []),
    "a success on a laptop ends none": (
        job().ran("10:00", "failed").ended("11:00", "succeeded", ends_trouble=False),
        ["failed 10:00"],
    ),
    "an extra run does not make good a slot that dependants wait for": (
        job().ran("10:00", "failed").ended("11:00", "succeeded", counts_for_slot=False, is_needed=True),
        ["failed 10:00"],
    ),
}


@pytest.mark.parametrize(("scene", "troubles"), TROUBLE_RULES.values(), ids=TROUBLE_RULES)
def test_troubles(scene, troubles):
    assert scene.troubles == troubles


def test_a_runner_that_wakes_up_and_confirms_its_death_begins_no_trouble():
    scene = went_silent().ran("11:00")
    scene.record.troubles = []  # As the alerts do, once they have told of the recovery.
    death = Trouble("died", at("10:00"), "died", at=at("11:30"), run_id="run-1")
    assert scene.event(Ended("job", TEN, "run-1", "died", death, at=death.at)).troubles == []


def test_a_slot_is_told_as_blocked_once_whatever_comes_in_between():
    def block(scene):
        return scene.held("10:00", "blocked", "needs", trouble=Trouble("blocked", at("10:00"), "is blocked"))

    scene = block(block(job()).held("10:00", "paused").held("10:00", "waiting", "needs"))
    assert [trouble.in_a_row for trouble in scene.record.troubles] == [1]


def test_a_failure_is_news_only_once_enough_have_come_in_a_row():
    scene = job().event(failure("a", alert_after=2))
    assert not scene.record.has_untold_news
    assert scene.event(failure("b", alert_after=2)).record.has_untold_news


MARK_RULES = {
    "a backfill's mark goes when its slot begins": (job().marked("10:00").began("10:00"), None),
    "a retry's stays, as tried": (job().marked("10:00", "r").began("10:00"), Mark(TRIED, "r")),
    "it comes back if the command does not begin": (
        job().marked("10:00", "r").began("10:00").event(NOT_BEGUN),
        Mark(PENDING, "r"),
    ),
    "a retry that gives a slot up has tried it": (
        job().marked("10:00", "r").event(GivenUp("job", TEN, "run-1")),
        Mark(TRIED, "r"),
    ),
    "a success that comes late spares the retry": (
        job().began("10:00").marked("10:00", "r").ended("10:00", "succeeded"),
        Mark(TRIED, "r"),
    ),
}


@pytest.mark.parametrize(("scene", "mark"), MARK_RULES.values(), ids=MARK_RULES)
def test_marks(scene, mark):
    assert scene.record.marks.at(at("10:00")) == mark


MARK_DONE_RULES = {
    "it makes a failure good": (job().ran("10:00", "failed"), "marked_done"),
    "it spares a rerun": (job(rerun_if_died=1).ran("10:00", "died"), "marked_done"),
    "it leaves a slot that has begun meanwhile": (job().began("10:00"), "running"),
    "it leaves a success": (job().ran("10:00"), "succeeded"),
}


@pytest.mark.parametrize(("scene", "status"), MARK_DONE_RULES.values(), ids=MARK_DONE_RULES)
def test_mark_done(scene, status):
    scene.records["job"] = apply(scene.record, [MarkedDone(TEN, at("10:04"))])
    assert (scene.status("10:00", "10:05"), scene.troubles) == (status, [])


def test_a_run_whose_id_begins_as_an_earlier_ones_keeps_its_result():
    scene = Scene().ended("10:00", "succeeded", "abcdef1111").ended("11:00", "failed", "abcdef2222")
    assert scene.status("11:00", "11:05") == "failed"


def test_a_coming_slot_that_is_marked_done_ends_no_trouble():
    scene = job().ran("10:00", "failed")
    scene.records["job"] = apply(scene.record, [MarkedDone((at("11:00"), at("11:00")), at("10:04"))])
    assert (scene.status("11:00", "11:00"), scene.troubles) == ("marked_done", ["failed 10:00"])


EVENTS = [
    Began("job", TEN, "run-2"),
    failure("a"),
    Ended("job", TEN, "run-1", "succeeded"),
    HeldBack("job", TEN, "", SlotState("waiting", "for a reason", "copy")),
    GivenUp("job", TEN, "run-2"),
    MarkedDone(TEN, at("10:04")),
]


@pytest.mark.parametrize("event", EVENTS, ids=lambda event: type(event).__name__)
def test_an_event_changes_a_copy_and_changes_nothing_more_the_second_time(event):
    record = job().marked("10:00", "r").record
    before = record.copy()
    once = apply(record, [event])
    assert record == before != once
    assert apply(once, [event]) == once
