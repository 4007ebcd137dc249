"""A job's alert record: its open incident, and the alerts still to be sent.

They are one value, so an incident cannot count as told without its alert being in the outbox.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import Fields, Revision, read_all, read_as
from cronlock.records.journal import LONGEST_AGE
from cronlock.records.receiver_ids import present_ids
from cronlock.schedule.alerts import Alert, all_receivers

# An alert waits this long for a server whose schedule has its receiver.
WAITS_FOR_RECEIVER = 7 * 86400
_MOST_CAUSES = 100
_LONGEST_REASON = 300
_LONGEST_DESCRIPTION = 500
_BYTES_OF_A_LIST = 4096

Value = TypeVar("Value")


class News(NamedTuple):
    """What an alert says."""

    event: str = "failed"
    # What follows the job's name in the text, such as "timed out after 5m".
    what: str = "failed"
    slot: int | None = None
    server: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    output: str | None = None
    # The whole command to paste, from `command_line`.
    next_command: str | None = None
    description: str | None = None
    # For a job with items: the whole names of those that this is about, and how many more found no room.
    jobs: list[str] | None = None
    more_jobs: int | None = None
    succeeded: int | None = None
    # The request that this is about, in words.
    request: str | None = None
    # When the trouble began, unless its slot says that.
    since: float | None = None
    # True for a `recovered` that leaves other troubles of the job open.
    is_partial: bool | None = None
    # The alerts that this one sums up, each in a few words, and how many more found no room.
    earlier: list[str] | None = None
    more_earlier: int | None = None

    def stored(self) -> Fields:
        """Returns the fields that are set, cut short enough for a record to hold many."""
        short = self
        if self.reason:
            short = short._replace(reason=self.reason[:_LONGEST_REASON])
        if self.description:
            short = short._replace(description=self.description[:_LONGEST_DESCRIPTION])
        if self.jobs is not None:
            named = _names_that_fit(self.jobs)
            left_out = len(self.jobs) - len(named)
            short = short._replace(jobs=named, more_jobs=(self.more_jobs or 0) + left_out)
        if self.earlier is not None:
            named = _names_that_fit(self.earlier)
            left_out = len(self.earlier) - len(named)
            short = short._replace(earlier=named, more_earlier=(self.more_earlier or 0) + left_out)
        return {name: value for name, value in short._asdict().items() if value is not None}


def _names_that_fit(names: list[str]) -> list[str]:
    while len(names) > 1 and len(encode({"": names})) > _BYTES_OF_A_LIST:
        names = names[: len(names) * 3 // 4]
    return names


class LatestTrouble(NamedTuple):
    """An incident's last trouble. A success must come after it: by the real time, or else by its slot."""

    at: float | None = None
    slot: int | None = None


class Unsent(NamedTuple):
    """An alert in the outbox."""

    news: News
    id: str
    # For each receiver that still lacks it, the tries so far and the time of the next.
    tries: dict[str, float]
    retry_at: dict[str, float]
    is_reminder: bool
    # By the real clock.
    posted_at: float

    @classmethod
    def of(cls, news: News, receivers: Sequence[str], is_reminder: bool = False) -> "Unsent":
        tries: dict[str, float] = dict.fromkeys(receivers, 0)
        return cls(news, os.urandom(4).hex(), tries, {}, is_reminder, int(time.time()))


class _Delivery(NamedTuple):
    """The fields of an `Unsent` that are stored beside those of its news."""

    id: str = ""
    tries: dict[str, float] | None = None
    retry_at: dict[str, float] | None = None
    is_reminder: bool = False
    posted_at: float = 0


@dataclass
class _SimpleFields:
    """The fields of an `AlertRecord` that are stored just as their annotations say."""

    # The job's tags as they were last seen.
    tags: list[str] = field(default_factory=list)
    # No slot up to this one is left to be told of as missed, and these runs have been told of.
    checked_through: int = 0
    heard: list[str] = field(default_factory=list)
    # By the job's id, the revision of the slot record from which troubles were last copied.
    copied: dict[str, Revision] = field(default_factory=dict)
    # What keeps the incident open. A cause is filed under its server's name if another server's success says
    # nothing about it.
    causes: dict[str, LatestTrouble] = field(default_factory=dict)
    # When each receiver was last given an alert of this incident, and those at which one has arrived.
    told_at: dict[str, float] = field(default_factory=dict)
    reached: list[str] = field(default_factory=list)
    # By event, a mark for each job, item, request and server that has had it in this incident.
    marks: dict[str, list[str]] = field(default_factory=dict)
    # The latest slot for which the trouble of one server has been told.
    told_of_server_at: int = 0
    # True for an incident of an earlier release, which did not tell of each item.
    ends_as_a_whole: bool = False
    # By the id of each receiver that is named in this record.
    fingerprints: dict[str, str] = field(default_factory=dict)


_KNOWN_FIELDS = {*_SimpleFields.__annotations__, "troubles", "outbox"}


