"""What a slot has to get past before it runs. Each check returns, or raises `NotRun`."""

import time

from cronlock.backend.client import PATIENCE, Backend
from cronlock.calendar.timing import DAY, HOUR
from cronlock.errors import BackendError, CronlockError
from cronlock.machine import server_name
from cronlock.records.claims import take_claim
from cronlock.records.leases import Lease, lease_key
from cronlock.records.pauses import pause_of
from cronlock.records.run import Outcome, Run
from cronlock.running import steps
from cronlock.running.execution import Execution
from cronlock.schedule.job import Job
from cronlock.text import duration
from cronlock.tick.plan import Due, filtered
from cronlock.tick.services import Services

_LONGEST_CLAIM = 3660 * DAY
# How late a slot under a minute may start once the next one is due too.
_GRACE = 5


class NotRun(Exception):
    def __init__(self, outcome: Outcome, reason: str, holder: str | None = None, key: str | None = None):
        self.facts = outcome, reason, holder, key


class Gates:
    def __init__(self, due: Due, run: Run, services: Services) -> None:
        self._due = due
        self._job = due.job
        self._run = run
        self._services = services
        self._forced = due.trigger == "force"

    def check_filters(self) -> None:
        if excluded := filtered(self._due):
            raise NotRun(Outcome.SKIPPED_FILTER, excluded[1], key=excluded[0])

    def check_pause(self) -> None:
        if self._forced:
            return
        if self._job.needs_backend:
            # Earlier slots may have used up the patience. This one still gets its own first seconds.
            self._services.backend.await_recovery(self._due.start_at + PATIENCE - self._services.clock.now())
        try:
            pauses = self._services.pauses.read()
        except CronlockError as error:
            if self._job.needs_backend:
                raise
            if not isinstance(error, BackendError):
                self._services.listener.warn(None, str(error), error.status)
            return
        if pause := pause_of(pauses, self._job.name, self._job.even_when_paused):
            raise NotRun(Outcome.SKIPPED_PAUSED, pause.in_words())

    def check_conditions(self, execution: Execution, warn: steps.Warn) -> None:
        self._check_time()
        refusal = None if self._forced else steps.refusal(execution, warn)
        self._check_time()
        if refusal:
            raise NotRun(Outcome.SKIPPED_FILTER, refusal[1], key=refusal[0])

    def take_claim(self) -> None:
        job, slot = self._job, self._due.slot
        # With catch_up, a claim is written even without on_one_server, to show that the slot was taken.
        if self._forced or not (job.on_one_server or job.catch_up):
            return
        next_slot = job.timing.next_after(slot) or slot + _LONGEST_CLAIM
        kept_until = min(next_slot + job.jitter + HOUR, slot + _LONGEST_CLAIM)
        now = self._check_claim_is_kept(kept_until)
        # With --at in the future, the claim must still be there when that time really comes.
        ttl = min(kept_until - min(now, time.time()), _LONGEST_CLAIM)
        other = take_claim(self._services.backend, job.name, self._run.as_holder(), ttl)
        if other and (job.on_one_server or "catch_up" in (other.trigger, self._due.trigger)):
            raise NotRun(Outcome.SKIPPED_OTHER_SERVER, f"{other.server} took this slot", other.server)
        # Again: had this process been frozen meanwhile, it could have won a claim that had expired.
        self._check_claim_is_kept(kept_until)

    def take_lease(self) -> Lease | None:
        job, run, backend = self._job, self._run, self._services.backend
        run.started_at = round(time.time(), 3)
        if not job.without_overlapping:
            return None
        key = lease_key_here(backend, job)
        lease = Lease(key, run.as_holder(), self._services.schedule.lease, job.without_overlapping)
        if other := lease.take(backend):
            age = duration(max(0, time.time() - other.started_at))
            reason = f"a copy has been running on {other.server} for {age}"
            raise NotRun(Outcome.SKIPPED_RUNNING, reason, other.server)
        return lease

    def _check_time(self) -> None:
        if signal := self._services.shutdown.signal:
            raise NotRun(Outcome.SKIPPED_LATE, f"the runner got {signal.name} before it could start")
        due, now = self._due, self._services.clock.now()
        late = now - due.start_at
        newer = due.job.timing.slots(due.slot + 1, int(now - due.delay) + 1)
        if due.is_timed and due.job.timing.under_a_minute and late > _GRACE and any(newer):
            raise NotRun(Outcome.SKIPPED_LATE, f"it is {duration(late)} late, and a newer slot is due")

    def _check_claim_is_kept(self, kept_until: float) -> float:
        if (now := self._services.clock.now()) >= kept_until:
            reason = f"it is {duration(now - self._due.slot)} late, too late to know if another server ran it"
            raise NotRun(Outcome.SKIPPED_LATE, reason)
        return now


def lease_key_here(backend: Backend, job: Job) -> str:
    return lease_key(backend, job.name, server_name() if job.overlap_scope == "server" else None)
