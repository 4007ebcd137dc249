"""Each reason for which a slot may not start now. The first one in `REASONS` that applies is given. Pure."""

from cronlock.calendar.timing import HOUR
from cronlock.records.claims import claim_is_kept_until
from cronlock.records.pauses import pause_of
from cronlock.records.run import Outcome
from cronlock.schedule.filters import filtered_at, filtered_here
from cronlock.text import duration, iso
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.owed import may_still_succeed, oldest_in_window
from cronlock.tick.placement import favourite_elsewhere
from cronlock.tick.plan import Due

# How late a slot under a minute may start once the next one is due too.
_GRACE = 5


def filtered(due: Due, situation: Situation) -> Decision | None:
    if due.trigger == "force":
        return None
    if excluded := (situation.server and filtered_here(due.job)) or filtered_at(due.job, due.slot):
        return Decision(due, Outcome.SKIPPED_FILTER, excluded[1], filter=excluded[0], is_quiet=due.is_owed)
    if due.is_owed and (excluded := filtered_at(due.job, int(situation.now))):
        return Decision(due, Outcome.WAITING, excluded[1], waits_for="its hours", is_quiet=True)
    return None


def without_backend(due: Due, situation: Situation) -> Decision | None:
    if (error := situation.facts.error) and (due.job.needs_backend or due.is_kept):
        return Decision(due, Outcome.BACKEND_ERROR, str(error))
    return None


def paused(due: Due, situation: Situation) -> Decision | None:
    job = due.job
    pause = pause_of(situation.facts.pauses, job.name, job.even_when_paused, situation.server)
    if pause and due.trigger != "force":
        only_here = "server" if pause.server else None
        is_quiet = due.is_owed and bool(only_here)
        return Decision(due, Outcome.SKIPPED_PAUSED, pause.in_words(), filter=only_here, is_quiet=is_quiet)
    return None


def too_late(due: Due, situation: Situation) -> Decision | None:
    job, now = due.job, situation.now
    late = now - due.start_at
    if situation.stopped_by:
        reason = f"the runner got {situation.stopped_by} before it could start"
    elif due.is_timed and late > _GRACE and not job.catch_up_all and _has_newer_slot(due, now):
        reason = f"it is {duration(late)} late, and a newer slot is due"
    elif _claim_may_have_expired(due, now) or _record_began_later(due, situation):
        reason = f"it is {duration(now - due.slot)} late, too late to know if another server ran it"
    else:
        return None
    return Decision(due, Outcome.SKIPPED_LATE, reason, is_quiet=due.is_owed)


def taken(due: Due, situation: Situation) -> Decision | None:
    """Only a first look, which spares requests. The claim and the slot record have the last word."""
    job, facts = due.job, situation.facts
    if not due.is_for_one_server or due.trigger == "rerun":
        return None
    claim, success = facts.claims.get((job.name, due.slot)), facts.successes.get((job.name, due.slot))
    if due.is_kept:
        record = facts.records[job.name]
        is_free = (
            due.slot in record.to_backfill if due.trigger == "backfill" else due.slot not in record.taken
        )
        if not is_free or record.is_running(due.slot) or (claim and claim.record == record.id):
            taker = record.begun.get(due.slot) or claim or success
            return taken_by(due, taker.server if taker else None)
    elif claim and not (job.when or job.unless):
        return taken_by(due, claim.server)
    if success and not claim:
        reason = f"this slot has already succeeded, on {success.server}"
        return Decision(due, Outcome.SKIPPED_OTHER_SERVER, reason, success.server)
    return None


def needs_unmet(due: Due, situation: Situation) -> Decision | None:
    waiting = None
    for name in due.job.needs if due.is_kept else ():
        needed, record = situation.schedule.find(name), situation.facts.records[name]
        slot = next(iter(needed.timing.latest(due.slot)), None) if needed else None
        if not needed or slot is None:
            reason = f"it needs {name}, which has had no slot yet"
        elif slot in record.succeeded:
            continue
        elif may_still_succeed(needed, record, slot, situation.now):
            reason = f"it needs {name}, which has not succeeded for {iso(slot)} yet"
            waiting = waiting or Decision(due, Outcome.WAITING, reason, waits_for="needs")
            continue
        else:
            reason = f"it needs {name}, which did not succeed for {iso(slot)}"
        is_old_news = due.is_owed and due.slot in situation.facts.records[due.job.name].held
        return Decision(due, Outcome.SKIPPED_NEEDS, reason, waits_for="needs", is_quiet=is_old_news)
    return waiting


def copy_running(due: Due, situation: Situation) -> Decision | None:
    """For a slot that would rather be skipped, taking the lease is what tells."""
    job, facts = due.job, situation.facts
    if not due.waits_for_lease:
        return None
    begun = facts.records[job.name].begun.values() if job.catch_up_all and due.is_kept else ()
    lease = facts.leases.get(job.name)
    if not (copy := lease or next((each for each in begun if not each.died), None)):
        return None
    is_first_try = due.trigger in ("schedule", "catch_up")
    if (
        lease
        and lease.slot == due.slot
        and lease.trigger == due.trigger
        and is_first_try
        and due.is_for_one_server
    ):
        return taken_by(due, lease.server)
    stops = (
        lease.run_id
        if lease and job.on_overlap == "replace" and is_first_try and lease.slot <= due.slot
        else None
    )
    is_quiet = due.trigger == "catch_up" and job.on_overlap == "skip" and not job.catch_up_all
    reason = f"a copy is still running on {copy.server}"
    return Decision(
        due, Outcome.WAITING, reason, copy.server, waits_for="copy", is_quiet=is_quiet, stops=stops
    )


def head_start(due: Due, situation: Situation) -> Decision | None:
    if not situation.gives_head_start or not due.is_for_one_server or due.trigger == "backfill":
        return None
    if favourite := favourite_elsewhere(due, situation):
        return Decision(
            due, Outcome.WAITING, f"{favourite} has a head start", waits_for="favourite", is_quiet=True
        )
    return None


REASONS = [filtered, without_backend, paused, too_late, taken, needs_unmet, copy_running, head_start]


def taken_by(due: Due, server: str | None) -> Decision:
    reason = f"{server} took this slot" if server else "this slot has been taken already"
    return Decision(due, Outcome.SKIPPED_OTHER_SERVER, reason, server, is_quiet=due.is_owed)


def _has_newer_slot(due: Due, now: float) -> bool:
    timing = due.job.timing
    return timing.under_a_minute and any(timing.slots(due.slot + 1, int(now - due.delay) + 1))


def _record_began_later(due: Due, situation: Situation) -> bool:
    """As when the store has forgotten it, while this slot waited its turn."""
    record = situation.facts.records.get(due.job.name) if due.is_kept and due.trigger == "schedule" else None
    return bool(record and due.start_at < record.since <= situation.now)


def _claim_may_have_expired(due: Due, now: float) -> bool:
    job = due.job
    if (
        due.trigger in ("force", "backfill")
        or not (job.on_one_server or due.is_kept)
        or now < due.slot + HOUR
    ):
        return False
    outlives_newer = due.trigger == "rerun" or bool(job.needs)
    is_in_window = due.is_kept and due.slot >= oldest_in_window(job, now, outlives_newer=outlives_newer)
    return not is_in_window and now >= claim_is_kept_until(job, due.slot)
