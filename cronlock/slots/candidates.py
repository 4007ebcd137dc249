"""A candidate is a run that this server might start. Its class says how it came up, and what it obeys.

The class also says what makes it this server's and no other's. `tick/acquire/` does that.

| Class | It is won by |
|---|---|
| `PlainSlot`, `WrappedCommand` | The claim, if the job has `on_one_server` |
| `DueSlot`, `OwedSlot`, `Rerun`, `Backfill`, `Retry` | The slot record |
| `RequestedRun` | The request |
| `ForcedRun`, `ForcedSlot`, `ForcedDependant` | Nothing |
"""

from copy import copy
from typing import TYPE_CHECKING, Literal, Self

from cronlock.schedule.job import Job
from cronlock.slots.states import USED_UP

if TYPE_CHECKING:  # An idle tick comes here, and must not import the backend's client.
    from cronlock.records.requests import Request, RetryRequest, StartRequest
    from cronlock.slots.record import SlotRecord

IfLeaseIsBusy = Literal["skip", "wait", "replace"]


class Candidate:
    """The values here are those of a plain job's slot. Each subclass says where it differs."""

    # What the job and history are told.
    trigger = "schedule"

    # Whether a person asked for it, so that no tick expects it.
    is_by_hand = False
    # Whether a tick found it in the slot record, and not in the timing of its own minute.
    is_owed = False
    # Whether the schedule's own slots go first, when both want the lease.
    gives_way = False

    # Whether the filters, `when`, `unless` and pauses hold it back.
    obeys_guards = True
    obeys_needs = False
    is_for_one_server = False
    if_lease_is_busy: IfLeaseIsBusy = "skip"
    waits_for_pool = False
    # Whether the command that asked for it stays until the lease and the pool are free.
    caller_waits = False

    # Whether its result is the slot's, and whether that replaces an earlier success.
    counts_for_slot = True
    replaces_success = False

    # Its jitter.
    delay = 0.0
    # Who has asked for it, and with what.
    request: "Request | None" = None
    request_id: str | None = None
    by: str | None = None
    params: dict[str, str] | None = None

    def __init__(self, job: Job, slot: int) -> None:
        self.job = job
        self.slot = slot

    @property
    def key(self) -> tuple[str, int, str]:
        """No runner has two with the same key under way."""
        return self.job.name, self.slot, ""

    @property
    def start_at(self) -> float:
        return self.slot + self.delay

    @property
    def is_in_own_minute(self) -> bool:
        return not self.is_by_hand and not self.is_owed

    @property
    def is_timed(self) -> bool:
        """Whether it waits for its own moment, and not for the jobs above it in the file."""
        return self.is_in_own_minute and self.job.is_timed

    @property
    def is_on_time(self) -> bool:
        """Whether it is the schedule's present slot, even if it has had to wait."""
        return self.trigger == "schedule"

    @property
    def is_catch_up(self) -> bool:
        return self.trigger == "catch_up"

    @property
    def is_in_backlog(self) -> bool:
        """Whether another slot of its job may be waiting to start as soon as this one is over."""
        return self.job.catch_up_all or isinstance(self, MarkedSlot)

    @property
    def waits_for_lease(self) -> bool:
        return self.if_lease_is_busy != "skip"

    def with_params(self, params: dict[str, str] | None) -> Self:
        other = copy(self)
        other.params = params
        return other

    def with_job(self, job: Job) -> Self:
        other = copy(self)
        other.job = job
        return other

    def on_busy_lease(self, choice: IfLeaseIsBusy) -> Self:
        other = copy(self)
        other.if_lease_is_busy = choice
        return other

    def for_waiting_caller(self, *, has_time_left: bool) -> Self:
        other = copy(self)
        other.caller_waits = True
        if has_time_left:
            other.if_lease_is_busy = "wait"
            other.waits_for_pool = True
        return other

    def _asked_for_by(self, request: "Request") -> None:
        self.request = request
        self.request_id = request.id
        self.by = request.by
        self.params = request.params or None


class PlainSlot(Candidate):
    """This minute's slot of a job whose slots cannot be owed."""

    def __init__(self, job: Job, slot: int, delay: float = 0) -> None:
        super().__init__(job, slot)
        self.delay = delay
        self.is_for_one_server = job.on_one_server


class WrappedCommand(PlainSlot):
    """The command of `exec`."""

    counts_for_slot = False


class RecordedSlot(Candidate):
    """A slot that goes to the first server that writes into the slot record that it has begun."""

    obeys_needs = True
    is_for_one_server = True
    waits_for_pool = True

    def may_begin(self, record: "SlotRecord") -> bool:
        """Whether the record still has the slot for it to take."""
        raise NotImplementedError


