"""What deciding takes, and what it gives."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from cronlock.records.run import Outcome, Run
from cronlock.schedule.settings import Schedule
from cronlock.tick.facts import Facts
from cronlock.tick.plan import Due


class Situation(NamedTuple):
    schedule: Schedule
    facts: Facts
    now: float
    # None asks for the fleet as a whole, as `status` and `why` do.
    server: str | None
    # The signal that told this runner to stop.
    stopped_by: str | None = None
    # Whether a slot's favourite still has its head start.
    gives_head_start: bool = False
    # For each job, the slot up to which this server has tried in vain in this tick.
    passed: Mapping[str, float] = {}


class Decision(NamedTuple):
    due: Due
    # None: start it.
    outcome: Outcome | None = None
    reason: str | None = None
    holder: str | None = None
    filter: str | None = None
    waits_for: Literal["needs", "copy", "pool", "earlier slots", "its hours", "favourite"] | None = None
    # Not worth a line or a record: it is old news, or another server's business.
    is_quiet: bool = False
    # The place in its pool that it should take.
    place: int | None = None
    # The run that it should stop first.
    stops: str | None = None

    @property
    def is_about_this_server(self) -> bool:
        """Whether another server may well decide otherwise."""
        is_local = (
            self.outcome in (Outcome.SKIPPED_LATE, Outcome.BACKEND_ERROR) or self.waits_for == "favourite"
        )
        return is_local or self.filter in ("hosts", "environments", "server")

    def as_run(self) -> Run:
        job, slot, trigger, *_ = self.due
        outcome = self.outcome or Outcome.DUE
        run = Run(
            job.name, slot, outcome, trigger, reason=self.reason, holder=self.holder, filter=self.filter
        )
        return run.once_in_the_fleet() if outcome in (Outcome.WAITING, Outcome.SKIPPED_NEEDS) else run
