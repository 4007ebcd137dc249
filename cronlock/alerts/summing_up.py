"""Sums up the alerts that wait for a receiver, so that none has to be dropped. Pure."""

from cronlock.alerts.message import in_brief
from cronlock.records.incidents import AlertRecord, Unsent

_MOST_UNSENT = 8
# That is after about an hour.
_MOST_TRIES = 8


def sum_up(record: AlertRecord, receiver: str) -> None:
    """If they are too many or have waited too long, leaves two at most: the bad news, and then its end.

    Bad news is never summed up in a `recovered`, which pages nobody.
    """
    waiting = record.waiting_for(receiver)
    has_waited_too_long = any(unsent.tries[receiver] >= _MOST_TRIES for unsent in waiting)
    if len(waiting) <= _MOST_UNSENT and not has_waited_too_long:
        return
    ends: list[Unsent] = []
    while waiting and waiting[-1].news.event == "recovered":
        ends.insert(0, waiting.pop())
    _join(record, receiver, waiting)
    _join(record, receiver, ends)


def _join(record: AlertRecord, receiver: str, alerts: list[Unsent]) -> None:
    """The latest of these alerts takes the place of all, and mentions the others."""
    if len(alerts) < 2:
        return
    latest = alerts[-1]
    lines = []
    for unsent in alerts:
        lines += unsent.news.earlier or []
        if unsent is not latest:
            lines.append(in_brief(unsent.news))
    unnamed = sum(unsent.news.more_earlier or 0 for unsent in alerts)
    summary = Unsent.of(latest.news._replace(earlier=lines, more_earlier=unnamed), [receiver])
    summary.tries[receiver] = max(unsent.tries[receiver] for unsent in alerts)
    summary.retry_at[receiver] = min(unsent.retry_at.get(receiver, 0) for unsent in alerts)

    record.outbox.insert(record.outbox.index(latest) + 1, summary._replace(is_reminder=latest.is_reminder))
    for unsent in alerts:
        del unsent.tries[receiver]
