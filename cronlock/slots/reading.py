"""One reading of the backend: all that the pure code here gets to know."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cronlock.errors import CronlockError
from cronlock.records.holder import Holder
from cronlock.records.pauses import Pause, Pauses
from cronlock.records.pools import PoolState
from cronlock.records.requests import Request
from cronlock.records.run import Run
from cronlock.records.servers import Server
from cronlock.records.turns import Turn
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account
from cronlock.slots.rules import takes_turns
from cronlock.slots.timetable import Timetable, tick_of

# A tick that started just before the end of its minute is not behind.
START_UP = 2


class Proof(NamedTuple):
    """What a job's history and claims show. It can prove that a slot ran, and never makes one owed."""

    runs: list[Run]
    skips: list[Run]
    # Of runs up to this slot, `runs` may lack some.
    lacks_through: int = 0
    # For a job that has no slot record yet: from when an older release kept track of it.
    began: int | None = None


@dataclass(eq=False, repr=False)
class Reading:
    """With an `error`, the backend said nothing."""

    schedule: Schedule
    now: float
    # The start of the tick that asks.
    tick: int
    # They differ from `now` under --at, which `is_trial` tells.
    real_time: float
    asked_at: float
    is_trial: bool = False
    # None asks for the fleet as a whole, as `status` and `why` do.
    server: str | None = None
    error: CronlockError | None = None

    pauses: Pauses = field(default_factory=dict)
    servers: list[Server] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    pools: dict[str, PoolState] = field(default_factory=dict)
    # These go by the jobs' names.
    accounts: dict[str, Account] = field(default_factory=dict)
    leases: dict[str, Holder] = field(default_factory=dict)
    # The jobs for whose lease a runner waits with a scheduled slot.
    awaited: set[str] = field(default_factory=set)
    claims: dict[tuple[str, int], Holder] = field(default_factory=dict)
    successes: dict[tuple[str, int], Run] = field(default_factory=dict)

    # These are read only where a record leaves a doubt.
    proofs: dict[str, Proof] = field(default_factory=dict)
    past_pauses: list[Pause] = field(default_factory=list)
    # The runs whose heartbeats have ended. After an outage all have, and their holders need a moment.
    silent: set[str] = field(default_factory=set)
    is_after_outage: bool = False
    # What was found to have died or been missed, for history.
    endings: list[Run] = field(default_factory=list)
    # False for a view that shows no history. Of slots that end alike, `endings` then has only the last.
    wants_every_ending: bool = True

    # The seconds since it was read. A runner may have been frozen for hours.
    age: float = 0

    # The signal that told this runner to stop.
    stopped_by: str | None = None
    # Whether a slot's favourite still has its head start.
    gives_head_start: bool = False
    # For each job, the slot up to which this runner leaves what is owed to a later tick.
    left_through: Mapping[str, float] = field(default_factory=dict)
    # For each job, the requests whose turn it is.
    requests: Mapping[str, list[Request]] = field(default_factory=dict)

    def changed(self, **values: object) -> "Reading":
        """As `dataclasses.replace`, which is too slow to call three times for each job."""
        other = object.__new__(Reading)
        other.__dict__ = vars(self) | values
        return other

    @property
    def closing_time(self) -> float:
        """A trial of a time to come must give up no slot that is owed by the real clock."""
        return min(self.now, self.real_time) if self.is_trial else self.now

    @property
    def closing_tick(self) -> int:
        return min(self.tick, tick_of(self.real_time)) if self.is_trial else self.tick

    def change_time(self, *tables: Timetable | None) -> int:
        """From when the slots are those of this tick's schedule, and no longer an earlier one's."""
        if any(table and table.timing.under_a_minute for table in tables):
            return max(self.closing_tick, int(self.closing_time) - START_UP)
        return self.closing_tick

    def ended_before_first_seen(self, account: Account, slot: int) -> bool:
        """As under an older release, or after a trial with --at has started the record in the past."""
        table, first_seen = account.timetable, account.record.first_seen
        if self.is_trial or not table or first_seen > self.real_time:
            return False
        # The next slot ends a window at once. For a job that is due every few seconds, that is within a tick.
        is_replaced = bool(table.terms.within) and slot < table.oldest_owed(first_seen, None)
        return is_replaced or slot < table.oldest_unclosed(first_seen, None)

    def turns_ahead(self, job: Job) -> list[Turn]:
        """The ticks that are still busy with a foreground job above this one."""

        def position(name: str) -> float:
            return other.position if (other := self.schedule.find(name)) else math.inf

        return [turn for turn in self.turns if takes_turns(job) and position(turn.job) < job.position]

    def turn_awaited(self, job: Job, slot: int) -> Turn | None:
        """The tick of this slot's own minute, if that has yet to come to it."""
        ahead = () if job.is_timed else self.turns_ahead(job)
        return next((turn for turn in ahead if turn.tick == slot and job.is_for_host(turn.server)), None)
