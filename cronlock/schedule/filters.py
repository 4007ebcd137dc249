"""The filters that need neither the backend nor a command."""

from cronlock.machine import environment_name, server_name
from cronlock.schedule.job import Job
from cronlock.text import listed


def filtered_here(job: Job) -> tuple[str, str] | None:
    """The key that rules this server out, and why."""
    if not job.is_for_host(server_name()):
        return "hosts", f"it is for {listed(job.hosts, 'or')}, and this is {server_name()}"
    if job.environments and environment_name().lower() not in map(str.lower, job.environments):
        return "environments", f"it is for {listed(job.environments, 'or')}, and this is {environment_name()}"
    return None


def filtered_at(job: Job, instant: int) -> tuple[str, str] | None:
    """The key that rules this time out, and why."""
    if job.between or job.unless_between:
        local = job.timing.zone.local(instant)
        if job.between and not job.between.holds(local.hour, local.minute):
            return "between", f"{local:%H:%M} is outside {job.between}"
        if job.unless_between and job.unless_between.holds(local.hour, local.minute):
            return "unless_between", f"{local:%H:%M} is within {job.unless_between}"
    return None
