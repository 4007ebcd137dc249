"""The two files that the checker reads: the jobs' marks, and the injector's log."""

import json
import time
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.soak.evidence import lane_of

_WHO = "$CRONLOCK_JOB $CRONLOCK_SLOT $CRONLOCK_SERVER $PPID $$"
START_MARK, END_MARK, STOP_MARK = (f'echo "{sign} {_WHO}" >> marks' for sign in "+-x")


class Start(NamedTuple):
    job: str
    server: str
    parent: int

    @property
    def lane(self):
        return lane_of(self.job)


class Record:
    def __init__(self, folder, lease, **header):
        self.lease = lease
        self._marks, self._log = folder / "marks", folder / "log"
        self._marks.touch()
        self._read_up_to = 0
        self._write(lease=lease, **header)

    @contextmanager
    def span(self, **facts):
        """Log the facts, with when the block began and ended."""
        began, first_byte = time.monotonic(), self._marks.stat().st_size
        yield
        self._write(**facts, span=[began, time.monotonic(), first_byte, self._marks.stat().st_size])

    def new_starts(self):
        with self._marks.open("rb") as marks:
            marks.seek(self._read_up_to)
            lines = [line for line in marks if line.endswith(b"\n")]
        self._read_up_to += sum(map(len, lines))
        starts = (line.decode().split() for line in lines if line.startswith(b"+"))
        return [Start(job, server, int(parent)) for _, job, _, server, parent, _ in starts]

    def finished_slots(self, jobs):
        with self._marks.open() as marks:
            ends = (line.split() for line in marks if line.startswith("-") and line.endswith("\n"))
            return {(job, slot) for _, job, slot, *_ in ends if job in jobs}

    def _write(self, **facts):
        with self._log.open("a") as log:
            log.write(json.dumps(facts) + "\n")
