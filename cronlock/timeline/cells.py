"""Fitting any name into a number of a terminal's cells."""

import unicodedata
from collections.abc import Iterable

from cronlock.text import printable

_AS_EMOJI = "\N{VARIATION SELECTOR-16}"


def showable(text: str, encoding: str) -> str:
    """The text with escapes for what this encoding or a terminal cannot show.

    They are made now and not by the stream, so that they are measured too.
    """
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def width_of(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_width_of_letter, text))


def shortened(text: str, width: int, ellipsis: str) -> str:
    """Cut in the middle, because names in a fleet often differ only at the end."""
    if width_of(text) <= width:
        return text
    room = width - len(ellipsis)
    end = _first_letters(reversed(text), room // 2)[::-1]
    return _first_letters(text, room - width_of(end)) + ellipsis + end


def _first_letters(letters: Iterable[str], width: int) -> str:
    taken = ""
    for letter in letters:
        width -= _width_of_letter(letter)
        if width < 0:
            break
        taken += letter
    return taken


def _width_of_letter(letter: str) -> int:
    # That selector has no width, but it doubles the letter before it.
    if letter != _AS_EMOJI and unicodedata.category(letter) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(letter) in ("W", "F") else 1
