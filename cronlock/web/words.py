"""How the pages write times, links and users' text."""

import re
from datetime import datetime
from urllib.parse import quote

from cronlock.calendar.zones import Zone
from cronlock.text import printable

_UTC_TIME = re.compile(r"\b2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def moment(instant: float, zone: Zone) -> str:
    local = zone.local(instant)
    return f"{local:%a} {local.day} {local:%b %Y, %H:%M}{f':{local:%S}' if local.second else ''} {local:%Z}"


def in_zone(reason: str, zone: Zone) -> str:
    """Reasons are stored with their times in UTC. Beside a page's other times, those would mislead."""

    def respell(found: re.Match[str]) -> str:
        try:
            return moment(datetime.fromisoformat(found[0]).timestamp(), zone)
        except ValueError:
            return found[0]

    return _UTC_TIME.sub(respell, reason)


def job_url(name: str) -> str:
    # A browser would resolve these two as folders, however they are escaped.
    return f"/jobs/{'?name=' if name in ('.', '..') else ''}{quote(name, safe='', errors='replace')}"


def shown(value: object) -> object:
    """Every value of a template passes through here, before it is escaped."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(printable, value.split("\n")))
    return "" if value is None else value
