"""What follows from a job's keys alone."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from cronlock.calendar.timing import MINUTE, Timing
from cronlock.schedule.job import Job
from cronlock.schedule.kinds import COMMAND, shell_text
from cronlock.schedule.lint.times import need_doubts, timing_doubts
from cronlock.schedule.settings import Schedule
from cronlock.text import duration, listed, quoted

# The key at fault, and what is wrong with it.
Doubts = Iterator[tuple[str, str]]

COMMAND_KEYS = [name for name, declared in Job.keys().items() if declared.kind is COMMAND]
LOCAL_ZONE = "servers may disagree on 'local', and then on when a job is due. Use an IANA name"

_USELESS_WITHOUT = {
    "overlap_scope": "without_overlapping",
    "on_overlap": "without_overlapping",
    "on_lock_lost": "without_overlapping",
    "retry_delay": "retries",
    "spread": "on_one_server",
    "prefer_hosts": "on_one_server",
}


def misplaced_variables(variables: Iterable[str]) -> Iterator[str]:
    if names := sorted(name for name in variables if name.startswith("CRONLOCK_")):
        yield f"cronlock does not read its own {listed(names)} from this file. Set that in the crontab"


def find_written(schedule: Schedule, name: str) -> Job | None:
    return schedule.find(name) or schedule.find_group(name)


def hook_names_jobs(schedule: Schedule, job: Job) -> bool:
    """Whether its `after` is a list of other jobs, as it would be in other schedulers."""
    text = shell_text(job.after) if job.after else None
    names = [name.strip() for name in text.split(",")] if text else job.after or ()
    return bool(names) and all(name != job.name and find_written(schedule, name) for name in names)


class KeyChecks:
    def __init__(self, schedule: Schedule, now: float) -> None:
        self._schedule = schedule
        self._now = now
        # A default is there for the jobs that can use it, and is no mistake in the others.
        self._usable = {
            name
            for name in _USELESS_WITHOUT.values()
            if any(getattr(job, name) for job in schedule.written_jobs)
        }
        self._intervals: dict[Timing, float] = {}

    def doubts(self, job: Job) -> Doubts:
        yield from self._in_timing(job)
        for name, needed in _USELESS_WITHOUT.items():
            is_shared_default = needed in self._usable and name not in job.own_keys
            if (
                getattr(job, name) != Job.keys()[name].default
                and not getattr(job, needed)
                and not is_shared_default
            ):
                yield name, f"it does nothing without '{needed}'"
        if job.warn_after and not any("slow" in alert.on for alert in self._schedule.alerts):
            yield "warn_after", "it does nothing without an entry under 'alerts' for the event 'slow'"
        if job.succeed_within and not any("late" in alert.on for alert in self._schedule.alerts):
            yield "succeed_within", "nobody is told without an entry under 'alerts' for the event 'late'"
        if job.is_group and not job.items and not self._schedule.lacks_list(job):
            yield "for_each", "it has no items, so nothing runs, and no job that needs it can start"
        if not job.has_timing and not job.params and "on_request" not in job.own_keys:
            yield (
                "every",
                "the job has no timing, so it is never due. If that is meant, give it 'on_request: true'",
            )
        if job.rerun_if_died and not job.catch_up:
            interval = self._interval(job.timing)
            if interval <= max(MINUTE, self._schedule.lease, job.timeout or 0, job.warn_after or 0):
                yield (
                    "rerun_if_died",
                    (
                        f"a rerun must start before the next slot, {duration(interval)} later, and a death "
                        "may not be noticed by then. Add 'catch_up: 1h' to allow more time"
                    ),
                )
        for need in filter(None, (find_written(self._schedule, need.job) for need in job.written_needs)):
            if need.catch_up_all and not job.has_own_timing and not job.catch_up:
                yield "needs", f"{need.name} catches up every slot, but this job does not. Add 'catch_up'"
        yield from self._in_relations(job)

    def _in_timing(self, job: Job) -> Doubts:
        yield from timing_doubts(job, self._now)
        if job.timezone and job.timezone.name == "local":
            yield "timezone", LOCAL_ZONE
        if job.timezone and "timezone" in job.own_keys and job.timezone.name != job.timing.zone.name:
            yield (
                "timezone",
                f"it does nothing, because the job takes its times from {quoted(job.written_needs[0].job)}",
            )
        if job.jitter and job.jitter > (interval := self._interval(job.timing)):
            yield "jitter", f"it is longer than the {duration(interval)} between two slots. Shorten it"

    def _in_relations(self, job: Job) -> Doubts:
        for need in job.written_needs if job.enabled else ():
            if (needed := find_written(self._schedule, need.job)) and not needed.enabled:
                yield "needs", f"{quoted(need.job)} is disabled, so this job will not run either"
            elif needed:
                yield from (("needs", doubt) for doubt in need_doubts(job, need, needed, self._now))
        if hook_names_jobs(self._schedule, job):
            yield (
                "after",
                (
                    "this is the name of a job, but 'after' takes a command to run when this job has ended. "
                    "To wait for another job, write 'needs' instead"
                ),
            )
        for name in ("before", "after", "on_success"):
            if re.search(r"\bcronlock run .*--force", " ".join(getattr(job, name) or ())):
                yield name, "a job that a hook starts is ended by 'hook_timeout'. Link the two with 'needs'"

    def _interval(self, timing: Timing) -> float:
        if timing not in self._intervals:
            gaps = (later - earlier for earlier, later in pairwise(islice(timing.after(self._now), 25)))
            self._intervals[timing] = min(gaps, default=float("inf"))
        return self._intervals[timing]
