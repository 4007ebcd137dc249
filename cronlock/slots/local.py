"""What `decide` is told of the runner that asks."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # An idle tick comes here, and must not import the backend's client.
    from cronlock.records.requests import Request


class Local(NamedTuple):
    # It may be later than the snapshot's.
    now: float
    # None asks for the fleet as a whole, as `status` and `why` do.
    server: str | None = None
    # What told this runner to stop, such as a signal.
    stopped_by: str | None = None
    # Whether a slot's favourite server still has its head start.
    gives_head_start: bool = False
    # By the job's name: the slot up to which this runner leaves what is owed to a later tick.
    left_through: Mapping[str, float] = MappingProxyType({})
    # By the job's name: the requests that may start now.
    requests: "Mapping[str, list[Request]]" = MappingProxyType({})
