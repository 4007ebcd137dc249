"""Holds the last good schedule for `work`. It has a thread of its own, so that parsing delays no slot."""

import glob
import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from cronlock.errors import CronlockError
from cronlock.idle import Files, matching_paths, read_if_present
from cronlock.schedule.settings import Schedule
from cronlock.stores import open_store
from cronlock.text import count, listed
from cronlock.threads import in_thread
from cronlock.tick.listener import Listener

_LOOK_EVERY = 0.5
# Half of a file that is being written may well be valid, so it must stay the same for this many looks.
_LOOKS_UNCHANGED = 4
# A broken schedule may be cured by a file that is not watched yet, such as a new env_file.
_RETRY_EVERY = 60
_FIXED = ["backend", "namespace", "backend_timeout"]


class Reloader:
    def __init__(self, schedule: Schedule, reload: Callable[[], Schedule], listener: Listener) -> None:
        self._reload = reload
        self._listener = listener
        self.schedule = schedule
        # The settings that have changed in the file, and that only a restart can follow.
        self.needs_restart: str | None = None
        self._adopt(schedule, "ticking for")
        in_thread(self._watch)

    def _watch(self) -> None:
        tried: Files = dict(self.schedule.sources)
        previous, unchanged_for, retry_at = tried, 0, float("inf")
        while True:
            time.sleep(_LOOK_EVERY)
            contents = self._contents()
            previous, unchanged_for = contents, unchanged_for + 1 if contents == previous else 0
            is_new = contents != tried or time.monotonic() > retry_at
            if is_new and unchanged_for >= _LOOKS_UNCHANGED and not _is_open_for_writing(contents):
                try:
                    new = self._reload_without_new_errors()
                    # It changed again after that last look.
                    if any(contents.get(path, data) != data for path, data in new.sources.items()):
                        continue
                    self._adopt(new, "reloaded")
                    tried, retry_at = dict(new.sources), float("inf")
                except Exception as error:
                    self._listener.warn(None, f"{error}\nThe last good schedule stays in force")
                    tried, retry_at = contents, time.monotonic() + _RETRY_EVERY

    def _reload_without_new_errors(self) -> Schedule:
        new, old = self._reload(), self.schedule
        # A job that was broken before is no reason to hold back the others' changes.
        if new.broken_names - old.broken_names or len(new.problems) > len(old.problems):
            raise CronlockError("\n".join(new.problems))
        return new

    def _adopt(self, schedule: Schedule, verb: str) -> None:
        # Checks the URL, and imports the driver before a slot has to wait for it.
        open_store(schedule.backend)
        # Servers that followed one by one would not share their locks meanwhile, and would run slots twice.
        changed = [name for name in _FIXED if getattr(schedule, name) != getattr(self.schedule, name)]
        for name in changed:
            setattr(schedule, name, getattr(self.schedule, name))
        self.needs_restart, self.schedule = listed(changed) if changed else None, schedule
        for message in [*schedule.problems, f"{verb} {schedule.path}: {count(len(schedule.jobs), 'job')}"]:
            self._listener.warn(None, message)
        if changed:
            self._listener.warn(
                None,
                f"the {listed(changed)} has changed, and `work` needs a restart to use the new one",
            )

    def _contents(self) -> Files:
        included = (path for pattern in self.schedule.globs for path in _matching(pattern))
        contents: Files = dict.fromkeys(included) | self.schedule.sources
        for path in contents:
            with suppress(OSError):
                contents[path] = read_if_present(path)
        return {
            path: data for path, data in contents.items() if data is not None or path in self.schedule.sources
        }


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
