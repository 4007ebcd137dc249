"""Which jobs may have become free to start, so that they need not wait for the next tick."""

import math
import time
from contextlib import suppress

from cronlock.backend.client import Backend
from cronlock.errors import CronlockError
from cronlock.machine import server_name
from cronlock.records.holder import Holder
from cronlock.records.leases import lease_key_here
from cronlock.records.orders import order_stop
from cronlock.records.pools import read_pool
from cronlock.records.run import Outcome, Run
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.text import iso
from cronlock.tick.decision import Decision, Situation
from cronlock.tick.plan import Due

_POLL_EVERY = 0.5


def after_slot(
    due: Due, run: Run, situation: Situation, passed: dict[str, float]
) -> tuple[list[str], list[str]]:
    """The jobs and the pools to look at. A slot that this server could not start is noted in `passed`."""
    job = due.job
    if not due.is_kept:
        return [], []
    if run.outcome == Outcome.SKIPPED_FILTER:
        # Slots that were refused before are not all asked about again in each tick.
        passed[job.name] = situation.facts.records[job.name].refused.end_of(due.slot) or due.slot
    elif run.outcome == Outcome.FAILED and run.pid is None and not run.attempts:
        passed[job.name] = math.inf
    elif run.is_skip and run.outcome != Outcome.SKIPPED_RUNNING:
        return [], []
    more_may_wait = job.catch_up_all or job.on_overlap != "skip" or job.rerun_if_died or job.needs
    itself = [job.name] if more_may_wait and due.trigger != "backfill" else []
    return [*itself, *job.needed_by], [job.pool] if job.pool else []


def first_in_queue(backend: Backend, schedule: Schedule, pool: str) -> list[str]:
    if pool not in schedule.pools:  # The file has changed meanwhile.
        return []
    state = read_pool(backend, pool, schedule.pools[pool])
    return [waiter.job for waiter in state.queue[: len(state.free)]]


def replace_copy(backend: Backend, schedule: Schedule, decision: Decision, shutdown: Shutdown) -> bool:
    """Ends the running copy, as `stop` does. False if it did not end in time; the slot then stays owed."""
    job, slot, *_ = decision.due
    # A dead runner's copy seems to run for a whole lease.
    deadline = time.monotonic() + 1.5 * schedule.lease + job.kill_after
    with suppress(CronlockError):
        order_stop(
            backend, decision.stops or "", f"the slot of {iso(slot)} on {server_name()}, which replaces it"
        )
        while time.monotonic() < deadline and not shutdown.wait(_POLL_EVERY):
            if Holder.decoded(backend.read(lease_key_here(backend, job))[0] or "").run_id != decision.stops:
                return True
    return False
