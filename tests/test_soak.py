"""A short soak, and its checker on made-up logs."""

import json
import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.soak.checker import check
from benchmarks.soak.evidence import RESTORE, read_evidence
from benchmarks.soak.jobs import OWED, RERUN, every_slot
from benchmarks.soak.owed_checker import check_owed
from benchmarks.soak.run import Settings, judge, soak, soak_on_the_real_clock
from benchmarks.soak.sabotage import BREAKS, VARIABLE, replacement, variables_that_break

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the soak needs /proc and flock")

FIRST, SECOND, THIRD = JOBS = [f"brief-foreground-{number}" for number in range(3)]
LONG = "long-background-0"
LEASE = 4
NEVER_LOST = every_slot() | RERUN
START = datetime(2026, 3, 2, tzinfo=UTC)


@on_linux
@pytest.mark.slow
@pytest.mark.usefixtures("redis")
class TestOnRedis:
    def test_on_the_real_clock_slots_run_and_none_twice(self, tmp_path):
        settings = Settings(seconds=3, settling=0, runners=2, lease=8, faults=())
        result = soak_on_the_real_clock("redis", settings, tmp_path)
        # It does not wait for the slots that are still under way.
        assert {finding.what for finding in result.unexplained} <= {"silent", "lost"}
        assert result.verdicts.told.ran > 0
        assert not result.tracebacks

    def test_without_faults_every_slot_runs_once_and_in_its_turn(self, tmp_path):
        result = soak("redis", Settings(slots=90, jobs=10, runners=2, lease=8, faults=()), tmp_path)
        plain, owed, told, _ = result.verdicts
        assert result.is_sound
        assert result.findings == []
        assert plain.held_back
        assert owed.ran == owed.slots > 0
        assert told.slots == 3 * (10 + len(OWED))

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
        assert result.count("doubled") == result.count("silent") == result.verdicts.owed.count("lost") == 0
        assert result.verdicts.told.told > 0
        assert {fault.name for fault in result.faults} == set(faults)

    @pytest.mark.parametrize(
        ("broken", "harm", "size"),
        [
            ("claim", "doubled", {"slots": 120, "jobs": 40, "owed": False}),
            ("needs", "early", {"slots": 1, "jobs": 10}),
            ("pool", "overfull", {"slots": 1, "jobs": 10}),
            ("copy", "silent", {"slots": 1, "jobs": 10, "owed": False, "faults": ("kill-holder",)}),
        ],
    )
    def test_a_broken_guard_is_caught(self, tmp_path, broken, harm, size):
        result = soak("redis", Settings(**{"faults": ()} | size, runners=2, broken=broken), tmp_path)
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


def slot_text(number):
    return f"{START + timedelta(minutes=number):%Y-%m-%dT%H:%M:%SZ}"


