"""Chooses the next fault and its moment. One fault is under way at a time."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.soak.evidence import lane_of
from benchmarks.soak.faults import FAULTS, Strike
from benchmarks.soak.jobs import OWED


class Injector(ThreadPoolExecutor):
    def __init__(self, names, jobs, random, fleet, store, record):
        super().__init__(max_workers=1)
        self._names = [name for name in names if FAULTS[name].applies(store)]
        self._lane_sizes = Counter(map(lane_of, jobs))
        self._random, self._fleet, self._store, self._record = random, fleet, store, record
        self._deck, self._under_way, self.untried = [], None, list(self._names)
        self._shuffle()

    @property
    def is_idle(self):
        if self._under_way and self._under_way.done():
            self._under_way.result()
            self._under_way = None
        return not self._under_way

    def strike_if_ripe(self, starts, holders):
        """`starts` are this tick's so far. A fault that finds no victim waits for the next tick."""
        if not self._deck:
            return False
        name, ripe_at, pick = self._deck[-1]
        aim = FAULTS[name].aim
        lane = "brief-foreground" if aim.endswith("holder") else aim
        in_lane = [start for start in starts if start.lane == lane]
        if len(in_lane) <= ripe_at * self._lane_sizes[lane]:
            return False
        of_its_kind = [start for start in holders if (start.job in OWED) == (aim == "owed-holder")]
        candidates = of_its_kind if aim.endswith("holder") else in_lane[-1:]
        alive = list({start.parent: start for start in candidates if self._fleet.owns(start.parent)}.values())
        if not alive:
            return False
        strike = Strike(name, alive[int(pick * len(alive))], self._fleet, self._store, self._record)
        self._under_way = self.submit(FAULTS[name].inject, strike)
        self.untried = [other for other in self.untried if other != name]
        self._deck.pop()
        if not self._deck:
            self._shuffle()
        return True

    def _shuffle(self):
        names = self._random.sample(self._names, len(self._names))
        self._deck = [(name, self._random.uniform(0, 0.6), self._random.random()) for name in names]
