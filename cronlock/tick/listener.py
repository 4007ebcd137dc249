"""The process in which a tick runs, and how the tick tells it what happens. Any thread may call."""

from collections.abc import Callable
from typing import NamedTuple

from cronlock.machine import server_name
from cronlock.processes.shutdown import Shutdown
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.slots.local import Local
from cronlock.tick.plan import Clock
from cronlock.tracking.memory import ServerMemory


class Listener:
    def started(self, run: Run) -> None:
        """It has its locks and is under way."""

    def output_reader(self, run: Run) -> Callable[[str, bytes], None] | None:
        """Something that prints the run's output, in place of the job's own streams."""
        return None

    def background_started(self) -> None:
        """The background jobs are under way or skipped, or have been waited for long enough."""

    def finished(self, run: Run) -> None:
        """It ran, or it will not, or it has to wait."""

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        """Something went wrong that is no run's outcome. The exit status must be at least `status`."""


def prints_missed_slots(job: Job | None) -> bool:
    """Whether a tick reports them although `alerts` do. For other jobs they are usual after an outage."""
    return job is not None and job.can_be_owed and not job.has_only_plain_catch_up


class Process(NamedTuple):
    clock: Clock
    listener: Listener
    shutdown: Shutdown
    # Where foreground jobs' stdout goes. None if nobody reads this process's streams.
    stdout: int | None
    # If it has read the state folder already.
    memory: ServerMemory | None = None
    # The name of the one job of `exec`, which gets the caller's own streams.
    wrapped: str | None = None
    # True for `work`, which outlasts its ticks.
    stays: bool = False

    def local(self) -> Local:
        """What this process knows at this moment, for `decide`."""
        return Local(self.clock.now(), server_name(), stopped_by=self.shutdown.cause)


class WaitsLast(Listener):
    """Holds back the news that a slot waits, because it may yet run before the tick ends."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._waiting: dict[tuple[str, int], Run] = {}

    def finished(self, run: Run) -> None:
        if run.outcome == Outcome.WAITING:
            self._waiting[run.job, run.slot] = run
        else:
            self._waiting.pop((run.job, run.slot), None)
            self._listener.finished(run)

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        self._listener.warn(job, message, status)

    def close(self) -> None:
        for run in list(self._waiting.values()):
            self._listener.finished(run)
