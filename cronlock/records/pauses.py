"""Pauses. Those of jobs are one value and those of servers another, so a tick learns of all in one read."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS, decode, encode
from cronlock.backend.shapes import Fields, as_stored, read_all, read_as
from cronlock.errors import BackendError, Invalid
from cronlock.records.pause_changes import PauseChanges
from cronlock.records.pause_changes import Target as Target
from cronlock.schedule.job import Job
from cronlock.text import iso

# No slot begins on older knowledge of the pauses than this, which is what `pause --wait` relies on.
PAUSES_GOOD_FOR = 2.0
_MOST_BYTES = 120_000
_MOST_ENDED = 200
_LONGEST_ENDED_REASON = 100


class Pause(NamedTuple):
    """A pause of one job, of one server, or with neither of the whole fleet."""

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
        return self.since <= instant and not _has_run_out(self, instant)

    def in_words(self) -> str:
        """Returns a whole clause or, for a job's pause, what follows the job's name."""
        words = f"paused by {self.by}"
        if self.until:
            words += f" until {iso(self.until)}"
        if self.reason:
            words += f" ({self.reason})"
        if self.job:
            return words
        if self.server:
            return f"the server {self.server} is {words}"
        return f"the fleet is {words}"

    def public(self) -> dict[str, object]:
        shown = self._asdict() | {"since": iso(self.since)}
        if self.until:
            shown["until"] = iso(self.until)
        return shown


Pauses = dict[Target, Pause]


class PauseList:
    """One stored value, in order to change it. Entries and fields of later releases stay as they are."""

    def __init__(self, value: str | None) -> None:
        self._fields = decode(value)
        self._entries = [(_pause_in(entry), entry) for entry in _entries_in(self._fields)]
        self.changes = PauseChanges(self._fields)

    @property
    def pauses(self) -> Pauses:
        """Also those that have run out."""
        return {pause.target: pause for pause, _ in self._entries if pause}

    def replace(self, targets: Collection[Target], new: Sequence[Pause]) -> None:
        """Takes out the pauses of these targets, and puts the new ones in."""
        kept = [(pause, entry) for pause, entry in self._entries if not pause or pause.target not in targets]
        self._entries = kept + [(pause, pause._asdict()) for pause in new]

    def date_undated_pauses(self) -> None:
        """Version 0.3 notes no changes, but keeps those that are noted."""
        for target, pause in self.pauses.items():
            if self.changes.times.get(target, -1) < pause.since:
                self.changes.times[target] = max(pause.since, self.changes.time_of(target))

    def take_later_changes(self, other: "PauseList") -> None:
        """Pauses and resumes each target as the other list does, if that has the later word on it."""
        ours = self.changes
        theirs = other.changes
        targets = ours.times | theirs.times
        later = {each: theirs.time_of(each) for each in targets if theirs.time_of(each) > ours.time_of(each)}
        self.replace(later, [pause for target, pause in other.pauses.items() if target in later])
        ours.times |= later
        ours.dropped_through = max(ours.dropped_through, theirs.dropped_through)

    def encoded(self) -> str:
        entries = [entry for _, entry in self._entries]
        return encode(self._fields | {"pauses": entries} | self.changes.stored(self.pauses))


def pause_keys(backend: Backend) -> list[str]:
    """Returns the keys whose values `decode_pauses` takes."""
    return [_key_for_jobs(backend), _key_for_servers(backend)]


def _key_for_jobs(backend: Backend) -> str:
    """The fleet's pause is here too."""
    return backend.key("pauses")


def _key_for_servers(backend: Backend) -> str:
    """One key would do for all pauses, but version 0.3 keeps those of servers here, and resumes them here."""
    return backend.key("servers", "pauses")


def _key_for_ended(backend: Backend) -> str:
    return backend.key("pauses", "ended")


def decode_pauses(values: Sequence[str | None]) -> Pauses:
    """Returns the pauses that have not run out."""
    return {pause.target: pause for pause in _pauses_in(values) if not _has_run_out(pause, time.time())}


def read_pauses(backend: Backend) -> Pauses:
    return decode_pauses(backend.read(*pause_keys(backend)))


