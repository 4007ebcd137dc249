"""Within a job's incident, each item, request and server is a trouble of its own. Pure.

A **subject** is what can go wrong and recover by itself: a job, one of its items, their hooks, or its
requests with one set of parameters. The alert record keeps a mark for each that has been told of.
"""

from collections.abc import Callable, Hashable, Sequence
from hashlib import sha256

from cronlock.alerts.broken_jobs import has_schedule_error
from cronlock.alerts.incident import ANYWHERE, Incident
from cronlock.alerts.news import (
    Case,
    news_of_cases,
    news_of_end_without_success,
    news_of_ended_request,
    news_of_recovered_jobs,
    partly,
)
from cronlock.alerts.situation import Situation
from cronlock.calendar.timing import MINUTE
from cronlock.records.incidents import AlertRecord, LatestTrouble, News
from cronlock.schedule.alerts import Alert
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import TroubleEnding

# An item's recovery waits this long for items that are still to run, so that one message has them all.
_GATHER_RECOVERIES = 10 * MINUTE
_WITHOUT_SUCCESS = (TroubleEnding.GIVEN_UP, TroubleEnding.REMOVED)


class IncidentBySubject(Incident):
    """The incident of one job, or of all the items of one. Each receiver hears only of those it covers."""

    def __init__(
        self,
        record: AlertRecord,
        alerts: Sequence[Alert],
        tracked_jobs: Sequence[TrackedJob],
        situation: Situation,
        wants: Callable[[Alert, News], bool],
    ) -> None:
        super().__init__(record, alerts, situation.now, wants)
        self._tracked_jobs = tracked_jobs
        self._situation = situation
        # One that has not reached `alert_after` has no number.
        self._cases = [
            Case(tracked, trouble)
            for tracked in tracked_jobs
            for trouble in tracked.record.troubles
            if trouble.number
        ]
        self._lasting = [case for case in self._cases if not case.trouble.ending]
        self._covered = {alert.id: self._ids_covered_by(alert) for alert in alerts}
        # By event. Version 0.3 ends an incident without clearing the marks.
        self._marks = {event: set(marks) for event, marks in record.marks.items() if event in record.troubles}
        self._latest_slots = {event: news.slot or 0 for event, news in record.troubles.items()}

    def _ids_covered_by(self, alert: Alert) -> set[str]:
        tags = self.record.tags
        groups = {tracked.job.group for tracked in self._tracked_jobs if tracked.job and tracked.job.group}
        if any(alert.covers(group, tags) for group in groups):
            return {tracked.id for tracked in self._tracked_jobs}
        return {tracked.id for tracked in self._tracked_jobs if alert.covers(tracked.name, tags)}

    def _store_marks(self) -> None:
        self.record.marks = {event: sorted(marks) for event, marks in self._marks.items() if marks}

    # What is new

    def add_cases(self, cases: Sequence[Case]) -> None:
        """Adds the troubles that have not been copied before, and tells of those that are news."""
        self._mark_what_was_told_without_marks(cases)
        if has_schedule_error(self.record):
            self._marks.pop("failed", None)  # It must not hide a run's failure.

        by_message: dict[Hashable, list[Case]] = {}
        for case in cases:
            if self._is_news(case):
                by_message.setdefault(_message_of(case), []).append(case)
                if case.trouble.only_there:
                    self.record.told_of_server_at = case.trouble.slot
            if case.trouble.ending != TroubleEnding.TOLD:
                self._note(case)
        for gathered in by_message.values():
            self._tell_of(gathered)
        self._store_marks()

    def _mark_what_was_told_without_marks(self, new: Sequence[Case]) -> None:
        """For an incident that an earlier release has opened."""
        if self._marks or not any(news.slot for news in self.record.troubles.values()):
            return
        self.record.ends_as_a_whole = True
        first_of_items = {_subject(case) for case in new if case.is_of_item and case.trouble.in_a_row <= 1}
        for case in self._cases:
            if case.trouble.event in self.record.troubles and _subject(case) not in first_of_items:
                self._mark(case)

    def _is_news(self, case: Case) -> bool:
        trouble = case.trouble
        marks = self._marks.get(trouble.event, set())
        if trouble.request or trouble.ending == TroubleEnding.TOLD or _subject(case) not in marks:
            return True
        if self._is_first_since_restore(case):
            return True
        return trouble.only_there and _server(case) not in marks and self._has_worked_elsewhere(case)

    def _is_first_since_restore(self, case: Case) -> bool:
        """An older copy may have an incident as open of whose end the receivers have been told."""
        told_through = self._latest_slots.get(case.trouble.event, 0)
        return told_through < case.tracked.record.rolled_back_at <= case.trouble.slot

    def _has_worked_elsewhere(self, case: Case) -> bool:
        """Whether this server may have been one on which the job still worked, when the last was told of.

        Otherwise the job fails everywhere, which is known, and a container has a new name each time.
        """
        success = case.tracked.record.last_success
        return success is not None and self.record.told_of_server_at <= min(
            success.slot, case.trouble.slot - 1
        )

    def _note(self, case: Case) -> None:
        trouble = case.trouble
        cause = LatestTrouble(at=trouble.at) if trouble.at else LatestTrouble(slot=trouble.slot)
        where = trouble.server if trouble.only_there and trouble.server else ANYWHERE
        self.note(self.news_of(case), cause, where)
        self._mark(case)

    def _mark(self, case: Case) -> None:
        self._marks.setdefault(case.trouble.event, set()).update(_marks_of(case))

    def _tell_of(self, cases: list[Case]) -> None:
        for covered, alerts in self._alerts_by_coverage().items():
            news = self._news_about(cases, covered)
            if news is None:
                continue
            receivers = [alert.id for alert in alerts if self._wants(alert, news)]
            if cases[0].trouble.ending == TroubleEnding.TOLD:
                self._post(news, receivers)  # It opens no incident, and so has no reminder and no recovery.
            else:
                self._tell(news, receivers)

    def _alerts_by_coverage(self) -> dict[frozenset[str], list[Alert]]:
        """Those that cover the same items share their alerts in the outbox."""
        by_coverage: dict[frozenset[str], list[Alert]] = {}
        for alert in self._alerts:
            by_coverage.setdefault(frozenset(self._covered[alert.id]), []).append(alert)
        return by_coverage

    def news_of(self, case: Case) -> News:
        return news_of_cases([case], [case.tracked], self._situation, has_all_items=False)

    def _news_about(self, cases: Sequence[Case], covered: set[str] | frozenset[str]) -> News | None:
        """For a receiver that covers the jobs with these ids. None if the cases are all about others."""
        own_cases = [case for case in cases if case.tracked.id in covered]
        if not own_cases:
            return None
        items = [tracked for tracked in self._tracked_jobs if tracked.id in covered]
        has_all_items = len(items) == len(self._tracked_jobs)
        return news_of_cases(own_cases, items, self._situation, has_all_items)

    # What goes on

    def _latest_news_for(self, alert: Alert) -> News | None:
        """A reminder is about what is still wrong."""
        covered = self._covered[alert.id]
        if not self._lasting:
            # Only the alert record knows of this trouble, and it may be another item's.
            return super()._latest_news_for(alert) if len(covered) == len(self._tracked_jobs) else None
        for event in reversed(self.record.troubles):
            cases = [case for case in self._lasting if case.trouble.event == event]
            news = self._news_about(sorted(cases, key=lambda case: case.trouble.slot), covered)
            if news and self._wants(alert, news):
                return news
        return None

    # What is over

    def end(self, news: News) -> None:
        super().end(news)
        self._marks = {}

    def request_that_ends_it(self) -> Case | None:
        """The last request whose trouble has ended, unless the job's latest success says as much."""
        for case in reversed(self._cases):
            trouble = case.trouble
            is_any_success = trouble.ending == TroubleEnding.RECOVERED and not trouble.request_params
            if trouble.is_of_request and trouble.ending and not is_any_success:
                return case
        return None

    def cases_ended_as(self, ending: TroubleEnding) -> list[Case]:
        return [case for case in self._cases if case.trouble.ending == ending]

    def end_subjects(self) -> None:
        """Tells of the subjects that have recovered while others keep the incident open."""
        if not self._lasting:
            return
        lasting = {mark for case in self._lasting for mark in _marks_of(case)}
        over = set().union(*self._marks.values()) - lasting
        requests = [case for case in self._cases if case.trouble.is_of_request and _subject(case) in over]
        jobs = [tracked for tracked in self._tracked_jobs if _mark(tracked.id) in over]
        put_off: list[TrackedJob] = []
        if self._awaits_other_items(jobs):
            over -= {_mark(tracked.id) for tracked in jobs}
            put_off = jobs
            jobs = []
        if not self.record.ends_as_a_whole:
            self._tell_of_ends(jobs, requests, put_off)
        for marks in self._marks.values():
            marks -= over
        self._store_marks()

    def _awaits_other_items(self, recovered: Sequence[TrackedJob]) -> bool:
        if any(case.trouble.ending in _WITHOUT_SUCCESS for case in self._cases):
            return False  # The slot record says so only until this round is over.
        successes = [tracked.record.last_success for tracked in recovered]
        ended_at = min((success.at for success in successes if success), default=0)
        if ended_at < self._situation.real_time - _GATHER_RECOVERIES:
            return False
        others = (case.tracked for case in self._lasting if not case.trouble.is_of_request)
        return any(_is_about_to_end_a_run(tracked, self._now) for tracked in others)

    def _tell_of_ends(
        self, jobs: Sequence[TrackedJob], requests: Sequence[Case], put_off: Sequence[TrackedJob]
    ) -> None:
        """`put_off` are the items that have recovered too, and will be told of later."""
        for alert in self._alerts:
            ends = self._ends_known_to(alert, jobs, requests)
            if not ends:
                continue
            left = [case for case in self._lasting if self._is_known_to(alert, case.tracked, _subject(case))]
            for news in ends[:-1]:
                self._post(partly(news, left), [alert.id])
            if left or any(self._is_known_to(alert, tracked, _mark(tracked.id)) for tracked in put_off):
                self._post(partly(ends[-1], left), [alert.id])
            else:
                self.end_for(alert.id, ends[-1])

    def _ends_known_to(
        self, alert: Alert, jobs: Sequence[TrackedJob], requests: Sequence[Case]
    ) -> list[News]:
        """The news of each end, if that receiver was told of the trouble."""
        if not self._knows_of_it(alert.id):
            return []
        # One request can have had several troubles.
        by_subject = {_subject(case): case for case in requests}
        ends = [
            news_of_ended_request(case)
            for subject, case in by_subject.items()
            if self._is_known_to(alert, case.tracked, subject)
        ]
        own = {
            tracked.id: tracked for tracked in jobs if self._is_known_to(alert, tracked, _mark(tracked.id))
        }
        for ending in _WITHOUT_SUCCESS:
            if cases := [case for case in self.cases_ended_as(ending) if case.tracked.id in own]:
                ends.append(news_of_end_without_success(cases))
                for case in cases:
                    own.pop(case.tracked.id, None)
        if own:
            ends.append(news_of_recovered_jobs(list(own.values())))
        return ends

    def _is_known_to(self, alert: Alert, tracked: TrackedJob, subject: str) -> bool:
        if tracked.id not in self._covered[alert.id]:
            return False
        events = (event for event, marks in self._marks.items() if subject in marks)
        return any(self._wants(alert, self.record.troubles[event]) for event in events)


