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
from cronlock.cli.terminal import complain, local_time
from cronlock.errors import BackendUnavailable
from cronlock.records.history import RUNS
from cronlock.records.outputs import KEPT_BYTES, KEPT_RUNS, WRITE_EVERY, StoredOutput, read_outputs
from cronlock.records.run import Outcome, Run
from cronlock.reports.activity import Jobs, read_activity
from cronlock.reports.names import id_of, read_named_runs
from cronlock.reports.words import some_of
from cronlock.running.log_format import LineSplitter, harmless
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, count, iso, printable, without_sequences

_LOOK_EVERY = WRITE_EVERY / 2
# A run's result and the last of its output are written apart, so either may come first.
_WAIT_FOR_LAST_OUTPUT = 2 * WRITE_EVERY
_WHICH_KEY = "To keep the output of every run, give the job `store_output: always`"


@click.command("logs")
@options.names_argument
@options.tag_option
@click.option(
    "--at", type=options.MOMENT, help="Show the run of the slot at this time, for example 2026-03-27T03:00."
)
@click.option(
    "-f", "--follow", is_flag=True, help="If it is running, go on showing its output until it ends."
)
@options.with_schedule(required=False)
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
    slot = int(options.instant_of(at, schedule.timezone)) if at else None
    runs = (
        _latest_runs(backend, schedule, jobs, follow)
        if slot is None
        else _runs_at(backend, schedule, jobs, slot)
    )
    if not jobs:
        complain(nothing_recorded(schedule, backend))
    if without := {name: job for name, job in jobs.items() if not runs[name]}:
        named = list(without) if any(runs.values()) else names_as_given(schedule, names, tags, without)
        when, option = (
            (f" for {local_time(slot, schedule.timezone)}", ["--at", iso(slot)]) if slot else ("", [])
        )
        complain(
            f"no run of {some_of(named, 'or')}{when} is on record in {source_in_words(schedule, backend)}. "
            f"See `{command_line('why', named[0], *option)}`"
        )
    for group in whole_groups(schedule, names, tags).values():
        own = (job.name for job in group.runs_as)
        if fine := [name for name in own if {run.outcome for run in runs[name]} == {Outcome.SUCCEEDED}]:
            runs |= {name: [] for name in fine}
            each_item = command_line("logs", f"{group.name}/*", *(["--at", iso(slot)] if slot else []))
            complain(f"{group.name}: {count(len(fine), 'item')} succeeded. For their output: {each_item}")
    followed = []
    for name, job in jobs.items():
        for run in runs[name]:
            label = [name] * (len(jobs) > 1) + [run.server] * (len(runs[name]) > 1)
            view = _View(schedule, job, run, " on ".join(label))
            view.show_start()
            if not view.show_news(backend, run, follow):
                followed.append(view)
    _follow(backend, schedule, followed)


def _latest_runs(backend: Backend, schedule: Schedule, jobs: Jobs, follow: bool) -> dict[str, list[Run]]:
    """One of each job, except that every running copy is followed."""
    running, last = read_activity(backend, schedule, jobs)
    runs: dict[str, list[Run]] = {name: [] for name in jobs}
    for run in running:
        runs[run.job].append(run)
    for name, copies in runs.items():
        if not (follow and copies):
            known = [*copies, *([last[name]] if name in last else [])]
            runs[name] = sorted(known, key=lambda run: run.started_at)[-1:]
    return runs


def _runs_at(backend: Backend, schedule: Schedule, jobs: Jobs, instant: int) -> dict[str, list[Run]]:
    """Of the slot in that minute that is nearest. It has several runs if each server runs the job."""
    runs: dict[str, list[Run]] = {name: [] for name in jobs}
    for run in read_named_runs(backend, schedule, jobs, [RUNS], slot=instant - instant % MINUTE):
        if run.slot // MINUTE == instant // MINUTE:
            runs[run.job].append(run)
    for name, found in runs.items():
        nearest = min((run.slot for run in found), key=lambda slot: abs(slot - instant), default=None)
        runs[name] = sorted((run for run in found if run.slot == nearest), key=lambda run: run.started_at)
    return runs


def _follow(backend: Backend, schedule: Schedule, views: list["_View"]) -> None:
    was_up = True
    while views:
        time.sleep(_LOOK_EVERY)
        try:
            _look_again(backend, schedule, views)
            was_up = True
        except BackendUnavailable as error:
            if was_up:
                complain(f"{error}. Waiting for it to come back")
            was_up = False
            # The old connection would wait until a write works, and this login may only be able to read.
            backend.close()
            backend = backend.another()


