"""Each reason for which a slot may not start now. The first one in `REASONS` that applies is given."""

from typing import NamedTuple

from cronlock.calendar.timing import HOUR
from cronlock.records.claims import claim_is_kept_until
from cronlock.records.holder import Holder
from cronlock.records.pauses import pause_of
from cronlock.records.run import Outcome, Run
from cronlock.schedule.filters import filtered_at, filtered_here
from cronlock.slots.reading import Reading
from cronlock.slots.record import SlotRecord
from cronlock.slots.rules import TRIGGERS_THAT_GIVE_WAY, Due
from cronlock.slots.servers import favourite_elsewhere
from cronlock.slots.states import USED_UP, Fate, State
from cronlock.text import duration

# How late a slot under a minute may start once the next one is due too.
_GRACE = 5


class Decision(NamedTuple):
    due: Due
    # None: start it.
    outcome: Outcome | None = None
    reason: str | None = None
    holder: str | None = None
    filter: str | None = None
    # What the slot record is to say, if this holds for every server.
    state: State | None = None
    # As in a state, or: favourite, its turn, the schedule.
    waits_for: str | None = None
    # Not worth a line or a record: it is old news, or another server's business.
    is_quiet: bool = False
    # The place in its pool that it should take.
    place: int | None = None
    # The run that it should stop first.
    stops: str | None = None

    @property
    def is_about_this_server(self) -> bool:
        """Whether another server may well decide otherwise."""
        is_local = (
            self.outcome in (Outcome.SKIPPED_LATE, Outcome.BACKEND_ERROR) or self.waits_for == "favourite"
        )
        return is_local or self.filter in ("hosts", "environments", "server")

    def as_run(self) -> Run:
        run = new_run(self.due)
        self.explain(run)
        return run.once_in_the_fleet() if self.outcome in (Outcome.WAITING, Outcome.SKIPPED_NEEDS) else run

    def explain(self, run: Run) -> None:
        run.outcome, run.reason = self.outcome or Outcome.DUE, self.reason
        run.holder, run.filter = self.holder, self.filter


def new_run(due: Due) -> Run:
    run = Run(
        due.job.name, due.slot, trigger=due.rules.trigger, params=due.params, by=due.by, job_id=due.job.id
    )
    run.request = due.for_retry
    if request := due.request:
        run.request, run.params, run.by = request.id, request.params or None, request.by
    return run


def waiting(due: Due, waits_for: str, reason: str) -> Decision:
    state = State(Fate.WAITING, reason, waits_for, is_late=due.rules.trigger == "catch_up")
    return Decision(due, Outcome.WAITING, reason, state=state, waits_for=waits_for)


def taken_by(due: Due, server: str | None) -> Decision:
    reason = f"{server} took this slot" if server else "this slot has been taken already"
    return Decision(due, Outcome.SKIPPED_OTHER_SERVER, reason, server, is_quiet=due.rules.is_owed)


def may_begin(due: Due, record: SlotRecord) -> bool:
    match due.rules.begins_if:
        case "unused":
            return not due.rules.is_for_one_server or not record.has_fate(due.slot, USED_UP)
        case "open":
            return record.is_open(due.slot)
        case "died":
            dead = record.dead(due.slot)
            return bool(dead and dead.run_id == due.replaces and dead.reruns < due.job.rerun_if_died)
        case "wanted":
            mark = record.wanted.of(due.slot)
            is_its_own = mark and (not due.request or mark.reason == due.request.id)
            return bool(mark and is_its_own and mark.fate == Fate.OWED) and not record.running(due.slot)
    return True


def filtered(due: Due, reading: Reading) -> Decision | None:
    if not due.rules.obeys_guards:
        return None
    if not due.job.enabled and due.request:
        return Decision(due, Outcome.WAITING, "it has 'enabled: false'")
    is_slot = due.rules.counts_for_slot or not due.request
    if excluded := (reading.server and filtered_here(due.job)) or (
        is_slot and filtered_at(due.job, due.slot)
    ):
        key, reason = excluded
        state = State(Fate.FILTERED, "it is for another environment") if key == "environments" else None
        return Decision(
            due, Outcome.SKIPPED_FILTER, reason, filter=key, state=state, is_quiet=due.rules.is_owed
        )
    if (due.rules.is_owed or due.request) and (excluded := filtered_at(due.job, int(reading.now))):
        return Decision(due, Outcome.WAITING, excluded[1], waits_for="its hours", is_quiet=True)
    return None


