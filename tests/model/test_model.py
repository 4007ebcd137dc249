"""The real commands on simulated servers. `python -m tests.model --help` says how to play more seeds."""

from dataclasses import replace

import pytest

from cronlock.alerts import by_subject, incident
from cronlock.records.identity import StoreIdentity
from cronlock.records.incidents import AlertRecord
from cronlock.records.leases import Lease
from cronlock.records.run import Outcome
from cronlock.slots import decide, reconcile, trouble_rules
from cronlock.slots.decide import reasons
from cronlock.slots.events import Began
from cronlock.slots.reconcile import stuck
from cronlock.slots.record import SlotRecord
from cronlock.slots.tracked import TrackedJob
from cronlock.stores import StoreFacts
from cronlock.tick import fleet_watch
from cronlock.tick.acquire import by_claim, by_record, by_request, locks
from cronlock.tick.acquire.by_record import WonByRecord
from cronlock.tick.acquire.locks import Locks
from cronlock.tick.recorder import Recorder
from cronlock.tracking import commit, load
from cronlock.tracking.memory import ServerMemory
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
    def lease(key, value, seconds):
        return Lease(key, value, fixed)

    return lease


def _begin_without_counting(record, events, real=by_record.apply):
    return real(record, [each._replace(reruns=0) if isinstance(each, Began) else each for each in events])


def _stay_in_the_queue(queue, waiting, leaving, real=locks.queue_update):
    return real(queue, waiting, set())


def _has_the_same_id(locks, record):
    return record.id == locks._record.id


def _as_if_just_read(tracked, snapshot, age, real=reconcile.follow_schedule):
    real(tracked, snapshot, 0)


def _with_evidence(change, real=load.with_evidence):
    """`change` gets the snapshot, and returns fields of its evidence."""

    def with_evidence(*arguments):
        snapshot = real(*arguments)
        return snapshot._replace(evidence=snapshot.evidence._replace(**change(snapshot)))

    return load, "with_evidence", with_evidence


def _all_runs_are_silent(snapshot):
    return {
        "silent_runs": {run.run_id for each in snapshot.tracked.values() for run in each.record.open_runs}
    }


def _without_reason(reason):
    return decide, "REASONS", [each for each in reasons.REASONS if each is not reason]


def _never_told(event, real=fleet_watch.troubles_to_tell):
    def troubles_to_tell(*facts):
        return {incident: trouble for incident, trouble in real(*facts).items() if event not in incident}

    return fleet_watch, "troubles_to_tell", troubles_to_tell


def _never_news(event, real=trouble_rules._counted):
    def counted(record, old, new):
        return new if new.event == event else real(record, old, new)

    return trouble_rules, "_counted", counted


def _post_twice(record, *news, real=AlertRecord.post, **named):
    for _ in range(2):
        real(record, *news, **named)


def _as_if_it_waited(backend, request, change, real=by_request.change_request):
    return real(backend, request, lambda old: change(replace(old, state=Outcome.WAITING)))


_BUT_THE_PLACE = property(
    lambda locks, real=Locks.leases.fget: [each for each in real(locks) if ":place:" not in each.key]
)
_BUT_THE_LEASE = property(
    lambda locks, real=Locks.leases.fget: [each for each in real(locks) if ":lease:" not in each.key]
)
_TWICE, _LOST, _SILENT = "never twice", "nothing owed is lost", "no slot ends in silence"
_UNTOLD = "no trouble goes untold"
_THREE_TROUBLES = "hooks fail, a server goes, and a typo"

