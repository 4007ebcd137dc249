"""`cronlock unlock`: takes a job's lease and its place in a pool away from their holder."""

import time

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import (
    connect_to_steer,
    find_jobs,
    names_as_given,
    require_jobs,
    show_json_by_job,
    show_warnings,
)
from cronlock.cli.silent_runs import confirm_down
from cronlock.cli.terminal import complain, is_confirmed, say
from cronlock.errors import FAILED
from cronlock.machine import operator_name
from cronlock.records.leases import declare_down, revoke
from cronlock.records.run import Run
from cronlock.reports.activity import HeldLease, Jobs, read_leases, read_places
from cronlock.reports.words import some_of
from cronlock.schedule.settings import Schedule
from cronlock.steering.actions import record_action
from cronlock.steering.silent_runs import silent_copies
from cronlock.text import duration


@click.command("unlock")
@options.names_argument
@options.tag_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@options.json_option
@options.with_schedule(required=False)
def command(
    schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], yes: bool, as_json: bool
) -> int:
    """Take a running copy's lease and its place in a pool away, for good.

    The next slot then starts beside the old copy, if that still runs; to end it instead, use `stop`.
    After a crash both run out by themselves. For a run that has gone silent, it says that the server is
    down, so that `retry` and `start` no longer wait for it.

    \b
    Example:
      cronlock unlock sync-orders --yes
    """
    require_jobs(names, tags)

    backend = connect_to_steer(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    leases = read_leases(backend, schedule, jobs, of_any_scope=True)
    copies = _by_run([*leases, *read_places(backend, schedule, jobs)])
    unlocked = _revoke_each(backend, copies, asks_first=not yes)
    silent = silent_copies(backend, schedule, jobs)
    is_down = confirm_down(backend, silent, yes)
    affected = [run.job for run in unlocked]
    if is_down:
        affected += [copy.job for copy in silent]
    warnings = record_action(backend, schedule, "unlock", affected, operator_name())

    show_warnings(warnings, schedule)
    if as_json:
        show_json_by_job(schedule, _public(jobs, unlocked), names, tags)
    elif not copies and not silent:
        say(_nobody_holds(names_as_given(schedule, names, tags, jobs), jobs))
    else:
        for run in unlocked:
            say(f"Unlocked {run.job}, which was held by {_holder_in_words(run)}.")
    return FAILED if len(unlocked) < len(copies) or not is_down else 0


def _by_run(leases: list[HeldLease]) -> list[list[HeldLease]]:
    by_id: dict[str, list[HeldLease]] = {}
    for lease in leases:
        by_id.setdefault(lease.as_run().run_id, []).append(lease)
    return list(by_id.values())


def _revoke_each(backend: Backend, copies: list[list[HeldLease]], asks_first: bool) -> list[Run]:
    """`copies` has what each run holds. Returns the runs that have lost it, and says why others have not."""
    unlocked = []
    for leases in copies:
        run = leases[0].as_run()
        held = {lease.key: lease.value for lease in leases}
        if asks_first and not _is_confirmed(run):
            complain(f"{run.job} stays locked. To unlock it without being asked, add --yes")
        elif set(held.values()).isdisjoint(backend.read(*held)):
            complain(
                f"nothing was unlocked: that copy on {run.server} no longer holds the lease of {run.job}"
            )
        else:
            revoke(backend, run.run_id, held, operator_name())
            declare_down(backend, run.run_id, operator_name())
            unlocked.append(run)
    return unlocked


def _public(jobs: Jobs, unlocked: list[Run]) -> dict[str, object]:
    return {
        name: {"job": name, "unlocked": [run.public() for run in unlocked if run.job == name]}
        for name in jobs
    }


def _nobody_holds(names: list[str], jobs: Jobs) -> str:
    takes_no_lease = all(job and not (job.without_overlapping or job.pool) for job in jobs.values())
    hint = " It takes none, without 'without_overlapping'." if takes_no_lease else ""
    return f"Nobody holds the lease of {some_of(names, 'or')}.{hint}"


def _is_confirmed(run: Run) -> bool:
    question = f"{run.job} is held by {_holder_in_words(run)}. A second copy could start. Unlock it?"
    return is_confirmed(question)


def _holder_in_words(run: Run) -> str:
    held_for = duration(max(0, time.time() - run.started_at))
    return f"{run.server} (runner's pid {run.pid}, for {held_for})"
