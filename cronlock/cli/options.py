"""The options that several commands take."""

import functools
import os
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import click

from cronlock.calendar.dates import has_year, parse_date_and_time, split_date
from cronlock.calendar.words import parse_duration
from cronlock.calendar.zones import Zone, find_zone
from cronlock.cli.terminal import complain
from cronlock.errors import CronlockError, Invalid
from cronlock.records.last_good_schedule import last_good_schedule
from cronlock.schedule.kinds import parse_name
from cronlock.schedule.load import load, without_file
from cronlock.schedule.locate import NoSchedule, locate
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted

Handler = Callable[..., int | None]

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


class WholeDay(datetime):
    """A date that was given without a time of day. As a time, it is that day's midnight."""


def parse_moment(text: str) -> datetime:
    """Reads a time, in ISO 8601 or as people write it. It has no zone unless the text gives one."""
    text = text.strip().upper()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse_informal_moment(text)
    if not 1971 <= moment.year <= 9000:
        raise Invalid("the year must be from 1971 to 9000")
    return moment if _has_time_of_day(text) else WholeDay.combine(moment.date(), moment.timetz())


def _parse_informal_moment(text: str) -> datetime:
    """Reads a time as people write it, such as 29 MAR 2026 5PM, with or without an offset from UTC."""
    if not has_year(text):
        raise Invalid("not a date and time. Write it like 29 Mar 2026 5pm, or in ISO 8601: 2026-03-29T17:00")
    offset = re.search(r" ?(Z|UTC|[+-][0-9]{2}:[0-9]{2})$", text)
    if not offset:
        return parse_date_and_time(text)
    moment = parse_date_and_time(text[: offset.start()])
    try:
        return datetime.fromisoformat(moment.isoformat() + offset[1].replace("UTC", "Z"))
    except ValueError:
        raise Invalid("there is no such offset from UTC") from None


def parse_last_moment(text: str) -> datetime:
    """Reads the time of `--to` or `--until`, where a date without a time includes that whole day."""
    moment = parse_moment(text)
    if isinstance(moment, WholeDay):
        return datetime.combine(moment.date(), moment.timetz()) + timedelta(days=1, seconds=-1)
    return moment


def _has_time_of_day(text: str) -> bool:
    day, time = split_date(text)
    if time not in ("", "z", "utc"):
        return True
    # `split_date` does not know ISO's other forms of a date, 20270115 and 2027-W02-5.
    return re.match(r"[0-9w-]{7,}[t ][0-9]", day) is not None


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


def _only_one_path(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> str | None:
    if len(set(paths)) > 1:
        raise click.UsageError("-c can be given only once. To join several files, list them under 'include'")
    return paths[0] if paths else None


MOMENT = Parsed("time", parse_moment)
LAST_MOMENT = Parsed("time", parse_last_moment)
DURATION = Parsed("duration", _positive_duration)
DURATION_OR_ZERO = Parsed("duration", _duration_or_zero)
NAME = Parsed("name", parse_name)


def _parse_params(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    params: dict[str, str] = {}
    for pair in pairs:
        name, equals_sign, value = pair.partition("=")
        has_another_value = name in params and params[name] != value
        if not equals_sign or has_another_value:
            raise click.UsageError(f"-p {quoted(name)}: give each parameter once, as KEY=VALUE")
        params[name] = value
    return params


params_option = click.option(
    "-p",
    "--param",
    "params",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_params,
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


def with_schedule(*, required: bool = True, or_last_good: bool = False) -> Callable[[Handler], Handler]:
    """Adds -c, --backend and --namespace, and hands the command the `schedule` that they lead to.

    If the command has the option --file-only, that is used up here too. With `or_last_good`, a file that
    cannot be read is reported, and the command gets a stand-in whose `unreadable` is set.
    """

    def decorate(handler: Handler) -> Handler:
        @click.option(
            "-c",
            "--config",
            type=click.Path(readable=False),
            multiple=True,
            callback=_only_one_path,
            help="The schedule file.",
        )
        @click.option("--backend", metavar="URL", help=_BACKEND_HELP)
        @click.option("--namespace", type=NAME, help="Use this namespace instead of the schedule's.")
        @functools.wraps(handler)
        def load_and_handle(
            config: str | None,
            backend: str | None,
            namespace: str | None,
            file_only: bool = False,
            **rest: Any,
        ) -> int | None:
            try:
                schedule = _find_schedule(config, backend, namespace, required=required, file_only=file_only)
            except Invalid as error:
                if not or_last_good or isinstance(error, NoSchedule):
                    raise
                schedule = _stand_in_for(error, config, backend, namespace)
            return handler(schedule, **rest)

        return load_and_handle

    return decorate


def schedule_loader(path: str | None) -> Callable[[], Schedule]:
    """Returns a function that loads that file, under the present command's options."""
    given = click.get_current_context().params
    file_only = given.get("file_only", False)
    return functools.partial(
        _find_schedule, path, given["backend"], given["namespace"], required=True, file_only=file_only
    )


def refuse_empty_values(config: str | None, backend: str | None) -> None:
    """An empty -c or --backend is most likely an unset variable. A default would lock in the wrong place."""
    for option, value in [("-c", config), ("--backend", backend)]:
        if value == "":
            raise Invalid(f"{option} is empty. Give it a value, or leave it out")


def _find_schedule(
    config: str | None, backend: str | None, namespace: str | None, *, required: bool, file_only: bool = False
) -> Schedule:
    refuse_empty_values(config, backend)
    backend = backend or os.environ.get("CRONLOCK_BACKEND")
    try:
        schedule = load(locate(config), backend, file_only=file_only)
    except NoSchedule:
        if required:
            raise
        schedule = without_file(backend)
    schedule.namespace = namespace or schedule.namespace
    return schedule


def _stand_in_for(error: Invalid, config: str | None, backend: str | None, namespace: str | None) -> Schedule:
    """The last good schedule, or else what can be read of this one. Raises that error if there is neither."""
    from cronlock.schedule.salvage import salvage

    refuse_empty_values(config, backend)
    path = locate(config)
    backend = backend or os.environ.get("CRONLOCK_BACKEND")
    schedule = last_good_schedule(path, backend) or salvage(path, backend)
    if schedule is None:
        raise error
    complain(str(error))
    schedule.namespace = namespace or schedule.namespace
    return schedule.in_place_of_unreadable(str(error))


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
