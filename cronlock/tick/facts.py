"""Asks the backend, in one request where it can, for all that deciding needs."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode, is_whole
from cronlock.calendar.timing import DAY
from cronlock.errors import BackendError, BackendUnavailable, CronlockError
from cronlock.records.claims import claim_key
from cronlock.records.history import RUNS, journals, recording
from cronlock.records.holder import Holder
from cronlock.records.leases import heartbeat_key, lease_key_here
from cronlock.records.pauses import Pauses, decode_pauses, pause_keys
from cronlock.records.pools import PoolState, decode_pool, pool_keys
from cronlock.records.run import Run
from cronlock.records.seen_here import SeenHere
from cronlock.records.servers import Server, decode_servers
from cronlock.records.slots import SlotRecord, change_records, slots_key
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.tick.plan import Due
from cronlock.tick.upkeep import Evidence, bring_up_to_date, needs_history, timing_of


@dataclass
class Facts:
    """What the store said. With an `error`, it said nothing."""

    error: CronlockError | None = None
    asked_at: float = field(default_factory=time.monotonic)
    real_time: float = field(default_factory=time.time)
    pauses: Pauses = field(default_factory=dict)
    servers: list[Server] = field(default_factory=list)
    claims: dict[tuple[str, int], Holder] = field(default_factory=dict)
    successes: dict[tuple[str, int], Run | None] = field(default_factory=dict)
    leases: dict[str, Holder] = field(default_factory=dict)
    records: dict[str, SlotRecord] = field(default_factory=dict)
    pools: dict[str, PoolState] = field(default_factory=dict)
    # Found while the records were brought up to date.
    missed: list[Run] = field(default_factory=list)

    def missed_to_report(self, schedule: Schedule) -> list[Run]:
        return [run for run in self.missed if (job := schedule.find(run.job)) and not job.only_catches_up]


class FactFinder:
    """Without `seen` it only looks, and brings the slot records up to date in memory alone.

    With `for_past_slots`, as under --at, it also looks for each slot's success: its claim may have expired.
    """

    def __init__(self, backend: Backend, seen: SeenHere | None, for_past_slots: bool = False) -> None:
        self._backend = backend
        self._seen = seen
        self._for_past_slots = for_past_slots
        self._successes: dict[tuple[str, int], Run | None] = {}
        # The jobs whose records have been compared with history in this tick.
        self.compared: set[str] = set()

    def look(
        self, schedule: Schedule, dues: Sequence[Due], jobs: Sequence[Job], tick: int, now: float
    ) -> Facts:
        """`jobs` keep their slots, and may be owed some. Raises `CronlockError`."""
        backend, facts = self._backend, Facts(successes=self._successes)
        kept = {job.name: job for job in [*jobs, *(due.job for due in dues if due.is_kept)]}
        needed = (schedule.find(name) for job in kept.values() for name in job.needs)
        recorded = kept | {job.name: job for job in needed if job}
        everyone = [*kept.values(), *(due.job for due in dues)]
        scheduled = [due for due in dues if due.trigger != "force"]
        known = {name: self._seen.revision_of(name) if self._seen else 0 for name in recorded}

        exclusive = [due for due in scheduled if due.job.on_one_server and due.trigger == "schedule"]
        claims = {(due.job.name, due.slot): claim_key(backend, due.job.name, due.slot) for due in exclusive}
        waiting = [*kept.values(), *(due.job for due in dues if due.is_patient)]
        leases = {job.name: lease_key_here(backend, job) for job in waiting if job.without_overlapping}
        pools = {
            name: pool_keys(backend, name, schedule.pools[name])
            for name in {job.pool for job in everyone}
            if name
        }
        servers = [backend.key("servers")] if any(job.spread for job in everyone) else []
        keys = [*claims.values(), *leases.values(), *servers, *(key for own in pools.values() for key in own)]
        keys += [slots_key(backend, name) for name in recorded] + (
            pause_keys(backend) if scheduled or kept else []
        )
        values = dict(zip(keys, backend.read(*keys), strict=True))

        facts.pauses = decode_pauses([values.get(key) for key in pause_keys(backend)])
        facts.servers = decode_servers(values.get(backend.key("servers")))
        facts.claims = {slot: Holder.decoded(value) for slot, key in claims.items() if (value := values[key])}
        facts.leases = {name: Holder.decoded(value) for name, key in leases.items() if (value := values[key])}
        facts.pools = {name: decode_pool([values[key] for key in own]) for name, own in pools.items()}
        facts.records = {name: SlotRecord(values[slots_key(backend, name)]) for name in recorded}
        if recorded:
            self._update_records(facts, recorded, known, schedule.lease, tick, now)
        if self._for_past_slots:
            self._look_for_successes(
                [due for due in exclusive if (due.job.name, due.slot) not in facts.claims]
            )
        return facts

    def retire(self, schedule: Schedule) -> None:
        """Marks jobs that no longer keep slots. Should one return, the gap must not pass for an outage."""

        def turn_off(record: SlotRecord) -> None:
            record.off = bool(record.id)

        if self._seen and not schedule.problems:
            gone = [
                name for name in self._seen.jobs if not ((job := schedule.find(name)) and job.keeps_slots)
            ]
            change_records(self._backend, self._seen, dict.fromkeys(gone, turn_off))
            self._seen.forget(gone)

    def _update_records(
        self, facts: Facts, jobs: dict[str, Job], known: dict[str, int], lease: float, tick: int, now: float
    ) -> None:
        records = facts.records
        if self._seen:
            self._seen.saw_backend(is_up=True)
            self._seen.saw({name: record.revision for name, record in records.items()})
        # After an outage every heartbeat has ended, and their holders need a moment to show themselves.
        dead = () if self._seen and self._seen.saw_outage_within(lease) else self._dead_runs(records.values())
        unsure = [
            name
            for name in jobs
            if name not in self.compared and needs_history(jobs[name], records[name], tick)
        ]
        history = dict(zip(unsure, journals(self._backend, RUNS, unsure), strict=True))
        first_seen = self._first_seen(
            [jobs[n] for n in unsure if not records[n].id and jobs[n].only_catches_up]
        )

        def update(name: str, record: SlotRecord) -> list[Run]:
            runs = list(history[name].entries()) if name in history else []
            delay = max(0, time.time() - facts.real_time)
            evidence = Evidence(tick, facts.real_time, dead, runs, first_seen.get(name), delay)
            return bring_up_to_date(record, jobs[name], now, evidence)

        outdated = []
        for name, record in records.items():
            before = record.stored()
            record.doubt_unless_at(known[name])
            facts.missed += update(name, record)
            outdated += [name] * (record.stored() != before)
        if self._seen:
            # History first: once the record has moved on, nobody would find these slots again.
            self._backend.update(*recording(self._backend, facts.missed))
            changes = {name: partial(update, name) for name in outdated}
            records |= change_records(self._backend, self._seen, changes)
            self._backend.update(*map(self._used_up, first_seen))
        self.compared.update(unsure)

    def _dead_runs(self, records: Collection[SlotRecord]) -> set[str]:
        ids = [begun.run_id for record in records for begun in record.begun.values() if not begun.died]
        heartbeats = self._backend.read(*(heartbeat_key(self._backend, run_id) for run_id in ids))
        return {run_id for run_id, heartbeat in zip(ids, heartbeats, strict=True) if heartbeat is None}

    def _first_seen(self, jobs: list[Job]) -> dict[str, int]:
        """The first release kept a job's starting point under a key of its own."""
        marks = map(decode, self._backend.read(*(self._backend.key("seen", job.name) for job in jobs)))
        return {
            job.name: mark["since"]
            for job, mark in zip(jobs, marks, strict=True)
            if mark.get("timing") == timing_of(job) and is_whole(mark.get("since")) and not mark.get("moved")
        }

    def _used_up(self, job: str) -> Update:
        """If the record is ever forgotten, that mark must not make old slots owed again."""
        return Update(
            self._backend.key("seen", job),
            lambda old: old and encode(decode(old) | {"moved": True}),
            400 * DAY,
        )

    def _look_for_successes(self, dues: list[Due]) -> None:
        slots = [pair for due in dues if (pair := (due.job.name, due.slot)) not in self._successes]
        try:
            found = list(journals(self._backend, RUNS, [name for name, _ in slots]))
        except BackendUnavailable:
            raise
        except BackendError:  # A user who may not use history has no success on record.
            return
        for (name, slot), journal in zip(slots, found, strict=True):
            self._successes[name, slot] = journal.success_of(slot)
