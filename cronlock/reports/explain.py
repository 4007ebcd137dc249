"""What became of a slot, from the evidence in the backend."""

import time
from collections.abc import Callable, Sequence
from shlex import quote
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.records.claims import claim_key
from cronlock.records.history import OWED, RUNS, SKIPS, first_slot, mark_the_dead
from cronlock.records.holder import Holder
from cronlock.records.journal import Journal
from cronlock.records.run import Outcome, Run
from cronlock.records.slots import SlotRecord, slots_key
from cronlock.reports.activity import read_activity
from cronlock.reports.health import slots_waiting_their_turn
from cronlock.reports.owed import Owed, read_owed
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import iso, listed, relative
from cronlock.tick.owed import window_end
from cronlock.tick.plan import takes_turns

# The skips that explain a slot, the most telling first.
_HELD_BACK = {
    Outcome.MISSED: "{run.reason}",
    Outcome.SKIPPED_NEEDS: "{run.reason}",
    Outcome.SKIPPED_RUNNING: "an earlier copy was still running on {run.holder}",
    Outcome.SKIPPED_PAUSED: "{run.reason}",
    Outcome.SKIPPED_LATE: "{run.server} came too late: {run.reason}",
    Outcome.BACKEND_ERROR: "{run.server} could not use the backend: {run.reason}",
}

_TRIGGERS = {
    "force": " by --force",
    "catch_up": " as a catch-up",
    "rerun": " again",
    "backfill": " in a backfill",
}

Verdict = tuple[str, str]
Spelling = Callable[[float], str]


class Explanation(NamedTuple):
    # ran, not_started, taken, waiting, not_due, not_yet, not_taken, unknown, or the outcome of a skip
    verdict: str
    # What follows "JOB, for SLOT,".
    words: str
    slot: int | None = None
    evidence: tuple[Run, ...] = ()
    claim: Holder | None = None
    # The job up the chain that kept it from running, and what became of that one's slot.
    cause: "tuple[str, Explanation] | None" = None

    @property
    def repair(self) -> str | None:
        """The command that runs the first cause's slot, unless that is waiting or running anyway."""
        if not self.cause:
            return None
        name, root = self.cause
        is_running = any(run.outcome == Outcome.RUNNING for run in root.evidence)
        if not root.slot or root.verdict == "waiting" or is_running:
            return None
        return backfill_command(name, root.slot)


def backfill_command(job: str, slot: int) -> str:
    return f"cronlock backfill {quote(job)} --from {iso(slot)} --to {iso(slot)}"


class _Records(NamedTuple):
    """What the backend holds about one job."""

    name: str
    job: Job | None
    runs: Journal
    skips: Journal
    entries: list[Run]
    owed: Owed


def explain(
    backend: Backend, schedule: Schedule, name: str, job: Job | None, at: float | None, spell: Spelling
) -> Explanation:
    """The slot in the minute of `at`, or the latest. `spell` writes a time for the reader."""
    return Explainer(backend, schedule, spell).explain(name, job, [at])[0]


