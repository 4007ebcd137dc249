"""What this server has seen of the backend. It is in the state folder, where the backend cannot undo it."""

import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from cronlock.backend.keys import decode, encode, is_number
from cronlock.records.state_files import read_state_file, remove_state_file, seen_file, write_state_file
from cronlock.schedule.settings import Schedule

_STILL_DOWN = -1


class SeenHere:
    """The latest revision of each job's slot record, and when the backend last came back from an outage.

    It only ever makes a server more careful, so losing the file is safe.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._path = seen_file(schedule)
        self._revisions, self._back_at = self._read()
        self._unsaved: dict[str, int | None] = {}
        self._outage_is_saved = True
        self._turn = threading.Lock()

    @property
    def jobs(self) -> list[str]:
        return list(self._revisions)

    def revision_of(self, job: str) -> int:
        return self._revisions.get(job, 0)

    def saw(self, revisions: Mapping[str, int]) -> None:
        with self._turn:
            for job, revision in revisions.items():
                if revision > self.revision_of(job):
                    self._revisions[job] = self._unsaved[job] = revision

    def forget(self, jobs: Iterable[str]) -> None:
        with self._turn:
            for job in jobs:
                self._revisions.pop(job, None)
                self._unsaved[job] = None

    def saw_backend(self, *, is_up: bool) -> None:
        if is_up == (self._back_at == _STILL_DOWN):
            self._back_at, self._outage_is_saved = time.time() if is_up else _STILL_DOWN, False

    def saw_outage_within(self, seconds: float) -> bool:
        return self._back_at == _STILL_DOWN or abs(time.time() - self._back_at) < seconds

    def save(self) -> None:
        with self._turn, suppress(OSError):
            if self._unsaved or not self._outage_is_saved:
                # Other runners on this server write the file too.
                revisions, back_at = self._read()
                for job, revision in self._unsaved.items():
                    revisions[job] = max(revision, revisions.get(job, 0)) if revision else 0
                revisions = {job: revision for job, revision in revisions.items() if revision}
                back_at = back_at if self._outage_is_saved else self._back_at
                if revisions or back_at == _STILL_DOWN:
                    write_state_file(self._path, encode({"revisions": revisions, "back_at": back_at}))
                else:
                    remove_state_file(self._path)
                self._unsaved, self._outage_is_saved = {}, True

    def _read(self) -> tuple[dict[str, int], float]:
        fields = decode(read_state_file(self._path))
        found: Any = fields.get("revisions")
        revisions = {job: n for job, n in found.items() if type(n) is int} if type(found) is dict else {}
        return revisions, fields["back_at"] if is_number(fields.get("back_at")) else 0
