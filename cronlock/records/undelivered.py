"""What the backend did not take. It waits in the state folder for this server's next tick."""

import os
import time
from contextlib import suppress
from typing import Any, NamedTuple

from cronlock.backend.keys import decode, encode, is_text, is_whole, mappings_in
from cronlock.records.run import Run
from cronlock.records.slots import Result
from cronlock.records.state_files import (
    is_own,
    read_state_file,
    remove_state_file,
    undelivered_folder,
    write_state_file,
)
from cronlock.schedule.settings import Schedule
from cronlock.stores import Write

_MOST_FILES = 2000
_MOST_BYTES = 32 << 20


class Delivery(NamedTuple):
    """Each part can be delivered twice without harm."""

    runs: list[Run]
    results: list[Result]
    # Claims and leases to give back.
    releases: list[Write]

    def encoded(self) -> str:
        return encode(
            {
                "runs": [run.stored() for run in self.runs],
                "results": [result._asdict() for result in self.results],
                "releases": [{"key": write.key, "value": write.old} for write in self.releases],
            }
        )

    @classmethod
    def decoded(cls, value: str | None) -> "Delivery":
        runs, results, releases = (mappings_in(decode(value).get(part)) for part in cls._fields)
        return cls(
            list(filter(None, map(Run.from_stored, runs))),
            list(filter(None, map(_result_in, results))),
            [
                Write(each["key"], each["value"], None)
                for each in releases
                if _has_texts(each, "key", "value")
            ],
        )


class Undelivered:
    """The folder exists only while something waits, and that is all that an idle tick looks at."""

    def __init__(self, schedule: Schedule) -> None:
        self._folder = undelivered_folder(schedule)

    def paths(self) -> list[str]:
        """Oldest first."""
        with suppress(OSError):
            if is_own(self._folder):
                names = sorted(os.listdir(self._folder))
                return [os.path.join(self._folder, name) for name in names if not name.startswith(".")]
        return []

    def keep(self, delivery: Delivery) -> str:
        """Past the limits, the oldest files go. Returns the new one's path, or raises `OSError`."""
        path = os.path.join(self._folder, f"{time.time_ns()}-{os.getpid()}")
        write_state_file(path, delivery.encoded())
        room = _MOST_BYTES
        for number, older in enumerate(reversed(self.paths())):
            with suppress(OSError):
                room -= os.path.getsize(older)
            if number >= _MOST_FILES or (room < 0 and older != path):
                self.remove(older)
        return path

    def read(self, path: str) -> Delivery:
        return Delivery.decoded(read_state_file(path))

    def remove(self, path: str) -> None:
        remove_state_file(path)
        with suppress(OSError):
            os.rmdir(self._folder)


def _has_texts(fields: dict[str, Any], *names: str) -> bool:
    return all(is_text(fields.get(name)) for name in names)


def _result_in(fields: dict[str, Any]) -> Result | None:
    match fields.get("stretch"):
        case [first, last] if (
            is_whole(first) and is_whole(last) and _has_texts(fields, "job", "run_id", "kind")
        ):
            return Result(fields["job"], (first, last), fields["run_id"], fields["kind"])
    return None
