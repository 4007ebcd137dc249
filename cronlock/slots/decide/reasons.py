"""Each reason for which a candidate may not start now.

A new reason is a function here that returns a `Wait`, a `Skip` or None, and its line in `REASONS`.
What it must know of the backend is a field of `Snapshot`, which `tracking/load.py` fills in.

If a slot is to stay owed while it waits:
- return `recorded_wait(...)`, with a new member of `WaitsFor`, and the `CheckAgain` that suits it;
- add the schedule setting that enables it to `Job._is_owed_beyond_plain_catch_up`, so that the slot record
  says who runs its slots.
It then stays owed until the job's next slot, or for its `catch_up`: `Timetable.oldest_owed` has that rule.
`exec` and `backfill` wait for it too. Only `WaitsFor.NEEDS` makes them give up.
"""

from collections.abc import Callable

from cronlock.calendar.timing import HOUR
from cronlock.records.claims import claim_is_kept_until
from cronlock.records.holder import Holder
from cronlock.records.pauses import pause_of
from cronlock.records.run import Outcome
from cronlock.schedule.filters import filtered_at, filtered_here
from cronlock.slots.candidates import (
    Candidate,
    DueSlot,
    FirstTry,
    OwedSlot,
    PlainSlot,
    RecordedSlot,
    RequestedRun,
)
from cronlock.slots.decide.renames import renamed
from cronlock.slots.decisions import CheckAgain, Hold, Skip, Wait, recorded_wait, taken_by
from cronlock.slots.local import Local
from cronlock.slots.needs import state_from_needs
from cronlock.slots.repair import with_command_to_run_anyway
from cronlock.slots.servers import favourite_elsewhere
from cronlock.slots.silent_runs import runs_in_the_way
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import SlotState, SlotStatus, WaitsFor
from cronlock.slots.tracked import TrackedJob
from cronlock.text import duration

# How late a slot under a minute may start once the next one is due too.
_LATE_AFTER = 5
# A scheduled slot that finds the lease held for one of these waits, and then goes first.
_TRIGGERS_THAT_GIVE_WAY = ("backfill", "retry", "start")


