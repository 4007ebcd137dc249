"""The incident of a job that has an error in the schedule. Pure.

Only a server with that file knows of the error, so each notes it under its own name.
"""

import math
from typing import NamedTuple

from cronlock.alerts.incident import ANYWHERE, Incident
from cronlock.alerts.situation import Situation
from cronlock.calendar.timing import MINUTE
from cronlock.machine import server_name
from cronlock.records.incidents import AlertRecord, LatestTrouble, News
from cronlock.tracking.memory import NO_JOB
from cronlock.troubles.of_jobs import broken_job

_SERVER_IS_GONE_AFTER = 10 * MINUTE


class ScheduleError(NamedTuple):
    job: str
    message: str


def update_error_incident(record: AlertRecord, error: ScheduleError | None, situation: Situation) -> float:
    """Opens the incident of an error in the schedule or, given None, ends that of `NO_JOB`.

    Only version 0.3 opens that one. Returns when it must next be checked.
    """
    schedule = situation.schedule
    name = error.job if error else NO_JOB
    tags = [*schedule.broken_tags.get(name, ()), *record.tags]
    alerts = [alert for alert in schedule.alerts if alert.covers(name, tags)]
    incident = Incident(record, alerts, situation.now)
    if error:
        since = record.troubles["failed"].since if has_schedule_error(record) else None
        trouble = broken_job(name, error.message, since or situation.real_time)
        news = News(
            trouble.event, trouble.what, server=server_name(), reason=trouble.reason, since=trouble.since
        )
        incident.add(news, LatestTrouble(at=situation.real_time), where=server_name())
    else:
        withdraw_own_error(record)
        if not another_server_has_error(record, situation.real_time):
            incident.end(News("recovered", "the schedule is fine again", server=server_name()))
    incident.remind()
    return situation.now if record.troubles else math.inf


def has_schedule_error(record: AlertRecord) -> bool:
    """Whether the incident is about an error in the schedule, which is the only failure without a slot."""
    failure = record.troubles.get("failed")
    return failure is not None and failure.slot is None


def withdraw_own_error(record: AlertRecord) -> None:
    """Notes that this server's schedule no longer has the error."""
    record.causes.pop(server_name(), None)


def another_server_has_error(record: AlertRecord, real_time: float) -> bool:
    """Whether a server has reported the error lately. One that has fallen silent no longer counts."""
    lately = real_time - _SERVER_IS_GONE_AFTER
    return any(server != ANYWHERE and (cause.at or 0) > lately for server, cause in record.causes.items())
