"""Words what became of one slot. The job's slot record has the answer, and history the details. Pure."""

from typing import NamedTuple

from cronlock.records.holder import Holder
from cronlock.records.run import Outcome, Run
from cronlock.reports.owed import OwedRow
from cronlock.reports.status import MOST_OF_A_JOB
from cronlock.reports.words import Spelling
from cronlock.schedule.job import Job
from cronlock.slots.decide import EARLIER_SLOTS_FIRST
from cronlock.slots.reconcile.missed import ended_before_first_seen
from cronlock.slots.repair import with_command_to_run_anyway
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import DONE, RAN, SlotStatus
from cronlock.slots.timetable import latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.text import listed, relative

# What follows "ran" or "is running".
_TRIGGER_IN_WORDS = {
    "force": " by --force",
    "catch_up": " as a catch-up",
    "rerun": " again",
    "backfill": " in a backfill",
    "retry": " in a retry",
    "start": " as an extra run",
}
_RESULT_IN_WORDS: dict[str, str] = {
    SlotStatus.SUCCEEDED: "ran and succeeded",
    SlotStatus.FAILED: "ran and failed",
    SlotStatus.DIED: "ran and died",
}
# For a slot that was held back, the outcome under which history has that.
_SKIP_OUTCOME_OF: dict[str, Outcome] = {
    SlotStatus.PAUSED: Outcome.SKIPPED_PAUSED,
    SlotStatus.OVERLAPPED: Outcome.SKIPPED_RUNNING,
    SlotStatus.REFUSED: Outcome.SKIPPED_FILTER,
    SlotStatus.FILTERED: Outcome.SKIPPED_FILTER,
    SlotStatus.NEEDS_HELD: Outcome.SKIPPED_NEEDS,
    SlotStatus.BLOCKED: Outcome.SKIPPED_NEEDS,
}
# For a slot of which neither history nor the record has the details.
_HELD_BACK_BY: dict[str, str] = {
    SlotStatus.PAUSED: "it was paused",
    SlotStatus.OVERLAPPED: "a copy was still running",
    SlotStatus.REFUSED: "its 'when' or 'unless' said no",
    SlotStatus.FILTERED: "one of its filters left it out",
    SlotStatus.NEEDS_HELD: "a job that it needs was held back",
    SlotStatus.BLOCKED: "a job that it needs did not succeed",
}
# The skips that explain a slot, the most telling first.
_TELLING_SKIPS = (
    Outcome.MISSED,
    Outcome.SKIPPED_NEEDS,
    Outcome.SKIPPED_RUNNING,
    Outcome.SKIPPED_PAUSED,
    Outcome.SKIPPED_LATE,
    Outcome.BACKEND_ERROR,
)


class Verdict(NamedTuple):
    # ran, marked_done, not_started, taken, waiting, missed, not_due, not_yet, not_taken, unknown,
    # or the outcome of a skip
    name: str
    # What follows "JOB, for SLOT,".
    words: str


class JobFacts(NamedTuple):
    """What is known of a job, whichever of its slots is asked about."""

    tracked: TrackedJob
    snapshot: Snapshot
    # By slot, the oldest `MOST_OF_A_JOB` of those that are owed.
    owed: dict[int, OwedRow]
    # History has dropped runs up to this slot, to make room.
    dropped_through: int


def came_too_late(job: Job, status: str) -> bool:
    """Whether this is a job with `once` that no tick knew of by its time. Ask only once that has passed."""
    return bool(job.once) and status == SlotStatus.UNKNOWN


def verdict_without_a_slot(job: Job | None) -> Verdict:
    """For a job that has neither a timing nor a run, and so no slot to ask about."""
    if job:
        return Verdict("not_due", "runs only on request, and no run is on record")
    return Verdict("unknown", "has no record, and this server's schedule does not say when it is due")


