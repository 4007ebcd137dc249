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
from cronlock.logs.missing import may_have_log, why_no_log
from cronlock.logs.packed import ENDS_EARLY
from cronlock.machine import server_name
from cronlock.processes.excerpt import buried_stderr
from cronlock.records.actions import Action, read_actions
from cronlock.records.outputs import StoredOutput, read_outputs
from cronlock.records.requests import Request
from cronlock.records.run import FAILURES, Outcome, Run
from cronlock.reports.activity import Jobs
from cronlock.reports.explain import Explainer, Explanation
from cronlock.reports.groups import Group
from cronlock.reports.repairs import Repair
from cronlock.reports.status import STATES, JobState, Status, read_status
from cronlock.schedule.describe import keys_in_words
from cronlock.schedule.job import Job
from cronlock.schedule.kinds import COMMAND, SHELL_WORDS
from cronlock.schedule.params_key import PARAMS
from cronlock.schedule.settings import Schedule
from cronlock.steering.request_queue import read_open_requests
from cronlock.text import count
from cronlock.timeline.layout import end_of
from cronlock.timeline.marks import Mark, mark_of
from cronlock.timeline.page import note_on_cut
from cronlock.troubles.listed import ListedTrouble
from cronlock.web.fleet import known_jobs
from cronlock.web.logs import LogEnd, LogEnds, read_log_ends
from cronlock.web.remarks import Remarks, read_remarks
from cronlock.web.upcoming import upcoming_slots
from cronlock.web.words import moment, sentence, zone_of

_NEXT_SLOTS = 5
_SLOTS_WITH_RUNS = 100
_SLOTS_WITHOUT_RUNS = 25
_RUNS_PLOTTED = 100
_LOGS_SHOWN = 10
# A hook often calls a URL that is a password: the path of a webhook, or all of an Apprise URL.
_URL_SECRET = re.compile(r"""(https?://[^\s/?"']+[/?]|(?<!http)(?<!https)://)[^\s"']+""", re.IGNORECASE)
# For the verdicts that have no mark with fitting words.
_HEADLINES = {
    "not_taken": "no server took it",
    "taken": "taken, with no result on record",
    "not_due": "not due",
    "not_yet": "still to come",
    "unknown": "not on record",
}


class Slot(NamedTuple):
    """One row of the list of runs."""

    time: int
    why: Explanation
    is_on_every_server: bool

    @property
    def run(self) -> Run | None:
        """The run that its row shows: the latest that counts, but a failure before any other."""
        runs = self._runs_that_count()
        failures = [run for run in runs if run.outcome in FAILURES]
        return max(failures or runs, key=lambda run: run.started_at, default=None)

    @property
    def mark(self) -> Mark:
        return mark_of(self.run or Run("", self.time, self._outcome_without_a_run()))

    @property
    def headline(self) -> str:
        """What its row says if it has no run."""
        return _HEADLINES.get(self.why.verdict, self.mark.words)

    def _runs_that_count(self) -> list[Run]:
        """Neither another server's success nor an extra run may hide a failure."""
        all_runs = [run for run in self.why.evidence if not run.is_skip]
        for_the_slot = [run for run in all_runs if run.trigger != "start"]
        if self.why.verdict == Outcome.MARKED_DONE:
            return for_the_slot[-1:]
        if not for_the_slot:
            return all_runs if self.why.verdict in ("ran", "not_started") else []
        if self.why.can_be_repaired:
            return for_the_slot
        if self.is_on_every_server:
            return _latest_on_each_server(for_the_slot)
        return for_the_slot[-1:]

    def _outcome_without_a_run(self) -> str:
        """Most verdicts are outcomes too."""
        if self.why.verdict == "not_taken":
            return Outcome.MISSED
        if self.why.verdict == "ran":
            return self.why.status
        return self.why.verdict


class Output(NamedTuple):
    text: str | None
    # What the reader must know about the text: which part is missing, or why there is none.
    notes: list[str]
    offers_log: bool = False
    # The last lines of a failed run's stderr, if `text` may not have them.
    stderr: str | None = None


