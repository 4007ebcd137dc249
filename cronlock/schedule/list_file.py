"""A file with one entry on each line, as people type or export it: a list of items, or of dates."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cronlock.schedule.document import Misplaced

_LARGEST_FILE = 2 << 20
# What a paste from a page or a document brings along: marks of direction, and signs without width.
_INVISIBLE = "[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
# Between letters they are part of Persian and other writing.
_JOINERS = "\u200c\u200d"
_QUOTED_OR_COMMENT = r'("[^"]*")|(?<!\S)#.*'
_CELL = r"""(?x) \ *+
    (?: " (?P<double> (?:[^"]|"")*+ ) " \ *+
      | ' (?P<single> [^']*+ ) ' \ *+
      | [\u201c\u201e] (?P<curly> [^\u201c\u201d\u201e]*+ ) [\u201c\u201d] \ *+
      | (?P<bare> [^,;\t]*+ ) )
    (?: [,;\t] | $ )"""
# Only a line with one of these needs a closer look. A tick may have to read 10,000 others.
_SIGNS_OF_CELLS = frozenset(",;\t\"'\u201c\u201e" + _JOINERS)
_OTHER_FORMATS = {
    r"(?=.*[-=]{3})[-=+|: ]+|\(\d+ rows?\)|\|.*\||[\u2500-\u257f].*": (
        "this is the frame of a table, or of a YAML document. Export the values alone, "
        "as `psql -At` and `mysql -NB` do"
    ),
    r"""[\[{] *+(["'\[\]{}].*|[0-9]+[,\]].*)?""": (
        "this is JSON. Write one value on each line, as `jq -r '.[]'` does"
    ),
    r"[-*\u2022] .*": "this is a list in YAML or Markdown. Remove the sign before each entry",
    r"```.*": "this line belongs to Markdown. Remove it",
    r"BEGIN:VCALENDAR": "this is an iCalendar file. Write one date on each line",
}
# Tells Excel what stands between the cells.
_SEPARATOR_LINES = ("sep=;", "sep=,")


class Line(NamedTuple):
    number: int
    # Without its comment, and without what cannot be seen.
    text: str


def read_lines(data: bytes, entries: str) -> Iterator[Line]:
    """The lines that have a value. Raises `Misplaced`. `entries` says what the file lists, for messages."""
    text = _decoded(data)
    if re.fullmatch("[\\s,;\"']*", text):
        # That is what an export leaves behind when it fails, or while it is being written.
        raise Misplaced(
            1, f"it is empty. If there are no {entries} on purpose, write the line '# none' in it"
        )
    any_other_format = re.compile("|".join(_OTHER_FORMATS))
    for number, line in enumerate(re.split("\r\n?|\n", text), 1):
        if "#" in line:
            line = re.sub(_QUOTED_OR_COMMENT, r"\1", line)
        line = line.strip()
        if any_other_format.fullmatch(line):
            raise Misplaced(number, _which_other_format(line))
        if line and line not in _SEPARATOR_LINES:
            yield Line(number, line)


def _decoded(data: bytes) -> str:
    if len(data) > _LARGEST_FILE:
        raise Misplaced(1, f"it is larger than {_LARGEST_FILE >> 20} MiB. Split it among several jobs")
    try:
        return without_invisible(data.decode())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Misplaced(line, "it is not UTF-8 text. Save it as that") from None


def without_invisible(text: str) -> str:
    if text.isascii():
        return text
    return re.sub(_INVISIBLE, "", text).replace("\N{NO-BREAK SPACE}", " ")


def _which_other_format(line: str) -> str:
    return next(problem for pattern, problem in _OTHER_FORMATS.items() if re.fullmatch(pattern, line))


def cells_of(line: Line) -> list[str]:
    """The values between commas, semicolons and tabs that are not empty, without their quotes."""
    if _SIGNS_OF_CELLS.isdisjoint(line.text):
        return [line.text]
    cells = []
    for found in re.finditer(_CELL, line.text):
        cell = found[found.lastgroup or "bare"]
        if found.lastgroup == "double":
            cell = cell.replace('""', '"')
        elif found.lastgroup == "bare" and cell.startswith('"'):
            raise Misplaced(line.number, "a quote is not closed at the end of its value. Correct it")
        if cell := cell.strip().strip(_JOINERS).strip():
            cells.append(cell)
    return cells
