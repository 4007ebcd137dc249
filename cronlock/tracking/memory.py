"""What this server remembers of the backend. It is in the state folder, where the backend cannot undo it."""

import fcntl
import math
import os
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import NEVER, Revision, as_stored, read_as, stored_as
from cronlock.machine import private_folder
from cronlock.records.state_files import (
    read_state_file,
    remove_abandoned_seen_files,
    remove_state_file,
    seen_file,
    write_state_file,
)
from cronlock.schedule.settings import Schedule
from cronlock.slots.timetable import is_watched

# These stand where a job's id does: for the errors that name no job, and for what concerns the whole file.
NO_JOB = ""
THE_FILE = "\0"
_STILL_DOWN = -1
_JOBS_SAVED_PER_SECOND = 500


@stored_as(checks="looks")
@dataclass(eq=False, repr=False)
class _Facts:
    # The latest revision of each watched job's slot record.
    revisions: dict[str, Revision] = field(default_factory=dict)
    # When this server first saw each of them.
    seen_at: dict[str, float] = field(default_factory=dict)
    # The identity that the store had when this server first asked for it.
    first_identity: str | None = None
    # When the backend last came back from an outage, and whether an alert about that is open or unsent.
    back_at: float = 0
    is_telling_of_backend: bool = False
    # When each watched job must next be checked, and the schedule for which that was worked out.
    checks: dict[str, float] = field(default_factory=dict)
    digest: str = ""
    # Since when this server's file has had each watched job, and had it enabled.
    enabled_since: dict[str, int] | None = None

    @property
    def is_worth_a_file(self) -> bool:
        has_checks = self.checks not in ({}, {THE_FILE: NEVER})
        return bool(self.revisions) or self.back_at == _STILL_DOWN or has_checks


