"""Hands one message to one receiver."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress

from cronlock.alerts.message import Message, without_markup
from cronlock.notices.deadline import trouble_within
from cronlock.schedule.alerts import Alert
from cronlock.schedule.settings import Schedule

TIME_LIMIT = 10.0
_APPRISE_TYPES = {"recovered": "success", "slow": "warning", "test": "info"}


def send(alert: Alert, message: Message, schedule: Schedule, warn: Callable[[str], None]) -> str | None:
    """What went wrong, in words that hold no secret. It raises nothing, and ends within the time limit."""
    fields = message.public()
    if alert.webhook:
        from cronlock.notices.http import post_json

        # Slack asks for this, and Mattermost's Markdown reads it the same way.
        return post_json(alert.webhook, fields | {"text": fields["text"].replace("&", "&amp;")}, TIME_LIMIT)
    if alert.email:
        from cronlock.notices.mail import send_mail

        subject = f"cronlock: {message.line.partition(' Next: cronlock ')[0][:200]}"
        body = "\n\n".join(filter(None, [message.line, "\n".join(message.jobs), message.news.output]))
        return send_mail(alert.email, subject, body, smtp=schedule.smtp, seconds=TIME_LIMIT, warn=warn)
    if url := alert.apprise:
        return trouble_within(TIME_LIMIT, lambda: _by_apprise(url, message))
    return trouble_within(TIME_LIMIT, lambda: _by_command(alert.command or (), json.dumps(fields), schedule))


def describe(alert: Alert) -> str:
    """The path, the query and the login of a URL are secrets. For Apprise, the host can be one too."""
    if alert.webhook:
        return f"the webhook at {alert.webhook.hostname}"
    if alert.apprise:
        return f"Apprise ({alert.apprise.partition('://')[0]}://)"
    return f"the mail to {', '.join(alert.email)}" if alert.email else "the command"


def _by_apprise(url: str, message: Message) -> str | None:
    try:
        import apprise
    except ImportError:
        return "the library is missing. Install cronlock with its 'apprise' extra"
    # Its own threads would outlive the time limit.
    services = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
    if not services.add(url):
        return "Apprise does not understand the URL"
    has_arrived = services.notify(
        title="cronlock",
        body=without_markup(message.line),
        body_format=apprise.NotifyFormat.TEXT,
        notify_type=getattr(apprise.NotifyType, _APPRISE_TYPES.get(message.news.event, "failure").upper()),
    )
    return None if has_arrived else "the service refused it, or could not be reached"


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
