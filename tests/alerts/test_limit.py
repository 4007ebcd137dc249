"""The limit on the messages of a minute lets no alert wait for long, and no outbox grow."""

from contextlib import closing
from datetime import datetime

import pytest

from cronlock.alerts.outbox import Outbox
from cronlock.backend.client import Backend
from cronlock.records.incidents import News, change_alert_records
from cronlock.schedule.load import load
from tests.site import job, minute

# Too many for a message each, so theirs uses up the minute.
CROWD = [f"other {number}" for number in range(6)]


@pytest.fixture
def tell(site, chat):
    """`tell(minute, event, *jobs)` does what a server does that knows only of those jobs' news."""
    site.write(job(command='test -z "$BROKEN"'))
    schedule = load(str(site.path))
    [alert] = schedule.alerts

    def post_and_send(number, event, *names):
        def post(record):
            record.post(News(event=event), [alert.id])

        now = datetime.fromisoformat(minute(number)).timestamp()
        change_alert_records(backend, dict.fromkeys(names, post), [alert])
        Outbox(backend, schedule, alert, now, pytest.fail).send(list(names))

    with closing(Backend(schedule.backend, schedule.namespace)) as backend:
        yield post_and_send


def events_of(chat, name):
    return [message["event"] for message in chat.messages if message["job"] == name]


def test_an_alert_that_found_no_room_goes_before_newer_news_can_use_up_the_next_minute(chat, tell):
    tell(0, "failed", *CROWD)
    tell(0, "failed", "late")
    assert len(chat.messages) == 1
    tell(1, "failed", "newer")
    assert [message["job"] for message in chat.messages[1:]] == ["late", "newer"]


def test_a_job_that_fails_and_recovers_faster_than_messages_may_go_keeps_its_incident_open(site, chat, tell):
    tell(0, "recovered", *CROWD)
    for broken in ["yes", ""] * 3:
        site.tick(0, "--force", "job", env={"BROKEN": broken})
    assert events_of(chat, "job") == ["failed"]
    site.tick(1)
    site.tick(2)
    assert events_of(chat, "job") == ["failed", "recovered", "failed", "recovered"]
