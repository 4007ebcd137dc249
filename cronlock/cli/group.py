"""The `cronlock` command. It imports only the subcommand that is asked for."""

import importlib
import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from cronlock import __version__
from cronlock.cli.overview import groups, modules, summary
from cronlock.cli.streams import flush_stdout, prepare_streams
from cronlock.cli.terminal import complain
from cronlock.errors import FAILED, CronlockError
from cronlock.text import quoted, suggestion

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_NOT_THE_SCRIPT = """

This cronlock runs a YAML schedule on several servers. It is not the
older shell script of the same name, which is called as `cronlock COMMAND...`.
To put locks around one command, write

  cronlock exec --name NAME --on-one-server --without-overlapping -- COMMAND..."""
_EPILOG = """\
`cronlock COMMAND --help` explains a command and shows examples.

\b
Exit statuses:
  0  All went well. A job that was skipped is no failure.
  1  A job or a test failed, or the output could not be written.
  2  The command line or the schedule has a mistake.
  3  The backend, which holds the locks, could not be used.
"""


class _LazyGroup(click.Group):
    """Imports a command only to run it, and lists the commands without importing any."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if module := modules().get(cmd_name):
            found: click.Command = importlib.import_module(f"cronlock.commands.{module}").command
            return found
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        longest = max(map(len, modules()))
        for heading, names in groups():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(longest), summary(name)) for name in names])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in self.list_commands(ctx) if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=summary(name)) for name in names), *options]

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in modules() or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        raise click.UsageError(_not_a_command(args[0]), ctx)


def _not_a_command(word: str) -> str:
    """The error for a first word that is no command, with a guess at what was meant."""
    from shutil import which

    if word.startswith("-"):
        option, _, _ = word.partition("=")
        return f"{quoted(option)} is not known here. Options go after the command: run -c FILE"
    if "://" in word:
        return "a URL is not a command. Give it after the command: run --backend URL"
    message = f"there is no command {quoted(word)}."
    if word.endswith((".yaml", ".yml")):
        return f"{message} Name the schedule after the command: run -c FILE"
    if word in ("help", "version"):
        return f"{message} Did you mean '--{word}'?"
    message += suggestion(word, modules())
    if "/" in word or which(word):
        message += _NOT_THE_SCRIPT
    return message


@click.group(cls=_LazyGroup, context_settings={"ignore_unknown_options": True}, epilog=_EPILOG)
@click.version_option(__version__, prog_name="cronlock", message="%(prog)s %(version)s")
def cronlock() -> None:
    """Run one schedule on many servers: each job once, and never on top of itself.

    A slot is one time at which a job is due. A tick is one `cronlock run`, which starts that minute's slots.

    \b
    Write schedule.yaml, or make one with `import`. Then, on each server:
      cronlock check        Is the file right?
      cronlock test-lock    Do the locks work, and do the servers share them?
      cronlock install      Let cron start `cronlock run` every minute.
    """


def run_command(started_at: float) -> int:
    """Runs the command that the arguments name, and returns the exit status.

    A command returns its status, or None for 0. It finds `started_at`, the process's start, in `ctx.obj`.
    """
    stdout = prepare_streams()
    # If the caller ignored it, the kernel would discard children's statuses, and every job would succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if "_CRONLOCK_COMPLETE" in os.environ:
        from cronlock.cli.completion import correct_completion

        correct_completion()
    try:
        status = _status_of_command(started_at)
    except (OSError, SystemExit):  # click turns a broken pipe into SystemExit.
        if not stdout.failure:
            raise
        status = FAILED
    flush_stdout()
    # `run`, `work` and `exec` do not print through sys.stdout, so their status is their jobs' alone.
    if not stdout.failure:
        return status
    # A reader that leaves, as `head` does, has all that it wanted.
    if not isinstance(stdout.failure, BrokenPipeError):
        complain(f"cannot write to stdout: {stdout.failure.strerror}")
    return status or FAILED


def _status_of_command(started_at: float) -> int:
    """Runs the command, and turns each error that is meant for the user into a message and a status."""
    try:
        status: int | None = cronlock.main(
            prog_name="cronlock", obj=started_at, standalone_mode=False, help_option_names=["-h", "--help"]
        )
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        return error.exit_code
    except click.Abort:
        return FAILED
    except CronlockError as error:
        complain(str(error))
        return error.status
    return status or 0
