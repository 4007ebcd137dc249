"""A job's alert record: how far it has been checked, its open incident, and the alerts still to be sent.

They are one value, so an incident cannot count as told without its alert being in the outbox.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import (
    Shape,
    decode,
    encode,
    is_number,
    is_text,
    is_whole,
    mappings_by_name,
    mappings_in,
    well_formed,
)
from cronlock.records.journal import LONGEST_AGE
from cronlock.records.run import OUTPUT_BYTES

_MOST_UNSENT = 8
_MOST_CAUSES = 100
_LONGEST_REASON = 300
_LONGEST_DESCRIPTION = 500
_BYTES_OF_JOBS = 4096


def _is_texts(value: Any) -> bool:
    return type(value) is list and all(map(is_text, value))


def _is_numbers(value: Any) -> bool:
    return type(value) is dict and all(map(is_number, value.values()))


_PLAIN: dict[str, Shape] = {"since": is_number, "timing": is_text, "checked_through": is_whole}
_PLAIN |= {"tags": _is_texts, "heard": _is_texts, "reached": _is_texts, "told_at": _is_numbers}
_PLAIN |= {"copied": lambda value: type(value) is dict and all(type(each) is int for each in value.values())}
_NEWS = dict.fromkeys(["event", "what", "server", "reason", "output", "next_command", "description"], is_text)
_NEWS |= {"slot": is_whole, "exit_code": is_whole, "jobs": _is_texts, "more_jobs": is_whole}
_CAUSE = {"at": is_number, "slot": is_whole, "heard_at": is_number}
_UNSENT = {"id": is_text, "tries": _is_numbers, "retry_at": _is_numbers, "is_reminder": lambda v: v is True}


class News(NamedTuple):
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
    jobs: Sequence[str] | None = None
    more_jobs: int | None = None

    def stored(self) -> dict[str, Any]:
        output = self.output
        while output and len(encode({"": output})) > 2 * OUTPUT_BYTES:
            output = output[len(output) // 4 :]
        short = self._replace(output=output, reason=self.reason and self.reason[:_LONGEST_REASON])
        short = short._replace(description=self.description and self.description[:_LONGEST_DESCRIPTION])
        if self.jobs is not None:
            jobs = list(self.jobs)
            while jobs[1:] and len(encode({"": jobs})) > _BYTES_OF_JOBS:
                del jobs[len(jobs) * 3 // 4 :]
            short = short._replace(jobs=jobs, more_jobs=(self.more_jobs or 0) + len(self.jobs) - len(jobs))
        return {name: value for name, value in short._asdict().items() if value is not None}


class Cause(NamedTuple):
    """The latest trouble, which a success must come after: by the real time, or else by its slot."""

    at: float | None = None
    slot: int | None = None
    # By the clock of the tick, which differs under --at.
    heard_at: float | None = None


class Unsent(NamedTuple):
    news: News
    id: str
    # For each receiver that still lacks it, the tries so far and the time of the next.
    tries: dict[str, float]
    retry_at: dict[str, float]
    is_reminder: bool = False


class AlertRecord:
    def __init__(self, value: str | None) -> None:
        self._fields = fields = decode(value)
        plain = well_formed(fields, _PLAIN)
        # The real time at which the job was first seen, and the job as it was last seen.
        self.since: float = plain.get("since", 0)
        self.timing: str = plain.get("timing", "")
        self.tags: list[str] = plain.get("tags", [])
        # No slot up to this one is left to be found missed.
        self.checked_through: int = plain.get("checked_through", 0)
        # The troubled runs in history that have been dealt with.
        self.heard: list[str] = plain.get("heard", [])
        # The revision of the slot record from which troubles were last copied.
        self.copied: dict[str, int] = plain.get("copied", {})
        # The open incident: the latest news of each event, oldest first, and what keeps it open. A cause
        # is filed under its server's name if another server's success says nothing about it.
        self.troubles = {news.event: news for news in map(_news_in, mappings_in(fields.get("troubles")))}
        causes = mappings_by_name(fields.get("causes"))
        self.causes = {name: Cause(**well_formed(cause, _CAUSE)) for name, cause in causes.items()}
        # When each receiver was last given an alert of this incident, and those at which one has arrived.
        self.told_at: dict[str, float] = plain.get("told_at", {})
        self.reached: list[str] = plain.get("reached", [])
        self.outbox = [
            Unsent(_news_in(entry), **{"id": "", "tries": {}, "retry_at": {}, **well_formed(entry, _UNSENT)})
            for entry in mappings_in(fields.get("outbox"))
        ]

    def post(self, news: News, receivers: list[str], is_reminder: bool = False) -> None:
        self.outbox.append(Unsent(news, os.urandom(4).hex(), dict.fromkeys(receivers, 0), {}, is_reminder))

    def next_for(self, receiver: str) -> Unsent | None:
        return next((unsent for unsent in self.outbox if receiver in unsent.tries), None)

    def stored(self) -> dict[str, Any]:
        outbox = [unsent for unsent in self.outbox if unsent.tries][-_MOST_UNSENT:]
        causes = list(self.causes.items())[-_MOST_CAUSES:]
        return {
            **self._fields,
            **{name: getattr(self, name) for name in _PLAIN},
            "troubles": [news.stored() for news in self.troubles.values()],
            "causes": {name: cause._asdict() for name, cause in causes},
            "outbox": [
                unsent.news.stored() | {name: getattr(unsent, name) for name in _UNSENT} for unsent in outbox
            ],
        }


def _news_in(fields: dict[str, Any]) -> News:
    return News(**well_formed(fields, _NEWS))


def read_alert_records(backend: Backend, names: list[str]) -> dict[str, AlertRecord]:
    values = backend.read_each([backend.key("alerts", name) for name in names])
    return dict(zip(names, map(AlertRecord, values), strict=True))


def change_alert_records(
    backend: Backend, changes: Mapping[str, Callable[[AlertRecord], object]]
) -> dict[str, AlertRecord]:
    """Returns the records as they now stand. A change is made again after a lost race or a lost reply."""
    records: dict[str, AlertRecord] = {}

    def update(name: str) -> Update:
        def change(old: str | None) -> str | None:
            record = records[name] = AlertRecord(old)
            before = encode(record.stored())
            changes[name](record)
            return new if (new := encode(record.stored())) != before else None

        return Update(backend.key("alerts", name), change, LONGEST_AGE)

    backend.update(*map(update, changes))
    return records
