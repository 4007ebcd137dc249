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
    # The id of the request that it is about, if no slot stands for that.
    request: str | None = None
    # Without a `job`, the names of those that suffer from it. It is empty if all do.
    affects: tuple[str, ...] = ()

    @property
    def words(self) -> str:
        what = f"{self.what} (request {self.request})" if self.request else self.what
        return f"{what}: {self.reason}" if self.reason else what

    @property
    def has_mending_command(self) -> bool:
        """False if its `repair` only says more."""
        return self.repair.split()[1] not in ("why", "check", "status")

    @property
    def line(self) -> str:
        """All of it, as an alert would have it."""
        subject = f"{self.job} {self.what}" if self.job else self.what
        where = f" on {self.server}" if self.server else ""
        why = f": {self.reason.rstrip('.')}" if self.reason else ""
        return f"{subject}{where} (since {iso(self.since)}){why}. Next: {self.repair}"

    def public(self) -> dict[str, object]:
        return {
            "event": self.event,
            "job": self.job,
            "server": self.server,
            "since": iso(self.since),
            "reason": self.words,
            "repair": self.repair,
        }
