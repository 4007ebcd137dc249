"""From the entries under `jobs` to checked jobs. A bad job is left out and reported."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from cronlock.calendar.timing import Timing
from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.inherit import Values, inherit, with_implied_locks
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Context
from cronlock.schedule.kinds import TAGS
from cronlock.schedule.needs import needs_first, set_needed_by, unusable_need
from cronlock.schedule.settings import Schedule
from cronlock.schedule.timing_keys import fit_timing, parse_timing
from cronlock.text import quoted, suggestion

# Nobody reads more than this, and under cron it is mailed every minute.
_MOST_PROBLEMS = 200
# A suggestion compares a name with every other, which is slow in a big schedule.
_MOST_SUGGESTIONS = 5


class JobFile(NamedTuple):
    """The main file or an included one."""

    path: str
    context: Context
    defaults: Values
    document: Node

    @property
    def nodes(self) -> list[Node]:
        return job_nodes(self.document)

    def without_jobs(self) -> "JobFile":
        """For keeping: the parsed text of many jobs takes much memory."""
        return self._replace(document=Node("mapping", 1))


class Entry(NamedTuple):
    position: int
    file: JobFile
    node: Node


def build_jobs(schedule: Schedule, entries: Iterable[Entry]) -> list[Job]:
    """The good jobs, in order. The others go to the schedule's `problems` and `broken_names`."""
    builder = _Builder(schedule)
    for entry in entries:
        builder.read(entry)
    jobs = builder.link()
    builder.report()
    return jobs


class _Builder:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._jobs: dict[str, Job] = {}
        self._entries: dict[str, Entry] = {}
        self._timings: dict[object, Timing] = {}
        self._problems: list[tuple[int, str]] = []

    def read(self, entry: Entry) -> None:
        try:
            job = self._parse(entry)
        except Misplaced as error:
            self._refuse(entry, error)
        else:
            self._jobs[job.name], self._entries[job.name] = job, entry

    def link(self) -> list[Job]:
        """Settle what depends on other jobs."""
        ordered, cycles = needs_first(self._jobs)
        written = self._jobs.keys() | self._schedule.broken_names
        good: dict[str, Job] = {}
        for job in ordered:
            entry, suggest = self._entries[job.name], len(self._problems) < _MOST_SUGGESTIONS
            try:
                if problem := cycles.get(job.name) or unusable_need(job, good, written, suggest):
                    raise Misplaced(entry.node.line_of("needs"), f"needs: {problem}")
                timing = job.timing if job.has_own_timing else good[job.needs[0]].timing
                job.timing = fit_timing(job, timing, entry.node)
                good[job.name] = job
            except Misplaced as error:
                self._refuse(entry, error)
        in_order = {name: job for name, job in self._jobs.items() if name in good}
        set_needed_by(in_order)
        return list(in_order.values())

    def report(self) -> None:
        # Cut before sorting: the jobs that only need a broken one come last, and must not crowd it out.
        self._schedule.problems += [problem for _, problem in sorted(self._problems[:_MOST_PROBLEMS])]
        if more := len(self._problems[_MOST_PROBLEMS:]):
            self._schedule.problems.append(
                f"{self._schedule.path}: {more:,} more jobs have errors, and do not run"
            )

    def _parse(self, entry: Entry) -> Job:
        position, file, node = entry
        own = Job.parse_values(node, file.context)
        job = Job.complete(with_implied_locks(inherit(file.defaults, own), node), node.line)
        job.path, job.folder, job.line, job.position = file.path, file.context.folder, node.line, position
        job.own_keys = tuple(map(sys.intern, own))
        if first := self._jobs.get(job.name):
            place = f"line {first.line}"
            place += f" of {self._schedule.shown(first.path)}" if first.path != job.path else ""
            raise Misplaced(node.line, f"the job on {place} has this name too. Rename one")
        if job.pool and job.pool not in self._schedule.pools:
            hint = suggestion(job.pool, self._schedule.pools) or " Add it under 'pools' in the main file"
            raise Misplaced(node.line_of("pool"), f"pool: there is no pool named {quoted(job.pool)}.{hint}")
        if job.needs and not (job.cron or job.every or job.once or own.get("at") or own.get("days")):
            job.has_own_timing = False
        else:
            zone = job.timezone or self._schedule.timezone
            spelling = (job.cron, job.every, job.at, job.days, job.once, zone.name)
            if spelling not in self._timings:
                self._timings[spelling] = parse_timing(job, zone, node)
            job.timing = self._timings[spelling]
        return job

    def _refuse(self, entry: Entry, error: Misplaced) -> None:
        name = name_in(entry.node)
        self._schedule.broken_names.update([name] if name else [])
        with suppress(Invalid, Misplaced):
            own = entry.node.entries().get("tags")
            tags = TAGS.parse(own, entry.file.context) if own else entry.file.defaults.get("tags", ())
            self._schedule.broken_tags[name] = tags
        label = f"job {quoted(name)}" if name else "a job without a name"
        place = f"{self._schedule.shown(entry.file.path)}:{error.line}"
        self._problems.append((entry.position, problem := f"{place}: {label}: {error}"))
        self._schedule.problem_of.update({name: problem} if name else {})


def job_nodes(document: Node) -> list[Node]:
    jobs = document.entries().get("jobs")
    return jobs.children if jobs and jobs.kind == "list" else []


def name_in(node: Node) -> str:
    with suppress(Misplaced, KeyError):
        return node.entries()["name"].text.strip()
    pairs = zip(node.children[::2], node.children[1::2], strict=False)
    return next((value.text.strip() for key, value in pairs if key.text == "name"), "")
