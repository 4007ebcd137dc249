"""Explains slots, for `why` and a job's page: reads what verdicts need, and follows the chain of `needs`."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.slot_map import END_OF_TIME
from cronlock.calendar.timing import MINUTE
from cronlock.records.claims import claim_key
from cronlock.records.history import OWED, RUNS, SKIPS, read_heads
from cronlock.records.holder import Holder
from cronlock.records.requests import read_open_entries
from cronlock.records.run import Outcome, Run
from cronlock.reports.names import read_named_runs
from cronlock.reports.owed import owed_slots
from cronlock.reports.repairs import Repair, repair_commands, repairs_of
from cronlock.reports.status import MOST_OF_A_JOB, load_snapshot
from cronlock.reports.verdicts import JobFacts, SlotJudge, came_too_late, verdict_without_a_slot
from cronlock.reports.words import Spelling, respelled
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.needs import unmet_needs
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import ON_PURPOSE, RAN, SlotStatus
from cronlock.slots.timetable import latest_slot
from cronlock.slots.tracked import TrackedJob

# A hundred slots of a job that runs on three servers.
_HISTORY_SHOWN = 300
# With these verdicts, it does not matter what became of the jobs that it needs.
_NOT_HELD_UP = ("ran", Outcome.MARKED_DONE, "not_due", "not_yet")
_UNDER_WAY = (SlotStatus.RUNNING, SlotStatus.OWED, SlotStatus.WAITING)


class Blocker(NamedTuple):
    """A slot up the chain of `needs` that holds another up."""

    tracked: TrackedJob
    slot: int
    status: str
    # False if it is itself held up by one further up.
    is_first_cause: bool


class Explanation(NamedTuple):
    """What became of a slot, why, and what a person can do about it."""

    # A `Verdict`'s name and words.
    verdict: str
    words: str
    slot: int | None = None
    # Its runs and skips in history.
    evidence: tuple[Run, ...] = ()
    claim: Holder | None = None
    status: str = SlotStatus.UNKNOWN
    # The job up the chain that kept it from running, and what became of that one's slot.
    cause: "tuple[str, Explanation] | None" = None
    # Every slot up the chain that holds it up.
    held_up_by: tuple[Blocker, ...] = ()
    # What makes it good, or else its first causes.
    repairs: tuple[Repair, ...] = ()
    # The id of a retry that has yet to run it.
    awaited_retry: str | None = None

    @property
    def can_be_repaired(self) -> bool:
        return bool(self.repairs)

    @property
    def repair(self) -> str | None:
        """The commands for its repairs in one line, ready to paste."""
        return "; ".join(repair_commands(self.repairs, as_ranges=True)) or None


class _Question(NamedTuple):
    name: str
    # None for a job that has no slot at all.
    slot: int | None


class Explainer:
    """Explains many slots of many jobs, with as few round trips as one takes."""

    def __init__(self, backend: Backend, schedule: Schedule, spell: Spelling) -> None:
        self._backend = backend
        self._schedule = schedule
        self._spell = spell
        self._snapshot: Snapshot | None = None
        # The history that has been read, by the job's name and then by slot.
        self._entries: dict[str, dict[int, list[Run]]] = {}
        # For each job, the slot from which on `_entries` is complete.
        self._complete_from: dict[str, int] = {}

    def snapshot_of(self, names: Collection[str]) -> Snapshot:
        """Returns a snapshot that has these jobs, and all that they need. The last one is used if it does."""
        chain = _with_all_they_need(names, self._schedule)
        if not self._snapshot or not all(map(self._snapshot.has, chain)):
            self._snapshot = load_snapshot(self._backend, self._schedule, chain)
        return self._snapshot

    def history(self, name: str, job: Job | None) -> list[Run]:
        """Returns a job's latest entries, for its page."""
        # A page's backend reads each key only once, so heads that are read together now cost nothing later.
        names = [name, job.needs[0]] if job and job.needs else [name]
        ids = [self._schedule.id_of(each) for each in names]
        self._backend.read(*(self._backend.key(kind, each) for each in ids for kind in (RUNS, SKIPS, OWED)))

        runs = list(read_named_runs(self._backend, self._schedule, [name], newest=_HISTORY_SHOWN))
        return [run for run in with_new_history(runs, self.snapshot_of([name])) if run.job == name]

    def explain(self, name: str, times: Sequence[float | None]) -> list[Explanation]:
        """Explains one job's slot in the minute of each time. None stands for its latest slot."""
        return self._explain([(name, at) for at in times])

    def explain_each(self, times: Mapping[str, float | None]) -> dict[str, Explanation]:
        """By the job's name, explains its slot in the minute of its time or, with None, its latest."""
        explanations = self._explain(list(times.items()))
        return dict(zip(times, explanations, strict=True))

    def _explain(self, asked: list[tuple[str, float | None]]) -> list[Explanation]:
        snapshot = self.snapshot_of({name for name, _ in asked})
        now = snapshot.now
        questions = self._find_slots(asked, now)
        held_up_by = {each: _blockers(snapshot.named(each.name), each.slot, snapshot) for each in questions}
        causes = [_first_cause(needed) for needed in held_up_by.values()]
        alone = self._explain_alone(snapshot, [*questions, *(cause for cause in causes if cause)])
        return [_with_cause(alone[each], held_up_by[each], alone, now) for each in questions]

    def _find_slots(self, asked: list[tuple[str, float | None]], now: float) -> list[_Question]:
        """Which slot is meant can depend on history: on that minute's, or without a timing on its head."""
        minutes = []
        for name, at in asked:
            slot = _slot_meant(self._schedule.find(name), at, (), now)
            minutes.append(_Question(name, END_OF_TIME if slot is None else slot - slot % MINUTE))
        self._read_history(minutes)
        return [
            _Question(name, _slot_meant(self._schedule.find(name), at, self._entries[name], now))
            for name, at in asked
        ]

    def _read_history(self, questions: list[_Question]) -> None:
        """Reads each job's history back to its oldest slot in question, unless that has been done."""
        oldest_of: dict[str, int] = {}
        for name, slot in questions:
            if slot is not None and slot < self._complete_from.get(name, END_OF_TIME + 1):
                self._complete_from[name] = slot
                oldest_of[name] = slot
        entries = with_new_history(self._read_back_to(oldest_of), self.snapshot_of(oldest_of))

        for name in oldest_of:
            self._entries[name] = {}
        for entry in sorted(entries, key=lambda entry: entry.started_at):
            if entry.job in oldest_of:
                self._entries[entry.job].setdefault(entry.slot, []).append(entry)

    def _read_back_to(self, oldest_of: dict[str, int]) -> list[Run]:
        """Jobs that are asked about the same slot are read together."""
        names_by_slot: dict[int, list[str]] = {}
        for name, slot in oldest_of.items():
            names_by_slot.setdefault(slot, []).append(name)
        entries: list[Run] = []
        for slot, names in names_by_slot.items():
            entries.extend(read_named_runs(self._backend, self._schedule, names, slot=slot))
        return entries

    def _explain_alone(self, snapshot: Snapshot, questions: list[_Question]) -> dict[_Question, Explanation]:
        """Explains each slot without regard to the jobs that it needs."""
        questions = list(dict.fromkeys(questions))
        self._read_history(questions)
        tracked_jobs = {name: snapshot.named(name) for name, _ in questions}
        facts = self._read_facts(tracked_jobs, snapshot)
        claims = self._read_claims(tracked_jobs, questions)
        open_retries = self._read_open_retries(tracked_jobs.values())

        explanations = {}
        for question, claim in zip(questions, claims, strict=True):
            explanation = self._judge(facts[question.name], question.slot, claim)
            retry = tracked_jobs[question.name].record.awaited_retry(question.slot or 0)
            if retry in open_retries:
                explanation = explanation._replace(awaited_retry=retry, repairs=())
            explanations[question] = explanation
        return explanations

    def _read_facts(self, tracked_jobs: dict[str, TrackedJob], snapshot: Snapshot) -> dict[str, JobFacts]:
        heads = read_heads(self._backend, RUNS, [tracked.id for tracked in tracked_jobs.values()])
        facts = {}
        for (name, tracked), head in zip(tracked_jobs.items(), heads, strict=True):
            owed = {each.slot: each for each in islice(owed_slots(tracked, snapshot), MOST_OF_A_JOB)}
            facts[name] = JobFacts(tracked, snapshot, owed, head.forgotten_through)
        return facts

    def _read_claims(
        self, tracked_jobs: dict[str, TrackedJob], questions: list[_Question]
    ) -> list[Holder | None]:
        keys = [claim_key(self._backend, tracked_jobs[name].id, slot or 0) for name, slot in questions]
        return [None if value is None else Holder.decoded(value) for value in self._backend.read_each(keys)]

    def _read_open_retries(self, tracked_jobs: Iterable[TrackedJob]) -> set[str]:
        """The ids of open requests. A mark is not enough: a requester that died half-way leaves marks."""
        if not any(tracked.record.marks.entries for tracked in tracked_jobs):
            return set()
        return {entry.id for entry in read_open_entries(self._backend)}

    def _judge(self, facts: JobFacts, slot: int | None, claim: Holder | None) -> Explanation:
        tracked = facts.tracked
        if slot is None:
            return Explanation(*verdict_without_a_slot(tracked.job))
        entries = self._entries[tracked.name].get(slot, [])
        judge = SlotJudge(facts, slot, entries, claim, self._spell)
        verdict = judge.verdict()
        if verdict.name == "not_taken" and tracked.job and came_too_late(tracked.job, judge.status):
            repairs = [Repair(tracked.job, slot)]
        else:
            repairs = repairs_of(tracked, slot, facts.snapshot.now)
        return Explanation(
            verdict=verdict.name,
            words=respelled(verdict.words, self._spell),
            slot=slot,
            evidence=tuple(entries),
            claim=claim,
            status=judge.status,
            repairs=tuple(repairs),
        )


