"""Reads all that deciding needs, in one request where it can, and brings the accounts up to date."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from graphlib import TopologicalSorter
from itertools import chain, islice
from typing import NamedTuple

from cronlock.accounts.accounts import Accounts, doubt_unless_at
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import read_as
from cronlock.calendar.timing import DAY
from cronlock.errors import BackendError, BackendUnavailable
from cronlock.machine import server_name
from cronlock.records.claims import claim_key
from cronlock.records.history import RUNS, SKIPS, first_slot, journals, read_runs, write_history
from cronlock.records.holder import Holder
from cronlock.records.journal import Journal
from cronlock.records.leases import heartbeat_key, lease_key_here, waiter_key
from cronlock.records.pauses import decode_pauses, pause_keys, read_pauses_past_and_present
from cronlock.records.pools import decode_pool, pool_keys
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import decode_servers, read_servers
from cronlock.records.turns import decode_turns, turns_key
from cronlock.slots.account import Account
from cronlock.slots.reading import Proof, Reading
from cronlock.slots.record import SlotRecord
from cronlock.slots.rules import Due
from cronlock.slots.states import Fate
from cronlock.slots.stored import decode_record
from cronlock.slots.timetable import latest_slot, tick_of
from cronlock.slots.upkeep import bring_up_to_date, closing_slots, is_closing, needs_upkeep

# A job that is due every second has 60 slots between two ticks, and more after an outage.
_MOST_CLAIMS, _MOST_CLAIMS_UNDER_A_MINUTE = 20, 600


class _FirstMark(NamedTuple):
    timing: str
    since: int
    moved: bool = False


def _moved(mark: str | None) -> str | None:
    return mark and encode(decode(mark) | {"moved": True})


def new_reading(accounts: Accounts, offset: float = 0, tick: int | None = None) -> Reading:
    """`offset` is what --at adds to the clock."""
    real_time, server = time.time(), server_name() if accounts.seen else None
    now = real_time + offset
    return Reading(
        accounts.schedule, now, tick or tick_of(now), real_time, time.monotonic(), bool(offset), server
    )


def look(accounts: Accounts, reading: Reading, job_ids: Collection[str], dues: Sequence[Due] = ()) -> Reading:
    """Fills `reading` in. Raises `CronlockError`."""
    backend, schedule = accounts.backend, reading.schedule
    ids = list(dict.fromkeys([*job_ids, *(due.job.id for due in dues if due.rules.needs_account)]))
    jobs = list(filter(None, map(schedule.find_by_id, ids)))
    needed = (schedule.find(name) for job in jobs for name in job.needs)
    known = {each: accounts.known_revision(each) for each in [*ids, *(job.id for job in needed if job)]}
    everyone = [*jobs, *(due.job for due in dues)]

    exclusive = [due for due in dues if due.rules.is_in_own_minute and due.rules.is_for_one_server]
    claims = {(due.job.name, due.slot): claim_key(backend, due.job.id, due.slot) for due in exclusive}
    waiting = [*jobs, *(due.job for due in dues if due.rules.waits_for_lease)]
    leases = {job.name: lease_key_here(backend, job) for job in waiting if job.without_overlapping}
    pools = {
        name: pool_keys(backend, name, schedule.pools[name])
        for name in {job.pool for job in everyone}
        if name
    }
    keys = [*claims.values(), *leases.values(), *(key for own in pools.values() for key in own)]
    keys += [*map(accounts.key, known), *[turns_key(backend)] * bool(ids)]
    waiters = {
        job.name: waiter_key(backend, job) for job in jobs if job.name in leases and not job.on_one_server
    }
    keys += waiters.values()
    keys += [backend.key("servers")] * any(job.spread for job in everyone)
    keys += pause_keys(backend) * bool(ids or dues)
    values = dict(zip(keys, backend.read(*keys), strict=True))

    reading.pauses = decode_pauses([values.get(key) for key in pause_keys(backend)])
    reading.servers = decode_servers(values.get(backend.key("servers")))
    reading.turns = decode_turns(values.get(turns_key(backend)))
    reading.claims = {slot: Holder.decoded(value) for slot, key in claims.items() if (value := values[key])}
    reading.leases = {name: Holder.decoded(value) for name, key in leases.items() if (value := values[key])}
    reading.awaited = {name for name, key in waiters.items() if values[key]}
    reading.pools = {name: decode_pool([values[key] for key in own]) for name, own in pools.items()}
    if ids:
        _LookAtAccounts(accounts, reading).perform(ids, known, values)
    if reading.is_trial:  # A past slot's claim may have expired.
        _look_for_successes(
            backend, reading, [due for due in exclusive if (due.job.name, due.slot) not in reading.claims]
        )
    return reading


class _LookAtAccounts:
    def __init__(self, accounts: Accounts, reading: Reading) -> None:
        self._accounts = accounts
        self._backend = accounts.backend
        self._reading = reading
        self._all: dict[str, Account] = {}
        self._as_read: dict[str, object] = {}
        self._not_known_here: set[Account] = set()
        self._closing: dict[Account, None] = {}
        self._used_marks: list[Update] = []

    def perform(self, ids: list[str], known: dict[str, int], values: dict[str, str | None]) -> None:
        accounts, reading, seen = self._accounts, self._reading, self._accounts.seen
        self._add(known, (values[accounts.key(job_id)] for job_id in known))
        subjects = self._with_needs([self._all[job_id] for job_id in ids])
        reading.accounts = {account.name: account for account in self._all.values()}
        if seen:
            seen.saw_backend(is_up=True)
            seen.saw({job_id: account.record.revision for job_id, account in self._all.items()})
            reading.is_after_outage = seen.saw_outage_within(reading.schedule.lease)
        self._read_proof(subjects)
        restored_at = self._restored_at()

        def update(account: Account, record: SlotRecord) -> list[Run]:
            account.record, reading.age = record, time.time() - reading.real_time
            if account in self._not_known_here and 0 < record.vouched_at < restored_at:
                record.doubt(restored_at)
            record.vouched_at = int(reading.real_time) if account.job else record.vouched_at
            return [run.of_job(account.id) for run in bring_up_to_date(account, reading)]

        def update_stored(account: Account, record: SlotRecord) -> None:
            """Another server may have written since the read."""
            account.record = record
            # Without their proof, its slots are left to the next look.
            if account in self._closing or record.doubted_at or not is_closing(account, reading):
                found_later[account] = update(account, record)

        found_later: dict[Account, list[Run]] = {}
        for account in subjects:
            reading.endings += update(account, account.record)
        if seen:
            # History first: once the record has moved on, nobody would find these slots again.
            write_history(self._backend, reading.endings)
            outdated = [each for each in subjects if each.record.snapshot() != self._as_read[each.id]]
            accounts.change({each.id: partial(update_stored, each) for each in outdated})
            written = {(run.job, run.slot, run.outcome) for run in reading.endings}
            later = (run for own in found_later.values() for run in own)
            write_history(
                self._backend, [run for run in later if (run.job, run.slot, run.outcome) not in written]
            )
            accounts.note({each.id: each.record for each in subjects})
            self._backend.update(*self._used_marks)
            for account in subjects:
                at = account.next_look(reading.now, bool(reading.schedule.alerts))
                seen.look_at(account.id, 0 if reading.is_trial else at)

    def _add(self, known: dict[str, int], values: Iterable[str | None]) -> None:
        for (job_id, revision), value in zip(known.items(), values, strict=True):
            account = self._all[job_id] = self._accounts.account(job_id, decode_record(value))
            self._as_read[job_id] = account.record.snapshot()
            doubt_unless_at(account.record, revision, is_stored=bool(value))
            self._not_known_here |= set() if revision else {account}

    def _with_needs(self, asked_for: list[Account]) -> list[Account]:
        """Each after those that it needs. A needed job is among them only if its record is out of date."""
        subjects, added = dict.fromkeys(asked_for), asked_for
        while added:
            needs = {
                each: list(filter(None, map(self._reading.schedule.find, each.job.needs)))
                for each in added
                if each.job
            }
            unread = {
                job.id: self._accounts.known_revision(job.id)
                for own in needs.values()
                for job in own
                if job.id not in self._all
            }
            self._add(unread, self._backend.read(*map(self._accounts.key, unread)))
            for account, jobs in needs.items():
                account.needs = [self._all[job.id] for job in jobs]
            needed = dict.fromkeys(
                each for account in added for each in account.needs if each not in subjects
            )
            added = [each for each in needed if needs_upkeep(each, self._reading) or self._lacks_proof(each)]
            subjects |= dict.fromkeys(added)
        order = TopologicalSorter({each: each.needs for each in subjects}).static_order()
        return [each for each in order if each in subjects]

    def _lacks_proof(self, account: Account) -> bool:
        """Whether a slot that the record knows nothing of may have run all the same."""
        record, job, table, reading = account.record, account.job, account.timetable, self._reading
        if not table:
            return False
        needed_slot = latest_slot(table.timing, reading.now) if job and job.needed_by else None
        if needed_slot and account.fate(needed_slot, reading.now).fate in (Fate.TAKEN, Fate.UNKNOWN):
            return True
        if not record.timing:
            return not self._accounts.seen or bool(job and job.has_only_plain_catch_up)
        return any(self._unseen_slots(account))

    def _unseen_slots(self, account: Account) -> Iterator[int]:
        """Those before this tick of which the record knows nothing, oldest first."""
        for first, last, state in account.open_stretches(self._reading.tick - 1):
            if account.timetable and not state:
                yield from account.timetable.slots(first, last)

    def _read_proof(self, subjects: list[Account]) -> None:
        backend, reading = self._backend, self._reading
        self._listen_to(
            [
                *(turn.id for turn in reading.turns),
                *(run.run_id for each in subjects for run in each.record.runs if not run.died),
            ]
        )
        reading.turns = [turn for turn in reading.turns if turn.id not in reading.silent]
        is_view = not self._accounts.seen
        closing = self._closing = dict.fromkeys(
            each for each in subjects if is_closing(each, reading) or (is_view and not each.record.timing)
        )
        unsure = [
            each
            for each in subjects
            if each in closing
            or self._lacks_proof(each)
            or any(run.run_id in reading.silent or run.is_foreign for run in each.record.runs)
        ]
        skips = dict(zip(closing, journals(backend, SKIPS, [each.id for each in closing]), strict=True))
        for account, runs in zip(unsure, journals(backend, RUNS, [each.id for each in unsure]), strict=True):
            began = first_slot(runs, skips[account]) if account in skips else None
            began = began and max(began, runs.dropped_through + 1, skips[account].dropped_through + 1)
            silent = (run.slot for run in account.record.runs if run.run_id in reading.silent)
            # Far enough back for every open slot, or one that history may lack would be given up.
            firsts = (
                islice(each, 1) for each in (closing_slots(account, reading), self._unseen_slots(account))
            )
            oldest = min(chain(silent, *firsts), default=None)
            own_skips = self._entries(SKIPS, account, skips[account], oldest) if account in skips else []
            lacks_through = (
                runs.dropped_through
                if oldest is None
                else min(runs.dropped_through, max(oldest - 1, runs.forgotten_through))
            )
            reading.proofs[account.name] = Proof(
                self._entries(RUNS, account, runs, oldest), own_skips, lacks_through, began
            )
        self._read_first_marks(
            [each for each in unsure if not each.record.id and each.job and each.job.has_only_plain_catch_up]
        )
        if closing:
            reading.past_pauses = read_pauses_past_and_present(backend)
            reading.servers = reading.servers or read_servers(backend)
            self._read_claims(list(closing))
        proven = (run for proof in reading.proofs.values() for run in proof.runs)
        self._listen_to([run.run_id for run in proven if run.outcome == Outcome.RUNNING])

    def _entries(self, kind: str, account: Account, head: Journal, oldest: int | None) -> list[Run]:
        """At least from that slot on. Whether a run has died is for the upkeep to say."""
        in_pages = (
            read_runs(self._backend, [account.id], [kind], slot=oldest)
            if oldest and oldest <= head.dropped_through
            else ()
        )
        return list(
            ({run.run_id: run for run in in_pages} | {run.run_id: run for run in head.entries()}).values()
        )

    def _listen_to(self, run_ids: list[str]) -> None:
        heartbeats = self._backend.read(*(heartbeat_key(self._backend, run_id) for run_id in run_ids))
        self._reading.silent |= {
            each for each, heartbeat in zip(run_ids, heartbeats, strict=True) if not heartbeat
        }

    def _read_claims(self, closing: list[Account]) -> None:
        """A runner that was killed at once has left nothing else."""
        slots = [
            (each, slot)
            for each in closing
            for slot in islice(closing_slots(each, self._reading), _most_claims(each))
        ]
        claims = self._backend.read(*(claim_key(self._backend, each.id, slot) for each, slot in slots))
        for (account, _), value in zip(slots, claims, strict=True):
            proof, holder = self._reading.proofs[account.name], Holder.decoded(value or "")
            # The line for a death says nothing of a start, and its writer may not have reached the record.
            own = (run for run in proof.runs if run.pid or run.outcome not in (Outcome.RUNNING, Outcome.DIED))
            is_in_history = any(run.run_id == holder.run_id for run in [*own, *proof.skips])
            if value and not is_in_history and (not holder.record or holder.begun):
                proof.runs.append(Run.of_holder(account.name, holder))

    def _read_first_marks(self, new: list[Account]) -> None:
        """Version 0.1 kept a job's starting point under a key of its own."""
        keys = [self._backend.key("seen", each.id) for each in new]
        for account, key, value in zip(new, keys, self._backend.read(*keys), strict=True):
            mark, proofs = read_as(_FirstMark, decode(value)), self._reading.proofs
            is_usable = (
                mark and account.timetable and mark.timing == account.timetable.text and not mark.moved
            )
            proofs[account.name] = proofs[account.name]._replace(
                began=mark.since if mark and is_usable else None
            )
            # If the record is ever forgotten, the mark must not make old slots owed again.
            self._used_marks += [Update(key, _moved, 400 * DAY)] if is_usable else []

    def _restored_at(self) -> float:
        """A server that has seen a record before can tell by its revision. A new container has to ask."""
        now = self._reading.now
        is_at_risk = any(each.record.vouched_at and any(each.owed(now)) for each in self._not_known_here)
        ago = (
            self._backend.call(lambda store: store.restored_ago())
            if is_at_risk and self._accounts.seen
            else None
        )
        return 0 if ago is None else time.time() - ago


def _most_claims(account: Account) -> int:
    is_frequent = account.timetable and account.timetable.timing.under_a_minute
    return _MOST_CLAIMS_UNDER_A_MINUTE if is_frequent else _MOST_CLAIMS


def _look_for_successes(backend: Backend, reading: Reading, dues: list[Due]) -> None:
    try:
        for due, head in zip(dues, journals(backend, RUNS, [due.job.id for due in dues]), strict=True):
            runs = (
                read_runs(backend, [due.job.id], [RUNS], slot=due.slot)
                if due.slot <= head.dropped_through
                else head.entries()
            )
            if success := next(
                (run for run in runs if (run.slot, run.outcome) == (due.slot, Outcome.SUCCEEDED)), None
            ):
                reading.successes[due.job.name, due.slot] = success
    except BackendUnavailable:
        raise
    except BackendError:  # A user who may not use history has no success on record.
        return
