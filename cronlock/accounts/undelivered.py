"""What the backend did not take. It waits in the state folder for this server's next tick."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import Fields, as_stored, read_all
from cronlock.records.run import Run
from cronlock.records.state_files import (
    is_own,
    read_state_file,
    remove_state_file,
    undelivered_folder,
    write_state_file,
)
from cronlock.schedule.settings import Schedule
from cronlock.slots.record import Result
from cronlock.slots.states import Fate, State
from cronlock.stores import Write

_MOST_FILES = 2000
_MOST_BYTES = 32 << 20
# Results as version 0.2 spelt them.
_OLD_NOTES = {"taken": Fate.TAKEN, "skipped": Fate.OVERLAPPED, "refused": Fate.REFUSED}


class _Release(NamedTuple):
    key: str
    value: str


class Delivery(NamedTuple):
    """Each part can be delivered twice without harm."""

    runs: list[Run]
    results: list[Result]
    # Claims and leases to give back.
    releases: list[Write]

    def encoded(self) -> str:
        return encode(
            {
                "runs": [run.stored() | {"job_id": run.job_id} for run in self.runs],
                "results": as_stored(self.results),
                "releases": [{"key": write.key, "value": write.old} for write in self.releases],
            }
        )

    @classmethod
    def decoded(cls, value: str | None) -> "Delivery":
        fields = decode(value)
        return cls(
            list(filter(None, map(Run.from_stored, read_all(Fields, fields.get("runs"))))),
            [
                each._replace(kind="noted", state=State(_OLD_NOTES[each.kind]))
                if each.kind in _OLD_NOTES
                else each
                for each in read_all(Result, fields.get("results"))
            ],
            [Write(key, value, None) for key, value in read_all(_Release, fields.get("releases"))],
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
