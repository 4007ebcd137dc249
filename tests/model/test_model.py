"""The real commands on simulated servers. `python -m tests.model --help` says how to play more seeds."""

import pytest

from cronlock.accounts import look
from cronlock.accounts.seen_here import SeenHere
from cronlock.alerts import incident
from cronlock.records.incidents import AlertRecord
from cronlock.records.leases import Lease
from cronlock.records.run import Outcome
from cronlock.slots import decide, reasons, upkeep
from cronlock.slots.account import Account
from cronlock.slots.reading import Proof
from cronlock.slots.record import SlotRecord
from cronlock.tick import take
from cronlock.tick.recorder import Recorder
from cronlock.tick.take import Locks
from tests.model.faults import STEPS
from tests.model.promises import play
from tests.model.scenarios import AT_EACH_STEP, AT_RANDOM, SCENARIOS
from tests.model.store import SimulatedStore


@pytest.mark.parametrize("name", AT_RANDOM)
def test_the_promises_hold_through_faults_at_random(name):
    assert sum(len(play(AT_RANDOM[name], seed).commands) for seed in range(2))


@pytest.mark.parametrize("name", AT_EACH_STEP)
def test_the_promises_hold_through_a_fault_at_each_step(name):
    steps = next((n for n in range(STEPS) if not play(AT_EACH_STEP[name], n).faults.has_struck), None)
    assert steps, "either no fault struck, or the tick has more steps than STEPS"


def test_a_seed_always_tells_the_same_story():
    first, second = (play(AT_RANDOM["pool"], 1).told() for _ in range(2))
    assert first == second


def _nothing(*_, **__):
    return None


def _claims_for(fixed):
    def lease(key, value, seconds, *others, **named):
        return Lease(key, value, fixed if ":claim:" in key else seconds, *others, **named)

    return lease


def _begin_without_counting(record, result, reruns=0, real=SlotRecord.begin):
    real(record, result)


def _stay_in_the_queue(queue, waiting, leaving, real=take.queue_update):
    return real(queue, waiting, set())


def _with_reading(change, real=upkeep.bring_up_to_date):
    def bring_up_to_date(account, reading):
        change(account, reading)
        return real(account, reading)

    return look, "bring_up_to_date", bring_up_to_date


def _without_runs(account, reading):
    reading.proofs[account.name] = Proof([], [])


def _without_reason(reason):
    return decide, "REASONS", [each for each in reasons.REASONS if each is not reason]


def _ignore_events(event, real=SlotRecord.add_trouble):
    return SlotRecord, "add_trouble", lambda record, new: new.event == event or real(record, new)


def _post_twice(record, *news, real=AlertRecord.post, **named):
    for _ in range(2):
        real(record, *news, **named)


def _as_if_it_waited(backend, request_id, change, real=take.change_request):
    return real(backend, request_id, lambda old: change(old._replace(state=Outcome.WAITING)))


_BUT_THE_PLACE = property(
    lambda locks, real=Locks.leases.fget: [each for each in real(locks) if ":place:" not in each.key]
)
_BUT_THE_LEASE = property(
    lambda locks, real=Locks.leases.fget: [each for each in real(locks) if ":lease:" not in each.key]
)
_TWICE, _LOST, _SILENT = "never twice", "nothing owed is lost", "no slot ends in silence"

# For each guard: what replaces it, the scenario that shows the harm, and the promise that is then broken.
GUARDS = {
    "the record's check at begin": (
        (take, "may_begin", lambda *_: True),
        "freeze until the claim has expired",
        _TWICE,
    ),
    "the short claim": ((take, "Lease", _claims_for(3600)), "crash", _LOST),
    "the record's id": (
        (SlotRecord, "renew_id", lambda record: setattr(record, "id", "same")),
        "freeze until the store has a new record",
        _TWICE,
    ),
    "the age of a reading": (
        _with_reading(lambda _, reading: setattr(reading, "age", 0)),
        "freeze until the store has forgotten",
        _TWICE,
    ),
    "the remembered revision": ((SeenHere, "revision_of", lambda *_: 0), "old snapshot", _TWICE),
    "asking the store whether it went back": (
        (SimulatedStore, "restored_ago", _nothing),
        "old snapshot and new containers",
        _TWICE,
    ),
    "runs known only from history": (_with_reading(_without_runs), "upgrade undone for hours", _TWICE),
    "the claim that version 0.1 sees": ((take, "Lease", _claims_for(40)), "version 0.1", _TWICE),
    "giving back": ((Locks, "give_back", _nothing), "sigterm", _LOST),
    "results kept on disk": (
        (Recorder, "deliver_left_over", _nothing),
        "cut off",
        f"{_LOST}|no result is lost",
    ),
    "noticing a death": (
        _with_reading(lambda _, reading: reading.silent.clear()),
        "crash and rerun",
        f"{_LOST}|{_SILENT}",
    ),
    "the heartbeat": (
        _with_reading(
            lambda account, reading: reading.silent.update(run.run_id for run in account.record.runs)
        ),
        "reruns",
        f"{_TWICE}|no false alert|every view is true|the views agree",
    ),
    "the limit on reruns": ((SlotRecord, "begin", _begin_without_counting), "dies again and again", _TWICE),
    "leaving the queue": ((take, "queue_update", _stay_in_the_queue), "crowded pool", _LOST),
    "needs": (_without_reason(reasons.needs_unmet), "fan-in", "never before its needs"),
    "the place": ((Locks, "leases", _BUT_THE_PLACE), "pool", "never more holders than places"),
    "the lease": ((Locks, "leases", _BUT_THE_LEASE), "short windows", "never more holders than places"),
    "pauses": ((reasons, "pause_of", _nothing), "pauses", "never while paused"),
    "the line for a missed slot": (
        (look, "write_history", _nothing),
        "crash after a missed slot",
        "the views agree",
    ),
    "the alert for a missed slot": (_ignore_events("missed"), "crash after a missed slot", _SILENT),
    "the alert for a death": (_ignore_events("died"), "crash", _SILENT),
    "the alert for a blocked slot": (_ignore_events("blocked"), "a needed job fails", _SILENT),
    "looking again": ((Account, "next_look", lambda *_, **__: float("inf")), "crash", f"{_LOST}|{_SILENT}"),
    "the end of an incident": (
        (incident.Incident, "end", _nothing),
        "crash after a missed slot",
        "every incident ends",
    ),
    "one alert for each event": (
        (AlertRecord, "post", _post_twice),
        "crash after a missed slot",
        "no alert twice",
    ),
    "the count of missed slots": (
        (Account, "count_missed", lambda *_: 0),
        "crash after a missed slot",
        "the views agree",
    ),
    "the slots that an edit takes away": (
        (Account, "left_out", lambda _: iter(())),
        "an edit takes an owed slot away",
        _SILENT,
    ),
    "taking a request": ((take, "change_request", _as_if_it_waited), "starts", _TWICE),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_without_a_guard_a_promise_is_broken(guard, monkeypatch):
    replacement, scenario, promise = GUARDS[guard]
    monkeypatch.setattr(*replacement)
    with pytest.raises(AssertionError, match=f"^({promise})"):
        for seed in range(2 * STEPS):
            play(SCENARIOS[scenario], seed)
