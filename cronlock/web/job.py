"""What the page of one job shows."""

import math
import re
import time
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.records.outputs import KEPT_RUNS, StoredOutput, read_outputs
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.reports.explain import Explainer, Explanation
from cronlock.reports.names import id_of
from cronlock.reports.status import JobState, Status, read_status
from cronlock.schedule.declared_params import PARAMS
from cronlock.schedule.describe import keys_in_words
from cronlock.schedule.filters import coming_slots
from cronlock.schedule.job import Job
from cronlock.schedule.kinds import COMMAND
from cronlock.schedule.settings import Schedule
from cronlock.text import count
from cronlock.timeline.layout import end_of
from cronlock.timeline.marks import Mark, mark_of
from cronlock.timeline.page import note_on_cut
from cronlock.web.fleet import known_jobs
from cronlock.web.words import moment

_NEXT_SLOTS = 5
_SLOTS_WITH_RUNS = 100
_SLOTS_WITHOUT = 25
_RUNS_PLOTTED = 100
# A hook often calls a URL that is a password: the path of a webhook, or all of an Apprise URL.
_URL_SECRET = re.compile(r"""(https?://[^\s/?"']+[/?]|(?<!http)(?<!https)://)[^\s"']+""", re.IGNORECASE)
# For the verdicts of `why` that are no outcomes.
_VERDICT_AS_OUTCOME = {"not_taken": Outcome.MISSED, "ran": Outcome.SUCCEEDED}
_HEADLINES = {"not_taken": "no server took it", "taken": "taken, with no result on record"}
_HEADLINES |= {"not_due": "not due", "not_yet": "still to come", "unknown": "not on record"}


class Slot(NamedTuple):
    time: int
    why: Explanation
    is_on_every_server: bool

    @property
    def runs(self) -> list[Run]:
        return [run for run in self.why.evidence if not run.is_skip]

    @property
    def run(self) -> Run | None:
        """The one for its row. Neither another server's success nor an extra run hides a failure."""
        runs = self.runs
        if not runs or runs[-1].outcome == Outcome.MARKED_DONE:
            return runs[-1] if runs else None
        latest = {run.server: run for run in runs}.values() if self.is_on_every_server else runs[-1:]
        failed = [run for run in (runs if self.why.can_be_repaired else latest) if run.outcome in FAILURES]
        return (failed or runs)[-1]

    @property
    def mark(self) -> Mark:
        outcome = _VERDICT_AS_OUTCOME.get(self.why.verdict, self.why.verdict)
        return mark_of(self.run or Run("", self.time, outcome))

    @property
    def headline(self) -> str:
        """For a slot without a run."""
        return _HEADLINES.get(self.why.verdict, self.mark.words)


class Output(NamedTuple):
    text: str | None
    # What the reader must know about the text: which part is missing, or why there is none.
    notes: list[str]


class JobView(NamedTuple):
    now: float
    zone: Zone
    state: JobState
    status: Status
    upcoming: list[int]
    settings: dict[str, str]
    # Those that are running, and then the one that ended last.
    slots: list[Slot]
    slots_left_out: int
    # The latest runs that have ended, the oldest first.
    timed_runs: list[Run]
    # By run id.
    outputs: dict[str, StoredOutput]

    def output_of(self, run: Run) -> Output:
        stored, is_running = self.outputs.get(run.run_id), run.outcome == Outcome.RUNNING
        if run.output and not (stored and stored.ended):
            return Output(run.output, list(filter(None, [note_on_cut(run.output)])))
        if stored:
            notes = []
            if stored.left_out:
                notes.append(f"The first {count(stored.left_out, 'byte')} of its output are not kept.")
            if not (stored.ended or is_running):
                notes.append(f"What it printed after {moment(stored.written_at, self.zone)} is not stored.")
            elif not stored.size:
                notes.append(f"It printed nothing{' so far' if is_running else ''}.")
            return Output(f"{'…' if stored.left_out else ''}{stored.text}", notes)
        job = self.state.job
        has_not_run = run.is_skip or run.outcome == Outcome.MARKED_DONE
        if has_not_run or not (job and job.name == run.job and job.store_output == "always"):
            return Output(None, [])
        if is_running:
            return Output(None, ["None of its output is stored yet."])
        return Output(None, [f"No output of this run is stored. It is kept for the latest {KEPT_RUNS} runs."])


def read_job(backend: Backend, schedule: Schedule, name: str, hide_commands: bool) -> JobView | None:
    now, known = time.time(), known_jobs(backend, schedule)
    job = known.get(name)
    zone = job.timing.zone if job else schedule.timezone
    explainer = Explainer(backend, schedule, partial(moment, zone=zone))
    history = explainer.history(name, job)
    if name not in known and not history:
        return None
    status = read_status(backend, schedule, {name: job})
    state = status.jobs[name]

    recorded = {run.slot for run in history} | {each.slot for each in state.owed}
    recorded |= {state.missed} if state.missed else set()
    times = _slots_to_list(history, recorded)
    found, is_on_every_server = explainer.explain(name, job, times), not (job and job.on_one_server)
    slots = [Slot(*each, is_on_every_server) for each in zip(times, found, strict=True)]

    timed = [run for run in history if run.seconds is not None and not run.is_skip]
    timed.sort(key=lambda run: run.started_at)
    upcoming = list(islice(coming_slots(job, now), _NEXT_SLOTS)) if job else []
    settings, outputs = (
        _settings(job, hide_commands) if job else {},
        read_outputs(backend, id_of(schedule, name)),
    )
    left_out = len(recorded) - len(slots)
    return JobView(
        now, zone, state, status, upcoming, settings, slots, left_out, timed[-_RUNS_PLOTTED:], outputs
    )


def _slots_to_list(history: list[Run], known: set[int]) -> list[int]:
    """By when they ended, so that a long run stands above the slots that were skipped meanwhile."""
    ends = dict(sorted((run.slot, end_of(run, math.inf)) for run in history if not run.is_skip))

    def latest_first(slots: Iterable[int]) -> list[int]:
        return sorted(slots, key=lambda slot: (ends.get(slot, slot), slot), reverse=True)

    return latest_first(
        latest_first(ends)[:_SLOTS_WITH_RUNS] + latest_first(known.difference(ends))[:_SLOTS_WITHOUT]
    )


def _settings(job: Job, hide_commands: bool) -> dict[str, str]:
    hidden = [name for name, key in Job.keys().items() if hide_commands and key.kind in (COMMAND, PARAMS)]
    return {
        name: "(hidden)" if name in hidden else _URL_SECRET.sub(r"\1***", text)
        for name, text in keys_in_words(job).items()
        if name != "description"
    }
