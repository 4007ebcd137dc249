"""From a job with `for_each` to one job for each item."""

import os

from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.env_file import read_ordinary_file
from cronlock.schedule.for_each import ForEach, Items, parse_item_file
from cronlock.schedule.job import Job
from cronlock.schedule.kinds import LONGEST_NAME
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted


class ItemLists:
    """Reads each file once, however many jobs name it, and makes it one of the schedule's sources."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._by_file: dict[str, Items] = {}

    def items_of(self, job: Job, for_each: ForEach, node: Node) -> Items:
        line = node.line_of("for_each")
        try:
            items = self._read(for_each.file) if for_each.file else dict.fromkeys(for_each.items, line)
            room = LONGEST_NAME - max(len(job.name), len(job.id)) - 1
            if len(longest := max(items, key=len, default="")) > room:
                problem = f"{quoted(longest)} makes a name or an id of over {LONGEST_NAME} characters"
                raise Misplaced(items.get(longest, 1), f"{problem}. Shorten it")
            return items
        except Misplaced as error:
            problem = (
                f"{self._schedule.shown(for_each.file)}:{error.line}: {error}"
                if for_each.file
                else str(error)
            )
        except Invalid as error:
            problem = str(error)
        raise Misplaced(line, f"for_each: {problem}")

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


def make_items(group: Job, items: Items) -> dict[str, Job]:
    """They share every value of `group` but the few that tell them apart."""
    shared, jobs = vars(group) | {"group": group.name, "group_id": group.id}, {}
    for number, item in enumerate(items):
        jobs[item] = job = Job.__new__(Job)
        job.__dict__ = shared.copy()
        job.item, job.name = item, f"{group.name}/{item}"
        job.id = job.name if group.id == group.name else f"{group.id}/{item}"
        job.position = group.position + number / len(items)
    return jobs
