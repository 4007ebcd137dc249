"""What one run of a job is told about itself, in its variables, its `output` and its `ping`."""

from copy import copy

from cronlock.schedule.job import Job
from cronlock.text import iso


def run_variables(job: Job, slot: int, run_id: str) -> dict[str, str]:
    variables = {
        "CRONLOCK_JOB": job.name,
        "CRONLOCK_SLOT": iso(slot),
        "CRONLOCK_DATE": job.timing.zone.local(slot).date().isoformat(),
        "CRONLOCK_RUN_ID": run_id,
    }
    if job.item is not None:
        variables["CRONLOCK_ITEM"] = job.item
    return variables


def job_for_run(job: Job, slot: int, run_id: str) -> Job:
    """The job with those variables filled into its `output` and its `ping`."""
    if not job.output and not job.ping:
        return job
    values = run_variables(job, slot, run_id)
    filled = copy(job)
    if job.output:
        filled.output = job.output.filled(values)
    if job.ping:
        filled.ping = job.ping.filled(values)
    return filled
