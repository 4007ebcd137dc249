"""An incident opens with the first trouble, is told again after `repeat`, and ends with a success. Pure."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from cronlock.alerts.summing_up import sum_up
from cronlock.records.incidents import AlertRecord, LatestTrouble, News
from cronlock.schedule.alerts import Alert
from cronlock.slots.timetable import tick_of

# Stands in place of a server's name, for a cause that a success on any server ends.
ANYWHERE = ""

Time = TypeVar("Time", int, float)


def _subscribes_to(alert: Alert, news: News) -> bool:
    return alert.subscribes_to(news.event)


class Incident:
    """Changes the incident in an alert record, and posts the alerts that follow to the record's outbox.

    `alerts` are those that cover its job, and `wants` says whether one of them is to get some news.
    """

    def __init__(
        self,
        record: AlertRecord,
        alerts: Sequence[Alert],
        now: float,
        wants: Callable[[Alert, News], bool] = _subscribes_to,
    ) -> None:
        self.record = record
        self._wants = wants
        self._alerts = alerts
        self._now = now

    def add(self, news: News, cause: LatestTrouble, where: str = ANYWHERE) -> None:
        """Adds a trouble, which opens the incident if it is the first. Each event is told once."""
        if news.event not in self.record.troubles:
            self._tell(news, [alert.id for alert in self._alerts if self._wants(alert, news)])
        self.note(news, cause, where)

    def note(self, news: News, cause: LatestTrouble, where: str) -> None:
        """Adds a trouble without telling of it."""
        record = self.record
        # Both are taken out and put back, so that the latest stands last.
        record.troubles.pop(news.event, None)
        earlier_cause = record.causes.pop(where, LatestTrouble())
        record.troubles[news.event] = news
        record.causes[where] = LatestTrouble(
            at=_later(earlier_cause.at, cause.at), slot=_later(earlier_cause.slot, cause.slot)
        )

    def end(self, news: News) -> None:
        """Ends the incident, and posts this news to whoever knows of it, also if this server lacks them."""
        record = self.record
        if record.troubles:
            self._post(news, [receiver for receiver in record.told_at if self._knows_of_it(receiver)])
        record.troubles = {}
        record.causes = {}
        record.told_at = {}
        record.reached = []
        record.marks = {}
        record.told_of_server_at = 0
        record.ends_as_a_whole = False

    def end_for(self, receiver: str, news: News) -> None:
        """Ends it for one receiver, who knows of nothing that is still wrong."""
        self._post(news, [receiver])
        del self.record.told_at[receiver]
        self.record.reached = [each for each in self.record.reached if each != receiver]

    def remind(self, *, silently: bool = False) -> None:
        """Posts the reminders that are due or, `silently`, only puts them off.

        A receiver that was added to the schedule during the incident is told now.
        """
        for alert in self._alerts:
            news = self._latest_news_for(alert)
            if news is None or self._reminder_at(alert) > self._now:
                continue
            has_unsent_alert = self.record.next_for(alert.id) is not None
            if not silently and not has_unsent_alert:
                self._post(news, [alert.id], is_reminder=True)
            self.record.told_at[alert.id] = tick_of(self._now)

    def next_reminder(self) -> float:
        times = [self._reminder_at(alert) for alert in self._alerts if self._latest_news_for(alert)]
        return min(times, default=math.inf)

    def _tell(self, news: News, receivers: list[str]) -> None:
        self._post(news, receivers)
        for receiver in receivers:
            self.record.told_at[receiver] = tick_of(self._now)

    def _post(self, news: News, receivers: list[str], is_reminder: bool = False) -> None:
        self.record.post(news, receivers, is_reminder)
        for receiver in receivers:
            sum_up(self.record, receiver)

    def _knows_of_it(self, receiver: str) -> bool:
        """Whether an alert of this incident has reached that receiver, or still may."""
        if receiver not in self.record.told_at:
            return False
        return receiver in self.record.reached or self.record.next_for(receiver) is not None

    def _latest_news_for(self, alert: Alert) -> News | None:
        for news in reversed(self.record.troubles.values()):
            if self._wants(alert, news):
                return news
        return None

    def _reminder_at(self, alert: Alert) -> float:
        return self.record.told_at.get(alert.id, 0) + alert.repeat


def _later(one: Time | None, other: Time | None) -> Time | None:
    return max((time for time in (one, other) if time), default=None)
