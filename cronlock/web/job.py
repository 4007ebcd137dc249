"""What the page of one job shows."""

import re
import time
from functools import partial
from itertools import islice
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.outputs import StoredOutput, read_outputs
from cronlock.records.run import Outcome, Run
from cronlock.reports.explain import Explainer, Explanation
from cronlock.reports.status import JobState, Status, read_status
from cronlock.schedule.describe import keys_in_words
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.timeline.marks import Mark, mark_of
from cronlock.web.fleet import known_jobs
from cronlock.web.words import moment

_NEXT_SLOTS = 5
_SLOTS_WITH_RUNS = 100
_SLOTS_WITHOUT = 25
_RUNS_PLOTTED = 60
# A hook often calls a URL that is a password: the path of a webhook, or all of an Apprise URL.
_URL_SECRET = re.compile(r"""(https?://[^\s/?"']+[/?]|(?<!http)(?<!https)://)[^\s"']+""", re.IGNORECASE)
# For the verdicts of `why` that are no outcomes.
_VERDICT_AS_OUTCOME = {"not_taken": Outcome.MISSED, "ran": Outcome.SUCCEEDED}
_HEADLINES = {"not_taken": "no server took it", "taken": "taken, with no result on record"}
_HEADLINES |= {"not_due": "not due", "not_yet": "still to come", "unknown": "not on record"}


class Slot(NamedTuple):
    time: int
    why: Explanation

    @property
    def runs(self) -> list[Run]:
        return [run for run in self.why.evidence if not run.is_skip]

    @property
    def mark(self) -> Mark:
        outcome = _VERDICT_AS_OUTCOME.get(self.why.verdict, self.why.verdict)
        return mark_of(self.runs[-1] if self.runs else Run("", self.time, outcome))

    @property
    def headline(self) -> str:
        """For a slot without a run."""
        return _HEADLINES.get(self.why.verdict, self.mark.words)


class JobView(NamedTuple):
    now: float
    state: JobState
    status: Status
    upcoming: list[int]
    settings: dict[str, str]
    # The newest first.
    slots: list[Slot]
    # The latest runs that have ended, the oldest first.
    timed_runs: list[Run]
    # By run id.
    outputs: dict[str, StoredOutput]


def read_job(backend: Backend, schedule: Schedule, name: str) -> JobView | None:
    now, known = time.time(), known_jobs(backend, schedule)
    job = known.get(name)
    explainer = Explainer(
        backend, schedule, partial(moment, zone=job.timing.zone if job else schedule.timezone)
    )
    history = explainer.history(name, job)
    if name not in known and not history:
        return None
    status = read_status(backend, schedule, {name: job})
    state = status.jobs[name]

    ran = sorted({run.slot for run in history if not run.is_skip})
    others = {run.slot for run in history} | {each.slot for each in state.owed}
    others |= {state.missed} if state.missed else set()
    times = sorted(
        [*ran[-_SLOTS_WITH_RUNS:], *sorted(others.difference(ran))[-_SLOTS_WITHOUT:]], reverse=True
    )
    slots = list(map(Slot, times, explainer.explain(name, job, times)))

    timed = sorted((run for run in history if run.seconds is not None), key=lambda run: run.started_at)
    upcoming = list(islice(job.timing.after(now), _NEXT_SLOTS)) if job and job.enabled else []
    settings, outputs = _settings(job) if job else {}, read_outputs(backend, name)
    return JobView(now, state, status, upcoming, settings, slots, timed[-_RUNS_PLOTTED:], outputs)


def _settings(job: Job) -> dict[str, str]:
    words = keys_in_words(job)
    return {key: _URL_SECRET.sub(r"\1***", text) for key, text in words.items() if key != "description"}
