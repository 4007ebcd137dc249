"""Whether a slot starts, waits or is skipped."""

import pytest

from cronlock.records.requests import RetryRequest, StartRequest
from cronlock.slots.candidates import Backfill, ForcedRun, scheduled_slot
from cronlock.slots.decide import decide
from cronlock.slots.decisions import CheckAgain, Start, Wait
from tests.slots.scene import ALL, Scene, at, clock

WAITS = {"without_overlapping": True, "on_overlap": "wait"}
NEEDS = {"needs": "first"}
REQUEST = {"id": "r", "job": "job", "name": "job", "at": at("10:20"), "until": 0, "within": 0, "by": "ops"}


def in_words(decision):
    slot = clock(decision.candidate.slot)
    if isinstance(decision, Start):
        return f"start {slot} ({decision.candidate.trigger})"
    if isinstance(decision, Wait):
        return f"wait {slot}: {decision.reason}"
    return f"{decision.outcome} {slot}"


def decisions(scene, time, candidates=()):
    jobs = [scene.job] if scene.job.can_be_owed or scene.job.on_request else []
    return decide(candidates, jobs, scene.snapshot(time), scene.local(time))


def due(scene, time="10:00"):
    """The decisions of the tick of 10:00, when it comes to the job at that time."""
    return decisions(scene, time, [scheduled_slot(scene.job, at("10:00"))])


START = ["start 10:00 (schedule)"]

DUE_RULES = {
    "a slot that nothing holds back starts": (Scene(), START),
    "hosts keeps it from other servers": (Scene(hosts="no-such-host"), ["skipped_filter 10:00"]),
    "between keeps it to its hours": (Scene(between="11:00-12:00"), ["skipped_filter 10:00"]),
    "a pause holds it back": (Scene().paused(), ["skipped_paused 10:00"]),
    "so does one of the fleet": (Scene().paused(job=None), ["skipped_paused 10:00"]),
    "unless it has even_when_paused": (Scene(even_when_paused=True).paused(job=None), START),
    "a server's pause holds only there": (Scene().paused(server="b"), START),
    "a job that seems renamed obeys its former pause": (
        Scene().renamed().paused(job="old"),
        ["skipped_paused 10:00"],
    ),
    "and waits for its former copy": (
        Scene().renamed(running=["9:00"]),
        [
            "wait 10:00: it seems to be a rename of 'old', which is still running on b. "
            "If it is, write id: 'old'"
        ],
    ),
    "and repeats no slot of its former self": (
        Scene().renamed(begun=["10:00"]),
        ["skipped_other_server 10:00"],
    ),
    "but runs the next": (Scene().renamed(begun=["9:00"]), START),
    "one for every server minds only this server's": (
        Scene(on_one_server=False).renamed(running=["10:00"], begun=["10:00"]),
        START,
    ),
    "a job that goes on long after the deploy is another job": (
        Scene().renamed(running=["10:00"], begun=["10:00"], started="10:11"),
        START,
    ),
    "a job with a lock needs the backend": (Scene().backend_down(), ["backend_error 10:00"]),
    "one without does not": (Scene(on_one_server=False).backend_down(), START),
    "a runner that is told to stop starts nothing": (
        Scene().here(stopped_by="SIGTERM"),
        ["skipped_late 10:00"],
    ),
    "another server's claim takes it": (Scene().claimed("10:00"), ["skipped_other_server 10:00"]),
    "so does a run in the slot record, without any claim": (
        Scene(catch_up="1h").ran("10:00", "failed"),
        ["skipped_other_server 10:00"],
    ),
    "but not from a job that runs on every server": (Scene(on_one_server=False).claimed("10:00"), START),
    "it waits for the jobs that it needs": (
        Scene(**NEEDS).began("10:00", name="first"),
        ["wait 10:00: it needs first, which has not succeeded yet"],
    ),
    "and starts once they have succeeded": (Scene(**NEEDS).ran("10:00", name="first"), START),
    "it is blocked if one has failed": (
        Scene(**NEEDS).ran("10:00", "failed", name="first"),
        ["skipped_needs 10:00"],
    ),
    "unless any outcome will do": (
        Scene(needs=[{"job": "first", "outcome": "any"}]).ran("10:00", "failed", name="first"),
        START,
    ),
    "with on_overlap: wait, it waits for a copy": (
        Scene(**WAITS).leased("9:00"),
        ["wait 10:00: a copy is still running on b"],
    ),
    "a copy for this very slot has taken it": (
        Scene(**WAITS).leased("10:00"),
        ["skipped_other_server 10:00"],
    ),
    "it takes a pool's free place": (Scene(pool="db").pool(), START),
    "and waits if there is none": (
        Scene(pool="db").pool(is_full=True),
        ["wait 10:00: the pool db has no free place"],
    ),
    "or if another job has waited longer": (
        Scene(pool="db").pool(queue=["first"]),
        ["wait 10:00: the pool db has no free place"],
    ),
    "but it passes a backfill that waits": (Scene(pool="db").pool(queue=["first"], gives_way=True), START),
    "it leaves a preferred host its head start": (
        Scene(prefer_hosts="b").here(gives_head_start=True),
        ["wait 10:00: any of b has a head start"],
    ),
    "and starts after that": (Scene(prefer_hosts="b"), START),
}


