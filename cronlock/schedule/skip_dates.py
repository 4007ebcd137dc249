"""The key `skip_dates`: dates, files of dates, and countries' holidays."""

import re
from typing import Any, NamedTuple

from cronlock.calendar.dates import (
    Dates,
    DatesBuilder,
    has_year,
    holidays_in_words,
    is_shaped_like_dates,
    parse_dates,
    with_dots_settled,
    without_inner_commas,
)
from cronlock.calendar.public_holidays import parse_place
from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.keys import Context, Kind, Section, key
from cronlock.schedule.list_file import Line, cells_of, read_lines, without_invisible
from cronlock.text import quoted

# Each is stored in the job's slot record, which has room for no more.
MOST_DATES = 1000
_HEADINGS = {"date", "dates", "day", "days", "datum", "holiday", "holidays"}


class SkipDates(NamedTuple):
    """As they are written. The files are read for each job, so that a bad one stops only its own jobs."""

    dates: Dates | None
    files: tuple[str, ...]


class DateSource(Section):
    file = key(kinds.PATH, None, "A file with a date or a range on each line.")
    holidays = key(
        kinds.from_text(parse_place),
        None,
        "The public holidays of a country or a part of it, such as US or DE-BY. Needs the 'holidays' extra.",
    )


def _skip_dates(node: Node, context: Context) -> SkipDates:
    texts: list[str] = []
    files = []
    places = []
    for entry in node.as_list():
        if entry.kind != "mapping":
            texts += kinds.texts(entry)
            continue
        source = DateSource.parse(entry, context)
        if not source.file and not source.holidays:
            raise Misplaced(entry.line, "write {file: closed.txt} or {holidays: DE-BY}")
        if source.file:
            files.append(source.file)
        if source.holidays:
            places.append(holidays_in_words(source.holidays))
    # YAML has cut "[Jan 15, 2027]" in two as well, so they are first joined.
    joined = without_inner_commas(without_invisible(",".join(texts)))
    entries = (*filter(None, joined.split(",")), *places)
    return SkipDates(parse_dates(entries) if entries else None, tuple(files))


def parse_date_file(data: bytes) -> Dates:
    """The dates in a file. Raises `Misplaced`, with a line of that file."""
    found = _entries_in(data)
    builder = DatesBuilder()
    for text, number in zip(with_dots_settled(list(found)), found.values(), strict=True):
        try:
            builder.add(text)
        except Invalid as error:
            raise Misplaced(number, str(error)) from None
    return builder.build()


def _entries_in(data: bytes) -> dict[str, int]:
    """Each date or range as it is written, with its line."""
    found: dict[str, int] = {}
    heading = None
    for line in read_lines(data, "dates"):
        cells = cells_of(line._replace(text=without_inner_commas(line.text)))
        if not found and _is_heading(cells):
            heading = line
        elif cells:
            found.setdefault(_date_among(cells, line), line.number)
    if heading and not found:
        cure = "If there are no dates on purpose, write only the line '# none' in it"
        raise Misplaced(heading.number, f"it has nothing but a heading. {cure}")
    return found


def _is_heading(cells: list[str]) -> bool:
    return any(cell.lower() in _HEADINGS for cell in cells) and not any(map(is_shaped_like_dates, cells))


def _date_among(cells: list[str], line: Line) -> str:
    """The one cell with a date. The others, such as the holiday's name, are passed over."""
    dates = [cell for cell in cells if is_shaped_like_dates(cell)]
    if any(map(has_year, dates)):
        # Beside a full date, "4th of July" is a name.
        dates = [cell for cell in dates if has_year(cell) or not re.search("[A-Za-z]", cell)]
    if len(dates) > 1:
        cure = "Give each its own line, or write a range like 2026-12-24..2027-01-02"
        raise Misplaced(line.number, f"{quoted(line.text)} has several dates. {cure}")
    if not dates:
        cure = "Write it like 2026-12-24, and put a # before any other words"
        if any(re.fullmatch("[0-9]{5}", cell) for cell in cells):
            cure = "It looks like a spreadsheet's number of a day. Format that column as a date"
        raise Misplaced(line.number, f"{quoted(line.text)} is not a date. {cure}")
    return dates[0]


_SHAPES = [kinds.TEXT.schema, DateSource.schema()]
# `Job.parse_values` turns these into `skip_dates` and `date_files`.
SKIP_DATES: Kind[Any] = Kind(
    _skip_dates, {"anyOf": [*_SHAPES, {"type": "array", "items": {"anyOf": _SHAPES}}]}
)
