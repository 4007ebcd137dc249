"""The rules under which a slot is run. They follow from the job and the occasion, and are worked out here."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from cronlock.schedule.job import Job

if TYPE_CHECKING:  # An idle tick comes here, and must not import the backend's client.
    from cronlock.records.requests import Request

Occasion = Literal[
    "due",  # The tick of its own minute has come.
    "freed",  # It had to wait then.
    "catch_up",
    "rerun",
    "backfill",
    "force",
    "force_slot",  # Forced, for a slot that was named.
    "follow",  # It needs a job that was forced.
    "retry",
    "start",
    "exec",
]


class Rules(NamedTuple):
    # What the job and history are told.
    trigger: str = "schedule"
    # Whether the filters, `when`, `unless` and pauses hold it back.
    obeys_guards: bool = True
    obeys_needs: bool = False
    takes_claim: bool = False
    is_for_one_server: bool = False
    # What it must find in the slot record, which then says who runs it. With None, the claim alone does.
    begins_if: Literal["unused", "open", "died", "wanted"] | None = None
    # Whether its result is the slot's, and whether that replaces an earlier success.
    counts_for_slot: bool = True
    replaces_success: bool = False
    if_lease_is_busy: Literal["skip", "wait", "replace"] = "skip"
    waits_for_pool: bool = False
    # A person asked for it. No tick expects it, and the schedule's own slots go first.
    is_by_hand: bool = False
    # The process that asked for it stays, until the lease and the pool are free.
    caller_waits: bool = False

    @property
    def is_in_own_minute(self) -> bool:
        return not self.is_by_hand and not self.is_owed

    @property
    def is_owed(self) -> bool:
        """Whether a tick found it in the slot record."""
        return self.begins_if in ("open", "died")

    @property
    def needs_account(self) -> bool:
        return bool(self.begins_if) or self.obeys_needs

    @property
    def waits_for_lease(self) -> bool:
        return self.if_lease_is_busy != "skip"

    def waiting(self) -> "Rules":
        return self._replace(if_lease_is_busy="wait", waits_for_pool=True, caller_waits=True)


# A scheduled slot that finds the lease held for one of these waits, and then goes first.
TRIGGERS_THAT_GIVE_WAY = ("backfill", "retry", "start")

_IN_RECORD = Rules(obeys_needs=True, takes_claim=True, is_for_one_server=True, waits_for_pool=True)
_FORCE = Rules("force", obeys_guards=False, counts_for_slot=False, is_by_hand=True)


def rules_for(job: Job, occasion: Occasion) -> Rules:
    waits: Literal["wait", "replace"] = "replace" if job.on_overlap == "replace" else "wait"
    on_time: Literal["skip", "wait", "replace"] = (
        waits if job.catch_up_all or job.on_overlap != "skip" else "skip"
    )
    match occasion:
        case "due" if job.can_be_owed:
            return _IN_RECORD._replace(
                begins_if="unused", is_for_one_server=job.on_one_server, if_lease_is_busy=on_time
            )
        case "due" | "exec":
            one = job.on_one_server
            return Rules(takes_claim=one, is_for_one_server=one, counts_for_slot=occasion == "due")
        case "freed":
            return _IN_RECORD._replace(begins_if="open", if_lease_is_busy=on_time)
        case "catch_up":
            return _IN_RECORD._replace(trigger=occasion, begins_if="open", if_lease_is_busy=waits)
        case "rerun":
            return _IN_RECORD._replace(trigger=occasion, begins_if="died", if_lease_is_busy="wait")
        case "backfill":
            wanted = _IN_RECORD._replace(trigger=occasion, begins_if="wanted", replaces_success=True)
            return wanted._replace(is_by_hand=True).waiting()
        case "retry":
            return rules_for(job, "backfill")._replace(trigger=occasion, caller_waits=False)
        case "start":
            extra = Rules(occasion, counts_for_slot=False, is_by_hand=True)
            return extra.waiting()._replace(caller_waits=False)
        case "follow":
            return rules_for(job, "force_slot")._replace(obeys_guards=True, obeys_needs=True)
        case "force":
            return _FORCE
        case "force_slot":
            return _FORCE._replace(counts_for_slot=True, replaces_success=True)


class Due(NamedTuple):
    """One slot of one job that this server looks at."""

    job: Job
    slot: int
    rules: Rules
    # Its jitter.
    delay: float = 0
    # The run whose claim it may take over, because that run is over.
    replaces: str | None = None
    # Who has asked for it: through the fleet, or else on this machine.
    request: "Request | None" = None
    for_retry: str | None = None
    by: str | None = None
    params: dict[str, str] | None = None

    @property
    def key(self) -> tuple[str, int, str]:
        """No runner has two with the same key under way."""
        is_extra = self.request and not self.rules.counts_for_slot
        return self.job.name, self.slot, self.request.id if self.request and is_extra else ""

    @property
    def start_at(self) -> float:
        return self.slot + self.delay

    @property
    def is_timed(self) -> bool:
        """Whether it waits for its own moment, not for its turn."""
        return self.rules.is_in_own_minute and self.job.is_timed


def due_for(job: Job, slot: int, occasion: Occasion, delay: float = 0, replaces: str | None = None) -> Due:
    return Due(job, slot, rules_for(job, occasion), delay, replaces)


def takes_turns(job: Job) -> bool:
    """Whether it runs after the foreground jobs above it, and not beside them."""
    return not (job.run_in_background or job.needs or job.pool)
