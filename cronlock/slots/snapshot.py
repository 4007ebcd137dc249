"""A snapshot: what the backend said at one moment. The rules know nothing else of it."""

import math
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from cronlock.errors import CronlockError
from cronlock.records.busy_ticks import BusyTick
from cronlock.records.holder import Holder
from cronlock.records.pauses import Pause, Pauses
from cronlock.records.pools import PoolState
from cronlock.records.renames import Rename
from cronlock.records.run import Run
from cronlock.records.servers import Server
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import runs_in_order
from cronlock.slots.record import SlotRecord
from cronlock.slots.timetable import Timetable, tick_of
from cronlock.slots.tracked import TrackedJob

# A tick that started this many seconds before the end of its minute is not behind.
START_UP = 2
_EMPTY: Any = MappingProxyType({})


class Moment(NamedTuple):
    """When a snapshot was loaded."""

    now: float
    # The start of the minute whose tick asks.
    tick: int
    # It differs from `now` in a trial with --at.
    real_time: float
    is_trial: bool = False
    # By `time.monotonic`, which tells the snapshot's age whatever is done to the clock.
    monotonic: float = 0

    @property
    def closing_time(self) -> float:
        """The time by which windows close. A trial of a time to come must give up no slot that is owed."""
        return min(self.now, self.real_time) if self.is_trial else self.now

    @property
    def closing_tick(self) -> int:
        return min(self.tick, tick_of(self.real_time)) if self.is_trial else self.tick

    def edit_time(self, *timetables: Timetable | None) -> int:
        """From when the slots are those of this tick's schedule, and no longer an earlier one's."""
        if any(timetable and timetable.timing.under_a_minute for timetable in timetables):
            return max(self.closing_tick, int(self.closing_time) - START_UP)
        return self.closing_tick


class HistoryEvidence(NamedTuple):
    """What a job's history and claims show. It can prove that a slot ran, and never makes one owed."""

    runs: Sequence[Run] = ()
    skips: Sequence[Run] = ()
    # Of the runs up to this slot, `runs` may lack some.
    lacks_through: int = 0
    # For a job that has no slot record yet: from when something else has kept track of it.
    tracked_since: int | None = None


class Evidence(NamedTuple):
    """What `reconcile` needs beside the slot records. It is read only for those that leave a question."""

    # By the job's id.
    history: Mapping[str, HistoryEvidence] = _EMPTY
    # The ids of the jobs for which all has been read that it takes to close their windows.
    covers_closing: Collection[str] = ()
    # Also those that have ended.
    pauses: Sequence[Pause] = ()
    # The ids of the runs whose heartbeats have ended.
    silent_runs: Collection[str] = ()
    # After an outage all heartbeats have ended, and their runners need a moment.
    is_after_outage: bool = False
    # Up to this time, the backend may lack runs: its data has turned up in another store.
    restored_at: int = 0
    # The jobs whose records this server knew before that, so that their revisions show whether it does.
    vouched_for: Collection[str] = ()
    # For a job that another tick has lacked, since when this server's file has had it.
    enabled_since: Mapping[str, float] = _EMPTY
    # Of the silent runs, those whose runner is known to be gone.
    ended_runs: Collection[str] = ()


class FormerJob(NamedTuple):
    """What a job or an item was, before it seems to have been renamed without `id`."""

    id: str
    rename: Rename
    running: Sequence[Holder] = ()
    # The runs of its latest slots, whether or not they have ended.
    begun: Sequence[Holder] = ()


class LongRunEvidence(NamedTuple):
    """For the jobs that have a run which may be stuck. Both go by the job's id."""

    # In seconds, of its recent runs. It is 0 if none has succeeded.
    longest_success: Mapping[str, float] = _EMPTY
    # The jobs that are behind those in the file, as their records are stored.
    behind: Mapping[str, TrackedJob] = _EMPTY


class Snapshot(NamedTuple):
    """Jobs go by their ids in it."""

    schedule: Schedule
    moment: Moment
    # With an error, the backend said nothing.
    error: CronlockError | None = None

    tracked: Mapping[str, TrackedJob] = _EMPTY
    # Their records as the backend had them, to tell what has to be written.
    as_stored: Mapping[str, SlotRecord] = _EMPTY
    pauses: Pauses = _EMPTY
    former_jobs: Mapping[str, Sequence[FormerJob]] = _EMPTY
    # The stored values behind those two, by key, if they were read. `tracking/refresh.py` goes on from them.
    stored_values: Mapping[str, str | None] = _EMPTY
    servers: Sequence[Server] = ()
    busy_ticks: Sequence[BusyTick] = ()

    # Who holds what. Claims go by job and slot.
    claims: Mapping[tuple[str, int], Holder] = _EMPTY
    leases: Mapping[str, Holder] = _EMPTY
    pools: Mapping[str, PoolState] = _EMPTY
    # The jobs for whose lease a runner waits with a scheduled slot.
    awaited_leases: Collection[str] = ()
    # In a trial of a past slot, whose claim may have expired: its success in history.
    successes: Mapping[tuple[str, int], Run] = _EMPTY

    # The jobs whose records may be out of date, each after those that it needs, and what to go by.
    to_reconcile: Sequence[str] = ()
    evidence: Evidence = Evidence()
    long_runs: LongRunEvidence = LongRunEvidence()
    # True for a view that shows no history. Of many slots that end alike, only the last then get a line.
    is_summary: bool = False
    # The lines for history that `reconcile` has found: runs that died, and slots that were missed.
    new_history: Sequence[Run] = ()

    @property
    def now(self) -> float:
        return self.moment.now

    @property
    def real_time(self) -> float:
        return self.moment.real_time

    def named(self, name: str) -> TrackedJob:
        """Also for a job that has an error, which a tick knows only by its id."""
        return self.tracked[self.schedule.id_of(name)]._replace(name=name)

    def has(self, name: str) -> bool:
        return self.schedule.id_of(name) in self.tracked

    def history_of(self, tracked: TrackedJob) -> HistoryEvidence:
        return self.evidence.history.get(tracked.id) or HistoryEvidence()

    def busy_ticks_above(self, job: Job) -> list[BusyTick]:
        """The ticks that are still busy with a foreground job that comes before this one."""
        if not runs_in_order(job):
            return []
        return [tick for tick in self.busy_ticks if self._position_of(tick.job) < job.position]

    def tick_still_to_come(self, job: Job, slot: int) -> BusyTick | None:
        """A tick of this slot's own minute that has yet to come to it."""
        if job.is_timed:
            return None
        for busy in self.busy_ticks_above(job):
            if busy.tick == slot and job.is_for_host(busy.server):
                return busy
        return None

    def _position_of(self, name: str) -> float:
        job = self.schedule.find(name)
        return job.position if job else math.inf
