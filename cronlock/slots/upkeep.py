"""Brings a slot record up to date with the schedule, the time and the proof.

Doubt never causes a run, and whatever stops being owed gets the state in which it ended.
"""

from collections.abc import Iterator
from itertools import islice

from cronlock.records.pauses import Pause, covering
from cronlock.records.run import DIED_BECAUSE, Outcome, Run
from cronlock.schedule.filters import filtered_here, previous_slot
from cronlock.slots.account import FATES_IN_WORDS, LEFT_AFTER, Account
from cronlock.slots.changes import follow_schedule, former_timetable, has_changed
from cronlock.slots.reading import Proof, Reading
from cronlock.slots.record import Result, Trouble
from cronlock.slots.results import blocked, result_of
from cronlock.slots.servers import only_servers_paused
from cronlock.slots.states import DONE, FOR_EVER, MISSED, ON_PURPOSE, RAN, Fate, State
from cronlock.slots.timetable import Timetable, latest_slot, stretch_of
from cronlock.text import count, duration

# Of the slots that end at once, this many of the latest get a reason of their own, and a line in history.
_MOST_EXPLAINED = 100
_MOST_STRETCHES = 1000
_SHORTEST_LEASE = 3
WENT_BACK = "the backend has gone back to an older copy, and cannot tell whether it ran"
_HELD_BY: dict[str, Fate] = {
    Outcome.SKIPPED_PAUSED: Fate.PAUSED,
    Outcome.SKIPPED_RUNNING: Fate.OVERLAPPED,
    Outcome.SKIPPED_FILTER: Fate.REFUSED,
}


def needs_upkeep(account: Account, reading: Reading) -> bool:
    record = account.record
    has_older_run = any(run.started_at < reading.real_time - _SHORTEST_LEASE for run in record.runs)
    is_large = len(record.states.entries) > 2 * _MOST_STRETCHES
    return (
        has_changed(account)
        or bool(record.doubted_at)
        or has_older_run
        or is_large
        or is_closing(account, reading)
    )


def is_closing(account: Account, reading: Reading) -> bool:
    return bool(account.record.left_out_at) or any(closing_slots(account, reading))


def closing_slots(account: Account, reading: Reading) -> Iterator[int]:
    for table in dict.fromkeys(filter(None, [former_timetable(account), account.timetable])):
        for first, last, _ in _closing(account, table, reading.closing_time):
            yield from table.slots(first, last)


def bring_up_to_date(account: Account, reading: Reading) -> list[Run]:
    """Returns the lines for history."""
    record, former = account.record, former_timetable(account)
    if not account.job and not record.gone_at:
        return []
    upkeep = _Upkeep(account, reading)
    upkeep.fill_gap()
    if former:
        upkeep.take_in_runs(former)
        if record.doubted_at:
            upkeep.doubt(former)
        if former.terms != (account.timetable or former).terms:
            upkeep.close(former)
    record.doubted_at = 0
    follow_schedule(account, reading)
    if account.timetable:
        if account.timetable != former:
            upkeep.take_in_runs(account.timetable)
        upkeep.close_left_out()
        upkeep.close(account.timetable)
        upkeep.notice_late(account.timetable)
        upkeep.tidy()
    else:
        upkeep.notice_deaths()
    upkeep.end_troubles()
    return upkeep.endings


def _closing(account: Account, table: Timetable, now: float) -> list[tuple[int, int, State | None]]:
    """A slot that was itself held back on purpose, or could not start, has its last state already."""
    return [
        (first, last, state)
        for first, end, state in account.open_stretches(int(now))
        if not state or state.fate in (Fate.WAITING, Fate.BLOCKED, Fate.NEEDS_HELD)
        if first <= (last := min(end, table.oldest_unclosed(now, state) - 1))
    ]


