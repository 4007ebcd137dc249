"""Holds the last good schedule for `work`. It has a thread of its own, so that parsing delays no slot."""

import glob
import math
import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from cronlock.idle import Files, matching_paths, read_if_present
from cronlock.records.last_good_schedule import keep_as_last_good
from cronlock.schedule.settings import Schedule
from cronlock.stores import open_store
from cronlock.text import count
from cronlock.threads import in_thread
from cronlock.tick.listener import Listener

_READ_EVERY = 0.5
# Half of a file that is being written may well be valid, so it must stay the same for this many reads.
_READS_UNCHANGED = 4
# A broken schedule may be cured by a file that is not watched yet, such as a new env_file.
_RETRY_EVERY = 60


class Reloader:
    def __init__(self, schedule: Schedule, reload: Callable[[], Schedule], listener: Listener) -> None:
        self._reload = reload
        self._listener = listener
        self.schedule = schedule
        # "backend" or "namespace", once the file has settled on another one.
        self.moved: str | None = None
        # The setting that has changed in the file, and that only a restart can follow.
        self.needs_restart: str | None = None
        # The files as `may_be_moving` last found them, and whether they named another backend or namespace.
        self._last_seen: Files = dict(schedule.sources)
        self._named_another = False
        # The files as they were at the last try, and when to try them again although they are unchanged.
        self._tried: Files = {}
        self._retry_at = math.inf
        self._adopt(schedule, "ticking for")
        in_thread(self._watch)

    def may_be_moving(self) -> bool:
        """Whether the file names another backend or namespace right now, although it may be half written.

        A second `work` can start on it at once, and the two would share no lock.
        """
        contents = self._contents()
        if contents != self._last_seen:
            self._last_seen = contents
            self._named_another = False
            with suppress(Exception):  # The thread reports what is wrong with it.
                self._named_another = bool(_what_has_moved(self.schedule, self._reload()))
        return self._named_another and not _is_open_for_writing(contents)

    def _watch(self) -> None:
        previous: Files = dict(self.schedule.sources)
        unchanged_for = 0
        while not self.moved:
            time.sleep(_READ_EVERY)
            contents = self._contents()
            unchanged_for = unchanged_for + 1 if contents == previous else 0
            previous = contents
            is_worth_trying = contents != self._tried or time.monotonic() > self._retry_at
            if is_worth_trying and unchanged_for >= _READS_UNCHANGED and not _is_open_for_writing(contents):
                self._try(contents)

    def _try(self, contents: Files) -> None:
        try:
            new = self._reload()
            if any(contents.get(path, data) != data for path, data in new.sources.items()):
                return  # It has changed again since it was last read.
            self.moved = _what_has_moved(self.schedule, new)
            if not self.moved:
                self._adopt(new, "reloaded")
        except Exception as error:
            self._listener.warn(None, f"{error}\nThe last good schedule stays in force")
            self.schedule = self.schedule.in_place_of_unreadable(
                f"{error}. `work` keeps the last good schedule"
            )
            self._tried = contents
            self._retry_at = time.monotonic() + _RETRY_EVERY

    def _adopt(self, schedule: Schedule, verb: str) -> None:
        # Checks the URL, and imports the driver before a slot has to wait for it.
        open_store(schedule.backend)
        has_new_timeout = schedule.backend_timeout != self.schedule.backend_timeout
        self.needs_restart = "backend_timeout" if has_new_timeout else None
        schedule.backend_timeout = self.schedule.backend_timeout
        self.schedule = schedule
        keep_as_last_good(schedule)
        self._tried = dict(schedule.sources)
        self._retry_at = math.inf
        for message in [*schedule.problems, f"{verb} {schedule.path}: {count(len(schedule.jobs), 'job')}"]:
            self._listener.warn(None, message)
        if self.needs_restart:
            self._listener.warn(
                None,
                f"the {self.needs_restart} has changed, and `work` needs a restart to use the new one",
            )

    def _contents(self) -> Files:
        included = (path for pattern in self.schedule.globs for path in _matching(pattern))
        contents: Files = dict.fromkeys(included) | self.schedule.sources
        for path in contents:
            with suppress(OSError):
                contents[path] = read_if_present(path)
        known = self.schedule.sources
        return {path: data for path, data in contents.items() if data is not None or path in known}


def _what_has_moved(old: Schedule, new: Schedule) -> str | None:
    if new.problems and not new.jobs:
        return None  # It is only broken: no other `work` could run anything from it.
    if new.backend != old.backend:
        return "backend"
    return "namespace" if new.namespace != old.namespace else None


def _matching(pattern: str) -> list[str]:
    with suppress(OSError):  # The reload that follows names the cause.
        return matching_paths(pattern)
    return []


def _is_open_for_writing(paths: Iterable[str]) -> bool:
    """A copy over a slow network can rest for long. Only Linux tells, and only of visible processes."""
    wanted = set(map(os.path.realpath, paths))
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            # The link's own mode says how the file was opened.
            if os.readlink(link) in wanted and os.lstat(link).st_mode & stat.S_IWUSR:
                return True
    return False
