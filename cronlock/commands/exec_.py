import sys
import time
from datetime import datetime

import click

from cronlock.calendar.every import parse_every
from cronlock.cli import options
from cronlock.cli.progress import Progress
from cronlock.cli.terminal import complain
from cronlock.records.run import Run
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.tick.plan import Clock, make_plan, tick_of
from cronlock.tick.runner import Runner
from cronlock.tick.services import Services

_SHORTEST_LEASE = 3


class _Wrapper(Progress):
    """Keeps out of the command's stdout, and leaves its failures for it to explain."""

    exit_code: int | None = None

    def finished(self, run: Run) -> None:
        self.exit_code = run.exit_code
        if run.exit_code is None or run.reason:
            super().finished(run)
        else:
            self.say(f"{run.job}: {run.in_words()}")

    def say(self, line: str) -> None:
        if self._verbose:
            complain(line)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("arguments", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--name", required=True, type=options.NAME, help="The job's identity in locks and history.")
@click.option("--on-one-server", is_flag=True, help="One server takes each minute.")
@click.option("--without-overlapping", is_flag=True, help="No second copy while one lives.")
@click.option("--lease", type=options.DURATION, help="How long the overlap lock survives its dead holder.")
@options.at_option
@click.option("-v", "--verbose", is_flag=True, help="Say on stderr what happened, as on a terminal.")
@options.with_schedule(required=False)
def command(
    schedule: Schedule,
    arguments: tuple[str, ...],
    name: str,
    on_one_server: bool,
    without_overlapping: bool,
    lease: float | None,
    at: datetime | None,
    verbose: bool,
) -> int:
    """Put the locks around one command, with no schedule file.

    The command's streams and exit status pass through. A skip is status 0. If a schedule is found, its
    backend, namespace and lease are the defaults.

    \b
    Example, as a crontab line:
      0 3 * * * cronlock exec --backend redis://cache.internal --name backup --on-one-server --without-overlapping -- ./backup.sh
    """  # noqa: E501
    if lease and lease < _SHORTEST_LEASE:
        raise click.UsageError(f"--lease must be at least {_SHORTEST_LEASE}s")
    # The command runs where, and with the variables with which, it would have run unwrapped.
    schedule.folder, schedule.variables, schedule.lease = None, {}, lease or schedule.lease
    locks = {
        "on_one_server": on_one_server,
        "without_overlapping": float("inf") if without_overlapping else 0,
    }
    timing = parse_every("minute", (), (), schedule.timezone)
    job = Job({"name": name, "command": arguments, "timing": timing, "line": 0, **locks})

    now = options.instant_of(at, schedule.timezone)
    wrapper = _Wrapper(verbose=verbose or sys.stderr.isatty())
    runner = Runner(
        Services(schedule, Clock(now - time.time() if at else 0), wrapper, Shutdown(), wrapped=name)
    )
    runner.start(make_plan([job], tick_of(now), tick_of(now) + 1))
    runner.finish()
    return wrapper.status if wrapper.exit_code is None else wrapper.exit_code
