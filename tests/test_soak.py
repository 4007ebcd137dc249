"""A short soak, and its checker on made-up logs."""

import json
import math
import subprocess
import sys

import pytest

from benchmarks.soak.checker import check
from benchmarks.soak.evidence import read_evidence
from benchmarks.soak.owed_checker import check_owed
from benchmarks.soak.run import Settings, soak
from benchmarks.soak.sabotage import BREAKS, VARIABLE, replacement, variables_that_break

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the soak needs /proc and flock")

FIRST, SECOND, THIRD = JOBS = [f"brief-foreground-{number}" for number in range(3)]
LONG = "long-background-0"
LEASE = 4


@on_linux
@pytest.mark.usefixtures("redis")
class TestOnRedis:
    def test_without_faults_every_slot_runs_once_and_in_its_turn(self, tmp_path):
        result = soak("redis", Settings(slots=60, jobs=20, runners=2, lease=8, faults=()), tmp_path)
        assert result.is_sound
        assert result.verdict.findings == result.owed.findings == []
        assert result.verdict.skipped > 0
        assert result.verdict.ran + result.verdict.skipped == 60
        assert result.owed.ran == result.owed.slots > 0

    def test_with_faults_no_owed_slot_is_lost_and_all_harm_is_explained(self, tmp_path):
        faults = (
            "kill-runner",
            "kill-supervisor",
            "kill-holder",
            "kill-owed-holder",
            "lose-replies",
            "restart",
        )
        settings = Settings(slots=1, seconds=180, jobs=20, runners=2, lease=8, faults=faults)
        result = soak("redis", settings, tmp_path)
        assert result.unexplained == []
        assert result.is_sound
        assert result.verdict.count("doubled") == result.owed.count("lost") == 0
        assert result.owed.count("doubled") > 0
        assert {fault.name for fault in result.verdict.faults} == set(faults)

    @pytest.mark.parametrize(
        ("broken", "harm"), [("claim", "doubled"), ("needs", "early"), ("pool", "overfull")]
    )
    def test_a_broken_guard_is_caught(self, tmp_path, broken, harm):
        size = {"slots": 120, "jobs": 40, "owed": False} if broken == "claim" else {"slots": 1, "jobs": 10}
        result = soak("redis", Settings(**size, runners=2, faults=(), broken=broken), tmp_path)
        assert harm in {finding.what for finding in result.unexplained}
        assert not result.is_sound


@pytest.mark.parametrize("name", BREAKS)
def test_each_break_still_fits_the_code(name):
    owner, attribute, broken = replacement(name)
    assert broken != getattr(owner, attribute)


def test_a_runner_that_cannot_be_broken_does_not_start():
    variables = variables_that_break("claim") | {VARIABLE: "gone"}
    done = subprocess.run([sys.executable, "-c", "print('sound')"], env=variables, capture_output=True)
    assert (done.returncode, done.stdout) == (70, b"")


