"""One tick, as `run` does it."""

from cronlock.records.run import Outcome, Run
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Clock, Plan, filtered
from cronlock.tick.runner import Runner
from cronlock.tick.services import Services
from cronlock.tick.supervisor import Supervisor


def run_tick(
    schedule: Schedule, plan: Plan, clock: Clock, listener: Listener, stdout: int, wait: bool
) -> None:
    supervisor = None
    if not wait and not (background := plan.only(background=True)).is_empty:
        supervisor = Supervisor(schedule, background, clock, listener)
        plan = plan.only(background=False)
    shutdown = Shutdown()
    if not plan.is_empty:
        services = Services(schedule, clock, listener, shutdown, stdout)
        if supervisor:
            services.reach_backend()  # So that both processes wait for a dead backend at the same time.
            supervisor.wait_until_started(shutdown)
        runner = Runner(services)
        runner.start(plan)
        runner.finish()
    if supervisor:
        supervisor.wait_for_reports(shutdown)


def rehearse_tick(plan: Plan, listener: Listener) -> None:
    """Only the filters that need neither the backend nor a command."""
    for due in plan.dues:
        run = Run(due.job.name, due.slot, Outcome.DUE, due.trigger)
        if excluded := filtered(due):
            run.outcome, (run.filter, run.reason) = Outcome.SKIPPED_FILTER, excluded
        listener.finished(run)
