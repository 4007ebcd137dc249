"""The files that jobs name under `for_each` and `skip_dates`."""

import os
from collections.abc import Callable
from typing import TypeVar

from cronlock.calendar.dates import Dates, parse_dates
from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.env_file import read_ordinary_file
from cronlock.schedule.for_each import Items, parse_item_file
from cronlock.schedule.items import refuse_long_names
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.schedule.skip_dates import MOST_DATES, parse_date_file

T = TypeVar("T")


class Lists:
    """Reads each file once, however many jobs name it, and makes it one of the schedule's sources."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        # By the file's path: what it holds, or what is wrong with it.
        self._items: dict[str, Items | Invalid | None] = {}
        self._dates: dict[str, Dates | Invalid | None] = {}
        self._all_dates: dict[tuple[Dates | None, tuple[str, ...]], Dates | None] = {}

    def items_of(self, job: Job, node: Node) -> Items:
        """The items of the job that is written at `node`. A job without `for_each` has none."""
        if not job.for_each:
            return {}
        path = job.for_each.file
        line = node.line_of("for_each")
        try:
            if path:
                items = self._parsed(path, parse_item_file, self._items) or {}
            else:
                items = dict.fromkeys(job.for_each.items, line)
            refuse_long_names(job, items)
        except Invalid as error:
            raise Misplaced(line, f"for_each: {self._with_place(error, path)}") from None
        return items

    def skip_dates_of(self, job: Job, node: Node) -> Dates | None:
        """Those that the job's key gives, together with those in its files."""
        written = (job.skip_dates, job.date_files)
        if written not in self._all_dates:
            try:
                self._all_dates[written] = self._with_files(*written)
            except Invalid as error:
                raise Misplaced(node.line_of("skip_dates"), f"skip_dates: {error}") from None
        return self._all_dates[written]

    def _with_files(self, dates: Dates | None, paths: tuple[str, ...]) -> Dates | None:
        words = dates.words if dates else ()
        for path in paths:
            try:
                in_file = self._parsed(path, parse_date_file, self._dates)
            except Invalid as error:
                raise Invalid(self._with_place(error, path)) from None
            if in_file:
                words += in_file.words
        if len(words) > MOST_DATES:
            raise Invalid(f"there are more than {MOST_DATES:,} dates and ranges. Remove those that are past")
        return parse_dates(words) if words else None

    def _parsed(
        self, path: str, parse: Callable[[bytes], T], known: dict[str, T | Invalid | None]
    ) -> T | None:
        if path not in known:
            try:
                data = self._read(path)
                known[path] = None if data is None else parse(data)
            except Invalid as error:
                known[path] = error
        result = known[path]
        if isinstance(result, Invalid):
            raise result.with_traceback(None)
        return result

    def _read(self, path: str) -> bytes | None:
        """None if `--file-only` lets it be missing."""
        schedule = self._schedule
        if schedule.file_only and not os.path.lexists(path):  # Each server may make it for itself.
            return None
        if path not in schedule.sources:
            try:
                schedule.sources[path] = read_ordinary_file(path)
            except Invalid:
                from glob import escape, glob

                # So that `work` and `serve` see it appear.
                schedule.globs[escape(path)] = glob(escape(path))
                raise
        schedule.list_files[path] = None
        return schedule.sources[path]

    def _with_place(self, error: Invalid, path: str | None) -> str:
        if path and isinstance(error, Misplaced):
            return f"{self._schedule.shown(path)}:{error.line}: {error}"
        return str(error)
