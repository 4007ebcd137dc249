"""From the entries under `jobs` to checked jobs. A bad job is left out and reported."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from cronlock.calendar.never import Never
from cronlock.calendar.timing import Timing
from cronlock.errors import Invalid
from cronlock.schedule.document import MAX_JOBS, Misplaced, Node
from cronlock.schedule.for_each import Items
from cronlock.schedule.inherit import Values, inherit, with_implied_locks
from cronlock.schedule.items import make_items
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Context
from cronlock.schedule.kinds import TAGS
from cronlock.schedule.lists import Lists
from cronlock.schedule.needs import (
    Target,
    count_links_of_items,
    link_needs,
    needs_first,
    set_needed_by,
    why_not_needable,
)
from cronlock.schedule.refusals import refuse_wrong_results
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


class _Written(NamedTuple):
    """A job that has been read, but is not yet linked to the others."""

    job: Job
    items: Items
    file: JobFile
    node: Node


def build_jobs(schedule: Schedule, files: Iterable[JobFile]) -> list[Job]:
    """The good jobs as they are written, in order. The others go to the schedule's `problems`."""
    problems = _Problems(schedule)
    names = _Names(schedule)
    written = _Reader(schedule, names, problems).read(files)
    jobs = _Linker(schedule, written, names, problems).link()
    problems.report()
    return jobs


class _Problems:
    """Collects the jobs that have an error."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        # Each message, after the position of its job.
        self._messages: list[tuple[float, str]] = []

    @property
    def count(self) -> int:
        return len(self._messages)

    def add(self, position: float, file: JobFile, node: Node, error: Misplaced) -> None:
        name = name_in(node)
        with suppress(Invalid):
            self._schedule.broken_tags[name] = _tags_in(node, file)
        label = f"job {quoted(name)}" if name else "a job without a name"
        message = f"{self._schedule.shown(file.path)}:{error.line}: {label}: {error}"
        note_broken(self._schedule, node, message)
        self._messages.append((position, message))

    def report(self) -> None:
        """Adds the messages to the schedule's `problems`, in the order of the jobs."""
        schedule = self._schedule
        # Cut before sorting: the jobs that only need a broken one come last, and must not crowd it out.
        shown = sorted(self._messages[:_MOST_PROBLEMS])
        schedule.problems += [message for _, message in shown]
        left_out = self.count - len(shown)
        if left_out:
            schedule.problems.append(f"{schedule.path}: {left_out:,} more jobs have errors, and do not run")


