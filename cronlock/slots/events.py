"""What a server or a person did about a slot. `apply.py` says what each event does to the slot record.

In each, the slot is the last second of `slot_range`.
"""

from typing import NamedTuple

from cronlock.backend.shapes import stored_as
from cronlock.calendar.slot_map import SlotRange
from cronlock.records.run import Outcome, Run
from cronlock.schedule.filters import filtered_here
from cronlock.schedule.job import Job
from cronlock.schedule.params import with_defaults
from cronlock.slots.candidates import Candidate, RecordedSlot, Retry
from cronlock.slots.states import SlotState, SlotStatus
from cronlock.slots.timetable import is_ahead, range_of
from cronlock.slots.trouble import Trouble, blocked, end_of, failure_of, failure_of_hooks


@stored_as(job_id="job", slot_range="stretch")
class Began(NamedTuple):
    job_id: str
    slot_range: SlotRange
    run_id: str
    server: str = "an unknown server"
    trigger: str = "schedule"
    at: float = 0
    # Whether its result will be the slot's, and whether that replaces an earlier success.
    counts_for_slot: bool = True
    replaces_success: bool = False
    # As in `OpenRun`.
    reruns: int = 0
    is_from_history: bool = False
    params: dict[str, str] | None = None
    runner: str = ""


@stored_as(job_id="job", slot_range="stretch", status="kind")
class Ended(NamedTuple):
    job_id: str
    slot_range: SlotRange
    run_id: str
    # SUCCEEDED, FAILED, or DIED for a run that its own runner had to cut short.
    status: str
    trouble: Trouble | None = None
    server: str = "an unknown server"
    trigger: str = "schedule"
    at: float = 0
    counts_for_slot: bool = True
    replaces_success: bool = False
    # False for a success that says nothing about the job's health.
    ends_trouble: bool = True
    # Whether other jobs need this one, so that only the slot itself can make its failure good.
    is_needed: bool = False
    # For a success, the value of each parameter.
    params: dict[str, str] | None = None


@stored_as(job_id="job", slot_range="stretch")
class NotBegun(NamedTuple):
    """The record may say that this run began, but its runner knows that the command did not."""

    job_id: str
    slot_range: SlotRange
    run_id: str
    trigger: str = "schedule"


@stored_as(job_id="job", slot_range="stretch")
class HeldBack(NamedTuple):
    """The slot did not begin on this server."""

    job_id: str
    slot_range: SlotRange
    run_id: str
    state: SlotState | None = None
    trouble: Trouble | None = None
    server: str = "an unknown server"
    trigger: str = "schedule"
    # If the record has another id by now, it has been forgotten, and with it whether the slot has run since.
    record_id: str | None = None


@stored_as(job_id="job", slot_range="stretch")
class GivenUp(NamedTuple):
    """A retry cannot run the slot, and goes on without it."""

    job_id: str
    slot_range: SlotRange
    run_id: str
    trouble: Trouble | None = None
    server: str = "an unknown server"
    trigger: str = "retry"


@stored_as(job_id="job", slot_range="stretch")
class HooksEnded(NamedTuple):
    """A run's hooks, pings and mail are over, and its log is put away. Without a `trouble`, all worked."""

    job_id: str
    slot_range: SlotRange
    run_id: str
    trouble: Trouble | None = None
    server: str = "an unknown server"
    trigger: str = "schedule"


class WentSilent(NamedTuple):
    """The run's heartbeat has ended. It counts as dead, until its own result says otherwise."""

    job_id: str
    slot_range: SlotRange
    run_id: str
    trouble: Trouble | None
    counts_for_slot: bool = True


class MarkedDone(NamedTuple):
    slot_range: SlotRange
    at: float


# The events of a runner. They can wait in the state folder, if the backend is down.
Event = Began | Ended | NotBegun | HeldBack | GivenUp | HooksEnded
AnyEvent = Event | WentSilent | MarkedDone


def began_or_ended(candidate: Candidate, run: Run) -> Began | Ended:
    """For a run of this server's that has begun."""
    if run.outcome == Outcome.RUNNING:
        return began(candidate, run)
    return ended(candidate, run)


def began(candidate: Candidate, run: Run) -> Began:
    event = _plain_began(candidate.job.id, candidate.job, run)
    return event._replace(
        counts_for_slot=_counts_for_slot(candidate), replaces_success=candidate.replaces_success
    )


