"""How the pages write times, links and users' text."""

from functools import partial
from urllib.parse import quote, urlencode

from flask import request

from cronlock.calendar.zones import Zone
from cronlock.reports.words import respelled
from cronlock.schedule.settings import Schedule
from cronlock.text import printable


def moment(instant: float, zone: Zone) -> str:
    """Such as "Mon 2 Mar 2026, 12:00 CET"."""
    local = zone.local(instant)
    clock = f"{local:%H:%M:%S}" if local.second else f"{local:%H:%M}"
    return f"{local:%a} {local.day} {local:%b %Y}, {clock} {local:%Z}"


def zone_of(schedule: Schedule, name: str | None) -> Zone:
    """The zone of every time that is shown of a job, on whichever page."""
    job = schedule.find(name or "") or schedule.find_group(name or "")
    return job.timing.zone if job else schedule.timezone


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:].rstrip('.')}."


def in_zone(reason: str, zone: Zone) -> str:
    """The reason, with the end of a pause in that zone's time."""
    return respelled(reason, partial(moment, zone=zone))


def state_in_words(state: str) -> str:
    return "no runs" if state == "new" else state


def url(path: str = "", /, **query: object) -> str:
    """An address relative to the page asked for, so that it holds under a proxy's path, such as /cron/."""
    depth = request.path.count("/") - 1
    root = "../" * depth if depth else "./"
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{root}{path}?{given}" if given else f"{root}{path}"


def job_url(name: str) -> str:
    # A browser or a proxy would resolve these as folders, however they are escaped.
    if {"", ".", ".."}.intersection(name.split("/")):
        return url("jobs/", name=name)
    return url(f"jobs/{quote(name, errors='replace')}")


def request_url(request_id: str) -> str:
    return url(f"requests/{quote(request_id, errors='replace')}")


def shown(value: object) -> object:
    """Makes a value printable. Every value of a template passes through here, before it is escaped."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(printable, value.split("\n")))
    return "" if value is None else value
