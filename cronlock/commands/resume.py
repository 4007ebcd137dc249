import click

from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, where
from cronlock.cli.terminal import say, show_json
from cronlock.records.pauses import read_pauses, set_pause
from cronlock.schedule.settings import Schedule
from cronlock.text import listed


@click.command("resume")
@options.optional_name_argument
@options.json_option
@options.with_schedule(required=False)
def command(schedule: Schedule, name: str | None, as_json: bool) -> None:
    """End the pause of one job, or the pause of all jobs.

    Ending the pause of all jobs leaves those that were paused by name paused.

    \b
    Examples:
      cronlock resume
      cronlock resume sync-orders
    """
    backend = connect(schedule)
    if name is not None:
        find_jobs(schedule, backend, name)
    pauses = read_pauses(backend)
    if ended := pauses.pop(name, None):
        set_pause(backend, name, None)
    if as_json:
        show_json(
            {"job": name, "resumed": bool(ended), "paused": [pause.public() for pause in pauses.values()]}
        )
        return
    if ended:
        say(f"Ended the pause of {name or 'all jobs'}.")
    else:
        say(f"There is no pause of {name or 'all jobs'} in {where(schedule, backend)}.")
    if None in pauses:
        say("The pause of all jobs still holds. End it with `cronlock resume`.")
    elif pauses and not name:
        say(f"Still paused by name: {listed(map(str, pauses))}. End each with `cronlock resume NAME`.")
