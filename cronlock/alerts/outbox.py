"""Sends the alerts that wait in alert records.

An alert leaves its record only after it has arrived, so a sender that dies loses nothing, and
a receiver that is down loses nothing either.
"""

import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial

from cronlock.alerts.by_apprise import Pager, pager_at
from cronlock.alerts.message import (
    PARTLY_RECOVERED,
    Message,
    about_many,
    about_one,
    backend_key,
    incident_key,
    topic_of,
)
from cronlock.alerts.receivers import TIME_LIMIT, describe, send
from cronlock.alerts.summing_up import sum_up
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import read_all, read_as
from cronlock.calendar.timing import HOUR, MINUTE
from cronlock.errors import CronlockError
from cronlock.notices.deadline import PartlyRefused
from cronlock.records.incidents import (
    WAITS_FOR_RECEIVER,
    AlertRecord,
    Unsent,
    change_alert_records,
    read_alert_records,
)
from cronlock.records.leases import Lease
from cronlock.records.open_troubles import IncidentId, subject_in_words
from cronlock.schedule.alerts import Alert, all_receivers, id_without_place
from cronlock.schedule.settings import Schedule
from cronlock.slots.timetable import tick_of
from cronlock.threads import in_thread

# The last goes on for as long as it takes.
_MINUTES_BETWEEN_TRIES = (1, 1, 2, 4, 8, 15)
# Messages of each event, for each receiver. A message about many jobs uses up the rest of the minute.
_MOST_IN_A_MINUTE = 5
# Jobs recover one by one, so a pager that resolves incidents never gets a message about many.
_MOST_IN_A_MINUTE_FOR_A_PAGER = 60
_MOST_HELD_JOBS = 200
_WAIT_FOR_LEASE_SECONDS = 3.0
_RETRY_LEASE_SECONDS = 0.25

# The alerts that go into one message, by the id of their job. All have the same topic.
Batch = dict[str, Unsent]


def next_try(record: AlertRecord, alerts: Iterable[Alert]) -> float:
    """Returns when the record's outbox next needs a server with these receivers."""
    own = all_receivers(alerts)
    times = [_due_at(record, receiver) for receiver in own]
    for unsent in record.outbox:
        if unsent.tries.keys() - own.keys():
            # Any time short of never also makes a server that has that receiver look into the outbox.
            times.append(unsent.posted_at + WAITS_FOR_RECEIVER)
    return min(times, default=math.inf)


