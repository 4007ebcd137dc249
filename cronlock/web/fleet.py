"""What the page of the whole fleet shows."""

import re
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, read_heads
from cronlock.records.journal import Journal
from cronlock.records.lists import read_exec_names
from cronlock.records.pauses import Pause, pause_keys
from cronlock.records.requests import Request
from cronlock.reports.activity import Jobs
from cronlock.reports.groups import Group, with_items_grouped
from cronlock.reports.health import read_health
from cronlock.reports.prometheus import prometheus_text
from cronlock.reports.status import STATES, TROUBLE, JobState, Status, read_status
from cronlock.schedule.describe import schedule_in_words
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.steering.request_queue import read_open_requests
from cronlock.text import count
from cronlock.troubles.listed import ListedTrouble
from cronlock.web.remarks import Remarks, read_remarks
from cronlock.web.upcoming import upcoming_slots
from cronlock.web.words import state_in_words

# The target of a pause that names neither a job nor a server.
_WHOLE_FLEET = (None, None)
_JOBS_DRAWN = 20
_FEWEST_ITEMS_DRAWN = 3
# "no runs" is the one state of two words.
_SEARCH_TERM = re.compile(r"no runs\b|\S+")


@dataclass(eq=False)
class Fleet:
    now: float
    backend_label: str
    status: Status
    # In the schedule's order.
    jobs: list[JobState]
    requests: list[Request]
    remarks: Remarks
    # By the job's name, the head of its history, which only a filter parses.
    latest_runs: dict[str, Journal]

    @cached_property
    def lines(self) -> list[JobState | Group]:
        """The lines of the list of jobs, where the items of a job share one."""
        return with_items_grouped(self.jobs)

    @property
    def attention(self) -> list[ListedTrouble | JobState | Group]:
        """The list of troubles, where a job that has failed or was missed has one line for all of that."""
        others = self.status.other_troubles
        of_fleet = [trouble for trouble in others if not trouble.job]
        of_jobs = [trouble for trouble in others if trouble.job]
        return [*of_fleet, *(each for each in self.lines if each.state in TROUBLE), *of_jobs]

    @cached_property
    def _names_in_list(self) -> set[str]:
        return {trouble.job for trouble in self.status.troubles if trouble.job}

    @property
    def owing(self) -> list[JobState | Group]:
        return with_items_grouped(each for each in self.jobs if each.owed)

    def lines_matching(self, text: str) -> list[JobState | Group]:
        """The lines for a filter. Items have their own if only some match, or if `text` has a slash."""
        jobs = self.matching(text)
        if "/" in text:
            return list(jobs)
        matches = Counter(_line_of(each) for each in jobs)
        groups = [line for line in self.lines if isinstance(line, Group)]
        whole_groups = {group.name for group in groups if matches[group.name] == len(group.items)}
        return with_items_grouped(jobs, whole_groups)

    @property
    def pauses(self) -> list[Pause]:
        """The fleet's, then those of servers, then those of jobs."""
        return sorted(self.status.pauses.values(), key=lambda pause: (bool(pause.job), bool(pause.server)))

    def next_slot(self, job: Job) -> int | None:
        return next(upcoming_slots(job, self.status, self.now), None)

    def jobs_to_draw(self, text: str) -> tuple[str, ...]:
        """The jobs for the timeline, in the schedule's order: of those that match, the most urgent."""
        jobs = self.matching(text)
        if len(jobs) > _JOBS_DRAWN:
            chosen = _most_urgent(jobs)
            jobs = [each for each in jobs if each.name in chosen]
        return tuple(each.name for each in jobs)

    def matching(self, text: str) -> list[JobState]:
        """The jobs that have every word of `text` as their state, or in what is shown of them."""
        found = self.jobs
        plain_text = " ".join(text.casefold().split())
        for word in _SEARCH_TERM.findall(plain_text):
            found = [each for each in found if self._has_word(each, word)]
        return found

    def _has_word(self, each: JobState, word: str) -> bool:
        return self._is_in_state(each, word) or word in self._searched_texts[each.name]

    @cached_property
    def _searched_texts(self) -> dict[str, str]:
        return {each.name: " ".join(self._words_shown_of(each)).casefold() for each in self.jobs}

    def _words_shown_of(self, each: JobState) -> list[str]:
        words = [each.name, *self.remarks.at_present(each)]
        if each.job:
            words += [*each.job.tags, each.job.description, schedule_in_words(each.job)]
        if each.missed:
            words.append(each.missed_because or "")
        if each.state == "failing":
            for cause in self.remarks.causes(each):
                words += [cause.words, cause.server or "", cause.last_line]
        elif each.last:
            words.append(each.last.in_words())
        # The timeline names the servers of its recent runs.
        words += {run.server for run in self.latest_runs[each.name].entries()}
        return words

    def _is_in_state(self, each: JobState, word: str) -> bool:
        """It can be in several: a failing job may be running, owed or paused as well."""
        if word == "running":
            return bool(self.remarks.running_on(each))
        if word in (each.state, state_in_words(each.state)):
            return True
        if word == "failed":
            return each.state == "failing"
        if word == "trouble":
            return each.name in self._names_in_list or bool(
                each.job and each.job.group in self._names_in_list
            )
        if word == "paused":
            return bool(each.pause or each.servers_paused)
        if word == "owed":
            return bool(each.owed)
        return False

    def verdict(self) -> tuple[str, str]:
        """The page's headline: its tone, which is good, notice, bad or quiet, and its words."""
        if self.status.troubles:
            return "bad", self._what_is_wrong()
        if notice := self._notice():
            return "notice", notice
        if self.status.running or any(each.last for each in self.jobs):
            return "good", "Everything is all right"
        return "quiet", "Nothing has run yet"

    def _what_is_wrong(self) -> str:
        schedule = self.status.snapshot.schedule
        if schedule.unreadable:
            return "The schedule cannot be read"
        for trouble in self.status.troubles:
            if not trouble.job:
                where = f" on {trouble.server}" if trouble.server else ""
                return trouble.what[0].upper() + trouble.what[1:] + where
        jobs = self.status.jobs
        troubled = len({_line_of(jobs[name]) if name in jobs else name for name in self._names_in_list})
        verb = "needs" if troubled == 1 else "need"
        return f"{count(troubled, 'job')} {verb} attention"

    def _notice(self) -> str | None:
        """What is most worth knowing while no job is in trouble."""
        status = self.status
        if _WHOLE_FLEET in status.pauses:
            return "The whole fleet is paused"
        if status.warnings:
            noun = "warning" if len(status.warnings) == 1 else "warnings"
            return f"No job is failing, but see the {noun}"
        if owed := sum(each.owed_count for each in self.jobs):
            return f"No job is failing, with {count(owed, 'slot')} owed"
        if status.pauses:
            return f"No job is failing, with {count(len(status.pauses), 'pause')} in force"
        return None


