"""The files that the checkers read. evidence.py describes them."""

import json
import time
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from benchmarks.soak.evidence import lane_of

_WHO = "$CRONLOCK_JOB $CRONLOCK_SLOT $CRONLOCK_SERVER $PPID $$"
START_MARK, END_MARK, STOP_MARK, OVERLAP_MARK = (f'echo "{sign} {_WHO}" >> marks' for sign in "+-x!")
_OF_INTEREST = {"missed", "died", "failed", "skipped_needs", "skipped_running"}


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
        self._history = folder / "history"
        self._marks.touch()
        self._history.touch()
        self._read_up_to = 0
        self._outcomes = {}
        self._write(lease=lease, **header)

    @contextmanager
    def span(self, kind, **facts):
        """Log the facts, with when the block began and ended."""
        began, first_byte = time.monotonic(), self._marks.stat().st_size
        yield
        self._write(
            kind=kind, **facts, span=[began, time.monotonic(), first_byte, self._marks.stat().st_size]
        )

    def note(self, kind, **facts):
        with self.span(kind, **facts):
            pass

    def keep_history(self, runs):
        """History holds only so many lines of a job, so it is read more than once."""
        to_monotonic = time.monotonic() - time.time()
        with self._history.open("a") as history:
            for run in runs:
                run_id, outcome = run["run_id"], run["outcome"]
                before = self._outcomes.get(run_id)
                if outcome != before and (before or outcome in _OF_INTEREST):
                    self._outcomes[run_id] = outcome
                    at = datetime.fromisoformat(run["started_at"]).timestamp() + to_monotonic
                    print(json.dumps([run_id, run["job"], run["slot"], outcome, at]), file=history)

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
