"""The chart as lines of text."""

import codecs
import math
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from cronlock.calendar.timing import DAY, HOUR
from cronlock.calendar.zones import Zone
from cronlock.text import count, duration, relative
from cronlock.timeline import axis
from cronlock.timeline.cells import shortened, showable, width_of
from cronlock.timeline.chart import Chart
from cronlock.timeline.layout import Row
from cronlock.timeline.marks import MARKS, Mark, mark_of

_NARROWEST = 20
_MOST_LANES = 8
_LINES_ON_A_SCREEN = 24


class Piece(NamedTuple):
    """Some text in one style."""

    text: str
    colour: str | None = None
    bold: bool = False
    dim: bool = False


class _Frame(NamedTuple):
    edge: str
    corner: str
    rule: str
    notch: str
    forgotten: str
    ellipsis: str


_UNICODE_FRAME = _Frame(edge="│", corner="└", rule="─", notch="┬", forgotten="░", ellipsis="…")
_ASCII_FRAME = _Frame(edge="|", corner="+", rule="-", notch="+", forgotten=":", ellipsis="~")


class _Stroke(NamedTuple):
    """The cells of a run's whole bar, or only the cell in which it starts."""

    mark: Mark
    lane: int
    columns: range
    is_start: bool


Line = list[Piece]


