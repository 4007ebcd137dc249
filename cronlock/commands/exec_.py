"""`cronlock exec`: the locks around one command that is not in a schedule."""

import math
import os
import sys
import time
from datetime import datetime

import click

from cronlock.calendar.every import parse_every
from cronlock.cli import options
from cronlock.cli.progress import Progress
from cronlock.errors import Invalid
from cronlock.processes.shutdown import Shutdown
from cronlock.records.default_backend import note_backend_in_use
from cronlock.records.run import Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import WrappedCommand
from cronlock.slots.timetable import tick_of
from cronlock.text import quoted, suggestion
from cronlock.tick.attempt import SKIPPED_INSIDE
from cronlock.tick.listener import Process
from cronlock.tick.plan import Clock, Plan
from cronlock.tick.runner import Runner

_SHORTEST_LEASE = 3


class _ExecProgress(Progress):
    """Keeps out of the command's stdout, and leaves its failures for it to explain."""

    def finished(self, run: Run) -> None:
        is_inside_a_job = bool(os.environ.get("CRONLOCK_RUN_ID"))
        if _was_skipped(run) and is_inside_a_job:
            self.complain(
                f"`exec` skipped {run.job} ({run.reason}), {SKIPPED_INSIDE}. See --wait and --skip-status"
            )
        elif run.exit_code is None or run.reason:
            super().finished(run)
        else:
            self.say_result(run)

    def say_result(self, run: Run) -> None:
        self.say(f"{run.job}: {run.in_words()}")

    def say(self, line: str) -> None:
        if self._verbose:
            self.complain(line)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("arguments", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--name", required=True, type=options.NAME, help="The job's name, in locks and in history.")
@click.option("--on-one-server", is_flag=True, help="Run it on only one server in each minute.")
@click.option("--without-overlapping", is_flag=True, help="Skip it while an earlier copy is running.")
@click.option(
    "--on-lock-lost",
    type=click.Choice(["stop_if_needed", "stop", "continue"]),
    default="stop_if_needed",
    help="As the key `on_lock_lost`. Another `exec` can come at any moment, so by default a command that "
    "cannot renew its lease is stopped before that runs out.",
)
@click.option("--pool", type=options.NAME, help="Take a place in this pool of the schedule.")
@click.option(
    "--wait", type=options.DURATION_OR_ZERO, help="Wait this long for a copy to end or a place, like 10m."
)
@click.option(
    "--skip-status",
    type=click.IntRange(0, 255),
    default=0,
    metavar="N",
    help="The exit status after a skip. Default: 0.",
)
@click.option("--lease", type=options.DURATION, help="How long its locks last if this server dies.")
@options.at_option
@click.option("-v", "--verbose", is_flag=True, help="Say on stderr what happened, as on a terminal.")
@options.with_schedule(required=False)
def command(
    schedule: Schedule,
    arguments: tuple[str, ...],
    name: str,
    on_one_server: bool,
    without_overlapping: bool,
    on_lock_lost: str,
    pool: str | None,
    wait: float | None,
    skip_status: int,
    lease: float | None,
    at: datetime | None,
    verbose: bool,
) -> int:
    """Put the locks around one command that is not in a schedule.

    The command's streams and exit status pass through. If a schedule is found, its backend, namespace,
    lease and pools are used.

    Pauses and history apply as for any job. The command has no controlling terminal, so it cannot ask for a
    password.

    \b
    Example, as a crontab line:
      0 3 * * * /usr/local/bin/cronlock exec --backend redis://cache.internal --name backup --on-one-server --without-overlapping -- ./backup.sh
    """  # noqa: E501
    _check_options(schedule, lease, pool)
    if on_one_server and not schedule.backend_is_given:
        raise Invalid(
            "--on-one-server: no backend is named, so every server would run it. "
            "Give --backend with the URL that all servers share, or --backend local if there is only this one"
        )
    note_backend_in_use(schedule)
    _adapt_schedule(schedule, lease)
    job = Job(
        {
            "name": name,
            "command": arguments,
            "timing": parse_every("minute", (), (), schedule.timezone),
            "pool": pool,
            "on_lock_lost": on_lock_lost,
            "on_one_server": on_one_server,
            "without_overlapping": math.inf if without_overlapping else 0,
        }
    )
    progress = _ExecProgress(verbose=verbose or sys.stderr.isatty(), tells_of_skips=bool(skip_status))
    run = _run_once(schedule, job, at, wait or 0, progress)
    return _exit_status(run, progress.status, skip_status)


def _check_options(schedule: Schedule, lease: float | None, pool: str | None) -> None:
    if lease and lease < _SHORTEST_LEASE:
        raise click.UsageError(f"--lease must be at least {_SHORTEST_LEASE}s")
    if pool and pool not in schedule.pools:
        hint = suggestion(pool, schedule.pools) or " Define it under 'pools' in the schedule"
        raise Invalid(f"there is no pool named {quoted(pool)}.{hint}")


def _adapt_schedule(schedule: Schedule, lease: float | None) -> None:
    # The command runs in the folder, and with the variables, that it would have had without `exec`.
    schedule.folder = None
    schedule.variables = {}
    if lease:
        schedule.lease = lease


def _run_once(
    schedule: Schedule, job: Job, at: datetime | None, wait: float, progress: _ExecProgress
) -> Run | None:
    """Runs the job for the slot of this minute, or of `at`. Returns None if the runner failed."""
    now = options.instant_of(at, schedule.timezone)
    if now > time.time() + 60:
        progress.complain(
            "--at only names the slot, so this runs now. To run a job later, use `cronlock start --at`"
        )
    clock = Clock(now - time.time() if at else 0)
    runner = Runner(schedule, Process(clock, progress, Shutdown(), None, wrapped=job.name))
    candidate = WrappedCommand(job, tick_of(now))
    run: Run | None = None

    def run_when_free(_: object) -> None:
        nonlocal run
        run = runner.run_when_free(candidate, wait, progress.say_result)

    runner.connections.begin_tick(Plan(candidate.slot, [candidate], [], is_tick=False))
    runner.agenda.start(run_when_free)
    runner.finish()
    return run


def _exit_status(run: Run | None, own_status: int, skip_status: int) -> int:
    """The command's status if it has one, else that of cronlock's own trouble, else that of a skip."""
    if run and run.exit_code is not None:
        return run.exit_code
    if own_status:
        return own_status
    if run and _was_skipped(run):
        return skip_status
    return 0


def _was_skipped(run: Run) -> bool:
    return run.outcome.startswith("skipped")