class Story:
    """Writes a soak's files. Tick N lasts from second N to second N + 1, and is for minute N."""

    def __init__(self, folder):
        self.folder, self.marks, self.events, self.history = folder, "", [], []
        self.slot = self.tick_start = 0

    def start(self, job, parent=1, slot=None):
        slot = slot_text(self.slot if slot is None else slot)
        who = f" {job} {slot} web{parent} {parent} {len(self.marks)}\n"
        self.marks += f"+{who}"
        return who

    def end(self, who, sign="-"):
        self.marks += f"{sign}{who}"

    def run(self, *jobs, parent=1, slot=None):
        for job in jobs:
            self.end(self.start(job, parent, slot))

    def next_tick(self, times=1, running=(), is_spare=False):
        for _ in range(times):
            self.run(*running)
            span = [self.slot, self.slot + 0.99, self.tick_start, len(self.marks)]
            self.events.append(
                {"kind": "tick", "slot": slot_text(self.slot), "span": span, "is_spare": is_spare}
            )
            self.slot, self.tick_start = self.slot + 1, len(self.marks)

    def _log(self, kind, seconds=0, **facts):
        span = [self.slot + 0.5, self.slot + 0.5 + seconds, len(self.marks), len(self.marks)]
        self.events.append({"kind": kind, "span": span, **facts})

    def fault(self, effect, seconds=0, name=None, **facts):
        self._log("fault", seconds, name=name or effect, effect=effect, **facts)

    def edit(self, **periods):
        self._log("edit", periods=periods)

    def alert(self, event, slot=None, job="bill", server=None):
        body = {
            "event": event,
            "job": job,
            "slot": None if slot is None else slot_text(slot),
            "server": server,
        }
        self._log("alert", body=body, sender="file")

    def line(self, outcome, slot, job="bill"):
        self.history.append([len(self.history), job, slot_text(slot), outcome, self.slot])

    def findings(self, jobs=JOBS):
        self._write(jobs=jobs, owed={}, pools={})
        return _in_short(check(read_evidence(self.folder)))

    def owed_findings(self, pools=None, **jobs):
        self._write(jobs=[], owed={job: NEVER_LOST | keys for job, keys in jobs.items()}, pools=pools or {})
        found = _in_short(check_owed(read_evidence(self.folder)))
        return [finding for finding in found if finding[0] != "unfinished" or not finding[3]]

    def verdicts(self, **jobs):
        self._write(is_spare=True, jobs=[], owed=jobs or {"bill": {}}, pools={})
        return judge(self.folder)

    def silent(self, **jobs):
        return [slot for _, _, slot, cause in _in_short(self.verdicts(**jobs).told) if not cause]

    def bad_alerts(self, **jobs):
        return [finding.what for finding in self.verdicts(**jobs).alerts.unexplained]

    def _write(self, is_spare=False, **header):
        self.next_tick(is_spare=is_spare)
        for name, lines in {
            "log": [header | {"lease": LEASE}, *self.events],
            "history": self.history,
        }.items():
            (self.folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        (self.folder / "marks").write_text(self.marks)


def _in_short(verdict):
    return [
        (what, job, (datetime.fromisoformat(slot) - START) // timedelta(minutes=1), cause and cause.name)
        for what, job, slot, cause in verdict.findings
    ]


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
    ("effect", "facts", "cause"),
    [("frozen", {"pid": 1}, None), ("unreachable", {}, None), ("unreachable", {"forgets": 1}, "unreachable")],
)
def test_only_a_store_that_forgets_excuses_an_overlap(story, effect, facts, cause):
    held = story.start(LONG)
    story.fault(effect, 6, **facts)
    story.next_tick(5)
    story.run(LONG, parent=2)
    story.end(held)
    story.next_tick()
    assert [each for each in story.findings([LONG]) if each[0] != "lost"] == [("overlapped", LONG, 5, cause)]


def test_an_overlap_counts_although_the_first_copy_was_killed_and_left_no_mark(story):
    story.start("bill", parent=2)
    story.fault("frozen", 6, pid=2)
    second = story.start("bill", parent=3)
    story.end(second, "!")
    story.end(second)
    assert ("overlapped", "bill", 0, None) in story.owed_findings(bill={})


@pytest.mark.parametrize(
    ("keys", "period", "must_live"),
    [({}, 2, True), ({"without_overlapping": True}, 60, True), ({"without_overlapping": True}, 2, False)],
)
def test_a_copy_may_be_stopped_only_at_its_deadline(story, keys, period, must_live):
    story.edit(bill=period)
    copy = story.start("bill", parent=2)
    story.fault("unreachable", 6)
    story.end(copy, "x")
    story.next_tick()
    [unfinished] = story.verdicts(bill=keys).owed.findings
    assert (unfinished.cause is None) == must_live


def test_a_copy_of_a_job_without_a_timing_has_no_deadline(story):
    story.edit(bill=None)
    copy = story.start("bill", parent=2)
    story.fault("unreachable", 6)
    story.end(copy, "x")
    story.next_tick()
    findings = story.verdicts(bill={"without_overlapping": True}).owed.findings
    assert [each.cause for each in findings if each.what == "unfinished"] == [None]


@pytest.mark.parametrize(("forgets", "cause"), [(0, None), (math.inf, "unreachable")])
def test_only_a_store_that_forgets_excuses_a_double_and_only_in_that_tick(story, forgets, cause):
    story.fault("unreachable", forgets=forgets)
    story.run(FIRST, FIRST)
    story.next_tick()
    story.run(FIRST, FIRST)
    assert story.findings([FIRST]) == [("doubled", FIRST, 0, cause), ("doubled", FIRST, 1, None)]


@pytest.mark.parametrize(("ticks_later", "cause"), [(2, "unreachable"), (4, None)])
def test_a_store_that_forgets_excuses_an_overlap_only_until_the_next_renewal(story, ticks_later, cause):
    first = story.start("bill", parent=2)
    story.fault("unreachable", forgets=math.inf)
    story.next_tick(ticks_later)
    story.run("bill", parent=3)
    story.end(first)
    assert ("overlapped", "bill", ticks_later, cause) in story.owed_findings(bill={})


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
    assert story.owed_findings(bill={}) == [
        ("begun again", "bill", 0, effect) if excused else ("doubled", "bill", 0, None)
    ]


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
    ("effect", "victim"),
    [("frozen", {"pid": 2}), ("killed", {"pid": 2}), ("unreachable", {})],
)
def test_a_rerun_may_never_overlap_the_first_copy(story, effect, victim):
    first = story.start("bill", parent=2)
    story.fault(effect, 6, **victim)
    story.run("bill", parent=3)
    story.end(first, "x")
    assert story.owed_findings(bill={}) == [
        ("begun again", "bill", 0, effect),
        ("overlapped", "bill", 0, None),
    ]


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
        ({"size": 2}, 2, [None]),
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


