"""What the page of the whole fleet shows."""

import re
import time
from dataclasses import dataclass

from cronlock.backend.client import Backend
from cronlock.records.lists import read_exec_names
from cronlock.records.pauses import Pause, pause_keys
from cronlock.reports.activity import Jobs
from cronlock.reports.health import read_health
from cronlock.reports.names import name_of
from cronlock.reports.prometheus import prometheus_text
from cronlock.reports.status import STATES, TROUBLE, JobState, Status, read_status
from cronlock.schedule.filters import coming_slots
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import count
from cronlock.web.words import state_in_words

_JOBS_DRAWN = 20


@dataclass(eq=False)
class Fleet:
    now: float
    backend_label: str
    status: Status
    # In the schedule's order.
    jobs: list[JobState]

    @property
    def in_trouble(self) -> list[JobState]:
        return [each for each in self.jobs if each.state in TROUBLE]

    @property
    def pauses(self) -> list[Pause]:
        """The fleet's, then those of servers, then those of jobs."""
        return sorted(self.status.pauses.values(), key=lambda pause: (bool(pause.job), bool(pause.server)))

    def next_slot(self, job: Job) -> int | None:
        return next(coming_slots(job, self.now), None)

    def jobs_to_draw(self, text: str) -> tuple[str, ...]:
        """Of those that match, the most urgent, and then those that ran last."""
        jobs = self.matching(text)
        ranked = sorted(
            jobs, key=lambda each: (STATES.index(each.state), -each.last.started_at if each.last else 0)
        )
        chosen = {each.name for each in ranked[:_JOBS_DRAWN]}
        return tuple(each.name for each in jobs if each.name in chosen)

    def matching(self, text: str) -> list[JobState]:
        """The jobs that have every word of `text` in their name, tags or description, or as their state."""
        found = self.jobs
        for word in re.findall(r"no runs\b|\S+", " ".join(text.casefold().split())):
            found = [each for each in found if self._is(each, word) or word in _searched_text(each)]
        return found

    def _is(self, each: JobState, word: str) -> bool:
        """A failing job may be running, owed or paused as well."""
        if word == "running":
            return any(run.job == each.name for run in self.status.running)
        also = {
            "trouble": each.state in TROUBLE,
            "paused": each.pause,
            "owed": each.owed,
        }
        return word in (each.state, state_in_words(each.state)) or bool(also.get(word))

    def verdict(self, schedule_is_unusable: bool) -> tuple[str, str]:
        """Whether everything is all right: good, notice, bad or quiet, and the same in words."""
        status = self.status
        if schedule_is_unusable:
            return "bad", "The schedule cannot be read"
        if troubled := len(self.in_trouble):
            return "bad", f"{count(troubled, 'job')} {'needs' if troubled == 1 else 'need'} attention"
        if (None, None) in status.pauses:
            return "notice", "The whole fleet is paused"
        if status.warnings:
            return "notice", f"No job is failing, but see the warning{'s' if status.warnings[1:] else ''}"
        if owed := sum(each.owed_count for each in self.jobs):
            return "notice", f"No job is failing, with {count(owed, 'slot')} owed"
        if status.pauses:
            return "notice", f"No job is failing, with {count(len(status.pauses), 'pause')} in force"
        if not any(each.last for each in self.jobs) and not status.running:
            return "quiet", "Nothing has run yet"
        return "good", "Everything is all right"


def _searched_text(each: JobState) -> str:
    return " ".join([each.name, *([*each.job.tags, each.job.description] if each.job else [])]).casefold()


def known_jobs(backend: Backend, schedule: Schedule) -> Jobs:
    # The reports ask for these one by one. Read together, they cost one round trip.
    backend.read(*map(backend.key, ["execs", "servers", "files"]), *pause_keys(backend))
    jobs = {job.name: job for job in schedule.jobs}
    others = [*sorted(schedule.broken_names), *(name_of(schedule, name) for name in read_exec_names(backend))]
    return jobs | {name: None for name in others if name not in jobs}


def read_fleet(backend: Backend, schedule: Schedule) -> Fleet:
    now = time.time()
    status = read_status(backend, schedule, known_jobs(backend, schedule))
    return Fleet(now, backend.label, status, list(status.jobs.values()))


def read_metrics(backend: Backend, schedule: Schedule) -> str:
    health = read_health(backend, schedule, known_jobs(backend, schedule))
    return prometheus_text(schedule, list(health)) + "\n"


def check_backend(backend: Backend, _: Schedule) -> None:
    backend.read(backend.key("servers"))
