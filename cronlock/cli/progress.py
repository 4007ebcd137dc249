"""What `run`, `work` and `exec` print as slots are decided, and the exit status that follows."""

import json
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from cronlock.cli.terminal import as_complaint
from cronlock.errors import FAILED
from cronlock.processes.streams import STDERR, STDOUT, own_stream, wait_until_all_is_written
from cronlock.records.run import Outcome, Run
from cronlock.text import command_line, count, iso, printable
from cronlock.tick.listener import Listener

if TYPE_CHECKING:
    from cronlock.processes.log_format import RunLog

# The outcomes that are printed under cron too, each with the exit status that it causes.
_STATUS_OF_TROUBLE: dict[str, int] = {
    Outcome.FAILED: FAILED,
    Outcome.TIMED_OUT: FAILED,
    Outcome.DIED: FAILED,
    Outcome.BACKEND_ERROR: 0,  # The warning that comes with it says whose fault it is.
    Outcome.SKIPPED_LATE: 0,  # A late slot may be a lost one.
}
# A job's missed slots that are reported within this many seconds count as one series.
_SERIES_OF_MISSES_LASTS = 5


class Progress(Listener):
    """Prints what a tick reports, and keeps the exit status. Any thread may call it.

    Only `close` ever waits for whoever reads stdout or stderr. Until then, a line that finds no room is
    dropped and counted.
    """

    def __init__(
        self,
        *,
        verbose: bool,
        as_json: bool = False,
        stamped: bool = False,
        log_format: str | None = None,
        tells_of_skips: bool = False,
    ) -> None:
        """`stamped` puts the time before each line. `tells_of_skips` prints skips even without `verbose`."""
        self.status = 0
        self.finished_runs = 0
        self._verbose = verbose
        self._as_json = as_json
        self._stamped = stamped
        self._log_format = log_format
        self._tells_of_skips = tells_of_skips
        # By run id, while the run lasts.
        self._logs: dict[str, RunLog] = {}
        # By job: when its latest series of misses began, and how many it has had.
        self._misses: dict[str, tuple[float, int]] = {}
        self._last_general_warning: str | None = None
        self._dropped_lines = {STDOUT: 0, STDERR: 0}
        self._lock = threading.RLock()
        # Through click, so that it is closed when the command ends with an error too.
        if context := click.get_current_context(silent=True):
            context.call_on_close(self.close)

    def output_reader(self, run: Run) -> Callable[[str, bytes], None] | None:
        """With a log format, this prints the run's start and returns a reader for `open_output`."""
        log = self._new_log(run)
        if not log:
            return None
        self._logs[run.run_id] = log
        self._print(STDOUT, log.started())
        return log.print_output

    def finished(self, run: Run) -> None:
        with self._lock:
            self.finished_runs += 1
            log = self._logs.pop(run.run_id, None)
            if not log and run.outcome == Outcome.FAILED:
                # A job can fail before it starts, as when its folder is missing.
                log = self._new_log(run)
            if log:
                self._print(STDOUT, log.ended(run))
            elif self._as_json:
                self._print(STDOUT, json.dumps(run.public()))
            self._tell_in_words(run, is_logged=log is not None)

    def warn(self, job: str | None, message: str, status: int = 0) -> None:
        with self._lock:
            self.status = max(self.status, status)
            if job:
                self.complain(f"{self._stamp()}{job}: {message}")
                return
            # One cause that stops many jobs of a tick is spelt out once. In a log it must come again.
            if self._stamped or message != self._last_general_warning:
                self.complain(f"{self._stamp()}{message}")
            self._last_general_warning = message

    def say(self, line: str) -> None:
        """Prints a line that only `verbose` asks for."""
        if self._verbose:
            stdout_is_json = self._as_json or self._log_format == "json"
            self._print(STDERR if stdout_is_json else STDOUT, self._stamp() + printable(line))

    def complain(self, message: str) -> None:
        """Prints on stderr, with or without `verbose`."""
        self._print(STDERR, as_complaint(message))

    def close(self) -> None:
        """Waits until the reader has taken every line and all the jobs' output. SIGTERM ends the wait."""
        wait_until_all_is_written()
        if dropped := sum(self._dropped_lines.values()):
            self._dropped_lines = {STDOUT: 0, STDERR: 0}
            self._report_dropped(dropped)
            wait_until_all_is_written()

    def _new_log(self, run: Run) -> "RunLog | None":
        if not self._log_format:
            return None
        from cronlock.processes.log_format import RunLog

        return RunLog(run, self._log_format, lambda text: self.warn(run.job, text))

    def _tell_in_words(self, run: Run, is_logged: bool) -> None:
        words = _result_in_words(run)
        if run.outcome == Outcome.MISSED:
            self._tell_of_missed(run.job, words)
        elif run.outcome in _STATUS_OF_TROUBLE and not is_logged:
            self.warn(run.job, words, _STATUS_OF_TROUBLE[run.outcome])
        elif run.is_skip and self._tells_of_skips and not self._verbose:
            self.warn(run.job, words)
        elif not is_logged:
            self.say(f"{run.job}: {words}")

    def _tell_of_missed(self, job: str, words: str) -> None:
        """Spells out only the first miss of a series. After an outage there can be a hundred in a row."""
        now = time.monotonic()
        began_at, earlier_misses = self._misses.get(job, (0.0, 0))
        if now >= began_at + _SERIES_OF_MISSES_LASTS:
            began_at = now
            earlier_misses = 0
        self._misses[job] = (began_at, earlier_misses + 1)
        if earlier_misses == 0:
            self.warn(job, words)
        elif earlier_misses == 1:
            self.warn(job, f"later slots were missed too. See `{command_line('history', job, '--failed')}`")

    def _print(self, descriptor: int, line: str) -> None:
        data = f"{line}\n".encode(sys.stdout.encoding, "backslashreplace")
        with self._lock:
            was_written = own_stream(descriptor).write_line(data)
            if not was_written:
                self._dropped_lines[descriptor] += 1
            elif dropped := self._dropped_lines[descriptor]:
                self._dropped_lines[descriptor] = 0
                self._report_dropped(dropped)

    def _report_dropped(self, lines: int) -> None:
        self.complain(f"{self._stamp()}left out {count(lines, 'line')} while nothing was reading its output")

    def _stamp(self) -> str:
        return f"{iso(time.time())} " if self._stamped else ""


