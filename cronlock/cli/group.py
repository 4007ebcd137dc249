"""The `cronlock` command. It imports only the subcommand that is asked for."""

import importlib
import os
import signal
import sys
from contextlib import suppress

import click

from cronlock import __version__
from cronlock.cli.terminal import complain, prepare_streams
from cronlock.errors import FAILED, CronlockError
from cronlock.text import quoted, suggestion

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "commands")
_NOT_THE_SCRIPT = """\
This cronlock runs a YAML schedule on several servers. It is not the older shell script of the same name,
which is used as `cronlock COMMAND...`. To put locks around one command, write

  cronlock exec --name NAME --on-one-server --without-overlapping -- COMMAND...

To start on a schedule, see `cronlock --help`."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if module := _modules().get(cmd_name):
            found: click.Command = importlib.import_module(f"cronlock.commands.{module}").command
            return found
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name in _modules() or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        if name.startswith("-"):
            option = quoted(name.partition("=")[0])
            raise click.UsageError(
                f"{option} is not known here. Options go after the command: run -c FILE", ctx
            )
        shown = quoted(name.partition("://")[0])
        hint = suggestion(name, _modules())
        raise click.UsageError(f"there is no command {shown}.{hint}\n\n{_NOT_THE_SCRIPT}", ctx)


def _modules() -> dict[str, str]:
    # A trailing underscore lets a command have the name of a Python keyword or builtin.
    names = (file[:-3] for file in os.listdir(_FOLDER) if file.endswith(".py"))
    return {name.rstrip("_").replace("_", "-"): name for name in names if not name.startswith("_")}


@click.group(cls=_Commands, context_settings={"ignore_unknown_options": True})
@click.version_option(__version__, prog_name="cronlock", message="%(prog)s %(version)s")
def cronlock() -> None:
    """Run one schedule on many servers: each job once, and never on top of itself.

    \b
    Write schedule.yaml (or make one with `import`), then on each server:
      cronlock check        is the file right?
      cronlock test-lock    does the backend work, and is it shared?
      cronlock install      add `* * * * * cronlock run` to the crontab

    `cronlock COMMAND --help` shows examples. Exit statuses: 0 fine, skips included; 1 a job or a test
    failed; 2 usage or schedule; 3 the backend.
    """


def run_command(started_at: float) -> int:
    """Commands return their exit status, and find the time at which the process started in `ctx.obj`."""
    prepare_streams()
    # If the caller ignored it, the kernel would discard children's statuses, and every job would succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        status: int | None = cronlock.main(
            prog_name="cronlock", obj=started_at, standalone_mode=False, help_option_names=["-h", "--help"]
        )
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = FAILED
    except CronlockError as error:
        complain(str(error))
        status = error.status
    with suppress(OSError):
        sys.stdout.flush()
    return status or 0