class JobView(NamedTuple):
    """All that the page shows. That of a job with `for_each` lists items, and has no slots."""

    now: float
    schedule: Schedule
    zone: Zone
    job: Job | None
    state: JobState | Group
    status: Status
    remarks: Remarks
    requests: list[Request]
    # What people have done to it, the latest first.
    actions: list[Action]
    upcoming: list[int]
    settings: dict[str, str]
    # Those that are running, and then the others, by when they ended: the latest first.
    slots: Sequence[Slot] = ()
    has_older_slots: bool = False
    # The latest runs that have ended, the oldest first.
    timed_runs: Sequence[Run] = ()
    # By run id.
    outputs: Mapping[str, StoredOutput] = {}
    logs: LogEnds = LogEnds({})

    @property
    def items(self) -> list[JobState]:
        """Its items, the most urgent first."""
        items = self.state.items if isinstance(self.state, Group) else []
        return sorted(items, key=lambda each: STATES.index(each.state))

    @property
    def troubles(self) -> list[ListedTrouble]:
        """Its own and the fleet's, without those that its headline has."""
        return self.status.without_other_jobs().other_troubles

    @property
    def repairs(self) -> list[Repair]:
        """The repairs for the slots that keep it in trouble, or else for the last that went wrong."""
        urgent = [repair for each in self.status.jobs.values() for repair in each.repairs]
        if isinstance(self.state, Group):
            return _of_the_latest_slot(urgent)
        urgent_times = {repair.slot for repair in urgent}
        urgent_slots = [slot for slot in self.slots if slot.time in urgent_times]
        for slot in urgent_slots or self.slots:
            if slot.why.repairs:
                return list(slot.why.repairs)
        return []

    def output_of(self, run: Run) -> Output:
        """The end of a run's log. Without that, what the backend has, and where the log is."""
        if end := self.logs.ends.get(run.run_id):
            return _end_of_log(end, run)._replace(stderr=buried_stderr(run.output or ""))
        output = self._in_backend(run)
        if self._may_reach_log(run):
            return output._replace(offers_log=True)
        stored = self.outputs.get(run.run_id)
        is_all_here = stored is not None and stored.ended and not stored.left_out
        if is_all_here or not run.has_begun or (run.output and not run.has_log):
            return output
        cause = why_no_log(self.schedule, run, self.logs.failure)
        return output._replace(notes=[*output.notes, sentence(cause)])

    def _in_backend(self, run: Run) -> Output:
        """All that was stored to its end, or else the tail in history, or else a part."""
        stored = self.outputs.get(run.run_id)
        if stored and (stored.ended or not run.output):
            return _stored_output(stored, run, self.zone)
        if run.output:
            note = note_on_cut(run.output)
            return Output(run.output, [note] if note else [])
        return Output(None, [])

    def _may_reach_log(self, run: Run) -> bool:
        """For a run whose log the page does not show."""
        if not may_have_log(self.schedule, run) or run.run_id in self.logs.ends:
            return False
        return bool(self.schedule.logs.to) or run.server == server_name()


def _latest_on_each_server(runs: list[Run]) -> list[Run]:
    latest = {run.server: run for run in runs}
    return list(latest.values())


def _of_the_latest_slot(repairs: list[Repair]) -> list[Repair]:
    latest = max((repair.slot for repair in repairs), default=None)
    return [repair for repair in repairs if repair.slot == latest]


def _end_of_log(end: LogEnd, run: Run) -> Output:
    text = end.text
    notes = []
    if end.left_out:
        text = f"…{text}"
        notes.append(f"The first {count(end.left_out, 'byte')} are not shown here.")
    if not end.is_whole and run.outcome != Outcome.RUNNING:
        notes.append(sentence(ENDS_EARLY))
    return Output(text, notes, offers_log=True)


def _stored_output(stored: StoredOutput, run: Run, zone: Zone) -> Output:
    text = stored.text
    notes = []
    if stored.left_out:
        text = f"…{text}"
        notes.append(f"The first {count(stored.left_out, 'byte')} of its output are not shown here.")
    is_running = run.outcome == Outcome.RUNNING
    if not stored.ended and not is_running:
        notes.append(f"What it printed after {moment(stored.written_at, zone)} is not stored.")
    elif not stored.size:
        notes.append("It printed nothing so far." if is_running else "It printed nothing.")
    return Output(text, notes)


