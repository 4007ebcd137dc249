"""A short soak, and its checker on made-up logs."""

import json
import math
import subprocess
import sys

import pytest

from benchmarks.soak.checker import check
from benchmarks.soak.run import Settings, soak
from benchmarks.soak.sabotage import BREAKS, VARIABLE, replacement, variables_that_break

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the soak needs /proc and flock")

FIRST, SECOND, THIRD = JOBS = [f"brief-foreground-{number}" for number in range(3)]
LONG = "long-background-0"
LEASE = 4


@on_linux
@pytest.mark.usefixtures("redis")
class TestOnRedis:
    def test_without_faults_nothing_is_doubled_lost_or_overlapped(self, tmp_path):
        result = soak("redis", Settings(slots=160, jobs=40, faults=()), tmp_path)
        assert result.is_sound
        assert result.verdict.findings == []
        assert result.verdict.skipped > 0
        assert result.verdict.ran + result.verdict.skipped == 160

    def test_with_faults_nothing_is_doubled_and_all_harm_is_explained(self, tmp_path):
        faults = ("kill-runner", "kill-supervisor", "kill-holder", "lose-replies", "restart")
        result = soak("redis", Settings(slots=1, seconds=120, jobs=60, faults=faults), tmp_path)
        assert result.verdict.unexplained == []
        assert result.is_sound
        assert result.verdict.count("doubled") == 0
        assert {fault.name for fault in result.verdict.faults} == set(faults)

    def test_a_broken_claim_is_caught(self, tmp_path):
        result = soak("redis", Settings(slots=120, jobs=40, faults=(), broken="claim"), tmp_path)
        assert result.verdict.count("doubled") > 0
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

    def start(self, job, parent=1):
        who = f" {job} {self.slot:03} web{parent} {parent} {len(self.marks)}\n"
        self.marks += f"+{who}"
        return who

    def end(self, who):
        self.marks += f"-{who}"

    def run(self, *jobs, parent=1):
        for job in jobs:
            self.end(self.start(job, parent))

    def next_tick(self, times=1):
        for _ in range(times):
            span = [self.slot, self.slot + 0.99, self.tick_start, len(self.marks)]
            self.events.append({"slot": f"{self.slot:03}", "span": span})
            self.slot, self.tick_start = self.slot + 1, len(self.marks)

    def fault(self, effect, seconds=0, **facts):
        span = [self.slot + 0.5, self.slot + 0.5 + seconds, len(self.marks), len(self.marks)]
        self.events.append({"name": effect, "effect": effect, "span": span, **facts})

    def findings(self, jobs=JOBS):
        self.next_tick()
        events = [{"jobs": jobs, "lease": LEASE}, *self.events]
        (self.folder / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
        (self.folder / "marks").write_text(self.marks)
        found = check(self.folder).findings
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
