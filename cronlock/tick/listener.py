"""How a tick tells its caller what happens. Any thread may call."""

from collections.abc import Callable

from cronlock.records.run import Outcome, Run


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
