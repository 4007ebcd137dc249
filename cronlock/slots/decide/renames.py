"""A job that seems to have been renamed without `id` keeps to what happened under its former id."""

from collections.abc import Sequence

from cronlock.records.holder import Holder
from cronlock.records.run import Outcome
from cronlock.slots.candidates import Candidate
from cronlock.slots.decisions import CheckAgain, Hold, Skip, recorded_wait
from cronlock.slots.local import Local
from cronlock.slots.snapshot import FormerJob, Snapshot
from cronlock.slots.states import SlotState, SlotStatus, WaitsFor
from cronlock.slots.timetable import is_watched
from cronlock.slots.tracked import LONGEST_DEPLOY
from cronlock.text import quoted


def renamed(candidate: Candidate, snapshot: Snapshot, local: Local) -> Hold | None:
    if not candidate.obeys_guards:
        return None
    for former in snapshot.former_jobs.get(candidate.job.id, ()):
        hold = (
            _began_this_slot(candidate, former, local)
            or _is_paused(candidate, former, snapshot)
            or _is_running(candidate, former, snapshot, local)
        )
        if hold:
            return hold
    return None


def _began_this_slot(candidate: Candidate, former: FormerJob, local: Local) -> Hold | None:
    if candidate.is_by_hand:
        return None
    for run in _that_count(former.begun, candidate, former, local):
        if run.slot == candidate.slot:
            reason = _in_words(former, f"began this slot on {run.server}")
            state = SlotState(SlotStatus.BEGUN)
            return Skip(candidate, Outcome.SKIPPED_OTHER_SERVER, reason, state, holder=run.server)
    return None


def _is_paused(candidate: Candidate, former: FormerJob, snapshot: Snapshot) -> Hold | None:
    # An item's own pause, or that of its job with `for_each`.
    pause = snapshot.pauses.get((former.id, None)) or snapshot.pauses.get((former.rename.former, None))
    if pause is None:
        return None
    reason = _in_words(former, f"is {pause.in_words()}")
    return Skip(candidate, Outcome.SKIPPED_PAUSED, reason, SlotState(SlotStatus.PAUSED, reason))


def _is_running(candidate: Candidate, former: FormerJob, snapshot: Snapshot, local: Local) -> Hold | None:
    # No later tick would come back to the slot of a job that is not watched.
    is_left_to_a_tick = is_watched(candidate.job, snapshot.schedule)
    check_again = CheckAgain.NEXT_TICK if is_left_to_a_tick else CheckAgain.IN_A_MOMENT
    for run in _that_count(former.running, candidate, former, local):
        reason = _in_words(former, f"is still running on {run.server}")
        return recorded_wait(WaitsFor.COPY, candidate, reason, check_again)._replace(holder=run.server)
    return None


def _that_count(
    runs: Sequence[Holder], candidate: Candidate, former: FormerJob, local: Local
) -> list[Holder]:
    # A job that still begins runs after any deploy would have ended is another job, in another server's file.
    early = [run for run in runs if run.started_at < former.rename.noticed_at + LONGEST_DEPLOY]
    job = candidate.job
    has_fleet_lease = job.without_overlapping and job.overlap_scope == "fleet"
    if candidate.is_for_one_server or has_fleet_lease or local.server is None:
        return early
    return [run for run in early if run.server == local.server]


def _in_words(former: FormerJob, what: str) -> str:
    old = quoted(former.rename.former)
    return f"it seems to be a rename of {old}, which {what}. If it is, write id: {old}"
