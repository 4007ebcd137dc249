"""When this server next has to check each job for trouble. It is in the state folder.

Without the file every job is checked, so losing it is safe. An idle tick reads it: keep the imports few.
"""

import fcntl
import math
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from cronlock.backend.keys import decode, encode, is_number
from cronlock.machine import private_folder, state_dir
from cronlock.records.state_files import read_state_file, seen_file, write_state_file
from cronlock.schedule.settings import Schedule

# It stands for trouble that is no one job's: a file with an error, or the backend. No job has this name.
NO_JOB = ""


class Checks:
    def __init__(self, schedule: Schedule) -> None:
        self.path = os.path.join(state_dir(), "alerts", os.path.basename(seen_file(schedule)))
        self.text = read_state_file(self.path)
        fields = decode(self.text)
        times = fields["times"] if type(fields.get("times")) is dict else {}
        # For each job, the time of its next check. None is never.
        self.times: dict[str, float | None] = {
            name: time if time is None or is_number(time) else 0 for name, time in times.items()
        }
        # The schedule for which those were worked out, and the jobs that it has added and nobody has checked.
        self.digest = fields.get("digest")
        self.added: list[str] = [name for name in times if times[name] == "added"]
        # The forced runs that this server has checked, as `read_forced_runs` gives them.
        self.forced: dict[str, float] = fields["forced"] if type(fields.get("forced")) is dict else {}
        # Whether `backend_error` is open or unsent, and the real time at which the backend came back.
        self.backend_trouble = fields.get("backend_trouble") is True
        self.back_at: float = fields["back_at"] if is_number(fields.get("back_at")) else 0

    def follow(self, schedule: Schedule) -> None:
        if self.digest != schedule.digest:
            names = [*(job.name for job in schedule.jobs), *schedule.broken_names]
            self.added = [name for name in names if self.digest and name not in self.times]
            self.times = dict.fromkeys([*names, *self.times.keys() & {NO_JOB}], 0)
            self.digest = schedule.digest

    def due(self, now: float, only: Collection[str] | None) -> list[str]:
        return [name for name, time in self._times_of(only) if time <= now]

    def next_time(self, schedule: Schedule, only: Collection[str] | None) -> float:
        if self.digest != schedule.digest or self.backend_trouble or schedule.problems:
            return 0
        return min((time for _, time in self._times_of(only)), default=math.inf)

    def _times_of(self, only: Collection[str] | None) -> Iterator[tuple[str, float]]:
        for name, time in self.times.items():
            if time is not None and (only is None or name in only or name == NO_JOB):
                yield name, time


@contextmanager
def changing_checks(schedule: Schedule) -> Iterator[Checks]:
    with ExitStack() as stack:
        # Other runners on this server write the file too.
        with suppress(OSError):
            stack.callback(os.close, folder := os.open(private_folder("alerts"), os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield (checks := Checks(schedule))
        fields = {"digest": checks.digest, "times": checks.times | dict.fromkeys(checks.added, "added")}
        fields |= {"forced": checks.forced}
        text = encode(fields | {"backend_trouble": checks.backend_trouble, "back_at": checks.back_at})
        if text != checks.text:
            with suppress(OSError):
                write_state_file(checks.path, text)
