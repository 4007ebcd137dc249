"""`cronlock check`."""

import json

import click

from cronlock.cli.options import json_option, with_schedule
from cronlock.cli.terminal import complain, say, show_json
from cronlock.errors import BAD_INPUT
from cronlock.running.environment import read_job_env_file
from cronlock.schedule.lint import lint
from cronlock.schedule.settings import Schedule, json_schema
from cronlock.text import count


def _print_schema(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        click.echo(json.dumps(json_schema(), indent=2))
        ctx.exit()


@click.command("check")
@with_schedule()
@click.option("--strict", is_flag=True, help="Fail on a warning too. Use this in CI.")
@click.option(
    "--file-only",
    is_flag=True,
    help="For CI: leave out what only a real server can know, such as users, folders, programs, "
    "dotenv files, variables and a missing list of items.",
)
@json_option
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the schedule's JSON Schema, for editors, and exit.",
)
def command(schedule: Schedule, strict: bool, as_json: bool) -> int:
    """Find errors and likely mistakes in the schedule.

    It runs no job and does not contact the backend. The exit status is 2 if there is an error. Warnings
    leave it at 0, unless you give --strict.

    \b
    Examples:
      cronlock check -c deploy/schedule.yaml
      cronlock check --file-only --strict
      cronlock check --schema > schedule.schema.json
    """
    errors, warnings = lint(schedule, click.get_current_context().obj, read_job_env_file)
    if as_json:
        show_json({"path": schedule.path, "jobs": len(schedule.jobs), "errors": errors, "warnings": warnings})
    else:
        for error in errors:
            complain(error)
        for warning in warnings:
            complain(f"warning: {warning}")
        found = [
            count(len(items), noun) for noun, items in [("error", errors), ("warning", warnings)] if items
        ]
        say(f"{schedule.path}: {count(len(schedule.jobs), 'valid job')}, {', '.join(found) or 'no problems'}")
    return BAD_INPUT if errors or (strict and warnings) else 0
