"""Sends the alerts that wait in alert records.

An alert leaves its record only after it has arrived, so a sender that dies loses nothing.
"""

import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from cronlock.alerts.by_apprise import Pager, pager_at
from cronlock.alerts.message import Message, about_many, about_one, backend_key, incident_key
from cronlock.alerts.receivers import TIME_LIMIT, describe, send
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import read_all, read_as
from cronlock.calendar.timing import HOUR, MINUTE
from cronlock.errors import CronlockError
from cronlock.notices.deadline import PartlyRefused
from cronlock.records.incidents import AlertRecord, Unsent, change_alert_records, read_alert_records
from cronlock.records.leases import Lease
from cronlock.schedule.alerts import Alert
from cronlock.schedule.settings import Schedule
from cronlock.slots.timetable import tick_of
from cronlock.threads import in_thread

# After the last try the alert is dropped.
_MINUTES_BETWEEN_TRIES = (1, 1, 2, 4, 8, 15, 30, 60, 60)
# Messages of each event, for each receiver. A message about many jobs uses up the rest of the minute.
_MOST_IN_A_MINUTE = 5
# Jobs recover one by one, so a pager that resolves incidents never gets a message about many.
_MOST_IN_A_MINUTE_FOR_A_PAGER = 60
_MOST_HELD_JOBS = 200
_WAIT_FOR_LEASE_SECONDS = 3.0
_RETRY_LEASE_SECONDS = 0.25

# The alerts that go into one message, by the id of their job. All have the same event.
Batch = dict[str, Unsent]


def next_try(record: AlertRecord, alerts: Iterable[Alert]) -> float:
    """Returns when the record next has an alert due for one of these receivers."""
    times = []
    for alert in alerts:
        if unsent := record.next_for(alert.id):
            times.append(unsent.retry_at.get(alert.id, 0))
    return min(times, default=math.inf)


def send_due_alerts(
    backend: Backend,
    schedule: Schedule,
    records: dict[str, AlertRecord],
    now: float,
    warn: Callable[[str], None],
) -> dict[str, AlertRecord]:
    """Sends what is due in these records, and returns them as they then stand.

    Each receiver has a thread, so that one that hangs holds no other up.
    """

    def send_quietly(outbox: Outbox, job_ids: list[str]) -> None:
        with suppress(CronlockError):  # The alerts stay in their records.
            outbox.send(job_ids)

    threads = []
    changed: set[str] = set()
    for alert in schedule.alerts:
        due = [job_id for job_id, record in records.items() if next_try(record, [alert]) <= now]
        if due:
            outbox = Outbox(backend, schedule, alert, now, warn)
            threads.append(in_thread(partial(send_quietly, outbox, due)))
            changed.update(due)
    for thread in threads:
        thread.join()
    return records | read_alert_records(backend, list(changed))