class SlotJudge:
    """Finds the verdict on one slot. `entries` are the slot's runs and skips in history, oldest first."""

    def __init__(
        self, facts: JobFacts, slot: int, entries: list[Run], claim: Holder | None, spell: Spelling
    ) -> None:
        self._tracked = facts.tracked
        self._job = facts.tracked.job
        self._snapshot = facts.snapshot
        self._owed = facts.owed
        self._slot = slot
        self._entries = entries
        self._claim = claim
        self._spell = spell

        self._current = facts.tracked.state_of(slot, facts.snapshot.now)
        self.status = self._current.status
        # Any time can be asked about, and a forced run has a slot too. The slot record says nothing of those.
        self._is_scheduled = slot in self._owed or self._is_due_by_timing()
        dropped_through = max(facts.dropped_through, facts.tracked.record.forgotten_through)
        self._is_forgotten = self.status == SlotStatus.UNKNOWN and slot <= dropped_through

    def verdict(self) -> Verdict:
        """The first source that knows something decides."""
        return (
            self._from_runs()
            or self._from_record()
            or _from_skips(self._skips_that_count(), self._claim, self._is_forgotten)
            or self._from_timing()
            or self._from_late_deploy()
            or self._from_absence()
        )

    def _is_due_by_timing(self) -> bool:
        return self._job is not None and self._job.timing.has(self._slot)

    # 1. History has runs for it

    def _from_runs(self) -> Verdict | None:
        runs = self._runs_that_count()
        if not runs:
            return None
        now = self._snapshot.real_time
        clauses = list(dict.fromkeys(_run_in_words(run, now) for run in runs))
        if owed := self._owed.get(self._slot):
            clauses.append(f"it is still owed: {owed.reason}")
        words = "; ".join(clauses)

        if self._is_scheduled and self.status == SlotStatus.MARKED_DONE:
            return Verdict(Outcome.MARKED_DONE, words)
        if all(_never_started(run) for run in runs):
            return Verdict("not_started", words)
        return Verdict("ran", words)

    def _runs_that_count(self) -> list[Run]:
        runs = [run for run in self._entries if not run.is_skip]
        if not self._is_scheduled:
            return runs
        runs = [run for run in runs if run.trigger != "start"]
        # A forced run in the same minute says nothing about the slot.
        if all(run.trigger == "force" for run in runs) and self._has_ended_without_a_result():
            return []
        if self.status in (*RAN, SlotStatus.RUNNING, SlotStatus.UNKNOWN):
            return runs
        # A runner that was taken for dead has said later that the command had not begun.
        return [run for run in runs if run.outcome != Outcome.DIED or run.pid]

    def _has_ended_without_a_result(self) -> bool:
        return self._current.has_ended and self.status not in (*DONE, SlotStatus.FAILED, SlotStatus.UNKNOWN)

    # 2. The slot record knows what became of it

    def _from_record(self) -> Verdict | None:
        """None if it knows nothing that history and the schedule would not say better."""
        if not self._is_scheduled:
            return None
        if run := self._tracked.record.running(self._slot):
            return Verdict("ran", f"is running on {run.server}")
        if owed := self._as_owed():
            verb = "is waiting" if owed.outcome == Outcome.WAITING else "has not run"
            until = self._spell(owed.until)
            return Verdict(owed.outcome, f"{verb}: {owed.reason}. It stays owed until {until}")
        if self.status == SlotStatus.MARKED_DONE:
            return Verdict(Outcome.MARKED_DONE, "was marked as done")
        if self.status in _RESULT_IN_WORDS:
            return Verdict("ran", f"{_RESULT_IN_WORDS[self.status]}; history no longer says where")
        return self._held_back() or self._missed() or self._behind_busy_tick()

    def _as_owed(self) -> OwedRow | None:
        until = self._current.owed_until
        if not until:
            return None
        if self._slot in self._owed:
            return self._owed[self._slot]
        is_beyond_those_listed = len(self._owed) == MOST_OF_A_JOB
        if is_beyond_those_listed:
            return OwedRow(self._tracked.name, self._slot, EARLIER_SLOTS_FIRST, until)
        return None

    def _held_back(self) -> Verdict | None:
        if self.status == SlotStatus.SAME_PERIOD and self._job:
            why = with_command_to_run_anyway(self._current.state.reason, self._job, self._slot)
            return Verdict(Outcome.SKIPPED_FILTER, f"is held back: {why}")
        outcome = _SKIP_OUTCOME_OF.get(self.status)
        if not outcome or not self._job or not self._job.enabled:
            return None
        skips = [entry for entry in self._entries if entry.outcome == outcome]
        if in_detail := _from_skips(skips, claim=None, is_forgotten=False):
            return in_detail
        reason = self._current.state.reason or _HELD_BACK_BY[self.status]
        return Verdict(outcome, f"did not run: {reason}")

    def _missed(self) -> Verdict | None:
        if not self._current.is_missed or not self._job:
            return None
        is_from_before = ended_before_first_seen(self._tracked, self._slot, self._snapshot.moment)
        if is_from_before and not self._job.can_be_owed:
            return None
        return Verdict(Outcome.MISSED, f"did not run: {self._current.state.reason}")

    def _behind_busy_tick(self) -> Verdict | None:
        if self.status not in (SlotStatus.OWED, SlotStatus.UNKNOWN) or not self._job:
            return None
        busy = self._snapshot.tick_still_to_come(self._job, self._slot)
        if not busy:
            return None
        words = f"has not started yet: it waits its turn behind {busy.job} on {busy.server}"
        return Verdict(Outcome.WAITING, words)

    # 3. History has skips for it, or it has a claim

    def _skips_that_count(self) -> list[Run]:
        """`hosts` and the pause of one server leave the slot to the others, for as long as it is open."""
        if self._current.has_ended or not self._is_scheduled:
            return self._entries
        return [skip for skip in self._entries if skip.filter not in ("hosts", "server")]

    # 4. The schedule says that it is not due

    def _from_timing(self) -> Verdict | None:
        """In the present tense: nothing records what the schedule said at the time."""
        job = self._job
        if not job:
            return None
        if not job.enabled:
            return Verdict("not_due", "is not due: it has 'enabled: false'")
        if not job.has_timing:
            return Verdict("not_due", "is not due: it runs only on request")
        if not self._is_due_by_timing():
            around = [*job.timing.latest(self._slot), job.timing.next_after(self._slot)]
            nearest = listed(self._spell(slot) for slot in around if slot)
            words = f"is not due: by its schedule, {job.timing.text}, the nearest slots are {nearest}"
            return Verdict("not_due", words)
        if self._slot > self._snapshot.now:
            return Verdict("not_yet", f"is still to come, {relative(self._slot, self._snapshot.now)}")
        return None

    # 5. A job with `once` was deployed after its time

    def _from_late_deploy(self) -> Verdict | None:
        if not self._job or not came_too_late(self._job, self.status) or self._is_forgotten:
            return None
        if self._tracked.record.since:
            cause = "it came into the schedule after that time"
        else:
            cause = "no tick had it at that time"
        rule = "A job that is deployed after its time does not run by itself, even with 'catch_up'"
        return Verdict("not_taken", f"did not run: {cause}. {rule}")

    # 6. It has left no trace

    def _from_absence(self) -> Verdict:
        job = self._job
        if not job:
            words = "has no record, and this server's schedule does not say whether it was due"
            return Verdict("unknown", words)
        if self._is_forgotten:
            words = "is too old to know: history has dropped records of that time to make room"
            return Verdict("unknown", words)
        if self.status == SlotStatus.UNKNOWN and self._tracked.is_lost(self._slot):
            return Verdict("unknown", "may have run, but the backend has forgotten it")
        if self.status == SlotStatus.BEGUN:
            return Verdict("taken", "was taken, but no result is on record")
        if not self._current.has_ended:
            return Verdict("not_taken", "has not been taken by any server so far")
        if self._current.is_missed and job.needs_backend:
            return Verdict("not_taken", "did not run: no server took it")
        if self._current.is_missed:
            words = "has no record: no server took it, or one ran it while cut off from the backend"
            return Verdict("not_taken", words)
        if not self._backend_knows_the_job():
            return self._of_unknown_job(job)
        if self._slot > self._tracked.record.since:
            words = "was not due: the schedule that the servers had then did not have this slot"
            return Verdict("not_due", words)
        return Verdict("unknown", "is from before cronlock first saw this job")

    def _backend_knows_the_job(self) -> bool:
        if self._tracked.record.revision:
            return True
        return bool(self._snapshot.history_of(self._tracked).tracked_since)

    def _of_unknown_job(self, job: Job) -> Verdict:
        if latest_slot(job.timing, self._snapshot.now) == self._slot:
            words = "has no record at all: no server took it, or the backend has forgotten it"
            return Verdict("not_taken", words)
        return Verdict("unknown", "is too old to know: the backend has no record of this job at all")


