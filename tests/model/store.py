"""A store in memory, before and after each step of which anything may happen."""

from cronlock.stores import Store, StoreFacts
from tests.model.simulation import Time


class Keys:
    """The data, which all connections share."""

    def __init__(self):
        self.entries = {}
        self.identity = 1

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

    def __init__(self, keys, step=lambda keys, is_reply: None, saw=lambda write: None):
        self._keys, self._step, self._saw = keys, step, saw

    def read(self, keys):
        self._step(keys, is_reply=False)
        values = list(map(self._keys.get, keys))
        self._step(keys, is_reply=True)
        return values

    def write(self, batch):
        made = [0] * len(batch)
        self._step([writes[0].key for writes in batch], is_reply=False)
        for number, writes in enumerate(batch):
            for write in writes:
                if is_made := self._keys.apply(write):
                    made[number] += 1
                    self._saw(write)
                self._step([write.key], is_reply=True)
                if not is_made:
                    break
        return made

    def facts(self):
        self._step(["its facts"], is_reply=False)
        facts = StoreFacts(identity=str(self._keys.identity))
        self._step(["its facts"], is_reply=True)
        return facts

    def close(self):
        pass
