"""From the keys `cron`, `every`, `at`, `days`, `once`, `dates` and `skip_dates` to a job's timing."""

from cronlock.calendar.cron import Cron
from cronlock.calendar.cron_list import CronList
from cronlock.calendar.dates import limited, skipping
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
    """The timing that the job's keys give. For `dates` and `skip_dates`, see `fit_timing`."""
    _refuse_mixed_ways(job, node)
    if job.once:
        return Once(job.once, zone)
    if job.cron:
        parts = [_parse_cron(text, zone, node) for text in job.cron]
        return parts[0] if len(parts) == 1 else CronList(parts)
    if job.every:
        return _parse_every(", ".join(job.every), job, zone, node)
    raise Misplaced(node.line, "it does not say when to run. Add 'every: day', or cron: \"0 3 * * *\"")


def _refuse_mixed_ways(job: Job, node: Node) -> None:
    has_keys_of_every = job.every or job.at or job.days
    if job.once and (job.cron or has_keys_of_every):
        problem = "'once' does not go with 'cron', 'every', 'at' or 'days'"
        raise Misplaced(node.line_of("once"), f"{problem}. Write it alone, like once: 2027-01-15 03:00")
    if job.cron and has_keys_of_every:
        raise Misplaced(node.line_of("cron"), "'cron' does not go with 'every', 'at' or 'days'. Keep one way")


def _parse_every(period: str, job: Job, zone: Zone, node: Node) -> Timing:
    try:
        return parse_every(period, job.at, job.days, zone, job.skip_dates)
    except Invalid as error:
        # The key at fault is the one whose value the message quotes.
        for key, values in [("at", job.at), ("days", job.days)]:
            if any(quoted(value) in str(error) for value in values):
                raise Misplaced(node.line_of(key), f"{key}: {error}") from None
        raise Misplaced(node.line_of("every"), f"every {quoted(period)}: {error}") from None


def _parse_cron(text: str, zone: Zone, node: Node) -> Cron:
    try:
        return Cron(text, zone)
    except Invalid as error:
        raise Misplaced(node.line_of("cron"), f"cron {quoted(text)}: {error}") from None


def fit_timing(job: Job, timing: Timing, node: Node) -> Timing:
    """The job's final timing: its own or that of the job that it needs, on the days that its keys leave."""
    if job.dates:
        try:
            timing = limited(timing, job.dates)
        except Invalid as error:
            raise Misplaced(node.line_of("dates"), f"dates: {error}") from None
    if job.skip_dates:
        try:
            timing = skipping(timing, job.skip_dates)
        except Invalid as error:
            raise Misplaced(node.line_of("skip_dates"), f"skip_dates: {error}") from None
    if job.catch_up_all and timing.has_more_slots(_MOST_OWED_SLOTS, job.catch_up):
        problem = f"{duration(job.catch_up)} holds more than {_MOST_OWED_SLOTS:,} of this job's slots"
        cure = "Shorten 'within', or use 'slots: latest'"
        raise Misplaced(node.line_of("catch_up"), f"catch_up: {problem}. {cure}")
    return timing
