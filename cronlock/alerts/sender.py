"""The thread that updates incidents and sends their alerts, so that no job waits for an alert."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from urllib.parse import quote

from cronlock.alerts.broken_jobs import ScheduleError, update_error_incident
from cronlock.alerts.by_subject import has_told_of
from cronlock.alerts.fleet_incidents import tell_of_fleet
from cronlock.alerts.incident import Incident
from cronlock.alerts.incident_rules import post_data_loss, update_job_incident
from cronlock.alerts.message import about_one
from cronlock.alerts.outbox import next_try, send_due_alerts
from cronlock.alerts.receivers import send
from cronlock.alerts.situation import Situation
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
from cronlock.schedule.alerts import Alert, all_receivers
from cronlock.schedule.settings import Schedule
from cronlock.slots.record import SlotRecord
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble
from cronlock.threads import in_thread
from cronlock.tracking.memory import NO_JOB, ServerMemory
from cronlock.tracking.slot_records import Change, SlotRecords
from cronlock.troubles.listed import ListedTrouble

# A round waits this long, so that the tick's own jobs start first, and jobs that end together are told of
# together.
_GATHER_SECONDS = 0.5
# After one item of a job has ended, the others get this long to end too, unless the tick is over sooner.
_GATHER_ITEMS_SECONDS = 30.0


class AlertSender:
    """Is told what may need an alert, and deals with it in rounds. `offset` is what --at adds to the time."""

    def __init__(
        self,
        backend: Backend,
        schedule: Schedule,
        memory: ServerMemory,
        offset: float,
        warn: Callable[[str], None],
    ) -> None:
        self.schedule = schedule
        self._backend = backend
        self._memory = memory
        self._offset = offset
        self._warn = warn

        self._lock = threading.Lock()
        # By the job's id, from when on a round may check it. Both times are monotonic.
        self._queued_jobs: dict[str, float] = {}
        self._items_gathered_at = 0.0
        self._fleet_troubles: dict[str, ListedTrouble | None] = {}
        self._backend_error: str | None = None
        self._has_ticked = False

        self._has_work = threading.Event()
        self._closing = threading.Event()
        self._thread = in_thread(self._run_rounds)

    def queue_job(self, job_id: str) -> None:
        """Queues a job whose slot record may have something to tell."""
        # First, so that the next tick takes over if this process dies.
        self._memory.check_at(job_id, 0)
        with self._lock:
            check_from = self._end_of_gathering(job_id)
            self._queued_jobs.setdefault(job_id, check_from)
        self._has_work.set()

    def queue_fleet_troubles(self, troubles: dict[str, ListedTrouble | None]) -> None:
        """By incident, those that are new or due for a reminder, and None for each that has ended."""
        with self._lock:
            self._fleet_troubles = troubles
        self._has_work.set()

    def report_backend_error(self, error: str) -> None:
        """Reports that this server cannot use the backend."""
        self._backend_error = error
        self._has_work.set()

    def check_own_errors(self) -> None:
        """Has this server's own errors checked, in its schedule or with the backend. No record knows them."""
        self._has_ticked = True
        self._has_work.set()

    def close(self) -> None:
        """Waits until what has happened so far has been told, or has been tried."""
        self._closing.set()
        self._has_work.set()
        self._thread.join()
        self._backend.close()

    def _end_of_gathering(self, job_id: str) -> float:
        """Returns until when a job waits for the other items of its group. The first item starts the wait."""
        job = self.schedule.find_by_id(job_id)
        if not job or not job.group:
            return 0
        now = time.monotonic()
        if self._items_gathered_at < now:
            self._items_gathered_at = now + _GATHER_ITEMS_SECONDS
        return self._items_gathered_at

    def _now(self) -> float:
        """The tick's time, but never ahead of the real one."""
        return time.time() + min(0, self._offset)

    # Rounds

    def _run_rounds(self) -> None:
        is_last = False
        while not is_last:
            self._wait_for_work()
            is_last = self._closing.is_set()
            try:
                self._run_round(is_last)
            except Exception as error:  # Whatever it was, the later alerts depend on this thread.
                self._warn(f"cannot check for alerts: {error!r}")

    def _wait_for_work(self) -> None:
        if self._queued_jobs:
            self._has_work.wait(max(0, self._items_gathered_at - time.monotonic()))
        else:
            self._has_work.wait()
        self._closing.wait(_GATHER_SECONDS)
        self._has_work.clear()

    def _run_round(self, is_last: bool) -> None:
        with self._lock:
            job_ids = self._dequeue_jobs(everything=is_last)
            fleet_troubles, self._fleet_troubles = self._fleet_troubles, {}
            has_ticked, self._has_ticked = self._has_ticked, False
            backend_error, self._backend_error = self._backend_error, None

        errors = _schedule_errors(self.schedule)
        if has_ticked:
            job_ids.update(errors)
        backend_may_be_back = has_ticked and self._memory.is_telling_of_backend
        try:
            if backend_may_be_back and not backend_error:
                self._probe_backend()
            is_backend_down = bool(backend_error) and self._memory.saw_outage_within(0)
            if job_ids and not is_backend_down:
                self._alert_about_jobs(sorted(job_ids), errors)
            if fleet_troubles and not is_backend_down:
                tell_of_fleet(self._backend, self.schedule, fleet_troubles, time.time(), self._warn)
        except CronlockError as error:
            backend_error = str(error)
        if backend_error or backend_may_be_back:
            self._alert_about_backend(backend_error)

    def _dequeue_jobs(self, everything: bool) -> set[str]:
        ready = {job for job, at in self._queued_jobs.items() if everything or at <= time.monotonic()}
        for job_id in ready:
            del self._queued_jobs[job_id]
        return ready

    def _probe_backend(self) -> None:
        """Raises `CronlockError` unless a write works. A backend that can only be read is not back."""
        self._backend.put(self._backend.key("probe", os.urandom(8).hex()), "1", 1)

    # Alerts about jobs

    def _alert_about_jobs(self, job_ids: list[str], errors: dict[str, ScheduleError]) -> None:
        """The slot records hear of it last, so that a server that dies in between loses no alert."""
        records = SlotRecords(self._backend, self.schedule, self._memory)
        situation = Situation(self.schedule, read_pauses(self._backend), self._now(), time.time())
        incidents = _Incidents(records, job_ids, errors, situation)

        alert_records = change_alert_records(
            self._backend, incidents.alert_record_changes(), self.schedule.alerts
        )
        alert_records = send_due_alerts(self._backend, self.schedule, alert_records, self._now(), self._warn)
        slot_records = records.change(incidents.slot_record_changes(alert_records))

        for job_id, record in slot_records.items():
            next_check = records.tracked(job_id, record).next_check(situation.now, has_alerts=True)
            # A time that was worked out under --at says nothing to the real clock.
            self._memory.check_at(job_id, 0 if self._offset else next_check)

    # Alerts about the backend

    def _alert_about_backend(self, error: str | None) -> None:
        """Opens this server's `backend_error` incident or, given None, ends it."""
        schedule = self.schedule
        now = self._now()
        alerts = [alert for alert in schedule.alerts if alert.covers_the_backend]

        def update(record: AlertRecord) -> None:
            incident = Incident(record, alerts, now)
            if error:
                incident.add(_news_of_backend_error(error), LatestTrouble())
                incident.remind()
            else:
                incident.end(News("recovered", "cronlock can use the backend again", server=server_name()))

        self._memory.note_telling_of_backend(True)
        try:
            with closing(_open_local_store(schedule)) as local:
                records = change_alert_records(local, {NO_JOB: update}, schedule.alerts)
                records = send_due_alerts(local, schedule, records, self._now(), self._warn)
        except (CronlockError, OSError):
            if error:
                self._alert_without_a_record(_news_of_backend_error(error), alerts, now)
            return
        has_unsent_alerts = any(records[NO_JOB].next_for(each) for each in all_receivers(alerts))
        self._memory.note_telling_of_backend(bool(error) or has_unsent_alerts)

    def _alert_without_a_record(self, news: News, alerts: list[Alert], now: float) -> None:
        """As on a full disk. Nothing can be remembered, so it sends only in the first minute of each hour."""
        if now % HOUR >= MINUTE:
            return
        for alert in alerts:
            if news.event in alert.on:
                send(alert, about_one(self.schedule.namespace, None, news), self.schedule)


