"""`run --force --with-dependants`: some jobs, and then all that need them."""

import time
from collections.abc import Mapping, Sequence

from cronlock.calendar.timing import MINUTE
from cronlock.processes.shutdown import Shutdown
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.params import checked_params, declared_by
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate, ForcedDependant, ForcedSlot
from cronlock.slots.needs import slots_that_need, with_dependants
from cronlock.slots.timetable import latest_slot
from cronlock.tick.listener import Listener, Process
from cronlock.tick.plan import Clock, Plan
from cronlock.tick.runner import Runner


def add_dependants(
    schedule: Schedule, forced: Sequence[Candidate], params: Mapping[str, str], listener: Listener
) -> list[Candidate]:
    """Each after its needs. The forced jobs get their latest slots, so that a success repairs them.

    A dependant gets those of the `params` that it declares.
    """
    named = {candidate.job.name: candidate for candidate in forced}
    now = max(forced[0].slot, time.time())
    chain: dict[str, Candidate] = {}
    for job in with_dependants([candidate.job for candidate in forced], schedule):
        if own := named.get(job.name):
            slot = latest_slot(job.timing, own.slot + MINUTE - 1) or own.slot
            chain[job.name] = ForcedSlot(job, slot, own.by, own.params)
            continue
        needed = [chain[name] for name in job.needs if name in chain]
        slots = [slot for each in needed for slot in slots_that_need(job, each.job, each.slot, now)]
        if slots:
            own_params = checked_params(job, declared_by(job, params))
            chain[job.name] = ForcedDependant(job, max(slots), forced[0].by, own_params or None)
        else:
            listener.warn(job.name, "not run: it has had no slot since those of the jobs that it needs")
    return list(chain.values())


def force_in_order(schedule: Schedule, plan: Plan, clock: Clock, listener: Listener, stdout: int) -> None:
    runner = Runner(schedule, Process(clock, listener, Shutdown(), stdout))
    runner.connections.begin_tick(plan)
    runner.agenda.start(lambda _: _force_each(runner, plan.candidates, listener))
    runner.finish()


def _force_each(runner: Runner, candidates: list[Candidate], listener: Listener) -> None:
    failed: set[str] = set()
    for candidate in candidates:
        job = candidate.job
        # Its slot record cannot tell: the needed slot may have an earlier success, which was to be replaced.
        if cause := _failed_need(job, failed):
            reason = f"it needs {cause}, which did not succeed"
            run = Run(job.name, candidate.slot, Outcome.SKIPPED_NEEDS, candidate.trigger, reason=reason)
            listener.finished(run)
        else:
            run = runner.run_when_free(candidate, 0)
        if run.outcome != Outcome.SUCCEEDED:
            failed.add(job.name)


def _failed_need(job: Job, failed: set[str]) -> str | None:
    return next((name for name in job.needs if name in failed and job.need_of(name).outcome != "any"), None)
