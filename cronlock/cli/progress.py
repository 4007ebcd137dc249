"""What `run`, `work` and `exec` print as slots are decided, and the exit status that follows."""

import json
import threading
import time
from contextlib import suppress

import click

from cronlock.cli.terminal import complain
from cronlock.errors import FAILED
from cronlock.records.run import Outcome, Run
from cronlock.text import iso, printable
from cronlock.tick.listener import Listener

# These are printed under cron too. A late slot may be a lost one, so it is among them.
_STATUS_OF_TROUBLE: dict[str, int] = {
    Outcome.FAILED: FAILED,
    Outcome.TIMED_OUT: FAILED,
    Outcome.BACKEND_ERROR: 0,  # The warning that comes with it says whose fault it is.
    Outcome.SKIPPED_LATE: 0,
}


class Progress(Listener):
    def __init__(self, *, verbose: bool, as_json: bool = False, stamped: bool = False) -> None:
        self.status = 0
        self.finished_runs = 0
        self._verbose = verbose
        self._as_json = as_json
        self._stamped = stamped
        self._last_said: str | None = None
        self._turn = threading.RLock()

    def finished(self, run: Run) -> None:
        with self._turn:
            self.finished_runs += 1
            if self._as_json:
                with suppress(OSError):  # A reader that has left must not cost the later jobs their run.
                    click.echo(json.dumps(run.public()))
            words = run.in_words()
            if run.outcome == Outcome.BACKEND_ERROR:
                words = "not run: it needs the backend"
            if run.trigger == "catch_up":
                words += f" (catching up {iso(run.slot)})"
            if run.outcome in _STATUS_OF_TROUBLE:
                self.warn(run.job, words, _STATUS_OF_TROUBLE[run.outcome])
            else:
                self.say(f"{run.job}: {words}")

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        with self._turn:
            self.status = max(self.status, status)
            # One cause that stops many jobs of a tick is spelt out once. In a log it must come again.
            if job or self._stamped or message != self._last_said:
                complain(f"{self._stamp()}{f'{job}: ' if job else ''}{message}")
            self._last_said = self._last_said if job else message

    def say(self, line: str) -> None:
        if self._verbose:
            with suppress(OSError):
                click.echo(self._stamp() + printable(line), err=self._as_json)

    def _stamp(self) -> str:
        return f"{iso(time.time())} " if self._stamped else ""