def test_a_store_that_forgets_excuses_no_slot_that_its_job_had_passed(story):
    story.next_tick()
    story.next_tick(running=["bill"])
    story.fault("unreachable", forgets=math.inf)
    assert story.owed_findings(bill={}) == [("lost", "bill", 0, None), ("lost", "bill", 2, "unreachable")]


def test_after_a_restore_only_a_slot_of_the_present_minute_may_run_again(story):
    story.next_tick(running=["bill"])
    story.next_tick(running=["bill"])
    story.run("bill")
    story.fault("unreachable", name=RESTORE, forgets=math.inf)
    story.run("bill")
    story.run("bill", slot=0)
    found = story.verdicts(bill=every_slot()).owed.findings
    assert [(each.slot, bool(each.cause)) for each in found] == [(slot_text(0), False), (slot_text(2), True)]


def test_without_rerun_if_died_no_kill_excuses_a_second_copy(story):
    story.start("bill", parent=2)
    story.fault("killed", pid=2)
    story.run("bill", parent=3)
    assert [finding.what for finding in story.verdicts(bill=every_slot()).owed.unexplained] == ["doubled"]


@pytest.mark.parametrize(
    ("line", "event", "ticks_later", "silent"),
    [
        ("missed", "missed", 0, []),
        (None, "missed", 0, [0]),
        ("missed", None, 0, [0]),
        ("missed", "died", 0, [0]),
        ("missed", "missed", 40, [0]),
    ],
    ids=["both", "no line", "no alert", "another event", "too late"],
)
def test_a_slot_is_told_by_its_own_line_and_an_alert(story, line, event, ticks_later, silent):
    story.next_tick()
    story.next_tick(2, ["bill"])
    if line:
        story.line(line, 0)
    story.next_tick(ticks_later, ["bill"])
    if event:
        story.alert(event, 0)
    assert story.silent() == silent


@pytest.mark.parametrize(("has_recovered", "silent"), [(False, []), (True, [2])])
def test_an_alert_covers_later_slots_only_until_the_job_has_recovered(story, has_recovered, silent):
    story.next_tick()
    story.line("missed", 0)
    story.alert("missed", 0)
    story.next_tick(1, ["bill"])
    if has_recovered:
        story.alert("recovered", 1)
    story.next_tick()
    story.next_tick(4, ["bill"])
    story.line("missed", 2)
    assert story.silent() == silent


def test_a_row_of_missed_slots_is_one_incident(story):
    story.next_tick(2)
    story.line("missed", 0)
    story.alert("missed", 0)
    story.run("bill")
    story.alert("recovered", 2)
    story.next_tick(5, is_spare=True)
    story.line("missed", 1)
    assert story.silent() == []


def test_a_copy_that_only_began_must_be_told(story):
    story.start("bill", parent=2)
    story.fault("killed", pid=2)
    story.next_tick()
    assert story.silent() == [0]


@pytest.mark.parametrize(("keys", "silent"), [({}, []), ({"on_overlap": "wait"}, [1]), (every_slot(), [1])])
def test_an_overlap_holds_a_slot_back_only_if_the_job_skips_it(story, keys, silent):
    held = story.start("bill")
    story.next_tick(2)
    story.end(held)
    assert story.silent(bill={"without_overlapping": True} | keys) == silent


