"""Shows what one run printed: its log, or where that is out of reach, what the backend has."""

import time

import click

from cronlock.backend.client import Backend
from cronlock.cli.terminal import complain, local_time
from cronlock.logs.finder import LogFinder
from cronlock.logs.missing import may_have_log, why_no_log
from cronlock.logs.packed import ENDS_EARLY, Log
from cronlock.machine import server_name
from cronlock.processes.log_format import LineSplitter, harmless
from cronlock.records.outputs import KEPT_BYTES, WRITE_EVERY, StoredOutput, read_outputs
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, count, printable, without_sequences

# A run's result and the last of its output are written apart, so either may come first.
_WAIT_FOR_LAST_OUTPUT = 2 * WRITE_EVERY
# A log is closed after the run's hooks, and only then sent.
_WAIT_FOR_LOG = 15


class Printer:
    """Prints output so that it cannot steer the terminal. `label` starts every line, if there is one."""

    def __init__(self, label: str) -> None:
        self._prefix = printable(f"{label} | ") if label else ""
        self._splitter = LineSplitter()

    def print(self, data: bytes) -> None:
        for block in self._splitter.split(data):
            text = without_sequences(block)
            if "\r" in text:  # A progress bar redraws itself after a carriage return.
                text = "\n".join(line.strip("\r").replace("\r", "\n") for line in text.split("\n"))
            click.echo(self._prefix + harmless(text).replace("\n", f"\n{self._prefix}"))

    def end_line(self) -> None:
        """Prints a last line that has no newline. The splitter hands it over when it is given nothing."""
        self.print(b"")


class OutputView:
    """Shows one run's output, each byte once."""

    def __init__(self, schedule: Schedule, finder: LogFinder, job: Job | None, run: Run, label: str) -> None:
        self.run = run
        # True once it has shown all that it ever will.
        self.is_finished = False
        self._schedule = schedule
        self._finder = finder
        self._stores_all = job is not None and job.store_output == "always"
        self._zone = job.timing.zone if job else schedule.timezone
        self._printer = Printer(label)
        self._log: Log | None = None
        # Of what the backend has.
        self._shown_bytes = 0
        self._is_followed = False
        self._ended_at: float | None = None

    def show_heading(self) -> None:
        run = self.run
        complain(f"{run.job}, for {local_time(run.slot, self._zone)}, on {run.server}: {run.in_words()}")

    def update(self, backend: Backend, run: Run | None, follow: bool) -> None:
        """Shows the output that is new. `run` is the run as it now stands, or None if history lacks it."""
        was_under_way = self.run.outcome == Outcome.RUNNING or self._is_followed
        self.run = run or self.run
        output = self._show_what_is_new(backend)
        if follow and was_under_way and self._more_may_come(run, output):
            self._keep_following(output)
        else:
            self._finish(run, output)

    def _show_what_is_new(self, backend: Backend) -> StoredOutput | None:
        """It stays with the source that it began with. Returns what the backend has, if that is the one."""
        if not self._log and not self._shown_bytes:
            self._log = self._finder.open_for(self.run)
        if self._log:
            for data in self._log.read():
                self._printer.print(data)
            return None
        output = read_outputs(backend, self._schedule.id_of(self.run.job)).get(self.run.run_id)
        if output:
            self._show_new_bytes(output)
        return output

    def _more_may_come(self, run: Run | None, output: StoredOutput | None) -> bool:
        if run and run.outcome == Outcome.RUNNING:
            return True
        self._ended_at = self._ended_at or time.monotonic()
        waited = time.monotonic() - self._ended_at
        if not run:
            return waited < _WAIT_FOR_LAST_OUTPUT
        if run.outcome == Outcome.DIED:
            return False
        if self._log:
            return not self._log.is_whole and waited < _WAIT_FOR_LOG
        if output:
            return not output.ended and waited < _WAIT_FOR_LAST_OUTPUT
        if run.has_log and self._schedule.logs.to and not self._finder.failure:
            return waited < _WAIT_FOR_LOG
        return self._stores_all and waited < _WAIT_FOR_LAST_OUTPUT

    def _keep_following(self, output: StoredOutput | None) -> None:
        is_here = self.run.server == server_name() and may_have_log(self._schedule, self.run)
        can_be_followed = self._log or output or self._stores_all or is_here
        if not self._is_followed and not can_be_followed:
            cure = "For that, give the job `store_output: always`"
            self._note(f"its output cannot be followed from here. {cure}. Waiting for it to end")
        self._is_followed = True

    def _finish(self, run: Run | None, output: StoredOutput | None) -> None:
        self._printer.end_line()
        if self._log:
            self._close_log(self._log)
        elif output:
            self._explain_stored(output)
        else:
            self._show_end_kept_in_history()
        if self._is_followed:
            self._note(run.in_words() if run else "it is no longer running")
        self.is_finished = True

    def _close_log(self, log: Log) -> None:
        log.close()
        if not log.is_whole and self.run.outcome != Outcome.RUNNING:
            self._note(ENDS_EARLY)

    def _show_new_bytes(self, output: StoredOutput) -> None:
        lost_bytes = output.left_out - self._shown_bytes
        if lost_bytes > 0:
            self._printer.end_line()
            kept = f"the backend has only the last {KEPT_BYTES // 1024} KiB"
            self._note(f"{count(lost_bytes, 'byte')} of its output left out here, because {kept}")
        shown_of_tail = max(0, self._shown_bytes - output.left_out)
        if new := output.tail[shown_of_tail:]:
            self._printer.print(new)
        self._shown_bytes = max(self._shown_bytes, output.size)

    def _explain_stored(self, output: StoredOutput) -> None:
        """Says so if the stored output is cut short, or empty."""
        is_running = self.run.outcome == Outcome.RUNNING
        is_cut_off = not output.ended and not is_running
        if is_cut_off:
            self._note(f"whatever it printed after {local_time(output.written_at, self._zone)} is not stored")
        elif not output.size:
            self._note("it has printed nothing so far" if is_running else "it printed nothing")
        if is_cut_off or output.left_out:
            self._say_where_it_is_whole()

    def _show_end_kept_in_history(self) -> None:
        if self.run.output and not self._shown_bytes:
            self._printer.print(self.run.output.encode(errors="replace"))
            self._printer.end_line()
            self._note("that is the end of its output, as the backend has it")
        self._say_where_it_is_whole()

    def _say_where_it_is_whole(self) -> None:
        if self._is_followed and self._schedule.logs.to and self._shown_bytes:
            self._note(f"for all of it, run `{command_line('logs', self.run.job, '--run', self.run.run_id)}`")
        else:
            self._note(why_no_log(self._schedule, self.run, self._finder.failure))

    def _note(self, words: str) -> None:
        complain(f"{self.run.job}: {words}")
