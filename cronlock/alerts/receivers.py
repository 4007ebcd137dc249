"""Hands one message to one receiver."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress

from cronlock.alerts.by_apprise import send_by_apprise
from cronlock.alerts.message import Message
from cronlock.notices.deadline import trouble_within
from cronlock.schedule.alerts import Alert
from cronlock.schedule.settings import Schedule

TIME_LIMIT = 10.0


def send(alert: Alert, message: Message, schedule: Schedule, warn: Callable[[str], None]) -> str | None:
    """What went wrong, in words that hold no secret. It raises nothing, and ends within the time limit."""
    fields = message.public()
    if alert.webhook:
        from cronlock.notices.http import post_json

        # Slack asks for this, and Mattermost's Markdown reads it the same way.
        return post_json(alert.webhook, fields | {"text": fields["text"].replace("&", "&amp;")}, TIME_LIMIT)
    if email := alert.email:
        from cronlock.notices.mail import send_mail

        subject, sender = f"cronlock: {message.summary[:200]}", email.from_[0] if email.from_ else None
        body = "\n\n".join(filter(None, [message.line, "\n".join(message.jobs), message.news.output]))
        return send_mail(
            email.to, subject, body, sender=sender, smtp=schedule.smtp, seconds=TIME_LIMIT, warn=warn
        )
    if url := alert.apprise:
        return trouble_within(TIME_LIMIT, lambda: send_by_apprise(url, message, TIME_LIMIT))
    return trouble_within(TIME_LIMIT, lambda: _by_command(alert.command or (), json.dumps(fields), schedule))


def describe(alert: Alert) -> str:
    """The path, the query and the login of a URL are secrets. For Apprise, the host can be one too."""
    if alert.webhook:
        return f"the webhook at {alert.webhook.hostname}"
    if alert.apprise:
        return f"Apprise ({alert.apprise.partition('://')[0]}://)"
    return f"the mail to {', '.join(alert.email.to)}" if alert.email else "the command"


def _by_command(command: Sequence[str], text: str, schedule: Schedule) -> str | None:
    # What it prints may hold a URL.
    quiet, variables = subprocess.DEVNULL, {**os.environ, **schedule.variables}
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        cwd=schedule.folder,
        env=variables,
        start_new_session=True,
    )
    try:
        process.communicate(f"{text}\n".encode(), TIME_LIMIT)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise TimeoutError from None
    return f"it ended with exit status {process.returncode}" if process.returncode else None