@pytest.mark.parametrize(("is_told", "silent"), [(True, []), (False, [0, 0])])
def test_a_blocked_slot_is_told_by_the_alert_of_its_cause(story, is_told, silent):
    story.next_tick()
    story.line("missed", 0)
    story.line("skipped_needs", 0, "report")
    if is_told:
        story.alert("missed", 0)
    assert story.silent(bill={}, report={"needs": ["bill"]}) == silent


def test_a_store_that_forgets_excuses_no_silence_that_should_have_ended_before(story):
    story.next_tick()
    story.next_tick(44, ["bill"])
    story.next_tick()
    story.fault("unreachable", forgets=math.inf)
    story.next_tick(2, ["bill"])
    story.next_tick()
    assert story.silent() == [0, 48]


def test_after_an_edit_only_the_slots_of_both_schedules_are_due(story):
    story.edit(bill=60)
    story.next_tick(1, ["bill"])
    story.edit(bill=120)
    story.next_tick(4)
    assert story.silent() == [2, 4]


@pytest.mark.parametrize(("seconds_away", "silent"), [(3, [2, 3]), (600, [])])
def test_the_slots_of_a_short_gap_are_due(story, seconds_away, silent):
    story.edit(bill=60)
    story.next_tick(1, ["bill"])
    story.edit()
    story.next_tick(seconds_away)
    story.edit(bill=60)
    story.next_tick(15, ["bill"])
    assert story.silent() == silent


@pytest.mark.parametrize("event", ["missed", "died", "failed", "blocked", "slow"])
def test_an_alert_about_a_slot_that_went_well_is_false(story, event):
    story.next_tick(1, ["bill"])
    story.alert(event, 0)
    assert story.bad_alerts() == ["false"]


@pytest.mark.parametrize(
    ("server", "ticks_later", "found"), [("web2", 0, []), ("web3", 0, ["false"]), ("web2", 1, ["false"])]
)
def test_died_is_true_only_if_that_server_was_hit_in_time(story, server, ticks_later, found):
    story.run("bill", parent=2)
    story.next_tick(ticks_later)
    story.fault("killed", server=server)
    story.next_tick()
    story.alert("died", 0, server="web2")
    assert story.bad_alerts() == found


@pytest.mark.parametrize(("effect", "found"), [("frozen", ["false"]), ("killed", [])])
def test_a_run_that_succeeded_stays_died_only_if_its_runner_was_killed(story, effect, found):
    story.run("bill", parent=2)
    story.fault(effect, LEASE, server="web2")
    story.line("died", 0)
    story.next_tick()
    assert story.bad_alerts() == found


@pytest.mark.parametrize(("seconds", "found"), [(6, []), (1, ["false"])])
def test_backend_error_is_true_only_after_an_outage(story, seconds, found):
    story.fault("unreachable", seconds)
    story.next_tick(6)
    story.alert("backend_error", job=None, server="web1")
    assert story.bad_alerts() == found


def test_a_freeze_is_no_outage(story):
    story.fault("frozen", 6, pid=1, server="web1")
    story.next_tick(6)
    story.alert("backend_error", job=None, server="web1")
    assert story.bad_alerts() == ["false"]


@pytest.mark.parametrize(("killed_at", "found"), [(2, []), (6, ["repeated"])])
def test_an_event_may_come_twice_only_if_its_sender_was_killed(story, killed_at, found):
    for tick in range(8):
        if tick in (2, 7):
            story.alert("missed", tick - 2)
        if tick == killed_at:
            story.fault("killed", pid=2)
        story.next_tick()
    assert story.bad_alerts() == found


@pytest.mark.parametrize(
    ("missed_slots", "found"), [([0, 6], []), ([0, 6, 7], ["repeated"]), ([6, 7], ["repeated"])]
)
def test_after_a_restore_one_later_slot_may_be_told_within_an_open_incident(story, missed_slots, found):
    story.next_tick()
    story.fault("unreachable", name="restore", forgets=math.inf)
    story.next_tick(8)
    for slot in missed_slots:
        story.alert("missed", slot)
        story.next_tick()
    assert story.bad_alerts() == found


def test_recovered_needs_an_alert_before_it(story):
    story.next_tick(1, ["bill"])
    story.alert("recovered", 0)
    assert story.bad_alerts() == ["repeated"]
