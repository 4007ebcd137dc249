"""`cronlock logs`: what a job's run printed."""

import time
from datetime import datetime

import click

from cronlock.backend.client import Backend
from cronlock.calendar.timing import MINUTE
from cronlock.cli import options
from cronlock.cli.fleet import (
    connect,
    find_jobs,
    names_as_given,
    nothing_recorded,
    require_jobs,
    source_in_words,
    whole_groups,
)
from cronlock.cli.slot_option import instant_for
from cronlock.cli.terminal import complain, local_time
from cronlock.errors import BackendUnavailable
from cronlock.processes.log_format import LineSplitter, harmless
from cronlock.records.history import RUNS
from cronlock.records.outputs import KEPT_BYTES, KEPT_RUNS, WRITE_EVERY, StoredOutput, read_outputs
from cronlock.records.run import Outcome, Run
from cronlock.reports.activity import Jobs, read_activity
from cronlock.reports.names import read_named_runs
from cronlock.reports.words import some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, count, iso, printable, without_sequences

_POLL_EVERY = WRITE_EVERY / 2
# A run's result and the last of its output are written apart, so either may come first.
_WAIT_FOR_LAST_OUTPUT = 2 * WRITE_EVERY
_HOW_TO_KEEP_ALL = "To keep the output of every run, give the job `store_output: always`"

_RunsByJob = dict[str, list[Run]]


@click.command("logs")
@options.names_argument
@options.tag_option
@click.option(
    "--at",
    type=options.MOMENT,
    help="Show the run of this slot, like 2026-03-27T03:00, or a date for that day's.",
)
@click.option(
    "-f", "--follow", is_flag=True, help="If it is running, go on showing its output until it ends."
)
@options.with_schedule(required=False, or_last_good=True)
def command(
    schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], at: datetime | None, follow: bool
) -> None:
    """Show what a job's latest run printed, whichever server ran it.

    A job with `store_output: always` keeps the last 16 KiB of each of its latest ten runs. Other jobs keep
    only the end of a failed run's output. The job's output goes to stdout, and everything else to stderr.
    Of a job with `for_each` it shows the items that failed or are running, and with 'NAME/*' all.

    \b
    Examples:
      cronlock logs backup
      cronlock logs backup --at 2026-03-27T03:00
      cronlock logs --tag etl --follow
    """
    require_jobs(names, tags)

    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    slots = {name: int(instant_for(job, at, schedule.timezone)) for name, job in jobs.items()} if at else {}
    runs = _runs_at(backend, schedule, slots) if at else _latest_runs(backend, schedule, jobs, follow)

    if not jobs:
        complain(nothing_recorded(schedule, backend))
    if without_run := {name: job for name, job in jobs.items() if not runs[name]}:
        none_has_run = len(without_run) == len(jobs)
        missing = names_as_given(schedule, names, tags, without_run) if none_has_run else list(without_run)
        complain(_no_run_on_record(schedule, backend, missing, slots.get(next(iter(without_run)))))
    for group in whole_groups(schedule, names, tags).values():
        slot = int(instant_for(group, at, schedule.timezone)) if at else None
        _leave_out_succeeded_items(group, runs, slot)
    unfinished = _show_output(backend, schedule, jobs, runs, follow)
    _follow(backend, schedule, unfinished)


def _latest_runs(backend: Backend, schedule: Schedule, jobs: Jobs, follow: bool) -> _RunsByJob:
    """The latest run of each job. With `follow`, all its running copies instead, if it has any."""
    activity = read_activity(backend, schedule, jobs)
    running: _RunsByJob = {name: [] for name in jobs}
    for run in activity.running:
        running[run.job].append(run)

    runs = {}
    for name, copies in running.items():
        if follow and copies:
            runs[name] = copies
        else:
            known = [*copies, activity.last[name]] if name in activity.last else copies
            runs[name] = _oldest_first(known)[-1:]
    return runs


