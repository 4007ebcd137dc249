"""A country's public holidays. The library takes long to import, so only a schedule that names one does."""

import re
import warnings
from datetime import date
from functools import lru_cache

from cronlock.errors import Invalid
from cronlock.text import listed, quoted

_ANY_YEAR = 2027
_LONGEST_CODE = 3


def parse_place(text: str) -> str:
    """The country, or a part of it, in one spelling: DE or DE-BY. Raises `Invalid` if it is not known."""
    found = re.fullmatch(r"([A-Za-z]{2,4})(?:[-_](\w[\w ]{0,40}))?", text)
    if not found:
        raise Invalid(f"{quoted(text)} is not a country's code. Write it like DE, or DE-BY for a part of it")
    place = found[1].upper()
    if part := found[2]:
        # A few parts go by a name, such as Augsburg.
        place += f"-{part.upper() if len(part) <= _LONGEST_CODE else part}"
    holidays_in(place, _ANY_YEAR)
    return place


@lru_cache(maxsize=1024)
def holidays_in(place: str, year: int) -> frozenset[date]:
    try:
        from holidays import country_holidays
    except ImportError:
        cure = "Install cronlock with its 'holidays' extra: pip install '.[holidays]' in its source folder"
        raise Invalid(f"the library for holidays is not installed. {cure}") from None
    # It warns of each year for which it has only some dates, and cron would mail that after every tick.
    warnings.filterwarnings("ignore", module="holidays")
    country, _, part = place.partition("-")
    try:
        parts = country_holidays(country).subdivisions
    except NotImplementedError:
        raise Invalid(f"no holidays are known for {quoted(country)}. Give its ISO code, such as DE") from None
    try:
        return frozenset(country_holidays(country, subdiv=part or None, years=year))
    except NotImplementedError:
        cure = f"It has {listed(parts)}" if parts else f"Write {country} alone"
        raise Invalid(f"{country} has no part {quoted(part)}. {cure}") from None
