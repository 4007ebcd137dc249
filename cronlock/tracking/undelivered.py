"""What the backend did not take. It waits in the state folder for this server's next tick."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from cronlock import migrations
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import Fields, as_stored, read_all, read_as
from cronlock.records.run import Run
from cronlock.records.state_files import (
    is_own,
    read_state_file,
    remove_state_file,
    undelivered_folder,
    write_state_file,
)
from cronlock.schedule.settings import Schedule
from cronlock.slots.events import Began, Ended, Event, GivenUp, HeldBack, HooksEnded, NotBegun
from cronlock.slots.states import SlotStatus
from cronlock.stores import Write

_MOST_FILES = 2000
_MOST_BYTES = 32 << 20
# What a stored event's `kind` says. That of `Ended` is its status.
_EVENT_TYPES: dict[object, type[Event]] = {
    "began": Began,
    "not_begun": NotBegun,
    "noted": HeldBack,
    "given_up": GivenUp,
    "hooks_ended": HooksEnded,
    SlotStatus.SUCCEEDED: Ended,
    SlotStatus.FAILED: Ended,
    SlotStatus.DIED: Ended,
}
_KINDS = {event_type: kind for kind, event_type in _EVENT_TYPES.items()}


class _Release(NamedTuple):
    key: str
    value: str


class Delivery(NamedTuple):
    """Each part can be delivered twice without harm."""

    runs: list[Run]
    events: list[Event]
    # Claims and leases to give back.
    releases: list[Write]

    @property
    def is_empty(self) -> bool:
        return not (self.runs or self.events or self.releases)

    def encoded(self) -> str:
        runs = [run.stored() | {"job_id": run.job_id} for run in self.runs]
        releases = [{"key": write.key, "value": write.old} for write in self.releases]
        return encode({"runs": runs, "results": list(map(_stored_event, self.events)), "releases": releases})

    @classmethod
    def decoded(cls, value: str | None) -> "Delivery":
        fields = decode(value)
        runs = map(Run.from_stored, read_all(Fields, fields.get("runs")))
        events = map(_read_event, read_all(Fields, fields.get("results")))
        releases = [Write(key, value, None) for key, value in read_all(_Release, fields.get("releases"))]
        return cls(list(filter(None, runs)), list(filter(None, events)), releases)


def _stored_event(event: Event) -> Fields:
    stored: Fields = as_stored(event)
    if not isinstance(event, Ended):
        stored["kind"] = _KINDS[type(event)]
    return stored


def _read_event(stored: Fields) -> Event | None:
    stored = migrations.undelivered_event(stored)
    event_type = _EVENT_TYPES.get(read_as(str, stored.get("kind")))
    return read_as(event_type, stored) if event_type else None


class Undelivered:
    """The folder exists only while something waits, and that is all that an idle tick looks at."""

    def __init__(self, schedule: Schedule) -> None:
        self._folder = undelivered_folder(schedule)

    def paths(self) -> list[str]:
        """Oldest first."""
        with suppress(OSError):
            if is_own(self._folder):
                names = sorted(os.listdir(self._folder))
                # A name with a dot is a file that is still being written.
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