class Explainer:
    """Explains many slots with as few requests as one takes, because it reads each job's records once."""

    def __init__(self, backend: Backend, schedule: Schedule, spell: Spelling) -> None:
        self._backend = backend
        self._schedule = schedule
        self._spell = spell
        self._now = time.time()
        self._records: dict[str, _Records] = {}
        self._slot_records: dict[str, SlotRecord] = {}
        self._queues: dict[str, dict[int, list[Run]]] = {}

    def history(self, name: str, job: Job | None) -> list[Run]:
        return self._records_of(name, job).entries

    def explain(self, name: str, job: Job | None, times: Sequence[float | None]) -> list[Explanation]:
        records = self._records_of(name, job)
        slots = [_slot_in_question(job, at, records.entries, self._now) for at in times]
        found = self._explain_alone([(records, slot) for slot in slots])
        causes = {
            number: cause
            for number, each in enumerate(found)
            if job and each.slot and each.verdict not in ("ran", "not_due", "not_yet")
            if (cause := self._first_cause(job, each.slot))
        }
        roots = self._explain_alone([(self._records_of(need.name, need), at) for need, at in causes.values()])
        for (number, (need, at)), root in zip(causes.items(), roots, strict=True):
            words = (
                f"{found[number].words}. The first cause: {need.name}, for {self._spell(at)}, {root.words}"
            )
            found[number] = found[number]._replace(words=words, cause=(need.name, root))
        return found

    def _records_of(self, name: str, job: Job | None) -> _Records:
        if name not in self._records:
            keys = (self._backend.key(kind, name) for kind in (RUNS, SKIPS, OWED))
            runs, skips, waits = map(Journal, self._backend.read(*keys))
            entries = [*runs.entries(), *skips.entries(), *waits.entries()]
            mark_the_dead(self._backend, entries)
            owed = read_owed(self._backend, self._schedule, [job], self._now)
            self._records[name] = _Records(name, job, runs, skips, entries, owed)
        return self._records[name]

    def _first_cause(self, job: Job, slot: int) -> tuple[Job, int] | None:
        """The job and slot furthest up the chain that have not succeeded."""
        cause, records = None, self._slot_records
        while True:
            needed = filter(None, map(self._schedule.find, job.needs))
            needs = [(need, at) for need in needed for at in need.timing.latest(slot)]
            unread = [need.name for need, _ in needs if need.name not in records]
            values = self._backend.read(*(slots_key(self._backend, name) for name in unread))
            records |= zip(unread, map(SlotRecord, values), strict=True)
            unmet = [(need, at) for need, at in needs if at not in records[need.name].succeeded]
            if not unmet:
                return cause
            job, slot = cause = unmet[0]

    def _explain_alone(self, slots: Sequence[tuple[_Records, int | None]]) -> list[Explanation]:
        keys = (claim_key(self._backend, records.name, slot or 0) for records, slot in slots)
        claims = (None if value is None else Holder.decoded(value) for value in self._backend.read(*keys))
        return [self._judge(*each, claim) for each, claim in zip(slots, claims, strict=True)]

    def _judge(self, records: _Records, slot: int | None, claim: Holder | None) -> Explanation:
        (name, job, runs, skips, entries, owed), now, spell = records, self._now, self._spell
        if slot is None:
            words = "has no record, and this server's schedule does not say when it is due"
            return Explanation("unknown", words)
        evidence = sorted((run for run in entries if run.slot == slot), key=lambda run: run.started_at)
        verdict = (
            _from_runs([run for run in evidence if not run.is_skip], owed, slot)
            or (job and _from_owed(job, owed, slot, spell))
            or _from_skips(evidence, claim, dropped=runs.dropped_through >= slot)
            or (job and (_from_timing(job, slot, now, spell) or self._from_queue(job, slot)))
            or _from_record(owed, name, slot)
            or _from_absence(job, slot, now, runs, skips, spell)
        )
        return Explanation(*verdict, slot, tuple(evidence), claim)

    def _from_queue(self, job: Job, slot: int) -> Verdict | None:
        if job.name not in self._queues:
            above = {other.name: other for other in self._schedule.jobs if other.position < job.position}
            running = read_activity(self._backend, above).running if takes_turns(job) else []
            self._queues[job.name] = slots_waiting_their_turn(job, above, running)
        if ahead := self._queues[job.name].get(slot):
            blockers = listed(f"{run.job} on {run.server}" for run in ahead)
            return "waiting", f"has not started yet: it waits its turn behind {blockers}"
        return None


def _slot_in_question(job: Job | None, at: float | None, entries: list[Run], now: float) -> int | None:
    if job and at is None:
        return next(iter(job.timing.latest(now)), None) or job.timing.next_after(now)
    if at is None:
        return max((run.slot for run in entries), default=None)
    minute = int(at - at % MINUTE)
    # Recorded slots too: the job may have had another timing then, or have one only on other servers.
    in_its_minute = [run.slot for run in entries if minute <= run.slot < minute + MINUTE]
    in_its_minute += job.timing.slots(minute, minute + MINUTE) if job else []
    return max((slot for slot in in_its_minute if slot <= at), default=min(in_its_minute, default=minute))


