"""From the entries under `jobs` to checked jobs. A bad job is left out and reported."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from cronlock.calendar.never import Never
from cronlock.calendar.timing import Timing
from cronlock.errors import Invalid
from cronlock.schedule.document import MAX_JOBS, Misplaced, Node
from cronlock.schedule.for_each import Items
from cronlock.schedule.inherit import Values, inherit, with_implied_locks
from cronlock.schedule.items import ItemLists, make_items
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Context
from cronlock.schedule.kinds import TAGS
from cronlock.schedule.needs import (
    Targets,
    count_links_of_items,
    link_needs,
    needs_first,
    set_needed_by,
    why_not_needable,
)
from cronlock.schedule.settings import Schedule
from cronlock.schedule.timing_keys import fit_timing, parse_timing
from cronlock.text import quoted, suggestion

# Nobody reads more than this, and under cron it is mailed every minute.
_MOST_PROBLEMS = 200
# A suggestion compares a name with every other, which is slow in a big schedule.
_MOST_SUGGESTIONS = 5
# Where each item of one job needs each item of another, the links multiply.
_MOST_LINKS = 500_000


class JobFile(NamedTuple):
    """The main file or an included one."""

    path: str
    context: Context
    defaults: Values
    document: Node

    @property
    def nodes(self) -> list[Node]:
        return job_nodes(self.document)


class Entry(NamedTuple):
    position: int
    file: JobFile
    node: Node


def build_jobs(schedule: Schedule, entries: Iterable[Entry]) -> list[Job]:
    """The good jobs as they are written, in order. The others go to the schedule's `problems`."""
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
        # For each name and id that is taken, an item's too, the written job that has it.
        self._owners: dict[str, dict[str, Job]] = {"name": {}, "id": {}}
        self._lists = ItemLists(schedule)
        self._items: dict[str, Items] = {}
        self._links = 0
        self._timings: dict[object, Timing] = {}
        self._problems: list[tuple[int, str]] = []

    def read(self, entry: Entry) -> None:
        try:
            job = self._parse(entry)
            items = self._lists.items_of(job, job.for_each, entry.node) if job.for_each else {}
            self._take_names(job, items, entry.node)
        except Misplaced as error:
            self._refuse(entry, error)
        else:
            self._jobs[job.name], self._entries[job.name], self._items[job.name] = job, entry, items

    def link(self) -> list[Job]:
        """Settle what depends on other jobs."""
        owners = self._owners["name"]
        ordered, cycles = needs_first(
            {
                name: [owners[need].name for need in job.needs if need in owners]
                for name, job in self._jobs.items()
            }
        )
        good: set[str] = set()
        for name in ordered:
            job, entry = self._jobs[name], self._entries[name]
            try:
                if name in cycles:
                    raise Invalid(cycles[name])
                self._settle(job, [(need, self._needed(job, need.job, good)) for need in job.written_needs])
                good.add(name)
            except Misplaced as error:
                self._refuse(entry, error)
            except Invalid as error:
                self._refuse(entry, Misplaced(entry.node.line_of("needs"), f"needs: {error}"))
        written = [job for name, job in self._jobs.items() if name in good]
        set_needed_by([each for job in written for each in job.runs_as])
        return written

    def _needed(self, job: Job, name: str, good: set[str]) -> Job:
        needed, broken = self._owners["name"].get(name), self._schedule.broken_names
        if (
            not needed
            and (group := self._jobs.get(name.rpartition("/")[0]))
            and self._schedule.lacks_list(group)
        ):
            needed = group
        if not needed and name not in broken and name.partition("/")[0] not in broken:
            suggests = len(self._problems) < _MOST_SUGGESTIONS
            hint = suggestion(name, (self._jobs.keys() | broken) - {job.name}) if suggests else ""
            raise Invalid(
                f"there is no job named {quoted(name)}.{hint or ' Give the exact name, not a glob or a tag'}"
            )
        if not needed or needed.name not in good:
            raise Invalid(
                f"{quoted(name)} has an error, so this job cannot run either. Correct that one first"
            )
        if problem := why_not_needable(needed):
            raise Invalid(problem)
        return needed

    def _settle(self, job: Job, targets: Targets) -> None:
        if job.has_timing:
            timing = job.timing if job.has_own_timing else targets[0][1].timing
            job.timing = fit_timing(job, timing, self._entries[job.name].node)
        if job.is_group:
            job.items = make_items(job, self._items[job.name])
        if targets:
            if (links := self._links + count_links_of_items(job, targets)) > _MOST_LINKS:
                raise Invalid(
                    f"with this job, items would wait or be waited for in over {_MOST_LINKS:,} pairs. "
                    "Put a job without 'for_each' between the two"
                )
            self._links = links
            link_needs(job, targets)

    def _take_names(self, job: Job, items: Items, node: Node) -> None:
        if len(self._owners["name"]) + len(items) >= MAX_JOBS and items:
            problem = f"with its items, the schedule has more than {MAX_JOBS:,} jobs. Split it"
            raise Misplaced(node.line_of("for_each"), f"for_each: {problem}")
        wanted = {
            kind: [own, *(f"{own}/{item}" for item in items)]
            for kind, own in [("name", job.name), ("id", job.id)]
        }
        for kind, names in wanted.items():
            if taken := next(filter(self._owners[kind].__contains__, names), None):
                first = self._owners[kind][taken]
                place = f"line {first.line}"
                place += f" of {self._schedule.shown(first.path)}" if first.path != job.path else ""
                what = "this name" if (kind, taken) == ("name", job.name) else f"the {kind} {quoted(taken)}"
                cure = (
                    "Rename one" if kind == "name" else "Two jobs cannot share their locks: change one's 'id'"
                )
                raise Misplaced(node.line, f"the job on {place} has {what} too. {cure}")
        for kind, names in wanted.items():
            self._owners[kind].update(dict.fromkeys(names, job))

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
        if job.pool and job.pool not in self._schedule.pools:
            hint = suggestion(job.pool, self._schedule.pools) or " Add it under 'pools' in the main file"
            raise Misplaced(node.line_of("pool"), f"pool: there is no pool named {quoted(job.pool)}.{hint}")
        zone = job.timezone or self._schedule.timezone
        says_when = job.cron or job.every or job.once or own.get("at") or own.get("days")
        if job.params:
            _fit_params(job, own, node, is_scheduled=bool(says_when or job.needs))
        if job.needs and not says_when:
            job.has_own_timing = False
        elif job.on_request and not says_when:
            job.has_timing, job.timing = False, self._timings.setdefault(zone.name, Never(zone))
        else:
            spelling = (
                job.cron,
                job.every,
                job.at,
                job.days,
                job.once,
                job.days and job.skip_dates,
                zone.name,
            )
            if spelling not in self._timings:
                self._timings[spelling] = parse_timing(job, zone, node)
            job.timing = self._timings[spelling]
        return job

    def _refuse(self, entry: Entry, error: Misplaced) -> None:
        name = name_in(entry.node)
        with suppress(Invalid, Misplaced):
            own = entry.node.entries().get("tags")
            tags = TAGS.parse(own, entry.file.context) if own else entry.file.defaults.get("tags", ())
            self._schedule.broken_tags[name] = tags
        label = f"job {quoted(name)}" if name else "a job without a name"
        problem = f"{self._schedule.shown(entry.file.path)}:{error.line}: {label}: {error}"
        note_broken(self._schedule, entry.node, problem)
        self._problems.append((entry.position, problem))