def jobs_stdout(as_json: bool) -> int:
    """The descriptor for the stdout of foreground jobs. With --json, stdout must hold nothing but JSON."""
    stream = sys.stderr if as_json else sys.stdout
    return stream.fileno()


def _result_in_words(run: Run) -> str:
    if run.outcome in (Outcome.MISSED, Outcome.WAITING):
        subject = f"the request {run.request}" if run.request else f"the slot of {iso(run.slot)}"
        verb = "was missed" if run.outcome == Outcome.MISSED else "is waiting"
        return f"{subject} {verb}: {run.reason}"
    words = "not run: it needs the backend" if run.outcome == Outcome.BACKEND_ERROR else run.in_words()
    occasion = _occasion(run)
    return words if occasion is None else f"{words} ({occasion})"


def _occasion(run: Run) -> str | None:
    """What caused the run. None if its slot simply came due."""
    if run.trigger == "catch_up":
        return f"catching up {iso(run.slot)}"
    if run.trigger == "rerun":
        return f"running {iso(run.slot)} again"
    if not (run.request or run.params):
        return None
    # Imported here, because an ordinary tick has no use for the reports.
    from cronlock.reports.words import how_it_was_asked_for

    how = how_it_was_asked_for(run)
    return f"{how}, for {iso(run.slot)}" if run.trigger == "retry" else how
