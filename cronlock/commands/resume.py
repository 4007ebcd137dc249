import click

from cronlock.cli import options
from cronlock.cli.fleet import (
    connect,
    find_jobs,
    pause_targets,
    show_json_by_job,
    show_warnings,
    source_in_words,
)
from cronlock.cli.terminal import say, show_json
from cronlock.machine import operator_name
from cronlock.records.pauses import Pause
from cronlock.reports.activity import Jobs
from cronlock.reports.words import some_of
from cronlock.schedule.settings import Schedule
from cronlock.steering.pauses import resume
from cronlock.text import command_line


@click.command("resume")
@options.names_argument
@options.tag_option
@click.option("--server", type=options.NAME, help="End the pause of this server.")
@options.json_option
@options.with_schedule(required=False)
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
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags) if names or tags else {}
    targets = pause_targets(schedule, names, tags, server, jobs)
    ended, left, warnings = resume(backend, schedule, targets, operator_name())
    resumed = dict.fromkeys(each.target for each in ended)
    if as_json:
        of_server, paused = {"server": server} if server else {}, [pause.public() for pause in left]
        answers = {
            job or "": {"job": job, **of_server, "resumed": (job, server) in resumed, "paused": paused}
            for job, _ in targets
        }
        show_json_by_job(schedule, answers, names, tags) if jobs else show_json(answers[""])
    else:
        what = some_of(
            job or (f"the server {server}" if server else "all jobs") for job, _ in resumed or targets
        )
        say(
            f"Ended the pause of {what}."
            if ended
            else f"There is no pause of {what} in {source_in_words(schedule, backend)}."
        )
        _say_what_still_holds(left, jobs)
    show_warnings(warnings, schedule)


def _say_what_still_holds(left: list[Pause], jobs: Jobs) -> None:
    if any(pause.target == (None, None) for pause in left):
        say("The pause of all jobs still holds. End it with `cronlock resume`.")
        return
    groups = {job.group for job in jobs.values() if job}
    if by_name := [
        each.job for each in left if each.job and (not jobs or each.job in jobs or each.job in groups)
    ]:
        how = (
            "each with `cronlock resume NAME`"
            if by_name[1:]
            else f"it with `{command_line('resume', by_name[0])}`"
        )
        say(f"Still paused by name: {some_of(by_name)}. End {how}.")
    if not jobs and (servers := [each.server for each in left if each.server]):
        say(f"Servers still paused: {some_of(servers)}. End each with `cronlock resume --server NAME`.")
