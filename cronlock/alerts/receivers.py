"""Hands one message to one receiver."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from cronlock.alerts.by_apprise import send_by_apprise
from cronlock.alerts.message import Message
from cronlock.notices.deadline import send_within
from cronlock.schedule.alerts import Alert
from cronlock.schedule.settings import Schedule

TIME_LIMIT = 10.0
_LONGEST_SUBJECT = 200


def send(alert: Alert, message: Message, schedule: Schedule) -> str | None:
    """Returns what went wrong, in words that hold no secret. It raises nothing, and keeps the time limit."""
    if alert.webhook:
        from cronlock.notices.http import post_json

        return post_json(alert.webhook, _webhook_fields(message), TIME_LIMIT)
    if email := alert.email:
        from cronlock.notices.mail import send_mail

        return send_mail(
            email.to,
            f"cronlock: {message.summary[:_LONGEST_SUBJECT]}",
            _mail_body(message),
            sender=email.from_[0] if email.from_ else None,
            smtp=schedule.smtp,
            seconds=TIME_LIMIT,
        )
    if url := alert.apprise:
        return send_within(TIME_LIMIT, lambda: send_by_apprise(url, message, TIME_LIMIT))
    return send_within(TIME_LIMIT, lambda: _send_by_command(alert.command or (), message, schedule))


def describe(alert: Alert) -> str:
    """Names a receiver without its secrets: a URL's path, query and login, and for Apprise its host too."""
    if alert.webhook:
        return f"the webhook at {alert.webhook.hostname}"
    if alert.apprise:
        scheme = alert.apprise.partition("://")[0]
        return f"Apprise ({scheme}://)"
    if alert.email:
        return f"the mail to {', '.join(alert.email.to)}"
    return "the command"


def _webhook_fields(message: Message) -> dict[str, object]:
    fields = message.public()
    # Slack asks for this, and Mattermost's Markdown reads it the same way.
    fields["text"] = fields["text"].replace("&", "&amp;")
    return fields


def _mail_body(message: Message) -> str:
    paragraphs = [message.line, "\n".join(message.jobs), message.news.output]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def _send_by_command(command: Sequence[str], message: Message, schedule: Schedule) -> str | None:
    """Gives the command the alert as a line of JSON. Returns what went wrong."""
    line = json.dumps(message.public()) + "\n"
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        # What it prints may hold a URL.
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=schedule.folder,
        env={**os.environ, **schedule.variables},
        start_new_session=True,
    )
    try:
        process.communicate(line.encode(), TIME_LIMIT)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise TimeoutError from None
    return f"it ended with exit status {process.returncode}" if process.returncode else None