def _most_urgent(jobs: list[JobState]) -> set[str]:
    """The names of as many as the timeline draws. The items of one job must not crowd out the other jobs."""
    lines = {_line_of(each) for each in jobs}
    most_of_a_line = max(_FEWEST_ITEMS_DRAWN, _JOBS_DRAWN // len(lines))
    chosen: set[str] = set()
    chosen_of_line: Counter[str] = Counter()
    for each in sorted(jobs, key=_urgency):
        line = _line_of(each)
        if chosen_of_line[line] < most_of_a_line and len(chosen) < _JOBS_DRAWN:
            chosen_of_line[line] += 1
            chosen.add(each.name)
    return chosen


def _urgency(each: JobState) -> tuple[int, float]:
    """Sorts by state, and then puts those that ran last first."""
    last_start = each.last.started_at if each.last else 0
    return STATES.index(each.state), -last_start


def _line_of(each: JobState) -> str:
    """The name of its line in the list: its group's, or its own."""
    if each.job and each.job.group:
        return each.job.group
    return each.name


def known_jobs(backend: Backend, schedule: Schedule) -> Jobs:
    """The schedule's jobs, then those with an error, and then the names that `exec` has run."""
    # The reports ask for these one by one. Read together, they cost one round trip.
    backend.read(
        *map(backend.key, ["execs", "servers", "files", "requests", "versions"]), *pause_keys(backend)
    )
    jobs = {job.name: job for job in schedule.jobs}
    others = [*sorted(schedule.broken_names), *(schedule.name_of(name) for name in read_exec_names(backend))]
    return jobs | {name: None for name in others if name not in jobs}


def read_fleet(backend: Backend, schedule: Schedule) -> Fleet:
    now = time.time()
    status = read_status(backend, schedule, known_jobs(backend, schedule))
    requests = read_open_requests(backend, schedule)
    remarks = read_remarks(backend, schedule, status)
    heads = read_heads(backend, RUNS, [schedule.id_of(name) for name in status.jobs])
    latest_runs = dict(zip(status.jobs, heads, strict=True))
    return Fleet(now, backend.label, status, list(status.jobs.values()), requests, remarks, latest_runs)


def read_metrics(backend: Backend, schedule: Schedule) -> str:
    status = read_status(backend, schedule, known_jobs(backend, schedule))
    return prometheus_text(schedule, status.troubles, list(read_health(backend, status))) + "\n"


def check_backend(backend: Backend, _: Schedule) -> None:
    """Raises `CronlockError` unless the backend answers."""
    backend.read(backend.key("servers"))
