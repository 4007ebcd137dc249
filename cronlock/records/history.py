"""Reading what the fleet has run."""

from collections.abc import Iterator, Sequence

from cronlock.backend.client import Backend
from cronlock.records.journal import Journal
from cronlock.records.run import Outcome, Run

# Two journals for each job, so that its skips cannot push its runs out.
RUNS, SKIPS = "runs", "skips"


def heartbeat_key(backend: Backend, run_id: str) -> str:
    return backend.key("alive", run_id)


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


def read_runs(backend: Backend, names: Sequence[str], kinds: Sequence[str] = (RUNS, SKIPS)) -> Iterator[Run]:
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
