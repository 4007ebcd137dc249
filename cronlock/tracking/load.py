"""Reads all that the rules need into a snapshot, in one request where it can. It writes nothing."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter

from cronlock.backend.client import Backend
from cronlock.records.busy_ticks import busy_ticks_key, decode_busy_ticks
from cronlock.records.claims import claim_key
from cronlock.records.holder import Holder
from cronlock.records.identity import identity_key
from cronlock.records.leases import lease_key_here, waiter_key
from cronlock.records.pauses import decode_pauses, pause_keys
from cronlock.records.pools import decode_pool, pool_keys
from cronlock.records.renames import commands_key
from cronlock.records.servers import decode_servers
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate
from cronlock.slots.needs import needed_jobs
from cronlock.slots.reconcile import is_outdated
from cronlock.slots.reconcile.rollback import Seen, checked_against
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.slots.timetable import tick_of
from cronlock.slots.tracked import TrackedJob
from cronlock.tracking.evidence import history_may_know_more, read_successes, with_evidence
from cronlock.tracking.long_runs import with_long_runs
from cronlock.tracking.restores import with_restore
from cronlock.tracking.slot_records import SlotRecords

_Values = Mapping[str, str | None]


def this_moment(offset: float = 0, tick: int | None = None) -> Moment:
    """`offset` is what --at adds to the clock. Without a `tick`, it is that of the present minute."""
    real_time = time.time()
    now = real_time + offset
    return Moment(now, tick or tick_of(now), real_time, is_trial=bool(offset), monotonic=time.monotonic())


def age_of(snapshot: Snapshot) -> float:
    """In seconds. A runner may have been frozen for hours since it read the backend."""
    return time.time() - snapshot.real_time


def load(
    records: SlotRecords, moment: Moment, job_ids: Collection[str], candidates: Sequence[Candidate] = ()
) -> Snapshot:
    """For deciding these candidates, and whatever is owed to these jobs. Raises `CronlockError`."""
    backend = records.backend
    schedule = records.schedule
    ids = list(dict.fromkeys([*job_ids, *(each.job.id for each in candidates if each.obeys_needs)]))
    jobs = list(filter(None, map(schedule.find_by_id, ids)))
    loaded = _LoadedRecords(records, schedule, moment)
    lock_keys = _LockKeys(backend, schedule, jobs, candidates)

    keys = lock_keys.all()
    keys += loaded.keys_for([*ids, *(needed.id for job in jobs for needed in needed_jobs(job, schedule))])
    keys += _fleet_keys(backend, ids, jobs, candidates)
    guard_keys = [*pause_keys(backend), commands_key(backend, schedule)] if ids or candidates else []
    keys += guard_keys
    values = dict(zip(keys, backend.read(*keys), strict=True))

    snapshot = Snapshot(
        schedule,
        moment,
        pauses=decode_pauses([values.get(key) for key in pause_keys(backend)]),
        stored_values={key: values[key] for key in guard_keys},
        servers=decode_servers(values.get(backend.key("servers"))),
        busy_ticks=decode_busy_ticks(values.get(busy_ticks_key(backend))),
    )
    snapshot = lock_keys.decode_into(snapshot, values)
    if ids:
        loaded.add(values)
        to_reconcile = loaded.with_outdated_needs(ids)
        snapshot = snapshot._replace(
            tracked=loaded.tracked, as_stored=loaded.as_stored, to_reconcile=to_reconcile
        )
        snapshot = with_evidence(records, snapshot)
        snapshot = with_restore(records, snapshot, values[identity_key(backend)], loaded.seen_revisions)
        snapshot = with_long_runs(records, snapshot)
    if moment.is_trial:
        unclaimed = [job_slot for job_slot in lock_keys.claims if job_slot not in snapshot.claims]
        snapshot = snapshot._replace(successes=read_successes(backend, unclaimed))
    return snapshot


def _fleet_keys(
    backend: Backend, ids: list[str], jobs: list[Job], candidates: Sequence[Candidate]
) -> list[str]:
    keys = []
    if ids:
        keys += [busy_ticks_key(backend), identity_key(backend)]
    if any(job.spread for job in jobs) or any(each.job.spread for each in candidates):
        keys.append(backend.key("servers"))
    return keys


class _LockKeys:
    """The keys of the claims, leases and pools that a decision can depend on."""

    def __init__(
        self, backend: Backend, schedule: Schedule, jobs: list[Job], candidates: Sequence[Candidate]
    ) -> None:
        self.claims = {
            (each.job.id, each.slot): claim_key(backend, each.job.id, each.slot)
            for each in candidates
            # Also for a job that runs on every server: `mark-done` may have claimed the slot.
            if each.is_in_own_minute and (each.is_for_one_server or each.counts_for_slot)
        }
        may_wait = [*jobs, *(each.job for each in candidates if each.waits_for_lease)]
        self._leases = {job.id: lease_key_here(backend, job) for job in may_wait if job.without_overlapping}
        self._waiters = {
            job.id: waiter_key(backend, job)
            for job in jobs
            if job.without_overlapping and not job.on_one_server
        }
        pools = {job.pool for job in [*jobs, *(each.job for each in candidates)] if job.pool}
        self._pools = {name: pool_keys(backend, name, schedule.pools[name]) for name in pools}

    def all(self) -> list[str]:
        of_pools = (key for keys in self._pools.values() for key in keys)
        return [*self.claims.values(), *self._leases.values(), *self._waiters.values(), *of_pools]

    def decode_into(self, snapshot: Snapshot, values: _Values) -> Snapshot:
        claims = {}
        for job_slot, key in self.claims.items():
            if value := values[key]:
                claims[job_slot] = Holder.decoded(value)
        leases = {}
        for job_id, key in self._leases.items():
            if value := values[key]:
                leases[job_id] = Holder.decoded(value)
        return snapshot._replace(
            claims=claims,
            leases=leases,
            awaited_leases={job_id for job_id, key in self._waiters.items() if values[key]},
            pools={name: decode_pool([values[key] for key in keys]) for name, keys in self._pools.items()},
        )


class _LoadedRecords:
    """The slot records that have been read so far, by the jobs' ids."""

    def __init__(self, records: SlotRecords, schedule: Schedule, moment: Moment) -> None:
        self._records = records
        self._schedule = schedule
        self._moment = moment
        self._asked_for: dict[str, str] = {}
        self.seen_revisions: dict[str, Seen] = {}
        self.as_stored: dict[str, SlotRecord] = {}
        self.tracked: dict[str, TrackedJob] = {}

    def keys_for(self, job_ids: Iterable[str]) -> list[str]:
        """Of those that have not been read. Their values must go to `add`."""
        self._asked_for = {each: self._records.key(each) for each in job_ids if each not in self.tracked}
        for job_id in self._asked_for:
            self.seen_revisions[job_id] = self._records.seen(job_id)
        return list(self._asked_for.values())

    def add(self, values: _Values) -> None:
        for job_id, key in self._asked_for.items():
            tracked = self._records.decode(job_id, values[key])
            self.as_stored[job_id] = tracked.record
            record = checked_against(
                self.seen_revisions[job_id],
                tracked.record,
                is_stored=bool(values[key]),
                real_time=time.time(),
            )
            self.tracked[job_id] = tracked.with_record(record)

    def with_outdated_needs(self, job_ids: list[str]) -> list[str]:
        """These jobs, and up their chains those whose records are out of date. Each comes after its needs."""
        needs: dict[str, list[str]] = {}
        added = job_ids
        while added:
            for job_id in added:
                needs[job_id] = [job.id for job in needed_jobs(self.tracked[job_id].job, self._schedule)]
            needed = dict.fromkeys(each for job_id in added for each in needs[job_id] if each not in needs)
            keys = self.keys_for(needed)
            self.add(dict(zip(keys, self._records.backend.read(*keys), strict=True)))
            added = [job_id for job_id in needed if self._needs_reconciling(self.tracked[job_id])]
        return [job_id for job_id in TopologicalSorter(needs).static_order() if job_id in needs]

    def _needs_reconciling(self, tracked: TrackedJob) -> bool:
        is_view = self._records.memory is None
        return is_outdated(tracked, self._moment) or history_may_know_more(tracked, self._moment, is_view)
