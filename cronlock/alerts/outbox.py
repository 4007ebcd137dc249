"""Sends what the alert records hold for one receiver.

An alert leaves its record only after it has arrived, so a sender that dies loses nothing.
"""

import math
import os
import time
from collections.abc import Callable, Iterable
from functools import partial

from cronlock.alerts.by_apprise import Pager, pager_at
from cronlock.alerts.message import Message, about_many, about_one, backend_key
from cronlock.alerts.receivers import TIME_LIMIT, describe, send
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import read_all, read_as
from cronlock.calendar.timing import HOUR, MINUTE
from cronlock.notices.deadline import PartlyRefused
from cronlock.records.incidents import AlertRecord, Unsent, change_alert_records, read_alert_records
from cronlock.records.leases import Lease
from cronlock.schedule.alerts import Alert
from cronlock.schedule.settings import Schedule
from cronlock.slots.timetable import tick_of

# The minutes between tries. After the last try the alert is dropped.
_PAUSES = (1, 1, 2, 4, 8, 15, 30, 60, 60)
# Of each event, for each receiver. A message about many jobs uses up the rest of the minute.
_MOST_IN_A_MINUTE = 5
# Jobs recover one by one, so a pager that resolves incidents never gets a message about many.
_MOST_FOR_A_PAGER = 60
_MOST_HELD = 200
_WAIT_FOR_TURN, _ASK_EVERY = 3.0, 0.25

Batch = dict[str, Unsent]


def next_try(record: AlertRecord, alerts: Iterable[Alert]) -> float:
    waiting = ((alert.id, record.next_for(alert.id)) for alert in alerts)
    return min((unsent.retry_at.get(name, 0) for name, unsent in waiting if unsent), default=math.inf)


class Outbox:
    def __init__(
        self, backend: Backend, schedule: Schedule, alert: Alert, now: float, warn: Callable[[str], None]
    ) -> None:
        self._backend = backend
        self._schedule = schedule
        self._alert = alert
        self._now = now
        self._warn = warn
        self._without_room: list[str] = []
        self._pager = pager_at(alert.apprise) if alert.apprise else None

    def send(self, names: list[str]) -> None:
        """The alerts of these jobs. Raises `CronlockError`."""
        backend = self._backend
        holder, seconds = encode({"id": os.urandom(8).hex()}), TIME_LIMIT + backend.patience + 1
        lease = Lease(backend.key("sending", self._alert.id), holder, seconds)
        deadline = time.monotonic() + _WAIT_FOR_TURN
        while lease.take(backend):
            if time.monotonic() > deadline:
                return
            time.sleep(_ASK_EVERY)
        try:
            # Those that found no room go with the next message, or newer news could keep them out for ever.
            key = backend.key("held", self._alert.id, os.path.abspath(self._schedule.path or "/"))
            held = read_all(str, decode(backend.read(key)[0]).get("jobs"))
            names = list(dict.fromkeys([*held, *names]))
            while (batch := self._next_batch(names)) and backend.write([lease.taking(holder)])[0]:
                trouble = self._hand_over(self._message(batch))
                self._settle(batch, trouble)
                if trouble:
                    return
            if self._without_room != held:
                backend.update(Update(key, lambda _: encode({"jobs": self._without_room[:_MOST_HELD]}), HOUR))
        finally:
            backend.write([lease.give_up()])

    def _hand_over(self, message: Message) -> str | None:
        """What went wrong, if the message is to be tried again."""
        if message.news.event == "recovered" and self._pager is Pager.ONLY_OPENS:
            return None  # It would open a second incident.
        trouble = send(self._alert, message, self._schedule, self._warn)
        if not isinstance(trouble, PartlyRefused):
            return trouble
        self._complain(f"an alert did not reach everyone: {trouble}. The other addresses got it")
        return None

    def _complain(self, words: str) -> None:
        self._warn(f"{self._schedule.path}:{self._alert.line}: {words}")

    def _next_batch(self, names: list[str]) -> Batch:
        """The alerts for the next message. It reads afresh: another server may have sent them by now."""
        by_event: dict[str, Batch] = {}
        for name, record in read_alert_records(self._backend, names).items():
            unsent = record.next_for(self._alert.id)
            if unsent and unsent.retry_at.get(self._alert.id, 0) <= self._now:
                by_event.setdefault(unsent.news.event, {})[name] = unsent
        for event in sorted(by_event, key=lambda event: event == "recovered"):
            batch, first = by_event[event], dict([next(iter(by_event[event].items()))])
            if self._pager is Pager.RESOLVES:
                batch = first
            room = self._use_room(event, len(batch))
            if room > 0:
                return batch if len(batch) > room else first
        self._without_room = [name for batch in by_event.values() for name in batch]
        return {}

    def _use_room(self, event: str, waiting: int) -> int:
        """How many messages of this event were left in this minute."""
        key, minute = self._backend.key("sent", self._alert.id, event), tick_of(self._now)
        fields = decode(self._backend.read(key)[0])
        used = 0
        if fields.get("minute") == minute:
            used = read_as(int, fields.get("count")) or 0
        most = _MOST_FOR_A_PAGER if self._pager is Pager.RESOLVES else _MOST_IN_A_MINUTE
        if (room := most - used) > 0:
            value = encode({"minute": minute, "count": most if waiting > room else used + 1})
            self._backend.update(Update(key, lambda _: value, HOUR))
        return room

    def _message(self, batch: Batch) -> Message:
        namespace, is_reminder = self._schedule.namespace, all(each.is_reminder for each in batch.values())
        if len(batch) == 1:
            [(name, unsent)] = batch.items()
            message = about_one(namespace, self._schedule.name_of(name) or None, unsent.news, is_reminder)
            if self._backend.url == self._schedule.backend:
                # By the id, so that a job that is renamed still resolves its incident.
                return message._replace(key=about_one(namespace, name or None, unsent.news).key)
            # Only the news of the backend itself waits in another store, this server's own.
            return message._replace(key=backend_key(namespace, unsent.news))
        news = {self._schedule.name_of(name) or "the schedule": unsent.news for name, unsent in batch.items()}
        return about_many(namespace, news, is_reminder)

    def _settle(self, batch: Batch, trouble: str | None) -> None:
        if trouble:
            is_last = all(unsent.tries[self._alert.id] >= len(_PAUSES) for unsent in batch.values())
            outlook = "That was the last try" if is_last else "A later tick will try again"
            self._complain(f"an alert was not taken by {describe(self._alert)}: {trouble}. {outlook}")
        note = self._note_failure if trouble else self._note_arrival
        change_alert_records(self._backend, {name: partial(note, sent) for name, sent in batch.items()})

    def _note_arrival(self, sent: Unsent, record: AlertRecord) -> None:
        receiver = self._alert.id
        for unsent in record.outbox:
            if unsent.id == sent.id:
                unsent.tries.pop(receiver, None)
        if receiver in record.told_at and receiver not in record.reached:
            record.reached.append(receiver)

    def _note_failure(self, sent: Unsent, record: AlertRecord) -> None:
        receiver = self._alert.id
        tries = max(0, int(sent.tries[receiver]))
        for unsent in record.outbox:
            if tries >= len(_PAUSES):
                # Those behind it go too: `recovered` is only for whoever got the alert.
                unsent.tries.pop(receiver, None)
            elif unsent.id == sent.id:
                unsent.tries[receiver] = tries + 1
                unsent.retry_at[receiver] = tick_of(self._now) + _PAUSES[tries] * MINUTE