def read_pauses_past_and_present(backend: Backend) -> list[Pause]:
    """Returns those of jobs and of the fleet."""
    return _pauses_in(backend.read(_key_for_ended(backend), _key_for_jobs(backend)))


def change_pauses(backend: Backend, add: Sequence[Pause] = (), end: Sequence[Target] = ()) -> None:
    """Adds and ends pauses in one write, so all must be of servers, or none. Any that ran out leave."""
    targets = dict.fromkeys([*(pause.target for pause in add), *end])
    # Of every attempt: one whose reply was lost has removed them, and the next no longer finds them.
    removed: list[Pause] = []

    def change(old: str | None) -> str:
        stored = PauseList(old)
        leaving = {
            target: pause
            for target, pause in stored.pauses.items()
            if target in targets or _has_run_out(pause, time.time())
        }
        removed.extend(leaving.values())
        stored.replace(leaving, add)
        stored.changes.note(targets)
        new = stored.encoded()
        if add and len(new) > _MOST_BYTES:
            raise Invalid("too many jobs are paused one by one. Pause the whole fleet, or resume some")
        return new

    are_of_servers = any(server for _, server in targets)
    key = _key_for_servers(backend) if are_of_servers else _key_for_jobs(backend)
    backend.update(Update(key, change, TEN_YEARS))

    ended = [pause for pause in dict.fromkeys(removed) if not pause.server and pause not in add]
    if ended:
        # The change has been made. If this fails, the worst is that a paused slot is called missed.
        with suppress(BackendError):
            _remember_ended(backend, ended)


def _remember_ended(backend: Backend, pauses: list[Pause]) -> None:
    """Keeps pauses that have ended. No tick may have seen them, and their slots must not count as missed."""
    now = time.time()
    new_entries = [_ended_entry(pause, now) for pause in pauses]

    def change(old: str | None) -> str:
        fields = decode(old)
        entries = _entries_in(fields) + new_entries
        return encode(fields | {"pauses": entries[-_MOST_ENDED:]})

    backend.update(Update(_key_for_ended(backend), change, TEN_YEARS))


def _ended_entry(pause: Pause, now: float) -> Fields:
    ended = pause._replace(until=min(pause.until or now, now))
    if pause.reason:
        ended = ended._replace(reason=pause.reason[:_LONGEST_ENDED_REASON])
    # `as_stored` leaves defaults out, and `_pause_in` wants the fleet's pause to say that it has no job.
    return {"job": None, **as_stored(ended)}


def pause_of(pauses: Pauses, job: Job | str, server: str | None = None) -> Pause | None:
    """Returns the pause that holds the job back there. An id stands for a job that this schedule lacks."""
    targets: list[Target] = [(job_id, None) for job_id in _ids_that_pause(job)]
    if server:
        targets.append((None, server))
    for target in targets:
        if target in pauses:
            return pauses[target]
    return None


def pauses_of_job(pauses: Sequence[Pause], job: Job) -> list[Pause]:
    """Returns those that hold the job back on every server, whenever that is."""
    ids = _ids_that_pause(job)
    return [pause for pause in pauses if pause.job in ids and not pause.server]


def _ids_that_pause(job: Job | str) -> list[str | None]:
    """Returns the ids whose pauses the job obeys, the nearest first. None is the whole fleet's."""
    if isinstance(job, str):
        return [job, None]
    ids: list[str | None] = [job.id]
    if job.group_id:
        ids.append(job.group_id)
    if not job.even_when_paused:
        ids.append(None)
    return ids


def _entries_in(fields: Fields) -> list[Fields]:
    return read_all(Fields, fields.get("pauses"))


def _pauses_in(values: Sequence[str | None]) -> list[Pause]:
    pauses = (_pause_in(entry) for value in values for entry in _entries_in(decode(value)))
    return [pause for pause in pauses if pause]


def _pause_in(entry: Fields) -> Pause | None:
    """Returns None if it does not say whom it holds back: that must not pass for a pause of everything."""
    if "job" not in entry:
        return None
    pause = read_as(Pause, entry) or Pause()
    is_target_readable = pause.target == (entry["job"], entry.get("server"))
    return pause if is_target_readable else None


def _has_run_out(pause: Pause, instant: float) -> bool:
    if not pause.until:
        return False
    return pause.until <= instant
