"""When an incident opens, who is told of it, and when it ends. Pure.

Each public function brings an alert record up to date. Calling it twice changes nothing more, so a server
may die, or lose a race, at any point.
"""

from collections.abc import Sequence

from cronlock.alerts.broken_jobs import another_server_has_error, has_schedule_error, withdraw_own_error
from cronlock.alerts.by_subject import IncidentBySubject
from cronlock.alerts.news import (
    REMOVED,
    Case,
    news_of_end_without_success,
    news_of_ended_request,
    news_of_success,
)
from cronlock.alerts.situation import Situation
from cronlock.backend.shapes import NEVER
from cronlock.calendar.timing import HOUR
from cronlock.machine import server_name
from cronlock.records.incidents import AlertRecord, News
from cronlock.records.pauses import pause_of
from cronlock.schedule.alerts import Alert
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.record import Success
from cronlock.slots.states import Cause, SlotStatus
from cronlock.slots.tracked import LONGEST_DEPLOY, TrackedJob
from cronlock.slots.trouble import Trouble, TroubleEnding

# A slot record that is further behind than this was not read too early: it has been made anew.
_MOST_REVISIONS_BEHIND = 1000
_RUNS_REMEMBERED = 50
_REVISIONS_REMEMBERED = 200
# The event that tells of a slot that ended in this way.
_EVENT_OF: dict[str, str] = {
    SlotStatus.FAILED: "failed",
    SlotStatus.NOT_STARTED: "failed",
    SlotStatus.BEGUN: "failed",
    SlotStatus.DIED: "died",
    SlotStatus.MISSED: "missed",
    SlotStatus.ROLLED_BACK: "missed",
}


def update_job_incident(
    record: AlertRecord, tracked_jobs: Sequence[TrackedJob], situation: Situation
) -> float:
    """Brings the incident of one job, or of all the items of one, in line with their slot records.

    Returns when it must next be checked.
    """
    jobs = [tracked.job for tracked in tracked_jobs if tracked.job]
    if jobs:
        # They still decide who is told once the job has an error, or has left the schedule.
        record.tags = list(jobs[0].tags)
    return _JobIncident(record, tracked_jobs, jobs, situation).update()


def post_data_loss(record: AlertRecord, loss: Trouble, situation: Situation) -> None:
    """Tells that the backend has lost slot records, at most once an hour.

    `record` is that of `NO_JOB`, because a backend forgets all jobs at once.
    """
    if abs(situation.real_time - record.checked_through) <= HOUR:
        return
    record.checked_through = int(situation.real_time)
    receivers = [
        alert.id for alert in situation.schedule.alerts if alert.covers_the_backend and loss.event in alert.on
    ]
    record.post(News(loss.event, loss.what, reason=loss.reason), receivers)