def without_backend(due: Due, reading: Reading) -> Decision | None:
    if reading.error and (due.job.needs_backend or due.rules.needs_account):
        return Decision(due, Outcome.BACKEND_ERROR, str(reading.error))
    return None


def paused(due: Due, reading: Reading) -> Decision | None:
    if not due.rules.obeys_guards or not (pause := pause_of(reading.pauses, due.job, reading.server)):
        return None
    if pause.server:
        return Decision(
            due, Outcome.SKIPPED_PAUSED, pause.in_words(), filter="server", is_quiet=due.rules.is_owed
        )
    return Decision(due, Outcome.SKIPPED_PAUSED, pause.in_words(), state=State(Fate.PAUSED, pause.in_words()))


def too_late(due: Due, reading: Reading) -> Decision | None:
    job, now = due.job, reading.now
    late = now - due.start_at
    if reading.stopped_by:
        reason = f"the runner got {reading.stopped_by} before it could start"
    elif due.is_timed and late > _GRACE and not job.catch_up_all and _has_newer_slot(due, now):
        reason = f"it is {duration(late)} late, and a newer slot is due"
    elif _may_have_run_unseen(due, reading):
        reason = f"it is {duration(now - due.slot)} late, too late to know if another server ran it"
    else:
        return None
    return Decision(due, Outcome.SKIPPED_LATE, reason, is_quiet=due.rules.is_owed)


def taken(due: Due, reading: Reading) -> Decision | None:
    """Only a first look, which spares requests. The claim and the slot record have the last word."""
    job = due.job
    if not due.rules.is_for_one_server:
        return None
    claim, success = reading.claims.get((job.name, due.slot)), reading.successes.get((job.name, due.slot))
    if due.rules.begins_if:
        record = reading.accounts[job.name].record
        is_claimed = claim and claim.record == record.id and due.rules.begins_if == "unused"
        if is_claimed or not may_begin(due, record):
            taker = record.running(due.slot) or claim or success
            return taken_by(due, taker.server if taker else None)
    elif claim and not (job.when or job.unless):
        return taken_by(due, claim.server)
    if success and not claim:
        reason = f"this slot has already succeeded, on {success.server}"
        return Decision(due, Outcome.SKIPPED_OTHER_SERVER, reason, success.server)
    return None


def needs_unmet(due: Due, reading: Reading) -> Decision | None:
    if not due.rules.obeys_needs or not (due.job.needs or due.job.empty_needs):
        return None
    account = reading.accounts[due.job.name]
    if not (state := account.unmet_need(due.slot, reading.now, due.request.id if due.request else None)):
        return None
    state, old = state._replace(is_late=due.rules.trigger == "catch_up"), account.record.states.of(due.slot)
    if state.fate == Fate.WAITING:
        return Decision(due, Outcome.WAITING, state.reason, state=state, waits_for="needs")
    is_old_news = due.rules.is_owed and old is not None and old.fate == state.fate
    return Decision(
        due, Outcome.SKIPPED_NEEDS, state.reason, state=state, waits_for="needs", is_quiet=is_old_news
    )


def not_its_turn(due: Due, reading: Reading) -> Decision | None:
    """An earlier tick on this server has yet to come to it, and would start it in the file's order."""
    for turn in reading.turns_ahead(due.job) if due.rules.is_owed else ():
        if due.slot <= turn.tick < reading.tick and reading.server in (None, turn.server):
            reason = f"it waits its turn behind {turn.job} on {turn.server}"
            return Decision(due, Outcome.WAITING, reason, waits_for="its turn", is_quiet=True)
    return None


