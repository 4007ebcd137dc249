"""The top-level key `alerts`: who is told of what."""

import re
import zlib
from collections.abc import Iterable
from typing import ClassVar

from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.destinations import ALERT_EMAIL, HTTP_URL
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.keys import Context, Kind, Section, key
from cronlock.schedule.selection import names_like
from cronlock.text import listed, quoted, suggestion

EVENTS = ("failed", "died", "missed", "blocked", "late", "slow", "backend_error", "recovered")
# What stands for a missing `on` in an alert's stored id. A new event must not change that id.
_ALL_EVENTS_IN_ID = ("failed", "died", "missed", "slow", "backend_error", "recovered")
_RECEIVERS = ("webhook", "apprise", "email", "command")
_SAME_URL = "Write 'apprise' in place of 'webhook', with the same URL"
# By host and path, the chats that need a JSON of their own. Discord takes ours at a URL that ends in /slack.
_OTHER_CHATS = {
    r"[^/]+\.(logic\.azure|(power|apps)platform)\.[^/]+/(.*/)?workflows/.*": (
        f"a Teams workflow accepts cronlock's JSON, but posts nothing. {_SAME_URL}"
    ),
    r"chat\.googleapis\.com/.*": f"Google Chat refuses cronlock's JSON. {_SAME_URL}",
    r"([^/]+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/[^/]+/[^/]+/?": (
        "Discord refuses cronlock's JSON. Write 'apprise: discord://ID/TOKEN', "
        "with the last two parts of the URL"
    ),
}


def _events(node: Node, _: Context) -> tuple[str, ...]:
    events = tuple(event.lower() for event in kinds.texts(node))
    for event in events:
        if event not in EVENTS:
            hint = suggestion(event, EVENTS) or f" The events are {listed(EVENTS)}"
            raise Invalid(f"{quoted(event)} is not an event.{hint}")
    return events


def _apprise_url(node: Node, context: Context) -> str:
    url = kinds.expand(node, context)
    if not re.fullmatch(r"[A-Za-z0-9+]+://[^\0-\x1f\x7f]*", url):
        raise Invalid("not an Apprise URL. Write it like ntfy://host/topic")
    return url


_EVENTS = Kind(_events, {"anyOf": [{"type": "string"}, {"type": "array", "items": {"enum": list(EVENTS)}}]})
_APPRISE_URL = Kind(_apprise_url, {"type": "string"}, secret=True)


class Alert(Section):
    """Exactly one of `webhook`, `apprise`, `email` and `command` is set."""

    webhook = key(HTTP_URL, None, "A URL that gets the alert as JSON, such as a Slack incoming webhook.")
    apprise = key(_APPRISE_URL, None, "Any URL that the Apprise library knows. Needs the 'apprise' extra.")
    email = key(
        ALERT_EMAIL, None, "The addresses that get the alert by mail, or a mapping with `to` and `from`."
    )
    command = key(
        kinds.COMMAND, None, "A command that gets the alert as JSON on its stdin. Status 0 means arrived."
    )
    on = key(
        _EVENTS,
        EVENTS,
        "The events to send. The default is all, but with `tags` or `jobs` not `backend_error`.",
    )
    tags = key(kinds.TAGS, (), "Send only the alerts of jobs with one of these tags.")
    jobs = key(kinds.NAMES, (), "Send only the alerts of these jobs. Globs work too.")
    repeat = key(kinds.duration(60), 6 * 3600.0, "Send a reminder when the trouble has lasted this long.")

    line: int = 0
    # Its name in the backend, such as webhook-2. It is not made from the URL, which is a secret.
    id: str = ""

    known_elsewhere_as: ClassVar = {"url": "webhook", "slack": "webhook", "events": "on", "to": "email"}

    @property
    def kind(self) -> str:
        return next(name for name in _RECEIVERS if getattr(self, name))

    @property
    def covers_the_backend(self) -> bool:
        """An alert for only some jobs has to ask for `backend_error` by name."""
        return not (self.jobs or self.tags) or self.on is not EVENTS

    def covers(self, job: str, tags: Iterable[str]) -> bool:
        if not self.jobs and not self.tags:
            return True
        return any(tag in self.tags for tag in tags) or any(names_like(name, {job: 0}) for name in self.jobs)


def webhook_doubt(alert: Alert) -> str | None:
    """Why its webhook will show nothing, in words that hold no part of the URL."""
    address = f"{alert.webhook.hostname}{alert.webhook.path}" if alert.webhook else ""
    return next((doubt for pattern, doubt in _OTHER_CHATS.items() if re.fullmatch(pattern, address)), None)


def _mark_of_filters(alert: Alert) -> str:
    if alert.on is EVENTS and not alert.tags and not alert.jobs:
        return ""
    events = _ALL_EVENTS_IN_ID if alert.on is EVENTS else alert.on
    filters = ascii([sorted(each) for each in (events, alert.tags, alert.jobs)])
    return f"-{zlib.crc32(filters.encode()):08x}"


def _alerts(node: Node, context: Context) -> list[Alert]:
    if node.kind != "list" and not node.is_blank:
        raise Invalid("expected a list. Start each alert with a dash, like '- webhook: ...'")
    alerts: list[Alert] = []
    for item in node.children:
        alert = Alert.parse(item, context)
        given = [name for name in _RECEIVERS if getattr(alert, name)]
        if not given:
            raise Misplaced(item.line, f"this alert goes nowhere. Give it {listed(_RECEIVERS, 'or')}")
        if given[1:]:
            raise Misplaced(item.line, f"this alert has {listed(given)}. Make each an alert of its own")
        alert.line = item.line
        # Removing a receiver may shift the numbers, but only among those that get the same alerts.
        name = alert.kind + _mark_of_filters(alert)
        alert.id = f"{name}-{1 + sum(other.id.rpartition('-')[0] == name for other in alerts)}"
        alerts.append(alert)
    return alerts


_ALERT = {**Alert.schema(), "oneOf": [{"required": [name]} for name in _RECEIVERS]}
ALERTS = Kind(_alerts, {"type": "array", "items": _ALERT}, secret=True)
