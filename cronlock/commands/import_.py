"""`cronlock import`: a crontab becomes a schedule."""

import os
import re
import sys

import click

from cronlock.cli.options import NAME, refuse_empty_values
from cronlock.cli.terminal import complain
from cronlock.crontab.convert import MAX_BYTES, Conversion, convert
from cronlock.crontab.passwords import may_hold_password
from cronlock.crontab.program import owner
from cronlock.crontab.render import render
from cronlock.errors import BAD_INPUT, Invalid
from cronlock.schedule.kinds import LONGEST_NAME
from cronlock.schedule.settings import NAME_A_BACKEND, check_backend


@click.command("import")
@click.argument("file", required=False, type=click.Path(readable=False, allow_dash=True))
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
    help="Write this backend into the schedule. A URL with a login is left out. A password that you type "
    "here shows in `ps`.",
)
@click.option(
    "--namespace",
    type=NAME,
    help="Write this namespace into the schedule. Without it, that is the name of a file in cron.d, "
    "or else of the present folder.",
)
@click.option(
    "-c", "--config", type=click.Path(readable=False), help="Has no effect here: the schedule goes to stdout."
)
def command(
    file: str | None,
    system: bool | None,
    backend: str | None,
    namespace: str | None,
    config: str | None,
    on_one_server: bool,
    without_overlapping: bool,
) -> int:
    """Turn a crontab into a schedule, and print it.

    It reads FILE, or else stdin. If a line cannot be carried over exactly, a note on stderr says so. An
    invalid line is left out: you still get the other jobs, but the exit status is 2.

    The schedule has all of the crontab's commands and variables, so look for passwords before you share it.

    \b
    Examples:
      crontab -l | cronlock import > schedule.yaml
      cronlock import /etc/cron.d/shop --on-one-server --backend redis://cache
    """
    if file is None and sys.stdin.isatty():
        raise Invalid("name a crontab file, or pipe one in: crontab -l | cronlock import > schedule.yaml")
    path = None if file == "-" else file
    settings = _settings(backend, namespace or _default_namespace(path))
    if system is None:
        system = path is not None and _is_system_crontab(path)

    conversion = convert(_read(path), system=system, owner=_owner_name())

    locks = {"on_one_server": on_one_server, "without_overlapping": without_overlapping}
    click.echo(render(conversion.jobs, settings, locks).encode(), nl=False)
    _show_notes(conversion, path or "stdin")
    if on_one_server and not backend:
        complain(f"no job runs until the schedule names a backend. {NAME_A_BACKEND}")
    if config:
        complain("-c was neither read nor written. To save the schedule, redirect stdout")
    return BAD_INPUT if any(note.is_error for note in conversion.notes) else 0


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
    if backend and may_hold_password(backend):
        complain(
            "--backend has a login, so it is left out. Add it to the schedule with the password in a "
            "'secrets_file', as the comment at the top shows"
        )
    elif backend:
        settings["backend"] = backend
    settings["namespace"] = namespace
    for name, value in settings.items():
        if "${" in value or not value.isprintable():
            raise Invalid(f"--{name} must be plain text. To use a ${{VAR}}, write it into the schedule")
    return settings


def _default_namespace(path: str | None) -> str:
    """The project's name, as far as it can be guessed. Two projects in one namespace would share locks."""
    is_named_after_project = path and os.path.dirname(os.path.abspath(path)).endswith("/cron.d")
    name = os.path.basename(path if path and is_named_after_project else os.getcwd())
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
    try:
        with click.open_file("-" if path is None else path, "rb") as file:
            data: bytes = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Invalid(f"cannot read {path or 'stdin'}: {error.strerror}") from None
    return data