def with_new_history(history: list[Run], snapshot: Snapshot) -> list[Run]:
    """Returns history with the slots that have died or been missed since a tick last wrote to it."""
    known = {run.run_id for run in history}
    first_tries = (run for run in history if run.trigger in ("schedule", "catch_up"))
    begun = {(run.job, run.slot) for run in first_tries if run.has_begun}
    entries = [run for run in history if not _was_not_missed_after_all(run, snapshot, begun)]
    for ending in snapshot.new_history:
        if ending.run_id not in known:
            entries.append(ending.mark_dead() if ending.outcome == Outcome.RUNNING else ending)
    return entries


def _was_not_missed_after_all(run: Run, snapshot: Snapshot, begun: set[tuple[str, int]]) -> bool:
    """The line for a missed slot is written first. Another server may have been faster with the record."""
    tracked = snapshot.tracked.get(run.job_id or "")
    if run.outcome != Outcome.MISSED or run.request or tracked is None:
        return False
    has_ended_otherwise = tracked.record.has_status(run.slot, {*ON_PURPOSE, SlotStatus.BLOCKED})
    return has_ended_otherwise or (run.job, run.slot) in begun


def _slot_meant(job: Job | None, at: float | None, recorded: Collection[int], now: float) -> int | None:
    """The slot that a person means by a time, or by none. `recorded` are the slots in history."""
    if at is not None:
        return _slot_in_minute(job, at, recorded)
    if job and job.has_timing:
        return latest_slot(job.timing, now) or job.timing.next_after(now)
    return max(recorded, default=None)


