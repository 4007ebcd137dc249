"""What is stored goes by a job's id, and what is shown by its present name."""

from collections.abc import Collection, Iterator, Sequence

from cronlock.backend.client import Backend
from cronlock.records.history import OWED, RUNS, SKIPS, read_runs
from cronlock.records.pauses import Pause
from cronlock.records.run import Run
from cronlock.schedule.settings import Schedule


def named_pause(schedule: Schedule, pause: Pause) -> Pause:
    """Returns the pause with its job's present name in place of the id."""
    if not pause.job:
        return pause
    return pause._replace(job=schedule.name_of(pause.job))


def read_named_runs(
    backend: Backend,
    schedule: Schedule,
    names: Collection[str],
    kinds: Sequence[str] = (RUNS, SKIPS, OWED),
    newest: int | None = None,
    slot: int | None = None,
    since: float | None = None,
) -> Iterator[Run]:
    """Yields these jobs' history, as `read_runs` does. A run from before a rename gets the present name."""
    name_by_id = {schedule.id_of(name): name for name in names}
    for run in read_runs(backend, list(name_by_id), kinds, newest, slot, since):
        run.job = name_by_id[run.job_id or run.job]
        yield run
