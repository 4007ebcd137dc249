"""Finds a receiver in an alert record, wherever it stands in this server's list. Pure.

An id counts the receivers of one kind and filter, so it shifts when one above is added or removed. A record
therefore keeps each id's `Alert.fingerprint` too.
"""

from collections.abc import Callable, Mapping, Sequence

from cronlock.schedule.alerts import Alert, id_without_place


def _is_unchanged(alert: Alert, stored_id: str, fingerprint: str) -> bool:
    return alert.fingerprint == fingerprint and alert.id == stored_id


def _has_moved(alert: Alert, stored_id: str, fingerprint: str) -> bool:
    return alert.fingerprint == fingerprint and id_without_place(alert.id) == id_without_place(stored_id)


def _has_new_filters(alert: Alert, stored_id: str, fingerprint: str) -> bool:
    return alert.fingerprint == fingerprint


def _has_new_address(alert: Alert, stored_id: str, fingerprint: str) -> bool:
    """So that what waits for a URL that was wrong goes to the right one."""
    return alert.id == stored_id


# The surest sign first.
_SIGNS: list[Callable[[Alert, str, str], bool]] = [
    _is_unchanged,
    _has_moved,
    _has_new_filters,
    _has_new_address,
]


def present_ids(fingerprints: Mapping[str, str], alerts: Sequence[Alert]) -> dict[str, str]:
    """By each stored id, the one that its receiver has on this server.

    A receiver that this server lacks gets an id that no list can have.
    """
    present: dict[str, str] = {}
    for is_same in _SIGNS:
        for stored_id, fingerprint in fingerprints.items():
            for alert in alerts:
                is_free = stored_id not in present and alert.id not in present.values()
                if is_free and is_same(alert, stored_id, fingerprint):
                    present[stored_id] = alert.id

    own_ids = {alert.id for alert in alerts}
    for stored_id, fingerprint in fingerprints.items():
        if stored_id not in present and stored_id in own_ids:
            present[stored_id] = f"{id_without_place(stored_id)}-x{fingerprint}"
    return present
