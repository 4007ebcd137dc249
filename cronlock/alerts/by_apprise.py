"""Sends through the Apprise library, so that a pager has one incident for each of ours."""

import sys
from contextlib import suppress
from enum import Enum, auto
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from cronlock.alerts.message import Message, without_markup

# Apprise's type of notification for each event that is no failure.
_NOTIFY_TYPES = {"recovered": "success", "slow": "warning", "test": "info"}
# What Apprise's pagers call an incident's key. Those that also take an `action` can resolve it.
_KEY_ARGUMENTS = ("dedup", "entity_id", "alias")
_PAGERS_WITHOUT_KEYS = ("betterstack", "spike", "xmatters")


class Pager(Enum):
    """What a paging service can be told to do with an incident."""

    RESOLVES = auto()
    ONLY_OPENS = auto()


def pager_at(url: str) -> Pager | None:
    """The kind of pager at this URL. None for another service, or a bad URL: sending to it will say why."""
    with suppress(Exception):
        import apprise

        service: Any = apprise.Apprise.instantiate(url)
        if _key_argument(service):
            return Pager.RESOLVES
        # Better Stack has a log service under the same scheme.
        if service.secure_protocol in _PAGERS_WITHOUT_KEYS and getattr(service, "mode", None) != "logs":
            return Pager.ONLY_OPENS
    return None


def send_by_apprise(url: str, message: Message, seconds: float) -> str | None:
    """Returns what went wrong."""
    try:
        import apprise
    except ImportError:
        return "the library is missing. Install cronlock with its 'apprise' extra"
    # Its own threads would outlive the time limit.
    asset = apprise.AppriseAsset(async_mode=False)
    services = apprise.Apprise(asset=asset)
    event = message.news.event
    title = without_markup(f"cronlock: {message.title}")
    body = message.line_for_chat

    if pager_at(url) is Pager.RESOLVES:
        pager = _pager_for(url, message, asset)
        if event == "recovered" and _key_argument(pager) == "alias":
            return _close_by_alias(pager, body, seconds)
        if not pager.title_maxlen:  # PagerDuty has only a summary.
            title = ""
            body = f"cronlock: {body}"[: pager.body_maxlen]
        services.add(pager)
    elif not services.add(url):
        return "Apprise does not understand the URL"
    return _notify(services, event, title, body)


def _notify(services: Any, event: str, title: str, body: str) -> str | None:
    """Returns what went wrong."""
    import apprise

    if title and not all(service.title_maxlen for service in services):
        # Where there are no titles, as in a text message, it would stand before the same words.
        title = "cronlock"
    notify_type = getattr(apprise.NotifyType, _NOTIFY_TYPES.get(event, "failure").upper())
    if services.notify(
        title=title, body=body, body_format=apprise.NotifyFormat.TEXT, notify_type=notify_type
    ):
        return None
    return "the service refused it, or could not be reached"


def _key_argument(service: Any) -> str | None:
    """What this service calls an incident's key. None unless it is a pager that can resolve incidents."""
    arguments = service.template_args
    if "action" not in arguments:
        return None
    for name in _KEY_ARGUMENTS:
        if name in arguments:
            return str(arguments[name].get("alias_of", name))
    return None


def _pager_for(url: str, message: Message, asset: Any) -> Any:
    """Apprise's service for this URL, set up to open or resolve the message's incident."""
    import apprise

    name = str(_key_argument(apprise.Apprise.instantiate(url)))
    settings = apprise.plugins.url_to_dict(url)  # type: ignore[no-untyped-call]
    # A key in the URL would be one for all jobs. As a prefix it still tells two fleets apart.
    prefix = _own_key(settings, name)
    settings[name] = "-".join(part for part in (prefix, message.key) if part)
    if name == "alias":
        settings["action"] = "new"  # For any other action, these make no request and report success.
    elif message.news.event == "recovered":
        settings["action"] = "map"
    return apprise.Apprise.instantiate(settings, asset=asset)


def _own_key(settings: dict[str, Any], name: str) -> str:
    """The key in the URL. Apprise does not read `dedup` for Opsgenie, Jira and Splunk On-Call."""
    under_its_own_name = (settings.get(name) or "").strip("/")
    return under_its_own_name or unquote(settings["qsd"].get("dedup", ""))


def _close_by_alias(pager: Any, note: str, seconds: float) -> str | None:
    """Resolves an incident at Opsgenie or Jira, and returns what went wrong.

    Apprise closes only what it remembers opening, and this is another process.
    """
    from cronlock.notices.http import post_json

    addresses = getattr(sys.modules[pager.__module__], f"{pager.secure_protocol.upper()}_API_LOOKUP")
    url = f"{addresses[pager.region_name]}/{quote(pager.alias, safe='')}/close?identifierType=alias"
    return post_json(urlsplit(url), {"source": "cronlock", "note": note}, seconds, f"GenieKey {pager.apikey}")
