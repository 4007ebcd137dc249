"""`cronlock timeline`: draws runs as bars over time."""

import os
import shutil
import sys
import time
from collections.abc import Iterable

import click

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, whole_groups
from cronlock.cli.terminal import say, show_json
from cronlock.errors import Invalid
from cronlock.records.run import FAILURES, Outcome
from cronlock.reports.words import MOST_NAMED
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, duration, listed, quoted, relative
from cronlock.timeline.chart import Chart, read_chart
from cronlock.timeline.drawing import Drawing, Piece, since_for_all
from cronlock.timeline.layout import end_of
from cronlock.timeline.page import render_page


@click.command("timeline")
@options.names_argument
@options.tag_option
@click.option("--since", type=options.DURATION, help="Show this much of the past, up to now.")
@click.option(
    "--html",
    "page_path",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    help="Write a self-contained page instead; - for stdout. It holds the output of failed runs.",
)
@options.timezone_option
@options.json_option
@options.with_schedule(required=False)
def command(
    schedule: Schedule,
    names: tuple[str, ...],
    tags: tuple[str, ...],
    since: float | None,
    page_path: str | None,
    zone: Zone | None,
    as_json: bool,
) -> None:
    """Draw runs as bars over time, a row for each job and server.

    Without --since it shows the latest activity: some fifteen slots of a typical job. Copies that overlap
    on one server lie below each other. Where several runs share a column, the worst outcome shows.
    On a terminal a job with `for_each` shows ten items, those in trouble first, and 'NAME/*' shows all.

    \b
    Examples:
      cronlock timeline
      cronlock timeline sync-orders backup --since 6h --timezone Asia/Tokyo
      cronlock timeline --html timeline.html
    """
    _check_page_path(page_path, as_json)
    zone = zone or schedule.timezone

    backend = connect(schedule)
    jobs = _jobs_in_order_given(schedule, backend, names, tags)
    chart = read_chart(backend, schedule, jobs, since, time.time())

    if page_path:
        _write_page(page_path, render_page(chart, zone, schedule.namespace, with_earlier=not since))
    if as_json:
        show_json(chart.public())
        return
    if page_path == "-":
        return
    if not chart.rows:
        say(_why_empty(chart, backend, names, since))
    if page_path:
        say(f"Wrote {page_path}. Open it in a browser; it needs no network.")
    elif chart.rows:
        _draw(chart, zone, whole_groups(schedule, names, tags).values())


def _check_page_path(page_path: str | None, as_json: bool) -> None:
    if page_path == "":
        raise Invalid("--html is empty. Give it a file name, or - for stdout")
    if page_path == "-" and as_json:
        raise Invalid("--json and --html - would both print to stdout. Give --html a file name")


def _jobs_in_order_given(
    schedule: Schedule, backend: Backend, names: tuple[str, ...], tags: tuple[str, ...]
) -> list[str]:
    jobs: list[str] = []
    for name in names:
        jobs += find_jobs(schedule, backend, [name])
    if tags or not names:
        jobs += find_jobs(schedule, backend, (), tags)
    return list(dict.fromkeys(jobs))


def _draw(chart: Chart, zone: Zone, groups: Iterable[Job]) -> None:
    chart, notes = _with_few_items(chart, groups)
    drawing = Drawing(chart, zone, shutil.get_terminal_size().columns, sys.stdout.encoding)
    lines = ["".join(_styled(piece) for piece in line) for line in drawing.lines()]
    # With None, click colours it only on a terminal.
    click.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)
    for note in notes:
        say(note)


def _with_few_items(chart: Chart, groups: Iterable[Job]) -> tuple[Chart, list[str]]:
    """Returns the chart with only a few items of each of these jobs, and a note for each that was cut."""
    drawn = {row.job for row in chart.rows}
    troubled = _jobs_in_trouble(chart)
    left_out: set[str] = set()
    notes = []
    for group in groups:
        items = [item.name for item in group.runs_as if item.name in drawn]
        if len(items) > MOST_NAMED:
            troubled_first = sorted(items, key=lambda name: name not in troubled)
            left_out.update(troubled_first[MOST_NAMED:])
            each_item = command_line("timeline", f"{group.name}/*")
            notes.append(f"{group.name} has runs of {len(items):,} items. To draw them all: {each_item}")
    return _without_jobs(chart, left_out), notes


def _jobs_in_trouble(chart: Chart) -> set[str]:
    runs = (bar.run for row in chart.rows for bar in row.bars)
    return {run.job for run in runs if run.outcome in FAILURES or run.outcome == Outcome.MISSED}


def _without_jobs(chart: Chart, names: set[str]) -> Chart:
    return chart._replace(
        rows=[row for row in chart.rows if row.job not in names],
        runs=[run for run in chart.runs if run.job not in names],
    )


def _write_page(path: str, page: str) -> None:
    try:
        with click.open_file(path, "wb") as file:
            file.write(page.encode())
    except OSError as error:
        raise Invalid(f"cannot write the page to {quoted(path)}: {error.strerror}") from None


def _why_empty(chart: Chart, backend: Backend, names: tuple[str, ...], since: float | None) -> str:
    runs = f"runs of {listed(map(quoted, names), 'or')}" if names else "runs"
    if since and chart.runs:
        latest = relative(max(end_of(run, chart.now) for run in chart.runs), chart.now)
        advice = f"--since {since_for_all(chart)} shows all of history"
        return f"No {runs} in the last {duration(since)}. The latest was {latest}; {advice}."
    return (
        f"No {runs} are recorded yet in namespace {quoted(backend.namespace)} of {backend.label}. "
        "They appear once `cronlock run`, `work` or `exec` has had a job due."
    )


def _styled(piece: Piece) -> str:
    if not (piece.colour or piece.bold or piece.dim):
        return piece.text
    return click.style(piece.text, fg=piece.colour, bold=piece.bold or None, dim=piece.dim or None)