def ended(candidate: Candidate, run: Run) -> Ended:
    job = candidate.job
    event = _plain_ended(job.id, job, run)
    counts_for_slot = _counts_for_slot(candidate)
    trouble = event.trouble
    if trouble and (not counts_for_slot or is_ahead(candidate.slot, event.at)):
        trouble = trouble._replace(is_extra=True, request=run.request)
    return event._replace(
        trouble=trouble,
        counts_for_slot=counts_for_slot,
        replaces_success=candidate.replaces_success,
        # A forced success on a laptop says nothing about the fleet.
        ends_trouble=candidate.obeys_guards or not filtered_here(job),
        is_needed=bool(job.needed_by),
    )


def not_begun(candidate: Candidate, run: Run) -> NotBegun:
    return NotBegun(candidate.job.id, range_of(candidate.job.timing, run.slot), run.run_id, run.trigger)


def hooks_ended(
    job: Job, run: Run, failures: list[str], at: float, log_failure: str | None = None
) -> HooksEnded:
    """Each failure says in words what has gone wrong."""
    trouble = failure_of_hooks(run, job, failures, log_failure, at) if failures or log_failure else None
    return HooksEnded(job.id, range_of(job.timing, run.slot), run.run_id, trouble, run.server, run.trigger)


def held_back(
    candidate: Candidate, run: Run, state: SlotState | None, record_id: str | None = None
) -> HeldBack | GivenUp:
    """For a slot that did not begin on this server. `run` says why."""
    job = candidate.job
    trouble = failure_of(run, job)
    if trouble:
        state = SlotState(SlotStatus.NOT_STARTED)
        trouble = trouble._replace(
            only_there=not candidate.is_by_hand, is_extra=not candidate.counts_for_slot, request=run.request
        )
    elif state and state.status == SlotStatus.BLOCKED:
        trouble = blocked(candidate.slot, state)
    slot_range = range_of(job.timing, candidate.slot)
    if isinstance(candidate, Retry):
        return GivenUp(job.id, slot_range, run.run_id, trouble, run.server)
    if candidate.is_by_hand:
        # What holds a backfill back says nothing about its slot.
        state = None
    return HeldBack(job.id, slot_range, run.run_id, state, trouble, run.server, run.trigger, record_id)


def found_in_history(job_id: str, job: Job, run: Run, *, is_old_news: bool) -> Began | Ended | WentSilent:
    """For a run of which history knows more than the record does."""
    if run.outcome == Outcome.RUNNING:
        return _plain_began(job_id, job, run)._replace(is_from_history=True)
    event = _plain_ended(job_id, job, run)
    is_for_slot = run.trigger != "start"
    trouble = None if is_old_news else event.trouble
    if trouble and not is_for_slot:
        trouble = trouble._replace(is_extra=True, request=run.request)
    if run.has_only_gone_silent:
        return WentSilent(job_id, event.slot_range, run.run_id, trouble, is_for_slot)
    return event._replace(trouble=trouble, counts_for_slot=is_for_slot)


def _plain_began(job_id: str, job: Job, run: Run) -> Began:
    slot_range = range_of(job.timing, run.slot)
    return Began(
        job_id,
        slot_range,
        run.run_id,
        run.server,
        run.trigger,
        end_of(run),
        params=run.params,
        runner=run.runner or "",
    )


def _plain_ended(job_id: str, job: Job, run: Run) -> Ended:
    return Ended(
        job_id,
        range_of(job.timing, run.slot),
        run.run_id,
        _status_after(run),
        failure_of(run, job),
        run.server,
        run.trigger,
        end_of(run),
        params=_params_of_success(job, run),
    )


def _params_of_success(job: Job, run: Run) -> dict[str, str] | None:
    if not job.params or run.outcome != Outcome.SUCCEEDED:
        return None
    return {name: value or "" for name, value in with_defaults(job, run.params or {}).items()}


def _status_after(run: Run) -> SlotStatus:
    if run.outcome == Outcome.SUCCEEDED:
        return SlotStatus.SUCCEEDED
    if run.outcome == Outcome.DIED:
        return SlotStatus.DIED
    return SlotStatus.FAILED


def _counts_for_slot(candidate: Candidate) -> bool:
    """`--force --at` may name a time at which the job has no slot. A retry may name an earlier timing's."""
    if isinstance(candidate, RecordedSlot):
        return True
    return candidate.counts_for_slot and candidate.job.timing.has(candidate.slot)