def _from_skips(entries: list[Run], claim: Holder | None, is_forgotten: bool) -> Verdict | None:
    claimant = claim.server if claim else _claimant_in(entries)
    for outcome in _TELLING_SKIPS:
        for skip in entries:
            if skip.outcome == outcome and _speaks_for_the_fleet(skip, claimant, is_forgotten):
                return Verdict(outcome, f"did not run: {_skip_in_words(skip)}")
    if claimant:
        return Verdict("taken", f"was taken by {claimant}, but no result is on record")
    if is_forgotten:
        return None
    return _from_filters(entries)


def _claimant_in(entries: list[Run]) -> str | None:
    """The server that had the claim, as the others noted when they left the slot to it."""
    holders = [skip.holder for skip in entries if skip.outcome == Outcome.SKIPPED_OTHER_SERVER]
    return holders[-1] if holders else None


def _speaks_for_the_fleet(skip: Run, claimant: str | None, is_forgotten: bool) -> bool:
    """One server's skip says nothing about another that has the claim, or whose run has been dropped."""
    if skip.outcome == Outcome.MISSED:
        return True
    if claimant:
        return skip.server == claimant
    return not is_forgotten


def _from_filters(entries: list[Run]) -> Verdict | None:
    reason_on = {skip.server: skip.reason for skip in entries if skip.outcome == Outcome.SKIPPED_FILTER}
    if not reason_on:
        return None
    where = listed(f"on {server} ({reason})" for server, reason in sorted(reason_on.items()))
    return Verdict(Outcome.SKIPPED_FILTER, f"was filtered out {where}, and no other server took it")