def _due_at(record: AlertRecord, receiver: str) -> float:
    """A new alert is due at once, and takes those along that wait before it."""
    times = (unsent.retry_at.get(receiver, 0) for unsent in record.waiting_for(receiver))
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
    for alert in all_receivers(schedule.alerts).values():
        due = [job_id for job_id, record in records.items() if _due_at(record, alert.id) <= now]
        if due:
            outbox = Outbox(backend, schedule, alert, now, warn)
            threads.append(in_thread(partial(send_quietly, outbox, due)))
            changed.update(due)
    for thread in threads:
        thread.join()
    return records | read_alert_records(backend, list(changed), schedule.alerts)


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
        # The alert records, as they were last read.
        self._records: dict[str, AlertRecord] = {}

    def send(self, job_ids: list[str]) -> None:
        """Sends the alerts of these jobs that are due. Raises `CronlockError`."""
        backend = self._backend
        holder = encode({"id": os.urandom(8).hex()})
        ttl = TIME_LIMIT + backend.patience + 1
        # The first holds where its URL differs between servers, and the second where its place does.
        names = [self._alert.id, f"{id_without_place(self._alert.id)}-x{self._alert.fingerprint}"]
        leases = [Lease(backend.key("sending", name), holder, ttl) for name in names]

        def renew_leases() -> bool:
            """False also if too little is left of them, as after a freeze: old news could follow newer."""
            last_start = time.monotonic() + ttl - TIME_LIMIT
            is_renewed = all(backend.write(*([lease.taking(holder)] for lease in leases)))
            return is_renewed and time.monotonic() <= last_start

        with ExitStack() as held:
            for lease in leases:
                if not self._acquire(lease):
                    return
                held.callback(self._release, lease)
            self._send_under_lease(job_ids, renew_leases)

    def _acquire(self, lease: Lease) -> bool:
        """Returns False if another server keeps the lease for too long."""
        deadline = time.monotonic() + _WAIT_FOR_LEASE_SECONDS
        while lease.take(self._backend):  # That returns the holder who is in the way.
            if time.monotonic() > deadline:
                return False
            time.sleep(_RETRY_LEASE_SECONDS)
        return True

    def _release(self, lease: Lease) -> None:
        self._backend.write([lease.give_up()])

    def _send_under_lease(self, job_ids: list[str], renew_lease: Callable[[], bool]) -> None:
        # Those that found no room go with the next message, or newer news could keep them out for ever.
        held_before = self._read_held_jobs()
        job_ids = list(dict.fromkeys([*held_before, *job_ids]))
        held_now: list[str] = []
        while True:
            due_by_topic = self._read_due_alerts(job_ids)
            batch = self._next_batch(due_by_topic)
            if not batch:
                held_now = [job_id for due in due_by_topic.values() for job_id in due]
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
        """Each job's next alert, by topic. It reads afresh: another server may have sent them by now."""
        due_by_topic: dict[str, Batch] = {}
        self._records = read_alert_records(self._backend, job_ids, self._schedule.alerts)
        for job_id, record in self._records.items():
            unsent = record.next_for(self._alert.id)
            if unsent and _due_at(record, self._alert.id) <= self._now:
                due_by_topic.setdefault(topic_of(unsent.news), {})[job_id] = unsent
        return due_by_topic

    def _next_batch(self, due_by_topic: dict[str, Batch]) -> Batch:
        """One alert, or all of a topic if the minute lacks room for a message each. Empty if none may go."""
        bad_news_first = sorted(due_by_topic, key=lambda topic: topic in ("recovered", PARTLY_RECOVERED))
        for topic in bad_news_first:
            due = due_by_topic[topic]
            first = next(iter(due))
            only_first = {first: due[first]}
            if self._pager is Pager.RESOLVES:
                due = only_first
            room = self._use_room(topic, len(due))
            if room > 0:
                return due if len(due) > room else only_first
        return {}

    def _use_room(self, topic: str, waiting: int) -> int:
        """Counts a message of this topic. Returns how many this minute had room for before that."""
        key = self._backend.key("sent", self._alert.id, topic)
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
            news_by_job[self._name_of(job_id) or subject_in_words(job_id)] = unsent.news
        is_reminder = all(unsent.is_reminder for unsent in batch.values())
        return about_many(self._schedule.namespace, news_by_job, is_reminder)

    def _name_of(self, record_id: str) -> str | None:
        """The job that an alert record is about, if any."""
        of_fleet = IncidentId.parse(record_id)
        return self._schedule.name_of(of_fleet.job_id if of_fleet else record_id) or None

    def _message_about_one(self, job_id: str, unsent: Unsent) -> Message:
        namespace = self._schedule.namespace
        message = about_one(namespace, self._name_of(job_id), unsent.news, unsent.is_reminder)
        if self._backend.url != self._schedule.backend:
            # Only the news of the backend itself waits in another store, this server's own.
            return message._replace(key=backend_key(namespace, unsent.news))
        # By the id, so that a job that is renamed still resolves its incident.
        return message._replace(key=incident_key(namespace, job_id, unsent.news))

    # Sending it

    def _send_batch(self, batch: Batch) -> bool:
        """Sends one message, and notes in the records how that went. Returns whether it has arrived."""
        behind = self._addresses_behind(batch)
        error = self._hand_over(self._message(batch), behind)
        if error and not isinstance(error, PartlyRefused):
            self._warn_at_line(
                f"an alert was not taken by {describe(self._alert)}: {error}. A later tick will try again"
            )
            self._change(batch, self._note_failure)
            return False

        deferred = []
        if isinstance(error, PartlyRefused):
            deferred = error.deferred
            outlook = f". A later tick will try {', '.join(deferred)} again" if deferred else ""
            self._warn_at_line(
                f"an alert did not reach everyone: {error}. The other addresses got it{outlook}"
            )
        self._change(batch, partial(self._note_arrival, left_out=[*behind, *deferred]))
        return True

    def _addresses_behind(self, batch: Batch) -> list[str]:
        """Those that still lack an earlier alert of these jobs, which this one must not overtake."""
        return [
            address
            for address, receiver in self._alert.by_address.items()
            if any(self._records[job_id].next_for(receiver.id) for job_id in batch)
        ]

    def _hand_over(self, message: Message, without_addresses: list[str]) -> str | None:
        """Returns what went wrong."""
        if message.news.event == "recovered" and self._pager is Pager.ONLY_OPENS:
            return None  # It would open a second incident.
        if message.news.is_partial and self._pager:
            return None  # It would resolve the incident, which the job's other troubles keep open.
        if not without_addresses:
            return send(self._alert, message, self._schedule)
        addresses = [address for address in self._alert.by_address if address not in without_addresses]
        return send(self._alert.with_addresses(addresses), message, self._schedule) if addresses else None

    def _warn_at_line(self, words: str) -> None:
        self._warn(f"{self._schedule.path}:{self._alert.line}: {words}")

    def _change(self, batch: Batch, note: Callable[[Unsent, AlertRecord], None]) -> None:
        changes = {job_id: partial(note, sent) for job_id, sent in batch.items()}
        change_alert_records(self._backend, changes, self._schedule.alerts)

    def _note_arrival(self, sent: Unsent, record: AlertRecord, left_out: list[str]) -> None:
        """Each address that was `left_out` now waits for it by itself."""
        receiver = self._alert.id
        successors = [each.id for address, each in self._alert.by_address.items() if address in left_out]
        for unsent in record.waiting_for(receiver):
            unsent.retry_at.pop(receiver, None)
            if unsent.id == sent.id:
                del unsent.tries[receiver]
                unsent.tries.update(dict.fromkeys(successors, 0))
        for successor in successors:
            sum_up(record, successor)
        if receiver in record.told_at and receiver not in record.reached:
            record.reached.append(receiver)

    def _note_failure(self, sent: Unsent, record: AlertRecord) -> None:
        receiver = self._alert.id
        tries = max(0, int(sent.tries[receiver]))
        minutes = _MINUTES_BETWEEN_TRIES[min(tries, len(_MINUTES_BETWEEN_TRIES) - 1)]
        for unsent in record.waiting_for(receiver):
            unsent.retry_at[receiver] = tick_of(self._now) + minutes * MINUTE
            if unsent.id == sent.id:
                unsent.tries[receiver] = tries + 1
        sum_up(record, receiver)
