"""A plain job's slot goes to the server that writes its claim, which lasts for an hour past the next slot.

A server that was frozen for less finds the claim, and starts nothing. One that was frozen for longer does
not get here: `may_have_run_unseen` in `slots/decide/reasons.py` stops it, up to the last moment.
"""

import time

from cronlock.backend.client import Backend
from cronlock.calendar.timing import HOUR
from cronlock.records.claims import LONGEST_CLAIM, claim_is_kept_until, claim_key
from cronlock.records.holder import Holder
from cronlock.records.leases import Lease
from cronlock.records.run import Run
from cronlock.slots.candidates import Candidate
from cronlock.slots.decisions import Start, taken_by
from cronlock.slots.events import began, not_begun
from cronlock.slots.snapshot import Snapshot
from cronlock.tick.acquire.locks import Locks, NotRun
from cronlock.tick.connections import Connections


class WonByClaim(Locks):
    """It needs no slot record to begin, which makes it several times cheaper than `WonByRecord`."""

    def __init__(self, start: Start, snapshot: Snapshot, run: Run, connections: Connections) -> None:
        super().__init__(start, snapshot, run, connections)
        self._claim = lasting_claim(self._backend, start.candidate, self._holder, snapshot.now)

    def acquire(self) -> None:
        # If the lease came first, a server that then lost the claim would make the winner skip the slot.
        self._take_in_order([self._claim, *self.leases])
        self._confirm_if_held_up()

    def give_back(self) -> None:
        # The lease first: whoever takes the claim next must find it free.
        self._give_up(self.leases)
        self._give_up([self._claim])

    def _after_refusal(self, lock: Lease) -> None:
        if lock is not self._claim:
            super()._after_refusal(lock)
        elif holder := lock.after_refusal(self._backend):
            self._asked_for = []
            raise NotRun(taken_by(self._candidate, holder.server))


class WonByClaimAndAnnounced(WonByClaim):
    """For a job with `when` or `unless`, which may hold the slot back on another server.

    The record then has the slot as held back, and no tick reads its claim. So a death would go unseen,
    unless the record hears of the run before its command begins.
    """

    is_announced_first = True
    _may_have_begun = False

    def acquire(self) -> None:
        self._take_in_order([self._claim, *self.leases])
        self._may_have_begun = True
        self._connections.deliver([began(self._candidate, self._run)], [])
        self._confirm_if_held_up()

    def give_back(self) -> None:
        if self._may_have_begun:
            self._connections.deliver([not_begun(self._candidate, self._run)], [])
        super().give_back()


def lasting_claim(backend: Backend, candidate: Candidate, holder: Holder, now: float) -> Lease:
    # With --at in the future, the claim must still be there when that time really comes.
    seconds = claim_is_kept_until(candidate.job, candidate.slot) - min(now, time.time())
    key = claim_key(backend, candidate.job.id, candidate.slot)
    return Lease(key, holder.encoded(), min(max(seconds, HOUR), LONGEST_CLAIM))
