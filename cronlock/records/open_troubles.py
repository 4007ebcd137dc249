"""The troubles of the fleet that have been told, so that their end can be. The store cannot list its keys."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import NEVER, read_as
from cronlock.records.journal import LONGEST_AGE
from cronlock.schedule.settings import Schedule

# By the id of each one's incident, when that next needs a server.
OpenTroubles = dict[str, float]


class IncidentId(NamedTuple):
    """Of a trouble of the fleet. Its text names an alert record, and can be no job's id."""

    event: str
    subject: str

    def __str__(self) -> str:
        return f"\0{self.event}:{self.subject}"

    @classmethod
    def parse(cls, text: str) -> "IncidentId | None":
        """None for the id of a job."""
        if not text.startswith("\0"):
            return None
        event, _, subject = text[1:].partition(":")
        return cls(event, subject)

    @property
    def job_id(self) -> str:
        """Empty unless it is about one job."""
        return self.subject if self.event == "paused" else ""


def subject_in_words(record_id: str) -> str:
    """For an alert record that is about no job."""
    incident = IncidentId.parse(record_id)
    if incident and incident.event == "server_gone":
        return incident.subject
    return "the whole fleet" if incident and incident.event == "paused" else "the schedule"


def open_troubles_key(backend: Backend, schedule: Schedule) -> str:
    """What a file without `alerts` has printed must not count as told for another file, which has them."""
    return backend.key("troubles", "sent" if schedule.alerts else "printed")


def decode_open_troubles(value: str | None) -> OpenTroubles:
    return read_as(OpenTroubles, decode(value).get("open")) or {}


def change_open_troubles(
    backend: Backend, schedule: Schedule, changes: Mapping[str, float | None]
) -> OpenTroubles:
    """Gives each its new time or, for None, takes it off the list. Returns the list as it was before."""
    before: OpenTroubles = {}

    def change(old: str | None) -> str | None:
        before.clear()
        before.update(decode_open_troubles(old))
        merged = {**before, **changes}
        after = {incident: math.ceil(min(at, NEVER)) for incident, at in merged.items() if at is not None}
        return encode(decode(old) | {"open": after}) if after != before else None

    if changes:
        backend.update(Update(open_troubles_key(backend, schedule), change, LONGEST_AGE))
    return before
