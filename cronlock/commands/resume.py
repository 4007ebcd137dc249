import click

from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, pause_targets, show_each, where
from cronlock.cli.terminal import say, show_json
from cronlock.records.pauses import change_pauses, read_pauses
from cronlock.schedule.settings import Schedule
from cronlock.text import listed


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

    Ending the pause of all jobs does not end the pauses of single jobs or servers.

    \b
    Examples:
      cronlock resume
      cronlock resume sync-orders
    """
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags) if names or tags else {}
    targets, pauses = pause_targets(names, tags, server, jobs), read_pauses(backend)
    if ended := {target: pauses.pop(target) for target in targets if target in pauses}:
        change_pauses(backend, end=list(ended.values()))
    if as_json:
        left = [pause.public() for pause in pauses.values()]
        of_server = {"server": server} if server else {}
        answers = [
            {"job": target[0], **of_server, "resumed": target in ended, "paused": left} for target in targets
        ]
        show_each(answers, names, tags, jobs) if jobs else show_json(answers[0])
        return
    what = listed(job or (f"the server {server}" if server else "all jobs") for job, _ in ended or targets)
    say(
        f"Ended the pause of {what}."
        if ended
        else f"There is no pause of {what} in {where(schedule, backend)}."
    )
    if (None, None) in pauses:
        say("The pause of all jobs still holds. End it with `cronlock resume`.")
    elif not jobs:
        if by_name := [job for job, _ in pauses if job]:
            say(f"Still paused by name: {listed(by_name)}. End each with `cronlock resume NAME`.")
        if servers := [name for _, name in pauses if name]:
            say(f"Servers still paused: {listed(servers)}. End each with `cronlock resume --server NAME`.")
