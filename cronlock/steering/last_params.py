"""The parameters with which a slot is run again."""

from collections.abc import Mapping, Sequence

from cronlock.backend.client import Backend
from cronlock.records.history import RUNS, read_runs
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params, declared_by


def params_by_slot(
    backend: Backend, job: Job, slots: Sequence[int], given: Mapping[str, str]
) -> dict[int, dict[str, str]]:
    """Those of each slot's last run, changed by those that are `given`. Slots without any are left out.

    Only those that the job declares count. Raises `Invalid` for a value that it does not take.
    """
    if not job.params or not slots:
        return {}
    runs = filter(_was_for_its_slot, read_runs(backend, [job.id], [RUNS], slot=min(slots)))
    last_run_of = {run.slot: run for run in sorted(runs, key=lambda run: run.started_at)}
    by_slot = {}
    for slot in slots:
        run = last_run_of.get(slot)
        last = run.params if run and run.params else {}
        if params := declared_by(job, {**last, **given}):
            checked_params(job, params)
            by_slot[slot] = params
    return by_slot


def _was_for_its_slot(run: Run) -> bool:
    return run.trigger != "start" and not run.is_beside_slot and run.outcome != Outcome.MARKED_DONE
