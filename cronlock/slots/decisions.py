"""What can be decided about a candidate: `Start`, `Wait` or `Skip`."""

from enum import Enum, auto
from typing import NamedTuple

from cronlock.records.run import Outcome, Run, new_run_id
from cronlock.slots.candidates import Candidate
from cronlock.slots.states import SlotState, SlotStatus, WaitsFor


class CheckAgain(Enum):
    """When this runner decides again about a candidate that waits. `tick/wake.py` sees to that.

    It is also checked again when a run of this runner ends that it may have waited for.
    """

    NEXT_TICK = auto()
    AT_ONCE = auto()
    # No other server can run it for this one, so this runner keeps asking.
    IN_A_MOMENT = auto()
    # A run on another server may set it free. `work` looks every few seconds, and `run` at its next tick.
    POLL_UNDER_WORK = auto()
    AFTER_HEAD_START = auto()
    AFTER_STOPPING_THE_COPY = auto()


class Start(NamedTuple):
    candidate: Candidate
    # The place in its pool that it should take.
    place: int | None = None


class Wait(NamedTuple):
    """It does not start now, and may later. Other servers know of the wait only if it has a `state`."""

    candidate: Candidate
    reason: str
    check_again: CheckAgain = CheckAgain.NEXT_TICK
    # What the slot record is to say, if the reason holds for every server.
    state: SlotState | None = None
    # Whether it is worth no line in the output or in history: it is old news, or another server's business.
    is_quiet: bool = False
    # The server and the id of the run that it waits for.
    holder: str | None = None
    holder_run_id: str | None = None

    @property
    def outcome(self) -> Outcome:
        return Outcome.WAITING

    @property
    def waits_for(self) -> str | None:
        return self.state.waits_for if self.state else None


class Skip(NamedTuple):
    """This server does not start it. It may stay owed all the same, as under a pause with `catch_up`."""

    candidate: Candidate
    outcome: Outcome
    reason: str
    # These two are as in `Wait`.
    state: SlotState | None = None
    is_quiet: bool = False
    # The server that has it, or that has a copy running.
    holder: str | None = None
    # The key that held it back, or "server" for a pause of this server.
    filter: str | None = None


Hold = Wait | Skip
Decision = Start | Wait | Skip


def recorded_wait(
    what: WaitsFor, candidate: Candidate, reason: str, check_again: CheckAgain = CheckAgain.NEXT_TICK
) -> Wait:
    """A wait that goes into the slot record, so that any server's later tick can start the slot."""
    state = SlotState(SlotStatus.WAITING, reason, what, is_late=candidate.is_catch_up)
    return Wait(candidate, reason, check_again, state)


def taken_by(candidate: Candidate, server: str | None) -> Skip:
    reason = f"{server} took this slot" if server else "this slot has been taken already"
    return Skip(candidate, Outcome.SKIPPED_OTHER_SERVER, reason, holder=server, is_quiet=candidate.is_owed)


def outcome_of(decision: Decision) -> Outcome:
    return Outcome.DUE if isinstance(decision, Start) else decision.outcome


def new_run(candidate: Candidate) -> Run:
    return Run(
        candidate.job.name,
        candidate.slot,
        run_id=new_run_id(candidate.slot),
        trigger=candidate.trigger,
        request=candidate.request_id,
        params=candidate.params,
        by=candidate.by,
        is_beside_slot=True if candidate.params and not candidate.counts_for_slot else None,
        job_id=candidate.job.id,
    )


def write_hold_into(run: Run, hold: Hold) -> None:
    """So that the run says why it did not start."""
    run.outcome = hold.outcome
    run.reason = hold.reason
    run.holder = hold.holder
    run.filter = hold.filter if isinstance(hold, Skip) else None


def line_for(hold: Hold) -> Run:
    """For history and the output."""
    run = new_run(hold.candidate)
    write_hold_into(run, hold)
    if hold.outcome in (Outcome.WAITING, Outcome.SKIPPED_NEEDS):
        return run.once_in_the_fleet()
    return run
