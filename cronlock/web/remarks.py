"""What a job's line in a list says besides its state: why it fails, and what it is doing or waiting for."""

from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, read_runs
from cronlock.records.run import Run
from cronlock.reports.groups import Group
from cronlock.reports.status import JobState, Status
from cronlock.reports.words import some_of
from cronlock.schedule.settings import Schedule
from cronlock.text import count
from cronlock.timeline.page import readable

_LONGEST_LAST_LINE = 300
MOST_CAUSES = 3


class Cause(NamedTuple):
    """One failure that keeps a job failing."""

    words: str
    server: str | None
    slot: int
    last_line: str


class Remarks:
    """The remarks on all jobs of one `Status`."""

    def __init__(self, status: Status, outputs: dict[str, str | None]) -> None:
        """`outputs` has what the runs that failed printed, by run id."""
        self._outputs = outputs
        self._running_on: dict[str, list[str]] = {}
        for run in status.running:
            self._running_on.setdefault(run.job, []).append(run.server)

    def causes(self, each: JobState) -> list[Cause]:
        causes = []
        for failure in each.failures:
            words = f"{failure.what}: {failure.reason}" if failure.reason else failure.what
            output = failure.output or self._outputs.get(failure.run_id)
            causes.append(Cause(words, failure.server, failure.slot, last_line(output)))
        return causes

    def running_on(self, each: JobState) -> list[str]:
        return self._running_on.get(each.name, [])

    def at_present(self, line: JobState | Group) -> list[str]:
        """Where it runs, and what holds it back. For a job with items, the first that any has of each."""
        jobs = line.items if isinstance(line, Group) else [line]
        servers = dict.fromkeys(server for each in jobs for server in self.running_on(each))
        remarks = [f"Running now on {some_of(servers, most=3)}"] if servers else []
        held = [each for each in jobs if _hold_on(each)]
        hold = _hold_on(held[0]) if held else None
        if hold:
            remarks.append(f"Now {hold}" if len(held) == len(jobs) else f"{held[0].name}: {hold}")
        if owed_count := sum(each.owed_count for each in jobs):
            reason = next(each.owed[0].reason for each in jobs if each.owed)
            because = "" if reason == hold else f": {reason}"
            remarks.append(f"{count(owed_count, 'slot')} owed{because}")
        return remarks


def _hold_on(each: JobState) -> str | None:
    return each.pause.in_words() if each.pause else each.servers_paused


def last_line(output: str | None) -> str:
    line = readable(output or "").rpartition("\n")[2]
    return f"{line[:_LONGEST_LAST_LINE]}…" if len(line) > _LONGEST_LAST_LINE else line


def read_remarks(backend: Backend, schedule: Schedule, status: Status) -> Remarks:
    """A slot record drops a failure's output, and the latest run may be another server's. History has it."""
    outputs = {each.last.run_id: each.last.output for each in status.jobs.values() if each.last}
    job_ids_by_slot: dict[int, set[str]] = {}
    for each in status.jobs.values():
        for failure in each.failures[:MOST_CAUSES]:
            if not failure.output and failure.run_id not in outputs:
                job_ids_by_slot.setdefault(failure.slot, set()).add(schedule.id_of(each.name))
    runs: list[Run] = []
    for slot, job_ids in job_ids_by_slot.items():
        runs += read_runs(backend, sorted(job_ids), [RUNS], slot=slot)
    return Remarks(status, outputs | {run.run_id: run.output for run in runs})
