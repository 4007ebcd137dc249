"""No alert is dropped, and whoever was told of a trouble is told of its end."""

import json
import time
from contextlib import closing

import pytest

from cronlock.alerts.message import about_one
from cronlock.alerts.outbox import send_due_alerts
from cronlock.alerts.summing_up import sum_up
from cronlock.backend.client import Backend
from cronlock.backend.keys import encode
from cronlock.records.incidents import AlertRecord, News, change_alert_records
from cronlock.schedule.load import load
from tests.site import job, minute
from tests.tick.test_notices import Mailbox

UNTIL_FIXED = "test -e fixed"
DAILY = {"cron": "0 12 * * *"}


def writes_to(name, **filters):
    return {"command": f"cat >> {name}", **filters}


def events_in(site, name):
    return [json.loads(line)["event"] for line in site.read(name).splitlines()]


def test_a_receiver_that_is_down_for_hours_hears_of_all_that_came_and_went(site, chat):
    site.write(job(command='test "$CRONLOCK_SLOT" != "$BAD"', cron="*/20 * * * *"))
    chat.status = 500
    for number in range(0, 240, 20):
        site.tick(number, env={"BAD": minute(number) if number in (0, 60) else ""})
    chat.status = 200
    site.tick(240)
    assert chat.events == ["failed", "recovered"]
    text = chat.messages[0]["text"]
    assert all(minute(number) in text for number in (0, 20, 60)) and "Not sent before: failed" in text


def test_a_sender_that_is_held_up_as_it_renews_its_lease_leaves_the_alert_to_the_next(site, chat, redis):
    class HeldUp(Backend):
        def write(self, *batches):
            made = super().write(*batches)
            if all(":sending:" in write.key and write.old and write.new for [write] in batches):
                time.sleep(self.patience + 1.1)
            return made

    site.using(redis).write(job())
    schedule = load(str(site.folder / "schedule.yaml"))
    receivers = [alert.id for alert in schedule.alerts]
    for kind, events in [(HeldUp, []), (Backend, ["failed"])]:
        with closing(kind(schedule.backend, schedule.namespace, patience=1)) as backend:
            post = {"job": lambda record: record.outbox or record.post(News(), receivers)}
            records = change_alert_records(backend, post, schedule.alerts)
            send_due_alerts(backend, schedule, records, time.time(), print)
        assert chat.events == events


def test_a_thousand_alerts_that_wait_are_all_counted_in_a_record_of_bounded_size():
    record = AlertRecord(None)
    for number in range(1000):
        record.post(News(slot=number + 1), ["down", "up"])
        del record.outbox[-1].tries["up"]
        sum_up(record, "down")
        value = encode(record.stored())
        record = AlertRecord(value)
    summary, *others = [unsent.news for unsent in record.outbox]
    assert len(value) < 7000
    assert 1 + len(summary.earlier) + summary.more_earlier + len(others) == 1000
    assert f"{summary.more_earlier} more alerts" in about_one("default", "job", summary).line


@pytest.mark.parametrize("lacking", ["first", "second"])
def test_a_receiver_that_one_servers_file_lacks_is_told_of_the_end_by_another(site, lacking):
    both = [writes_to("first"), writes_to("second")]
    only_one = [alert for alert in both if lacking not in alert["command"]]
    for number, server, alerts in [(0, "a", both), (1, "b", only_one), (2, "a", both), (3, "b", only_one)]:
        site.write(job(command="true" if number else "false", on_one_server=True), alerts=alerts)
        site.tick(number, server=server)
    assert events_in(site, "first") == events_in(site, "second") == ["failed", "recovered"]


def test_a_receiver_with_a_new_place_and_new_filters_is_told_of_the_end_and_its_neighbour_is_not(site):
    site.write(job(command="false"), alerts=[writes_to("told")])
    site.tick(0)
    site.write(job(), alerts=[writes_to("new"), writes_to("told", on="died")])
    site.tick(1)
    assert (events_in(site, "told"), events_in(site, "new")) == (["failed", "recovered"], [])


def test_what_waits_for_a_wrong_address_goes_to_the_right_one(site):
    for number, alert in enumerate([{"command": "false"}, writes_to("told")]):
        site.write(job(command="false", **DAILY), alerts=[alert])
        site.tick(number)
    assert events_in(site, "told") == ["failed"]


def test_a_greylisted_address_gets_its_alerts_later_and_in_order_and_holds_no_other_up(site):
    def got(address):
        mails = zip(mailbox.mails, mailbox.recipients, strict=True)
        return ["recovered" in mail["Subject"] for mail, recipients in mails if address in recipients]

    with Mailbox() as mailbox:
        alerts = [{"email": ["grey@x.test", "ops@x.test"]}]
        site.write(job(command=UNTIL_FIXED), alerts=alerts, smtp=f"smtp://127.0.0.1:{mailbox.port}")
        mailbox.greylisted = ["grey@x.test"]
        assert "A later tick will try grey@x.test again" in site.tick(0).err
        for number in (1, 2, 3):
            site.tick(number)
        mailbox.greylisted = []
        (site.folder / "fixed").touch()
        site.tick(4)
        assert got("ops@x.test") == [False, True]
        site.tick(5)
        assert got("grey@x.test") == got("ops@x.test") == [False, True]