class _JobIncident:
    """One update of a job's incident. `jobs` are those of the `tracked_jobs` that the schedule still has."""

    def __init__(
        self,
        record: AlertRecord,
        tracked_jobs: Sequence[TrackedJob],
        jobs: Sequence[Job],
        situation: Situation,
    ) -> None:
        self._record = record
        self._tracked_jobs = tracked_jobs
        self._jobs = jobs
        self._situation = situation
        self._alerts = self._covering_alerts()
        self._incident = IncidentBySubject(record, self._alerts, tracked_jobs, situation, self._wants)

    def update(self) -> float:
        """Returns when the incident must next be checked. `now` means that the next tick tries again."""
        record = self._record
        now = self._situation.now

        if has_schedule_error(record):
            # The slots that the error has cost are not told of as missed on top of that.
            record.checked_through = max(record.checked_through, int(now))
        up_to_date = [tracked for tracked in self._tracked_jobs if not self._has_copied_newer_record(tracked)]
        self._add_new_troubles(up_to_date)
        self._note_copied_revisions(up_to_date)
        if len(up_to_date) < len(self._tracked_jobs):
            return now

        if has_schedule_error(record):
            withdraw_own_error(record)
            if another_server_has_error(record, self._situation.real_time):
                return now
            self._end_schedule_error()

        if recovery := self._recovery():
            # A job that fails and recovers faster than messages may go would fill its outbox, and lose some.
            if any(record.waits_to_recover(alert.id) for alert in self._alerts):
                return now
            self._incident.end(recovery)

        self._incident.end_subjects()
        self._incident.remind(silently=self._is_switched_off())
        return self._next_check()

    # Who is told

    def _covering_alerts(self) -> list[Alert]:
        names = {tracked.name for tracked in self._tracked_jobs}
        names.update(job.group for job in self._jobs if job.group)
        return [
            alert
            for alert in self._situation.schedule.alerts
            if any(alert.covers(name, self._record.tags) for name in names)
        ]

    def _wants(self, alert: Alert, news: News) -> bool:
        cause = self._cause_of_block() if news.event == "blocked" else None
        if cause and _is_told_of_cause(alert, cause, self._situation.schedule):
            return False
        return alert.subscribes_to(news.event)

    def _cause_of_block(self) -> Cause | None:
        for trouble in self._all_troubles():
            if trouble.event == "blocked":
                return trouble.cause
        return None

    def _is_switched_off(self) -> bool:
        """Whether the job is paused, disabled or gone, so that nobody needs reminding of it."""
        return all(pause_of(self._situation.pauses, job) or not job.enabled for job in self._jobs)

    # What is new

    def _has_copied_newer_record(self, tracked: TrackedJob) -> bool:
        """Whether another server has copied from a slot record that is newer than the one read here."""
        revisions_behind = self._record.copied.get(tracked.id, 0) - tracked.record.revision
        return 0 < revisions_behind < _MOST_REVISIONS_BEHIND

    def _add_new_troubles(self, tracked_jobs: Sequence[TrackedJob]) -> None:
        new = []
        for tracked in tracked_jobs:
            for trouble in self._uncopied_troubles(tracked):
                if _is_untold(self._record, trouble):
                    _remember_run(self._record, trouble)
                    new.append(Case(tracked, trouble))
        self._incident.add_cases(new)

    def _uncopied_troubles(self, tracked: TrackedJob) -> list[Trouble]:
        """Oldest first."""
        copied_through: int = tracked.record.alerted_through
        # A server may have died between copying them and noting that in the slot record.
        copied_revision = self._record.copied.get(tracked.id, 0)
        if copied_revision <= tracked.record.revision:  # Otherwise it is of a record that has been lost.
            copied_through = max(copied_through, copied_revision)
        uncopied = [trouble for trouble in tracked.record.troubles if trouble.number > copied_through]
        return sorted(uncopied, key=lambda trouble: trouble.number)

    def _note_copied_revisions(self, tracked_jobs: Sequence[TrackedJob]) -> None:
        copied = dict(self._record.copied)
        for tracked in tracked_jobs:
            if tracked.record.has_untold_news:
                copied.pop(tracked.id, None)  # It moves to the end, so that the oldest are dropped.
                copied[tracked.id] = tracked.record.revision
        self._record.copied = dict(list(copied.items())[-_REVISIONS_REMEMBERED:])

    # When it ends

    def _end_schedule_error(self) -> None:
        """The incident ends with the error, unless the job has other trouble too."""
        lasting = self._lasting_troubles()
        if lasting:
            tracked, trouble = lasting[-1]
            del self._record.troubles["failed"]
            self._record.troubles[trouble.event] = self._incident.news_of(Case(tracked, trouble))
        else:
            what = "can start again" if self._jobs else REMOVED
            self._incident.end(News("recovered", what, server=server_name()))

    def _recovery(self) -> News | None:
        """The news that ends the incident. None if it goes on, or if there is none."""
        if not self._record.troubles or self._lasting_troubles():
            return None
        if self._has_left():
            return News("recovered", REMOVED)

        ended = [each for each in self._all_troubles() if each.ending not in (None, TroubleEnding.TOLD)]
        if given_up := self._incident.cases_ended_as(TroubleEnding.GIVEN_UP):
            return news_of_end_without_success(given_up)
        removed = self._incident.cases_ended_as(TroubleEnding.REMOVED)
        if removed and len(removed) == len(ended):
            return news_of_end_without_success(removed)

        if request := self._incident.request_that_ends_it():
            return news_of_ended_request(request)

        success = self._last_success()
        if ended or (success and _follows_every_cause(success, self._record)):
            return news_of_success(success)
        return None

    def _has_left(self) -> bool:
        """A server whose clock is ahead may have found that first."""
        if not self._jobs and any(each.ending == TroubleEnding.REMOVED for each in self._all_troubles()):
            return True
        return all(tracked.has_left(self._situation.now) for tracked in self._tracked_jobs)

    def _next_check(self) -> float:
        next_reminder = self._incident.next_reminder()
        if not self._record.troubles:
            return next_reminder
        if not self._jobs:
            return self._tracked_jobs[0].record.removed_at + LONGEST_DEPLOY
        # Short of never: an incident for which no trouble stands must still hear of the next success.
        return min(next_reminder, NEVER - 1)

    # What the slot records hold

    def _all_troubles(self) -> list[Trouble]:
        return [trouble for tracked in self._tracked_jobs for trouble in tracked.record.troubles]

    def _lasting_troubles(self) -> list[tuple[TrackedJob, Trouble]]:
        """Those that keep the incident open. One that has not reached `alert_after` has no number."""
        return [
            (tracked, trouble)
            for tracked in self._tracked_jobs
            for trouble in tracked.record.lasting_troubles
            if trouble.number
        ]

    def _last_success(self) -> Success | None:
        successes = [
            tracked.record.last_success for tracked in self._tracked_jobs if tracked.record.last_success
        ]
        return max(successes, key=lambda success: success.at, default=None)


def _is_untold(record: AlertRecord, trouble: Trouble) -> bool:
    """Whether a trouble that has not been copied is news.

    A slot record can give an old trouble a new number. It can also find one that was told before an upgrade.
    """
    if trouble.run_id:
        return _run_mark(trouble) not in record.heard
    if trouble.event == "missed":
        return trouble.slot > record.checked_through
    return trouble.event != "backend_error"  # `post_data_loss` tells of that, for all jobs at once.


def _remember_run(record: AlertRecord, trouble: Trouble) -> None:
    if trouble.run_id:
        most = max(_RUNS_REMEMBERED, len(record.heard))
        record.heard = [*record.heard, _run_mark(trouble)][-most:]


def _run_mark(trouble: Trouble) -> str:
    return f"{trouble.event[0]}{trouble.run_id[:8]}"


def _is_told_of_cause(alert: Alert, cause: Cause, schedule: Schedule) -> bool:
    """Whether this receiver gets an alert anyway, about the job that blocks this one."""
    blocker = schedule.find(cause.job)
    if not blocker or blocker.alert_after != 1:
        return False
    if _EVENT_OF.get(cause.status) not in alert.on:
        return False
    names = [blocker.name, blocker.group] if blocker.group else [blocker.name]
    return any(alert.covers(name, blocker.tags) for name in names)


def _follows_every_cause(success: Success, record: AlertRecord) -> bool:
    """Whether this success came after all that keeps the incident open.

    That ends an incident for which no trouble stands: the backend has lost the slot record since, or the
    incident is from before slot records had troubles.
    """
    return all(
        success.at >= (cause.at or 0) and success.slot >= (cause.slot or 0)
        for cause in record.causes.values()
    )