class _Upkeep:
    def __init__(self, account: Account, reading: Reading) -> None:
        self.endings: list[Run] = []
        self._account = account
        self._record = account.record
        self._reading = reading
        self._now = reading.closing_time
        self._proof = reading.proofs.get(account.name) or Proof([], [])

    def fill_gap(self) -> None:
        if self._record.gone_at:
            last = self._reading.change_time(self._account.timetable) - 1
            self._record.states.fill(self._record.gone_at, last, State(Fate.NOT_OWED))

    def take_in_runs(self, table: Timetable) -> None:
        self._prove(table)
        self.notice_deaths()

    def _prove(self, table: Timetable) -> None:
        """Takes over what ran without this record, as under an older release."""
        record = self._record
        for run in sorted(self._proof.runs, key=lambda run: run.started_at):
            own = next((each for each in record.runs if each.run_id == run.run_id), None)
            state, has_begun = record.states.of(run.slot), bool(run.attempts or run.pid)
            is_unknown = (
                not state
                or state.fate not in RAN
                or (state.fate == Fate.TAKEN and not record.running(run.slot))
            )
            counts = run.trigger not in ("force", "start") and any(table.timing.slots(run.slot, run.slot + 1))
            if own or (has_begun and counts and is_unknown):
                if not own and not state and run.slot >= record.owed_from:
                    # So may the slots before it have run, where history has dropped them.
                    through = min(run.slot - 1, self._proof.lacks_through)
                    record.states.fill(record.owed_from, through, State(Fate.NOT_OWED))
                result = result_of(run, table.job, self._account.id)
                record.apply(result if own else result._replace(trouble=None, is_foreign=True))

    def notice_deaths(self) -> None:
        reading, job = self._reading, self._account.job
        for run in [run for run in self._record.runs if not run.died]:
            if run.run_id not in reading.silent:
                limit = job and job.warn_after
                if (
                    limit
                    and not run.is_slow
                    and run.started_at
                    and run.started_at + limit <= reading.real_time
                ):
                    self._record.runs[self._record.runs.index(run)] = run._replace(is_slow=True)
                    reason = f"it has run for more than {duration(limit)}"
                    only_there = not (job and job.on_one_server)
                    slow = Trouble(
                        "slow", run.slot, "is slow", reason, run.server, run.started_at + limit, only_there
                    )
                    self._record.add_trouble(slow._replace(ticked_for=run.slot))
            elif not reading.is_after_outage:
                table, began = self._account.timetable, run.started_at or run.slot
                stretch = stretch_of(table.timing, run.slot) if table else (run.slot, run.slot)
                died = Trouble("died", run.slot, "died", DIED_BECAUSE, run.server, began, run_id=run.run_id)
                died = died._replace(is_extra=not run.counts_for_slot)
                self._record.apply(Result(self._account.id, stretch, run.run_id, "died", trouble=died))
                # As running: history shows it as dead too, and its own result may yet come and replace it.
                line = Run(
                    self._account.name, run.slot, Outcome.RUNNING, run.trigger, run.server, run.run_id, began
                )
                line.request = run.request
                self.endings.append(line)

    def doubt(self, table: Timetable) -> None:
        """The slots that are open may have run since the copy to which the backend has gone back."""
        record, reading = self._record, self._reading
        last = int(min(reading.closing_tick - 1, record.doubted_at + reading.now - reading.real_time))
        for first, end, state in list(self._account.open_stretches(last)):
            if not state or state.fate == Fate.WAITING or end >= table.oldest_owed(self._now, state):
                self._end_all(table, first, end, State(Fate.DOUBTED, WENT_BACK))
        record.runs = [run._replace(reruns=max(run.reruns, table.terms.reruns)) for run in record.runs]
        record.wanted.change(0, FOR_EVER, lambda _: None)

    def close(self, table: Timetable) -> None:
        record, reading, job = self._record, self._reading, self._account.job
        # It needs no backend to run, so its results may still be on their way.
        if reading.is_after_outage and job and not job.needs_backend:
            return
        closing = _closing(self._account, table, self._now)
        if closing and not table.terms.within:
            record.states.fill(
                record.owed_from, min(closing[-1][1], record.expected_from - 1), State(Fate.NOT_OWED)
            )
        for pause in covering(reading.past_pauses, job) if job else ():
            for first, last in ((first, last) for first, last, state in closing if not state):
                first, last = max(first, int(pause.since) + 1), min(last, int(pause.until or FOR_EVER))
                record.states.fill(first, last, State(Fate.PAUSED, pause.in_words()))
        for first, last, state in _closing(self._account, table, self._now):
            may_differ = (job and job.needs) or any(skip.slot >= first for skip in self._proof.skips)
            most = _MOST_EXPLAINED if reading.wants_every_ending or may_differ or reading.turns else 2
            slots = list(islice(table.slots(first, last), most + 1))
            if slots[most:]:
                slots = [slot for slot in table.timing.latest(last, most) if table.has(slot)] or slots[-1:]
                ending = self._ending(table, slots[0], state)
                if ending and ending.fate != Fate.WAITING:
                    self._end_all(
                        table, first, stretch_of(table.timing, slots[0])[0] - 1, ending, has_lines=False
                    )
            for slot in slots:
                if ending := self._ending(table, slot, state):
                    self._end(table, slot, ending)
        newest = latest_slot(table.timing, self._now) or 0
        first_open = Account("", "", job, table, record).first_open(self._now)
        # Only past a slot, or each tick would write the record once more before it begins its own.
        if any(table.timing.slots(record.owed_from, owed_from := first_open or newest + 1)):
            record.owed_from = owed_from

    def close_left_out(self) -> None:
        record, job, table = self._record, self._account.job, self._account.timetable
        if table and record.gone_at and record.gone_at + LEFT_AFTER <= self._now:
            is_on_purpose = job or record.group  # It has been disabled, or taken off a list of items.
            ending = (
                State(Fate.NOT_OWED) if is_on_purpose else State(Fate.MISSED, "the job has left the schedule")
            )
            for first, last, state in list(self._account.open_stretches(record.gone_at - 1)):
                if not state or state.fate == Fate.WAITING or last >= table.oldest_owed(self._now, state):
                    self._end_all(table, first, last, ending)
            record.runs = [run for run in record.runs if not run.died]
        if record.left_out_at and record.left_out_at + LEFT_AFTER <= self._now:
            missed = State(Fate.MISSED, "the schedule has changed, and no longer has this slot")
            slots = list(self._account.left_out())
            record.states.change(
                0, FOR_EVER, lambda state: missed if state and state.fate == Fate.LEFT_OUT else state
            )
            for slot in slots[-_MOST_EXPLAINED:]:
                self._tell(slot, missed)
            record.left_out_at = 0

    def notice_late(self, table: Timetable) -> None:
        record, job = self._record, self._account.job
        if not job or not job.succeed_within or not job.enabled or not self._reading.schedule.alerts:
            record.late_through = 0
            return
        last = int(self._now - job.succeed_within)
        slots = [
            slot
            for slot in table.timing.latest(last, _MOST_EXPLAINED)
            if slot > (record.late_through or last)
        ]
        for slot, answer in ((slot, self._account.fate(slot, self._now)) for slot in slots):
            if answer.fate not in (*DONE, Fate.FILTERED, Fate.UNKNOWN):
                how = answer.state.reason or f"it {FATES_IN_WORDS.get(answer.fate, 'has not begun')}"
                reason = f"it has not succeeded within {duration(job.succeed_within)} ({how})"
                record.add_trouble(Trouble("late", slot, "is late", reason))
        record.late_through = max([record.late_through or last, *slots])

    def tidy(self) -> None:
        record, account = self._record, self._account
        record.runs = [run for run in record.runs if not run.died or account.will_rerun(run, self._now)]
        if len(entries := record.states.entries) > 2 * _MOST_STRETCHES and account.job:
            # No limit may change what runs within a window: its own, or that of a job that needs it.
            dependants = filter(None, map(self._reading.schedule.find, account.job.needed_by))
            starts = (
                previous_slot(each, latest_slot(each.timing, self._now - each.catch_up) or 0) or 0
                for each in dependants
            )
            kept_from = min([record.owed_from, self._now - account.job.catch_up, *filter(None, starts)])
            if dropped := [last for _, last, _ in entries[:-_MOST_STRETCHES] if last < kept_from]:
                record.forgotten_through = dropped[-1]
                del entries[: len(dropped)]

    def end_troubles(self) -> None:
        record, account, table = self._record, self._account, self._account.timetable
        for trouble in record.lasting_troubles:
            if account.has_left(self._now):
                record.end_trouble(trouble, "removed")
            elif (
                table
                and table.terms.all
                and trouble.event in ("failed", "died")
                and not trouble.is_extra
                and record.has_fate(trouble.slot, RAN)
            ):
                if not account.failed_slots(self._now) and not any(
                    run.counts_for_slot and run.wanted for run in record.runs
                ):
                    is_made_good = not record.has_fate(trouble.slot, {Fate.FAILED, Fate.DIED, Fate.TAKEN})
                    if is_made_good or not record.running(trouble.slot):
                        record.end_trouble(trouble, "recovered" if is_made_good else "given up")
            elif trouble.only_there and record.last_success and record.last_success.slot > trouble.ticked_for:
                is_busy = any(run.server == trouble.server and not run.died for run in record.runs)
                if not is_busy and account.server_is_gone_at(trouble.ticked_for) <= self._now:
                    record.end_trouble(trouble, "recovered")

    def _ending(self, table: Timetable, slot: int, state: State | None) -> State | None:
        """The state that a slot gets once its window has closed.

        None if its own tick is still to come to it.
        """
        reading, job = self._reading, self._account.job
        if job and not state and reading.turn_awaited(job, slot):
            return None
        skips = [skip for skip in self._proof.skips if skip.slot == slot]
        for skip in skips if not state else ():
            if skip.outcome in _HELD_BY and skip.filter not in ("hosts", "server"):
                return State(_HELD_BY[skip.outcome], skip.reason)
        # A job for another environment may never have been meant to run on this backend.
        if job and not state and (excluded := filtered_here(job)) and excluded[0] == "environments":
            return State(Fate.FILTERED, excluded[1])
        if job and state and (pause := self._pause_of(job.name, self._now)):
            return State(Fate.PAUSED, pause.in_words())
        if unmet := self._account.unmet_need(slot, self._now):
            cause = unmet.cause
            if cause and (cause.fate in ON_PURPOSE or self._pause_of(cause.job, cause.slot)):
                unmet = unmet._replace(fate=Fate.NEEDS_HELD if unmet.fate == Fate.WAITING else unmet.fate)
            # No tick saw it, and it would have had to wait anyway.
            if unmet.fate != Fate.WAITING or (not state and slot >= table.oldest_owed(self._now, unmet)):
                return unmet
            state = unmet
        why = f"it was still waiting ({state.reason})" if state and state.fate == Fate.WAITING else None
        why = why or _reason_in(skips) or (job and only_servers_paused(job, reading)) or "no server began it"
        if not table.terms.is_owed_unseen and not state:
            return State(Fate.MISSED, why)
        is_replaced = table.terms.within and slot + table.terms.within >= self._now
        return State(
            Fate.MISSED, f"{'a newer slot took its place' if is_replaced else 'its window closed'}, and {why}"
        )

    def _pause_of(self, name: str, instant: float) -> Pause | None:
        job = self._reading.schedule.find(name)
        pauses = covering(self._reading.past_pauses, job) if job else ()
        return next((pause for pause in pauses if pause.covers(instant)), None)

    def _end(self, table: Timetable, slot: int, ending: State) -> None:
        old = self._record.states.of(slot)
        self._record.states.put(stretch_of(table.timing, slot), ending)
        if not old or old.fate != ending.fate:
            self._tell(slot, ending)

    def _end_all(
        self, table: Timetable, first: int, last: int, ending: State, has_lines: bool = True
    ) -> None:
        if any(table.slots(first, last)):
            self._record.states.change(first, last, lambda _: ending.for_map())
            for slot in table.timing.latest(last, _MOST_EXPLAINED) if has_lines else ():
                if slot >= first and table.has(slot):
                    self._tell(slot, ending)

    def _tell(self, slot: int, ending: State) -> None:
        record, table = self._record, self._account.timetable
        if ending.fate not in MISSED or self._reading.ended_before_first_seen(self._account, slot):
            return
        outcome = Outcome.SKIPPED_NEEDS if ending.fate == Fate.BLOCKED else Outcome.MISSED
        self.endings.append(Run(self._account.name, slot, outcome, reason=ending.reason).once_in_the_fleet())
        if ending.fate == Fate.BLOCKED:
            record.add_trouble(blocked(slot, ending))
            return
        follows_a_gap = table is not None and previous_slot(table.job, slot) == record.missed_through
        record.missed_through = slot
        earlier = next(
            (each for each in record.troubles if each.event == "missed" and not each.is_extra), None
        )
        # The last slots of a gap close after the success that ended it, and are no new incident.
        if follows_a_gap and not earlier and record.last_success and record.last_success.slot > slot:
            return
        gap = earlier.in_a_row if earlier and not earlier.ending else 0
        more = f". At least {count(gap, 'slot')} before it had no run either" if gap and follows_a_gap else ""
        record.add_trouble(Trouble("missed", slot, "did not run", f"{ending.reason}{more}"))


def _reason_in(skips: list[Run]) -> str | None:
    for skip in skips:
        if skip.outcome == Outcome.BACKEND_ERROR:
            return f"{skip.server} could not use the backend"
        if skip.outcome == Outcome.SKIPPED_LATE:
            return f"{skip.server} skipped it, because {skip.reason}"
        if skip.filter == "server":
            return f"{skip.server} is paused, and no other server began it"
    if any(skip.filter == "hosts" for skip in skips):
        return "no server that matches its 'hosts' began it"
    return None
