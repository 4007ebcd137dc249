"""How a tick tells its caller what happens. Any thread may call."""

from cronlock.records.run import Run
from cronlock.tick.plan import Due


class Listener:
    def planned(self, dues: list[Due]) -> None:
        """These slots will each be `finished`."""

    def started(self, run: Run) -> None:
        """It has its locks and is under way."""

    def background_started(self) -> None:
        """The background jobs are under way or skipped, or have been waited for long enough."""

    def finished(self, run: Run) -> None:
        """It ran, or it will not."""

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        """Something went wrong that is no run's outcome. The exit status must be at least `status`."""
