"""Copies the troubles in slot records into their incident. Doing that twice changes nothing. Pure."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cronlock.accounts.seen_here import NO_JOB
from cronlock.alerts.incident import ANYWHERE, Incident
from cronlock.backend.shapes import NEVER
from cronlock.calendar.timing import HOUR, MINUTE
from cronlock.machine import server_name
from cronlock.records.incidents import AlertRecord, LatestTrouble, News
from cronlock.records.pauses import Pauses, pause_of
from cronlock.schedule.alerts import Alert
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import LEFT_AFTER, Account
from cronlock.slots.record import Trouble
from cronlock.slots.repair import repair_command
from cronlock.slots.states import DONE, Fate
from cronlock.slots.timetable import latest_slot
from cronlock.text import count

_SERVER_IS_GONE_AFTER = 10 * MINUTE
# Further behind than this, it is no late reader but a record that was made anew.
_MOST_REVISIONS_BEHIND = 1000
_MARKS_KEPT, _COPIES_KEPT = 50, 200
_EVENT_OF: dict[str, str] = {Fate.DIED: "died", Fate.MISSED: "missed", Fate.DOUBTED: "missed"}
_EVENT_OF |= dict.fromkeys([Fate.FAILED, Fate.NOT_STARTED, Fate.TAKEN], "failed")
_REMOVED = "is no longer in the schedule"


class Moment(NamedTuple):
    schedule: Schedule
    pauses: Pauses
    now: float
    real_time: float


def copy_troubles(record: AlertRecord, accounts: Sequence[Account], moment: Moment) -> float:
    """Of one job, or of all the items of one. Returns the time at which the incident next needs a look."""
    schedule, now = moment.schedule, moment.now
    jobs = [account.job for account in accounts if account.job]
    record.tags = list(jobs[0].tags) if jobs else record.tags
    names = {
        name for account in accounts for name in (account.name, account.job and account.job.group) if name
    }
    covering = [alert for alert in schedule.alerts if any(alert.covers(name, record.tags) for name in names)]
    incident = Incident(record, covering, now, lambda alert, news: _wants(alert, news, accounts, schedule))
    if (error := record.troubles.get("failed")) and error.slot is None:
        # Its slots until it was repaired are not missed on top of that.
        record.checked_through = max(record.checked_through, int(now))
    if any(
        0 < record.copied.get(each.id, 0) - each.record.revision < _MOST_REVISIONS_BEHIND for each in accounts
    ):
        return now
    for account, trouble in _new_troubles(record, accounts):
        where = trouble.server if trouble.only_there and trouble.server else ANYWHERE
        cause = LatestTrouble(trouble.at or None, None if trouble.at else trouble.slot)
        incident.add(
            _news_of(trouble, account, accounts, moment), cause, where, is_always_news=bool(trouble.request)
        )
    copied = {each.id: each.record.revision for each in accounts if each.record.has_untold_news}
    record.copied = dict(
        [*((job, at) for job, at in record.copied.items() if job not in copied), *copied.items()][
            -_COPIES_KEPT:
        ]
    )
    lasting = [
        (each, trouble) for each in accounts for trouble in each.record.lasting_troubles if trouble.number
    ]
    if (error := record.troubles.get("failed")) and error.slot is None:
        if not _is_repaired_everywhere(record, moment):
            return now
        if not lasting:
            incident.end(News("recovered", "can start again" if jobs else _REMOVED, None, server_name()))
        else:
            del record.troubles["failed"]
            record.troubles |= {
                trouble.event: _news_of(trouble, each, accounts, moment) for each, trouble in lasting[-1:]
            }
    if record.troubles and not lasting and (ending := _ending(record, accounts, now)):
        # A job that fails and recovers faster than messages may go would fill its outbox, and lose some.
        if any(record.waits_to_recover(alert.id) for alert in covering):
            return now
        incident.end(ending)
    incident.remind(silently=all(pause_of(moment.pauses, job) or not job.enabled for job in jobs))
    if record.troubles and not jobs:
        return accounts[0].record.gone_at + LEFT_AFTER
    # An incident that no trouble stands for must still hear of the next success.
    return min(incident.next_reminder(), NEVER - 1 if record.troubles else math.inf)


def copy_loss(record: AlertRecord, trouble: Trouble, moment: Moment) -> None:
    """Into the record of no job, because a backend forgets all jobs at once."""
    if abs(moment.real_time - record.checked_through) > HOUR:
        record.checked_through = int(moment.real_time)
        alerts = (
            alert
            for alert in moment.schedule.alerts
            if alert.covers_the_backend and trouble.event in alert.on
        )
        record.post(News(trouble.event, trouble.what, reason=trouble.reason), [alert.id for alert in alerts])


def copy_error(record: AlertRecord, name: str, problem: str | None, moment: Moment) -> float:
    """For a job with an error in the schedule or, under `NO_JOB`, for the errors that name no job."""
    tags = [*moment.schedule.broken_tags.get(name, ()), *record.tags]
    incident = Incident(
        record, [alert for alert in moment.schedule.alerts if alert.covers(name, tags)], moment.now
    )
    if problem:
        what = "cannot start" if name != NO_JOB else "the schedule has an error"
        incident.add(
            News("failed", what, None, server_name(), problem), LatestTrouble(moment.real_time), server_name()
        )
    elif _is_repaired_everywhere(record, moment):
        incident.end(News("recovered", "the schedule is fine again", None, server_name()))
    incident.remind()
    return moment.now if record.troubles else math.inf


def _is_repaired_everywhere(record: AlertRecord, moment: Moment) -> bool:
    """This server's schedule no longer has the error. Another server's may."""
    record.causes.pop(server_name(), None)
    lately = moment.real_time - _SERVER_IS_GONE_AFTER
    return not any(server != ANYWHERE and (cause.at or 0) > lately for server, cause in record.causes.items())


def _new_troubles(record: AlertRecord, accounts: Sequence[Account]) -> list[tuple[Account, Trouble]]:
    """The latest of each event and server."""
    found = {}
    for account in accounts:
        copied, slots = record.copied.get(account.id, 0), account.record
        heard = max(slots.told, copied if copied <= slots.revision else 0)
        for trouble in sorted(slots.troubles, key=lambda each: each.number):
            if trouble.number > heard and _is_untold(record, trouble):
                found[trouble.kind] = account, trouble
    return list(found.values())


def _is_untold(record: AlertRecord, trouble: Trouble) -> bool:
    """A server on version 0.2 finds the same trouble in history, and notes here what it has told."""
    if not trouble.run_id:
        is_judged = trouble.event == "missed" and trouble.slot <= record.checked_through
        return trouble.event != "backend_error" and not is_judged
    mark = f"{trouble.event[0]}{trouble.run_id[:8]}"
    is_new = mark not in record.heard
    record.heard = [*record.heard, *[mark] * is_new][-max(_MARKS_KEPT, len(record.heard)) :]
    return is_new


def _news_of(trouble: Trouble, account: Account, accounts: Sequence[Account], moment: Moment) -> News:
    job, slot = account.job, trouble.slot
    news = News(
        trouble.event, trouble.what, slot, trouble.server, trouble.reason, trouble.exit_code, trouble.output
    )
    news = news._replace(
        description=(job and job.description) or None, next_command=_repair(trouble, account, moment)
    )
    if trouble.untold_requests:
        others = f"So did {count(trouble.untold_requests, 'other request')}"
        news = news._replace(reason=". ".join(filter(None, [others, news.reason])))
    if not (job and job.group):
        return news
    alike = [
        each.name
        for each in accounts
        if any(other.event == trouble.event and not other.ending for other in each.record.troubles)
    ]
    news = news._replace(
        jobs=alike or [account.name], succeeded=sum(each.record.has_fate(slot, DONE) for each in accounts)
    )
    # One item's server and output would pass for those of all.
    return (
        news._replace(server=None, exit_code=None, output=None)
        if alike[1:] and trouble.event != "blocked"
        else news
    )


def _repair(trouble: Trouble, account: Account, moment: Moment) -> str | None:
    job, table = account.job, account.timetable
    if (cause := trouble.cause) and (culprit := moment.schedule.find(cause.job)):
        needs_all = job and cause.job in job.needs and job.need_of(cause.job).slots == "all"
        first = latest_slot(culprit.timing, cause.slot) or cause.slot
        return repair_command(culprit, first, all_items=True, last=trouble.slot if needs_all else None)
    if not job or not job.on_request or not table or trouble.is_extra or not table.has(trouble.slot):
        return None
    is_failed_there = trouble.event == "failed" and not job.on_one_server
    can_be_repaired = is_failed_there or account.fate(trouble.slot, moment.now).can_be_repaired
    return repair_command(job, trouble.slot, trouble.server, all_items=True) if can_be_repaired else None


def _ending(record: AlertRecord, accounts: Sequence[Account], now: float) -> News | None:
    troubles = [
        trouble for each in accounts for trouble in each.record.troubles if trouble.event != "backend_error"
    ]
    if all(account.has_left(now) for account in accounts):
        return News("recovered", _REMOVED)
    if given_up := [trouble.slot for trouble in troubles if trouble.ending == "given up"]:
        return News(
            "recovered",
            "was given up",
            max(given_up),
            reason="that slot failed, and is now older than 'within'",
        )
    success = max(
        filter(None, (each.record.last_success for each in accounts)), key=lambda each: each.at, default=None
    )
    # Version 0.2 may have opened the incident.
    is_after = success and all(
        success.at >= (at or 0) and success.slot >= (slot or 0) for at, slot, _ in record.causes.values()
    )
    if not any(trouble.ending for trouble in troubles) and not is_after:
        return None
    if not success or not success.server:
        return News(
            "recovered",
            "has recovered",
            success.slot if success else None,
            reason="it was marked as done" if success else None,
        )
    return News("recovered", "has recovered", success.slot, success.server, "it succeeded", 0)


def _wants(alert: Alert, news: News, accounts: Sequence[Account], schedule: Schedule) -> bool:
    if news.event != "blocked":
        return news.event in alert.on
    causes = (
        trouble.cause for each in accounts for trouble in each.record.troubles if trouble.event == "blocked"
    )
    culprit = schedule.find(cause.job) if (cause := next(causes, None)) else None
    covers_culprit = culprit and any(
        alert.covers(name or "", culprit.tags) for name in (culprit.name, culprit.group or culprit.name)
    )
    is_told_of_cause = (
        cause
        and culprit
        and covers_culprit
        and culprit.alert_after == 1
        and _EVENT_OF.get(cause.fate) in alert.on
    )
    # In the end the slot counts as missed, and that sends no second alert.
    return not is_told_of_cause and ("blocked" in alert.on or "missed" in alert.on)