# For each guard: what replaces it, the scenario that shows the harm, and the promise that is then broken.
GUARDS = {
    "the record's check at begin": (
        (WonByRecord, "_is_still_free", _has_the_same_id),
        "freeze until the claim has expired",
        _TWICE,
    ),
    "the short claim": ((by_record, "Lease", _claims_for(3600)), "crash", _LOST),
    "the record's id": (
        (SlotRecord, "renew_id", lambda record: setattr(record, "id", "same")),
        "freeze until the store has a new record",
        _TWICE,
    ),
    "the age of a snapshot": (
        (reconcile, "follow_schedule", _as_if_just_read),
        "freeze until the store has forgotten",
        _TWICE,
    ),
    "the remembered revision": ((ServerMemory, "revision_of", lambda *_: 0), "old snapshot", _TWICE),
    "asking the store whether it went back": (
        (SimulatedStore, "facts", lambda _: StoreFacts()),
        "old snapshot and new containers",
        _TWICE,
    ),
    "a state folder that vouches": (
        (ServerMemory, "knew_store_before", lambda *_: False),
        "restart while no server ticks",
        f"{_LOST}|no false alert",
    ),
    "ticks that vouch": (
        (StoreIdentity, "is_fresh", lambda *_: False),
        "failover under containers",
        f"{_LOST}|no false alert",
    ),
    "runs known only from history": (
        _with_evidence(lambda _: {"history": {}}),
        "claims only, for hours",
        _TWICE,
    ),
    "the lasting claim": ((by_claim, "Lease", _claims_for(40)), "beside claims only", _TWICE),
    "giving back": ((WonByRecord, "give_back", _nothing), "sigterm", f"{_LOST}|every view is true"),
    "results kept on disk": (
        (Recorder, "deliver_left_over", _nothing),
        "cut off",
        f"{_LOST}|no result is lost",
    ),
    "noticing a death": (
        _with_evidence(lambda _: {"silent_runs": ()}),
        "crash and rerun",
        f"{_LOST}|{_SILENT}",
    ),
    "the heartbeat": (
        _with_evidence(_all_runs_are_silent),
        "reruns",
        f"{_TWICE}|no false alert|every view is true|the views agree",
    ),
    "a result that comes after a silence": (
        (
            SlotRecord,
            "has_ended",
            lambda record, run_id: run_id[:6] in f"{record.recent_ends}{record.silent_runs}",
        ),
        "freeze until the next tick",
        f"no result is lost|{_LOST}|every view is true|the views agree|every incident ends",
    ),
    "the limit on reruns": ((by_record, "apply", _begin_without_counting), "dies again and again", _TWICE),
    "leaving the queue": ((locks, "queue_update", _stay_in_the_queue), "crowded pool", _LOST),
    "needs": (_without_reason(reasons.needs_unmet), "fan-in", "never before its needs"),
    "the place": ((Locks, "leases", _BUT_THE_PLACE), "pool", "never more holders than places"),
    "the lease": ((Locks, "leases", _BUT_THE_LEASE), "short windows", "never more holders than places"),
    "pauses": ((reasons, "pause_of", _nothing), "pauses", "never while paused"),
    "the line for a missed slot": (
        (commit, "write_history", _nothing),
        "crash after a missed slot",
        "the views agree",
    ),
    "the alert for a missed slot": (_never_news("missed"), "crash after a missed slot", _SILENT),
    "the alert for a death": (_never_news("died"), "crash", _SILENT),
    "the alert for a blocked slot": (_never_news("blocked"), "a needed job fails", _SILENT),
    "the alert for a run that is stuck": (_never_news("stuck"), "a hang and a forgotten pause", _UNTOLD),
    "the usual length of a run": (
        (stuck, "_TIMES_AS_LONG", 0),
        "a hang and a forgotten pause",
        "no false alert",
    ),
    "the alert for a pause": (_never_told("paused"), "a hang and a forgotten pause", _UNTOLD),
    "the alert for a hook": (_never_news("hook_failed"), _THREE_TROUBLES, _UNTOLD),
    "the alert for a server": (_never_told("server_gone"), _THREE_TROUBLES, _UNTOLD),
    "the alert for a typo": (_never_told("schedule_error"), _THREE_TROUBLES, _UNTOLD),
    "checking again": (
        (TrackedJob, "next_check", lambda *_, **__: float("inf")),
        "crash",
        f"{_LOST}|{_SILENT}",
    ),
    "the end of an incident": (
        (incident.Incident, "end", _nothing),
        "crash after a missed slot",
        "every incident ends",
    ),
    "an alert for each item": (
        (by_subject, "_subject", lambda case: by_subject._mark(case.tracked.job.group_id)),
        "items fail",
        _SILENT,
    ),
    "one alert for each event": (
        (AlertRecord, "post", _post_twice),
        "crash after a missed slot",
        "no alert twice",
    ),
    "the count of missed slots": (
        (TrackedJob, "count_missed", lambda *_: 0),
        "crash after a missed slot",
        "the views agree",
    ),
    "the slots that an edit takes away": (
        (TrackedJob, "set_aside_slots", lambda _: []),
        "an edit takes an owed slot away",
        _SILENT,
    ),
    "taking a request": ((by_request, "change_request", _as_if_it_waited), "starts", _TWICE),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_without_a_guard_a_promise_is_broken(guard, monkeypatch):
    replacement, scenario, promise = GUARDS[guard]
    monkeypatch.setattr(*replacement)
    with pytest.raises(AssertionError, match=f"^({promise})"):
        for seed in range(2 * STEPS):
            play(SCENARIOS[scenario], seed)
