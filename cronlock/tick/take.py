"""Takes what a slot needs in order to begin, and gives it back. docs/locks.md gives the race at each step."""

import time

from cronlock.calendar.timing import HOUR
from cronlock.errors import CronlockError
from cronlock.records.claims import LONGEST_CLAIM, claim_is_kept_until, claim_key
from cronlock.records.holder import Holder
from cronlock.records.leases import RENEWALS_PER_LEASE, Lease, heartbeat, lease_key_here
from cronlock.records.pools import pool_keys, queue_update
from cronlock.records.ranges import stretch_of
from cronlock.records.run import Outcome, Run
from cronlock.records.slots import Result, ResultKind, SlotRecord, change_records
from cronlock.text import duration
from cronlock.tick.connections import Connections
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.plan import Due
from cronlock.tick.reasons import taken_by


class NotRun(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


class Overtaken(Exception):
    """The store changed after the decision. Nothing is held, and the slot must be decided again."""


class Locks:
    """One slot's claim, its job's lease and its place in a pool, taken in that order.

    If the lease came first, a server that then loses the claim would make the winner skip the slot.
    """

    def __init__(self, decision: Decision, situation: Situation, run: Run, connections: Connections) -> None:
        self._due = due = decision.due
        self._run = run
        self._connections = connections
        self._backend = backend = connections.backend
        job, seconds, holder = due.job, situation.schedule.lease, run.as_holder()
        self._record_id = situation.facts.records[job.name].id if due.is_kept else None
        self._claim = self._lease = self._place = self._leaving = None
        if due.trigger != "force" and (job.on_one_server or due.is_kept):
            # With --at in the future, the claim must still be there when that time really comes.
            kept_for = claim_is_kept_until(job, due.slot) - min(situation.now, time.time())
            key, ttl = claim_key(backend, job.name, due.slot), min(max(kept_for, HOUR), LONGEST_CLAIM)
            # Until a kept slot has begun its claim is short, so that a death leaves the slot owed.
            first = holder._replace(record=self._record_id)
            self._claim = Lease(key, first.encoded(), seconds if due.is_kept else ttl)
            self._lasting_claim = Lease(key, first._replace(begun=True).encoded(), ttl)
        if job.without_overlapping:
            self._lease = Lease(
                lease_key_here(backend, job), holder.encoded(), seconds, job.without_overlapping
            )
        if job.pool and decision.place is not None:
            queue, *places = pool_keys(backend, job.pool, situation.schedule.pools[job.pool])
            key = places[decision.place]
            self._place = Lease(
                key, holder._replace(job=job.name).encoded(), seconds, name=f"place in {job.pool}"
            )
            if any(waiter.job == job.name for waiter in situation.facts.pools[job.pool].queue):
                self._leaving = queue_update(queue, {}, {job.name})
        self.heartbeat = heartbeat(backend, run.run_id, seconds)
        # What this server may hold: after an error, there is no telling.
        self._asked_for: list[Lease] = []
        self._may_have_begun = False

    @property
    def leases(self) -> list[Lease]:
        return [lease for lease in (self._lease, self._place) if lease]

    def take(self) -> None:
        """Raises `NotRun`, `Overtaken` or `CronlockError`. The caller then calls `give_back`."""
        locks = self._asked_for = [lock for lock in (self._claim, *self.leases) if lock]
        if not locks:
            return
        alive = [[self.heartbeat.taking()]] if self._due.is_kept else []
        made = self._backend.write([lock.taking() for lock in locks[:2]], *alive)[0]
        for number, lock in list(enumerate(locks))[made:]:
            if lock is self._claim:
                self._settle_claim(lock)
            else:
                was_refused = number == made and number < 2
                self._insist(
                    lock, lock.after_refusal(self._backend) if was_refused else lock.take(self._backend)
                )
        if self._leaving:
            # It has had its turn. Its next slot joins at the back, or a busy job could keep the pool.
            self._backend.update(self._leaving)
        if self._due.is_kept and self._claim:
            self._begin(self._claim)
        self._confirm_if_held_up()

    def _confirm_if_held_up(self) -> None:
        """If taking was slow, or this process was frozen, what it took first may have gone to another."""
        silence = time.monotonic() - self.heartbeat.confirmed_at
        if silence > self.heartbeat.seconds / RENEWALS_PER_LEASE:
            if (
                self._due.is_kept
                and not self._backend.write([self.heartbeat.taking(self.heartbeat.value)])[0]
            ):
                raise Overtaken  # Other servers may have taken this run for dead.
            self.heartbeat.confirmed_at += silence
            for lease in (lease for lease in self.leases if lease.is_wanted):
                self._insist(lease, lease.after_refusal(self._backend))

    def give_back(self) -> None:
        """The command surely has not begun, so another server, or a later tick, may have the slot."""
        results = self._result("not_begun") if self._may_have_begun else []
        # The lease first: whoever takes the claim next must find it free.
        for locks in (self.leases, [self._claim, self._lasting_claim] if self._claim else []):
            releases = [lock.give_up() for lock in locks if lock in self._asked_for]
            self._connections.deliver(self._backend, [], releases)
        self._connections.deliver(self._backend, results, [])
        self._asked_for, self._may_have_begun = [], False

    def release(self, kind: ResultKind) -> CronlockError | None:
        """The run has ended. The claim stays."""
        job, slot, *_ = self._due
        settles = self._due.settles and job.keeps_slots and any(job.timing.slots(slot, slot + 1))
        results = self._result(kind) if self._may_have_begun or (settles and kind == "succeeded") else []
        return self._connections.deliver(self._backend, results, [lease.give_up() for lease in self.leases])

    def note(self, kind: ResultKind) -> None:
        self._connections.deliver(self._backend, self._result(kind), [])

    def _result(self, kind: ResultKind) -> list[Result]:
        job, slot, *_ = self._due
        return [Result(job.name, stretch_of(job.timing, slot), self._run.run_id, kind)]

    def _settle_claim(self, claim: Lease) -> None:
        due = self._due
        while True:
            current = self._backend.read(claim.key)[0]
            other = None if current in (None, claim.value) else Holder.decoded(current or "")
            if other and other.run_id != due.replaces:
                break
            if self._backend.write([claim.taking(current)])[0]:
                return
        if not due.is_for_one_server and other.trigger == "schedule":
            self._claim = None  # Every server runs this slot. The first one's claim shows that it was taken.
            return
        self._asked_for = []
        # Begun without this record: by the first release, say, or before the record was forgotten.
        is_unrecorded = not other.record or (other.begun and other.record != self._record_id)
        if due.is_kept and is_unrecorded and due.trigger in ("schedule", "catch_up"):
            self.note("taken")
        raise NotRun(taken_by(due, other.server))

    def _insist(self, lease: Lease, other: Holder | None) -> None:
        if not other:
            return
        due = self._due
        if lease is self._place or due.waits_for_lease or self._may_have_begun:
            raise Overtaken
        if due.is_kept and due.is_for_one_server and other.slot == due.slot and other.trigger != "force":
            # No earlier copy, but another try for this very slot. One of the two must be left to run it.
            raise NotRun(taken_by(due, other.server))
        if due.is_kept and self._claim and self._keep_claim(self._claim):
            self.note("skipped")
        self._asked_for = []  # The slot is used up, so the claim stays.
        age = duration(max(0, time.time() - other.started_at))
        reason = f"a copy has been running on {other.server} for {age}"
        raise NotRun(Decision(self._due, Outcome.SKIPPED_RUNNING, reason, other.server))

    def _begin(self, claim: Lease) -> None:
        """The one step that says who runs a kept slot. A server that slept through its claim fails here."""
        due, run = self._due, self._run
        stretch = stretch_of(due.job.timing, due.slot)

        def begin(record: SlotRecord) -> None:
            if (reruns := _reruns_if_free(due, record, self._record_id)) is not None:
                record.begin(stretch, run.run_id, run.server, reruns, due.trigger == "backfill")

        self._may_have_begun = True
        record = change_records(self._backend, self._connections.seen, {due.job.name: begin})[due.job.name]
        is_own = record.is_running(due.slot) and record.begun[due.slot].run_id == run.run_id
        if (due.is_for_one_server and not is_own) or not self._keep_claim(claim):
            raise Overtaken

    def _keep_claim(self, claim: Lease) -> bool:
        lasting = self._lasting_claim
        self._asked_for.append(lasting)
        return bool(self._backend.write([lasting.taking(claim.value)])[0]) or not lasting.after_refusal(
            self._backend
        )


def _reruns_if_free(due: Due, record: SlotRecord, record_id: str | None) -> int | None:
    """How often the slot will have been run again, or None if it may not begin."""
    begun = record.begun.get(due.slot)
    if record.id != record_id or record.is_running(due.slot):
        return None
    if due.trigger == "backfill":
        return 0 if due.slot in record.to_backfill else None
    if due.trigger == "rerun":
        is_as_decided = begun and begun.run_id == due.replaces and begun.reruns < due.job.rerun_if_died
        return begun.reruns + 1 if begun and is_as_decided else None
    return None if due.slot in record.taken else 0
