"""Tells people what the accounts say. It has a thread of its own, so that no job waits for an alert."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from urllib.parse import quote

from cronlock.accounts.accounts import Accounts
from cronlock.accounts.seen_here import NO_JOB, SeenHere
from cronlock.alerts.copy import Moment, copy_error, copy_loss, copy_troubles
from cronlock.alerts.incident import Incident
from cronlock.alerts.message import about_one
from cronlock.alerts.outbox import Outbox, next_try
from cronlock.alerts.receivers import send
from cronlock.backend.client import Backend
from cronlock.backend.shapes import NEVER
from cronlock.calendar.timing import HOUR, MINUTE
from cronlock.errors import CronlockError
from cronlock.machine import private_folder, server_name
from cronlock.records.incidents import (
    AlertRecord,
    LatestTrouble,
    News,
    change_alert_records,
    read_alert_records,
)
from cronlock.records.pauses import read_pauses
from cronlock.records.state_files import seen_file
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account
from cronlock.slots.record import SlotRecord
from cronlock.threads import in_thread

# The tick's own jobs start first, and jobs that end together are told of together.
_GATHER = 0.5
# Of a job's items, the others get this long to end too, unless the tick is over sooner.
_GATHER_ITEMS = 30.0


class Teller:
    """`offset` is what --at adds to the clock."""

    def __init__(
        self, backend: Backend, schedule: Schedule, seen: SeenHere, offset: float, warn: Callable[[str], None]
    ):
        self.schedule = schedule
        self._backend = backend
        self._seen = seen
        self._offset = offset
        self._warn = warn
        # By id, when each is to be told of.
        self._jobs: dict[str, float] = {}
        self._items_at = 0.0
        self._backend_trouble: str | None = None
        self._is_tick = False
        self._turn = threading.Lock()
        self._news, self._closing = threading.Event(), threading.Event()
        self._thread = in_thread(self._serve)

    def hear_of(self, job_id: str) -> None:
        # First, so that the next tick takes over if this process dies.
        self._seen.look_at(job_id, 0)
        with self._turn:
            job, now = self.schedule.find_by_id(job_id), time.monotonic()
            if job and job.group and self._items_at < now:
                self._items_at = now + _GATHER_ITEMS
            self._jobs.setdefault(job_id, self._items_at if job and job.group else 0)
        self._news.set()

    def hear_of_backend(self, trouble: str) -> None:
        self._backend_trouble = trouble
        self._news.set()

    def tick(self) -> None:
        """No record knows of this server's errors, in its schedule or with the backend."""
        self._is_tick = True
        self._news.set()

    def close(self) -> None:
        """Waits until what has happened so far has been told, or has been tried."""
        self._closing.set()
        self._news.set()
        self._thread.join()
        self._backend.close()

    def _serve(self) -> None:
        last_round = False
        while not last_round:
            self._news.wait(max(0, self._items_at - time.monotonic()) if self._jobs else None)
            self._closing.wait(_GATHER)
            self._news.clear()
            last_round = self._closing.is_set()
            try:
                self._round(last_round)
            except Exception as error:  # Whatever it was, the later alerts depend on this thread.
                self._warn(f"cannot check for alerts: {error!r}")

    def _now(self) -> float:
        return time.time() + min(0, self._offset)

    def _round(self, is_last: bool) -> None:
        with self._turn:
            jobs = {job for job, at in self._jobs.items() if is_last or at <= time.monotonic()}
            self._jobs = {job: at for job, at in self._jobs.items() if job not in jobs}
            is_tick, self._is_tick = self._is_tick, False
            trouble, self._backend_trouble = self._backend_trouble, None
        problems = _problems_by_job(self.schedule)
        may_be_back = is_tick and self._seen.is_telling_of_backend
        try:
            if may_be_back and not trouble:  # A backend that can only be read is not back.
                self._backend.put(self._backend.key("probe", os.urandom(8).hex()), "1", 1)
            ids = sorted({*jobs, *(problems if is_tick else ())})
            if ids and not (trouble and self._seen.saw_outage_within(0)):
                self._tell(ids, problems)
        except CronlockError as error:
            trouble = str(error)
        if trouble or may_be_back:
            self._tell_of_backend(trouble)

    def _tell(self, ids: list[str], problems: dict[str, tuple[str, str]]) -> None:
        backend, accounts = self._backend, Accounts(self._backend, self.schedule, self._seen)
        moment = Moment(self.schedule, read_pauses(backend), self._now(), time.time())
        incidents, times = self._by_incident(accounts, ids), dict[str, float]()
        troubles = (each for own in incidents.values() for account in own for each in account.record.troubles)
        if loss := next((trouble for trouble in troubles if trouble.event == "backend_error"), None):
            incidents.setdefault(NO_JOB, accounts.read([NO_JOB]))

        def copy(incident: str, record: AlertRecord) -> None:
            if loss and incident == NO_JOB:
                copy_loss(record, loss, moment)
            if incident in problems or incident == NO_JOB:
                name, problem = problems.get(incident, (NO_JOB, None))
                times[incident] = copy_error(record, name, problem, moment)
            else:
                times[incident] = copy_troubles(record, incidents[incident], moment)

        records = self._send(
            backend, change_alert_records(backend, {each: partial(copy, each) for each in incidents})
        )

        def note_told(incident: str, as_read: SlotRecord, record: SlotRecord) -> None:
            if incident in problems:  # Its troubles are left to a server that knows the job.
                as_read = SlotRecord()
            record.told = max([record.told, *(trouble.number for trouble in as_read.troubles)])
            record.troubles = [
                each for each in record.troubles if not (each.ending and each in as_read.troubles)
            ]
            at = min(times[incident], next_try(records[incident], self.schedule.alerts), NEVER)
            # Of many items, those in trouble bring the next look about, or else the first.
            is_its_turn = record.troubles or incident in problems or as_read is incidents[incident][0].record
            record.alert_at = NEVER if not is_its_turn else at if at > moment.now else 0

        changes = {
            each.id: partial(note_told, incident, each.record)
            for incident, own in incidents.items()
            for each in own
        }
        for job_id, record in accounts.change(changes).items():
            at = accounts.account(job_id, record).next_look(moment.now, has_alerts=True)
            self._seen.look_at(job_id, 0 if self._offset else at)

    def _by_incident(self, accounts: Accounts, ids: list[str]) -> dict[str, list[Account]]:
        """The items of a job have one incident together."""
        incidents: dict[str, list[Account]] = {}
        for account in accounts.read(ids):
            group = account.job.group_id if account.job else account.record.group
            incidents.setdefault(group or account.id, []).append(account)
        groups = {each.job.group for own in incidents.values() for each in own if each.job and each.job.group}
        groups |= {incident for incident, own in incidents.items() if not own[0].job}
        for job in (
            job for job in map(self.schedule.find_group, groups) if job and job.items and job.id in incidents
        ):
            removed = [account for account in incidents[job.id] if not account.job and account.record.group]
            incidents[job.id] = [*accounts.read([item.id for item in job.runs_as]), *removed]
        return incidents

    def _send(self, backend: Backend, records: dict[str, AlertRecord]) -> dict[str, AlertRecord]:
        """To all receivers at once, so that one that hangs holds no other up. Returns the new records."""
        now, senders, touched = self._now(), [], set[str]()

        def send_all(outbox: Outbox, names: list[str]) -> None:
            with suppress(CronlockError):  # They stay in their records.
                outbox.send(names)

        for alert in self.schedule.alerts:
            if names := [name for name, record in records.items() if next_try(record, [alert]) <= now]:
                outbox = Outbox(backend, self.schedule, alert, now, self._warn)
                senders.append(in_thread(partial(send_all, outbox, names)))
                touched.update(names)
        for sender in senders:
            sender.join()
        return records | read_alert_records(backend, list(touched))

    def _tell_of_backend(self, trouble: str | None) -> None:
        """Its record is kept in a file store of this server's own."""
        schedule, now = self.schedule, self._now()
        alerts = [alert for alert in schedule.alerts if alert.covers_the_backend]
        news = News("backend_error", "cronlock cannot use the backend", None, server_name(), trouble)

        def review(record: AlertRecord) -> None:
            incident = Incident(record, alerts, now)
            if trouble:
                incident.add(news, LatestTrouble())
                incident.remind()
            else:
                incident.end(News("recovered", "cronlock can use the backend again", None, server_name()))

        self._seen.note_telling_of_backend(True)
        try:
            path = os.path.join(private_folder("alerts"), os.path.basename(seen_file(schedule)))
            with closing(Backend(f"file://{quote(os.fsencode(path))}.backend", "here", 1)) as local:
                record = self._send(local, change_alert_records(local, {NO_JOB: review}))[NO_JOB]
        except (CronlockError, OSError):
            # As on a full disk. Nothing can be remembered, so the clock keeps the messages few.
            for alert in alerts if trouble and now % HOUR < MINUTE else ():
                if news.event in alert.on:
                    send(alert, about_one(schedule.namespace, None, news), schedule, self._warn)
            return
        self._seen.note_telling_of_backend(bool(trouble) or next_try(record, alerts) < math.inf)


def _problems_by_job(schedule: Schedule) -> dict[str, tuple[str, str]]:
    """By the job's id, its name and its error."""
    of_jobs = set(schedule.problem_of.values())
    others = [(NO_JOB, problem) for problem in schedule.problems if problem not in of_jobs]
    return {
        schedule.broken_ids.get(name, name): (name, problem)
        for name, problem in [*schedule.problem_of.items(), *others[:1]]
    }
