"""The real tick on simulated servers. `python -m tests.model --help` says how to play more seeds."""

import pytest
from cronlock.records.recorder import Recorder
from cronlock.records.seen_here import SeenHere
from cronlock.records.slots import SlotRecord
from cronlock.tick.facts import FactFinder

from cronlock.tick import decide, facts, reasons, take, upkeep
from cronlock.tick.take import Locks
from tests.model.faults import STEPS
from tests.model.promises import play
from tests.model.scenarios import AT_EACH_STEP, AT_RANDOM, SCENARIOS


@pytest.mark.parametrize("name", AT_RANDOM)
def test_the_promises_hold_through_faults_at_random(name):
    assert sum(len(play(AT_RANDOM[name], seed).commands) for seed in range(2))


@pytest.mark.parametrize("name", AT_EACH_STEP)
def test_the_promises_hold_through_a_fault_at_each_step(name):
    steps = next((n for n in range(STEPS) if not play(AT_EACH_STEP[name], n).faults.has_struck), None)
    assert steps, "either no fault struck, or the tick has more steps than STEPS"


def test_a_seed_always_tells_the_same_story():
    first, second = (play(AT_RANDOM["pool"], 1).story for _ in range(2))
    assert first == second


def _nothing(*_):
    return None


def _take_with_a_long_claim(locks, real=Locks.take):
    locks._claim.seconds = locks._lasting_claim.seconds
    real(locks)


def _free_under_any_id(due, record, _, real=take._reruns_if_free):
    return real(due, record, record.id)


def _begin_without_counting(record, stretch, run_id, server, reruns, *others, real=SlotRecord.begin):
    real(record, stretch, run_id, server, 0, *others)


def _take_and_stay_in_the_queue(locks, real=Locks.take):
    locks._leaving = None
    real(locks)


def _presume_all_dead(finder, records):
    return {begun.run_id for record in records for begun in record.begun.values()}


_LEASES = Locks.leases.fget
_BUT_THE_PLACE = property(lambda locks: [lease for lease in _LEASES(locks) if lease is not locks._place])
_BUT_NEEDS = [reason for reason in reasons.REASONS if reason is not reasons.needs_unmet]

# For each guard: what replaces it, the scenario that shows the harm, and the promise that is then broken.
_GUARDS = {
    "the record's check at begin": (
        (take, "_reruns_if_free", lambda *_: 0),
        "freeze until the claim has expired",
        "never twice",
    ),
    "the short claim": ((Locks, "take", _take_with_a_long_claim), "crash", "in the end, once"),
    "the record's id": (
        (take, "_reruns_if_free", _free_under_any_id),
        "freeze until the store has forgotten",
        "never twice",
    ),
    "the remembered revision": ((SeenHere, "revision_of", lambda *_: 0), "old snapshot", "never twice"),
    "runs known only from history": (
        (upkeep, "_follow_history", _nothing),
        "upgrade undone for hours",
        "never twice",
    ),
    "the last release's claim": (
        (Locks, "_keep_claim", lambda *_: True),
        "freeze beside the last release",
        "never twice",
    ),
    "giving back": ((Locks, "give_back", _nothing), "sigterm", "in the end, once"),
    "results kept on disk": ((Recorder, "deliver_left_over", _nothing), "cut off", "in the end, once"),
    "noticing a death": ((FactFinder, "_dead_runs", lambda *_: set()), "crash and rerun", "in the end, once"),
    "the heartbeat": ((FactFinder, "_dead_runs", _presume_all_dead), "reruns", "never twice"),
    "the limit on reruns": (
        (SlotRecord, "begin", _begin_without_counting),
        "dies again and again",
        "never twice",
    ),
    "the record of missed slots": (
        (facts, "write_history", lambda *_: []),
        "crash after a missed slot",
        "no silent skip",
    ),
    "leaving the queue": ((Locks, "take", _take_and_stay_in_the_queue), "crowded pool", "in the end, once"),
    "needs": ((decide, "REASONS", _BUT_NEEDS), "fan-in", "never before its needs"),
    "the place": ((Locks, "leases", _BUT_THE_PLACE), "pool", "never more holders than places"),
}


@pytest.mark.parametrize("guard", _GUARDS)
def test_without_a_guard_a_promise_is_broken(guard, monkeypatch):
    replacement, scenario, promise = _GUARDS[guard]
    monkeypatch.setattr(*replacement)
    with pytest.raises(AssertionError, match=f"^{promise}"):
        for seed in range(2 * STEPS):
            play(SCENARIOS[scenario], seed)
