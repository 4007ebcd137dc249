"""`cronlock install`: the crontab line that runs a schedule every minute."""

import os
from typing import NamedTuple

import click

from cronlock.cli.options import NAME, json_option
from cronlock.cli.terminal import complain, say, show_json
from cronlock.crontab.edit import Crontab
from cronlock.crontab.invocation import absolute, invocation
from cronlock.crontab.pitfalls import pitfalls
from cronlock.crontab.program import owner, read_crontab, write_crontab
from cronlock.errors import Invalid
from cronlock.schedule.load import load
from cronlock.schedule.locate import NoSchedule, candidates, locate

# For each action: what is said after it, and what is said of it in a dry run.
_WORDS = {
    "added": ("Added to the crontab:", "Would add to the crontab:"),
    "updated": ("Updated in the crontab:", "Would update in the crontab:"),
    "unchanged": ("Already in the crontab:",) * 2,
    "removed": ("Removed the crontab's line for {}", "Would remove the crontab's line for {}"),
    "absent": ("The crontab has no line for {}",) * 2,
}


class _Plan(NamedTuple):
    action: str
    schedule: str
    crontab: str
    line: str | None
    warnings: list[str]


@click.command("install")
@click.option("-c", "--config", type=click.Path(readable=False), help="The schedule file.")
@click.option("--backend", metavar="URL", help="The lock store, instead of the schedule's.")
@click.option("--namespace", type=NAME, help="The namespace, instead of the schedule's.")
@click.option("--dry-run", is_flag=True, help="Show the line, and write nothing.")
@click.option("--remove", is_flag=True, help="Remove the line. The schedule file need not exist.")
@json_option
def command(
    config: str | None, backend: str | None, namespace: str | None, dry_run: bool, remove: bool, as_json: bool
) -> int:
    """Add `* * * * * cronlock run` to your crontab, once.

    The line has absolute paths, and this shell's CRONLOCK_ settings, so that cron locks in the same place.
    An existing line for the schedule is updated. Every other line stays as it is.

    \b
    Examples:
      cronlock install -c /srv/shop/current/schedule.yaml
      cronlock install --dry-run
      cronlock install --remove
    """
    if "" in (config, backend):
        raise Invalid(f"{'-c' if config == '' else '--backend'} is empty. Give it a value, or leave it out")
    backend = backend or os.environ.get("CRONLOCK_BACKEND")
    plan = _removal(config) if remove else _addition(config, backend, namespace)
    if not dry_run and plan.action not in ("unchanged", "absent"):
        write_crontab(plan.crontab)

    if as_json:
        facts = {"action": plan.action, "schedule": plan.schedule, "line": plan.line}
        show_json({**facts, "dry_run": dry_run, "warnings": plan.warnings})
    elif plan.line:
        # Only the line goes to stdout, so that a dry run can feed another tool.
        click.echo(_WORDS[plan.action][dry_run], err=True)
        say(plan.line)
    else:
        say(_WORDS[plan.action][dry_run].format(plan.schedule))
    for warning in plan.warnings:
        complain(f"warning: {warning}")
    return 0


def _addition(config: str | None, backend: str | None, namespace: str | None) -> _Plan:
    path = absolute(locate(config))
    if os.path.exists(path) and not os.path.isfile(path):
        raise Invalid(f"{path} is not an ordinary file, so cron could not read it. Name one with -c")
    schedule = load(path, backend)
    if schedule.problems:
        raise Invalid("\n".join([*schedule.problems, "Nothing was installed. Mend the schedule first"]))
    home = owner().pw_dir
    crontab = Crontab(read_crontab(), [path], home)
    wanted = invocation(path, backend, namespace, crontab.variables.get("HOME", home))
    text = crontab.with_line(wanted)
    action = "unchanged" if text == crontab.text else "updated" if crontab.runs else "added"
    return _Plan(action, path, text, crontab.shown(wanted), pitfalls(schedule, crontab, wanted))


def _removal(config: str | None) -> _Plan:
    try:
        paths = [absolute(locate(config))]
    except NoSchedule:
        paths = [absolute(path) for path in candidates(config)]
    home = owner().pw_dir
    crontab = Crontab(read_crontab(), paths, home)
    if not crontab.runs:
        return _Plan("absent", paths[0], crontab.text, None, [])
    return _Plan("removed", crontab.runs[0].schedule(home), crontab.without_line(), None, [])
