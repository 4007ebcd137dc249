"""When each job, each server and the fleet was last paused or resumed.

It is stored beside the pauses, and tells a pause that was resumed from one that the backend has lost.
"""

import time
from collections.abc import Collection, Iterable

from cronlock.backend.shapes import Fields, read_all, read_as

# A job and a server, of which at most one is given.
Target = tuple[str | None, str | None]

_MOST_RESUMES = 20


class PauseChanges:
    def __init__(self, fields: Fields) -> None:
        entries = read_all(tuple[float, str | None, str | None], fields.get("changes"))
        self.times: dict[Target, float] = {(job, server): at for at, job, server in entries}
        # Resumes up to this time have been dropped, to keep the value small.
        self.dropped_through = read_as(float, fields.get("changes_dropped_through")) or 0

    def time_of(self, target: Target) -> float:
        """The latest time at which its pause may have changed."""
        return self.times.get(target, self.dropped_through)

    def note(self, targets: Iterable[Target]) -> None:
        """They change now. That is later than every change so far, even if this clock is behind."""
        latest = max([self.dropped_through, *self.times.values()])
        self.times |= dict.fromkeys(targets, max(time.time(), latest + 0.001))

    def stored(self, paused: Collection[Target]) -> Fields:
        """The fields to store. They have each target that is `paused`, and the latest of the others."""
        resumed = sorted((each for each in self.times if each not in paused), key=self.time_of)
        dropped = set(resumed[:-_MOST_RESUMES])
        return {
            "changes": [[at, *target] for target, at in self.times.items() if target not in dropped],
            "changes_dropped_through": max([self.dropped_through, *map(self.time_of, dropped)]),
        }
