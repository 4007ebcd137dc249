"""What `run`, `work` and `exec` print as slots are decided, and the exit status that follows."""

import json
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from cronlock.errors import FAILED
from cronlock.records.run import Outcome, Run
from cronlock.running.streams import STDERR, STDOUT, own_stream, wait_until_all_is_written
from cronlock.text import command_line, count, iso, printable
from cronlock.tick.listener import Listener

if TYPE_CHECKING:
    from cronlock.running.log_format import RunLog

# These are printed under cron too. A late slot may be a lost one, so it is among them.
_STATUS_OF_TROUBLE: dict[str, int] = {
    Outcome.FAILED: FAILED,
    Outcome.TIMED_OUT: FAILED,
    Outcome.DIED: FAILED,
    Outcome.BACKEND_ERROR: 0,  # The warning that comes with it says whose fault it is.
    Outcome.SKIPPED_LATE: 0,
}


class Progress(Listener):
    """Only `close` ever waits for whoever reads stdout or stderr."""

    def __init__(
        self,
        *,
        verbose: bool,
        as_json: bool = False,
        stamped: bool = False,
        log_format: str | None = None,
        tells_of_skips: bool = False,
    ) -> None:
        self._tells_of_skips = tells_of_skips
        self.status = 0
        self.finished_runs = 0
        self._verbose = verbose
        self._as_json = as_json
        self._stamped = stamped
        self._log_format = log_format
        self._logs: dict[str, RunLog] = {}
        self._missed: dict[str, tuple[float, int]] = {}
        self._last_said: str | None = None
        self._dropped_lines = {STDOUT: 0, STDERR: 0}
        self._turn = threading.RLock()
        # Also when the command ends with an error.
        if context := click.get_current_context(silent=True):
            context.call_on_close(self.close)

    def output_reader(self, run: Run) -> Callable[[str, bytes], None] | None:
        """With a log format, this prints the run's start and gives a reader for `open_output`."""
        if not (log := self._new_log(run)):
            return None
        self._logs[run.run_id] = log
        self._print(STDOUT, log.started())
        return log.print_output

    def _new_log(self, run: Run) -> "RunLog | None":
        if not self._log_format:
            return None
        from cronlock.running.log_format import RunLog

        return RunLog(run, self._log_format, lambda text: self.warn(run.job, text))

    def finished(self, run: Run) -> None:
        with self._turn:
            self.finished_runs += 1
            log = self._logs.pop(run.run_id, None)
            # A job can fail before it starts, as when its folder is missing.
            if log := log or (self._new_log(run) if run.outcome == Outcome.FAILED else None):
                self._print(STDOUT, log.ended(run))
            elif self._as_json:
                self._print(STDOUT, json.dumps(run.public()))
            words = run.in_words()
            if run.outcome == Outcome.BACKEND_ERROR:
                words = "not run: it needs the backend"
            if run.trigger == "catch_up":
                words += f" (catching up {iso(run.slot)})"
            elif run.trigger == "rerun":
                words += f" (running {iso(run.slot)} again)"
            elif run.request or run.params:
                words += f" ({_how_it_was_asked_for(run)})"
            if run.outcome in (Outcome.MISSED, Outcome.WAITING):
                verb = "was missed" if run.outcome == Outcome.MISSED else "is waiting"
                what = f"the request {run.request}" if run.request else f"the slot of {iso(run.slot)}"
                words = f"{what} {verb}: {run.reason}"
            if run.outcome == Outcome.MISSED:
                self._tell_of_missed(run.job, words)
            elif run.outcome in _STATUS_OF_TROUBLE and not log:
                self.warn(run.job, words, _STATUS_OF_TROUBLE[run.outcome])
            elif run.is_skip and self._tells_of_skips and not self._verbose:
                self.warn(run.job, words)
            elif not log:
                self.say(f"{run.job}: {words}")

    def _tell_of_missed(self, job: str, words: str) -> None:
        """After an outage there can be a hundred of them in a row."""
        since, told = self._missed.get(job, (0.0, 0))
        since, told = (since, told) if time.monotonic() < since + 5 else (time.monotonic(), 0)
        self._missed[job] = since, told + 1
        if told < 2:
            self.warn(
                job,
                f"later slots were missed too. See `{command_line('history', job, '--failed')}`"
                if told
                else words,
            )

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        with self._turn:
            self.status = max(self.status, status)
            # One cause that stops many jobs of a tick is spelt out once. In a log it must come again.
            if job or self._stamped or message != self._last_said:
                self.complain(f"{self._stamp()}{f'{job}: ' if job else ''}{message}")
            self._last_said = self._last_said if job else message

    def say(self, line: str) -> None:
        if self._verbose:
            stdout_is_json = self._as_json or self._log_format == "json"
            self._print(STDERR if stdout_is_json else STDOUT, self._stamp() + printable(line))

    def complain(self, message: str) -> None:
        self._print(STDERR, "cronlock: " + "\n".join(map(printable, message.split("\n"))))

    def close(self) -> None:
        """Wait until the reader has taken every line and all the jobs' output. SIGTERM ends the wait."""
        wait_until_all_is_written()
        if dropped := sum(self._dropped_lines.values()):
            self._dropped_lines = {STDOUT: 0, STDERR: 0}
            self._report_dropped(dropped)
            wait_until_all_is_written()

    def _print(self, descriptor: int, line: str) -> None:
        data = f"{line}\n".encode(sys.stdout.encoding, "backslashreplace")
        with self._turn:
            if not own_stream(descriptor).write_line(data):
                self._dropped_lines[descriptor] += 1
            elif dropped := self._dropped_lines[descriptor]:
                self._dropped_lines[descriptor] = 0
                self._report_dropped(dropped)

    def _report_dropped(self, lines: int) -> None:
        self.complain(f"{self._stamp()}left out {count(lines, 'line')} while nothing was reading its output")

    def _stamp(self) -> str:
        return f"{iso(time.time())} " if self._stamped else ""


def _how_it_was_asked_for(run: Run) -> str:
    from cronlock.reports.words import how_it_was_asked_for

    return how_it_was_asked_for(run) + (f", for {iso(run.slot)}" if run.trigger == "retry" else "")