def _runs_at(backend: Backend, schedule: Schedule, instants: dict[str, int]) -> _RunsByJob:
    """The runs of each job's nearest slot in its minute. A slot has several if every server runs the job."""
    in_that_minute: _RunsByJob = {name: [] for name in instants}
    earliest = min(instants.values(), default=0)
    for run in read_named_runs(backend, schedule, instants, [RUNS], slot=earliest - earliest % MINUTE):
        if run.slot // MINUTE == instants[run.job] // MINUTE:
            in_that_minute[run.job].append(run)

    runs = {}
    for name, found in in_that_minute.items():
        nearest = min((run.slot for run in found), key=lambda slot: abs(slot - instants[name]), default=None)
        runs[name] = _oldest_first([run for run in found if run.slot == nearest])
    return runs


def _oldest_first(runs: list[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: run.started_at)


def _no_run_on_record(schedule: Schedule, backend: Backend, names: list[str], slot: int | None) -> str:
    when = f" for {local_time(slot, schedule.timezone)}" if slot else ""
    return (
        f"no run of {some_of(names, 'or')}{when} is on record in {source_in_words(schedule, backend)}. "
        f"See `{_command_for_slot('why', names[0], slot)}`"
    )


def _leave_out_succeeded_items(group: Job, runs: _RunsByJob, slot: int | None) -> None:
    """Takes the runs of the items that succeeded out of `runs`, and says how to see them."""
    succeeded = []
    for item in group.runs_as:
        outcomes = {run.outcome for run in runs[item.name]}
        if outcomes == {Outcome.SUCCEEDED}:
            succeeded.append(item)
            runs[item.name] = []
    if succeeded:
        each_item = _command_for_slot("logs", f"{group.name}/*", slot)
        complain(f"{group.name}: {count(len(succeeded), 'item')} succeeded. For their output: {each_item}")


def _command_for_slot(command_name: str, job: str, slot: int | None) -> str:
    if slot:
        return command_line(command_name, job, "--at", iso(slot))
    return command_line(command_name, job)


def _show_output(
    backend: Backend, schedule: Schedule, jobs: Jobs, runs: _RunsByJob, follow: bool
) -> list["_OutputView"]:
    """Shows what each run has printed so far. Returns the views of those that are to be followed."""
    unfinished = []
    for name, job in jobs.items():
        for run in runs[name]:
            label = []
            if len(jobs) > 1:
                label.append(name)
            if len(runs[name]) > 1:
                label.append(run.server)
            view = _OutputView(schedule, job, run, " on ".join(label))
            view.show_heading()
            view.update(backend, run, follow)
            if not view.is_finished:
                unfinished.append(view)
    return unfinished


def _follow(backend: Backend, schedule: Schedule, views: list["_OutputView"]) -> None:
    """Updates the views until all are finished, and sits out any outage of the backend."""
    was_up = True
    while views:
        time.sleep(_POLL_EVERY)
        try:
            _update(backend, schedule, views)
            was_up = True
        except BackendUnavailable as error:
            if was_up:
                complain(f"{error}. Waiting for it to come back")
            was_up = False
            # The old connection would wait until a write works, and this login may only be able to read.
            backend.close()
            backend = backend.another()
        views = [view for view in views if not view.is_finished]


def _update(backend: Backend, schedule: Schedule, views: list["_OutputView"]) -> None:
    watched_jobs = {view.run.job for view in views}
    runs_by_id = {run.run_id: run for run in read_activity(backend, schedule, watched_jobs).running}
    no_longer_running = [view.run for view in views if view.run.run_id not in runs_by_id]
    for ended in no_longer_running:
        recorded = read_named_runs(backend, schedule, [ended.job], [RUNS], slot=ended.slot)
        runs_by_id = {run.run_id: run for run in recorded} | runs_by_id
    for view in views:
        view.update(backend, runs_by_id.get(view.run.run_id), follow=True)


class _OutputView:
    """Shows one run's output, each byte once. `label` starts every line, if there is one."""

    def __init__(self, schedule: Schedule, job: Job | None, run: Run, label: str) -> None:
        self.run = run
        # True once it has shown all that it ever will.
        self.is_finished = False
        self._job_id = schedule.id_of(run.job)
        self._stores_all = job is not None and job.store_output == "always"
        self._zone = job.timing.zone if job else schedule.timezone
        self._prefix = printable(f"{label} | ") if label else ""
        self._splitter = LineSplitter()
        self._shown_bytes = 0
        self._is_followed = False
        self._give_up_at: float | None = None

    def show_heading(self) -> None:
        run = self.run
        complain(f"{run.job}, for {local_time(run.slot, self._zone)}, on {run.server}: {run.in_words()}")

    def update(self, backend: Backend, run: Run | None, follow: bool) -> None:
        """Shows the output that is new. `run` is the run as it now stands, or None if history lacks it."""
        was_under_way = self.run.outcome == Outcome.RUNNING or self._is_followed
        self.run = run or self.run
        output = read_outputs(backend, self._job_id).get(self.run.run_id)
        if output:
            self._show_new_bytes(output)
        if follow and was_under_way and self._more_may_come(run, output):
            self._keep_following(output)
        else:
            self._finish(run, output)

    def _more_may_come(self, run: Run | None, output: StoredOutput | None) -> bool:
        if run and run.outcome == Outcome.RUNNING:
            return True
        if self._give_up_at is None:
            self._give_up_at = time.monotonic() + _WAIT_FOR_LAST_OUTPUT
        if time.monotonic() >= self._give_up_at:
            return False
        if not run:
            return True
        if run.outcome == Outcome.DIED:
            return False
        if output:
            return not output.ended
        return self._stores_all

    def _keep_following(self, output: StoredOutput | None) -> None:
        can_be_followed = output or self._stores_all
        if not self._is_followed and not can_be_followed:
            self._note(f"its output cannot be followed. {_HOW_TO_KEEP_ALL}. Waiting for it to end")
        self._is_followed = True

    def _finish(self, run: Run | None, output: StoredOutput | None) -> None:
        self._end_line()
        if output:
            self._explain_stored(output)
        elif self.run.output and not self._shown_bytes:
            self._show_end_kept_in_history(self.run.output)
        else:
            self._note(self._why_nothing_is_stored())
        if self._is_followed:
            self._note(run.in_words() if run else "it is no longer running")
        self.is_finished = True

    def _show_new_bytes(self, output: StoredOutput) -> None:
        lost_bytes = output.left_out - self._shown_bytes
        if lost_bytes > 0:
            self._end_line()
            kept = f"only the last {KEPT_BYTES // 1024} KiB are kept"
            self._note(f"{count(lost_bytes, 'byte')} of its output left out here, because {kept}")
        shown_of_tail = max(0, self._shown_bytes - output.left_out)
        if new := output.tail[shown_of_tail:]:
            self._print(new)
        self._shown_bytes = max(self._shown_bytes, output.size)

    def _explain_stored(self, output: StoredOutput) -> None:
        """Says so if the stored output is cut short, or empty."""
        is_running = self.run.outcome == Outcome.RUNNING
        if not output.ended and not is_running:
            self._note(f"whatever it printed after {local_time(output.written_at, self._zone)} is not stored")
        elif not output.size:
            self._note("it has printed nothing so far" if is_running else "it printed nothing")

    def _show_end_kept_in_history(self, text: str) -> None:
        self._print(text.encode(errors="replace"))
        self._end_line()
        if not self._stores_all:
            self._note(f"only the end of a failed run's output is kept. {_HOW_TO_KEEP_ALL}")

    def _why_nothing_is_stored(self) -> str:
        is_running = self.run.outcome == Outcome.RUNNING
        if not self.run.pid and not is_running:
            return "its command did not start, so it printed nothing"
        if not self._stores_all:
            return f"no output of this run is stored. {_HOW_TO_KEEP_ALL}"
        if is_running:
            return "none of its output is stored yet. That happens every few seconds"
        return f"no output of this run is stored. It is kept for the latest {KEPT_RUNS} runs"

    def _print(self, data: bytes) -> None:
        for block in self._splitter.split(data):
            for line in block.split("\n"):
                # A progress bar redraws itself after a carriage return.
                for part in without_sequences(line).strip("\r").split("\r"):
                    click.echo(self._prefix + harmless(part))

    def _end_line(self) -> None:
        """Prints a last line that has no newline. The splitter hands it over when it is given nothing."""
        self._print(b"")

    def _note(self, words: str) -> None:
        complain(f"{self.run.job}: {words}")
