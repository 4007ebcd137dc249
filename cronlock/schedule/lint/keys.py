"""What follows from a job's keys alone."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from cronlock.calendar.timing import MINUTE, Timing
from cronlock.schedule.job import Job, commands_of
from cronlock.schedule.kinds import Script, shell_text
from cronlock.schedule.lint.times import need_warnings, timing_warnings
from cronlock.schedule.settings import Schedule
from cronlock.text import duration, listed, quoted

# The key at fault, and what is wrong with it.
Warnings = Iterator[tuple[str, str]]

LOCAL_ZONE = "servers may disagree on 'local', and then on when a job is due. Use an IANA name"

_SLOTS_MEASURED = 25
_HOOKS_THAT_MAY_CHAIN = ("before", "after", "on_success")
_USELESS_WITHOUT = {
    "overlap_scope": "without_overlapping",
    "on_overlap": "without_overlapping",
    "on_lock_lost": "without_overlapping",
    "retry_delay": "retries",
    "spread": "on_one_server",
    "prefer_hosts": "on_one_server",
}


def misplaced_variables(variables: Iterable[str]) -> Iterator[str]:
    """A warning if a job's env_file sets cronlock's own variables."""
    if names := sorted(name for name in variables if name.startswith("CRONLOCK_")):
        yield f"cronlock does not read its own {listed(names)} from this file. Set that in the crontab"


def _find_job_or_group(schedule: Schedule, name: str) -> Job | None:
    return schedule.find(name) or schedule.find_group(name)


def hook_names_jobs(schedule: Schedule, job: Job) -> bool:
    """Whether its `after` is a list of other jobs, as it would be in other schedulers."""
    if not job.after:
        return False
    text = shell_text(job.after)
    names = [name.strip() for name in text.split(",")] if text else job.after
    return all(name != job.name and _find_job_or_group(schedule, name) for name in names)


class KeyChecks:
    """Finds the keys of a job that do nothing, or not what they seem to."""

    def __init__(self, schedule: Schedule, now: float) -> None:
        self._schedule = schedule
        self._now = now
        self._keys_in_use = set()
        for key in set(_USELESS_WITHOUT.values()):
            if any(getattr(job, key) for job in schedule.written_jobs):
                self._keys_in_use.add(key)
        self._intervals: dict[Timing, float] = {}

    def warnings(self, job: Job) -> Warnings:
        yield from self._in_timing(job)
        yield from self._useless_keys(job)
        yield from self._useless_shell(job)
        yield from self._unheard_alerts(job)
        yield from self._never_runs(job)
        yield from self._no_time_for_rerun(job)
        yield from self._catches_up_less(job)
        yield from self._in_needs(job)
        yield from self._hooks_in_place_of_needs(job)

    def _in_timing(self, job: Job) -> Warnings:
        yield from timing_warnings(job, self._now)
        if job.timezone and job.timezone.name == "local":
            yield "timezone", LOCAL_ZONE
        if job.timezone and "timezone" in job.own_keys and job.timezone.name != job.timing.zone.name:
            first_need = quoted(job.written_needs[0].job)
            yield "timezone", f"it does nothing, because the job takes its times from {first_need}"
        if job.jitter:
            interval = self._shortest_interval(job.timing)
            if job.jitter > interval:
                yield "jitter", f"it is longer than the {duration(interval)} between two slots. Shorten it"

    def _useless_keys(self, job: Job) -> Warnings:
        for key, required in _USELESS_WITHOUT.items():
            is_set = getattr(job, key) != Job.keys()[key].default
            # A default is there for the jobs that can use it, and is no mistake in the others.
            is_for_other_jobs = key not in job.own_keys and required in self._keys_in_use
            is_for_its_place = key == "on_lock_lost" and job.pool
            if is_set and not getattr(job, required) and not (is_for_other_jobs or is_for_its_place):
                yield key, f"it does nothing without '{required}'"

    def _useless_shell(self, job: Job) -> Warnings:
        has_text = any(isinstance(command, Script) for _, command in commands_of(job))
        if job.shell and "shell" in job.own_keys and not has_text:
            yield "shell", "it does nothing, because a list is run as it is. Write the command as text"

    def _unheard_alerts(self, job: Job) -> Warnings:
        if job.warn_after and not self._has_alert_for("slow"):
            yield "warn_after", "it does nothing without an entry under 'alerts' for the event 'slow'"
        if job.succeed_within and not self._has_alert_for("late"):
            yield "succeed_within", "nobody is told without an entry under 'alerts' for the event 'late'"

    def _has_alert_for(self, event: str) -> bool:
        return any(event in alert.on for alert in self._schedule.alerts)

    def _never_runs(self, job: Job) -> Warnings:
        if job.for_each and not job.for_each.file and not job.items:
            yield "for_each", "it has no items, so nothing runs, and no job that needs it can start"
        if not job.has_timing and not job.params and "on_request" not in job.own_keys:
            problem = "the job has no timing, so it is never due, and only 'defaults' lets it run on request"
            yield (
                "every",
                f"{problem}. Add a timing, or repeat 'on_request: true' in the job if that is meant",
            )

    def _no_time_for_rerun(self, job: Job) -> Warnings:
        if not job.rerun_if_died or job.catch_up:
            return
        interval = self._shortest_interval(job.timing)
        time_to_notice_a_death = max(MINUTE, self._schedule.lease, job.timeout or 0, job.warn_after or 0)
        if interval <= time_to_notice_a_death:
            warning = (
                f"a rerun must start before the next slot, {duration(interval)} later, and a death "
                "may not be noticed by then. Add 'catch_up: 1h' to allow more time"
            )
            yield "rerun_if_died", warning

    def _catches_up_less(self, job: Job) -> Warnings:
        """It has the slots of a job that catches up all of them, but does not catch up itself."""
        if job.has_own_timing or job.catch_up:
            return
        for need in job.written_needs:
            needed = _find_job_or_group(self._schedule, need.job)
            if needed and needed.catch_up_all:
                yield "needs", f"{needed.name} catches up every slot, but this job does not. Add 'catch_up'"

    def _in_needs(self, job: Job) -> Warnings:
        if not job.enabled:
            return
        for need in job.written_needs:
            needed = _find_job_or_group(self._schedule, need.job)
            if needed is None:
                continue
            if not needed.enabled:
                yield "needs", f"{quoted(need.job)} is disabled, so this job will not run either"
                continue
            for warning in need_warnings(job, need, needed, self._now):
                yield "needs", warning

    def _hooks_in_place_of_needs(self, job: Job) -> Warnings:
        if hook_names_jobs(self._schedule, job):
            warning = (
                "this is the name of a job, but 'after' takes a command to run when this job has ended. "
                "To wait for another job, write 'needs' instead"
            )
            yield "after", warning
        for key, command in commands_of(job):
            if key in _HOOKS_THAT_MAY_CHAIN and re.search(r"\bcronlock run .*--force", " ".join(command)):
                yield key, "a job that a hook starts is ended by 'hook_timeout'. Link the two with 'needs'"

    def _shortest_interval(self, timing: Timing) -> float:
        """The least time between two of its coming slots."""
        if timing not in self._intervals:
            slots = islice(timing.after(self._now), _SLOTS_MEASURED)
            gaps = (later - earlier for earlier, later in pairwise(slots))
            self._intervals[timing] = min(gaps, default=math.inf)
        return self._intervals[timing]
