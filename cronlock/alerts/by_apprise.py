"""Sends through the Apprise library, so that a pager has one incident for each of ours."""

import sys
from contextlib import suppress
from enum import Enum, auto
from typing import Any
from urllib.parse import quote, urlsplit

from cronlock.alerts.message import Message, without_markup

_TYPES = {"recovered": "success", "slow": "warning", "test": "info"}
# What Apprise's pagers call an incident's key. Those that also take an `action` can resolve it.
_KEY_ARGUMENTS = ("dedup", "entity_id", "alias")
_PAGERS_WITHOUT_KEYS = ("betterstack", "spike", "xmatters")


class Pager(Enum):
    RESOLVES = auto()
    ONLY_OPENS = auto()


def pager_at(url: str) -> Pager | None:
    """None for any other service, and for a URL that cannot be used: sending to it will say why."""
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
    """What went wrong."""
    try:
        import apprise
    except ImportError:
        return "the library is missing. Install cronlock with its 'apprise' extra"
    # Its own threads would outlive the time limit.
    asset = apprise.AppriseAsset(async_mode=False)
    services, event = apprise.Apprise(asset=asset), message.news.event
    title, body = without_markup(f"cronlock: {message.title}"), message.line_for_chat
    if pager_at(url) is Pager.RESOLVES:
        pager = _pager_for(url, message, asset)
        if event == "recovered" and _key_argument(pager) == "alias":
            return _close_by_alias(pager, body, seconds)
        if not pager.title_maxlen:  # PagerDuty has only a summary.
            title, body = "", f"cronlock: {body}"[: pager.body_maxlen]
        services.add(pager)
    elif not services.add(url):
        return "Apprise does not understand the URL"
    has_arrived = services.notify(
        # Where there are no titles, as in a text message, it would stand before the same words.
        title=title if not title or all(service.title_maxlen for service in services) else "cronlock",
        body=body,
        body_format=apprise.NotifyFormat.TEXT,
        notify_type=getattr(apprise.NotifyType, _TYPES.get(event, "failure").upper()),
    )
    return None if has_arrived else "the service refused it, or could not be reached"


def _key_argument(service: Any) -> str | None:
    arguments = service.template_args
    name = next((name for name in _KEY_ARGUMENTS if name in arguments and "action" in arguments), None)
    return name and str(arguments[name].get("alias_of", name))


def _pager_for(url: str, message: Message, asset: Any) -> Any:
    import apprise

    name = str(_key_argument(apprise.Apprise.instantiate(url)))
    settings = apprise.plugins.url_to_dict(url)  # type: ignore[no-untyped-call]
    # A key in the URL would be one for all jobs. As a prefix it still tells two fleets apart.
    settings[name] = "-".join(filter(None, [(settings.get(name) or "").strip("/"), message.key]))
    if name == "alias":
        settings["action"] = "new"  # For any other action, these make no request and report success.
    elif message.news.event == "recovered":
        settings["action"] = "map"
    return apprise.Apprise.instantiate(settings, asset=asset)


def _close_by_alias(pager: Any, note: str, seconds: float) -> str | None:
    """For Opsgenie and Jira. Apprise closes only what it remembers opening, and this is another process."""
    from cronlock.notices.http import post_json

    addresses = getattr(sys.modules[pager.__module__], f"{pager.secure_protocol.upper()}_API_LOOKUP")
    url = f"{addresses[pager.region_name]}/{quote(pager.alias, safe='')}/close?identifierType=alias"
    return post_json(urlsplit(url), {"source": "cronlock", "note": note}, seconds, f"GenieKey {pager.apikey}")
