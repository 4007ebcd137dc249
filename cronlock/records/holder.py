"""Who holds a claim, a lease or a place in a pool."""

from typing import NamedTuple

from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import read_as


class Holder(NamedTuple):
    """A lock's value. The run's id is the token by which a holder knows its own write after a lost reply."""

    run_id: str = ""
    server: str = "an unknown server"
    pid: int = 0
    slot: int = 0
    started_at: float = 0
    trigger: str = "schedule"
    # Only in a place of a pool, whose key does not name the job.
    job: str | None = None
    # Only in a claim that leaves it to the job's slot record, which has this id, to say if the slot began.
    record: str | None = None
    # Only in such a claim, once that record says so.
    begun: bool | None = None
    # As in `Run`. A runner that is killed at once leaves nothing but its claim.
    runner: str | None = None

    def encoded(self) -> str:
        return encode({name: value for name, value in self._asdict().items() if value is not None})

    @classmethod
    def decoded(cls, value: str) -> "Holder":
        return read_as(cls, decode(value)) or cls()
