"""From the keys `cron`, `every`, `at` and `days` to a job's timing."""

from cronlock.calendar.cron import Cron
from cronlock.calendar.every import parse_every
from cronlock.calendar.timing import Timing
from cronlock.calendar.zones import Zone
from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.job import Job
from cronlock.text import quoted


def parse_timing(job: Job, zone: Zone, node: Node) -> Timing:
    if job.cron and (job.every or job.at or job.days):
        raise Misplaced(node.line_of("cron"), "'cron' does not go with 'every', 'at' or 'days'. Keep one way")
    if not job.cron and not job.every:
        raise Misplaced(node.line, "it does not say when to run. Add 'every: day', or cron: \"0 3 * * *\"")
    name, text = ("cron", job.cron) if job.cron else ("every", ", ".join(job.every or ()))
    try:
        return Cron(text, zone) if job.cron else parse_every(text, job.at, job.days, zone)
    except Invalid as error:
        for other in ("at", "days"):
            if any(quoted(value) in str(error) for value in getattr(job, other)):
                raise Misplaced(node.line_of(other), f"{other}: {error}") from None
        raise Misplaced(node.line_of(name), f"{name} {quoted(text)}: {error}") from None
