"""`cronlock install`: the crontab line that runs a schedule every minute."""

import os
from contextlib import suppress

import click

from cronlock.cli.options import NAME, json_option, refuse_empty_values
from cronlock.cli.terminal import complain, say, show_json
from cronlock.crontab.change import Change, addition, removal

# What is said of each action. {} stands for the schedule's path.
_HEADLINES = {
    "added": "Added to the crontab:",
    "updated": "Updated in the crontab:",
    "unchanged": "Already in the crontab:",
    "removed": "Removed the crontab's line for {}",
    "absent": "The crontab has no line for {}",
}
_DRY_RUN_HEADLINES = _HEADLINES | {
    "added": "Would add to the crontab:",
    "updated": "Would update in the crontab:",
    "removed": "Would remove the crontab's line for {}",
}


@click.command("install")
@click.option("-c", "--config", type=click.Path(readable=False), help="The schedule file.")
@click.option(
    "--backend",
    metavar="URL",
    help="Keep the locks here, and not in the schedule's backend. A password that you type here shows in "
    "`ps` while this command runs. It is saved in a private file, never in the crontab.",
)
@click.option("--namespace", type=NAME, help="Use this namespace, and not the schedule's.")
@click.option("--dry-run", is_flag=True, help="Show the line, but write nothing.")
@click.option("--remove", is_flag=True, help="Remove the line, even if the schedule file is gone.")
@json_option
def command(
    config: str | None, backend: str | None, namespace: str | None, dry_run: bool, remove: bool, as_json: bool
) -> int:
    """Add a line to your crontab that runs the schedule every minute.

    The line gets full paths and this shell's CRONLOCK_ variables, so that cron uses the same locks as you
    do. If the schedule already has a line, that one is updated. All other lines stay as they are. No line is
    added if /etc/crontab or a file in /etc/cron.d already runs the schedule every minute.

    A backend's URL with a password is saved in the state folder, and the line names that file. If the file is
    lost, no job runs until you install again.

    \b
    Examples:
      cronlock install -c /srv/shop/current/schedule.yaml
      cronlock install --dry-run
      cronlock install --remove
    """
    refuse_empty_values(config, backend)
    backend = backend or os.environ.get("CRONLOCK_BACKEND")

    change = removal(config) if remove else addition(config, backend, namespace)
    if not dry_run:
        change.apply()

    # Before the result, so that a full stdout cannot keep them from being seen.
    for warning in change.warnings:
        complain(f"warning: {warning}")
    if as_json:
        show_json(_public(change, dry_run))
    else:
        _show(change, dry_run)
    return 0


def _public(change: Change, dry_run: bool) -> dict[str, object]:
    return {
        "action": change.action,
        "schedule": change.schedule,
        "line": change.line,
        "dry_run": dry_run,
        "warnings": change.warnings,
    }


def _show(change: Change, dry_run: bool) -> None:
    headlines = _DRY_RUN_HEADLINES if dry_run else _HEADLINES
    headline = headlines[change.action]
    if not change.line:
        say(headline.format(change.schedule))
        return
    # Only the line goes to stdout, so that a dry run can feed another tool.
    with suppress(OSError):
        click.echo("Not added to the crontab:" if change.installed_in else headline, err=True)
    say(change.line)