@pytest.mark.parametrize(("scene", "expected"), DUE_RULES.values(), ids=DUE_RULES)
def test_a_slot_in_its_own_minute(scene, expected):
    assert list(map(in_words, due(scene))) == expected


FREEZE_RULES = {
    "a runner may be late for as long as another's claim would last": (Scene(), "11:59", START),
    "and no longer": (Scene(), "12:00", ["skipped_late 10:00"]),
    "a job without a claim may be as late as it likes": (Scene(on_one_server=False), "14:00", START),
    "so may a slot that its record still owes": (
        Scene(without_overlapping=True, **ALL),
        "14:00",
        START,
    ),
}


@pytest.mark.parametrize(("scene", "time", "expected"), FREEZE_RULES.values(), ids=FREEZE_RULES)
def test_a_runner_that_was_frozen(scene, time, expected):
    assert list(map(in_words, due(scene, time))) == expected


# What a tick at 11:30 decides.
OWED_RULES = {
    "catch_up starts the latest slot": (Scene(catch_up="6h"), ["start 11:00 (catch_up)"]),
    "slots: all starts the oldest, and one at a time": (Scene(**ALL), ["start 10:00 (catch_up)"]),
    "and goes on after a failure": (Scene(**ALL).ran("10:00", "failed"), ["start 11:00 (catch_up)"]),
    "a catch-up waits for a copy, where a slot on time is skipped": (
        Scene(catch_up="6h", without_overlapping=True).leased("9:00"),
        ["wait 11:00: a copy is still running on b"],
    ),
    "it keeps to the job's hours": (
        Scene(catch_up="6h", between="9:00-11:00"),
        ["wait 11:00: 11:30 is outside 09:00-11:00"],
    ),
    "a slot that has only waited is still on time": (
        Scene(**WAITS).held("11:00", "waiting", "copy"),
        ["start 11:00 (schedule)"],
    ),
    "a slot whose run died is rerun": (
        Scene(rerun_if_died=True).ran("11:00", "died"),
        ["start 11:00 (rerun)"],
    ),
    "a slot is left to a busy tick on this server": (
        Scene(catch_up="6h").busy_with_first("11:00"),
        ["wait 11:00: it waits its turn behind first on a"],
    ),
    "but not to one on another": (
        Scene(catch_up="6h").busy_with_first("11:00", "b"),
        ["start 11:00 (catch_up)"],
    ),
    "a runner does not try again what it has left to a later tick": (
        Scene(**ALL).here(left_through={"job": at("10:00")}),
        ["start 11:00 (catch_up)"],
    ),
}


@pytest.mark.parametrize(("scene", "expected"), OWED_RULES.values(), ids=OWED_RULES)
def test_owed_slots(scene, expected):
    assert list(map(in_words, decisions(scene, "11:30"))) == expected


def asked(request, **keys):
    return Scene(on_request=True, **keys).here(requests={"job": [request]})