def _skip_in_words(skip: Run) -> str | None:
    if skip.outcome == Outcome.SKIPPED_RUNNING and skip.holder:
        return f"an earlier copy was still running on {skip.holder}"
    if skip.outcome == Outcome.SKIPPED_LATE:
        return f"{skip.server} came too late: {skip.reason}"
    if skip.outcome == Outcome.BACKEND_ERROR:
        return f"{skip.server} could not use the backend: {skip.reason}"
    return skip.reason


def _run_in_words(run: Run, now: float) -> str:
    """Without its parameters: the pages show these words, and may have to hide those."""
    if run.outcome == Outcome.MARKED_DONE:
        who = f" by {run.by}" if run.by else ""
        why = f" ({run.reason})" if run.reason else ""
        return f"was marked as done{who}{why}"
    if _never_started(run):
        return f"could not start on {run.server}: {run.reason}"
    how = _TRIGGER_IN_WORDS.get(run.trigger, "")
    if run.by:
        how += f" (asked for by {run.by})"
    if run.outcome == Outcome.RUNNING:
        return f"is running{how} on {run.server}, started {relative(run.started_at, now)}"
    return f"ran{how} on {run.server} and {run.in_words()}"


def _never_started(run: Run) -> bool:
    return run.outcome == Outcome.FAILED and not run.attempts