class Drawing:
    def __init__(self, chart: Chart, zone: Zone, width: int, encoding: str) -> None:
        self._chart = chart
        self._zone = zone
        self._width = max(width, _NARROWEST)
        self._encoding = encoding
        self._is_unicode = codecs.lookup(encoding).name.startswith("utf")
        self._frame = _UNICODE_FRAME if self._is_unicode else _ASCII_FRAME
        self._labels = _server_labels({row.server for row in chart.rows}, self._width // 4)
        longest = max(width_of(showable(label, encoding)) for label in self._labels.values())
        self._label_width = min(longest, self._width // 4)
        # An indent of two, the label, a space and the edge.
        self._columns = self._width - self._label_width - 4

    def lines(self) -> list[Line]:
        body = self._body()
        rule, times = self._axis()
        lines = [[Piece(text)] for text in self._wrapped(self._heading())]
        lines.append([])
        if len(body) > _LINES_ON_A_SCREEN:
            lines.append(times)  # Those at the bottom are out of sight from up here.
        lines += [*body, rule, times, []]
        lines += self._legend()
        for note in self._notes():
            lines += [[Piece(text, dim=True)] for text in self._wrapped(note)]
        return lines

    def _body(self) -> list[Line]:
        """Each job's name, and below it a row for each server."""
        body: list[Line] = []
        for job, rows in groupby(self._chart.rows, key=lambda row: row.job):
            body.append([Piece(self._fitted(job, self._width), bold=True)])
            for row in rows:
                body.extend(self._row(row))
        return body

    def _heading(self) -> str:
        window = self._chart.window
        now = self._chart.now
        start = self._zone.local(window.start)
        end = self._zone.local(window.end)
        day = "" if start.date() == end.date() else f"{end:%a %Y-%m-%d} "
        first_zone = "" if start.tzname() == end.tzname() else f" {start:%Z}"
        ago = f", ending {relative(window.end, now)}" if now - window.end >= 1 else ""
        times = f"{start:%a %Y-%m-%d %H:%M:%S}{first_zone} to {day}{end:%H:%M:%S %Z}"
        return f"{times} ({duration(int(window.seconds))}{ago})"

    def _row(self, row: Row) -> Iterator[Line]:
        label = self._fitted(self._labels[row.server], self._label_width)
        for cells in self._lanes(row):
            margin = f"  {label}{' ' * (self._label_width - width_of(label))} "
            yield [Piece(margin), Piece(self._frame.edge, dim=True), *_joined(cells)]
            label = ""

    def _lanes(self, row: Row) -> list[list[Piece]]:
        """The cells of each of the row's lines."""
        unknown = self._forgotten_columns(row.job)
        empty = [Piece(self._frame.forgotten, dim=True)] * unknown + [Piece(" ")] * (self._columns - unknown)
        lanes = [list(empty) for _ in range(min(row.lanes, _MOST_LANES))]
        # Later strokes cover earlier ones: the worse outcome wins a cell, and a start wins over a bar.
        for stroke in sorted(self._strokes(row), key=lambda stroke: (stroke.mark.rank, stroke.is_start)):
            glyphs = self._glyphs(stroke.mark)
            cell = Piece(glyphs[0] if stroke.is_start else glyphs[-1], stroke.mark.colour)
            lanes[stroke.lane][stroke.columns.start : stroke.columns.stop] = [cell] * len(stroke.columns)
        return lanes

    def _strokes(self, row: Row) -> Iterator[_Stroke]:
        for bar in row.bars:
            mark = mark_of(bar.run)
            lane = min(bar.lane, _MOST_LANES - 1)
            first = self._column(bar.run.started_at)
            last = min(max(first, round(self._position(bar.end)) - 1), self._columns - 1)
            yield _Stroke(mark, lane, range(first, last + 1), is_start=False)
            if bar.run.started_at >= self._chart.window.start:
                yield _Stroke(mark, lane, range(first, first + 1), is_start=True)

    def _axis(self) -> tuple[Line, Line]:
        """The rule with its notches, and the times that stand below them."""
        margin = self._width - self._columns
        rule = [self._frame.rule] * self._columns
        times = ""
        for instant, label in axis.labels(self._chart.window, self._zone, self._columns):
            column = self._column(instant)
            rule[column] = self._frame.notch
            if len(times) < margin + column <= self._width - len(label):
                times = times.ljust(margin + column) + label
        return [Piece(self._frame.corner.rjust(margin) + "".join(rule), dim=True)], [Piece(times)]

    def _legend(self) -> list[Line]:
        gap = Piece("   ")
        lines: list[Line] = []
        for sample, words in self._legend_entries():
            entry = [sample, Piece(" " + self._fitted(words, self._width - len(sample.text) - 1))]
            if lines and _length([*lines[-1], gap, *entry]) <= self._width:
                lines[-1] += [gap, *entry]
            else:
                lines.append(entry)
        return lines

    def _legend_entries(self) -> list[tuple[Piece, str]]:
        """A sample of each mark in the chart, and what it means."""
        used = {mark_of(bar.run) for row in self._chart.rows for bar in row.bars}
        entries = [(Piece(self._glyphs(mark), mark.colour), mark.words) for mark in MARKS if mark in used]
        if any(self._forgotten_columns(row.job) for row in self._chart.rows):
            entries.append((Piece(self._frame.forgotten, dim=True), "history incomplete"))
        return entries

    def _notes(self) -> Iterator[str]:
        chart = self._chart
        lanes = max(row.lanes for row in chart.rows)
        if lanes > _MOST_LANES:
            yield f"A row has {lanes} lanes. Those from the {_MOST_LANES}th on share a line."
        if sum(len(row.bars) for row in chart.rows) < len(chart.runs):
            unseen = len({run.job for run in chart.runs} - {row.job for row in chart.rows})
            jobs = f", with {count(unseen, 'more job')}" if unseen else ""
            yield f"There is earlier history{jobs}: --since {since_for_all(chart)} shows it all."

    def _forgotten_columns(self, job: str) -> int:
        return max(0, min(round(self._position(self._chart.forgotten.get(job, 0))), self._columns))

    def _position(self, instant: float) -> float:
        return (instant - self._chart.window.start) / self._chart.window.seconds * self._columns

    def _column(self, instant: float) -> int:
        return max(0, min(int(self._position(instant)), self._columns - 1))

    def _glyphs(self, mark: Mark) -> str:
        return mark.glyphs if self._is_unicode else mark.ascii_glyphs

    def _fitted(self, text: str, width: int) -> str:
        return shortened(showable(text, self._encoding), width, self._frame.ellipsis)

    def _wrapped(self, text: str) -> list[str]:
        return textwrap.wrap(text, self._width, break_on_hyphens=False)


def since_for_all(chart: Chart) -> str:
    """A value for --since that reaches the oldest run, and still does when it has been typed."""
    age = chart.now - min(run.started_at for run in chart.runs) + 60
    if age > 2 * DAY:
        return f"{math.ceil(age / DAY)}d"
    if age > 2 * HOUR:
        return f"{math.ceil(age / HOUR)}h"
    return f"{math.ceil(age / 60)}m"


def _server_labels(servers: set[str], room: int) -> dict[str, str]:
    """Each server's label. If room is short, a domain that all share is dropped: it tells none apart."""
    domains = {server.partition(".")[2] for server in servers}
    drop_domain = len(domains) == 1 and max(map(width_of, servers)) > room
    return {server: server.partition(".")[0] if drop_domain else server for server in servers}


def _length(line: Line) -> int:
    return sum(len(piece.text) for piece in line)


def _joined(cells: list[Piece]) -> Line:
    """The cells as few pieces, without the blanks at the end."""
    pieces = [cell._replace(text=cell.text * len(list(same))) for cell, same in groupby(cells)]
    return pieces[:-1] if pieces[-1].text.isspace() else pieces
