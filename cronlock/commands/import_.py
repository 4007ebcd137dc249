"""`cronlock import`: a crontab, or the events of a Laravel application, become a schedule."""

import math
import os
import re
import sys
from datetime import datetime

import click

from cronlock.calendar.zones import find_zone
from cronlock.cli.options import LAST_MOMENT, MOMENT, NAME, instant_of, refuse_empty_values
from cronlock.cli.terminal import complain
from cronlock.crontab.convert import MAX_BYTES, Conversion, convert
from cronlock.crontab.jobs import Keys
from cronlock.crontab.passwords import may_hold_password
from cronlock.crontab.program import owner
from cronlock.crontab.render import render
from cronlock.errors import BAD_INPUT, Invalid
from cronlock.laravel import convert as laravel
from cronlock.laravel.due import due_times
from cronlock.laravel.render import render as render_application
from cronlock.schedule.kinds import LONGEST_NAME
from cronlock.schedule.settings import NAME_A_BACKEND, check_backend
from cronlock.text import iso


@click.command("import")
@click.argument("file", required=False, type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--laravel",
    "application",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Boot the Laravel application in this folder, and import its scheduled events. None is run.",
)
@click.option(
    "--from",
    "start",
    type=MOMENT,
    help="With --laravel and --to, print no schedule, but the times at which Laravel finds its events due. "
    "Compare them with those of `list`.",
)
@click.option("--to", "end", type=LAST_MOMENT, help="The end of that range. A date includes its whole day.")
@click.option(
    "--system/--user",
    default=None,
    help="With --system, a user's name stands before each command. That is the default for /etc/crontab and "
    "for files in cron.d.",
)
@click.option("--on-one-server", is_flag=True, help="Run each job on only one of the servers.")
@click.option("--without-overlapping", is_flag=True, help="Skip a job while its last run is still going.")
@click.option(
    "--backend",
    metavar="URL",
    help="Write this backend into the schedule. A URL with a password is left out, so write a ${VAR} for it, "
    "in single quotes. A password that you type here shows in `ps`.",
)
@click.option(
    "--namespace",
    type=NAME,
    help="Write this namespace into the schedule. Without it, that is the name of a file in cron.d, "
    "of the application's folder, or else of the present folder.",
)
@click.option(
    "-c", "--config", type=click.Path(readable=False), help="Has no effect here: the schedule goes to stdout."
)
def command(
    file: str | None,
    application: str | None,
    start: datetime | None,
    end: datetime | None,
    system: bool | None,
    backend: str | None,
    namespace: str | None,
    config: str | None,
    on_one_server: bool,
    without_overlapping: bool,
) -> int:
    """Turn a crontab or a Laravel application into a schedule, and print it.

    It reads FILE, or else stdin. If a line cannot be carried over exactly, a note on stderr says so. An
    invalid line is left out: you still get the other jobs, but the exit status is 2.

    The schedule has all of the crontab's commands and variables, so look for passwords before you share it.

    \b
    Examples:
      crontab -l | cronlock import > schedule.yaml
      cronlock import /etc/cron.d/shop --on-one-server --backend redis://cache
      cronlock import --laravel . > schedule.yaml
    """
    if application and (file or system is not None):
        raise click.UsageError("--laravel does not go with a crontab, --system or --user")
    if start or end:
        if not (application and start and end):
            raise click.UsageError("--from and --to go together, and only with --laravel")
        _show_due_times(application, start, end)
        return 0

    locks = {"on_one_server": on_one_server, "without_overlapping": without_overlapping}
    if application:
        settings = _settings(backend, namespace or _namespace_from(os.path.abspath(application)))
        return _import_application(application, settings, locks, config)
    if file is None and sys.stdin.isatty():
        raise Invalid("name a crontab file, or pipe one in: crontab -l | cronlock import > schedule.yaml")
    path = None if file == "-" else file
    settings = _settings(backend, namespace or _default_namespace(path))
    return _import_crontab(path, system, settings, locks, config)


