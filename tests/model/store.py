"""A store in memory, before and after each step of which anything may happen."""

from cronlock.stores import Store
from tests.model.simulation import Time


class Keys:
    """The data, which all connections share."""

    def __init__(self):
        self.entries = {}

    def get(self, key):
        value, expires_at = self.entries.get(key, (None, 0))
        return value if Time.monotonic() < expires_at else None

    def apply(self, write):
        if self.get(write.key) != write.old:
            return False
        self.entries[write.key] = write.new, Time.monotonic() + write.ttl
        return True


class SimulatedStore(Store):
    """The writes of a batch are made one by one, so a fault can fall between a claim and its lease."""

    def __init__(self, fleet):
        self._fleet = fleet

    def read(self, keys):
        self._fleet.step(keys, is_reply=False)
        values = [self._fleet.keys.get(key) for key in keys]
        self._fleet.step(keys, is_reply=True)
        return values

    def _write_one(self, write):
        self._fleet.step([write.key], is_reply=False)
        if is_made := self._fleet.keys.apply(write):
            self._fleet.saw(write)
        self._fleet.step([write.key], is_reply=True)
        return is_made

    def close(self):
        pass