class Story:
    """Writes a soak's two files. Tick N lasts from second N to second N + 1."""

    def __init__(self, folder):
        self.folder, self.marks, self.events = folder, "", []
        self.slot = self.tick_start = 0

    def start(self, job, parent=1, slot=None):
        who = f" {job} {self.slot if slot is None else slot:03} web{parent} {parent} {len(self.marks)}\n"
        self.marks += f"+{who}"
        return who

    def end(self, who, sign="-"):
        self.marks += f"{sign}{who}"

    def run(self, *jobs, parent=1, slot=None):
        for job in jobs:
            self.end(self.start(job, parent, slot))

    def next_tick(self, times=1):
        for _ in range(times):
            span = [self.slot, self.slot + 0.99, self.tick_start, len(self.marks)]
            self.events.append({"slot": f"{self.slot:03}", "span": span})
            self.slot, self.tick_start = self.slot + 1, len(self.marks)

    def fault(self, effect, seconds=0, **facts):
        span = [self.slot + 0.5, self.slot + 0.5 + seconds, len(self.marks), len(self.marks)]
        self.events.append({"name": effect, "effect": effect, "span": span, **facts})

    def findings(self, jobs=JOBS):
        return self._judge(check, jobs=jobs, owed={}, pools={})

    def owed_findings(self, pools=None, **jobs):
        found = self._judge(check_owed, jobs=[], owed=jobs, pools=pools or {})
        return [finding for finding in found if finding[0] != "unfinished" or not finding[3]]

    def _judge(self, checker, **header):
        self.next_tick()
        events = [header | {"lease": LEASE}, *self.events]
        (self.folder / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
        (self.folder / "marks").write_text(self.marks)
        found = checker(read_evidence(self.folder)).findings
        return [(what, job, int(slot), cause and cause.name) for what, job, slot, cause in found]


@pytest.fixture
def story(tmp_path):
    return Story(tmp_path)


def test_each_harm_is_counted(story):
    story.run(FIRST, FIRST)
    held = story.start(THIRD)
    story.next_tick()
    story.run(*JOBS, parent=2)
    story.end(held)
    story.next_tick()
    story.run(FIRST, SECOND)
    story.start(THIRD)
    assert set(story.findings()) == {
        ("doubled", FIRST, 0, None),
        ("lost", SECOND, 0, None),
        ("overlapped", THIRD, 1, None),
        ("unfinished", THIRD, 2, None),
    }


def test_a_slot_is_skipped_only_while_a_copy_runs(story):
    held = story.start(LONG)
    story.next_tick(2)
    story.end(held)
    story.next_tick()
    assert story.findings([LONG]) == [("lost", LONG, 3, None)]


def test_a_killed_runner_excuses_one_foreground_slot(story):
    story.run(FIRST)
    story.fault("killed", pid=1, lane="brief-foreground")
    assert story.findings() == [("lost", SECOND, 0, "killed"), ("lost", THIRD, 0, None)]


def test_a_kill_excuses_no_slot_that_the_victim_had_passed_or_did_not_handle(story):
    story.run(SECOND, THIRD)
    story.fault("killed", pid=1, lane="brief-foreground")
    assert story.findings([*JOBS, LONG]) == [("lost", FIRST, 0, None), ("lost", LONG, 0, None)]


def test_a_killed_holder_excuses_only_its_own_job_and_only_while_its_lease_lasts(story):
    story.start(LONG)
    story.fault("killed", pid=1, lane="long-background")
    story.run(FIRST, parent=2)
    story.next_tick(7)
    excused = [(job, slot) for _, job, slot, cause in story.findings([LONG, FIRST]) if cause]
    assert excused == [(LONG, slot) for slot in range(1, 7)]


@pytest.mark.parametrize(("lane", "cause"), [("brief-foreground", "killed"), ("brief-background", None)])
def test_a_job_that_was_orphaned_as_it_started_counts_as_the_victims(story, lane, cause):
    story.fault("killed", pid=7, lane=lane)
    story.run(FIRST, parent=1)
    story.next_tick()
    assert story.findings([FIRST]) == [("lost", FIRST, 1, cause)]


@pytest.mark.parametrize(("seconds", "excused"), [(1, []), (6, [4, 5, 6, 7])])
def test_an_outage_excuses_only_the_ticks_that_had_to_give_up(story, seconds, excused):
    story.fault("unreachable", seconds)
    story.next_tick(9)
    assert [slot for _, _, slot, cause in story.findings([FIRST]) if cause] == excused


@pytest.mark.parametrize(
    ("frozen", "seconds", "ticks_later", "cause"),
    [(1, 6, 5, "frozen"), (2, 6, 5, None), (1, 1, 2, None), (1, 6, 1, None), (1, 6, 10, None)],
    ids=["its holder", "another process", "too briefly", "too early", "too late"],
)
def test_a_freeze_excuses_an_overlap_only_if_it_freed_that_lease(story, frozen, seconds, ticks_later, cause):
    held = story.start(LONG)
    story.fault("frozen", seconds, pid=frozen)
    story.next_tick(ticks_later)
    story.run(LONG, parent=2)
    story.end(held)
    assert story.findings([LONG]) == [("overlapped", LONG, ticks_later, cause)]


@pytest.mark.parametrize(("forgets", "cause"), [(0, None), (math.inf, "unreachable")])
def test_only_a_store_that_forgets_excuses_a_double_and_only_in_that_tick(story, forgets, cause):
    story.fault("unreachable", forgets=forgets)
    story.run(FIRST, FIRST)
    story.next_tick()
    story.run(FIRST, FIRST)
    assert story.findings([FIRST]) == [("doubled", FIRST, 0, cause), ("doubled", FIRST, 1, None)]


def test_an_owed_slot_may_run_late_but_no_kill_or_outage_excuses_its_loss(story):
    story.start("bill", parent=2)
    story.fault("killed", pid=2)
    story.next_tick()
    story.fault("unreachable", 8)
    story.next_tick(2)
    story.run("bill", slot=2)
    story.run("bill")
    assert story.owed_findings(bill={}) == [("lost", "bill", 0, None), ("lost", "bill", 1, None)]


def test_a_store_that_forgets_excuses_only_the_slots_that_were_owed_then(story):
    story.fault("unreachable", forgets=math.inf)
    story.next_tick(2)
    assert [cause for *_, cause in story.owed_findings(bill={})] == ["unreachable", "unreachable", None]


@pytest.mark.parametrize(
    ("effect", "seconds", "victim", "excused"),
    [
        ("killed", 0, {"pid": 2}, True),
        ("killed", 0, {"pid": 3}, False),
        ("frozen", 6, {"pid": 2}, True),
        ("frozen", 0.8, {"pid": 2}, False),
        ("unreachable", 6, {"server": "web2"}, True),
        ("unreachable", 6, {"server": "web3"}, False),
        ("unreachable", 6, {}, True),
        ("unreachable", 0.8, {}, False),
    ],
)
def test_a_slot_may_begin_again_only_if_its_holder_was_taken_away(story, effect, seconds, victim, excused):
    story.run("bill", parent=2)
    story.fault(effect, seconds, **victim)
    story.run("bill", parent=3)
    assert story.owed_findings(bill={}) == [("doubled", "bill", 0, effect if excused else None)]


def test_a_kill_does_not_excuse_repeating_a_slot_that_ended_in_an_earlier_tick(story):
    story.run("bill", parent=2)
    story.run("other", parent=2)
    story.next_tick()
    story.run("bill", parent=2)
    story.fault("killed", pid=2)
    story.run("bill", parent=3, slot=0)
    assert story.owed_findings(bill={}) == [("doubled", "bill", 0, None)]


def test_a_later_outage_does_not_explain_a_copy_that_vanished(story):
    story.start("bill", parent=2)
    story.run("bill", parent=2)
    story.next_tick()
    story.run("bill", parent=2)
    story.fault("unreachable", 6)
    assert story.owed_findings(bill={}) == [("unfinished", "bill", 0, None), ("doubled", "bill", 0, None)]


def test_a_copy_that_was_stopped_without_a_fault_is_counted(story):
    story.end(story.start("bill"), "x")
    assert story.owed_findings(bill={}) == [("unfinished", "bill", 0, None), ("lost", "bill", 0, None)]


@pytest.mark.parametrize(
    ("effect", "victim", "cause"),
    [("frozen", {"pid": 2}, "frozen"), ("killed", {"pid": 2}, None), ("unreachable", {}, None)],
)
def test_a_rerun_may_overlap_the_first_copy_only_if_that_was_frozen(story, effect, victim, cause):
    first = story.start("bill", parent=2)
    story.fault(effect, 6, **victim)
    story.run("bill", parent=3)
    story.end(first, "x")
    assert story.owed_findings(bill={}) == [("doubled", "bill", 0, effect), ("overlapped", "bill", 0, cause)]


def test_a_start_is_early_until_all_that_it_needs_has_ended_for_that_slot(story):
    story.run("orders", "stock", "load")
    story.next_tick()
    story.run("orders")
    stock = story.start("stock")
    story.run("load")
    story.end(stock)
    found = story.owed_findings(orders={}, stock={}, load={"needs": ["orders", "stock"]})
    assert found == [("early", "load", 1, None)]


@pytest.mark.parametrize(
    ("pool", "frozen", "causes"),
    [
        ({"size": 3}, None, []),
        ({"size": 2}, None, [None]),
        ({"size": 2}, 2, ["frozen"]),
        ({"size": 1}, 2, [None, None]),
        ({"size": 2, "scope": "server"}, None, []),
        ({"size": 1, "scope": "server"}, None, [None]),
    ],
)
def test_a_pool_is_overfull_with_more_copies_than_places(story, pool, frozen, causes):
    held = [story.start("a", parent=2), story.start("b", parent=3)]
    if frozen:
        story.fault("frozen", 6, pid=frozen)
    story.run("c", parent=3)
    for who in held:
        story.end(who)
    found = story.owed_findings({"db": pool}, **{job: {"pool": "db"} for job in "abc"})
    assert [(what, cause) for what, _, _, cause in found] == [("overfull", cause) for cause in causes]
