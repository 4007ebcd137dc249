"""`cronlock test-lock`: proves that the backend's locks work."""

import time
from typing import NamedTuple

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import connect
from cronlock.cli.terminal import complain, say, show_json
from cronlock.errors import FAILED
from cronlock.machine import server_name
from cronlock.schedule.settings import Schedule
from cronlock.selftest import survey
from cronlock.selftest.steps import prove
from cronlock.text import listed, quoted, relative


class _Step(NamedTuple):
    name: str
    passed: bool


class _Findings(NamedTuple):
    """What is learnt of the backend besides the steps."""

    # When each of them ran this test.
    other_servers: dict[str, float]
    round_trip_ms: float
    warnings: list[str]
    notes: list[str]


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
    if not as_json:
        say(f"Testing {backend.label}, namespace {quoted(schedule.namespace)}, as server {server_name()}")

    steps = _run_steps(backend, connect(schedule), shows_each=not as_json)
    passed = all(step.passed for step in steps)
    findings = _Findings(
        other_servers=survey.leave_mark(backend) if passed else {},
        round_trip_ms=round(survey.round_trip(backend) * 1000, 2),
        warnings=survey.warnings(backend),
        notes=survey.notes(backend),
    )

    if as_json:
        show_json(_public(backend, passed, steps, findings))
    elif passed:
        _show(findings)
    return 0 if passed else FAILED


def _run_steps(backend: Backend, second_connection: Backend, shows_each: bool) -> list[_Step]:
    """Returns the steps up to the first that fails."""
    steps = []
    for name, passed in prove(backend, second_connection):
        steps.append(_Step(name, passed))
        if shows_each:
            say(f"  ok      {name}" if passed else f"  FAILED  {name}")
        if not passed:
            complain(f"this backend cannot be trusted with locks. It failed the step: {name}")
            break
    return steps


def _public(backend: Backend, passed: bool, steps: list[_Step], findings: _Findings) -> dict[str, object]:
    return {
        "passed": passed,
        "backend": backend.label,
        "server": server_name(),
        "steps": [step._asdict() for step in steps],
        "round_trip_ms": findings.round_trip_ms,
        "other_servers": list(findings.other_servers),
        "warnings": findings.warnings,
        "notes": findings.notes,
    }


def _show(findings: _Findings) -> None:
    say(f"The locks work. A round trip takes {findings.round_trip_ms} ms.")
    say(_sharing_in_words(findings.other_servers))
    for note in findings.notes:
        say(f"Note: {note}")
    for warning in findings.warnings:
        say(f"Warning: {warning}")


def _sharing_in_words(other_servers: dict[str, float]) -> str:
    if not other_servers:
        minutes = survey.MARK_SECONDS // 60
        return f"No other server seen. Run this on another within {minutes} minutes: it must name this one."
    now = time.time()
    servers = [f"{name} (tested {relative(tested_at, now)})" for name, tested_at in other_servers.items()]
    return f"Shared with {listed(servers)}."