class DueSlot(RecordedSlot):
    """This minute's slot of a job whose slots can be owed."""

    def __init__(self, job: Job, slot: int, delay: float = 0) -> None:
        super().__init__(job, slot)
        self.delay = delay
        self.is_for_one_server = job.on_one_server
        self.if_lease_is_busy = _overlap_rule(job, is_late=False)

    def may_begin(self, record: "SlotRecord") -> bool:
        return not self.is_for_one_server or not record.has_status(self.slot, USED_UP)


class OwedSlot(RecordedSlot):
    """A slot that has never begun, because it had to wait or because no server was there."""

    is_owed = True

    def __init__(self, job: Job, slot: int, *, is_late: bool = False, retry_id: str | None = None) -> None:
        """`retry_id` is that of a retry which wants the slot too."""
        super().__init__(job, slot)
        self.if_lease_is_busy = _overlap_rule(job, is_late=is_late)
        self.request_id = retry_id
        if retry_id:
            self.trigger = "retry"
        elif is_late:
            self.trigger = "catch_up"

    def may_begin(self, record: "SlotRecord") -> bool:
        return record.is_open(self.slot)


# The schedule's own tries for a slot that has had no run.
FirstTry = DueSlot | OwedSlot


class Rerun(RecordedSlot):
    """A slot whose run has died, under `rerun_if_died`."""

    trigger = "rerun"
    is_owed = True
    if_lease_is_busy = "wait"

    def __init__(self, job: Job, slot: int, dead_run_id: str) -> None:
        super().__init__(job, slot)
        self.dead_run_id = dead_run_id

    def may_begin(self, record: "SlotRecord") -> bool:
        dead = record.dead(self.slot)
        if dead is None or dead.run_id != self.dead_run_id:
            return False
        return dead.reruns < self.job.rerun_if_died


class MarkedSlot(RecordedSlot):
    """A past slot that a person wants to be run. Whoever begins it uses its mark up."""

    is_by_hand = True
    gives_way = True
    if_lease_is_busy = "wait"
    replaces_success = True

    def may_begin(self, record: "SlotRecord") -> bool:
        mark = record.marks.at(self.slot)
        return mark is not None and mark.is_pending and not record.running(self.slot)


class Backfill(MarkedSlot):
    """A slot of `backfill`, which runs on this machine. It may take a retry's mark too."""

    trigger = "backfill"
    caller_waits = True

    def __init__(self, job: Job, slot: int, by: str) -> None:
        super().__init__(job, slot)
        self.by = by


class Retry(MarkedSlot):
    """A slot of `retry`."""

    trigger = "retry"

    def __init__(self, job: Job, slot: int, request: "RetryRequest") -> None:
        super().__init__(job, slot)
        self._asked_for_by(request)

    def may_begin(self, record: "SlotRecord") -> bool:
        mark = record.marks.at(self.slot)
        return mark is not None and mark.retry_id == self.request_id and super().may_begin(record)


class RequestedRun(Candidate):
    """The extra run of `start`. Its "slot" is the time for which it was asked."""

    trigger = "start"
    is_by_hand = True
    gives_way = True
    if_lease_is_busy = "wait"
    waits_for_pool = True
    counts_for_slot = False
    request: "StartRequest"

    def __init__(self, job: Job, request: "StartRequest") -> None:
        super().__init__(job, request.at)
        self._asked_for_by(request)

    @property
    def key(self) -> tuple[str, int, str]:
        return self.job.name, self.slot, self.request.id


class ForcedRun(Candidate):
    """An extra run by `run --force`."""

    trigger = "force"
    is_by_hand = True
    obeys_guards = False
    counts_for_slot = False

    def __init__(self, job: Job, slot: int, by: str | None, params: dict[str, str] | None = None) -> None:
        super().__init__(job, slot)
        self.by = by
        self.params = params


class ForcedSlot(ForcedRun):
    """A forced run for a slot that was named."""

    counts_for_slot = True
    replaces_success = True


class ForcedDependant(ForcedSlot):
    """With `--with-dependants`, a job that needs one that was forced."""

    obeys_guards = True
    obeys_needs = True


def scheduled_slot(job: Job, slot: int, delay: float = 0) -> DueSlot | PlainSlot:
    """The candidate for a slot in its own minute."""
    if job.can_be_owed:
        return DueSlot(job, slot, delay)
    return PlainSlot(job, slot, delay)


def _overlap_rule(job: Job, *, is_late: bool) -> IfLeaseIsBusy:
    if job.on_overlap == "replace":
        return "replace"
    # A slot that must not be lost, or that is being caught up, is never skipped for a running copy.
    if job.on_overlap == "wait" or job.catch_up_all or is_late:
        return "wait"
    return "skip"


def runs_in_order(job: Job) -> bool:
    """Whether it runs after the foreground jobs above it in the file, and not beside them."""
    return not (job.run_in_background or job.needs or job.pool)
