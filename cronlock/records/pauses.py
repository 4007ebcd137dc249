"""Pauses. Those of jobs are one value and those of servers another, so a tick learns of all in one read."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import Fields, as_stored, read_all, read_as
from cronlock.errors import BackendError, Invalid
from cronlock.schedule.job import Job
from cronlock.text import iso

# No slot begins on older knowledge of the pauses than this, which is what `pause --wait` relies on.
PAUSES_GOOD_FOR = 2.0
_TTL = 3660 * 86400
_MOST_BYTES = 120_000
_MOST_ENDED = 200

# A job and a server, of which at most one is given.
Target = tuple[str | None, str | None]


class Pause(NamedTuple):
    """Of one job, of one server, or with neither of the whole fleet."""

    # As stored, the job's id.
    job: str | None = None
    by: str = "somebody"
    reason: str | None = None
    since: float = 0
    until: float | None = None
    server: str | None = None

    @property
    def target(self) -> Target:
        return self.job, self.server

    def covers(self, instant: float) -> bool:
        return self.since <= instant and not (self.until and self.until <= instant)

    def in_words(self) -> str:
        until = f" until {iso(self.until)}" if self.until else ""
        reason = f" ({self.reason})" if self.reason else ""
        subject = "" if self.job else f"the server {self.server} is " if self.server else "the fleet is "
        return f"{subject}paused by {self.by}{until}{reason}"

    def public(self) -> dict[str, object]:
        return self._asdict() | {"since": iso(self.since), "until": self.until and iso(self.until)}


Pauses = dict[Target, Pause]


def pause_keys(backend: Backend) -> list[str]:
    # Apart, because the first release takes any pause without a job for a pause of the whole fleet.
    return [backend.key("pauses"), backend.key("servers", "pauses")]


def decode_pauses(values: Sequence[str | None]) -> Pauses:
    return {pause.target: pause for pause in _pauses_in(values) if not _is_over(pause)}


def read_pauses(backend: Backend) -> Pauses:
    return decode_pauses(backend.read(*pause_keys(backend)))


def read_pauses_past_and_present(backend: Backend) -> list[Pause]:
    """Of jobs and of the fleet."""
    return _pauses_in(backend.read(backend.key("pauses", "ended"), backend.key("pauses")))


def change_pauses(backend: Backend, add: Sequence[Pause] = (), end: Sequence[Pause] = ()) -> None:
    """All must be of servers, or none."""
    targets, ended = {pause.target for pause in [*add, *end]}, list[Pause]()

    def stays(entry: dict[str, Any]) -> bool:
        pause = _pause_in(entry)
        return not pause or not (pause.target in targets or _is_over(pause))

    def change(old: str | None) -> str:
        fields = decode(old)
        ended.extend(pause for pause in _pauses_in([old]) if not stays(pause._asdict()))
        entries = [
            *filter(stays, read_all(Fields, fields.get("pauses"))),
            *(pause._asdict() for pause in add),
        ]
        if len(new := encode(fields | {"pauses": entries})) > _MOST_BYTES and add:
            raise Invalid("too many jobs are paused one by one. Pause the whole fleet, or resume some")
        return new

    backend.update(Update(pause_keys(backend)[any(server for _, server in targets)], change, _TTL))
    # The change has been made. Without this, the worst that happens is that a paused slot is called missed.
    with suppress(BackendError):
        _note_ends(
            backend, [pause for pause in dict.fromkeys(ended) if not pause.server and pause not in add]
        )


def _note_ends(backend: Backend, pauses: list[Pause]) -> None:
    """No tick may have seen them, and their slots must still not count as missed."""
    now = time.time()
    ends = [
        {"job": None}
        | as_stored(
            each._replace(until=min(each.until or now, now), reason=each.reason and each.reason[:100])
        )
        for each in pauses
    ]

    def change(old: str | None) -> str:
        fields = decode(old)
        return encode(fields | {"pauses": [*read_all(Fields, fields.get("pauses")), *ends][-_MOST_ENDED:]})

    if ends:
        backend.update(Update(backend.key("pauses", "ended"), change, _TTL))


def pause_of(pauses: Pauses, job: Job | str, server: str | None = None) -> Pause | None:
    """An id stands for a job that this schedule lacks."""
    targets = [*((each, None) for each in _ids_that_pause(job)), *([(None, server)] if server else [])]
    return next(filter(None, map(pauses.get, targets)), None)


def covering(pauses: Sequence[Pause], job: Job) -> list[Pause]:
    ids = _ids_that_pause(job)
    return [pause for pause in pauses if pause.job in ids and not pause.server]


def _ids_that_pause(job: Job | str) -> list[str | None]:
    """None is the whole fleet's."""
    if isinstance(job, str):
        return [job, None]
    return [job.id, *([job.group_id] if job.group_id else []), *([] if job.even_when_paused else [None])]


def _pauses_in(values: Sequence[str | None]) -> list[Pause]:
    entries = (entry for value in values for entry in read_all(Fields, decode(value).get("pauses")))
    return list(filter(None, map(_pause_in, entries)))


def _pause_in(entry: dict[str, Any]) -> Pause | None:
    pause = read_as(Pause, entry) or Pause()
    # One that does not say whom it holds back must not pass for a pause of everything.
    return pause if pause.target == (entry.get("job", False), entry.get("server")) else None


def _is_over(pause: Pause) -> bool:
    return bool(pause.until and pause.until <= time.time())