def _import_crontab(
    path: str | None,
    system: bool | None,
    settings: dict[str, str],
    locks: dict[str, bool],
    config: str | None,
) -> int:
    if system is None:
        system = path is not None and _is_system_crontab(path)
    conversion = convert(_read(path), system=system, owner=_owner_name())
    click.echo(render(conversion.jobs, settings, locks).encode(), nl=False)
    _show_notes(conversion, path or "stdin")
    _show_next_steps(settings, locks["on_one_server"], config)
    return BAD_INPUT if any(note.is_error for note in conversion.notes) else 0


def _import_application(
    folder: str, settings: dict[str, str], locks: dict[str, bool], config: str | None
) -> int:
    conversion = laravel.convert(folder, locks)
    click.echo(render_application(conversion, settings, locks).encode(), nl=False)
    for note in conversion.notes:
        complain(note)
    on_one_server = locks["on_one_server"] or any("on_one_server" in job for job in conversion.jobs)
    _show_next_steps(settings, on_one_server, config)
    if "backend" not in settings and any(_excludes_other_servers(job) for job in conversion.jobs):
        complain("until the schedule names a backend, without_overlapping holds only within each server")
    return 0 if conversion.is_complete else BAD_INPUT


def _excludes_other_servers(job: Keys) -> bool:
    return "without_overlapping" in job and "overlap_scope" not in job


def _show_due_times(folder: str, start: datetime, end: datetime) -> None:
    reading = laravel.read(folder)
    zone = find_zone(reading.application.zone)
    first = math.ceil(instant_of(start, zone))
    last = math.floor(instant_of(end, zone))
    if first > last:
        raise Invalid("--from is later than --to")
    for instant, name in due_times(reading, first, last):
        click.echo(f"{iso(instant)} {name}")


def _show_next_steps(settings: dict[str, str], on_one_server: bool, config: str | None) -> None:
    if on_one_server and "backend" not in settings:
        complain(f"no job with on_one_server runs until the schedule names a backend. {NAME_A_BACKEND}")
    if config:
        complain("-c was neither read nor written. To save the schedule, redirect stdout")


def _show_notes(conversion: Conversion, source: str) -> None:
    for note in conversion.notes:
        complain(f"{source}:{note.line}: {note.text}")
    if not conversion.jobs:
        complain("the crontab has no job to import")


def _settings(backend: str | None, namespace: str) -> dict[str, str]:
    """The keys for the top of the schedule."""
    refuse_empty_values(None, backend)
    check_backend(backend)
    settings = {}
    if backend and may_hold_password(_without_variable_login(backend)):
        complain(
            "--backend has a login, so it is left out. Add it to the schedule with the password in a "
            "'secrets_file', as the comment at the top shows"
        )
    elif backend:
        settings["backend"] = backend
    settings["namespace"] = namespace
    for name, value in settings.items():
        if "${" in _without_variable_login(value) or not value.isprintable():
            raise Invalid(f"--{name} must be plain text. To use a ${{VAR}}, write it into the schedule")
    return settings


def _without_variable_login(url: str) -> str:
    """A login whose password is a ${VAR} gives nothing away."""
    return re.sub(r"://[\w.-]*:\$\{\w+\}@", "://", url)


def _default_namespace(path: str | None) -> str:
    """The project's name, as far as it can be guessed. Two projects in one namespace would share locks."""
    is_named_after_project = path and os.path.dirname(os.path.abspath(path)).endswith("/cron.d")
    return _namespace_from(path if path and is_named_after_project else os.getcwd())


def _namespace_from(path: str) -> str:
    name = os.path.basename(path)
    return "-".join(re.findall(r"\w+", name))[:LONGEST_NAME] or "crontab"


def _is_system_crontab(path: str) -> bool:
    path = os.path.abspath(path)
    return path.endswith("/etc/crontab") or os.path.dirname(path).endswith("/cron.d")


def _owner_name() -> str:
    try:
        return owner().pw_name
    except Invalid:  # A container's user may have no account, and can still convert a file.
        return "root"


def _read(path: str | None) -> bytes:
    if path and os.path.isfile(os.path.join(path, "artisan")):
        raise Invalid(f"{path} is not a crontab, but a Laravel application. Put --laravel before it")
    try:
        with click.open_file("-" if path is None else path, "rb") as file:
            data: bytes = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Invalid(f"cannot read {path or 'stdin'}: {error.strerror}") from None
    return data
