"""An entry of the list."""

from typing import NamedTuple

from cronlock.text import iso


class ListedTrouble(NamedTuple):
    # The name of its alert.
    event: str
    # The job's name. None if it is about the fleet, a server or the schedule.
    job: str | None
    # What follows that name, such as "is stuck", or without one a whole clause.
    what: str
    reason: str | None
    since: float
    # The command that mends it, or else the one that says more.
    repair: str
    server: str | None = None
    slot: int | None = None
    # Without a `job`, the names of those that suffer from it. It is empty if all do.
    affects: tuple[str, ...] = ()

    @property
    def words(self) -> str:
        return f"{self.what}: {self.reason}" if self.reason else self.what

    @property
    def line(self) -> str:
        """All of it, as an alert would have it."""
        subject = f"{self.job} {self.what}" if self.job else self.what
        where = f" on {self.server}" if self.server else ""
        why = f": {self.reason.rstrip('.')}" if self.reason else ""
        return f"{subject}{where}{why}. Next: {self.repair}"

    def public(self) -> dict[str, object]:
        return {
            "event": self.event,
            "job": self.job,
            "server": self.server,
            "since": iso(self.since),
            "reason": self.words,
            "repair": self.repair,
        }
