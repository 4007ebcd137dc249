"""What the fleet has run."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from cronlock.backend.client import Backend, Update
from cronlock.records.journal import LONGEST_AGE, Journal
from cronlock.records.leases import heartbeat_key
from cronlock.records.run import Outcome, Run

# Each job has several journals, so that its skips cannot push its runs out. Slots that wait or were missed
# have their own, because the first release would take them for runs.
RUNS, SKIPS, OWED = "runs", "skips", "owed"


def recording(backend: Backend, runs: Iterable[Run]) -> list[Update]:
    by_key: dict[str, list[Run]] = {}
    for run in runs:
        kind = OWED if run.outcome in (Outcome.WAITING, Outcome.MISSED) else SKIPS if run.is_skip else RUNS
        by_key.setdefault(backend.key(kind, run.job_id or run.job), []).append(run)
    return [Update(key, partial(_with_runs, own), LONGEST_AGE) for key, own in by_key.items()]


def _with_runs(runs: list[Run], old: str | None) -> str:
    return Journal(old).with_runs(runs)


def journals(backend: Backend, kind: str, names: Sequence[str]) -> Iterator[Journal]:
    return map(Journal, backend.read_each([backend.key(kind, name) for name in names]))


def first_slot(runs: Journal, skips: Journal) -> int | None:
    """Where a job's record begins. Of earlier slots nothing is known."""
    return min(filter(None, [runs.first_slot, skips.first_slot]), default=None)


def mark_the_dead(backend: Backend, runs: Sequence[Run]) -> None:
    """A run that has not ended, and whose heartbeat has, never will."""
    unfinished = [run for run in runs if run.outcome == Outcome.RUNNING]
    heartbeats = backend.read_each([heartbeat_key(backend, run.run_id) for run in unfinished])
    for run, heartbeat in zip(unfinished, heartbeats, strict=True):
        if heartbeat is None:
            run.outcome = Outcome.DIED
            run.reason = "its runner was killed, or can no longer reach the backend"


def read_runs(
    backend: Backend, names: Sequence[str], kinds: Sequence[str] = (RUNS, SKIPS, OWED)
) -> Iterator[Run]:
    unfinished = []
    for kind in kinds:
        for journal in journals(backend, kind, names):
            for run in journal.entries():
                if run.outcome == Outcome.RUNNING:
                    unfinished.append(run)
                else:
                    yield run
    mark_the_dead(backend, unfinished)
    yield from unfinished
