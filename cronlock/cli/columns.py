"""Laying out a table within a given width. Text is wrapped or moved, and never cut off."""

import textwrap
from collections.abc import Sequence
from functools import cache

import wcwidth

_GAP = "  "
_INDENT = "    "
# Text is not wrapped to less than this, which keeps a date and its time on one line.
_NARROWEST = 25
# A longer word, such as a URL, may be broken, so that it does not take the room of other columns.
_LONGEST_WORD = 32


def lay_out(headers: Sequence[str], rows: Sequence[Sequence[str]], room: int | None) -> list[str]:
    """A string for the headers and one for each row. Columns that find no room go below their row."""
    # Most cells repeat, and measuring them is the slow part.
    width_of, wrapped = cache(wcwidth.width), cache(_wrapped)
    columns = [set(cells) for cells in zip(headers, *rows, strict=True)]
    widths = [max(map(width_of, cells)) for cells in columns]
    if room:
        words = [max(width_of(word) for cell in cells for word in cell.split(" ")) for cells in columns]
        widths = _narrowed(widths, words, room)

    def beside(row: Sequence[str]) -> list[str]:
        cells = [wrapped(cell, width) for cell, width in zip(row, widths, strict=False)]
        lines = [""] * max(map(len, cells))
        for parts, width in zip(cells, widths, strict=True):
            for number in range(len(lines)):
                part = parts[number] if number < len(parts) else ""
                lines[number] += part + " " * (width - width_of(part)) + _GAP
        return [line.rstrip() for line in lines]

    def below(row: Sequence[str]) -> list[str]:
        moved = list(zip(headers, row, strict=True))[len(widths) :]
        texts = [f"{header.capitalize()}: {cell}" if header else cell for header, cell in moved if cell]
        return [_INDENT + line for text in texts for line in wrapped(text, (room or 0) - len(_INDENT))]

    return ["\n".join(beside(headers)), *("\n".join(beside(row) + below(row)) for row in rows)]


def _narrowed(widths: list[int], longest_words: list[int], room: int) -> list[int]:
    """The widths of as many of the first columns as fit."""
    least = [
        min(width, room, max(_NARROWEST, min(word, _LONGEST_WORD)))
        for width, word in zip(widths, longest_words, strict=True)
    ]
    while _total(least) > room:
        least.pop()
    widths = [min(width, room) for width in widths[: len(least)]]
    while _total(widths) > room:
        can_shrink = (column for column, width in enumerate(widths) if width > least[column])
        widths[max(can_shrink, key=widths.__getitem__)] -= 1
    return widths


def _total(widths: list[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _wrapped(text: str, width: int) -> list[str]:
    if wcwidth.width(text) <= width:
        return [text]
    # textwrap is several times as fast, but takes every character to be one column wide.
    wrap = textwrap.wrap if text.isascii() else wcwidth.wrap
    return wrap(text, max(width, 2), break_on_hyphens=False) or [""]