def _slot_in_minute(job: Job | None, at: float, recorded: Collection[int]) -> int:
    """The minute's latest slot up to that time, or else its first, or else the minute itself."""
    minute = int(at - at % MINUTE)
    # Recorded slots too: the job may have had another timing then, or have one only on other servers.
    slots = [slot for slot in recorded if minute <= slot < minute + MINUTE]
    if job:
        slots.extend(job.timing.slots(minute, minute + MINUTE))
    so_far = [slot for slot in slots if slot <= at]
    return max(so_far) if so_far else min(slots, default=minute)


# The chain of `needs`


def _with_all_they_need(names: Collection[str], schedule: Schedule) -> list[str]:
    found = dict.fromkeys(names)
    unvisited = list(names)
    while unvisited:
        job = schedule.find(unvisited.pop())
        if job is None:
            continue
        for needed in job.needs:
            if needed not in found:
                found[needed] = None
                unvisited.append(needed)
    return list(found)


def _blockers(tracked: TrackedJob, slot: int | None, snapshot: Snapshot) -> list[Blocker]:
    """All the slots that hold this one up, through the whole chain, the nearest first."""
    if not slot:
        return []
    found = []
    seen = {(tracked.id, slot)}
    queue = deque(_unmet_needs(tracked, slot, snapshot))
    while queue:
        needed, needed_slot, status = queue.popleft()
        if (needed.id, needed_slot) in seen:
            continue
        seen.add((needed.id, needed_slot))
        further = [] if status in RAN else _unmet_needs(needed, needed_slot, snapshot)
        found.append(Blocker(needed, needed_slot, status, is_first_cause=not further))
        queue.extend(further)
    return found


def _unmet_needs(tracked: TrackedJob, slot: int, snapshot: Snapshot) -> list[tuple[TrackedJob, int, str]]:
    """Each slot that holds this one up directly, with its status. Those that have ended come first."""
    if not tracked.job:
        return []
    ended = []
    under_way = []
    for needed, needed_slot, current in unmet_needs(tracked.job, slot, snapshot, snapshot.now):
        if not needed_slot:
            continue
        if current.has_ended:
            ended.append((needed, needed_slot, current.status))
        else:
            under_way.append((needed, needed_slot, current.status))
    return ended + under_way


def _first_cause(held_up_by: list[Blocker]) -> _Question | None:
    """The slot to blame: the nearest first cause that has gone wrong, or else one that is under way."""
    causes = [each for each in held_up_by if each.is_first_cause]
    if not causes:
        return None
    gone_wrong = [each for each in causes if each.status not in _UNDER_WAY]
    cause = gone_wrong[0] if gone_wrong else causes[0]
    return _Question(cause.tracked.name, cause.slot)


def _with_cause(
    explanation: Explanation, held_up_by: list[Blocker], alone: dict[_Question, Explanation], now: float
) -> Explanation:
    """Adds what holds the slot up. Its repairs are then those of the first causes."""
    cause = _first_cause(held_up_by)
    if cause is None or explanation.verdict in _NOT_HELD_UP:
        return explanation
    repairs = [] if explanation.awaited_retry else _repairs_of_first_causes(held_up_by, now)
    return explanation._replace(
        cause=(cause.name, alone[cause]), held_up_by=tuple(held_up_by), repairs=tuple(repairs)
    )


def _repairs_of_first_causes(held_up_by: list[Blocker], now: float) -> list[Repair]:
    repairs = []
    for needed in held_up_by:
        if not needed.is_first_cause:
            continue
        job = needed.tracked.job
        if job and needed.status == SlotStatus.UNKNOWN:  # It never had that slot.
            repairs.append(Repair(job, needed.slot))
        else:
            repairs.extend(repairs_of(needed.tracked, needed.slot, now))
    return repairs
