"""The top-level key `alerts`: who is told of what."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from typing import ClassVar, NamedTuple

from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.destinations import ALERT_EMAIL, HTTP_URL, AlertEmail
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.keys import Context, Kind, Section, key
from cronlock.schedule.selection import names_like
from cronlock.text import listed, quoted, suggestion

EVENTS = (
    "failed",
    "died",
    "missed",
    "blocked",
    "late",
    "slow",
    "stuck",
    "paused",
    "server_gone",
    "schedule_error",
    "hook_failed",
    "backend_error",
    "recovered",
)
# Whoever asks for the second event gets the first too: it is one way for that to come about.
_ALSO_UNDER = {"blocked": "missed", "stuck": "missed", "server_gone": "missed", "schedule_error": "failed"}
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
    """One entry under `alerts`. Exactly one of `webhook`, `apprise`, `email` and `command` is set."""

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
        """The one of those four keys that is set."""
        return next(name for name in _RECEIVERS if getattr(self, name))

    @cached_property
    def fingerprint(self) -> str:
        """Tells it from the other receivers. Sixteen bits are too few to give its URL away."""
        destination = sorted(self.email.to) if self.email else getattr(self, self.kind)
        if self.webhook:
            destination = self.webhook.geturl()
        return _checksum(destination)[:4]

    def with_addresses(self, addresses: Iterable[str]) -> "Alert":
        """The same receiver of mail, with only these of its addresses."""
        other = copy(self)
        other.email = AlertEmail(vars(self.email) | {"to": tuple(addresses)})
        return other

    @cached_property
    def by_address(self) -> dict[str, "Alert"]:
        """A receiver for each of several addresses. It takes over the alerts that a mail server puts off."""
        receivers: dict[str, Alert] = {}
        if not self.email or len(self.email.to) == 1:
            return receivers
        for address in self.email.to:
            receivers[address] = self.with_addresses([address])
            receivers[address].id = f"address-{_checksum(address)}"
        return receivers

    @property
    def is_for_all_jobs(self) -> bool:
        return not self.jobs and not self.tags

    @property
    def names_its_events(self) -> bool:
        """Whether `on` is written, even if it lists every event."""
        return self.on is not EVENTS

    @property
    def covers_the_backend(self) -> bool:
        """Whether it can get `backend_error`. An alert for only some jobs has to ask for that by name."""
        return self.is_for_all_jobs or self.names_its_events

    def subscribes_to(self, event: str) -> bool:
        return event in self.on or _ALSO_UNDER.get(event) in self.on

    def covers(self, job: str, tags: Iterable[str]) -> bool:
        """Whether it is for the job with this name and these tags."""
        if self.is_for_all_jobs or any(tag in self.tags for tag in tags):
            return True
        return any(names_like(name, {job: None}) for name in self.jobs)


def webhook_warning(alert: Alert) -> str | None:
    """Why its webhook will show nothing, in words that hold no part of the URL."""
    if not alert.webhook:
        return None
    address = f"{alert.webhook.hostname}{alert.webhook.path}"
    for pattern, warning in _OTHER_CHATS.items():
        if re.fullmatch(pattern, address):
            return warning
    return None


def _id_without_number(alert: Alert) -> str:
    """Its kind, and a hash of its filters if it has any. It is stored, so keep its spelling."""
    if alert.is_for_all_jobs and not alert.names_its_events:
        return alert.kind
    events = alert.on if alert.names_its_events else _ALL_EVENTS_IN_ID
    filters = [sorted(events), sorted(alert.tags), sorted(alert.jobs)]
    return f"{alert.kind}-{_checksum(filters)}"


def _checksum(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


def id_without_place(alert_id: str) -> str:
    """What the receivers of one kind and filter have in common."""
    return alert_id.rpartition("-")[0]


def all_receivers(alerts: Iterable[Alert]) -> dict[str, Alert]:
    """By id, all that an alert can wait for."""
    return {each.id: each for alert in alerts for each in (alert, *alert.by_address.values())}


def _alert(node: Node, context: Context) -> Alert:
    alert = Alert.parse(node, context)
    receivers = [name for name in _RECEIVERS if getattr(alert, name)]
    if not receivers:
        raise Misplaced(node.line, f"this alert goes nowhere. Give it {listed(_RECEIVERS, 'or')}")
    if len(receivers) > 1:
        raise Misplaced(node.line, f"this alert has {listed(receivers)}. Make each an alert of its own")
    alert.line = node.line
    return alert


class Receivers(NamedTuple):
    """The entries under `alerts`. A mistake in one disables only that one."""

    working: list[Alert]
    mistakes: list[Misplaced]


def _alerts(node: Node, context: Context) -> Receivers:
    if node.kind != "list" and not node.is_blank:
        raise Invalid("expected a list. Start each alert with a dash, like '- webhook: ...'")
    alerts = []
    mistakes = []
    for child in node.children:
        try:
            alerts.append(_alert(child, context))
        except Misplaced as mistake:
            mistakes.append(mistake)
    # Removing a receiver may shift the numbers, but only among those that get the same alerts.
    numbers: Counter[str] = Counter()
    for alert in alerts:
        name = _id_without_number(alert)
        numbers[name] += 1
        alert.id = f"{name}-{numbers[name]}"
    return Receivers(alerts, mistakes)


_ALERT = {**Alert.schema(), "oneOf": [{"required": [name]} for name in _RECEIVERS]}
ALERTS = Kind(_alerts, {"type": "array", "items": _ALERT}, secret=True)
