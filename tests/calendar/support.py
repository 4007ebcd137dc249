from datetime import datetime
from itertools import islice

from cronlock.calendar.cron import Cron
from cronlock.calendar.every import parse_every
from cronlock.calendar.zones import find_zone


def instant(text):
    return int(datetime.fromisoformat(text).timestamp())


def cron(text, zone="UTC"):
    return Cron(text, find_zone(zone))


def every(period, at="", days="", zone="UTC"):
    return parse_every(period, at.split(",") if at else [], days.split(",") if days else [], find_zone(zone))


def upcoming(timing, after, how_many):
    """The next slots, as the zone's clocks show them."""
    slots = islice(timing.after(instant(after)), how_many)
    return [f"{timing.zone.local(slot):%Y-%m-%d %H:%M:%S}".removesuffix(":00") for slot in slots]
