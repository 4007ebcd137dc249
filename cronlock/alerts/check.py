"""One check: review some jobs, send what that finds, and note when each is next worth a check."""

import math
import os
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import partial
from urllib.parse import quote

from cronlock.alerts.evidence import Excuses, Moment, read_evidence
from cronlock.alerts.incident import Incident
from cronlock.alerts.message import about_one
from cronlock.alerts.outbox import Outbox, next_try
from cronlock.alerts.receivers import send
from cronlock.alerts.review import review_error, review_job
from cronlock.backend.client import Backend
from cronlock.calendar.timing import HOUR, MINUTE
from cronlock.errors import CronlockError
from cronlock.machine import server_name
from cronlock.records.alert_checks import NO_JOB, Checks, changing_checks
from cronlock.records.incidents import AlertRecord, Cause, News, change_alert_records, read_alert_records
from cronlock.records.lists import announcing_forced_run, read_forced_runs
from cronlock.records.run import Outcome, Run
from cronlock.records.seen_here import SeenHere
from cronlock.records.state_files import undelivered_folder
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted
from cronlock.threads import in_thread
from cronlock.tick.plan import Clock

_JOBS_AT_ONCE = 250
_WAIT_FOR_DELIVERY = 2.0


class Check:
    def __init__(self, backend: Backend, schedule: Schedule, clock: Clock, warn: Callable[[str], None]):
        self._backend = backend
        self._schedule = schedule
        self._clock = clock
        self._warn = warn
        self._here = Checks(schedule)

    def perform(self, names: Collection[str], own_runs: Collection[Run]) -> None:
        """Checks these jobs, and any whose incident one of this process's runs may have ended."""
        refused = next((run.reason for run in own_runs if run.outcome == Outcome.BACKEND_ERROR), None)
        try:
            self._check_jobs(set(names), [run for run in own_runs if not run.is_skip])
        except CronlockError as error:
            refused = str(error)
        if refused or self._here.backend_trouble:
            self._tell_of_backend(refused)

    def _now(self) -> float:
        # A trial of a time to come must not find that every slot until then was missed.
        return min(self._clock.now(), time.time())

    def _check_jobs(self, names: set[str], own_runs: list[Run]) -> None:
        backend, schedule = self._backend, self._schedule
        if self._here.backend_trouble:
            # A backend that can only be read is not back.
            backend.put(backend.key("probe", os.urandom(8).hex()), "1", 1)
        succeeded = list({run.job for run in own_runs if run.outcome == Outcome.SUCCEEDED} - names)
        names |= {name for name, record in read_alert_records(backend, succeeded).items() if record.causes}
        if not names:
            return
        # No other server expects a forced run, so none would notice its death or send its alert again.
        own_forced = {run.job for run in own_runs if run.trigger == "force"} & names
        backend.update(*(announcing_forced_run(backend, name) for name in own_forced))
        forced = read_forced_runs(backend)
        names |= {name for name, at in forced.items() if self._here.forced.get(name) != at}
        times, records = self._review(sorted(names), own_runs)
        records = self._send(backend, records)
        with changing_checks(schedule) as checks:
            # Otherwise a deploy has come in between, and its schedule has other times.
            if checks.digest == schedule.digest:
                for name in names:
                    at = (
                        min(times[name], next_try(records[name], schedule.alerts))
                        if name in times
                        else math.inf
                    )
                    checks.times[name] = None if at == math.inf else at
                checks.forced = forced
                checks.added = [name for name in checks.added if name not in names]

    def _review(
        self, names: list[str], own_runs: list[Run]
    ) -> tuple[dict[str, float], dict[str, AlertRecord]]:
        backend, schedule, alerts = self._backend, self._schedule, self._schedule.alerts
        history_lags = self._history_lags()
        moment = Moment(self._now(), time.time(), bool(self._clock.offset), history_lags)
        excuses, added = Excuses(backend, schedule, moment), set(self._here.added)
        problems = problems_by_job(schedule)
        times: dict[str, float] = {}

        def apply(reviews: dict[str, Callable[[AlertRecord], float]]) -> dict[str, AlertRecord]:
            def note_time(name: str, record: AlertRecord) -> None:
                times[name] = reviews[name](record)

            return change_alert_records(backend, {name: partial(note_time, name) for name in reviews})

        records = apply(
            {
                name: partial(
                    review_error,
                    name=name,
                    tags=schedule.broken_tags.get(name, ()),
                    problem=problems.get(name),
                    alerts=alerts,
                    moment=moment,
                )
                for name in names
                if name in problems or name == NO_JOB
            }
        )
        jobs = [job for name in names if name not in records and (job := schedule.find(name))]
        review = partial(review_job, alerts=alerts, moment=moment, excuses=excuses)
        for start in range(0, len(jobs), _JOBS_AT_ONCE):
            found = read_evidence(backend, schedule, jobs[start : start + _JOBS_AT_ONCE], own_runs, moment)
            records |= apply(
                {
                    each.job.name: partial(review, evidence=each, is_added=each.job.name in added)
                    for each in found
                }
            )
        return times, records

    def _history_lags(self) -> bool:
        folder, lease = undelivered_folder(self._schedule), self._schedule.lease
        if os.path.exists(folder):
            # The tick delivers those results now, if the backend answers.
            self._backend.read(self._backend.key("pauses"))
            deadline = time.monotonic() + _WAIT_FOR_DELIVERY
            while os.path.exists(folder) and time.monotonic() < deadline:
                time.sleep(0.05)
        saw_outage = self._here.back_at < 0 or abs(time.time() - self._here.back_at) < lease
        return saw_outage or os.path.exists(folder) or SeenHere(self._schedule).saw_outage_within(lease)

    def _send(self, backend: Backend, records: dict[str, AlertRecord]) -> dict[str, AlertRecord]:
        """To all receivers at once, so that one that hangs holds no other up. Returns the new records."""
        now, senders, touched = self._now(), [], set[str]()

        def send_all(outbox: Outbox, names: list[str]) -> None:
            with suppress(CronlockError):  # They stay in their records.
                outbox.send(names)

        for alert in self._schedule.alerts:
            if names := [name for name, record in records.items() if next_try(record, [alert]) <= now]:
                outbox = Outbox(backend, self._schedule, alert, now, self._warn)
                senders.append(in_thread(partial(send_all, outbox, names)))
                touched.update(names)
        for sender in senders:
            sender.join()
        return records | read_alert_records(backend, list(touched))

    def _tell_of_backend(self, trouble: str | None) -> None:
        """Its record is kept in a file store of this server's own."""
        schedule, now = self._schedule, self._now()
        alerts = [alert for alert in schedule.alerts if alert.covers_the_backend]
        news = News("backend_error", "cronlock cannot use the backend", None, server_name(), trouble)

        def review(record: AlertRecord) -> None:
            incident = Incident(record, alerts, now)
            if trouble:
                incident.add(news, Cause())
                incident.remind()
            else:
                incident.end(News("recovered", "cronlock can use the backend again", None, server_name()))

        with changing_checks(schedule) as checks:
            checks.backend_trouble = True
            checks.back_at = -1 if trouble else time.time() if checks.back_at < 0 else checks.back_at
        try:
            with closing(Backend(f"file://{quote(os.fsencode(checks.path))}.backend", "here", 1)) as local:
                record = self._send(local, change_alert_records(local, {NO_JOB: review}))[NO_JOB]
        except CronlockError:
            # As on a full disk. Nothing can be remembered, so the clock keeps the messages few.
            for alert in alerts if trouble and now % HOUR < MINUTE else ():
                if news.event in alert.on:
                    send(alert, about_one(schedule.namespace, None, news), schedule, self._warn)
            return
        with changing_checks(schedule) as checks:
            checks.backend_trouble = checks.back_at < 0 or next_try(record, alerts) < math.inf


def problems_by_job(schedule: Schedule) -> dict[str, str]:
    found: dict[str, str] = {}
    for problem in schedule.problems:
        names = (name for name in schedule.broken_names if f": job {quoted(name)}: " in problem)
        found.setdefault(next(names, NO_JOB), problem)
    return found
