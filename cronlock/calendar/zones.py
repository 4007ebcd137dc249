"""Time zones, by name. `zoneinfo` is slow to import, and a schedule in UTC does without it."""

import io
import os
from datetime import UTC, datetime, tzinfo
from functools import cache
from typing import NamedTuple

from cronlock.errors import Invalid
from cronlock.text import suggestion

_SYSTEM_ZONE = "/etc/localtime"
_LARGEST_FILE = 1 << 20


class Zone(NamedTuple):
    name: str
    rules: tzinfo
    # The path and bytes of the file that the rules came from. A path with None has no file now, but one
    # that appeared there would be used instead.
    files: tuple[tuple[str, bytes | None], ...] = ()

    def local(self, instant: float) -> datetime:
        return datetime.fromtimestamp(instant, self.rules)

    def in_words(self, instant: float) -> str:
        moment = self.local(instant)
        return moment.strftime("%a %Y-%m-%d %H:%M:%S %Z" if moment.second else "%a %Y-%m-%d %H:%M %Z")


UTC_ZONE = Zone("UTC", UTC)


@cache
def find_zone(name: str) -> Zone:
    """The zone of this name, in any case of letters. `local` is this server's own."""
    if name.upper() in ("UTC", "Z"):
        return UTC_ZONE
    if name.lower() == "local":
        return _local_zone()
    try:
        return _named_zone(name)
    except (KeyError, ValueError, OSError, TypeError):  # ZoneInfoNotFoundError is a KeyError.
        known = _names_in_lower_case()
    spelling = name.lower().replace(" ", "_")
    if spelling in known:
        return _named_zone(known[spelling])
    raise Invalid(f"not a known time zone.{_hint(spelling)}")


@cache  # A generated schedule repeats one mistake in thousands of jobs.
def _hint(spelling: str) -> str:
    known = _names_in_lower_case()
    same_city = [full for lower, full in known.items() if lower.endswith(f"/{spelling}")]
    if same_city:
        return f" Did you mean '{same_city[0]}'?"
    return suggestion(spelling, known.values()) or " Use an IANA name, such as Europe/Berlin or UTC"


def _named_zone(name: str) -> Zone:
    import zoneinfo

    zoneinfo.ZoneInfo(name)  # Refuses a name that is unknown, or leads out of the zone folders.
    paths = [os.path.join(folder, name) for folder in zoneinfo.TZPATH]
    absent: list[str] = []
    for path in paths:
        if os.path.isfile(path):
            return _from_file(name, path, absent)
        absent.append(path)

    import tzdata

    return _from_file(name, os.path.join(tzdata.__path__[0], "zoneinfo", name), absent)


def _from_file(name: str, path: str, absent: list[str]) -> Zone:
    import zoneinfo

    with open(path, "rb") as file:
        data = file.read(_LARGEST_FILE)
    rules = zoneinfo.ZoneInfo.from_file(io.BytesIO(data))
    return Zone(name, rules, ((path, data), *((other, None) for other in absent)))


def _local_zone() -> Zone:
    name = os.environ.get("TZ", "").removeprefix(":") or _SYSTEM_ZONE
    if not name.startswith("/") and name.lower() != "local":
        try:
            return find_zone(name)._replace(name="local")
        except Invalid as error:
            raise Invalid(f"the variable TZ is {error}") from None
    try:
        return _from_file("local", name, [])
    except FileNotFoundError:  # The C library then uses UTC too.
        return Zone("local", UTC, ((name, None),))
    except (OSError, ValueError) as error:
        raise Invalid(f"cannot read this server's zone from {name} ({error}). Use an IANA name") from None


@cache
def _names_in_lower_case() -> dict[str, str]:
    import zoneinfo

    return {name.lower(): name for name in sorted(zoneinfo.available_timezones())}
