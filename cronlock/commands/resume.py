"""`cronlock resume`: ends pauses."""

import click

from cronlock.cli import options
from cronlock.cli.fleet import (
    connect_to_steer,
    find_jobs,
    pause_targets,
    show_json_by_job,
    show_warnings,
    source_in_words,
    targets_in_words,
)
from cronlock.cli.terminal import say, show_json
from cronlock.machine import operator_name
from cronlock.records.pauses import Pause, Target
from cronlock.reports.activity import Jobs
from cronlock.reports.words import some_of
from cronlock.schedule.settings import Schedule
from cronlock.steering.pauses import Resumed, resume
from cronlock.text import command_line


@click.command("resume")
@options.names_argument
@options.tag_option
@click.option("--server", type=options.NAME, help="End the pause of this server.")
@options.json_option
@options.with_schedule(required=False, or_last_good=True)
def command(
    schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], server: str | None, as_json: bool
) -> None:
    """End the pause of some jobs, of all jobs, or of one server.

    Ending the pause of all jobs does not end the pauses of single jobs or servers. Nor does ending that of
    a job with `for_each` end those of single items: 'NAME/*' does.

    \b
    Examples:
      cronlock resume
      cronlock resume sync-orders
    """
    backend = connect_to_steer(schedule)
    jobs = find_jobs(schedule, backend, names, tags) if names or tags else {}
    targets = pause_targets(schedule, names, tags, server, jobs)

    resumed = resume(backend, schedule, targets, operator_name())

    if not as_json:
        _show_ended(resumed.ended, targets, source_in_words(schedule, backend))
        _show_what_still_holds(resumed.left, jobs)
    elif jobs:
        show_json_by_job(schedule, _public(resumed, targets), names, tags)
    else:
        show_json(_public(resumed, targets)[""])
    show_warnings(resumed.warnings, schedule)


def _public(resumed: Resumed, targets: list[Target]) -> dict[str, object]:
    """An answer for each target, by its job's name. That for a server or the fleet has the name ""."""
    ended = {pause.target for pause in resumed.ended}
    still_paused = [pause.public() for pause in resumed.left]
    answers: dict[str, object] = {}
    for job, server in targets:
        answer: dict[str, object] = {"job": job}
        if server:
            answer["server"] = server
        answers[job or ""] = answer | {"resumed": (job, server) in ended, "paused": still_paused}
    return answers


def _show_ended(ended: list[Pause], targets: list[Target], source: str) -> None:
    if ended:
        ended_targets = dict.fromkeys(pause.target for pause in ended)
        say(f"Ended the pause of {targets_in_words(ended_targets)}.")
    else:
        say(f"There is no pause of {targets_in_words(targets)} in {source}.")


def _show_what_still_holds(left: list[Pause], jobs: Jobs) -> None:
    """Names the pauses that still hold back the jobs, or without any jobs all the pauses."""
    if any(pause.target == (None, None) for pause in left):
        say("The pause of all jobs still holds. End it with `cronlock resume`.")
        return
    paused_jobs = [pause.job for pause in left if pause.job]
    if jobs:
        groups = {job.group for job in jobs.values() if job}
        _show_paused_jobs([name for name in paused_jobs if name in jobs or name in groups])
    else:
        _show_paused_jobs(paused_jobs)
        _show_paused_servers([pause.server for pause in left if pause.server])


def _show_paused_jobs(names: list[str]) -> None:
    if len(names) > 1:
        say(f"Still paused by name: {some_of(names)}. End each with `cronlock resume NAME`.")
    elif names:
        say(f"Still paused by name: {names[0]}. End it with `{command_line('resume', names[0])}`.")


def _show_paused_servers(servers: list[str]) -> None:
    if servers:
        say(f"Servers still paused: {some_of(servers)}. End each with `cronlock resume --server NAME`.")
