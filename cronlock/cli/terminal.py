"""Writing for people and for programs."""

import io
import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

import click

from cronlock.calendar.zones import Zone
from cronlock.text import printable


def prepare_streams() -> None:
    for descriptor, name in enumerate(["stdin", "stdout", "stderr"]):
        stream = getattr(sys, name)
        if stream is None:
            # Started with this stream closed. A socket must not get its number, and with it jobs' output.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r"))  # noqa: SIM115
        elif descriptor and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def complain(message: str) -> None:
    with suppress(OSError):
        click.echo("cronlock: " + "\n".join(map(printable, message.split("\n"))), err=True)


def say(line: str = "") -> None:
    click.echo(printable(line))


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """A line for the headers, then one for each row. Columns that are empty throughout are left out."""
    from tabulate import tabulate

    cells = [[printable(cell) for cell in row] for row in rows]
    used = [column for column in range(len(headers)) if any(row[column] for row in cells)]
    kept = [[row[column] for column in used] for row in [headers, *cells]]
    lines = tabulate(kept, tablefmt="plain", disable_numparse=True).split("\n")
    return [click.style(lines[0], bold=True), *lines[1:]]


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo("\n".join(table(headers, rows)))


def local_time(instant: float, zone: Zone) -> str:
    moment = zone.local(instant)
    return moment.strftime("%a %Y-%m-%d %H:%M:%S %Z" if moment.second else "%a %Y-%m-%d %H:%M %Z")
