"""`run --force --with-dependants`: some jobs, and then all that need them."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from cronlock.records.run import Outcome, Run
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.rules import Due, due_for
from cronlock.slots.timetable import tick_of
from cronlock.tick.listener import Listener, Process
from cronlock.tick.plan import Clock
from cronlock.tick.runner import Runner


def with_dependants(schedule: Schedule, jobs: Sequence[Job], now: float) -> list[Due]:
    """Each after its needs. The slots are the latest ones, so that a success repairs them."""
    chain, unvisited = {job.name: job for job in jobs}, list(jobs)
    while unvisited:
        found = (schedule.find(name) for name in unvisited.pop().needed_by if name not in chain)
        for job in filter(None, found):
            chain[job.name] = job
            unvisited.append(job)
    needs = {name: [need for need in job.needs if need in chain] for name, job in chain.items()}
    dues: dict[str, Due] = {}
    for name in TopologicalSorter(needs).static_order():
        latest = next(iter(chain[name].timing.latest(now)), tick_of(now))
        # A job whose own time has not come since then is run too, and is still due at that time.
        slot = max([latest, *(dues[need].slot for need in needs[name])])
        dues[name] = due_for(chain[name], slot, "force_slot")
    return list(dues.values())


def force_in_order(
    schedule: Schedule, dues: list[Due], clock: Clock, listener: Listener, stdout: int
) -> None:
    def force_each(_: object) -> None:
        failed: set[str] = set()
        for due in dues:
            if cause := next((name for name in due.job.needs if name in failed), None):
                reason = f"it needs {cause}, which did not succeed"
                run = Run(due.job.name, due.slot, Outcome.SKIPPED_NEEDS, due.rules.trigger, reason=reason)
                listener.finished(run)
            else:
                run = runner.run_when_free(due, 0)
            if run.outcome != Outcome.SUCCEEDED:
                failed.add(due.job.name)

    runner = Runner(schedule, Process(clock, listener, Shutdown(), stdout))
    runner.agenda.start(force_each)
    runner.finish()
