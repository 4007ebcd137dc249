"""Writing for people and for programs."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import click

from cronlock.calendar.zones import Zone
from cronlock.text import printable

_PIECES_PER_WRITE = 1000


def complain(message: str) -> None:
    """Prints on stderr, if that can be written to."""
    with suppress(OSError):
        click.echo(as_complaint(message), err=True)


def is_confirmed(question: str) -> bool:
    """Asks on stderr. If nobody is there to answer, the answer is no."""
    try:
        return click.confirm(printable(question), err=True)
    except click.Abort:
        click.echo(err=True)
        return False


def as_complaint(message: str) -> str:
    """The message as it appears on stderr: after the program's name, and safe for a terminal."""
    lines = [printable(line) for line in message.split("\n")]
    return "cronlock: " + "\n".join(lines)


def say(line: str = "") -> None:
    """Prints one line on stdout, safe for a terminal."""
    click.echo(printable(line))


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def show_pieces(pieces: Iterator[str]) -> None:
    """Prints a text of any length while it is being made. The pieces must be safe for a terminal."""
    while batch := list(islice(pieces, _PIECES_PER_WRITE)):
        click.echo("".join(batch), nl=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Returns a string for the headers, then one for each row. Columns that are all empty are left out.

    On a terminal a row may take several lines, so that it fits. In a pipe each row is one line.
    """
    # Imported here, because every tick imports this module and none prints a table.
    from shutil import get_terminal_size

    from cronlock.cli.columns import lay_out

    cells = [[printable(cell) for cell in row] for row in rows]
    used_columns = [column for column in range(len(headers)) if any(row[column] for row in cells)]
    if not used_columns:
        used_columns = [0]
    used_headers = [headers[column] for column in used_columns]
    used_cells = [[row[column] for column in used_columns] for row in cells]

    room = get_terminal_size().columns if sys.stdout.isatty() else None
    header, *lines = lay_out(used_headers, used_cells, room)
    return [click.style(header, bold=True), *lines]


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo("\n".join(table(headers, rows)))


def local_time(instant: float, zone: Zone) -> str:
    return zone.in_words(instant)
