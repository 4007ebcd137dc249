"""What the page of the whole fleet shows."""

import re
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from cronlock.backend.client import Backend
from cronlock.records.lists import read_exec_names
from cronlock.records.pauses import Pause, pause_keys
from cronlock.records.requests import Request
from cronlock.reports.activity import Jobs
from cronlock.reports.groups import Group, together
from cronlock.reports.health import read_health
from cronlock.reports.prometheus import prometheus_text
from cronlock.reports.status import STATES, TROUBLE, JobState, Status, read_status
from cronlock.schedule.filters import coming_slots
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.request_queue import read_open_requests
from cronlock.text import count
from cronlock.web.words import state_in_words

_JOBS_DRAWN = 20
_FEWEST_ITEMS_DRAWN = 3


@dataclass(eq=False)
class Fleet:
    now: float
    backend_label: str
    status: Status
    # In the schedule's order.
    jobs: list[JobState]
    requests: list[Request]

    @cached_property
    def lines(self) -> list[JobState | Group]:
        return together(self.jobs)

    @property
    def in_trouble(self) -> list[JobState | Group]:
        return [each for each in self.lines if each.state in TROUBLE]

    @property
    def owing(self) -> list[JobState | Group]:
        return together(each for each in self.jobs if each.owed)

    def lines_matching(self, text: str) -> list[JobState | Group]:
        """Items have their own lines if only some of them match, or if `text` has a slash."""
        jobs = self.matching(text)
        found = Counter(map(_line_of, jobs))
        whole = {
            each.name
            for each in self.lines
            if isinstance(each, Group) and found[each.name] == len(each.items)
        }
        return together(jobs, () if "/" in text else whole)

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
        if len(jobs) <= _JOBS_DRAWN:
            return tuple(each.name for each in jobs)
        # The items of one job must not crowd out all the other jobs.
        most_items = max(_FEWEST_ITEMS_DRAWN, _JOBS_DRAWN // len(set(map(_line_of, jobs))))
        chosen, taken = set[str](), Counter[str]()
        for each in ranked:
            taken[_line_of(each)] += 1
            if taken[_line_of(each)] <= most_items and len(chosen) < _JOBS_DRAWN:
                chosen.add(each.name)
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
            "paused": each.pause or each.servers_paused,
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


def _line_of(each: JobState) -> str:
    return (each.job and each.job.group) or each.name


def _searched_text(each: JobState) -> str:
    return " ".join([each.name, *([*each.job.tags, each.job.description] if each.job else [])]).casefold()


def known_jobs(backend: Backend, schedule: Schedule) -> Jobs:
    # The reports ask for these one by one. Read together, they cost one round trip.
    backend.read(*map(backend.key, ["execs", "servers", "files", "requests"]), *pause_keys(backend))
    jobs = {job.name: job for job in schedule.jobs}
    others = [*sorted(schedule.broken_names), *(schedule.name_of(name) for name in read_exec_names(backend))]
    return jobs | {name: None for name in others if name not in jobs}


def read_fleet(backend: Backend, schedule: Schedule) -> Fleet:
    now = time.time()
    status = read_status(backend, schedule, known_jobs(backend, schedule))
    return Fleet(
        now, backend.label, status, list(status.jobs.values()), read_open_requests(backend, schedule)
    )


def read_metrics(backend: Backend, schedule: Schedule) -> str:
    health = read_health(backend, schedule, known_jobs(backend, schedule))
    return prometheus_text(schedule, list(health)) + "\n"


def check_backend(backend: Backend, _: Schedule) -> None:
    backend.read(backend.key("servers"))