def _look_again(backend: Backend, schedule: Schedule, views: list["_View"]) -> None:
    """Removes the views that have shown everything."""
    watched = {view.run.job for view in views}
    runs = {run.run_id: run for run in read_activity(backend, schedule, watched).running}
    for ended in [view.run for view in views if view.run.run_id not in runs]:
        recorded = read_named_runs(backend, schedule, [ended.job], [RUNS], slot=ended.slot)
        runs = {run.run_id: run for run in recorded} | runs
    for view in list(views):
        if view.show_news(backend, runs.get(view.run.run_id), True):
            views.remove(view)


class _View:
    """Shows one run's output, each byte once. `label` starts every line, if there is one."""

    def __init__(self, schedule: Schedule, job: Job | None, run: Run, label: str) -> None:
        self.run = run
        self._job = job
        self._job_id = id_of(schedule, run.job)
        self._zone = job.timing.zone if job else schedule.timezone
        self._prefix = printable(f"{label} | ") if label else ""
        self._splitter = LineSplitter()
        self._shown_bytes = 0
        self._is_followed = False
        self._give_up_at: float | None = None

    def show_start(self) -> None:
        run = self.run
        complain(f"{run.job}, for {local_time(run.slot, self._zone)}, on {run.server}: {run.in_words()}")

    def show_news(self, backend: Backend, run: Run | None, follow: bool) -> bool:
        """Whether that was all. `run` is None if history does not have it."""
        was_running = self.run.outcome == Outcome.RUNNING
        self.run = run or self.run
        output = read_outputs(backend, self._job_id).get(self.run.run_id)
        if output:
            self._show_new_bytes(output)
        if follow and (was_running or self._is_followed) and self._may_go_on(run, output):
            if not (self._is_followed or output or self._stores_all):
                self._note(f"its output cannot be followed. {_WHICH_KEY}. Waiting for it to end")
            self._is_followed = True
            return False
        self._print(b"")
        self._show_what_is_missing(output)
        if self._is_followed:
            self._note(self.run.in_words() if run else "it is no longer running")
        return True

    @property
    def _stores_all(self) -> bool:
        return bool(self._job and self._job.store_output == "always")

    def _may_go_on(self, run: Run | None, output: StoredOutput | None) -> bool:
        if run and run.outcome == Outcome.RUNNING:
            return True
        self._give_up_at = self._give_up_at or time.monotonic() + _WAIT_FOR_LAST_OUTPUT
        lacks_output = not output.ended if output else self._stores_all
        is_awaited = not run or (lacks_output and run.outcome != Outcome.DIED)
        return is_awaited and time.monotonic() < self._give_up_at

    def _show_new_bytes(self, output: StoredOutput) -> None:
        if (gap := output.left_out - self._shown_bytes) > 0:
            self._print(b"")
            kept = f"only the last {KEPT_BYTES // 1024} KiB are kept"
            self._note(f"{count(gap, 'byte')} of its output left out here, because {kept}")
        if new := output.tail[max(0, -gap) :]:
            self._print(new)
        self._shown_bytes = max(self._shown_bytes, output.size)

    def _show_what_is_missing(self, output: StoredOutput | None) -> None:
        is_running = self.run.outcome == Outcome.RUNNING
        if output and not (output.ended or is_running):
            self._note(f"whatever it printed after {local_time(output.written_at, self._zone)} is not stored")
        elif output and not output.size:
            self._note("it has printed nothing so far" if is_running else "it printed nothing")
        elif output:
            return
        elif self.run.output and not self._shown_bytes:
            self._print(self.run.output.encode(errors="replace"))
            self._print(b"")
            if not self._stores_all:
                self._note(f"only the end of a failed run's output is kept. {_WHICH_KEY}")
        elif not self.run.pid and not is_running:
            self._note("its command did not start, so it printed nothing")
        elif not self._stores_all:
            self._note(f"no output of this run is stored. {_WHICH_KEY}")
        elif is_running:
            self._note("none of its output is stored yet. That happens every few seconds")
        else:
            self._note(f"no output of this run is stored. It is kept for the latest {KEPT_RUNS} runs")

    def _print(self, data: bytes) -> None:
        """An empty chunk ends the last line."""
        for line in (line for block in self._splitter.split(data) for line in block.split("\n")):
            # A progress bar redraws itself after a carriage return.
            for part in without_sequences(line).strip("\r").split("\r"):
                click.echo(self._prefix + harmless(part))

    def _note(self, words: str) -> None:
        complain(f"{self.run.job}: {words}")