def has_told_of(record: AlertRecord, tracked: TrackedJob) -> bool:
    """Whether the receivers take that job or item to be in trouble."""
    return any(_mark(tracked.id) in marks for marks in record.marks.values())


def _message_of(case: Case) -> Hashable:
    """Cases that have the same share a message. A request has its own, with the command that repeats it."""
    trouble = case.trouble
    return trouble.event, trouble.slot, trouble.request if trouble.is_of_request else None


def _is_about_to_end_a_run(tracked: TrackedJob, now: float) -> bool:
    record = tracked.record
    is_asked_for = any(mark.is_pending for _, _, mark in record.marks.entries)
    return bool(record.live_runs) or is_asked_for or tracked.first_open(now) is not None


def _marks_of(case: Case) -> list[str]:
    return [_subject(case), _server(case)] if case.trouble.only_there else [_subject(case)]


def _subject(case: Case) -> str:
    if case.trouble.is_of_request:
        return _mark(case.tracked.id, case.trouble.request_params)
    if case.is_of_hook:
        return _mark("hooks", case.tracked.id, "")
    return _mark(case.tracked.id)


def _server(case: Case) -> str:
    return _mark(case.tracked.id, case.trouble.server)


def _mark(*parts: object) -> str:
    """Short, because a job can have thousands of items."""
    return sha256(ascii(parts).encode()).hexdigest()[:10]
