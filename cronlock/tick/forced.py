"""`run --force --with-dependants`: some jobs, and then all that need them."""

import time
from collections.abc import Sequence

from cronlock.records.run import Outcome, Run
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.slots.requests import slots_that_need, with_dependants
from cronlock.slots.rules import Due, due_for
from cronlock.slots.timetable import latest_slot
from cronlock.tick.listener import Listener, Process
from cronlock.tick.plan import Clock, Plan
from cronlock.tick.runner import Runner


def add_dependants(schedule: Schedule, forced: Sequence[Due], listener: Listener) -> list[Due]:
    """Each after its needs. The forced jobs get their latest slots, so that a success repairs them."""
    named, dues, now = (
        {due.job.name: due for due in forced},
        dict[str, Due](),
        max(forced[0].slot, time.time()),
    )
    for job in with_dependants([due.job for due in forced], schedule):
        needed = [dues[name] for name in job.needs if name in dues]
        slots = [slot for due in needed for slot in slots_that_need(job, due.job, due.slot, now)]
        if due := named.get(job.name):
            slot = latest_slot(job.timing, due.slot + 59) or due.slot
            dues[job.name] = due_for(job, slot, "force_slot")._replace(by=due.by, params=due.params)
        elif slots:
            dues[job.name] = due_for(job, max(slots), "follow")._replace(by=forced[0].by)
        else:
            listener.warn(job.name, "not run: it has had no slot since those of the jobs that it needs")
    return list(dues.values())


def force_in_order(schedule: Schedule, plan: Plan, clock: Clock, listener: Listener, stdout: int) -> None:
    def force_each(_: object) -> None:
        failed: set[str] = set()
        for due in plan.dues:
            # Its slot may have an earlier success, which this run was to replace.
            cause = next(
                (name for name in due.job.needs if name in failed and due.job.need_of(name).outcome != "any"),
                None,
            )
            if cause:
                reason = f"it needs {cause}, which did not succeed"
                listener.finished(
                    run := Run(due.job.name, due.slot, Outcome.SKIPPED_NEEDS, "force", reason=reason)
                )
            else:
                run = runner.run_when_free(due, 0)
            if run.outcome != Outcome.SUCCEEDED:
                failed.add(due.job.name)

    runner = Runner(schedule, Process(clock, listener, Shutdown(), stdout))
    runner.connections.begin_tick(plan)
    runner.agenda.start(force_each)
    runner.finish()
