"""`cronlock metrics`: each job's health, for Prometheus."""

from datetime import datetime

import click

from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, source_in_words
from cronlock.cli.terminal import complain, show_json
from cronlock.reports.health import read_health
from cronlock.reports.prometheus import prometheus_text
from cronlock.reports.status import read_status
from cronlock.schedule.settings import Schedule


@click.command("metrics")
@options.names_argument
@options.tag_option
@options.at_option
@options.json_option
@options.with_schedule(required=False, or_last_good=True)
def command(
    schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], at: datetime | None, as_json: bool
) -> None:
    """Print each job's health in Prometheus' text format.

    \b
    Example, for node_exporter's textfile collector:
      /usr/local/bin/cronlock metrics > cronlock.tmp && mv cronlock.tmp cronlock.prom
    """
    instant = options.instant_of(at, schedule.timezone) if at else None

    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    status = read_status(backend, schedule, jobs, instant)
    if names or tags:
        status = status.without_other_jobs()
    health = list(read_health(backend, status))

    if not health:
        complain(f"warning: no job is known in {source_in_words(schedule, backend)}")
    if as_json:
        show_json([of_job._asdict() for of_job in health])
    else:
        click.echo(prometheus_text(schedule, status.troubles, health).encode(errors="replace"))
