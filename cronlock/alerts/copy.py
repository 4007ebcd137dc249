"""Copies the troubles in a job's slot record into its incident. Doing that twice changes nothing. Pure."""

import math
from collections.abc import Sequence

from cronlock.accounts.seen_here import NO_JOB
from cronlock.alerts.incident import ANYWHERE, Incident
from cronlock.calendar.timing import HOUR, MINUTE
from cronlock.machine import server_name
from cronlock.records.incidents import AlertRecord, Cause, News
from cronlock.schedule.alerts import Alert
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import LEFT_AFTER, Account
from cronlock.slots.record import NEVER, Trouble
from cronlock.slots.states import Fate

_SERVER_IS_GONE_AFTER = 10 * MINUTE
# Further behind than this, it is no late reader but a record that was made anew.
_MOST_REVISIONS_BEHIND = 1000
_MARKS_KEPT = 50
_EVENT_OF: dict[str, str] = {Fate.DIED: "died", Fate.MISSED: "missed", Fate.DOUBTED: "missed"}
_EVENT_OF |= dict.fromkeys([Fate.FAILED, Fate.NOT_STARTED, Fate.TAKEN], "failed")
_ENDINGS = {
    "given up": News("recovered", "was given up", reason="its slots that failed are now older than 'within'"),
    "removed": News("recovered", "is no longer in the schedule"),
}


def copy_troubles(
    record: AlertRecord, account: Account, schedule: Schedule, now: float, real_time: float, is_paused: bool
) -> float:
    """Returns the time at which the incident next needs a look."""
    job, slots = account.job, account.record
    record.tags = list(job.tags) if job else record.tags
    covering = [alert for alert in schedule.alerts if alert.covers(account.name, record.tags)]
    incident = Incident(record, covering, now, lambda alert, news: _wants(alert, news, account, schedule))
    if (error := record.troubles.get("failed")) and error.slot is None:
        # Its slots until it was repaired are not missed on top of that.
        record.checked_through = max(record.checked_through, int(now))
        if not hear_of_repair(incident, real_time, "can start again" if job else _ENDINGS["removed"].what):
            return now
    copied = record.copied.get(account.id, 0)
    if 0 < copied - slots.revision < _MOST_REVISIONS_BEHIND:
        return now
    heard = max(slots.told, copied if copied <= slots.revision else 0)
    for trouble in sorted(slots.troubles, key=lambda each: each.number):
        if trouble.number > heard and _is_news(record, trouble):
            news = News(
                trouble.event,
                trouble.what,
                trouble.slot,
                trouble.server,
                trouble.reason,
                trouble.exit_code,
                trouble.output,
            )
            where = trouble.server if trouble.only_there and trouble.server else ANYWHERE
            incident.add(news, Cause(trouble.at or None, None if trouble.at else trouble.slot), where)
    if slots.troubles:
        record.copied[account.id] = slots.revision
    if record.troubles and (ending := _ending(record, account, now)):
        incident.end(ending)
    incident.remind(silently=is_paused or not job or not job.enabled)
    if record.troubles and not job:
        return slots.gone_at + LEFT_AFTER
    # An incident that no trouble stands for must still hear of the next success.
    return min(incident.next_reminder(), NEVER - 1 if record.troubles else math.inf)


def copy_loss(record: AlertRecord, trouble: Trouble, alerts: Sequence[Alert], real_time: float) -> None:
    """Into the record of no job, because a backend forgets all jobs at once."""
    if abs(real_time - record.checked_through) > HOUR:
        record.checked_through = int(real_time)
        receivers = [alert.id for alert in alerts if alert.covers_the_backend and trouble.event in alert.on]
        record.post(News(trouble.event, trouble.what, reason=trouble.reason), receivers)


def copy_error(
    record: AlertRecord, name: str, problem: str | None, schedule: Schedule, now: float, real_time: float
) -> float:
    """For a job with an error in the schedule or, under `NO_JOB`, for the errors that name no job."""
    tags = [*schedule.broken_tags.get(name, ()), *record.tags]
    incident = Incident(record, [alert for alert in schedule.alerts if alert.covers(name, tags)], now)
    if problem:
        what = "cannot start" if name != NO_JOB else "the schedule has an error"
        incident.add(News("failed", what, None, server_name(), problem), Cause(real_time), server_name())
    else:
        hear_of_repair(incident, real_time, "the schedule is fine again")
    incident.remind()
    return now if record.troubles else math.inf


def hear_of_repair(incident: Incident, real_time: float, what: str) -> bool:
    """This server's schedule no longer has the error. Returns whether no other server's has it either."""
    causes, here = incident.record.causes, server_name()
    causes.pop(here, None)
    lately = real_time - _SERVER_IS_GONE_AFTER
    if any(server != ANYWHERE and (cause.at or 0) > lately for server, cause in causes.items()):
        return False
    incident.end(News("recovered", what, None, here))
    return True


def _is_news(record: AlertRecord, trouble: Trouble) -> bool:
    """A server on version 0.2 finds the same trouble in history, and notes here what it has told."""
    if not trouble.run_id:
        return trouble.event != "backend_error" and (
            trouble.event != "missed" or trouble.slot > record.checked_through
        )
    mark = f"{trouble.event[0]}{trouble.run_id[:8]}"
    is_new, record.heard = (
        mark not in record.heard,
        [*(each for each in record.heard if each != mark), mark][-_MARKS_KEPT:],
    )
    return is_new


def _ending(record: AlertRecord, account: Account, now: float) -> News | None:
    slots, success = account.record, account.record.last_success
    if any(trouble.number for trouble in slots.lasting_troubles):
        return None
    endings = {trouble.ending for trouble in slots.troubles if trouble.event != "backend_error"} - {None}
    if account.has_left(now):
        endings = {"removed"}
    if special := next((news for ending, news in _ENDINGS.items() if ending in endings), None):
        ended = (trouble.slot for trouble in slots.troubles if trouble.ending == "given up")
        return special._replace(slot=max(ended, default=None))
    # Version 0.2 may have opened the incident.
    is_after = success and all(
        success.at >= (at or 0) and success.slot >= (slot or 0) for at, slot, _ in record.causes.values()
    )
    if not endings and not is_after:
        return None
    return News(
        "recovered", "has recovered", success and success.slot, success and success.server, "it succeeded", 0
    )


def _wants(alert: Alert, news: News, account: Account, schedule: Schedule) -> bool:
    if news.event != "blocked":
        return news.event in alert.on
    cause = next((each.cause for each in account.record.troubles if each.event == "blocked"), None)
    culprit = cause and schedule.find(cause.job)
    is_told_of_cause = (
        cause
        and culprit
        and alert.covers(culprit.name, culprit.tags)
        and _EVENT_OF.get(cause.fate) in alert.on
    )
    # In the end the slot counts as missed, and that sends no second alert.
    return not is_told_of_cause and ("blocked" in alert.on or "missed" in alert.on)