class _Names:
    """The names and ids that are in use, those of items too, each with the written job that has it."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.job_by_name: dict[str, Job] = {}
        self._job_by_id: dict[str, Job] = {}

    def register(self, job: Job, items: Items, node: Node) -> None:
        """Raises `Misplaced`, and registers nothing, if another job has one of its names or ids."""
        names = [job.name]
        ids = [job.id]
        if items:
            self._refuse_too_many(items, node)
            names += [f"{job.name}/{item}" for item in items]
            ids += [f"{job.id}/{item}" for item in items]
        for name in names:
            if name in self.job_by_name:
                what = "this name" if name == job.name else f"the name {quoted(name)}"
                raise self._clash(job, self.job_by_name[name], f"{what} too. Rename one")
        for id in ids:
            if id in self._job_by_id:
                cure = "Two jobs cannot share their locks: change one's 'id'"
                raise self._clash(job, self._job_by_id[id], f"the id {quoted(id)} too. {cure}")
        for name in names:
            self.job_by_name[name] = job
        for id in ids:
            self._job_by_id[id] = job

    def _refuse_too_many(self, items: Items, node: Node) -> None:
        if len(self.job_by_name) + len(items) >= MAX_JOBS:
            problem = f"with its items, the schedule has more than {MAX_JOBS:,} jobs. Split it"
            raise Misplaced(node.line_of("for_each"), f"for_each: {problem}")

    def _clash(self, job: Job, earlier: Job, what_it_has: str) -> Misplaced:
        place = f"line {earlier.line}"
        if earlier.path != job.path:
            place += f" of {self._schedule.shown(earlier.path)}"
        return Misplaced(job.line, f"the job on {place} has {what_it_has}")


class _Reader:
    """The first pass: all that can be checked of a job without the jobs that follow it."""

    def __init__(self, schedule: Schedule, names: _Names, problems: _Problems) -> None:
        self._schedule = schedule
        self._names = names
        self._problems = problems
        self._lists = Lists(schedule)
        # Jobs that spell their timing alike share it, and with it every search for a slot.
        self._timings: dict[object, Timing] = {}

    def read(self, files: Iterable[JobFile]) -> dict[str, _Written]:
        """The jobs that pass, by name and in order."""
        written = {}
        position = 0
        for file in files:
            for node in file.nodes:
                try:
                    job = self._parse_job(position, file, node)
                    items = self._lists.items_of(job, node)
                    self._names.register(job, items, node)
                    written[job.name] = _Written(job, items, file, node)
                except Misplaced as error:
                    self._problems.add(position, file, node, error)
                position += 1
        return written

    def _parse_job(self, position: int, file: JobFile, node: Node) -> Job:
        own = Job.parse_values(node, file.context)
        written = inherit(file.defaults, own)
        job = Job.complete(with_implied_locks(written, node), node.line)
        job.path = file.path
        job.folder = file.context.folder
        job.line = node.line
        job.position = position
        job.own_keys = tuple(own)
        if job.pool and job.pool not in self._schedule.pools:
            hint = suggestion(job.pool, self._schedule.pools) or " Add it under 'pools' in the main file"
            raise Misplaced(node.line_of("pool"), f"pool: there is no pool named {quoted(job.pool)}.{hint}")
        if job.params:
            _check_params(job, own, node)
            job.on_request = True
        if job.environments:
            job.environment_here = self._schedule.environment
        if job.date_files:
            job.skip_dates = self._lists.skip_dates_of(job, node)
        self._set_timing(job, own, node)
        refuse_wrong_results(self._schedule, job, written, node)
        return job

    def _set_timing(self, job: Job, own: Values, node: Node) -> None:
        zone = job.timezone or self._schedule.timezone
        says_when = _says_when(job, own)
        if job.needs and not says_when:
            job.has_own_timing = False  # It gets one when it is linked.
        elif job.on_request and not says_when:
            job.has_timing = False
            job.timing = self._timings.setdefault(zone.name, Never(zone))
        else:
            # Only `days` can count business days, and so depend on `skip_dates`.
            holidays = job.skip_dates if job.days else None
            spelling = (job.cron, job.every, job.at, job.days, job.once, holidays, zone.name)
            timing = self._timings.get(spelling)
            if timing is None:
                timing = parse_timing(job, zone, node)
                self._timings[spelling] = timing
            job.timing = timing


def _says_when(job: Job, own: Values) -> bool:
    """Whether the job has keys for a timing. An `at` or `days` that it merely inherits is none."""
    return bool(job.cron or job.every or job.once or own.get("at") or own.get("days"))


def _check_params(job: Job, own: Values, node: Node) -> None:
    if own.get("on_request") is False:
        problem = "a job with 'params' runs on request, and this key says otherwise. Remove one of the two"
        raise Misplaced(node.line_of("on_request"), f"on_request: {problem}")
    is_scheduled = _says_when(job, own) or job.needs
    if not is_scheduled:
        return
    for name, param in job.params.items():
        if param.default is None:
            problem = f"{name} has no default, which scheduled runs need. Give it one, or remove the timing"
            raise Misplaced(node.line_of("params"), f"params: {problem}")


class _Linker:
    """The second pass: it gives each job its final timing, its items, and the jobs that it needs."""

    def __init__(
        self, schedule: Schedule, written: dict[str, _Written], names: _Names, problems: _Problems
    ) -> None:
        self._schedule = schedule
        self._written = written
        self._job_by_name = names.job_by_name
        self._problems = problems
        # The names of the jobs that have been linked without an error.
        self._good: set[str] = set()
        self._links_of_items = 0

    def link(self) -> list[Job]:
        """The jobs that pass, in order."""
        ordered, cycles = needs_first(self._needs_by_name())
        for name in ordered:
            job, items, file, node = self._written[name]
            try:
                if name in cycles:
                    raise Invalid(cycles[name])
                self._link_job(job, items, node)
                self._good.add(name)
            except Misplaced as error:
                self._problems.add(job.position, file, node, error)
            except Invalid as error:
                in_needs = Misplaced(node.line_of("needs"), f"needs: {error}")
                self._problems.add(job.position, file, node, in_needs)
        jobs = [written.job for name, written in self._written.items() if name in self._good]
        if any(job.written_needs for job in jobs):
            set_needed_by([each for job in jobs for each in job.runs_as])
        return jobs

    def _needs_by_name(self) -> dict[str, Sequence[str]]:
        """For each job, the written jobs that it needs. For an item, that is its job with `for_each`."""
        known = self._job_by_name
        needs: dict[str, Sequence[str]] = dict.fromkeys(self._written, ())
        for name, written in self._written.items():
            if written.job.needs:
                needs[name] = [known[need].name for need in written.job.needs if need in known]
        return needs

    def _link_job(self, job: Job, items: Items, node: Node) -> None:
        targets = []
        for need in job.written_needs:
            targets.append(Target(need, self._find_needed(job, need.job)))
        if not job.has_own_timing:
            job.timing = targets[0].job.timing
        if job.has_timing:
            job.timing = fit_timing(job, job.timing, node)
        if job.for_each:
            job.items = make_items(job, items)
        if targets:
            self._count_links(job, targets)
            link_needs(job, targets)

    def _find_needed(self, job: Job, name: str) -> Job:
        """The written job behind a name in `needs`. Raises `Invalid` if `job` cannot wait for it."""
        needed = self._job_by_name.get(name) or self._group_with_unknown_items(name)
        if needed is None and not self._is_broken(name):
            raise self._no_such_job(job, name)
        if needed is None or needed.name not in self._good:
            problem = f"{quoted(name)} has an error, so this job cannot run either"
            raise Invalid(f"{problem}. Correct that one first")
        if reason := why_not_needable(needed):
            raise Invalid(reason)
        return needed

    def _group_with_unknown_items(self, name: str) -> Job | None:
        """The job that may have an item of this name, if `--file-only` has let its list be missing."""
        group = self._written.get(name.rpartition("/")[0])
        if group and self._schedule.lacks_list(group.job):
            return group.job
        return None

    def _is_broken(self, name: str) -> bool:
        """Whether it names a job with an error, or an item of one."""
        broken = self._schedule.broken_names
        return name in broken or name.partition("/")[0] in broken

    def _no_such_job(self, job: Job, name: str) -> Invalid:
        hint = ""
        if self._problems.count < _MOST_SUGGESTIONS:
            others = (self._written.keys() | self._schedule.broken_names) - {job.name}
            hint = suggestion(name, others)
        hint = hint or " Give the exact name, not a glob or a tag"
        return Invalid(f"there is no job named {quoted(name)}.{hint}")

    def _count_links(self, job: Job, targets: Sequence[Target]) -> None:
        """Adds the job's links to the total. Raises `Invalid` if that would be too many."""
        total = self._links_of_items + count_links_of_items(job, targets)
        if total > _MOST_LINKS:
            raise Invalid(
                f"with this job, items would wait or be waited for in over {_MOST_LINKS:,} pairs. "
                "Put a job without 'for_each' between the two"
            )
        self._links_of_items = total


