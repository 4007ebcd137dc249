"""Brings a job's alert record up to date with what its runs and slots show."""

import math
from collections.abc import Iterator, Sequence

from cronlock.alerts.evidence import Evidence, Excuses, Moment, ended_at
from cronlock.alerts.incident import ANYWHERE, Incident
from cronlock.alerts.missed import find_missed
from cronlock.calendar.timing import MINUTE
from cronlock.machine import server_name
from cronlock.records.alert_checks import NO_JOB
from cronlock.records.incidents import AlertRecord, Cause, News
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.schedule.alerts import Alert
from cronlock.schedule.job import Job
from cronlock.text import count, duration
from cronlock.tick.plan import tick_of
from cronlock.tick.upkeep import timing_of

# When a job is first seen, trouble that is older than this is no news.
_STILL_NEWS = 5 * MINUTE
# Another server may have dealt with a run that history does not show yet.
_HEARD_AHEAD_OF_HISTORY = 50
_SERVER_IS_GONE_AFTER = 10 * MINUTE


def review_job(
    record: AlertRecord,
    evidence: Evidence,
    alerts: Sequence[Alert],
    moment: Moment,
    excuses: Excuses,
    is_added: bool,
) -> float:
    """Returns the time of the job's next check. `is_added`: this server's last schedule lacked the job."""
    job, now = evidence.job, moment.now
    incident = Incident(record, [alert for alert in alerts if alert.covers(job.name, job.tags)], now)
    is_first_seen = not record.since
    _follow_the_job(record, job, moment, is_added)
    error = record.troubles.get("failed")
    is_broken_elsewhere = bool(error and error.slot is None) and not _hear_of_repair(incident, moment)
    _hear_of_runs(incident, evidence, moment, moment.real_time - _STILL_NEWS if is_first_seen else 0)
    check_at = _hear_of_slots(incident, evidence, moment, excuses) if job.enabled else math.inf
    check_at = min(check_at, _hear_of_successes(incident, evidence, now))
    incident.remind(silently=bool(evidence.pause) or not job.enabled)
    if is_broken_elsewhere or any(run.outcome == Outcome.RUNNING for run in evidence.runs):
        return now
    return min(check_at, incident.next_reminder() if job.enabled else math.inf)


def review_error(
    record: AlertRecord,
    name: str,
    tags: Sequence[str],
    problem: str | None,
    alerts: Sequence[Alert],
    moment: Moment,
) -> float:
    """For a job with an error in the schedule or, under `NO_JOB`, for the errors that name no job."""
    covering = [alert for alert in alerts if alert.covers(name, [*tags, *record.tags])]
    incident, here = Incident(record, covering, moment.now), server_name()
    if problem:
        # Its slots until it is repaired are not missed on top of that.
        record.timing = ""
        what = "cannot start" if name != NO_JOB else "the schedule has an error"
        incident.add(News("failed", what, None, here, problem), Cause(moment.real_time), here)
    else:
        _hear_of_repair(incident, moment, "the schedule is fine again")
    incident.remind()
    return moment.now if record.troubles else math.inf


def _hear_of_repair(incident: Incident, moment: Moment, what: str = "can start again") -> bool:
    """This server's schedule no longer has the error. Returns whether no other server's has it either."""
    causes, here = incident.record.causes, server_name()
    causes.pop(here, None)
    lately = moment.real_time - _SERVER_IS_GONE_AFTER
    if any(server != ANYWHERE and (cause.at or 0) > lately for server, cause in causes.items()):
        return False
    incident.end(News("recovered", what, None, here))
    return True


def _follow_the_job(record: AlertRecord, job: Job, moment: Moment, is_added: bool) -> None:
    timing = timing_of(job) if job.enabled else ""
    # A job that returns to the schedule has not missed the slots in between.
    if record.timing != timing or is_added:
        first = tick_of(moment.now) if not job.timing.under_a_minute else int(moment.now) + 1
        record.checked_through = max(record.checked_through, first)
    record.since, record.timing, record.tags = record.since or moment.real_time, timing, list(job.tags)