def gives_way(due: Due, reading: Reading) -> Decision | None:
    if due.rules.trigger not in TRIGGERS_THAT_GIVE_WAY or not due.rules.is_by_hand:
        return None
    owed = (state for _, _, state in reading.accounts[due.job.name].owed_stretches(reading.now) if state)
    if due.job.name in reading.awaited or any(
        (each.fate, each.waits_for) == (Fate.WAITING, "backfill") for each in owed
    ):
        return Decision(due, Outcome.WAITING, "a scheduled slot goes first", waits_for="the schedule")
    return None


def copy_running(due: Due, reading: Reading) -> Decision | None:
    """For a slot that would rather be skipped, taking the lease is what tells."""
    job, rules = due.job, due.rules
    if not rules.waits_for_lease:
        return None
    copy = reading.leases.get(job.name)
    if not copy and job.catch_up_all and (account := reading.accounts.get(job.name)):
        # After an outage its lease has run out, and it may yet show itself.
        silent = (run for run in account.record.runs if run.run_id in reading.silent and not run.died)
        copy = next(
            (Holder(run.run_id, run.server, slot=run.slot, trigger=run.trigger) for run in silent), None
        )
    return behind_copy(due, copy) if copy else None


def behind_copy(due: Due, copy: Holder) -> Decision:
    job, rules = due.job, due.rules
    is_first_try = rules.begins_if in ("unused", "open")
    if is_first_try and rules.is_for_one_server and copy.slot == due.slot and copy.trigger != "force":
        # No earlier copy, but another try for this very slot. One of the two must be left to run it.
        return taken_by(due, copy.server)
    if copy.trigger in TRIGGERS_THAT_GIVE_WAY and rules.trigger == "schedule":
        return waiting(due, "backfill", f"a {copy.trigger} is running on {copy.server}")._replace(
            holder=copy.server
        )
    stops = copy.run_id if rules.if_lease_is_busy == "replace" and copy.slot <= due.slot else None
    is_quiet = rules.trigger == "catch_up" and job.on_overlap == "skip" and not job.catch_up_all
    decision = waiting(due, "copy", f"a copy is still running on {copy.server}")
    return decision._replace(holder=copy.server, is_quiet=is_quiet, stops=stops)


def guards_passed_over(due: Due, reading: Reading) -> list[str]:
    """What would have held a forced run back."""
    job, pause = due.job, pause_of(reading.pauses, due.job, reading.server)
    filters = filter(None, [filtered_here(job), filtered_at(job, due.slot)])
    keys = {"enabled: false": not job.enabled, "when": job.when, "unless": job.unless, "needs": job.needs}
    return [
        *([f"the pause ({pause.in_words()})"] if pause else []),
        *(f"'{key}' ({reason})" for key, reason in filters),
        *(f"'{key}'" for key, is_set in keys.items() if is_set),
    ]


def head_start(due: Due, reading: Reading) -> Decision | None:
    has_favourite = reading.gives_head_start and due.rules.is_for_one_server and not due.rules.is_by_hand
    if has_favourite and (favourite := favourite_elsewhere(due, reading)):
        return Decision(
            due, Outcome.WAITING, f"{favourite} has a head start", waits_for="favourite", is_quiet=True
        )
    return None


REASONS = [filtered, without_backend, paused, too_late, taken, needs_unmet]
REASONS += [not_its_turn, gives_way, copy_running, head_start]


def _has_newer_slot(due: Due, now: float) -> bool:
    timing = due.job.timing
    return timing.under_a_minute and any(timing.slots(due.slot + 1, int(now - due.delay) + 1))


def _may_have_run_unseen(due: Due, reading: Reading) -> bool:
    job, now = due.job, reading.now
    if due.rules.is_by_hand or due.rules.begins_if == "died" or not due.rules.takes_claim:
        return False
    if due.rules.begins_if and (account := reading.accounts.get(job.name)):
        # As when the store has forgotten the record, while this slot waited its turn.
        if due.rules.is_in_own_minute and due.start_at < account.record.since <= now:
            return True
        if account.timetable and due.slot >= account.timetable.oldest_owed(
            now, account.record.states.of(due.slot)
        ):
            return False
    return now >= max(due.slot + HOUR, claim_is_kept_until(job, due.slot))
