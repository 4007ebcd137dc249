"""How the pages write times, links and users' text."""

from urllib.parse import quote

from cronlock.calendar.zones import Zone
from cronlock.text import printable


def moment(instant: float, zone: Zone) -> str:
    local = zone.local(instant)
    return f"{local:%a} {local.day} {local:%b %Y, %H:%M}{f':{local:%S}' if local.second else ''} {local:%Z}"


def job_url(name: str) -> str:
    # A browser would resolve these two as folders, however they are escaped.
    return f"/jobs/{'?name=' if name in ('.', '..') else ''}{quote(name, safe='', errors='replace')}"


def shown(value: object) -> object:
    """Every value of a template passes through here, before it is escaped."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(printable, value.split("\n")))
    return "" if value is None else value
