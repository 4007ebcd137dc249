"""What a simulated process runs: a tick, a backfill, or a tick of the last release."""

import math
from contextlib import suppress

from cronlock.tick.slot import Surroundings

from cronlock.backend.client import Backend
from cronlock.errors import BackendError
from cronlock.records.claims import claim_is_kept_until, claim_key
from cronlock.records.history import recording
from cronlock.records.leases import Lease, lease_key
from cronlock.records.run import Outcome, Run
from cronlock.tick.backfill import Backfill
from cronlock.tick.plan import Clock, make_plan, tick_of
from cronlock.tick.runner import Runner
from tests.model.simulation import Time


def tick(fleet, process):
    start = tick_of(Time.time())
    runner = _runner(fleet, process)
    runner.start(make_plan(fleet.schedule.jobs, start, start + 60))
    runner.finish()


def backfill(job, first, last, fleet, process):
    def run_each(_):
        with suppress(BackendError):
            backend = runner.connections.backend
            plan = Backfill(backend, job, first, last, again=False, lease=fleet.schedule.lease)
            plan.enlist(runner.connections.seen)
            for slot in plan.slots():
                if runner.run_when_free(plan.due(slot), math.inf).outcome == Outcome.BACKEND_ERROR:
                    return

    runner = _runner(fleet, process)
    runner.tasks.start(run_each)
    runner.finish()


def tick_of_last_release(fleet, process):
    """A long claim, then the lease, then the command. It knows nothing of slot records."""
    schedule, start = fleet.schedule, tick_of(Time.time())
    backend = Backend(schedule.backend, schedule.namespace)
    for job in schedule.jobs:
        [slot] = job.timing.latest(start)
        run = Run(job.name, slot, trigger="schedule" if slot == start else "catch_up")
        holder = run.as_holder().encoded()
        claim = Lease(claim_key(backend, job.name, slot), holder, claim_is_kept_until(job, slot) - start)
        lease = Lease(lease_key(backend, job.name), holder, schedule.lease)
        with suppress(BackendError):
            if slot < start and (slot < fleet.trouble_begins or backend.read(lease.key)[0]):
                continue
            if claim.take(backend) or (job.without_overlapping and lease.take(backend)):
                continue
            fleet.begin(job.name, slot, run.trigger).wait()
            run.outcome, run.pid, run.attempts = Outcome.SUCCEEDED, 1, 1
            backend.write([lease.give_up()])
            backend.update(*recording(backend, [run]))


def _runner(fleet, process):
    return Runner(fleet.schedule, Surroundings(Clock(), fleet, process.shutdown, None))