class ServerMemory:
    """It makes a server more careful and a tick faster, so losing the file is safe. Jobs go by their ids."""

    def __init__(self, schedule: Schedule) -> None:
        self._path = seen_file(schedule)
        text = read_state_file(self._path)
        self._facts = _decoded(text)
        # The file, as it was read at the start.
        self.sources = {self._path: None if text is None else text.encode()}
        # What has changed since the last save. Only that is written, since other runners write too.
        self._unsaved_jobs: set[str] = set()
        self._unsaved_fields: dict[str, object] = {}
        self._saved_at = 0.0
        self._lock = threading.RLock()

    # When to check each job

    @property
    def watched_jobs(self) -> list[str]:
        return [job_id for job_id in self._facts.checks if job_id not in (NO_JOB, THE_FILE)]

    def follow(self, schedule: Schedule, tick: int) -> None:
        """Under a new schedule, every watched job must be checked."""
        facts = self._facts
        if facts.digest == schedule.digest and facts.enabled_since is not None:
            return
        if schedule.alerts:
            watched = [*schedule.ids, NO_JOB]
        else:
            watched = [job.id for job in schedule.jobs if is_watched(job, schedule)]
        if watched or schedule.takes_requests or facts.checks or facts.revisions:
            self._set(digest=schedule.digest, checks=dict.fromkeys([*watched, THE_FILE], 0))
            self._note_enabled_jobs(schedule, tick)
            remove_abandoned_seen_files()

    def _note_enabled_jobs(self, schedule: Schedule, tick: int) -> None:
        before = self.enabled_since
        enabled = [job.id for job in schedule.jobs if job.enabled and job.id in self._facts.checks]
        self._set(enabled_since={job_id: before.get(job_id, tick) for job_id in enabled})

    @property
    def enabled_since(self) -> Mapping[str, int]:
        return self._facts.enabled_since or {}

    def checks_due(self, now: float) -> list[str]:
        with self._lock:
            return [job_id for job_id, at in self._facts.checks.items() if at <= now]

    def next_check(self, only: Collection[str] | None = None) -> float:
        """Of any job, or of only these."""
        if self._facts.is_telling_of_backend:
            return 0
        checks = self._facts.checks
        job_ids = checks if only is None else [*only, NO_JOB, THE_FILE]
        soonest = min((checks.get(job_id, NEVER) for job_id in job_ids), default=NEVER)
        return math.inf if soonest >= NEVER else soonest

    def check_at(self, job_id: str, at: float) -> None:
        """It has no effect for a job that is not watched."""
        at = min(at, NEVER)
        with self._lock:
            checks = self._facts.checks
            if job_id in checks and checks[job_id] != at:
                checks[job_id] = at
                self._unsaved_jobs.add(job_id)

    # The revisions by which it notices a rollback

    @property
    def seen_jobs(self) -> list[str]:
        return list(self._facts.revisions)

    def revision_of(self, job_id: str) -> int:
        return self._facts.revisions.get(job_id, 0)

    def seen_at(self, job_id: str) -> float:
        """A copy of the backend that lacks that revision is older than this."""
        return self._facts.seen_at.get(job_id, NEVER)

    def saw(self, revisions: Mapping[str, Revision]) -> None:
        now = math.ceil(time.time())
        with self._lock:
            for job_id, revision in revisions.items():
                if job_id in self._facts.checks and revision > self.revision_of(job_id):
                    self._facts.revisions[job_id] = revision
                    self._facts.seen_at[job_id] = now
                    self._unsaved_jobs.add(job_id)

    def saw_identity(self, identity: str) -> None:
        if self._facts.first_identity is None:
            self._set(first_identity=identity)

    def knew_store_before(self, identity: str | None) -> bool:
        """Otherwise all its revisions may come from a restored copy, and say nothing about that."""
        return self._facts.first_identity not in (None, identity)

    def forget(self, job_ids: Iterable[str]) -> None:
        with self._lock:
            for job_id in job_ids:
                if job_id in self._facts.revisions:
                    del self._facts.revisions[job_id]
                    self._facts.seen_at.pop(job_id, None)
                    self._unsaved_jobs.add(job_id)

    # Outages

    def saw_backend(self, *, is_up: bool) -> None:
        was_down = self._facts.back_at == _STILL_DOWN
        if is_up and was_down:
            self._set(back_at=time.time())
        elif not is_up and not was_down:
            self._set(back_at=_STILL_DOWN)

    def saw_outage_within(self, seconds: float) -> bool:
        back_at = self._facts.back_at
        return back_at == _STILL_DOWN or abs(time.time() - back_at) < seconds

    @property
    def is_telling_of_backend(self) -> bool:
        return self._facts.is_telling_of_backend

    def note_telling_of_backend(self, is_telling: bool) -> None:
        self._set(is_telling_of_backend=is_telling)
        self.save()

    # The file

    def save_if_cheap(self) -> None:
        """The file is written whole, so a big one is written less often."""
        if time.monotonic() - self._saved_at > len(self._facts.checks) / _JOBS_SAVED_PER_SECOND:
            self.save()

    def save(self) -> None:
        with self._lock, suppress(OSError):
            if not self._unsaved_jobs and not self._unsaved_fields:
                return
            with _other_runners_locked_out():
                facts = self._merged_into(_decoded(read_state_file(self._path)))
                if facts.is_worth_a_file:
                    write_state_file(self._path, encode(as_stored(facts)))
                else:
                    remove_state_file(self._path)
            self._unsaved_jobs = set()
            self._unsaved_fields = {}
            self._saved_at = time.monotonic()

    def _merged_into(self, stored: _Facts) -> _Facts:
        own = self._facts
        vars(stored).update(self._unsaved_fields)
        for job_id in self._unsaved_jobs:
            if job_id not in own.revisions:
                stored.revisions.pop(job_id, None)
                stored.seen_at.pop(job_id, None)
            elif own.revisions[job_id] > stored.revisions.get(job_id, 0):
                stored.revisions[job_id] = own.revisions[job_id]
                stored.seen_at[job_id] = own.seen_at.get(job_id, NEVER)
            if job_id in own.checks and own.digest == stored.digest:
                stored.checks[job_id] = own.checks[job_id]
            elif job_id in own.checks and job_id in stored.checks:
                # A deploy has come in between, and its schedule has other times. Too soon does no harm.
                stored.checks[job_id] = min(stored.checks[job_id], own.checks[job_id])
        return stored

    def _set(self, **fields: object) -> None:
        with self._lock:
            vars(self._facts).update(fields)
            self._unsaved_fields |= fields


def _decoded(text: str | None) -> _Facts:
    return read_as(_Facts, decode(text)) or _Facts()


@contextmanager
def _other_runners_locked_out() -> Iterator[None]:
    folder = os.open(private_folder("seen"), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
