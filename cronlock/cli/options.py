"""The options that several commands take."""

import functools
import os
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, TypeVar

import click

from cronlock.calendar.dates import parse_date_and_time, split_date
from cronlock.calendar.words import parse_duration
from cronlock.calendar.zones import Zone, find_zone
from cronlock.errors import CronlockError, Invalid
from cronlock.schedule.kinds import parse_name
from cronlock.schedule.load import load, without_file
from cronlock.schedule.locate import NoSchedule, locate
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted

T = TypeVar("T")
Handler = Callable[..., int | None]
_Load = Callable[[str, str | None], Schedule]

_BACKEND_HELP = (
    "Use this backend instead of the schedule's. Every user of this server can see a password given here, "
    "with `ps`; keep it in the schedule's secrets_file instead."
)


class Parsed(click.ParamType[Any]):
    """An option's value, read by the parser that the schedule uses for the same thing."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except Invalid as error:
            self.fail(f"{quoted(value)}: {error}", param, ctx)


def parse_moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = _as_people_write_it(text.strip().upper())
    if not 1971 <= moment.year <= 9000:
        raise Invalid("the year must be from 1971 to 9000")
    return moment


def _as_people_write_it(text: str) -> datetime:
    if not re.search("[0-9]{4}", text):
        raise Invalid("not a date and time. Write it like 29 Mar 2026 5pm, or in ISO 8601: 2026-03-29T17:00")
    zone = re.search(r" ?(Z|UTC|[+-][0-9]{2}:[0-9]{2})$", text)
    moment = parse_date_and_time(text[: zone.start()] if zone else text)
    try:
        return datetime.fromisoformat(moment.isoformat() + zone[1].replace("UTC", "Z")) if zone else moment
    except ValueError:
        raise Invalid("there is no such offset from UTC") from None


def parse_last_moment(text: str) -> datetime:
    """For `--to` and `--until`, where a date without a time includes that whole day."""
    moment = parse_moment(text)
    day, time = split_date(text)
    # `split_date` does not know ISO's other forms of a date, 20270115 and 2027-W02-5.
    has_time = time not in ("", "z", "utc") or re.match(r"[0-9w-]{7,}[t ][0-9]", day)
    return moment if has_time else moment + timedelta(days=1, seconds=-1)


def instant_of(moment: datetime | None, zone: Zone) -> float:
    """The instant that `--at` names, or without it the one at which this process started."""
    if moment is None:
        started_at: float = click.get_current_context().obj
        return started_at
    return moment.replace(tzinfo=moment.tzinfo or zone.rules).timestamp()


def check_past_range(start: float, end: float, now: float) -> None:
    """Raises `Invalid` unless --from is in the past, and no later than --to."""
    if start > now:
        raise Invalid("--from is in the future")
    if start > end:
        raise Invalid("--from is later than --to")


def check_reason(reason: str | None, longest: int) -> None:
    if reason and len(reason) > longest:
        raise click.UsageError(f"--reason takes at most {longest} characters")


def _positive_duration(text: str) -> float:
    if (seconds := parse_duration(text)) < 1:
        raise Invalid("too short. Give at least 1s")
    return seconds


def _duration_or_zero(text: str) -> float:
    return 0 if text.strip() == "0" else parse_duration(text)


def _only_one(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> str | None:
    if len(set(paths)) > 1:
        raise click.UsageError("-c can be given only once. To join several files, list them under 'include'")
    return paths[0] if paths else None


MOMENT = Parsed("time", parse_moment)
LAST_MOMENT = Parsed("time", parse_last_moment)
DURATION = Parsed("duration", _positive_duration)
DURATION_OR_ZERO = Parsed("duration", _duration_or_zero)
NAME = Parsed("name", parse_name)


def _params(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    params: dict[str, str] = {}
    for name, sign, value in (pair.partition("=") for pair in pairs):
        if not sign or params.setdefault(name, value) != value:
            raise click.UsageError(f"-p {quoted(name)}: give each parameter once, as KEY=VALUE")
    return params


params_option = click.option(
    "-p",
    "--param",
    "params",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_params,
    help="One of the job's `params`.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
at_option = click.option(
    "--at",
    type=MOMENT,
    help="Act as if it were this time, for example 2026-03-27T17:00. Add Z for UTC; without it, "
    "the time is in the schedule's zone.",
)
timezone_option = click.option(
    "--timezone", "zone", type=Parsed("zone", find_zone), help="Show times in this zone."
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Print a line for each due job, as on a terminal."
)


def with_schedule(*, required: bool = True) -> Callable[[Handler], Handler]:
    """Add -c, --backend and --namespace, and hand the command the `schedule` that they lead to."""

    def decorate(handler: Handler) -> Handler:
        @click.option(
            "-c",
            "--config",
            type=click.Path(readable=False),
            multiple=True,
            callback=_only_one,
            help="The schedule file.",
        )
        @click.option("--backend", metavar="URL", help=_BACKEND_HELP)
        @click.option("--namespace", type=NAME, help="Use this namespace instead of the schedule's.")
        @functools.wraps(handler)
        def loaded(config: str | None, backend: str | None, namespace: str | None, **rest: Any) -> int | None:
            read: _Load = functools.partial(load, file_only=rest.pop("file_only", False))
            return handler(_find_schedule(config, backend, namespace, required, read), **rest)

        return loaded

    return decorate


def schedule_loader(path: str | None) -> Callable[[], Schedule]:
    """Loads that file again, under the present command's options."""
    given = click.get_current_context().params
    return functools.partial(_find_schedule, path, given["backend"], given["namespace"], True)


def _find_schedule(
    config: str | None, backend: str | None, namespace: str | None, required: bool, read: _Load = load
) -> Schedule:
    if "" in (config, backend):
        # Most likely an unset shell variable. Falling back would lock in the wrong place.
        raise Invalid(f"{'-c' if config == '' else '--backend'} is empty. Give it a value, or leave it out")
    backend = backend or os.environ.get("CRONLOCK_BACKEND")
    try:
        schedule = read(locate(config), backend)
    except NoSchedule:
        if required:
            raise
        schedule = without_file(backend)
    schedule.namespace = namespace or schedule.namespace
    return schedule


def complete_job_names(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    try:
        # The backend is overridden so that its ${VAR}s need not be set in this shell.
        schedule = load(locate(ctx.params.get("config")), "file:///")
    except CronlockError:
        return []
    return [job.name for job in schedule.jobs if job.name.startswith(start)]


name_argument = click.argument("name", shell_complete=complete_job_names)
names_argument = click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=complete_job_names)
tag_option = click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="Pick the jobs with this tag. It can be repeated."
)
