"""Words what became of a slot. The job's account has the answer, and history the details."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.records.claims import claim_key
from cronlock.records.history import RUNS, journals
from cronlock.records.holder import Holder
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.reports.names import read_named_runs
from cronlock.reports.status import EARLIER_SLOTS_FIRST, MOST_OF_A_JOB, OwedSlot, owed_slots, read_accounts
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account, Answer
from cronlock.slots.reading import Reading
from cronlock.slots.repair import repair_command
from cronlock.slots.states import DONE, Fate
from cronlock.slots.timetable import latest_slot
from cronlock.text import listed, relative

_TRIGGERS = {
    "force": " by --force",
    "catch_up": " as a catch-up",
    "rerun": " again",
    "backfill": " in a backfill",
}
_RAN: dict[str, str] = {
    Fate.SUCCEEDED: "ran and succeeded",
    Fate.FAILED: "ran and failed",
    Fate.DIED: "ran and died",
}
_HELD_BACK: dict[str, Outcome] = {
    Fate.PAUSED: Outcome.SKIPPED_PAUSED,
    Fate.OVERLAPPED: Outcome.SKIPPED_RUNNING,
    Fate.REFUSED: Outcome.SKIPPED_FILTER,
    Fate.FILTERED: Outcome.SKIPPED_FILTER,
    Fate.NEEDS_HELD: Outcome.SKIPPED_NEEDS,
    Fate.BLOCKED: Outcome.SKIPPED_NEEDS,
}
# The skips that explain a slot, the most telling first.
_SKIPS = {
    Outcome.MISSED: "{run.reason}",
    Outcome.SKIPPED_NEEDS: "{run.reason}",
    Outcome.SKIPPED_RUNNING: "an earlier copy was still running on {run.holder}",
    Outcome.SKIPPED_PAUSED: "{run.reason}",
    Outcome.SKIPPED_LATE: "{run.server} came too late: {run.reason}",
    Outcome.BACKEND_ERROR: "{run.server} could not use the backend: {run.reason}",
}

Verdict = tuple[str, str]
Spelling = Callable[[float], str]


class Explanation(NamedTuple):
    # ran, not_started, taken, waiting, missed, not_due, not_yet, not_taken, unknown, or the outcome of a skip
    verdict: str
    # What follows "JOB, for SLOT,".
    words: str
    slot: int | None = None
    evidence: tuple[Run, ...] = ()
    claim: Holder | None = None
    # Whether it went wrong, and nothing will start it by itself.
    can_be_repaired: bool = False
    # The job up the chain that kept it from running, and what became of that one's slot.
    cause: "tuple[str, Explanation] | None" = None
    # The command that makes it good, or the first cause.
    repair: str | None = None


class _Records(NamedTuple):
    account: Account
    reading: Reading
    history: list[Run]
    owed: dict[int, OwedSlot]
    dropped_through: int


class Explainer:
    """Explains many slots with as few requests as one takes. `spell` writes a time for the reader."""

    def __init__(self, backend: Backend, schedule: Schedule, spell: Spelling) -> None:
        self._backend = backend
        self._schedule = schedule
        self._spell = spell
        self._records: dict[str, _Records] = {}

    def history(self, name: str, job: Job | None) -> list[Run]:
        return self._records_of(name, job).history

    def explain(self, name: str, job: Job | None, times: Sequence[float | None]) -> list[Explanation]:
        """For each time the slot in that minute, or with None the latest."""
        records = self._records_of(name, job)
        slots = [_slot_in_question(job, at, records.history, records.reading.now) for at in times]
        found = self._explain_alone(records, slots)
        for number, each in enumerate(found):
            if (
                each.slot
                and each.verdict not in ("ran", "not_due", "not_yet")
                and (cause := self._first_cause(records, each.slot))
            ):
                [root] = self._explain_alone(cause[0], [cause[1]])
                need = cause[0].account.name
                if root.verdict == "unknown":
                    root = root._replace(can_be_repaired=True)
                found[number] = each._replace(cause=(need, root))
        return [each._replace(repair=self._repair(*(each.cause or (name, each)))) for each in found]

    def _repair(self, name: str, found: Explanation) -> str | None:
        job, failed_on = (
            self._schedule.find(name),
            (run.server for run in found.evidence if run.outcome in FAILURES),
        )
        return (
            repair_command(job, found.slot, next(failed_on, None))
            if job and found.slot and found.can_be_repaired
            else None
        )

    def _records_of(self, name: str, job: Job | None) -> _Records:
        if name not in self._records:
            reading = read_accounts(self._backend, self._schedule, {name: job})
            account = reading.accounts[name]
            history = with_endings(list(read_named_runs(self._backend, self._schedule, [name])), reading)
            owed = {
                each.slot: each
                for _, each in zip(range(MOST_OF_A_JOB), owed_slots(account, reading), strict=False)
            }
            own = [run for run in history if run.job_id == account.id]
            [journal] = journals(self._backend, RUNS, [account.id])
            self._records[name] = _Records(account, reading, own, owed, journal.forgotten_through)
        return self._records[name]

    def _first_cause(self, records: _Records, slot: int) -> tuple[_Records, int] | None:
        """The job and slot furthest up the chain that have not succeeded."""
        cause = None
        while unmet := records.account.first_unmet(slot, records.reading.now):
            records, slot = cause = self._records_of(unmet[0].name, unmet[0].job), unmet[1]
        return cause

    def _explain_alone(self, records: _Records, slots: Sequence[int | None]) -> list[Explanation]:
        values = self._backend.read(
            *(claim_key(self._backend, records.account.id, slot or 0) for slot in slots)
        )
        claims = (None if value is None else Holder.decoded(value) for value in values)
        return [self._judge(records, slot, claim) for slot, claim in zip(slots, claims, strict=True)]

    def _judge(self, records: _Records, slot: int | None, claim: Holder | None) -> Explanation:
        (account, reading, history, owed, _), spell = records, self._spell
        if slot is None:
            return Explanation(
                "unknown", "has no record, and this server's schedule does not say when it is due"
            )
        evidence = sorted((run for run in history if run.slot == slot), key=lambda run: run.started_at)
        job, answer = account.job, account.fate(slot, reading.now)
        is_its_slot = slot in owed or bool(job and any(job.timing.slots(slot, slot + 1)))
        is_dropped = answer.fate == Fate.UNKNOWN and slot <= max(
            records.dropped_through, account.record.forgotten_through
        )
        verdict = (
            _from_runs(
                [run for run in evidence if not run.is_skip],
                answer if is_its_slot else None,
                owed.get(slot),
                reading,
            )
            or (is_its_slot and _from_account(records, slot, answer, evidence, spell))
            or _from_skips(evidence, claim, is_dropped)
            or (job and _from_timing(job, slot, reading.now, spell))
            or _from_absence(account, answer, slot, reading, is_dropped)
        )
        return Explanation(*verdict, slot, tuple(evidence), claim, is_its_slot and answer.can_be_repaired)


def with_endings(history: list[Run], reading: Reading) -> list[Run]:
    """Adds the slots that have died or been missed since the last tick that wrote to history."""
    known = {run.run_id for run in history}
    endings = (run for run in reading.endings if run.run_id not in known)
    return [*history, *(run.as_dead() if run.outcome == Outcome.RUNNING else run for run in endings)]


def _slot_in_question(job: Job | None, at: float | None, entries: list[Run], now: float) -> int | None:
    if job and at is None:
        return latest_slot(job.timing, now) or job.timing.next_after(now)
    if at is None:
        return max((run.slot for run in entries), default=None)
    minute = int(at - at % MINUTE)
    # Recorded slots too: the job may have had another timing then, or have one only on other servers.
    in_its_minute = [run.slot for run in entries if minute <= run.slot < minute + MINUTE]
    in_its_minute += job.timing.slots(minute, minute + MINUTE) if job else []
    return max((slot for slot in in_its_minute if slot <= at), default=min(in_its_minute, default=minute))


def _from_runs(
    runs: list[Run], answer: Answer | None, owed: OwedSlot | None, reading: Reading
) -> Verdict | None:
    # A forced run in the same minute says nothing about the slot.
    is_beside = (
        answer and answer.fate not in (Fate.UNKNOWN, *DONE) and all(run.trigger == "force" for run in runs)
    )
    if not runs or (is_beside and answer and answer.has_ended and answer.fate != Fate.FAILED):
        return None
    words = [*dict.fromkeys(_run_in_words(run, reading.real_time) for run in runs)]
    words += [f"it is still owed: {owed.reason}"] if owed else []
    return "not_started" if all(map(_never_started, runs)) else "ran", "; ".join(words)


def _from_account(
    records: _Records, slot: int, answer: Answer, evidence: list[Run], spell: Spelling
) -> Verdict | None:
    """None if it knows nothing that the details would not say better."""
    (account, reading, _, owed, _), fate = records, answer.fate
    if run := account.record.running(slot):
        return "ran", f"is running on {run.server}"
    if answer.owed_until and (slot in owed or len(owed) == MOST_OF_A_JOB):
        each = owed.get(slot) or OwedSlot(account.name, slot, EARLIER_SLOTS_FIRST, answer.owed_until)
        verb = "is waiting" if each.outcome == Outcome.WAITING else "has not run"
        return each.outcome, f"{verb}: {each.reason}. It stays owed until {spell(each.until)}"
    if fate in _RAN:
        return "ran", f"{_RAN[fate]}; history no longer says where"
    if fate in _HELD_BACK and account.job and account.job.enabled:
        from_skips = _from_skips([run for run in evidence if run.outcome == _HELD_BACK[fate]], None)
        return from_skips or (
            _HELD_BACK[fate],
            f"did not run: {answer.state.reason or 'a copy was still running'}",
        )
    job = account.job
    if answer.is_missed and job and (job.can_be_owed or not reading.ended_before_first_seen(account, slot)):
        return Outcome.MISSED, f"did not run: {answer.state.reason}"
    if fate in (Fate.OWED, Fate.UNKNOWN) and job and (turn := reading.turn_awaited(job, slot)):
        return Outcome.WAITING, f"has not started yet: it waits its turn behind {turn.job} on {turn.server}"
    return None


def _never_started(run: Run) -> bool:
    return run.outcome == Outcome.FAILED and not run.attempts


def _run_in_words(run: Run, now: float) -> str:
    how = _TRIGGERS.get(run.trigger, "")
    if run.outcome == Outcome.RUNNING:
        return f"is running{how} on {run.server}, started {relative(run.started_at, now)}"
    if _never_started(run):
        return f"could not start on {run.server}: {run.reason}"
    return f"ran{how} on {run.server} and {run.in_words()}"


def _from_skips(evidence: list[Run], claim: Holder | None, is_dropped: bool = False) -> Verdict | None:
    skips = {run.outcome: run for run in evidence}
    taker = claim.server if claim else getattr(skips.get(Outcome.SKIPPED_OTHER_SERVER), "holder", None)
    for outcome, reason in _SKIPS.items():
        # One server's skip says nothing about another that has the claim, or whose run has been dropped.
        for run in evidence:
            if run.outcome == outcome and (
                outcome == Outcome.MISSED or (run.server == taker if taker else not is_dropped)
            ):
                words = (
                    run.reason
                    if outcome == Outcome.SKIPPED_RUNNING and not run.holder
                    else reason.format(run=run)
                )
                return outcome, f"did not run: {words}"
    if taker:
        return "taken", f"was taken by {taker}, but no result is on record"
    if not is_dropped and (
        filtered := {run.server: run.reason for run in evidence if run.outcome == Outcome.SKIPPED_FILTER}
    ):
        where = listed(f"on {server} ({reason})" for server, reason in sorted(filtered.items()))
        return Outcome.SKIPPED_FILTER, f"was filtered out {where}, and no other server took it"
    return None


def _from_timing(job: Job, slot: int, now: float, spell: Spelling) -> Verdict | None:
    # In the present tense: nothing records what the schedule said at the time.
    if not job.enabled:
        return "not_due", "is not due: it has 'enabled: false'"
    if not any(job.timing.slots(slot, slot + 1)):
        nearest = listed(map(spell, filter(None, [*job.timing.latest(slot), job.timing.next_after(slot)])))
        return "not_due", f"is not due: by its schedule, {job.timing.text}, the nearest slots are {nearest}"
    if slot > now:
        return "not_yet", f"is still to come, {relative(slot, now)}"
    return None


def _from_absence(account: Account, answer: Answer, slot: int, reading: Reading, is_dropped: bool) -> Verdict:
    record = account.record
    if not account.job:
        return "unknown", "has no record, and this server's schedule does not say whether it was due"
    if is_dropped:
        return "unknown", "is too old to know: history has dropped records of that time to make room"
    if answer.fate == Fate.TAKEN:
        return "taken", "was taken, but no result is on record"
    if not answer.has_ended:
        return "not_taken", "has not been taken by any server so far"
    if answer.is_missed and account.job.needs_backend:
        return "not_taken", "did not run: no server took it"
    if answer.is_missed:
        return "not_taken", "has no record: no server took it, or one ran it while cut off from the backend"
    if not record.revision and not (account.name in reading.proofs and reading.proofs[account.name].began):
        if latest_slot(account.job.timing, reading.now) == slot:
            return "not_taken", "has no record at all: no server took it, or the backend has forgotten it"
        return "unknown", "is too old to know: the backend has no record of this job at all"
    if slot > record.since:
        return "not_due", "was not due: the schedule that the servers had then did not have this slot"
    return "unknown", "is from before cronlock first saw this job"
