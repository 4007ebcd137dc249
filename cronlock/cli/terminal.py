"""Writing for people and for programs."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

import click

from cronlock.calendar.zones import Zone
from cronlock.text import printable


def complain(message: str) -> None:
    with suppress(OSError):
        click.echo("cronlock: " + "\n".join(map(printable, message.split("\n"))), err=True)


def say(line: str = "") -> None:
    click.echo(printable(line))


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """A string for the headers, then one for each row. Columns that are empty throughout are left out.

    On a terminal a row may take several lines, so that it fits. In a pipe each row is one line.
    """
    from shutil import get_terminal_size

    from cronlock.cli.columns import lay_out

    cells = [[printable(cell) for cell in row] for row in rows]
    used = [column for column in range(len(headers)) if any(row[column] for row in cells)] or [0]
    kept_headers, *kept = [[row[column] for column in used] for row in [headers, *cells]]
    header, *lines = lay_out(kept_headers, kept, get_terminal_size().columns if sys.stdout.isatty() else None)
    return [click.style(header, bold=True), *lines]


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo("\n".join(table(headers, rows)))


def local_time(instant: float, zone: Zone) -> str:
    moment = zone.local(instant)
    return moment.strftime("%a %Y-%m-%d %H:%M:%S %Z" if moment.second else "%a %Y-%m-%d %H:%M %Z")
