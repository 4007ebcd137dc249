"""From the keys `cron`, `every`, `at`, `days`, `once` and `skip_dates` to a job's timing."""

from cronlock.calendar.cron import Cron
from cronlock.calendar.cron_list import CronList
from cronlock.calendar.dates import skipping
from cronlock.calendar.every import parse_every
from cronlock.calendar.once import Once
from cronlock.calendar.timing import Timing
from cronlock.calendar.zones import Zone
from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.job import Job
from cronlock.text import duration, quoted

_MOST_OWED_SLOTS = 100_000


def parse_timing(job: Job, zone: Zone, node: Node) -> Timing:
    """With the slots on its `skip_dates`, which `fit_timing` takes away."""
    if job.once and (job.cron or job.every or job.at or job.days):
        problem = "'once' does not go with 'cron', 'every', 'at' or 'days'"
        raise Misplaced(node.line_of("once"), f"{problem}. Write it alone, like once: 2027-01-15 03:00")
    if job.once:
        return Once(job.once, zone)
    if job.cron and (job.every or job.at or job.days):
        raise Misplaced(node.line_of("cron"), "'cron' does not go with 'every', 'at' or 'days'. Keep one way")
    if not job.cron and not job.every:
        raise Misplaced(node.line, "it does not say when to run. Add 'every: day', or cron: \"0 3 * * *\"")
    if job.cron:
        parts = [_parse_cron(text, zone, node) for text in job.cron]
        return CronList(parts) if parts[1:] else parts[0]
    text = ", ".join(job.every or ())
    try:
        return parse_every(text, job.at, job.days, zone, job.skip_dates)
    except Invalid as error:
        for other in ("at", "days"):
            if any(quoted(value) in str(error) for value in getattr(job, other)):
                raise Misplaced(node.line_of(other), f"{other}: {error}") from None
        raise Misplaced(node.line_of("every"), f"every {quoted(text)}: {error}") from None


def _parse_cron(text: str, zone: Zone, node: Node) -> Cron:
    try:
        return Cron(text, zone)
    except Invalid as error:
        raise Misplaced(node.line_of("cron"), f"cron {quoted(text)}: {error}") from None


def fit_timing(job: Job, timing: Timing, node: Node) -> Timing:
    """The job's final timing, made from its own or from that of the job that it needs."""
    if job.skip_dates:
        try:
            timing = skipping(timing, job.skip_dates)
        except Invalid as error:
            raise Misplaced(node.line_of("skip_dates"), f"skip_dates: {error}") from None
    if job.catch_up_all and timing.has_more_slots(_MOST_OWED_SLOTS, job.catch_up):
        problem = f"{duration(job.catch_up)} holds more than {_MOST_OWED_SLOTS:,} of this job's slots"
        raise Misplaced(
            node.line_of("catch_up"), f"catch_up: {problem}. Shorten 'within', or use 'slots: latest'"
        )
    return timing
