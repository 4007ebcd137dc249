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
        change_alert_records(
            backend, dict.fromkeys(failed, lambda record: record.post(News(), [alert.id])), [alert]
        )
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


def test_the_tries_become_rare_but_go_on_until_the_alert_arrives(chat, send_at):
    chat.status = 500
    send_at(0, "job")
    for number in range(1, 300):
        send_at(number)
    assert len(chat.requests) == 24
    chat.status = 200
    send_at(315)
    assert chat.events == ["failed"]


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


def test_mail_has_its_sender_and_a_refused_address_costs_the_others_nothing(site):
    with Mailbox() as mailbox:
        alerts = [{"email": {"to": ["gone@x.test", "ops@x.test"], "from": "cron@x.test"}}]
        command = r"printf '\033[31m\033[Ksee Next: cronlock docs\033[m\n'; test -e fixed"
        site.write(job(command=command), alerts=alerts, smtp=f"smtp://127.0.0.1:{mailbox.port}")
        assert "did not reach everyone: 127.0.0.1 refused gone@x.test" in site.tick(0).err
        site.tick(1)
        (site.folder / "fixed").touch()
        site.tick(2)
        failed, recovered = mailbox.mails
        assert site.cronlock("test-alerts").status == 1
    assert failed["From"] == "cron@x.test" and "job has recovered" in recovered["Subject"]
    assert failed["Subject"].endswith(": see Next: cronlock docs") and "\x1b" not in failed.get_content()


def test_mail_that_nobody_got_is_tried_again(site):
    with Mailbox() as mailbox:
        alerts = [{"email": "gone@x.test"}]
        site.write(job(command="false"), alerts=alerts, smtp=f"smtp://127.0.0.1:{mailbox.port}")
        assert "refused gone@x.test. A later tick will try again" in site.tick(0).err


def test_check_knows_the_chats_that_need_apprise(site):
    workflow = f"workflows/{SECRET}/triggers/manual/paths/invoke?sig={SECRET}"
    chats = {
        f"https://prod-1.westus.logic.azure.com:443/{workflow}": "Teams",
        f"https://a.b.environment.api.powerplatform.com/powerautomate/automations/direct/{workflow}": "Teams",
        f"https://chat.googleapis.com/v1/spaces/{SECRET}/messages?key={SECRET}": "Google Chat",
        f"https://discord.com/api/webhooks/1/{SECRET}": "discord://ID/TOKEN",
        f"https://ptb.discordapp.com/api/v10/webhooks/1/{SECRET}?wait=true": "discord://ID/TOKEN",
    }
    fine = [f"https://discord.com/api/webhooks/1/{SECRET}/slack", "https://x.test/chat.googleapis.com/a"]
    site.write(job(), alerts=[{"webhook": url} for url in [*chats, *fine]])
    result = site.cronlock("check")
    warnings = [line for line in (result.out + result.err).splitlines() if "alerts: webhook" in line]
    assert result.status == 0 and SECRET not in str(result)
    assert all(
        name in line and "apprise" in line for name, line in zip(chats.values(), warnings, strict=True)
    )


def test_the_stored_names_of_receivers_are_those_of_version_0_2(site):
    filters = [{}, {"tags": ["billing"]}, {"on": "failed"}]
    site.write(job(tags=["billing"]), alerts=[{"command": "true", **each} for each in filters])
    assert [alert.id for alert in load(str(site.path)).alerts] == [
        "command-1",
        "command-4b3835a7-1",
        "command-7841fb2d-1",
    ]
