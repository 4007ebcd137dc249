"""An incident: it opens with the first trouble, is recalled after `repeat`, and ends with a success. Pure."""

import math
from collections.abc import Callable, Sequence

from cronlock.records.incidents import AlertRecord, LatestTrouble, News
from cronlock.schedule.alerts import Alert
from cronlock.slots.timetable import tick_of

# The name for a cause that a success on any server ends.
ANYWHERE = ""


class Incident:
    """`alerts` are those that cover its job."""

    def __init__(
        self,
        record: AlertRecord,
        alerts: Sequence[Alert],
        now: float,
        wants: Callable[[Alert, News], bool] = lambda alert, news: news.event in alert.on,
    ) -> None:
        self.record = record
        self._wants = wants
        self._alerts = alerts
        self._now = now

    def add(
        self, news: News, cause: LatestTrouble, where: str = ANYWHERE, is_always_news: bool = False
    ) -> None:
        """Each event is told once in an incident, so that `slow` does not hide the `failed` after it."""
        record = self.record
        earlier = record.troubles.pop(news.event, None)
        # An error in the schedule has no slot, and must not hide a run's failure.
        if not earlier or is_always_news or (news.slot and not earlier.slot):
            self._tell(news, [alert for alert in self._alerts if self._wants(alert, news)])
        record.troubles[news.event] = news
        older = record.causes.pop(where, LatestTrouble())
        both = zip(older, cause._replace(heard_at=self._now), strict=True)
        record.causes[where] = LatestTrouble._make(max(filter(None, pair), default=None) for pair in both)

    def end(self, news: News | None) -> None:
        record = self.record
        if news and record.troubles:
            told = (
                alert
                for alert in self._alerts
                if alert.id in record.told_at and (alert.id in record.reached or record.next_for(alert.id))
            )
            record.post(news, [alert.id for alert in told])
        record.troubles, record.causes, record.told_at, record.reached = {}, {}, {}, []

    def remind(self, *, silently: bool = False) -> None:
        """A receiver that was added to the schedule during the incident is told now."""
        for alert in self._alerts:
            if (news := self._latest_for(alert)) and self._reminder_at(alert) <= self._now:
                if not silently and not self.record.next_for(alert.id):
                    self.record.post(news, [alert.id], is_reminder=True)
                self.record.told_at[alert.id] = tick_of(self._now)

    def next_reminder(self) -> float:
        return min(map(self._reminder_at, filter(self._latest_for, self._alerts)), default=math.inf)

    def _tell(self, news: News, alerts: list[Alert]) -> None:
        self.record.post(news, [alert.id for alert in alerts])
        self.record.told_at |= {alert.id: tick_of(self._now) for alert in alerts}

    def _latest_for(self, alert: Alert) -> News | None:
        return next(
            (news for news in reversed(self.record.troubles.values()) if self._wants(alert, news)), None
        )

    def _reminder_at(self, alert: Alert) -> float:
        return self.record.told_at.get(alert.id, 0) + alert.repeat
