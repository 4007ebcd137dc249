"""What the page of one job shows."""

import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.records.outputs import KEPT_RUNS, StoredOutput, read_outputs
from cronlock.records.requests import Request
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.reports.activity import Jobs
from cronlock.reports.explain import Explainer, Explanation
from cronlock.reports.groups import Group
from cronlock.reports.names import id_of
from cronlock.reports.repairs import Repair
from cronlock.reports.status import STATES, JobState, Status, read_status
from cronlock.schedule.declared_params import PARAMS
from cronlock.schedule.describe import keys_in_words
from cronlock.schedule.filters import coming_slots
from cronlock.schedule.job import Job
from cronlock.schedule.kinds import COMMAND
from cronlock.schedule.settings import Schedule
from cronlock.steering.request_queue import read_open_requests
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
_HEADLINES = {"not_taken": "no server took it", "taken": "taken, with no result on record"}
_HEADLINES |= {"not_due": "not due", "not_yet": "still to come", "unknown": "not on record"}


class Slot(NamedTuple):
    time: int
    why: Explanation
    is_on_every_server: bool

    @property
    def run(self) -> Run | None:
        """The one for its row. Neither another server's success nor an extra run hides a failure."""
        every = [run for run in self.why.evidence if not run.is_skip]
        own = [run for run in every if run.trigger != "start"]
        if self.why.verdict == Outcome.MARKED_DONE:
            return own[-1] if own else None
        if not own:
            counted = every if self.why.verdict in ("ran", "not_started") else []
        elif self.why.can_be_repaired:
            counted = own
        else:
            counted = list({run.server: run for run in own}.values()) if self.is_on_every_server else own[-1:]
        failed = [run for run in counted if run.outcome in FAILURES]
        return max(failed or counted, key=lambda run: run.started_at, default=None)

    @property
    def mark(self) -> Mark:
        # For the verdicts of `why` that are no outcomes.
        outcomes = {"not_taken": Outcome.MISSED, "ran": self.why.fate}
        outcome = outcomes.get(self.why.verdict, self.why.verdict)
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
    job: Job | None
    state: JobState | Group
    status: Status
    requests: list[Request]
    upcoming: list[int]
    settings: dict[str, str]
    # Those that are running, and then the one that ended last.
    slots: Sequence[Slot] = ()
    has_older_slots: bool = False
    # The latest runs that have ended, the oldest first.
    timed_runs: Sequence[Run] = ()
    # By run id.
    outputs: Mapping[str, StoredOutput] = {}

    @property
    def items(self) -> list[JobState]:
        """The most urgent first."""
        items = self.state.items if isinstance(self.state, Group) else []
        return sorted(items, key=lambda each: STATES.index(each.state))

    @property
    def repairs(self) -> list[Repair]:
        """For the slots that keep it in trouble, or else for the last that went wrong."""
        urgent = [repair for each in self.status.jobs.values() for repair in each.repairs]
        if isinstance(self.state, Group):
            latest = max((each.slot for each in urgent), default=None)
            return [each for each in urgent if each.slot == latest]
        times = {each.slot for each in urgent}
        slots = [slot for slot in self.slots if slot.time in times] or self.slots
        return list(next((slot.why.repairs for slot in slots if slot.why.repairs), ()))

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
        job = self.job
        has_not_run = run.is_skip or run.outcome == Outcome.MARKED_DONE
        if has_not_run or not (job and job.name == run.job and job.store_output == "always"):
            return Output(None, [])
        if is_running:
            return Output(None, ["None of its output is stored yet."])
        return Output(None, [f"No output of this run is stored. It is kept for the latest {KEPT_RUNS} runs."])


def read_job(backend: Backend, schedule: Schedule, name: str, hide_commands: bool) -> JobView | None:
    now, known = time.time(), known_jobs(backend, schedule)
    job = known.get(name) or schedule.find_group(name)
    zone = job.timing.zone if job else schedule.timezone
    jobs: Jobs = {each.name: each for each in job.runs_as} if job else {name: None}
    status = read_status(backend, schedule, jobs)
    names = {name, job and job.group, *jobs}
    view = JobView(
        now,
        zone,
        job,
        status.jobs.get(name) or Group(name, list(status.jobs.values())),
        status,
        [each for each in read_open_requests(backend, schedule) if schedule.name_of(each.job) in names],
        list(islice(coming_slots(job, now), _NEXT_SLOTS)) if job else [],
        _settings(job, hide_commands) if job else {},
    )
    if isinstance(state := view.state, Group):
        return view

    explainer = Explainer(backend, schedule, partial(moment, zone=zone))
    history = explainer.history(name, job)
    if name not in known and not history:
        return None
    urgent = {each.slot for each in state.repairs}
    recorded = {run.slot for run in history} | {each.slot for each in state.owed}
    recorded |= {state.missed} if state.missed else set()
    times = _slots_to_list(history, recorded)
    times += sorted(urgent.difference(times), reverse=True)
    found, is_on_every_server = explainer.explain(name, job, times), not (job and job.on_one_server)
    timed = [run for run in history if run.seconds is not None and not run.is_skip]
    return view._replace(
        slots=[Slot(*each, is_on_every_server) for each in zip(times, found, strict=True)],
        has_older_slots=not recorded.issubset(times),
        timed_runs=sorted(timed, key=lambda run: run.started_at)[-_RUNS_PLOTTED:],
        outputs=read_outputs(backend, id_of(schedule, name)),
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