def read_job(backend: Backend, schedule: Schedule, name: str, hide_commands: bool) -> JobView | None:
    """Returns None if neither the schedule nor the backend knows that name."""
    known = known_jobs(backend, schedule)
    job = known.get(name) or schedule.find_group(name)
    view = _read_overview(backend, schedule, name, job, hide_commands)
    state = view.state
    if isinstance(state, Group):
        return view

    explainer = Explainer(backend, schedule, partial(moment, zone=view.zone))
    history = explainer.history(name, job)
    if name not in known and not history:
        return None
    recorded = _recorded_slots(history, state)
    times = _slots_to_list(history, recorded, state)
    explanations = explainer.explain(name, times)
    is_on_every_server = job is None or not job.on_one_server
    return view._replace(
        slots=[Slot(at, why, is_on_every_server) for at, why in zip(times, explanations, strict=True)],
        has_older_slots=not recorded.issubset(times),
        timed_runs=_runs_to_plot(history),
        outputs=read_outputs(backend, schedule.id_of(name)),
        logs=read_log_ends(schedule, _latest_with_logs(schedule, history)),
    )


def _read_overview(
    backend: Backend, schedule: Schedule, name: str, job: Job | None, hide_commands: bool
) -> JobView:
    """The page without its slots."""
    now = time.time()
    jobs: Jobs = {each.name: each for each in job.runs_as} if job else {name: None}
    status = read_status(backend, schedule, jobs)
    # A request for a whole group concerns each item, and the other way round.
    names = {name, *jobs}
    if job and job.group:
        names.add(job.group)
    requests = [each for each in read_open_requests(backend, schedule) if schedule.name_of(each.job) in names]
    return JobView(
        now=now,
        schedule=schedule,
        zone=zone_of(schedule, name),
        job=job,
        state=status.jobs.get(name) or Group(name, list(status.jobs.values())),
        status=status,
        remarks=read_remarks(backend, schedule, status),
        requests=requests,
        actions=_read_actions_on(backend, schedule, names),
        upcoming=list(islice(upcoming_slots(job, status, now), _NEXT_SLOTS)) if job else [],
        settings=_settings(job, hide_commands) if job else {},
    )


def _read_actions_on(backend: Backend, schedule: Schedule, names: set[str]) -> list[Action]:
    on_jobs = [each._replace(job=schedule.name_of(each.job)) for each in read_actions(backend) if each.job]
    return [each for each in on_jobs if each.job in names]


def _recorded_slots(history: list[Run], state: JobState) -> set[int]:
    slots = {run.slot for run in history}
    slots.update(owed.slot for owed in state.owed)
    if state.missed:
        slots.add(state.missed)
    return slots


def _slots_to_list(history: list[Run], recorded: set[int], state: JobState) -> list[int]:
    """The latest slots with runs and without, and then any older one that keeps the job in trouble.

    They go by when they ended, so that a long run stands above the slots that were skipped meanwhile.
    """
    ended_at: dict[int, float] = {}
    for run in history:
        if not run.is_skip:
            end = end_of(run, math.inf)
            ended_at[run.slot] = max(end, ended_at.get(run.slot, end))

    def latest_first(slots: Iterable[int]) -> list[int]:
        return sorted(slots, key=lambda slot: (ended_at.get(slot, slot), slot), reverse=True)

    with_runs = latest_first(ended_at)[:_SLOTS_WITH_RUNS]
    without_runs = latest_first(recorded.difference(ended_at))[:_SLOTS_WITHOUT_RUNS]
    latest = latest_first(with_runs + without_runs)
    older_in_trouble = {repair.slot for repair in state.repairs}.difference(latest)
    return latest + sorted(older_in_trouble, reverse=True)


def _latest_with_logs(schedule: Schedule, history: list[Run]) -> list[Run]:
    runs = [run for run in history if may_have_log(schedule, run)]
    return sorted(runs, key=lambda run: run.started_at, reverse=True)[:_LOGS_SHOWN]


def _runs_to_plot(history: list[Run]) -> list[Run]:
    ended = [run for run in history if run.seconds is not None and not run.is_skip]
    return sorted(ended, key=lambda run: run.started_at)[-_RUNS_PLOTTED:]


def _settings(job: Job, hide_commands: bool) -> dict[str, str]:
    """The job's keys in words, without secrets."""
    commands = [name for name, key in Job.keys().items() if key.kind in (COMMAND, SHELL_WORDS, PARAMS)]
    settings = {}
    for name, words in keys_in_words(job).items():
        if name == "description":  # The page has it at the top.
            continue
        if hide_commands and name in commands:
            settings[name] = "(hidden)"
        else:
            settings[name] = _URL_SECRET.sub(r"\1***", words)
    return settings