def disabled(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """A disabled job has no slots, but may have been asked for."""
    if candidate.request and not candidate.job.enabled:
        return Wait(candidate, "it has 'enabled: false'")
    return None


def filtered(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """By `hosts`, `environments`, `between` or `unless_between`."""
    if not candidate.obeys_guards:
        return None
    excluded = filtered_here(candidate.job) if local.server else None
    if not excluded and not isinstance(candidate, RequestedRun):
        excluded = filtered_at(candidate.job, candidate.slot)
    if not excluded:
        return None
    key, reason = excluded
    state = SlotState(SlotStatus.FILTERED, "it is for another environment") if key == "environments" else None
    return Skip(candidate, Outcome.SKIPPED_FILTER, reason, state, is_quiet=candidate.is_owed, filter=key)


def outside_its_hours(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """What starts later than its slot must keep to `between` and `unless_between` then too."""
    if not (candidate.is_owed or candidate.request):
        return None
    if excluded := filtered_at(candidate.job, int(local.now)):
        _, reason = excluded
        return Wait(candidate, reason, is_quiet=True)
    return None


def without_backend(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    if snapshot.error and (candidate.job.needs_backend or candidate.obeys_needs):
        return Skip(candidate, Outcome.BACKEND_ERROR, str(snapshot.error))
    return None


def paused(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    pause = pause_of(snapshot.pauses, candidate.job, local.server)
    if not pause or not candidate.obeys_guards:
        return None
    reason = pause.in_words()
    if pause.server:
        return Skip(candidate, Outcome.SKIPPED_PAUSED, reason, is_quiet=candidate.is_owed, filter="server")
    if isinstance(candidate, PlainSlot) and (candidate.job.id, candidate.slot) in snapshot.claims:
        # Another server came before the pause. If it dies, only a slot without a state has its claim read.
        return Skip(candidate, Outcome.SKIPPED_PAUSED, reason)
    return Skip(candidate, Outcome.SKIPPED_PAUSED, reason, SlotState(SlotStatus.PAUSED, reason))


def shutting_down(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    if local.stopped_by:
        return _too_late(candidate, f"the runner got {local.stopped_by} before it could start")
    return None


def newer_slot_is_due(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """For a job that is due more often than once a minute."""
    job = candidate.job
    if not candidate.is_in_own_minute or not job.timing.under_a_minute or job.catch_up_all:
        return None
    late = local.now - candidate.start_at
    if late > _LATE_AFTER and any(job.timing.slots(candidate.slot + 1, int(local.now - candidate.delay) + 1)):
        return _too_late(candidate, f"it is {duration(late)} late, and a newer slot is due")
    return None


def may_have_run_unseen(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """This runner is so late, as after a freeze, that nothing would show another server's run."""
    if _is_beyond_claim_and_record(candidate, snapshot, local.now):
        late = duration(local.now - candidate.slot)
        return _too_late(candidate, f"it is {late} late, too late to know if another server ran it")
    return None


def _too_late(candidate: Candidate, reason: str) -> Skip:
    return Skip(candidate, Outcome.SKIPPED_LATE, reason, is_quiet=candidate.is_owed)


def _is_beyond_claim_and_record(candidate: Candidate, snapshot: Snapshot, now: float) -> bool:
    if isinstance(candidate, DueSlot | OwedSlot):
        tracked = snapshot.tracked[candidate.job.id]
        if _record_is_younger(candidate, tracked, now):
            return True
        return _claim_may_have_expired(candidate, now) and not _is_in_its_window(candidate.slot, tracked, now)
    is_won_by_claim = candidate.is_in_own_minute and candidate.is_for_one_server
    return is_won_by_claim and _claim_may_have_expired(candidate, now)


def _claim_may_have_expired(candidate: Candidate, now: float) -> bool:
    return now >= candidate.slot + HOUR and now >= claim_is_kept_until(candidate.job, candidate.slot)


def _record_is_younger(candidate: Candidate, tracked: TrackedJob, now: float) -> bool:
    """Whether the store forgot the slot record, and it was started anew, while this slot waited to start."""
    return isinstance(candidate, DueSlot) and candidate.start_at < tracked.record.since <= now


def _is_in_its_window(slot: int, tracked: TrackedJob, now: float) -> bool:
    """For that long, the slot record tells whether the slot has run."""
    timetable = tracked.timetable
    return timetable is not None and slot >= timetable.oldest_owed(now, tracked.record.states.at(slot))


def marked_done(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """Before its time. `mark-done` leaves a claim, because a plain job's slot record is not read."""
    claim = snapshot.claims.get((candidate.job.id, candidate.slot))
    if not claim or claim.trigger != "mark-done":
        return None
    reason = f"{claim.server} has marked this slot as done"
    return Skip(candidate, Outcome.SKIPPED_OTHER_SERVER, reason, holder=claim.server)


def period_has_had_its_run(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """The job's time has changed, and `reconcile` has held this slot back."""
    if not isinstance(candidate, DueSlot):
        return None
    state = snapshot.tracked[candidate.job.id].record.states.at(candidate.slot)
    if state and state.status == SlotStatus.SAME_PERIOD:
        reason = with_command_to_run_anyway(state.reason, candidate.job, candidate.slot)
        return Skip(candidate, Outcome.SKIPPED_FILTER, reason, filter="period")
    return None


def taken(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """By another server. This only saves calls to the backend: `tick/acquire/` has the last word."""
    job = candidate.job
    if not candidate.is_for_one_server:
        return None
    claim = snapshot.claims.get((job.id, candidate.slot))
    success = snapshot.successes.get((job.id, candidate.slot))
    if isinstance(candidate, RecordedSlot):
        record = snapshot.tracked[job.id].record
        is_claimed = isinstance(candidate, DueSlot) and claim is not None and claim.record == record.id
        if is_claimed or not candidate.may_begin(record):
            taker = record.running(candidate.slot) or claim or success
            return taken_by(candidate, taker.server if taker else None)
    elif claim and not (job.when or job.unless):
        return taken_by(candidate, claim.server)
    if success and not claim:
        reason = f"this slot has already succeeded, on {success.server}"
        return Skip(candidate, Outcome.SKIPPED_OTHER_SERVER, reason, holder=success.server)
    return None


def needs_unmet(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    job = candidate.job
    if not candidate.obeys_needs or not (job.needs or job.empty_needs):
        return None
    retry_id = candidate.request.id if candidate.request else None
    state = state_from_needs(job, candidate.slot, snapshot, local.now, retry_id)
    if state is None:
        return None
    state = state._replace(is_late=candidate.is_catch_up)
    reason = state.reason or ""
    if state.status == SlotStatus.WAITING:
        return Wait(candidate, reason, CheckAgain.POLL_UNDER_WORK, state)
    record = snapshot.tracked[job.id].record
    is_old_news = candidate.is_owed and record.has_status(candidate.slot, {state.status})
    return Skip(candidate, Outcome.SKIPPED_NEEDS, reason, state, is_quiet=is_old_news)


def behind_busy_tick(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """An earlier tick on this server has yet to come to it, and will start it in the order of the file."""
    if not candidate.is_owed:
        return None
    for busy in snapshot.busy_ticks_above(candidate.job):
        if candidate.slot <= busy.tick < snapshot.moment.tick and local.server in (None, busy.server):
            return Wait(candidate, f"it waits its turn behind {busy.job} on {busy.server}", is_quiet=True)
    return None


def schedule_goes_first(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """A long backfill would otherwise keep the lease from the job's scheduled slots."""
    if not candidate.gives_way or not _has_slot_behind_run_by_hand(candidate.job.id, snapshot, local.now):
        return None
    # `backfill` does not wait for a tick to run that slot, but runs it itself.
    check_again = CheckAgain.AT_ONCE if candidate.caller_waits else CheckAgain.NEXT_TICK
    return Wait(candidate, "a scheduled slot goes first", check_again)


def _has_slot_behind_run_by_hand(job_id: str, snapshot: Snapshot, now: float) -> bool:
    if job_id in snapshot.awaited_leases:
        return True
    for _, _, state in snapshot.tracked[job_id].owed_ranges(now):
        if state and state.status == SlotStatus.WAITING and state.waits_for == WaitsFor.RUN_BY_HAND:
            return True
    return False


def copy_running(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """Only for a candidate that would wait. One that would be skipped finds out by taking the lease."""
    if not candidate.waits_for_lease:
        return None
    copy = snapshot.leases.get(candidate.job.id) or _silent_copy(candidate, snapshot)
    return behind_copy(candidate, copy) if copy else None


def _silent_copy(candidate: Candidate, snapshot: Snapshot) -> Holder | None:
    """After an outage a copy's lease has run out, and the copy may yet show itself."""
    tracked = snapshot.tracked.get(candidate.job.id)
    if tracked is None or not candidate.job.catch_up_all:
        return None
    for run in tracked.record.live_runs:
        if run.run_id in snapshot.evidence.silent_runs:
            return Holder(run.run_id, run.server, slot=run.slot, trigger=run.trigger)
    return None


def behind_copy(candidate: Candidate, copy: Holder) -> Hold:
    """For a candidate that waits, while that copy has its job's lease."""
    job = candidate.job
    if is_rival_for_slot(candidate, copy):
        return taken_by(candidate, copy.server)
    check_again = CheckAgain.NEXT_TICK if candidate.is_for_one_server else CheckAgain.IN_A_MOMENT
    if candidate.is_on_time and copy_gives_way(copy):
        reason = f"a {copy.trigger} is running on {copy.server}"
        return recorded_wait(WaitsFor.RUN_BY_HAND, candidate, reason, check_again)._replace(
            holder=copy.server
        )
    if candidate.if_lease_is_busy == "replace" and copy.slot <= candidate.slot and copy.run_id:
        check_again = CheckAgain.AFTER_STOPPING_THE_COPY
    wait = recorded_wait(WaitsFor.COPY, candidate, f"a copy is still running on {copy.server}", check_again)
    # Without a key that asks for waiting, a catch-up that waits is nothing that anybody expects to hear of.
    is_quiet = candidate.is_catch_up and job.on_overlap == "skip" and not job.catch_up_all
    return wait._replace(holder=copy.server, holder_run_id=copy.run_id, is_quiet=is_quiet)


def is_rival_for_slot(candidate: Candidate, copy: Holder) -> bool:
    """Whether it is no earlier copy, but another try for this very slot. That one must be left to run it."""
    if not isinstance(candidate, FirstTry) or not candidate.is_for_one_server:
        return False
    return copy.slot == candidate.slot and copy.trigger != "force"


def copy_gives_way(copy: Holder) -> bool:
    return copy.trigger in _TRIGGERS_THAT_GIVE_WAY


def silent_run(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """For a `retry`, a `start` or a `backfill`."""
    job = candidate.job
    if not candidate.gives_way or job.id not in snapshot.tracked:
        return None
    slot = candidate.slot if candidate.counts_for_slot else None
    server = candidate.request.server if candidate.request else None
    for run in runs_in_the_way(job, slot, server or local.server, snapshot):
        return Wait(candidate, f"a run on {run.server} has gone silent, and may still be running")
    return None


def head_start(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    """By `spread` or `prefer_hosts`."""
    if not local.gives_head_start or not candidate.is_for_one_server or candidate.is_by_hand:
        return None
    if favourite := favourite_elsewhere(candidate.job, candidate.slot, snapshot, local):
        return Wait(candidate, f"{favourite} has a head start", CheckAgain.AFTER_HEAD_START, is_quiet=True)
    return None


Reason = Callable[[Candidate, Snapshot, Local], Hold | None]

# These can begin to apply while a runner takes its locks, so it asks them again just before the command.
LAST_MOMENT_REASONS: list[Reason] = [paused, shutting_down, newer_slot_is_due, may_have_run_unseen]

# The first one that applies is given. A full pool comes after all of them, in `pools.py`.
REASONS: list[Reason] = [
    disabled,
    filtered,
    outside_its_hours,
    without_backend,
    marked_done,
    *LAST_MOMENT_REASONS,
    period_has_had_its_run,
    taken,
    renamed,
    needs_unmet,
    behind_busy_tick,
    schedule_goes_first,
    copy_running,
    silent_run,
    head_start,
]
