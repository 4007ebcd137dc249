import time
from shlex import join

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, pause_targets, show_each, where
from cronlock.cli.terminal import complain, local_time, say, show_json
from cronlock.machine import operator_name
from cronlock.records.pauses import PAUSES_GOOD_FOR, Pause, change_pauses, read_pauses
from cronlock.records.run import Run
from cronlock.records.servers import read_servers
from cronlock.reports.activity import Jobs, read_activity
from cronlock.schedule.settings import Schedule
from cronlock.text import listed, relative, suggestion

_LONGEST_REASON = 500


@click.command("pause")
@options.names_argument
@options.tag_option
@click.option("--server", type=options.NAME, help="Hold back this server instead. The others take its slots.")
@click.option("--wait", is_flag=True, help="Return only when nothing that it covers is running.")
@click.option("--for", "seconds", type=options.DURATION, help="Resume by itself after this long, like 2h.")
@click.option("--reason", metavar="TEXT", help="Shown by `status`, `why` and each skip.")
@options.json_option
@options.with_schedule(required=False)
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    server: str | None,
    wait: bool,
    seconds: float | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Hold back some jobs, all jobs, or one server.

    Copies that are running go on. A job with even_when_paused runs through a pause of all jobs, but not
    through its own, or its server's.

    \b
    Examples:
      cronlock pause --for 15m --reason "deploy" --wait
      cronlock pause sync-orders
      cronlock pause --server web-2 --wait
    """
    if reason and len(reason) > _LONGEST_REASON:
        raise click.UsageError(f"--reason takes at most {_LONGEST_REASON} characters")
    backend = connect(schedule)
    jobs, now = find_jobs(schedule, backend, names, tags), time.time()
    targets, earlier = pause_targets(names, tags, server, jobs), read_pauses(backend)
    pauses = [
        Pause(job, operator_name(), reason, now, seconds and now + seconds, server) for job, _ in targets
    ]
    change_pauses(backend, add=pauses)
    warnings = [
        f"this replaces an earlier pause: {earlier[each].in_words()}" for each in targets if each in earlier
    ]
    if server and server not in (known := [each.name for each in read_servers(backend)]):
        warnings.append(f"no server named {server} has been seen.{suggestion(server, known)}")
    warnings += _how_it_may_be_forgotten(backend)
    is_of_fleet = not (names or tags or server)
    exempt = [job.name for job in schedule.jobs if job.even_when_paused] if is_of_fleet else []
    covered = {name: job for name, job in jobs.items() if name not in exempt}
    if as_json:
        answers = [pause.public() | {"warnings": warnings} for pause in pauses]
        show_each(answers, names, tags, jobs) if names or tags else show_json(answers[0])
    else:
        what = f"the server {server}" if server else "all jobs" if is_of_fleet else listed(jobs)
        say(f"Paused {what} in {where(schedule, backend)} until {_end(pauses, schedule)}.")
        if exempt:
            say(f"Not held back, because of even_when_paused: {listed(exempt)}.")
        if running := _running(backend, covered if wait else jobs, server):
            say(f"Still running: {listed(f'{run.job} on {run.server}' for run in running)}.")
    for warning in warnings:
        complain(f"warning: {warning}")
    if wait:
        # A runner that has just read the pauses may still begin a slot, and history shows it a moment later.
        time.sleep(PAUSES_GOOD_FOR + 1.5)
        while _running(backend, covered if names or tags else _all_but(exempt, schedule, backend), server):
            time.sleep(0.5)
        if not as_json:
            say("Nothing that it covers is running now.")


def _all_but(exempt: list[str], schedule: Schedule, backend: Backend) -> Jobs:
    """Asked anew each time, because a first `exec` may have made itself known meanwhile."""
    return {name: job for name, job in find_jobs(schedule, backend).items() if name not in exempt}


def _running(backend: Backend, jobs: Jobs, server: str | None) -> list[Run]:
    return [run for run in read_activity(backend, jobs).running if server in (None, run.server)]


def _end(pauses: list[Pause], schedule: Schedule) -> str:
    pause = pauses[0]
    if pause.until:
        return f"{local_time(pause.until, schedule.timezone)} ({relative(pause.until, pause.since)})"
    words = ["--server", pause.server] if pause.server else [each.job for each in pauses if each.job]
    return f"`{join(['cronlock', 'resume', *words])}`" if len(words) <= 3 else "they are resumed"


def _how_it_may_be_forgotten(backend: Backend) -> list[str]:
    risks = backend.call(lambda store: store.risks())
    if backend.store.volatile and not risks:
        risks = ["It keeps nothing over a restart."]
    local = [] if backend.store.shared else ["this backend is local, so other machines do not see the pause."]
    return local + ([f"the backend may forget this pause. {' '.join(risks)}"] if risks else [])
