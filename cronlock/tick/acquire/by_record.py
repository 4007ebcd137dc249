"""A slot that can be owed goes to the server that writes into the slot record that it has begun.

Its claim is short, so that a server that dies early leaves the slot owed. That means that a frozen server
can lose its claim, and another can run the slot. When the first wakes up, its write to the record finds the
slot begun, and it starts nothing. If it froze after that write, the slot is its own: the others call the
run dead, and only `rerun_if_died` or a person runs it again.
"""

import time

from cronlock.records.holder import Holder
from cronlock.records.leases import Lease
from cronlock.records.run import Run
from cronlock.slots.apply import apply
from cronlock.slots.candidates import FirstTry, MarkedSlot, RecordedSlot, Rerun
from cronlock.slots.decisions import Start, taken_by
from cronlock.slots.events import began, not_begun
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import USED_UP, SlotState, SlotStatus
from cronlock.slots.timetable import GRACE
from cronlock.tick.acquire.by_claim import lasting_claim
from cronlock.tick.acquire.locks import Locks, NotRun, Overtaken
from cronlock.tick.connections import Connections


class WonByRecord(Locks):
    is_announced_first = True
    records_beginning = True
    _candidate: RecordedSlot

    def __init__(self, start: Start, snapshot: Snapshot, run: Run, connections: Connections) -> None:
        super().__init__(start, snapshot, run, connections)
        # The record on which the decision was made.
        self._record = snapshot.tracked[start.candidate.job.id].record
        holder = self._holder._replace(record=self._record.id)
        self._lasting_claim = lasting_claim(
            self._backend, start.candidate, holder._replace(begun=True), snapshot.now
        )
        self._short_claim = Lease(self._lasting_claim.key, holder.encoded(), snapshot.schedule.lease)
        # For a job that runs on every server: whether another has been first, and so writes the record.
        self._follows_another_server = False
        # The claim of the run that this one repeats. It is replaced only once this run has won, and never
        # removed: a late server that goes by the claim alone would run the slot again.
        self._earlier_claim: str | None = None
        self._may_have_begun = False

    def acquire(self) -> None:
        """Takes the short claim and the leases, wins the race in the record, and extends the claim."""
        # If the lease came first, a server that then lost the claim would make the winner skip the slot.
        self._take_in_order([self._short_claim, *self.leases])
        if not self._follows_another_server:
            self._begin_in_record()
            if not self._extend_claim():
                raise Overtaken
        self._confirm_if_held_up()

    def give_back(self) -> None:
        # The lease first: whoever takes the claim next must find it free.
        self._give_up(self.leases)
        if not self._follows_another_server and not self._earlier_claim:
            self._give_up([self._short_claim, self._lasting_claim])
        if self._may_have_begun:
            self._connections.deliver([not_begun(self._candidate, self._run)], [])
            # Servers that have taken the run for dead would not come back before the job's next slot.
            self._connections.memory.check_at(self._candidate.job.id, 0)

    def _begin_in_record(self) -> None:
        """Of all servers that go by the record, one gets past this. One that was frozen fails here."""
        job_id = self._candidate.job.id
        self._may_have_begun = True
        record = self._connections.records.change({job_id: self._with_beginning})[job_id]
        if not any(run.run_id == self._run.run_id for run in record.live_runs):
            raise Overtaken

    def _with_beginning(self, record: SlotRecord) -> SlotRecord:
        if record.has_heard_of(self._run.run_id) or not self._is_still_free(record):
            return record
        event = began(self._candidate, self._run)
        if isinstance(self._candidate, Rerun) and (dead := record.dead(self._candidate.slot)):
            event = event._replace(reruns=dead.reruns + 1)
        return apply(record, [event])

    def _is_still_free(self, record: SlotRecord) -> bool:
        # With another id, the backend has forgotten or gone back, and cannot say whether the slot has run.
        return record.id == self._record.id and self._candidate.may_begin(record)

    def _extend_claim(self) -> bool:
        """A server whose file lacks `catch_up` takes the job for a plain one, and goes by the claim alone.

        So the claim must last. If such a server has taken it meanwhile, this returns False: its run counts.
        """
        lasting = self._lasting_claim
        self._asked_for.append(lasting)
        if self._backend.write([lasting.taking(self._earlier_claim or self._short_claim.value)])[0]:
            return True
        return lasting.after_refusal(self._backend) is None

    def _use_slot_up(self) -> bool:
        return not self._follows_another_server and self._extend_claim()

    def _busy(self, lease: Lease, holder: Holder) -> NotRun | Overtaken:
        if self._may_have_begun:
            return Overtaken()
        return super()._busy(lease, holder)

    def _after_refusal(self, lock: Lease) -> None:
        if lock is not self._short_claim:
            super()._after_refusal(lock)
        elif claim := lock.value_after_refusal(self._backend):
            holder = Holder.decoded(claim)
            if self._may_replace(holder):
                self._earlier_claim = claim
            else:
                self._leave_claim_to(holder)

    def _may_replace(self, holder: Holder) -> bool:
        """Whether the run that has the claim is over, and this one is meant to come after it."""
        candidate = self._candidate
        if isinstance(candidate, Rerun):
            # One that repeated an earlier run may have died, or given up, before it replaced that claim.
            dead = self._record.dead(candidate.slot)
            was_a_repeat = dead is not None and dead.trigger in ("rerun", "retry", "backfill")
            return was_a_repeat or holder.run_id == candidate.dead_run_id
        is_about_to_begin = holder.record is not None and not holder.begun
        if not isinstance(candidate, MarkedSlot) or is_about_to_begin:
            return False
        has_ended = self._record.has_status(candidate.slot, USED_UP - {SlotStatus.BEGUN})
        # Within a lease, a run that is alive has reached the record, where `may_begin` would find it.
        # The claim's time is by another server's clock, which may be behind.
        is_old = holder.started_at < time.time() - max(self._short_claim.seconds, GRACE)
        return has_ended or is_old

    def _leave_claim_to(self, holder: Holder) -> None:
        candidate = self._candidate
        if not candidate.is_for_one_server and holder.trigger == "schedule":
            # Every server runs this slot. The first one's claim shows that it needs no catch-up.
            self._follows_another_server = True
            return
        self._asked_for = []
        skip = taken_by(candidate, holder.server)
        # That run began without this record: as a plain job's, or before the record was forgotten.
        is_unknown_to_record = not holder.record or (holder.begun and holder.record != self._record.id)
        if is_unknown_to_record and isinstance(candidate, FirstTry):
            skip = skip._replace(state=SlotState(SlotStatus.BEGUN))
        raise NotRun(skip)