class Outbox:
    """Sends to one receiver. A lease lets only one server do so at a time."""

    def __init__(
        self, backend: Backend, schedule: Schedule, alert: Alert, now: float, warn: Callable[[str], None]
    ) -> None:
        self._backend = backend
        self._schedule = schedule
        self._alert = alert
        self._now = now
        self._warn = warn
        self._pager = pager_at(alert.apprise) if alert.apprise else None

    def send(self, job_ids: list[str]) -> None:
        """Sends the alerts of these jobs that are due. Raises `CronlockError`."""
        backend = self._backend
        holder = encode({"id": os.urandom(8).hex()})
        lease = Lease(backend.key("sending", self._alert.id), holder, TIME_LIMIT + backend.patience + 1)

        def renew_lease() -> bool:
            return bool(backend.write([lease.taking(holder)])[0])

        if not self._acquire(lease):
            return
        try:
            self._send_under_lease(job_ids, renew_lease)
        finally:
            backend.write([lease.give_up()])

    def _acquire(self, lease: Lease) -> bool:
        """Returns False if another server keeps the lease for too long."""
        deadline = time.monotonic() + _WAIT_FOR_LEASE_SECONDS
        while lease.take(self._backend):  # That returns the holder who is in the way.
            if time.monotonic() > deadline:
                return False
            time.sleep(_RETRY_LEASE_SECONDS)
        return True

    def _send_under_lease(self, job_ids: list[str], renew_lease: Callable[[], bool]) -> None:
        # Those that found no room go with the next message, or newer news could keep them out for ever.
        held_before = self._read_held_jobs()
        job_ids = list(dict.fromkeys([*held_before, *job_ids]))
        held_now: list[str] = []
        while True:
            due_by_event = self._read_due_alerts(job_ids)
            batch = self._next_batch(due_by_event)
            if not batch:
                held_now = [job_id for due in due_by_event.values() for job_id in due]
                break
            if not renew_lease():
                break
            if not self._send_batch(batch):
                return
        if held_now != held_before:
            self._write_held_jobs(held_now)

    def _held_key(self) -> str:
        return self._backend.key("held", self._alert.id, os.path.abspath(self._schedule.path or "/"))

    def _read_held_jobs(self) -> list[str]:
        """The jobs whose alerts the limit for each minute has held back."""
        [value] = self._backend.read(self._held_key())
        return read_all(str, decode(value).get("jobs"))

    def _write_held_jobs(self, job_ids: list[str]) -> None:
        value = encode({"jobs": job_ids[:_MOST_HELD_JOBS]})
        self._backend.update(Update(self._held_key(), lambda _: value, HOUR))

    # What goes into the next message

    def _read_due_alerts(self, job_ids: list[str]) -> dict[str, Batch]:
        """Each job's next alert, by event. It reads afresh: another server may have sent them by now."""
        due_by_event: dict[str, Batch] = {}
        for job_id, record in read_alert_records(self._backend, job_ids).items():
            unsent = record.next_for(self._alert.id)
            if unsent and unsent.retry_at.get(self._alert.id, 0) <= self._now:
                due_by_event.setdefault(unsent.news.event, {})[job_id] = unsent
        return due_by_event

    def _next_batch(self, due_by_event: dict[str, Batch]) -> Batch:
        """One alert, or all of an event if the minute lacks room for a message each. Empty if none may go."""
        bad_news_first = sorted(due_by_event, key=lambda event: event == "recovered")
        for event in bad_news_first:
            due = due_by_event[event]
            first = next(iter(due))
            only_first = {first: due[first]}
            if self._pager is Pager.RESOLVES:
                due = only_first
            room = self._use_room(event, len(due))
            if room > 0:
                return due if len(due) > room else only_first
        return {}

    def _use_room(self, event: str, waiting: int) -> int:
        """Counts a message of this event. Returns how many this minute had room for before that."""
        key = self._backend.key("sent", self._alert.id, event)
        minute = tick_of(self._now)
        used = self._read_messages_sent(key, minute)
        most = _MOST_IN_A_MINUTE_FOR_A_PAGER if self._pager is Pager.RESOLVES else _MOST_IN_A_MINUTE
        room = most - used
        if room > 0:
            is_about_many = waiting > room
            value = encode({"minute": minute, "count": most if is_about_many else used + 1})
            self._backend.update(Update(key, lambda _: value, HOUR))
        return room

    def _read_messages_sent(self, key: str, minute: int) -> int:
        [value] = self._backend.read(key)
        fields = decode(value)
        if fields.get("minute") != minute:
            return 0
        return read_as(int, fields.get("count")) or 0

    def _message(self, batch: Batch) -> Message:
        if len(batch) == 1:
            [(job_id, unsent)] = batch.items()
            return self._message_about_one(job_id, unsent)
        news_by_job = {}
        for job_id, unsent in batch.items():
            news_by_job[self._schedule.name_of(job_id) or "the schedule"] = unsent.news
        is_reminder = all(unsent.is_reminder for unsent in batch.values())
        return about_many(self._schedule.namespace, news_by_job, is_reminder)

    def _message_about_one(self, job_id: str, unsent: Unsent) -> Message:
        namespace = self._schedule.namespace
        name = self._schedule.name_of(job_id) or None
        message = about_one(namespace, name, unsent.news, unsent.is_reminder)
        if self._backend.url != self._schedule.backend:
            # Only the news of the backend itself waits in another store, this server's own.
            return message._replace(key=backend_key(namespace, unsent.news))
        # By the id, so that a job that is renamed still resolves its incident.
        return message._replace(key=incident_key(namespace, job_id, unsent.news))

    # Sending it

    def _send_batch(self, batch: Batch) -> bool:
        """Sends one message, and notes in the records how that went. Returns whether it has arrived."""
        error = self._hand_over(self._message(batch))
        if error:
            self._warn_of_failure(batch, error)
        note = self._note_failure if error else self._note_arrival
        change_alert_records(self._backend, {job_id: partial(note, sent) for job_id, sent in batch.items()})
        return not error

    def _hand_over(self, message: Message) -> str | None:
        """Returns what went wrong, if the message is to be tried again."""
        if message.news.event == "recovered" and self._pager is Pager.ONLY_OPENS:
            return None  # It would open a second incident.
        error = send(self._alert, message, self._schedule)
        if isinstance(error, PartlyRefused):
            self._warn_at_line(f"an alert did not reach everyone: {error}. The other addresses got it")
            return None
        return error

    def _warn_of_failure(self, batch: Batch, error: str) -> None:
        fewest_tries = min(unsent.tries[self._alert.id] for unsent in batch.values())
        is_last_try = fewest_tries >= len(_MINUTES_BETWEEN_TRIES)
        outlook = "That was the last try" if is_last_try else "A later tick will try again"
        self._warn_at_line(f"an alert was not taken by {describe(self._alert)}: {error}. {outlook}")

    def _warn_at_line(self, words: str) -> None:
        self._warn(f"{self._schedule.path}:{self._alert.line}: {words}")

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
            if tries >= len(_MINUTES_BETWEEN_TRIES):
                # Those behind it go too: `recovered` is only for whoever got the alert.
                unsent.tries.pop(receiver, None)
            elif unsent.id == sent.id:
                unsent.tries[receiver] = tries + 1
                unsent.retry_at[receiver] = tick_of(self._now) + _MINUTES_BETWEEN_TRIES[tries] * MINUTE