class _Incidents:
    """The incidents of one round, and the changes that it makes to their records.

    An incident has the id of its job. The items of a job share one, with the id of their group.
    """

    def __init__(
        self, records: SlotRecords, job_ids: list[str], errors: dict[str, ScheduleError], situation: Situation
    ) -> None:
        self._errors = errors
        self._situation = situation
        self._tracked_by_incident = _read_by_incident(records, job_ids, situation.schedule)
        self._data_loss = self._find_data_loss()
        if self._data_loss:
            self._tracked_by_incident.setdefault(NO_JOB, records.read([NO_JOB]))
        self._next_check_of: dict[str, float] = {}

    def alert_record_changes(self) -> dict[str, Callable[[AlertRecord], None]]:
        """By incident, the change that brings its alert record up to date."""
        return {incident: partial(self._update, incident) for incident in self._tracked_by_incident}

    def slot_record_changes(self, alert_records: dict[str, AlertRecord]) -> dict[str, Change]:
        """By job, the change that notes what has been copied, and when the alerts next have work."""
        changes: dict[str, Change] = {}
        for incident, tracked_jobs in self._tracked_by_incident.items():
            retry_at = next_try(alert_records[incident], self._situation.schedule.alerts)
            next_check = min(self._next_check_of[incident], retry_at, NEVER)
            if next_check <= self._situation.now:
                next_check = 0
            for tracked in tracked_jobs:
                changes[tracked.id] = partial(self._note_copied, incident, tracked, next_check)
        return changes

    def _find_data_loss(self) -> Trouble | None:
        for tracked_jobs in self._tracked_by_incident.values():
            for tracked in tracked_jobs:
                for trouble in tracked.record.troubles:
                    if trouble.event == "backend_error":
                        return trouble
        return None

    def _update(self, incident: str, record: AlertRecord) -> None:
        if incident == NO_JOB and self._data_loss:
            post_data_loss(record, self._data_loss, self._situation)
        if incident == NO_JOB or incident in self._errors:
            next_check = update_error_incident(record, self._errors.get(incident), self._situation)
        else:
            next_check = update_job_incident(record, self._tracked_by_incident[incident], self._situation)
        self._next_check_of[incident] = next_check

    def _note_copied(
        self, incident: str, as_read: TrackedJob, next_check: float, record: SlotRecord
    ) -> SlotRecord:
        """`record` may have newer troubles than it had `as_read`. They stay untold."""
        record = record.copy()
        if incident in self._errors:
            # Its troubles are left to a server that knows the job.
            record.alert_at = next_check
            return record
        copied = as_read.record.troubles
        record.alerted_through = max([record.alerted_through, *(trouble.number for trouble in copied)])
        record.troubles = [each for each in record.troubles if not (each.ending and each in copied)]
        # Of many items, only those in trouble and the first bring the next check about.
        is_first_item = as_read is self._tracked_by_incident[incident][0]
        record.alert_at = next_check if record.troubles or is_first_item else NEVER
        return record


