"""What receivers get, and what happens when they do not take it."""

import json
import re
import signal

import pytest

from cronlock.alerts.outbox import Outbox
from cronlock.backend.client import Backend
from cronlock.records.incidents import News, change_alert_records
from cronlock.schedule.load import load
from tests.alerts.conftest import HANG, SECRET
from tests.servers import wait_until
from tests.site import job, minute
from tests.tick.test_notices import Mailbox

MARKUP = "@channel <!here> <https://x.test|click> [a](https://x.test) &#64;all & =?utf-8?q?=0ABcc:_x?="
DAILY = {"cron": "0 12 * * *"}


@pytest.fixture
def send_at(site, chat):
    """`send_at(minute, *jobs)` adds a failure of each job to the outbox, and sends. Returns the warnings."""
    site.write(job())
    schedule, names = load(str(site.path)), []
    backend, [alert] = Backend(schedule.backend, schedule.namespace), schedule.alerts

    def send(number, *failed):
        names.extend(failed)
        change_alert_records(backend, dict.fromkeys(failed, lambda record: record.post(News(), [alert.id])))
        Outbox(backend, schedule, alert, number * 60, (warnings := []).append).send(names)
        return warnings

    yield send
    backend.close()


def test_a_jobs_output_is_plain_text_in_chat_and_mail(site, chat):
    with Mailbox() as mailbox:
        alerts = [
            {"webhook": chat.url},
            {"apprise": chat.url.replace("http", "json")},
            {"email": "ops@x.test"},
        ]
        site.write(
            job(command=f"echo '{MARKUP}'; false"), alerts=alerts, smtp=f"smtp://127.0.0.1:{mailbox.port}"
        )
        site.tick()
    texts = [message.get("text") or message["message"] for message in chat.messages]
    assert len(texts) == 2 and set(chat.requests) == {"application/json"}
    for text in texts:
        assert "click" in text and not re.search(r"@\w|[<>\n]|\]\(|&#", text)
    assert any(" &amp; " in text for text in texts)
    [mail] = mailbox.mails
    assert "job failed" in mail["Subject"] and "\n" not in mail["Subject"] and MARKUP in mail.get_content()


@pytest.mark.parametrize("status", [302, 429])
def test_a_later_tick_on_any_server_tries_again_and_the_url_stays_secret(site, chat, status):
    site.write(job(command="false", **DAILY))
    chat.status = status
    first = site.tick(0)
    assert first.status == 1 and f"HTTP status {status}" in first.err
    chat.status = 200
    assert site.tick(1, server="b") == (0, "", "")
    assert (chat.events, len(chat.requests)) == (["failed"], 2)
    files = [path for path in site.root.rglob("*") if path.is_file() and path != site.path]
    assert SECRET not in first.err and not any(SECRET.encode() in path.read_bytes() for path in files)


def test_the_tries_are_bounded(chat, send_at):
    chat.status = 500
    warnings = send_at(0, "job") + [warning for number in range(1, 300) for warning in send_at(number)]
    assert len(chat.requests) == 10 and "last try" in warnings[-1]


def test_failures_that_come_one_by_one_cannot_flood_a_channel(chat, send_at):
    for number in range(30):
        send_at(0, f"job {number}")
    send_at(1)
    assert [len(message.get("jobs", "1")) for message in chat.messages] == [1, 1, 1, 1, 1, 25]


def test_a_receiver_that_hangs_delays_no_job_and_a_killed_sender_loses_nothing(site, chat):
    after_the_request = "until [ -e asked ]; do sleep 0.05; done"
    jobs = job("broken", "false", **DAILY), job("waits", after_the_request, **DAILY), job("last", **DAILY)
    site.write(*jobs, backend_timeout="1s")
    chat.status = HANG
    sender = site.start_tick(0)
    wait_until(lambda: chat.requests, "the request")
    (site.folder / "asked").touch()
    wait_until(
        lambda: site.stored("runs", "last") and "succeeded" in site.stored("runs", "last"), "the last job"
    )
    assert "not taken" not in sender.err
    sender.send_signal(signal.SIGKILL)
    chat.status = 200
    wait_until(lambda: not site.stored("sending", "webhook-1"), "its lease to run out")
    site.tick(1, server="b")
    assert [(each["job"], each["slot"]) for each in chat.messages] == [("broken", minute(0))]


def test_test_alerts_says_which_arrived(site, chat):
    alerts = [{"webhook": chat.url}, {"command": "cat > sample"}, {"command": "exit 4"}]
    site.write(job(), alerts=[*alerts, {"apprise": f"unknown://{SECRET}"}])
    result = site.cronlock("test-alerts", "--json")
    assert (result.status, [each["arrived"] for each in result.json]) == (1, [True, True, False, False])
    assert chat.events == [json.loads(site.read("sample"))["event"]] == ["test"]
    assert SECRET not in str(result) + str(site.cronlock("test-alerts"))
