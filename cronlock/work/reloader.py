"""Holds the last good schedule for `work`. It has a thread of its own, so that parsing delays no slot."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cronlock.errors import CronlockError
from cronlock.idle import Files, read_if_present
from cronlock.schedule.settings import Schedule
from cronlock.stores import open_store
from cronlock.text import count
from cronlock.tick.listener import Listener

_LOOK_EVERY = 0.5
# A broken schedule may be cured by a file that is not watched yet, such as a new env_file.
_RETRY_EVERY = 60


class Watcher:
    def __init__(self, schedule: Schedule, reload: Callable[[], Schedule], listener: Listener) -> None:
        self._reload = reload
        self._listener = listener
        self._adopt(schedule, "ticking for")
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        tried: Files = dict(self.schedule.sources)
        previous, retry_at = tried, float("inf")
        while True:
            time.sleep(_LOOK_EVERY)
            contents = self._contents()
            # Only once it has stopped changing: half of a file that is being written may well be valid.
            if contents == previous and (contents != tried or time.monotonic() > retry_at):
                try:
                    self._adopt(self._reload_without_new_errors(), "reloaded")
                    tried, retry_at = dict(self.schedule.sources), float("inf")
                except CronlockError as error:
                    self._listener.warn(None, f"{error}\nThe last good schedule stays in force")
                    tried, retry_at = contents, time.monotonic() + _RETRY_EVERY
            previous = contents

    def _reload_without_new_errors(self) -> Schedule:
        new, old = self._reload(), self.schedule
        # A job that was broken before is no reason to hold back the others' changes.
        if new.broken_names - old.broken_names or len(new.problems) > len(old.problems):
            raise CronlockError("\n".join(new.problems))
        return new

    def _adopt(self, schedule: Schedule, verb: str) -> None:
        # Checks the URL, and imports the driver before a slot has to wait for it.
        open_store(schedule.backend)
        self.schedule = schedule
        for message in [*schedule.problems, f"{verb} {schedule.path}: {count(len(schedule.jobs), 'job')}"]:
            self._listener.warn(None, message)

    def _contents(self) -> Files:
        contents: Files = dict(self.schedule.sources)
        for path in contents:
            with suppress(OSError):
                contents[path] = read_if_present(path)
        return contents