def _hear_of_runs(incident: Incident, evidence: Evidence, moment: Moment, news_since: float) -> None:
    record, job, shown = incident.record, evidence.job, set()
    heard = set(record.heard)
    for run, news, at in _troubles(evidence, moment):
        shown.add(mark := f"{news.event[0]}{run.run_id[:8]}")
        if mark not in heard:
            record.heard.append(mark)
            if at >= news_since or news.event == "slow":
                # A job that fails on one server and works on another must not recover every minute.
                is_local = news.event != "died" and (not job.on_one_server or not run.pid)
                incident.add(news, Cause(at), run.server if is_local else ANYWHERE)
    older, latest = record.heard[:-_HEARD_AHEAD_OF_HISTORY], record.heard[-_HEARD_AHEAD_OF_HISTORY:]
    # A run that looked dead looks alive again to a server that has just seen an outage.
    shown |= {f"d{run.run_id[:8]}" for run in evidence.runs if run.outcome == Outcome.RUNNING}
    record.heard = [mark for mark in older if mark in shown] + latest


def _troubles(evidence: Evidence, moment: Moment) -> Iterator[tuple[Run, News, float]]:
    limit = evidence.job.warn_after
    for run in evidence.runs:
        if run.outcome in FAILURES:
            event = "died" if run.outcome == Outcome.DIED else "failed"
            output = run.output if evidence.job.store_output else None
            news = News(event, _ending(run), run.slot, run.server, run.reason, run.exit_code, output)
            yield run, news, ended_at(run)
        elif limit and run.outcome == Outcome.RUNNING and run.started_at + limit <= moment.real_time:
            news = News(
                "slow", "is slow", run.slot, run.server, f"it has run for more than {duration(limit)}"
            )
            # After an outage, another server's run may have ended long ago.
            if not moment.history_lags or run.server == server_name():
                yield run, news, run.started_at + limit


def _ending(run: Run) -> str:
    bare = run.copy()
    bare.reason = None
    return bare.in_words()


def _hear_of_slots(incident: Incident, evidence: Evidence, moment: Moment, excuses: Excuses) -> float:
    record, job = incident.record, evidence.job
    # A trial with --at must not make the real clock find slots from before the job was first seen.
    after = max(record.checked_through, 0 if moment.is_moved else int(record.since))
    missed = find_missed(evidence, after, moment, excuses)
    record.checked_through = missed.checked_through
    if missed.slots:
        slot, reason = missed.slots.popitem()
        if missed.slots:
            reason += f". At least {count(len(missed.slots), 'slot')} before it had no run either"
        incident.add(News("missed", "did not run", slot, None, reason), Cause(slot=slot))
    # A minute after a slot's start, history shows whether it ran, runs or failed.
    wait = job.jitter + MINUTE
    return min(missed.check_at, (job.timing.next_after(moment.now - wait) or math.inf) + wait)


def _hear_of_successes(incident: Incident, evidence: Evidence, now: float) -> float:
    """Returns the time at which a success that does not count yet will."""
    record, check_at, ends = incident.record, math.inf, list[Run]()
    successes = [run for run in evidence.runs if run.outcome == Outcome.SUCCEEDED]
    for where, cause in list(record.causes.items()):
        times = [(_counts_from(run, cause, where, evidence), run) for run in successes]
        if success := next((run for at, run in times if at <= now), None):
            del record.causes[where]
            ends.append(success)
        else:
            check_at = min([check_at, *(at for at, _ in times)])
    if ends and not record.causes:
        last = max(ends, key=ended_at)
        if "missed" in record.troubles:
            # The last slots of the same gap are still in their grace, and are no new incident.
            record.checked_through = max(record.checked_through, *(run.slot for run in successes))
        incident.end(News("recovered", "has recovered", last.slot, last.server, "it succeeded", 0))
    return check_at


def _counts_from(success: Run, cause: Cause, where: str, evidence: Evidence) -> float:
    if ended_at(success) < (cause.at or 0) or success.slot < (cause.slot or 0):
        return math.inf
    if where in (ANYWHERE, success.server):
        return 0
    # The server that had the trouble may be gone for good. It gets one more slot in which to fail again.
    job = evidence.job
    next_slot = job.timing.next_after(cause.heard_at or 0) or 0
    is_busy = any(run.server == where and run.outcome == Outcome.RUNNING for run in evidence.runs)
    return math.inf if is_busy or success.slot < next_slot else next_slot + job.jitter + 2 * MINUTE
