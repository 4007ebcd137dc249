"""From a job with `for_each` to one job for each item."""

import os

from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.env_file import read_ordinary_file
from cronlock.schedule.for_each import Items, parse_item_file
from cronlock.schedule.job import Job
from cronlock.schedule.kinds import LONGEST_NAME
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted


class ItemLists:
    """Reads each file once, however many jobs name it, and makes it one of the schedule's sources."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._by_file: dict[str, Items] = {}

    def items_of(self, job: Job, node: Node) -> Items:
        """The items of the job that is written at `node`. A job without `for_each` has none."""
        if not job.for_each:
            return {}
        path = job.for_each.file
        line = node.line_of("for_each")
        try:
            items = self._read(path) if path else dict.fromkeys(job.for_each.items, line)
            _refuse_long_names(job, items)
        except Invalid as error:
            place = ""
            if path and isinstance(error, Misplaced):
                place = f"{self._schedule.shown(path)}:{error.line}: "
            raise Misplaced(line, f"for_each: {place}{error}") from None
        return items

    def _read(self, path: str) -> Items:
        schedule = self._schedule
        if schedule.file_only and not os.path.lexists(path):  # Each server may make it for itself.
            return {}
        if path not in schedule.sources:
            try:
                schedule.sources[path] = read_ordinary_file(path)
            except Invalid:
                from glob import escape, glob

                # So that `work` and `serve` see it appear.
                schedule.globs[escape(path)] = glob(escape(path))
                raise
        schedule.item_files[path] = None
        if path not in self._by_file:
            self._by_file[path] = parse_item_file(schedule.sources[path])
        return self._by_file[path]


def _refuse_long_names(job: Job, items: Items) -> None:
    room = LONGEST_NAME - max(len(job.name), len(job.id)) - len("/")
    longest = max(items, key=len, default="")
    if len(longest) > room:
        problem = f"{quoted(longest)} makes a name or an id of over {LONGEST_NAME} characters"
        raise Misplaced(items.get(longest, 1), f"{problem}. Shorten it")


def make_items(group: Job, items: Items) -> dict[str, Job]:
    """A job for each item. They share every value of `group` but the few that tell them apart."""
    shared = vars(group) | {"group": group.name, "group_id": group.id}
    jobs = {}
    for number, item in enumerate(items):
        # A bare copy, because there may be thousands and the values are checked already.
        job = Job.__new__(Job)
        job.__dict__ = shared.copy()
        job.item = item
        job.name = f"{group.name}/{item}"
        job.id = job.name if group.id == group.name else f"{group.id}/{item}"
        job.position = group.position + number / len(items)
        jobs[item] = job
    return jobs
