"""Words what became of a slot. The job's account has the answer, and history the details."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.records.claims import claim_key
from cronlock.records.history import OWED, RUNS, SKIPS, journals
from cronlock.records.holder import Holder
from cronlock.records.requests import read_open_entries
from cronlock.records.run import Outcome, Run
from cronlock.reports.names import id_of, read_named_runs
from cronlock.reports.repairs import Repair, repair_commands, repairs_of
from cronlock.reports.status import EARLIER_SLOTS_FIRST, MOST_OF_A_JOB, OwedSlot, owed_slots, read_accounts
from cronlock.reports.words import Spelling, respelled
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account, Answer
from cronlock.slots.reading import Reading
from cronlock.slots.states import DONE, FOR_EVER, RAN, Fate
from cronlock.slots.timetable import latest_slot
from cronlock.text import listed, relative

# A hundred slots of a job that runs on three servers.
_HISTORY_SHOWN = 300
_TRIGGERS = {
    "force": " by --force",
    "catch_up": " as a catch-up",
    "rerun": " again",
    "backfill": " in a backfill",
    "retry": " in a retry",
    "start": " as an extra run",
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


class NeededSlot(NamedTuple):
    """One that holds another up."""

    account: Account
    slot: int
    fate: str
    # False if it is held up in its turn.
    is_first_cause: bool


class Explanation(NamedTuple):
    # ran, marked_done, not_started, taken, waiting, missed, not_due, not_yet, not_taken, unknown,
    # or the outcome of a skip
    verdict: str
    # What follows "JOB, for SLOT,".
    words: str
    slot: int | None = None
    evidence: tuple[Run, ...] = ()
    claim: Holder | None = None
    fate: str = Fate.UNKNOWN
    # The job up the chain that kept it from running, and what became of that one's slot.
    cause: "tuple[str, Explanation] | None" = None
    # Every slot up the chain that holds it up.
    held_up_by: tuple[NeededSlot, ...] = ()
    # What makes it good, or else its first causes.
    repairs: tuple[Repair, ...] = ()
    # The id of a retry that has yet to run it.
    awaited_retry: str | None = None

    @property
    def can_be_repaired(self) -> bool:
        return bool(self.repairs)

    @property
    def repair(self) -> str | None:
        """One line, ready to paste."""
        return "; ".join(repair_commands(self.repairs, as_ranges=True)) or None


class _Records(NamedTuple):
    account: Account
    reading: Reading
    owed: dict[int, OwedSlot]
    dropped_through: int


# A job's name, and one of its slots.
_Question = tuple[str, int | None]


class Explainer:
    """Explains many slots of many jobs with as few requests as one takes."""

    def __init__(self, backend: Backend, schedule: Schedule, spell: Spelling) -> None:
        self._backend = backend
        self._schedule = schedule
        self._spell = spell
        self._reading: Reading | None = None
        self._runs: dict[str, dict[int, list[Run]]] = {}
        # For each job, the slot from which on `_runs` is complete.
        self._read_from: dict[str, float] = {}

    def reading_of(self, names: Collection[str]) -> Reading:
        """It has these jobs, and all that they need."""
        chain, unvisited = dict.fromkeys(names), list(names)
        while unvisited:
            job = self._schedule.find(unvisited.pop())
            unvisited += (new := [name for name in (job.needs if job else ()) if name not in chain])
            chain |= dict.fromkeys(new)
        if not self._reading or not self._reading.accounts.keys() >= chain.keys():
            self._reading = read_accounts(self._backend, self._schedule, chain)
        return self._reading

    def history(self, name: str, job: Job | None) -> list[Run]:
        """The latest entries, for a page. Its backend reads each key once, so the heads go together."""
        ids = [id_of(self._schedule, each) for each in [name, *(job.needs[:1] if job else ())]]
        self._backend.read(*(self._backend.key(kind, each) for each in ids for kind in (RUNS, SKIPS, OWED)))
        runs = list(read_named_runs(self._backend, self._schedule, [name], newest=_HISTORY_SHOWN))
        return [run for run in with_endings(runs, self.reading_of([name])) if run.job == name]

    def explain(self, name: str, job: Job | None, times: Sequence[float | None]) -> list[Explanation]:
        """For each time the slot in that minute, or with None the latest."""
        return self._explain([(name, at) for at in times])

    def explain_each(self, names: Collection[str], at: float | None) -> dict[str, Explanation]:
        return dict(zip(names, self._explain([(name, at) for name in names]), strict=True))

    def _explain(self, asked: list[tuple[str, float | None]]) -> list[Explanation]:
        reading = self.reading_of({name for name, _ in asked})
        # Which slot is meant can depend on history: on that minute's, or without a timing on its head.
        by_timing = (_slot_in_question(self._schedule.find(name), at, (), reading.now) for name, at in asked)
        minutes = (FOR_EVER if slot is None else slot - slot % MINUTE for slot in by_timing)
        self._read_history([(name, minute) for (name, _), minute in zip(asked, minutes, strict=True)])
        questions = [
            (name, _slot_in_question(self._schedule.find(name), at, self._runs[name], reading.now))
            for name, at in asked
        ]
        needed = [_needed_slots(reading.accounts[name], slot, reading.now) for name, slot in questions]
        causes = [_first_cause(own) for own in needed]
        found = self._explain_alone(reading, list(dict.fromkeys([*questions, *filter(None, causes)])))
        explained = []
        for question, own, cause in zip(questions, needed, causes, strict=True):
            each = found[question]
            if cause and each.verdict not in ("ran", Outcome.MARKED_DONE, "not_due", "not_yet"):
                repairs = () if each.awaited_retry else tuple(_repairs_of_causes(own, reading.now))
                each = each._replace(cause=(cause[0], found[cause]), held_up_by=tuple(own), repairs=repairs)
            explained.append(each)
        return explained

    def _read_history(self, questions: list[_Question]) -> None:
        oldest: dict[str, int] = {}
        for name, slot in questions:
            if slot is not None and slot < self._read_from.get(name, FOR_EVER + 1):
                oldest[name] = self._read_from[name] = slot
        by_slot: dict[int, list[str]] = {}
        for name, slot in oldest.items():
            by_slot.setdefault(slot, []).append(name)
            self._runs[name] = {}
        runs = [
            run
            for slot, names in by_slot.items()
            for run in read_named_runs(self._backend, self._schedule, names, slot=slot)
        ]
        for run in sorted(with_endings(runs, self.reading_of(oldest)), key=lambda run: run.started_at):
            if run.job in oldest:
                self._runs[run.job].setdefault(run.slot, []).append(run)

    def _explain_alone(self, reading: Reading, questions: list[_Question]) -> dict[_Question, Explanation]:
        self._read_history(questions)
        backend, accounts = self._backend, {name: reading.accounts[name] for name, _ in questions}
        heads = journals(backend, RUNS, [account.id for account in accounts.values()])
        records = {
            name: _Records(
                account,
                reading,
                {each.slot: each for each in islice(owed_slots(account, reading), MOST_OF_A_JOB)},
                head.forgotten_through,
            )
            for (name, account), head in zip(accounts.items(), heads, strict=True)
        }
        claims = backend.read_each(
            [claim_key(backend, accounts[name].id, slot or 0) for name, slot in questions]
        )
        # A requester that died half-way has left marks, and no request.
        has_marks = any(account.record.wanted.entries for account in accounts.values())
        open_ids = {entry.id for entry in read_open_entries(backend)} if has_marks else set()
        found = {}
        for (name, slot), claim in zip(questions, claims, strict=True):
            each = self._judge(records[name], slot, None if claim is None else Holder.decoded(claim))
            mark = accounts[name].record.wanted.of(slot or 0)
            if mark and mark.fate == Fate.OWED and mark.reason in open_ids:
                each = each._replace(awaited_retry=mark.reason, repairs=())
            found[name, slot] = each._replace(words=respelled(each.words, self._spell))
        return found

    def _judge(self, records: _Records, slot: int | None, claim: Holder | None) -> Explanation:
        (account, reading, owed, _), spell = records, self._spell
        if slot is None and account.job:
            return Explanation("not_due", "runs only on request, and no run is on record")
        if slot is None:
            return Explanation(
                "unknown", "has no record, and this server's schedule does not say when it is due"
            )
        evidence = self._runs[account.name].get(slot, [])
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
            or (job and came_too_late(job, answer.fate) and not is_dropped and _too_late_for_once(account))
            or _from_absence(account, answer, slot, reading, is_dropped)
        )
        repairs = repairs_of(account, slot, reading.now)
        if job and came_too_late(job, answer.fate) and verdict[0] == "not_taken":
            repairs = [Repair(job, slot)]
        return Explanation(*verdict, slot, tuple(evidence), claim, answer.fate, repairs=tuple(repairs))


def _needed_slots(account: Account, slot: int | None, now: float) -> list[NeededSlot]:
    """Up the whole chain, the nearest first."""
    found: list[NeededSlot] = []
    queue = [(account, slot, "")] if slot else []
    seen = {(account, slot)}
    for each, its_slot, fate in queue:
        unmet = [] if fate in RAN else [one for one in each.unmet(its_slot, now) if one[1]]
        found += [NeededSlot(each, its_slot, fate, not unmet)] if fate else []
        for needed, needed_slot, answer in sorted(unmet, key=lambda one: not one[2].has_ended):
            if needed_slot and (needed, needed_slot) not in seen:
                seen.add((needed, needed_slot))
                queue.append((needed, needed_slot, answer.fate))
    return found


def _first_cause(needed: list[NeededSlot]) -> _Question | None:
    causes = [each for each in needed if each.is_first_cause]
    causes.sort(key=lambda each: each.fate in (Fate.RUNNING, Fate.OWED, Fate.WAITING))
    return (causes[0].account.name, causes[0].slot) if causes else None


def _repairs_of_causes(needed: list[NeededSlot], now: float) -> Iterator[Repair]:
    for account, slot, fate, _ in (each for each in needed if each.is_first_cause):
        never_had_it = account.job and fate == Fate.UNKNOWN and [Repair(account.job, slot)]
        yield from never_had_it or repairs_of(account, slot, now)


def came_too_late(job: Job, fate: str) -> bool:
    """For a job with `once`, whose time has passed: no tick knew of it by then."""
    return bool(job.once) and fate == Fate.UNKNOWN


def _too_late_for_once(account: Account) -> Verdict:
    cause = (
        "it came into the schedule after that time" if account.record.since else "no tick had it at that time"
    )
    rule = "A job that is deployed after its time does not run by itself, even with 'catch_up'"
    return "not_taken", f"did not run: {cause}. {rule}"


def with_endings(history: list[Run], reading: Reading) -> list[Run]:
    """Adds the slots that have died or been missed since the last tick that wrote to history."""
    known = {run.run_id for run in history}
    endings = (run for run in reading.endings if run.run_id not in known)
    return [*history, *(run.as_dead() if run.outcome == Outcome.RUNNING else run for run in endings)]


def _slot_in_question(job: Job | None, at: float | None, recorded: Collection[int], now: float) -> int | None:
    if job and job.has_timing and at is None:
        return latest_slot(job.timing, now) or job.timing.next_after(now)
    if at is None:
        return max(recorded, default=None)
    minute = int(at - at % MINUTE)
    # Recorded slots too: the job may have had another timing then, or have one only on other servers.
    in_its_minute = [slot for slot in recorded if minute <= slot < minute + MINUTE]
    in_its_minute += job.timing.slots(minute, minute + MINUTE) if job else []
    return max((slot for slot in in_its_minute if slot <= at), default=min(in_its_minute, default=minute))


def _from_runs(
    runs: list[Run], answer: Answer | None, owed: OwedSlot | None, reading: Reading
) -> Verdict | None:
    runs = [run for run in runs if run.trigger != "start" or not answer]
    # A forced run in the same minute says nothing about the slot.
    is_beside = (
        answer and answer.fate not in (Fate.UNKNOWN, *DONE) and all(run.trigger == "force" for run in runs)
    )
    # Its runner was taken for dead, and said later that the command had not begun.
    if answer and answer.fate not in (*RAN, Fate.RUNNING, Fate.UNKNOWN):
        runs = [run for run in runs if run.outcome != Outcome.DIED or run.pid]
    if not runs or (is_beside and answer and answer.has_ended and answer.fate != Fate.FAILED):
        return None
    words = [*dict.fromkeys(_run_in_words(run, reading.real_time) for run in runs)]
    words += [f"it is still owed: {owed.reason}"] if owed else []
    if answer and answer.fate == Fate.MARKED_DONE:
        return Outcome.MARKED_DONE, "; ".join(words)
    return "not_started" if all(map(_never_started, runs)) else "ran", "; ".join(words)


def _from_account(
    records: _Records, slot: int, answer: Answer, evidence: list[Run], spell: Spelling
) -> Verdict | None:
    """None if it knows nothing that the details would not say better."""
    (account, reading, owed, _), fate = records, answer.fate
    if run := account.record.running(slot):
        return "ran", f"is running on {run.server}"
    if answer.owed_until and (slot in owed or len(owed) == MOST_OF_A_JOB):
        each = owed.get(slot) or OwedSlot(account.name, slot, EARLIER_SLOTS_FIRST, answer.owed_until)
        verb = "is waiting" if each.outcome == Outcome.WAITING else "has not run"
        return each.outcome, f"{verb}: {each.reason}. It stays owed until {spell(each.until)}"
    if fate == Fate.MARKED_DONE:
        return Outcome.MARKED_DONE, "was marked as done"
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
    # Not its parameters: the pages show these words, and may have to hide those.
    who = f" by {run.by}" if run.by else ""
    if run.outcome == Outcome.MARKED_DONE:
        return f"was marked as done{who}" + (f" ({run.reason})" if run.reason else "")
    how = _TRIGGERS.get(run.trigger, "") + (f" (asked for{who})" if who else "")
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
    if not job.has_timing:
        return "not_due", "is not due: it runs only on request"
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