def _fit_params(job: Job, own: Values, node: Node, is_scheduled: bool) -> None:
    if own.get("on_request") is False:
        problem = "a job with 'params' runs on request, and this key says otherwise. Remove one of the two"
        raise Misplaced(node.line_of("on_request"), f"on_request: {problem}")
    job.on_request = True
    for name, param in job.params.items() if is_scheduled else ():
        if param.default is None:
            problem = f"{name} has no default, which scheduled runs need. Give it one, or remove the timing"
            raise Misplaced(node.line_of("params"), f"params: {problem}")


def note_broken(schedule: Schedule, node: Node, problem: str) -> None:
    if name := name_in(node):
        schedule.broken_names.add(name)
        schedule.broken_ids.setdefault(name, _text_in(node, "id") or name)
        schedule.problem_of.setdefault(name, problem)


def job_nodes(document: Node) -> list[Node]:
    jobs = document.entries().get("jobs")
    return jobs.children if jobs and jobs.kind == "list" else []


def name_in(node: Node) -> str:
    return _text_in(node, "name")


def _text_in(node: Node, key: str) -> str:
    """As far as it can be read, in a job that may be broken."""
    try:
        value = node.entries().get(key)
    except Misplaced:
        pairs = zip(node.children[::2], node.children[1::2], strict=False)
        value = next((value for each, value in pairs if each.text == key), None)
    return value.text.strip() if value and not (key == "id" and value.is_null) else ""
