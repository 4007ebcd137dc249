import time

import click

from cronlock.cli import options
from cronlock.cli.fleet import connect
from cronlock.cli.terminal import complain, say, show_json
from cronlock.errors import FAILED
from cronlock.machine import server_name
from cronlock.schedule.settings import Schedule
from cronlock.selftest import survey
from cronlock.selftest.steps import prove
from cronlock.text import listed, quoted, relative


@click.command("test-lock")
@options.json_option
@options.with_schedule(required=False)
def command(schedule: Schedule, as_json: bool) -> int:
    """Prove that the backend's locks work, and that servers share them.

    It touches no job's lock. Run it on two servers within 15 minutes: the second must name the first.

    It warns of settings under which the backend can forget a lock, and of a clock that is 5 seconds off.

    \b
    Examples:
      cronlock test-lock
      cronlock test-lock --backend redis://cache.internal:6379/0
    """
    backend = connect(schedule)
    tell = (lambda line: None) if as_json else say
    tell(f"Testing {backend.label}, namespace {quoted(schedule.namespace)}, as server {server_name()}")
    steps, passed = [], True
    for name, passed in prove(backend, connect(schedule)):
        steps.append({"name": name, "passed": passed})
        tell(f"  {'ok    ' if passed else 'FAILED'}  {name}")
        if not passed:
            complain(f"this backend cannot be trusted with locks. It failed the step: {name}")
            break
    others = survey.leave_mark(backend) if passed else {}
    milliseconds, warnings = round(survey.round_trip(backend) * 1000, 2), survey.warnings(backend)
    notes = survey.notes(backend)
    if as_json:
        facts = {"passed": passed, "backend": backend.label, "server": server_name(), "steps": steps}
        facts |= {"round_trip_ms": milliseconds, "other_servers": list(others)}
        show_json(facts | {"warnings": warnings, "notes": notes})
    elif passed:
        say(f"The locks work. A round trip takes {milliseconds} ms.")
        say(_sharing_in_words(others))
        for note in notes:
            say(f"Note: {note}")
        for warning in warnings:
            say(f"Warning: {warning}")
    return 0 if passed else FAILED


def _sharing_in_words(others: dict[str, float]) -> str:
    if others:
        now = time.time()
        return f"Shared with {listed(f'{name} (tested {relative(at, now)})' for name, at in others.items())}."
    minutes = survey.MARK_SECONDS // 60
    return f"No other server seen. Run this on another within {minutes} minutes: it must name this one."
