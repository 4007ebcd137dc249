"""Whether a slot fell in a pause. If no tick came during that pause, history does not show it."""

from functools import cache, cached_property

from cronlock.backend.client import Backend
from cronlock.records.pauses import Pause, Pauses, pause_of, read_pauses_past_and_present
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule


class PastPauses:
    """It reads nothing until it is asked."""

    def __init__(self, backend: Backend, schedule: Schedule) -> None:
        self._backend = backend
        self._schedule = schedule
        # Many jobs share their slots, and the jobs of a chain share what they need.
        self._in_force_at = cache(self._find_in_force)
        self._not_held_back: set[tuple[str, int]] = set()

    def held_back(self, job: Job, slot: int) -> bool:
        """Or held back a job that it needs, however far up the chain."""
        chain, seen = [(job, slot)], set[tuple[str, int]]()
        while chain and self._pauses:
            job, slot = chain.pop()
            if (job.name, slot) in seen or (job.name, slot) in self._not_held_back:
                continue
            if pause_of(self._in_force_at(slot), job.name, job.even_when_paused):
                return True
            seen.add((job.name, slot))
            for needed in filter(None, map(self._schedule.find, job.needs)):
                chain += [(needed, its_slot) for its_slot in needed.timing.latest(slot)]
        self._not_held_back |= seen
        return False

    def _find_in_force(self, slot: int) -> Pauses:
        return {pause.target: pause for pause in self._pauses if pause.covers(slot)}

    @cached_property
    def _pauses(self) -> list[Pause]:
        return read_pauses_past_and_present(self._backend)
