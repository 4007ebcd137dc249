"""What this server has seen of the backend. It is in the state folder, where the backend cannot undo it."""

import fcntl
import math
import os
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import NEVER, Revision, as_stored, read_as
from cronlock.machine import private_folder
from cronlock.records.state_files import read_state_file, remove_state_file, seen_file, write_state_file
from cronlock.schedule.settings import Schedule
from cronlock.slots.timetable import is_watched

# These stand where a job's id does: for the errors that name no job, and for what concerns the whole file.
NO_JOB, THE_FILE = "", "\0"
_STILL_DOWN = -1


@dataclass(eq=False, repr=False)
class _Seen:
    # The latest revision of each watched job's slot record.
    revisions: dict[str, Revision] = field(default_factory=dict)
    # When the backend last came back from an outage, and whether an alert about that is open or unsent.
    back_at: float = 0
    is_telling_of_backend: bool = False
    # When each watched job is next worth a look, and the schedule for which that was worked out.
    looks: dict[str, float] = field(default_factory=dict)
    digest: str = ""


class SeenHere:
    """It makes a server more careful and a tick faster, so losing the file is safe."""

    def __init__(self, schedule: Schedule) -> None:
        self._path = seen_file(schedule)
        self._seen = self._read()
        self._unsaved: set[str] = set()
        self._unsaved_facts: dict[str, object] = {}
        self._saved_at = 0.0
        self._turn = threading.RLock()

    @property
    def jobs(self) -> list[str]:
        return list(self._seen.revisions)

    @property
    def watched(self) -> list[str]:
        return [job for job in self._seen.looks if job not in (NO_JOB, THE_FILE)]

    @property
    def is_telling_of_backend(self) -> bool:
        return self._seen.is_telling_of_backend

    def follow(self, schedule: Schedule) -> None:
        """Under a new schedule, everything is worth a look."""
        seen, jobs = self._seen, schedule.jobs
        has_use = schedule.alerts or schedule.takes_requests or seen.looks or seen.revisions
        if (has_use or any(job.can_be_owed for job in jobs)) and seen.digest != schedule.digest:
            watched = (
                [*schedule.ids, NO_JOB]
                if schedule.alerts
                else [job.id for job in jobs if is_watched(job, schedule)]
            )
            with self._turn:
                seen.looks = dict.fromkeys([*watched, THE_FILE], 0)
                self._set(digest=schedule.digest, looks=seen.looks)

    def looks_due(self, now: float) -> list[str]:
        with self._turn:
            return [job for job, at in self._seen.looks.items() if at <= now]

    def next_look(self, only: Collection[str] | None = None) -> float:
        seen = self._seen
        times = (
            at for job, at in seen.looks.items() if only is None or job in only or job in (NO_JOB, THE_FILE)
        )
        soonest = 0 if seen.is_telling_of_backend else min(times, default=NEVER)
        return math.inf if soonest >= NEVER else soonest

    def look_at(self, job: str, at: float) -> None:
        with self._turn:
            if self._seen.looks.get(job, at := min(at, NEVER)) != at:
                self._seen.looks[job] = at
                self._unsaved.add(job)

    def revision_of(self, job: str) -> int:
        return self._seen.revisions.get(job, 0)

    def saw(self, revisions: Mapping[str, Revision]) -> None:
        with self._turn:
            for job, revision in revisions.items():
                if job in self._seen.looks and revision > self.revision_of(job):
                    self._seen.revisions[job] = revision
                    self._unsaved.add(job)

    def forget(self, jobs: Iterable[str]) -> None:
        with self._turn:
            self._unsaved.update(job for job in list(jobs) if self._seen.revisions.pop(job, None))

    def saw_backend(self, *, is_up: bool) -> None:
        if is_up == (self._seen.back_at == _STILL_DOWN):
            self._set(back_at=time.time() if is_up else _STILL_DOWN)

    def saw_outage_within(self, seconds: float) -> bool:
        return self._seen.back_at == _STILL_DOWN or abs(time.time() - self._seen.back_at) < seconds

    def note_telling_of_backend(self, is_telling: bool) -> None:
        self._set(is_telling_of_backend=is_telling)
        self.save()

    def save_if_cheap(self) -> None:
        """The file is written whole, so a big one is written less often."""
        if time.monotonic() - self._saved_at > len(self._seen.looks) / 500:
            self.save()

    def save(self) -> None:
        with self._turn, suppress(OSError), ExitStack() as stack:
            if not self._unsaved and not self._unsaved_facts:
                return
            # Other runners on this server write the file too.
            stack.callback(os.close, folder := os.open(private_folder("seen"), os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
            own, stored = self._seen, self._read()
            vars(stored).update(self._unsaved_facts)
            for job in self._unsaved:
                revision = max(own.revisions.get(job, 0), stored.revisions.pop(job, 0))
                stored.revisions |= {job: Revision(revision)} if job in own.revisions else {}
                # Otherwise a deploy has come in between, and its schedule has other times.
                stored.looks |= (
                    {job: own.looks[job]} if job in own.looks and own.digest == stored.digest else {}
                )
            if (
                stored.revisions
                or stored.back_at == _STILL_DOWN
                or stored.looks not in ({}, {THE_FILE: NEVER})
            ):
                write_state_file(self._path, encode(as_stored(stored)))
            else:
                remove_state_file(self._path)
            self._unsaved, self._unsaved_facts, self._saved_at = set(), {}, time.monotonic()

    def _set(self, **facts: object) -> None:
        with self._turn:
            vars(self._seen).update(facts)
            self._unsaved_facts |= facts

    def _read(self) -> _Seen:
        return read_as(_Seen, decode(read_state_file(self._path))) or _Seen()