def _read_by_incident(
    records: SlotRecords, job_ids: list[str], schedule: Schedule
) -> dict[str, list[TrackedJob]]:
    """Reads the slot records of these jobs and, for an item, those of all the other items too."""
    tracked_by_incident: dict[str, list[TrackedJob]] = {}
    for tracked in records.read(job_ids):
        group_id = tracked.job.group_id if tracked.job else tracked.record.group
        tracked_by_incident.setdefault(group_id or tracked.id, []).append(tracked)

    for name in _possible_groups(tracked_by_incident):
        group = schedule.find_group(name)
        if group and group.items and group.id in tracked_by_incident:
            items = records.read([item.id for item in group.runs_as])
            queued = [each for each in tracked_by_incident[group.id] if not each.job and each.record.group]
            others = _items_that_are_leaving(records, group.id, known=[*items, *queued])
            tracked_by_incident[group.id] = [*items, *queued, *others]
    return tracked_by_incident


def _items_that_are_leaving(records: SlotRecords, group_id: str, known: list[TrackedJob]) -> list[TrackedJob]:
    """This file lacks them, but another may not. So their troubles keep the incident open for now."""
    incident = read_alert_records(records.backend, [group_id], records.schedule.alerts)[group_id]
    known_ids = {tracked.id for tracked in known}
    others = records.read([job_id for job_id in incident.copied if job_id not in known_ids])
    return [tracked for tracked in others if _belongs_to(incident, tracked)]


def _belongs_to(incident: AlertRecord, item: TrackedJob) -> bool:
    if not item.record.lasting_troubles:
        return has_told_of(incident, item)  # The end of its trouble has yet to be told.
    # If no tick has seen an item leave, none would ever end its trouble.
    return bool(item.record.removed_at or item.record.returned_at)


def _possible_groups(tracked_by_incident: dict[str, list[TrackedJob]]) -> set[str]:
    """The names of the items' groups. An incident whose job the schedule lacks may be that of a group too."""
    names = set()
    for incident, tracked_jobs in tracked_by_incident.items():
        names.update([tracked.job.group for tracked in tracked_jobs if tracked.job and tracked.job.group])
        if not tracked_jobs[0].job:
            names.add(incident)
    return names


def _schedule_errors(schedule: Schedule) -> dict[str, ScheduleError]:
    """By the job's id."""
    errors = {}
    for name, message in schedule.problem_of.items():
        errors[schedule.broken_ids.get(name, name)] = ScheduleError(name, message)
    return errors


def _news_of_backend_error(error: str) -> News:
    return News("backend_error", "cronlock cannot use the backend", server=server_name(), reason=error)


def _open_local_store(schedule: Schedule) -> Backend:
    """A file store of this server's own, for the incident that the backend cannot hold."""
    path = os.path.join(private_folder("alerts"), os.path.basename(seen_file(schedule)))
    return Backend(f"file://{quote(os.fsencode(path))}.backend", "here", 1)
