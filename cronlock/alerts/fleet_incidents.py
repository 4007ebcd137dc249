"""The alerts about the fleet's troubles. Each has an incident of its own, which lasts while it is listed."""

import math
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial

from cronlock.alerts.incident import Incident
from cronlock.alerts.outbox import next_try, send_due_alerts
from cronlock.backend.client import Backend
from cronlock.calendar.timing import DAY
from cronlock.records.incidents import AlertRecord, LatestTrouble, News, change_alert_records
from cronlock.records.open_troubles import IncidentId, change_open_troubles
from cronlock.schedule.alerts import Alert
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.troubles.listed import ListedTrouble
from cronlock.troubles.of_fleet import ending_of


def tell_of_fleet(
    backend: Backend,
    schedule: Schedule,
    troubles: Mapping[str, ListedTrouble | None],
    now: float,
    warn: Callable[[str], None],
) -> None:
    """By incident. None ends one. Raises `CronlockError`."""
    next_reminders: dict[str, float] = {}

    def update(incident_id: str, record: AlertRecord) -> None:
        if trouble := troubles[incident_id]:
            next_reminders[incident_id] = _keep_open(record, trouble, schedule, now)
        else:
            _end(record, incident_id, schedule, now)

    # First, so that an incident is never open without another server being able to find it.
    change_open_troubles(backend, schedule, dict.fromkeys(troubles, 0))
    changes = {incident_id: partial(update, incident_id) for incident_id in troubles}
    records = change_alert_records(backend, changes, schedule.alerts)
    records = send_due_alerts(backend, schedule, records, now, warn)

    next_checks: dict[str, float | None] = {}
    for incident_id, trouble in troubles.items():
        retry_at = next_try(records[incident_id], schedule.alerts)
        if trouble:
            # At least daily, since a receiver may be added.
            next_checks[incident_id] = min(next_reminders[incident_id], retry_at, now + DAY)
        elif retry_at == math.inf:
            next_checks[incident_id] = None
    change_open_troubles(backend, schedule, next_checks)


def _keep_open(record: AlertRecord, trouble: ListedTrouble, schedule: Schedule, now: float) -> float:
    """Returns when the next reminder is due."""
    alerts = [alert for alert in schedule.alerts if _covers(alert, trouble, schedule)]
    if trouble.event == "paused":
        alerts = list(map(_reminding_daily, alerts))
    job = _job_named(trouble.job, schedule) if trouble.job else None
    news = News(
        trouble.event,
        trouble.what,
        server=trouble.server,
        reason=trouble.reason,
        since=trouble.since,
        next_command=trouble.repair,
        description=job.description if job and job.description else None,
    )
    incident = Incident(record, alerts, now)
    incident.add(news, LatestTrouble())
    incident.remind()
    return incident.next_reminder()


def _end(record: AlertRecord, incident_id: str, schedule: Schedule, now: float) -> None:
    if incident := IncidentId.parse(incident_id):
        Incident(record, schedule.alerts, now).end(News("recovered", ending_of(*incident)))


def _covers(alert: Alert, trouble: ListedTrouble, schedule: Schedule) -> bool:
    names = [trouble.job] if trouble.job else trouble.affects
    if not names:
        return True  # All jobs suffer from it, so also those of a receiver with a filter.
    for name in names:
        job = _job_named(name, schedule)
        tags = job.tags if job else ()
        if alert.covers(name, tags) or (job and job.group and alert.covers(job.group, tags)):
            return True
    return False


def _job_named(name: str, schedule: Schedule) -> Job | None:
    return schedule.find(name) or schedule.find_group(name)


def _reminding_daily(alert: Alert) -> Alert:
    daily = copy(alert)
    vars(daily)["repeat"] = DAY
    return daily
