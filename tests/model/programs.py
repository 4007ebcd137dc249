"""What a simulated process runs: a real command of cronlock, or a tick that writes no slot record."""

from contextlib import closing, suppress

from cronlock.backend.client import Backend
from cronlock.cli import group
from cronlock.errors import BackendError, CronlockError
from cronlock.idle import nothing_is_due
from cronlock.records.claims import claim_key
from cronlock.records.history import write_history
from cronlock.records.leases import Lease, heartbeat, lease_key
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import Promise, announcing_server
from cronlock.schedule.load import load
from cronlock.steering import request_queue
from tests.model.jobs import HOUR, LEASE, MINUTE, PATH, TICK
from tests.model.simulation import Time


def cronlock(*words):
    """Returns the exit status. A command asks click for its context only before it first waits."""
    try:
        arguments = list(words) if PATH in words else [*words, "-c", PATH]
        return group.cronlock.main(arguments, "cronlock", obj=Time.time(), standalone_mode=False) or 0
    except CronlockError as error:
        return error.status


def tick():
    return 0 if nothing_is_due(TICK, Time.time()) else cronlock(*TICK)


def withdraw(request_id):
    schedule = load(PATH)
    with closing(Backend(schedule.backend, schedule.namespace)) as backend:
        request_queue.withdraw(backend, schedule, request_queue.find_request(backend, request_id), "somebody")


def promise_to_tick():
    """What each tick of a server with a job of its own tells the fleet."""
    schedule, next_tick = load(PATH), round(Time.time()) + MINUTE
    with closing(Backend(schedule.backend, schedule.namespace)) as backend:
        backend.update(
            announcing_server(backend, schedule, None, next_tick, promise=Promise(next_tick, ["backup"]))
        )


def tick_with_claims_only(fleet):
    """A long claim, then the lease, then the command, and never a slot record.

    That is the worst case of a server whose file lacks `catch_up`, which writes the record only afterwards.
    """
    start, backend = int(Time.time() // MINUTE * MINUTE), Backend("redis://127.0.0.1", "default")
    for job in fleet.simulation.process.file.jobs.values():
        slot = job.latest(start)
        run = Run(job.name, slot, trigger="schedule" if slot == start else "catch_up")
        holder = run.as_holder().encoded()
        claim = Lease(claim_key(backend, job.name, slot), holder, slot + job.period * MINUTE + HOUR - start)
        lease = Lease(lease_key(backend, job.name), holder, LEASE)
        with suppress(BackendError):
            if slot < start and (not job.within or slot < fleet.trouble_begins or backend.read(lease.key)[0]):
                continue
            if claim.take(backend):
                continue
            if job.has_lease and lease.take(backend):
                run.outcome = Outcome.SKIPPED_RUNNING
            else:
                command, run.pid, run.attempts = fleet.begin(job.name, slot, run.trigger), 1, 1
                with suppress(BackendError):
                    backend.write([heartbeat(backend, run.run_id, LEASE).taking()])
                    write_history(backend, [run])
                run.outcome = Outcome.FAILED if command.wait() else Outcome.SUCCEEDED
                run.seconds = round(command.ends_at - command.began_at, 3)
                backend.write([lease.give_up()])
            write_history(backend, [run])
    backend.close()
