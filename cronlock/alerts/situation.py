"""What the rules about incidents know besides the records."""

from typing import NamedTuple

from cronlock.records.pauses import Pauses
from cronlock.schedule.settings import Schedule


class Situation(NamedTuple):
    schedule: Schedule
    pauses: Pauses
    # They differ under --at.
    now: float
    real_time: float
