"""Says why a run's log is not at hand, and where its output is instead."""

import time

from cronlock.machine import server_name, state_dir
from cronlock.records.run import Outcome, Run
from cronlock.schedule.for_run import job_for_run
from cronlock.schedule.settings import Schedule
from cronlock.text import command_line, duration


def may_have_log(schedule: Schedule, run: Run) -> bool:
    """A run that has not told of its end may have printed something since its start."""
    if run.outcome != Outcome.RUNNING and not run.has_only_gone_silent:
        return bool(run.has_log)
    job = schedule.find(run.job)
    return job is not None and bool(job.store_output) and not job.output


def why_no_log(schedule: Schedule, run: Run, failure: str | None) -> str:
    """`failure` is why `logs.to` could not be read."""
    if may_have_log(schedule, run):
        return _where_log_is(schedule, run, failure)
    if run.has_log is False and run.pid:
        return "it printed nothing"
    if not run.pid and run.outcome != Outcome.RUNNING:
        return "its command did not start"
    job = schedule.find(run.job)
    if job and (output := job_for_run(job, run.slot, run.run_id).output):
        return f"it has no log, because its output goes to {output.path} on {run.server}"
    if job and not job.store_output:
        return "it has no log, because the job has `store_output: false`"
    return "no log was kept of this run"


def _where_log_is(schedule: Schedule, run: Run, failure: str | None) -> str:
    logs = schedule.logs
    command = command_line("logs", run.job, "--run", run.run_id)
    is_here = run.server == server_name()
    if run.outcome == Outcome.RUNNING:
        if is_here:
            return "it has no log so far"
        return f"while it runs, its log is on {run.server}. Run `{command}` there"
    if failure:
        return f"its log is out of reach, because {failure}"
    if run.started_at + (run.seconds or 0) < time.time() - logs.keep:
        return f"its log is gone, because logs are kept for {duration(logs.keep)}"
    if is_here:
        return f"its log is not in {state_dir()}. It was removed or never written, or another user has it"
    if logs.to:
        return f"its log has not reached {logs.to}. On {run.server}, run `{command}`"
    return f"its log is on {run.server}. Run `{command}` there, or set 'logs.to' for the runs to come"
