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


Line = list[Piece]


class Drawing:
    def __init__(self, chart: Chart, zone: Zone, width: int, encoding: str) -> None:
        self._chart = chart
        self._zone = zone
        self._width = max(width, _NARROWEST)
        self._encoding = encoding
        self._is_unicode = codecs.lookup(encoding).name.startswith("utf")
        self._frame = _Frame(*"│└─┬░…") if self._is_unicode else _Frame(*"|+-+:~")
        self._labels = _server_labels({row.server for row in chart.rows}, self._width // 4)
        longest = max(width_of(showable(label, encoding)) for label in self._labels.values())
        self._label_width = min(longest, self._width // 4)
        # An indent of two, the label, a space and the edge.
        self._columns = self._width - self._label_width - 4

    def lines(self) -> list[Line]:
        body: list[Line] = []
        for job, rows in groupby(self._chart.rows, key=lambda row: row.job):
            body.append([Piece(self._fitted(job, self._width), bold=True)])
            body += [line for row in rows for line in self._row(row)]
        rule, times = self._axis()
        above = [times] if len(body) > _LINES_ON_A_SCREEN else []
        notes = [[Piece(line, dim=True)] for note in self._notes() for line in self._wrapped(note)]
        heading = [[Piece(line)] for line in self._wrapped(self._heading())]
        return [*heading, [], *above, *body, rule, times, [], *self._legend(), *notes]

    def _heading(self) -> str:
        window, now = self._chart.window, self._chart.now
        start, end = self._zone.local(window.start), self._zone.local(window.end)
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
        unknown = self._forgotten_columns(row.job)
        empty = [Piece(self._frame.forgotten, dim=True)] * unknown + [Piece(" ")] * (self._columns - unknown)
        lanes = [list(empty) for _ in range(min(row.lanes, _MOST_LANES))]
        strokes = []
        for bar in row.bars:
            mark, lane = mark_of(bar.run), min(bar.lane, _MOST_LANES - 1)
            first = self._column(bar.run.started_at)
            last = min(max(first, round(self._position(bar.end)) - 1), self._columns - 1)
            strokes.append((mark, False, lane, range(first, last + 1)))
            if bar.run.started_at >= self._chart.window.start:
                strokes.append((mark, True, lane, range(first, first + 1)))
        # Later strokes cover earlier ones: the worse outcome wins a cell, and a start wins over a bar.
        for mark, is_start, lane, columns in sorted(strokes, key=lambda stroke: (stroke[0].rank, stroke[1])):
            cell = Piece(self._glyphs(mark)[0 if is_start else -1], mark.colour)
            lanes[lane][columns.start : columns.stop] = [cell] * len(columns)
        return lanes

    def _axis(self) -> tuple[Line, Line]:
        margin = self._width - self._columns
        rule, times = [self._frame.rule] * self._columns, ""
        for instant, label in axis.labels(self._chart.window, self._zone, self._columns):
            column = self._column(instant)
            rule[column] = self._frame.notch
            if len(times) < margin + column <= self._width - len(label):
                times = times.ljust(margin + column) + label
        return [Piece(self._frame.corner.rjust(margin) + "".join(rule), dim=True)], [Piece(times)]

    def _legend(self) -> list[Line]:
        used = {mark_of(bar.run) for row in self._chart.rows for bar in row.bars}
        entries = [(Piece(self._glyphs(mark), mark.colour), mark.words) for mark in MARKS if mark in used]
        if any(self._forgotten_columns(row.job) for row in self._chart.rows):
            entries.append((Piece(self._frame.forgotten, dim=True), "history incomplete"))
        lines: list[Line] = []
        for sample, words in entries:
            entry = [sample, Piece(" " + self._fitted(words, self._width - len(sample.text) - 1))]
            if lines and sum(len(piece.text) for piece in lines[-1] + entry) + 3 <= self._width:
                lines[-1] += [Piece("   "), *entry]
            else:
                lines.append(entry)
        return lines

    def _notes(self) -> Iterator[str]:
        chart = self._chart
        if (lanes := max(row.lanes for row in chart.rows)) > _MOST_LANES:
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
    size, unit = (DAY, "d") if age > 2 * DAY else (HOUR, "h") if age > 2 * HOUR else (60, "m")
    return f"{math.ceil(age / size)}{unit}"


def _server_labels(servers: set[str], room: int) -> dict[str, str]:
    """If room is short, a domain that all share goes first, because it tells none of them apart."""
    domains = {server.partition(".")[2] for server in servers}
    drop_domain = len(domains) == 1 and max(map(width_of, servers)) > room
    return {server: server.partition(".")[0] if drop_domain else server for server in servers}


def _joined(cells: list[Piece]) -> Line:
    pieces = [cell._replace(text=cell.text * len(list(same))) for cell, same in groupby(cells)]
    return pieces[:-1] if pieces[-1].text.isspace() else pieces
