"""What any run may need: its job's lease, a place in its pool, and a heartbeat."""

import time

from cronlock.backend.client import Update
from cronlock.errors import CronlockError
from cronlock.processes.live_copies import CopyNote
from cronlock.records.holder import Holder
from cronlock.records.leases import RENEWALS_PER_LEASE, Lease, heartbeat, lease_key_here, revocation_key
from cronlock.records.pools import pool_keys, queue_update
from cronlock.records.run import Outcome, Run
from cronlock.slots.decide.reasons import behind_copy, copy_gives_way, is_rival_for_slot
from cronlock.slots.decisions import Hold, Skip, Start
from cronlock.slots.events import ended
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import SlotState, SlotStatus
from cronlock.text import duration
from cronlock.tick.connections import Connections


class NotRun(Exception):
    """Something holds the candidate back after all."""

    def __init__(self, hold: Hold) -> None:
        self.hold = hold


class Overtaken(Exception):
    """The backend has changed since the decision. The candidate must be decided again."""


class Locks:
    """For a run that is won by nothing: every server that comes to it may run it.

    The subclasses add what makes a run one server's alone.
    """

    # Whether the fleet hears of the run before its command begins, and so can rerun it if it dies.
    is_announced_first = False
    # Whether `acquire` writes into the slot record that the run has begun.
    records_beginning = False

    def __init__(self, start: Start, snapshot: Snapshot, run: Run, connections: Connections) -> None:
        self._candidate = start.candidate
        self._run = run
        self._connections = connections
        self._backend = connections.backend
        # A lease's value names the run, so that after a lost reply its runner knows the lease for its own.
        self._holder = run.as_holder()
        self.job_lease = self._lease_of_job(snapshot)
        self._place, self._leaving_the_queue = self._place_in_pool(start.place, snapshot)
        self.heartbeat = heartbeat(self._backend, run.run_id, snapshot.schedule.lease)
        self.notes = [CopyNote(snapshot.schedule.backend, lease) for lease in self.leases]
        # What this server may hold: after an error, there is no telling.
        self._asked_for: list[Lease] = []

    @property
    def leases(self) -> list[Lease]:
        """What must be renewed while the command runs, and released afterwards."""
        return [lease for lease in (self.job_lease, self._place) if lease]

    @property
    def records_result(self) -> bool:
        """Whether `finish` writes the result into the slot record, because another job may wait for it."""
        return self.records_beginning or self._candidate.replaces_success

    def acquire(self) -> None:
        """Raises `NotRun`, `Overtaken` or `CronlockError`. The caller must then call `give_back`."""
        if self.leases:
            self._take_in_order(self.leases)
            self._confirm_if_held_up()

    def give_back(self) -> None:
        """The command surely has not begun, so another server, or a later tick, may have the slot."""
        self._give_up(self.leases)

    def finish(self, keep: Lease | None = None) -> CronlockError | None:
        """The run has ended. Returns the error if the backend did not take that; it is delivered later."""
        releases = [lease.give_up() for lease in self.leases if lease is not keep]
        if self.records_result:
            return self._connections.deliver([ended(self._candidate, self._run)], releases, run=self._run)
        return self._connections.deliver([], releases)

    def _lease_of_job(self, snapshot: Snapshot) -> Lease | None:
        job = self._candidate.job
        if not job.without_overlapping:
            return None
        key = lease_key_here(self._backend, job)
        seconds = snapshot.schedule.lease
        return Lease(key, self._holder.encoded(), seconds, job.without_overlapping)

    def _place_in_pool(self, number: int | None, snapshot: Snapshot) -> tuple[Lease | None, Update | None]:
        """The place, and the update that takes the job out of the pool's queue."""
        job = self._candidate.job
        if not job.pool or number is None:
            return None, None
        queue, *places = pool_keys(self._backend, job.pool, snapshot.schedule.pools[job.pool])
        value = self._holder._replace(job=job.id).encoded()
        name = f"place in {job.pool}"
        place = Lease(places[number], value, snapshot.schedule.lease, kind="place", name=name)
        return place, queue_update(queue, {}, {job.id})

    def _take_in_order(self, locks: list[Lease]) -> None:
        """Each only after the one before it. It never waits for one while it holds another."""
        for note in self.notes:
            self._put_back_if_forgotten(note)
        self._asked_for = list(locks)
        # The store writes the second of a pair only if it wrote the first, which saves a request.
        pair = locks[:2]
        batch = [[lock.taking() for lock in pair]] if pair else []
        if self.is_announced_first:
            batch.append([self.heartbeat.taking()])
        made = self._backend.write(*batch)[0]
        for lock in pair[made : made + 1]:
            self._after_refusal(lock)
        for lock in locks[min(made + 1, len(pair)) :]:
            if holder := lock.take(self._backend):
                raise self._busy(lock, holder)
        if self._leaving_the_queue:
            # Its next slot joins at the back, or a busy job could keep the pool.
            self._backend.update(self._leaving_the_queue)

    def _put_back_if_forgotten(self, note: CopyNote) -> None:
        """Gives a copy that is alive on this machine its lease back. This run then finds it taken."""
        copy = note.other_copy()
        if copy is None:
            return
        theirs = Lease(note.lease.key, copy.holder, note.lease.seconds)
        revocation = revocation_key(self._backend, Holder.decoded(copy.holder).run_id)
        if self._backend.read(revocation) != [None]:
            note.remove(copy.holder)  # `unlock` has allowed a copy beside it.
        elif self._backend.write([theirs.taking()])[0] and note.other_copy() != copy:
            # It ended just then, and had released the lease itself.
            self._backend.write([theirs.give_up()])

    def _after_refusal(self, lock: Lease) -> None:
        """Takes it after all if it is free by now, or is this run's own after a lost reply."""
        if holder := lock.after_refusal(self._backend):
            raise self._busy(lock, holder)

    def _busy(self, lease: Lease, holder: Holder) -> NotRun | Overtaken:
        """What follows if another run holds this lease or place."""
        candidate = self._candidate
        if lease is self._place or candidate.waits_for_lease:
            return Overtaken()
        is_scheduled = candidate.counts_for_slot and not candidate.is_by_hand
        if is_rival_for_slot(candidate, holder) or (is_scheduled and copy_gives_way(holder)):
            return NotRun(behind_copy(candidate, holder))
        state = SlotState(SlotStatus.OVERLAPPED) if self._use_slot_up() else None
        self._asked_for = []  # So the claim stays.
        age = duration(max(0, time.time() - holder.started_at))
        reason = f"a copy has been running on {holder.server} for {age}"
        return NotRun(Skip(candidate, Outcome.SKIPPED_RUNNING, reason, state, holder=holder.server))

    def _use_slot_up(self) -> bool:
        """For a slot that is skipped because a copy runs. Returns whether no other server can now run it."""
        return True

    def _confirm_if_held_up(self) -> None:
        """If taking was slow, or this process was frozen, what it took first may have gone to another."""
        beat = self.heartbeat
        silence = time.monotonic() - beat.confirmed_at
        if silence <= beat.seconds / RENEWALS_PER_LEASE:
            return
        if self.is_announced_first and not self._backend.write([beat.taking(beat.value)])[0]:
            raise Overtaken  # Other servers may have taken this run for dead.
        beat.confirmed_at += silence
        for lease in self.leases:
            if lease.is_wanted:
                self._after_refusal(lease)

    def _give_up(self, locks: list[Lease]) -> None:
        releases = [lock.give_up() for lock in locks if lock in self._asked_for]
        self._connections.deliver([], releases)