REQUEST_RULES = {
    "a start is one extra run": (asked(StartRequest(**REQUEST)), ["start 10:20 (start)"]),
    "it ignores what the job needs": (
        asked(StartRequest(**REQUEST), **NEEDS).ran("10:00"),
        ["start 10:20 (start)"],
    ),
    "it obeys a pause": (asked(StartRequest(**REQUEST)).paused(), ["skipped_paused 10:20"]),
    "it waits for a copy": (
        asked(StartRequest(**REQUEST), without_overlapping=True).leased("10:00"),
        ["wait 10:20: a copy is still running on b"],
    ),
    "and for a disabled job": (
        asked(StartRequest(**REQUEST), enabled=False),
        ["wait 10:20: it has 'enabled: false'"],
    ),
    "a retry runs its oldest marked slot": (
        asked(RetryRequest(**REQUEST)).marked("8:00", "r").marked("9:00", "r"),
        ["start 8:00 (retry)"],
    ),
    "one at a time": (
        asked(RetryRequest(**REQUEST)).marked("8:00", "r").marked("9:00", "r").began("8:00"),
        [],
    ),
    "and no other retry's": (asked(RetryRequest(**REQUEST)).marked("8:00", "another"), []),
}


@pytest.mark.parametrize(("scene", "expected"), REQUEST_RULES.values(), ids=REQUEST_RULES)
def test_requests(scene, expected):
    assert list(map(in_words, decisions(scene, "10:30"))) == expected


BY_HAND_RULES = {
    "--force passes over a pause, a claim and needs": (
        ForcedRun,
        Scene(**NEEDS).paused().claimed("8:00"),
        "start 8:00 (force)",
    ),
    "it does not wait for a pool": (ForcedRun, Scene(pool="db").pool(is_full=True), "skipped_running 8:00"),
    "a backfill runs a marked slot": (Backfill, Scene().marked("8:00"), "start 8:00 (backfill)"),
    "and none whose mark another has used": (Backfill, Scene(), "skipped_other_server 8:00"),
    "it lets a scheduled slot that has waited for it go first": (
        Backfill,
        Scene(without_overlapping=True).marked("8:00").held("10:00", "waiting", "backfill"),
        "wait 8:00: a scheduled slot goes first",
    ),
}


@pytest.mark.parametrize(("kind", "scene", "expected"), BY_HAND_RULES.values(), ids=BY_HAND_RULES)
def test_commands_on_this_machine(kind, scene, expected):
    [decision] = decide(
        [kind(scene.job, at("8:00"), "ops")], [], scene.snapshot("10:30"), scene.local("10:30")
    )
    assert in_words(decision) == expected


CHECK_AGAIN_RULES = {
    "any tick can start a slot behind a copy": (Scene(**WAITS).leased("9:00"), CheckAgain.NEXT_TICK),
    "on_overlap: replace stops the copy": (
        Scene(without_overlapping=True, on_overlap="replace").leased("9:00"),
        CheckAgain.AFTER_STOPPING_THE_COPY,
    ),
    "but never one for a later slot": (
        Scene(without_overlapping=True, on_overlap="replace").leased("11:00"),
        CheckAgain.NEXT_TICK,
    ),
    "work watches a need": (Scene(**NEEDS).began("10:00", name="first"), CheckAgain.POLL_UNDER_WORK),
    "and a pool": (Scene(pool="db").pool(is_full=True), CheckAgain.POLL_UNDER_WORK),
}


@pytest.mark.parametrize(("scene", "expected"), CHECK_AGAIN_RULES.values(), ids=CHECK_AGAIN_RULES)
def test_when_a_wait_is_checked_again(scene, expected):
    [wait] = due(scene)
    assert wait.check_again == expected


def test_a_slot_that_each_server_must_run_keeps_asking_while_a_backfill_has_the_lease():
    scene = Scene(on_one_server=False, without_overlapping=True).leased("8:00", "backfill")
    [wait] = decisions(scene, "10:00", [scheduled_slot(scene.job, at("10:00")).on_busy_lease("wait")])
    assert (wait.reason, wait.check_again) == ("a backfill is running on b", CheckAgain.IN_A_MOMENT)