def note_broken(schedule: Schedule, node: Node, problem: str) -> None:
    """Tells the schedule that the job written at `node` does not run, and why."""
    if name := name_in(node):
        schedule.broken_names.add(name)
        schedule.broken_ids.setdefault(name, _id_in(node) or name)
        schedule.problem_of.setdefault(name, problem)


def job_nodes(document: Node) -> list[Node]:
    """The entries under a file's `jobs`."""
    jobs = document.entries().get("jobs")
    if jobs and jobs.kind == "list":
        return jobs.children
    return []


def name_in(node: Node) -> str:
    """The name of a job that may be broken. It is empty if it cannot be read."""
    name = _value_in(node, "name")
    return name.text.strip() if name else ""


def _id_in(node: Node) -> str:
    id = _value_in(node, "id")
    if id is None or id.is_null:
        return ""
    return id.text.strip()


def _tags_in(node: Node, file: JobFile) -> tuple[str, ...]:
    own = node.entries().get("tags")
    if own:
        return TAGS.parse(own, file.context)
    inherited: tuple[str, ...] = file.defaults.get("tags", ())
    return inherited


def _value_in(node: Node, key: str) -> Node | None:
    """A key's value, as far as it can be read in a job that may be broken."""
    try:
        return node.entries().get(key)
    except Misplaced:
        return next((value for written, value in node.pairs() if written.text == key), None)
