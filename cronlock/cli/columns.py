"""Laying out a table within a given width. Text is wrapped or moved, and never cut off."""

import textwrap
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest

import wcwidth

_GAP = "  "
_INDENT = "    "
# Text is not wrapped to less than this, which keeps a date and its time on one line.
_NARROWEST = 25
# A longer word, such as a URL, may be broken, so that it does not take the room of other columns.
_LONGEST_WORD = 32


def lay_out(headers: Sequence[str], rows: Sequence[Sequence[str]], room: int | None) -> list[str]:
    """Returns a string for the headers and one for each row, at most `room` wide if that is given.

    Columns that find no room go below their row.
    """
    layout = _Layout(headers, rows, room)
    blocks = [layout.side_by_side(headers)]
    blocks += [layout.side_by_side(row) + layout.below(row) for row in rows]
    return ["\n".join(lines) for lines in blocks]


class _Layout:
    """The widths of one table's columns, and the lines of a row that follow from them."""

    def __init__(self, headers: Sequence[str], rows: Sequence[Sequence[str]], room: int | None) -> None:
        self._headers = headers
        self._room = room or 0
        # Most cells repeat, and measuring them is the slow part.
        self._width_of = cache(wcwidth.width)
        self._wrapped = cache(_wrapped)

        columns = [set(cells) for cells in zip(headers, *rows, strict=True)]
        # Only of the columns that find room.
        self._widths = [max(map(self._width_of, cells)) for cells in columns]
        if room:
            longest_words = [self._longest_word(cells) for cells in columns]
            self._widths = _narrowed(self._widths, longest_words, room)

    def side_by_side(self, row: Sequence[str]) -> list[str]:
        """The lines for the cells whose columns have room."""
        cells = [self._wrapped(cell, width) for cell, width in zip(row, self._widths, strict=False)]
        lines = []
        for parts in zip_longest(*cells, fillvalue=""):
            padded = [self._padded(part, width) for part, width in zip(parts, self._widths, strict=True)]
            lines.append(_GAP.join(padded).rstrip())
        return lines

    def below(self, row: Sequence[str]) -> list[str]:
        """The lines for the other cells, each after the name of its column."""
        first_moved = len(self._widths)
        lines = []
        for header, cell in zip(self._headers[first_moved:], row[first_moved:], strict=True):
            if cell:
                text = f"{header.capitalize()}: {cell}" if header else cell
                lines += [_INDENT + line for line in self._wrapped(text, self._room - len(_INDENT))]
        return lines

    def _padded(self, text: str, width: int) -> str:
        return text + " " * (width - self._width_of(text))

    def _longest_word(self, cells: set[str]) -> int:
        return max(self._width_of(word) for cell in cells for word in cell.split(" "))


def _narrowed(full_widths: list[int], longest_words: list[int], room: int) -> list[int]:
    """Returns the widths of as many of the first columns as fit. The widest gives way first."""
    least_widths = []
    for full_width, longest_word in zip(full_widths, longest_words, strict=True):
        readable_width = max(_NARROWEST, min(longest_word, _LONGEST_WORD))
        least_widths.append(min(full_width, readable_width, room))
    while _total(least_widths) > room:
        least_widths.pop()

    widths = [min(width, room) for width in full_widths[: len(least_widths)]]
    while _total(widths) > room:
        can_shrink = [column for column, width in enumerate(widths) if width > least_widths[column]]
        widest = max(can_shrink, key=lambda column: widths[column])
        widths[widest] -= 1
    return widths


def _total(widths: list[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _wrapped(text: str, width: int) -> list[str]:
    if wcwidth.width(text) <= width:
        return [text]
    # textwrap is several times as fast, but takes every character to be one column wide.
    wrap = textwrap.wrap if text.isascii() else wcwidth.wrap
    return wrap(text, max(width, 2), break_on_hyphens=False) or [""]