def _from_runs(runs: list[Run], owed: Owed, slot: int) -> Verdict | None:
    if not runs:
        return None
    words = [*dict.fromkeys(map(_run_in_words, runs))]
    words += [f"it is still owed: {each.reason}" for each in owed.slots if each.slot == slot]
    return "not_started" if all(map(_never_started, runs)) else "ran", "; ".join(words)


def _from_owed(job: Job, owed: Owed, slot: int, spell: Spelling) -> Verdict | None:
    if each := next((each for each in owed.slots if each.slot == slot), None):
        if each.outcome == Outcome.WAITING:
            return each.outcome, f"is waiting: {each.reason}. It stays owed until {spell(each.until)}"
        return each.outcome, f"has not run: {each.reason}. It stays owed until {spell(each.until)}"
    record = owed.records.get(job.name)
    is_open = record and record.owed_from <= slot <= time.time() and slot not in record.taken
    if job.catch_up_all and owed.counts and is_open and any(job.timing.slots(slot, slot + 1)):
        until = spell(window_end(job, slot, outlives_newer=True))
        return (
            Outcome.WAITING,
            f"is waiting: earlier slots of this job come first. It stays owed until {until}",
        )
    return None


def _from_record(owed: Owed, name: str, slot: int) -> Verdict | None:
    """It outlasts history, and is ahead of it."""
    if missed := next((run for run in owed.missed if (run.job, run.slot) == (name, slot)), None):
        return Outcome.MISSED, f"did not run: {missed.reason}"
    record = owed.records.get(name)
    if record and slot in record.succeeded:
        return "ran", "ran and succeeded; history no longer says where"
    return None


def _never_started(run: Run) -> bool:
    return run.outcome == Outcome.FAILED and not run.attempts


def _run_in_words(run: Run) -> str:
    how = _TRIGGERS.get(run.trigger, "")
    if run.outcome == Outcome.RUNNING:
        return f"is running{how} on {run.server}, started {relative(run.started_at, time.time())}"
    if _never_started(run):
        return f"could not start on {run.server}: {run.reason}"
    return f"ran{how} on {run.server} and {run.in_words()}"


def _from_skips(evidence: list[Run], claim: Holder | None, dropped: bool) -> Verdict | None:
    skips = {run.outcome: run for run in evidence}
    taker = claim.server if claim else getattr(skips.get(Outcome.SKIPPED_OTHER_SERVER), "holder", None)
    for outcome, reason in _HELD_BACK.items():
        # One server's skip says nothing about another that has the claim, or whose run has been dropped.
        for run in evidence:
            is_of_the_fleet = outcome == Outcome.MISSED or (run.server == taker if taker else not dropped)
            if run.outcome == outcome and is_of_the_fleet:
                words = (
                    run.reason
                    if outcome == Outcome.SKIPPED_RUNNING and not run.holder
                    else reason.format(run=run)
                )
                return outcome, f"did not run: {words}"
    if taker:
        rest = "its result is too old to know" if dropped else "no result is on record, or not yet"
        return "taken", f"was taken by {taker}, but {rest}"
    filtered = {run.server: run.reason for run in evidence if run.outcome == Outcome.SKIPPED_FILTER}
    if filtered and not dropped:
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


def _from_absence(
    job: Job | None, slot: int, now: float, runs: Journal, skips: Journal, spell: Spelling
) -> Verdict:
    began = first_slot(runs, skips)
    if max(runs.dropped_through, skips.dropped_through) >= slot:
        return "unknown", "is too old to know: history has dropped records of that time to make room"
    if not job:
        return "unknown", "has no record, and this server's schedule does not say whether it was due"
    if began is not None and began > slot:
        return "unknown", f"is too old to know: the job's record only begins at {spell(began)}"
    if began is None and job.timing.latest(now) != [slot]:
        return "unknown", "is too old to know: the backend has no record of this job at all"
    if now < slot + job.jitter + MINUTE:
        return "not_taken", "has not been taken by any server so far"
    if began is None:
        return "not_taken", "has no record at all: no server took it, or the backend has forgotten it"
    if job.needs_backend:
        return "not_taken", "did not run: no server took it"
    return "not_taken", "has no record: no server took it, or one ran it while cut off from the backend"