class AlertRecord(_SimpleFields):
    """`alerts` are all those of this server's schedule. The record then has the ids that they have there."""

    def __init__(self, value: str | None, alerts: Sequence[Alert] = ()) -> None:
        fields = decode(value)
        super().__init__(**vars(read_as(_SimpleFields, fields)))
        # Those that a later release has added are written back as they are.
        self._unknown_fields = {name: fields[name] for name in fields if name not in _KNOWN_FIELDS}
        # The open incident: the latest news of each event, oldest first.
        troubles = map(_news_in, read_all(Fields, fields.get("troubles")))
        self.troubles = {news.event: news for news in troubles}
        self.outbox = [_unsent_in(entry) for entry in read_all(Fields, fields.get("outbox"))]
        if alerts:
            self._rename_receivers(present_ids(self.fingerprints, alerts))
            self.fingerprints |= {alert.id: alert.fingerprint for alert in alerts}

    def post(self, news: News, receivers: list[str], is_reminder: bool = False) -> None:
        """Puts an alert for these receivers into the outbox."""
        self.outbox.append(Unsent.of(news, receivers, is_reminder))

    def waiting_for(self, receiver: str) -> list[Unsent]:
        """Returns the alerts that this receiver still lacks, oldest first."""
        return [unsent for unsent in self.outbox if receiver in unsent.tries]

    def next_for(self, receiver: str) -> Unsent | None:
        """Returns the oldest alert that this receiver still lacks."""
        return next((unsent for unsent in self.outbox if receiver in unsent.tries), None)

    def waits_to_recover(self, receiver: str) -> bool:
        """Whether the last incident's end has yet to go out, although the receiver is not down."""
        own = self.waiting_for(receiver)
        is_down = any(unsent.tries[receiver] for unsent in own)
        return not is_down and any(unsent.news.event == "recovered" for unsent in own)

    def forget_removed_receivers(self, alerts: Sequence[Alert]) -> None:
        """Those that this server lacks, once no other server has come to send their alerts either."""
        own = all_receivers(alerts)
        for unsent in self.outbox:
            if unsent.posted_at + WAITS_FOR_RECEIVER <= time.time():
                for receiver in unsent.tries.keys() - own.keys():
                    del unsent.tries[receiver]

    def _rename_receivers(self, new_ids: Mapping[str, str]) -> None:
        def renamed(values: dict[str, Value]) -> dict[str, Value]:
            return {new_ids.get(receiver, receiver): value for receiver, value in values.items()}

        self.fingerprints = renamed(self.fingerprints)
        self.told_at = renamed(self.told_at)
        self.reached = [new_ids.get(receiver, receiver) for receiver in self.reached]
        self.outbox = [
            unsent._replace(tries=renamed(unsent.tries), retry_at=renamed(unsent.retry_at))
            for unsent in self.outbox
        ]

    def stored(self) -> Fields:
        """Returns the fields to store. Of the causes, only the latest are kept."""
        outbox = [unsent for unsent in self.outbox if unsent.tries]
        named = set(self.told_at).union(*(unsent.tries for unsent in outbox))
        causes = list(self.causes.items())[-_MOST_CAUSES:]
        return {
            **self._unknown_fields,
            **{name: getattr(self, name) for name in _SimpleFields.__annotations__},
            "fingerprints": {each: value for each, value in self.fingerprints.items() if each in named},
            "troubles": [news.stored() for news in self.troubles.values()],
            "causes": {name: cause._asdict() for name, cause in causes},
            "outbox": [_stored_unsent(unsent) for unsent in outbox],
        }


def _news_in(fields: Fields) -> News:
    return read_as(News, fields) or News()


def _unsent_in(fields: Fields) -> Unsent:
    found = read_as(_Delivery, fields) or _Delivery()
    posted_at = found.posted_at or int(time.time())
    return Unsent(
        _news_in(fields), found.id, found.tries or {}, found.retry_at or {}, found.is_reminder, posted_at
    )


def _stored_unsent(unsent: Unsent) -> Fields:
    retry_at = {receiver: at for receiver, at in unsent.retry_at.items() if receiver in unsent.tries}
    delivery = _Delivery(unsent.id, unsent.tries, retry_at, unsent.is_reminder, unsent.posted_at)
    return unsent.news.stored() | delivery._asdict()


def read_alert_records(backend: Backend, names: list[str], alerts: Sequence[Alert]) -> dict[str, AlertRecord]:
    values = backend.read_each([backend.key("alerts", name) for name in names])
    return {name: AlertRecord(value, alerts) for name, value in zip(names, values, strict=True)}


def change_alert_records(
    backend: Backend, changes: Mapping[str, Callable[[AlertRecord], object]], alerts: Sequence[Alert]
) -> dict[str, AlertRecord]:
    """Returns the records as they now stand. A change is made again after a lost race or a lost reply."""
    records: dict[str, AlertRecord] = {}

    def update_of(name: str) -> Update:
        def change(old: str | None) -> str | None:
            record = AlertRecord(old, alerts)
            records[name] = record
            before = encode(record.stored())
            record.forget_removed_receivers(alerts)
            changes[name](record)
            after = encode(record.stored())
            return after if after != before else None

        return Update(backend.key("alerts", name), change, LONGEST_AGE)

    backend.update(*map(update_of, changes))
    return records
