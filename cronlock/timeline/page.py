"""The chart as one HTML file that needs nothing else."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template

from cronlock.calendar.zones import Zone
from cronlock.records.run import OUTPUT_BYTES, Outcome, Run
from cronlock.text import duration, printable, without_sequences
from cronlock.timeline import axis
from cronlock.timeline.chart import Chart
from cronlock.timeline.layout import Bar, Window, end_of, lay_out
from cronlock.timeline.marks import MARKS, mark_of

MOST_MARKS = 50_000


def render_page(
    chart: Chart,
    zone: Zone,
    namespace: str,
    *,
    with_earlier: bool,
    links: dict[str, str] | None = None,
    note: str | None = None,
) -> str:
    """The page, which opens on the chart's window. `with_earlier` adds earlier history, to zoom out to.

    `links` are the ways back, by their labels, and `note` says which jobs are left out.
    """
    style = marks_style() + _source("page.css")
    script = _source("page.js")
    frame = {"namespace": printable(namespace), "links": list((links or {}).items()), "note": note}
    data = json.dumps(_data(chart, zone, with_earlier) | frame, separators=(",", ":"))
    return Template(_source("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        # Without "<", no name or output can end the element that holds the data.
        data=data.replace("<", "\\u003c"),
    )


def marks_style() -> str:
    return _source("marks.css")


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _data(chart: Chart, zone: Zone, with_earlier: bool) -> dict[str, object]:
    """All that `page.js` draws from."""
    runs = chart.runs if with_earlier else [bar.run for row in chart.rows for bar in row.bars]
    kept = sorted(runs, key=lambda run: -end_of(run, chart.now))[:MOST_MARKS]
    earliest = chart.window.start
    if with_earlier:
        earliest = min([earliest, *(run.started_at for run in kept)])
    extent = Window(earliest, max(chart.window.end, chart.now))
    limit = None
    if len(kept) < len(runs):
        limit = (
            f"This page holds the newest {len(kept):,} of {len(runs):,} runs and skips. "
            "Name some jobs to see further back."
        )
    return {
        "now": chart.now,
        "window": chart.window,
        "extent": extent,
        "offsets": axis.offset_changes(extent, zone),
        "steps": axis.STEPS,
        "marks": [{"name": mark.name, "words": mark.words, "rank": mark.rank} for mark in MARKS],
        "limit": limit,
        "jobs": _jobs(chart, kept),
    }


def _jobs(chart: Chart, runs: list[Run]) -> list[dict[str, object]]:
    rows_by_job: dict[str, list[object]] = {}
    for row in lay_out(runs, chart.jobs, chart.now):
        bars = [_bar(bar) for bar in row.bars]
        rows_by_job.setdefault(row.job, []).append({"server": printable(row.server), "bars": bars})
    return [
        {
            "name": printable(job),
            "tags": chart.tags.get(job, []),
            "forgotten": chart.forgotten.get(job, 0),
            "rows": rows,
        }
        for job, rows in rows_by_job.items()
    ]


def _bar(bar: Bar) -> dict[str, object]:
    """One run's facts. Those that are absent or as usual are left out, to keep the page small."""
    run = bar.run
    mark = mark_of(run)
    seconds = bar.end - run.started_at if run.outcome == Outcome.RUNNING else run.seconds
    facts = {
        "mark": MARKS.index(mark),
        "start": run.started_at,
        "end": round(bar.end, 3),
        "lane": bar.lane,
        "slot": run.slot,
        "outcome": printable(run.outcome) if mark.name == "other" else None,
        "took": None if seconds is None else duration(seconds),
        "status": run.exit_code,
        "attempts": None if run.attempts == 1 else run.attempts,
        "trigger": None if run.trigger == "schedule" else printable(run.trigger),
        **_texts(run),
    }
    return {name: value for name, value in facts.items() if value is not None}


def _texts(run: Run) -> dict[str, str | None]:
    """What people and the job wrote, made fit to show."""
    texts: dict[str, str | None] = {}
    if run.by is not None:
        texts["by"] = printable(run.by)
    if run.reason is not None:
        texts["reason"] = printable(run.reason)
    if run.output is not None:
        texts["output"] = readable(run.output)
        texts["cut"] = note_on_cut(run.output) if run.output else ""
    return texts


def readable(output: str) -> str:
    """A job's output without terminal sequences, and with other control characters spelled out."""
    lines = without_sequences(output).rstrip().splitlines()
    return "\n".join(printable(line.expandtabs()) for line in lines)


def note_on_cut(output: str) -> str | None:
    """A note for a failed run's output that may have lost its start.

    History does not record whether it cut one. Any that it did cut is `OUTPUT_BYTES` long as JSON.
    """
    is_long = len(json.dumps(output)) >= OUTPUT_BYTES
    return (
        "The start may be missing: the backend has only the end of a failed run's output."
        if is_long
        else None
    )


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
