"""`cronlock test-alerts`: sends a sample to each receiver."""

import os

import click

from cronlock.alerts.message import Message, about_one
from cronlock.alerts.receivers import describe, send
from cronlock.cli import options
from cronlock.cli.terminal import complain, say, show_json
from cronlock.errors import BAD_INPUT, FAILED, Invalid
from cronlock.machine import server_name
from cronlock.records.incidents import News
from cronlock.schedule.alerts import Alert, webhook_warning
from cronlock.schedule.settings import Schedule


@click.command("test-alerts")
@options.json_option
@options.with_schedule()
def command(schedule: Schedule, as_json: bool) -> int:
    """Send a sample to each of the schedule's alerts, and say which arrived.

    The sample has the event `test`. It does not use the backend. At a pager it may open an incident, which
    you resolve there.

    \b
    Example:
      cronlock test-alerts
    """
    for mistake in schedule.receiver_problems:
        complain(mistake)
    if not schedule.alerts and not schedule.receiver_problems:
        raise Invalid(f"{schedule.path} has no 'alerts'. Add one, like alerts: [{{email: ops@example.com}}]")

    sample = _sample(schedule)
    results = []
    for alert in schedule.alerts:
        if warning := webhook_warning(alert):
            complain(f"{schedule.path}:{alert.line}: alerts: webhook: {warning}")
        failure = send(alert, sample, schedule)
        results.append({"line": alert.line, "kind": alert.kind, "arrived": not failure, "reason": failure})
        if not as_json:
            _show_result(alert, failure)

    if as_json:
        show_json(results)
    if schedule.receiver_problems:
        return BAD_INPUT
    return 0 if all(result["arrived"] for result in results) else FAILED


def _sample(schedule: Schedule) -> Message:
    news = News("test", "This is a test of cronlock's alerts", None, server_name(), "nothing is wrong")
    message = about_one(schedule.namespace, None, news)
    # Without a key of its own, a pager would add it in silence to an earlier sample that is still open.
    return message._replace(key=f"cronlock-test-{os.urandom(6).hex()}")


def _show_result(alert: Alert, failure: str | None) -> None:
    receiver = f"line {alert.line}, {describe(alert)}"
    say(f"FAILED   {receiver}: {failure}" if failure else f"arrived  {receiver}")
