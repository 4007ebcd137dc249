"""What a run, or a slot that did not run, means for the slot record."""

from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.slots.account import FATES_IN_WORDS
from cronlock.slots.record import Result, Trouble, is_ahead
from cronlock.slots.rules import Due
from cronlock.slots.states import Fate, State
from cronlock.slots.timetable import latest_slot, stretch_of

_KINDS: dict[str, str] = {Outcome.RUNNING: "began", Outcome.SUCCEEDED: "succeeded", Outcome.DIED: "died"}
_LONGEST_REASON = 300


def result_of(run: Run, job: Job, job_id: str) -> Result:
    """Of a run that has begun."""
    at, trouble = round(run.started_at + (run.seconds or 0), 3), _trouble_of(run, job)
    stretch, kind = stretch_of(job.timing, run.slot), _KINDS.get(run.outcome, "failed")
    return Result(job_id, stretch, run.run_id, kind, None, trouble, run.server, run.trigger, at)


def result_for(due: Due, run: Run) -> Result:
    job, rules = due.job, due.rules
    counts = rules.counts_for_slot and latest_slot(job.timing, due.slot) == due.slot
    result = result_of(run, job, job.id)._replace(
        counts_for_slot=counts, replaces_success=rules.replaces_success, is_needed=bool(job.needed_by)
    )
    if result.trouble and (not counts or is_ahead(due.slot, result.at)):
        result = result._replace(trouble=result.trouble._replace(is_extra=True, request=run.request))
    # A success on a laptop says nothing about the fleet.
    return result if rules.obeys_guards else result._replace(ends_trouble=not filtered_here(job))


def note_for(due: Due, run: Run, state: State | None, record_id: str | None = None) -> Result:
    """Of a slot that did not begin here."""
    job, trouble = due.job, _trouble_of(run, due.job)
    if trouble:
        state, trouble = (
            State(Fate.NOT_STARTED),
            trouble._replace(
                only_there=not due.rules.is_by_hand,
                is_extra=not due.rules.counts_for_slot,
                request=run.request,
            ),
        )
    elif state and state.fate == Fate.BLOCKED:
        trouble = blocked(due.slot, state)
    # What holds a backfill back says nothing about its slot.
    state = None if due.rules.is_by_hand else state
    stretch, kind = (
        stretch_of(job.timing, due.slot),
        "given_up" if due.request and due.rules.begins_if else "noted",
    )
    return Result(
        job.id, stretch, run.run_id, kind, state, trouble, run.server, run.trigger, record_id=record_id
    )


def blocked(slot: int, state: State) -> Trouble:
    reason, cause = state.reason, state.cause
    if cause and not cause.is_direct:
        reason = f"{reason}, because {cause.job} {FATES_IN_WORDS.get(cause.fate, 'did not succeed')}"
    return Trouble("blocked", slot, "is blocked", reason, cause=cause)


def _trouble_of(run: Run, job: Job) -> Trouble | None:
    if run.outcome not in FAILURES:
        return None
    bare, has_died = run.copy(), run.outcome == Outcome.DIED
    bare.reason = None
    return Trouble(
        "died" if has_died else "failed",
        run.slot,
        bare.in_words(),
        run.reason and run.reason[:_LONGEST_REASON],
        run.server,
        round(run.started_at + (run.seconds or 0), 3),
        # A job that fails on one server and works on another must not recover every minute.
        only_there=not has_died
        and run.trigger not in ("force", "start")
        and (not job.on_one_server or not run.pid),
        run_id=run.run_id,
        exit_code=run.exit_code,
        output=run.short_output,
        ticked_for=run.slot,
        alert_after=1 if has_died else job.alert_after,
    )
