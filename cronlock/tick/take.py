"""Takes what a slot needs in order to begin, and gives it back. docs/internals/slots.md has the races."""

import time
from collections.abc import Callable
from contextlib import suppress

from cronlock.calendar.timing import HOUR
from cronlock.errors import CronlockError
from cronlock.records.claims import LONGEST_CLAIM, claim_is_kept_until, claim_key
from cronlock.records.holder import Holder
from cronlock.records.leases import RENEWALS_PER_LEASE, Lease, heartbeat, lease_key_here
from cronlock.records.pools import pool_keys, queue_update
from cronlock.records.requests import Request, change_request
from cronlock.records.run import Outcome, Run
from cronlock.slots.reading import Reading
from cronlock.slots.reasons import Decision, behind_copy, may_begin, taken_by
from cronlock.slots.record import Result, SlotRecord
from cronlock.slots.requests import after_run
from cronlock.slots.results import result_for
from cronlock.slots.rules import TRIGGERS_THAT_GIVE_WAY
from cronlock.slots.states import USED_UP, Fate, State
from cronlock.text import duration
from cronlock.tick.connections import Connections


class NotRun(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


class Overtaken(Exception):
    """The store changed after the decision. Nothing is held, and the slot must be decided again."""


class Locks:
    """One slot's claim, its job's lease and its place in a pool, taken in that order.

    If the lease came first, a server that then loses the claim would make the winner skip the slot.
    """

    def __init__(self, decision: Decision, reading: Reading, run: Run, connections: Connections) -> None:
        self._due = due = decision.due
        self._run = run
        self._connections = connections
        self._backend = backend = connections.backend
        job, seconds, holder = due.job, reading.schedule.lease, run.as_holder()
        self._record_id = reading.accounts[job.name].record.id if due.rules.begins_if else None
        # A start is no slot. Its request's own key says who runs it.
        self._start = None if due.rules.begins_if else due.request
        self._record = reading.accounts[job.name].record if due.rules.begins_if else None
        self._lease_seconds = seconds
        self._claim = self._lease = self._place = self._leaving = None
        if due.rules.takes_claim:
            # With --at in the future, the claim must still be there when that time really comes.
            kept_for = claim_is_kept_until(job, due.slot) - min(reading.now, time.time())
            key, ttl = claim_key(backend, job.id, due.slot), min(max(kept_for, HOUR), LONGEST_CLAIM)
            # Until the record says that the slot has begun its claim is short, so that a death
            # leaves it owed.
            first = holder._replace(record=self._record_id)
            self._claim = Lease(key, first.encoded(), seconds if due.rules.begins_if else ttl)
            self._lasting_claim = Lease(key, first._replace(begun=True).encoded(), ttl)
        if job.without_overlapping:
            key = lease_key_here(backend, job)
            self._lease = Lease(key, holder.encoded(), seconds, job.without_overlapping, can_be_unlocked=True)
        if job.pool and decision.place is not None:
            queue, *places = pool_keys(backend, job.pool, reading.schedule.pools[job.pool])
            value = holder._replace(job=job.id).encoded()
            self._place = Lease(places[decision.place], value, seconds, name=f"place in {job.pool}")
            self._leaving = queue_update(queue, {}, {job.id})
        self.heartbeat = heartbeat(backend, run.run_id, seconds)
        # What this server may hold: after an error, there is no telling.
        self._asked_for: list[Lease] = []
        self._may_have_begun = self._has_request = False

    @property
    def leases(self) -> list[Lease]:
        return [lease for lease in (self._lease, self._place) if lease]

    def take(self) -> None:
        """Raises `NotRun`, `Overtaken` or `CronlockError`. The caller then calls `give_back`."""
        locks = self._asked_for = [lock for lock in (self._claim, *self.leases) if lock]
        if not locks and not self._start:
            return
        alive = [[self.heartbeat.taking()]] if self._record_id or self._start else []
        made = self._backend.write(*filter(None, [[lock.taking() for lock in locks[:2]], *alive]))[0]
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
        if self._record_id and self._claim:
            self._begin(self._claim)
        if self._start:
            self._take_request(self._start)
        self._confirm_if_held_up()

    def _confirm_if_held_up(self) -> None:
        """If taking was slow, or this process was frozen, what it took first may have gone to another."""
        silence = time.monotonic() - self.heartbeat.confirmed_at
        if silence > self.heartbeat.seconds / RENEWALS_PER_LEASE:
            if (self._record_id or self._start) and not self._backend.write(
                [self.heartbeat.taking(self.heartbeat.value)]
            )[0]:
                raise Overtaken  # Other servers may have taken this run for dead.
            self.heartbeat.confirmed_at += silence
            for lease in (lease for lease in self.leases if lease.is_wanted):
                self._insist(lease, lease.after_refusal(self._backend))

    def give_back(self) -> None:
        """The command surely has not begun, so another server, or a later tick, may have the slot."""
        results = (
            [result_for(self._due, self._run)._replace(kind="not_begun")] if self._may_have_begun else []
        )
        # The lease first: whoever takes the claim next must find it free.
        for locks in (self.leases, [self._claim, self._lasting_claim] if self._claim else []):
            releases = [lock.give_up() for lock in locks if lock in self._asked_for]
            self._connections.deliver([], releases)
        self._connections.deliver(results, [])
        self._asked_for, self._may_have_begun = [], False
        self._change_request(lambda request: request._replace(state=Outcome.WAITING, run_id=""))

    def release(self, results: list[Result]) -> CronlockError | None:
        """The run has ended. The claim stays."""
        run, job = self._run, self._due.job
        self._change_request(lambda request: after_run(request, job, run.outcome, run.reason, time.time()))
        releases = [lease.give_up() for lease in self.leases]
        return self._connections.deliver(results, releases, run=run if results else None)

    def _take_request(self, request: Request) -> None:
        run = self._run

        def take(old: Request) -> Request:
            # What is run is what was decided, whoever has written to the key since.
            is_free = (
                old.state == Outcome.WAITING and old.params == request.params and time.time() <= old.until
            )
            return (
                old._replace(
                    state=Outcome.RUNNING, run_id=run.run_id, ran_on=run.server, began_at=run.started_at
                )
                if is_free
                else old
            )

        self._has_request = True
        if not (stored := change_request(self._backend, request.id, take)) or (
            stored.run_id,
            stored.state,
        ) != (run.run_id, Outcome.RUNNING):
            self._has_request = False
            raise NotRun(taken_by(self._due, stored.ran_on if stored else None))

    def _change_request(self, change: Callable[[Request], Request]) -> None:
        """If that fails, the tick that finds the heartbeat gone looks the result up in history."""
        if self._start and self._has_request:
            with suppress(CronlockError):
                change_request(
                    self._backend,
                    self._start.id,
                    lambda old: change(old) if old.run_id == self._run.run_id else old,
                )

    def _settle_claim(self, claim: Lease) -> None:
        due = self._due
        while True:
            current = self._backend.read(claim.key)[0]
            other = None if current in (None, claim.value) else Holder.decoded(current or "")
            if other and not self._is_over(other):
                break
            if self._backend.write([claim.taking(current)])[0]:
                return
        if not due.rules.is_for_one_server and other.trigger == "schedule":
            self._claim = None  # Every server runs this slot. The first one's claim shows that it was taken.
            return
        self._asked_for = []
        # Begun without this record: by the first release, say, or before the record was forgotten.
        is_unrecorded = not other.record or (other.begun and other.record != self._record_id)
        is_first_try = due.rules.begins_if in ("unused", "open")
        raise NotRun(
            taken_by(due, other.server)._replace(
                state=State(Fate.TAKEN) if is_first_try and is_unrecorded else None
            )
        )

    def _is_over(self, other: Holder) -> bool:
        """Whether this run may take over the claim of that one."""
        due, record = self._due, self._record
        if due.rules.begins_if != "wanted" or not record or (other.record and not other.begun):
            return other.run_id == due.replaces
        has_ended = record.has_fate(due.slot, USED_UP - {Fate.TAKEN})
        return has_ended or other.started_at < time.time() - self._lease_seconds

    def _insist(self, lease: Lease, other: Holder | None) -> None:
        if not other:
            return
        due = self._due
        if lease is self._place or due.rules.waits_for_lease or self._may_have_begun:
            raise Overtaken
        decision = behind_copy(due, other)
        is_scheduled = due.rules.counts_for_slot and not due.rules.is_by_hand
        if decision.outcome != Outcome.WAITING or (is_scheduled and other.trigger in TRIGGERS_THAT_GIVE_WAY):
            raise NotRun(decision)
        is_used_up = not self._record_id or (self._claim and self._keep_claim(self._claim))
        self._asked_for = []  # So the claim stays.
        age = duration(max(0, time.time() - other.started_at))
        reason = f"a copy has been running on {other.server} for {age}"
        state = State(Fate.OVERLAPPED) if is_used_up else None
        raise NotRun(Decision(due, Outcome.SKIPPED_RUNNING, reason, other.server, state=state))

    def _begin(self, claim: Lease) -> None:
        """The one step that says who runs the slot. A server that slept through its claim fails here."""
        due, run = self._due, self._run

        def begin(record: SlotRecord) -> None:
            if (
                record.id == self._record_id
                and not record.has_heard_of(run.run_id)
                and may_begin(due, record)
            ):
                dead = record.dead(due.slot) if due.rules.begins_if == "died" else None
                record.begin(result_for(due, run), dead.reruns + 1 if dead else 0)
                record.vouched_at = int(run.started_at)

        self._may_have_begun = True
        record = self._connections.accounts.change({due.job.id: begin})[due.job.id]
        is_own = any(each.run_id == run.run_id and not each.died for each in record.runs)
        if not is_own or not self._keep_claim(claim):
            raise Overtaken

    def _keep_claim(self, claim: Lease) -> bool:
        lasting = self._lasting_claim
        self._asked_for.append(lasting)
        return bool(self._backend.write([lasting.taking(claim.value)])[0]) or not lasting.after_refusal(
            self._backend
        )
