"""Every reader of the list says the same: what is wrong, since when, and what to do."""

import re
from pathlib import Path

from cronlock.reports.status import STATES
from cronlock.schedule.alerts import EVENTS
from tests.servers import wait_until
from tests.site import job
from tests.tracking.support import DAY, HOURLY, at
from tests.troubles.support import listed
from tests.web.support import View

DOCS = Path(__file__).parents[2] / "docs"


def status_text(cron):
    return cron.site.cronlock("status", server="laptop").out


def test_the_pages_show_what_status_lists_and_are_green_only_without_it(site, cron):
    site.write(job("upload", on_success="test -e fixed", **HOURLY), job("billing", every="year"))
    site.cronlock("pause", "billing")
    for minute in (0, DAY):
        cron.tick(minute)
    cron.move_to(DAY + 1)
    by_job = {trouble["job"]: trouble for trouble in listed(cron)}
    assert {name: each["event"] for name, each in by_job.items()} == {
        "billing": "paused",
        "upload": "hook_failed",
    }

    view = View(site, server="laptop")
    fleet = view.get().text
    assert "2 jobs need attention" in fleet
    for name, trouble in by_job.items():
        pages = [fleet, *(view.get(f"/jobs/{each}").text for each in by_job)]
        shown = [trouble["reason"] in page and trouble["repair"] in page for page in pages]
        assert shown == [True, *(each == name for each in by_job)]
        assert cron.view("status", name)["troubles"] == [trouble]
    assert "verdict plain is-fine" not in view.get("/jobs/upload").body

    (site.folder / "fixed").touch()
    site.cronlock("resume", "billing")
    cron.tick(DAY + 60)
    assert listed(cron) == []
    assert "attention" not in view.wait_for("Everything is all right").text
    wait_until(lambda: "verdict plain is-fine" in view.get("/jobs/upload").body, "its page to be green")


def test_a_reminder_says_since_when(site, cron, chat):
    jobs = [job("failing", "false", on_one_server=True, **HOURLY), job("broken", cron="never")]
    site.write(*jobs, alerts=[{"webhook": chat.url, "repeat": "90m"}])
    for minute in (0, 60, 95):
        cron.move_to(minute)
        site.cronlock("run")
    reminders = {each["job"]: each["text"] for each in chat.messages if "Reminder" in each["text"]}
    assert reminders.keys() == {"failing", "broken"}
    assert all(f"since {at(0)[:16]}" in text for text in reminders.values())


def test_status_advises_no_retry_while_one_waits(site, cron):
    site.write(job(command="false", on_request=True, on_one_server=True, **HOURLY))
    cron.tick(0)
    retry = f"cronlock retry job --at {at(0)}"
    assert listed(cron)[0]["repair"] == retry and retry in status_text(cron)

    request = site.cronlock(*retry.split()[1:], "--json").json
    assert listed(cron)[0]["repair"] == f"cronlock why job --at {at(0)}"
    assert "cronlock retry" not in status_text(cron) and request["id"] in status_text(cron)

    site.cronlock("stop", "job", "--request", request["id"])
    assert listed(cron)[0]["repair"] == retry and retry in status_text(cron)


def test_status_names_a_failed_request_and_the_command_that_repeats_it(site, cron):
    refund = {"name": "refund", "command": 'test "$ORDER" = 2', "on_request": True, "params": {"ORDER": {}}}
    site.write(refund)
    ids = []
    for order in (1, 2):
        cron.move_to(order)
        ids.append(site.cronlock("start", "refund", "-p", f"ORDER={order}", "--json").json["id"])
        cron.tick(order)
    [trouble] = listed(cron)
    assert ids[0] in trouble["reason"] and trouble["repair"] == "cronlock start refund -p ORDER=1"
    text = status_text(cron)
    assert ids[0] in text and trouble["repair"] in text and ids[1] not in text


def test_a_slot_that_is_marked_as_done_is_the_last_run_only_once_its_time_has_come(site, cron):
    site.write(job(on_one_server=True, **HOURLY))
    cron.tick(0)
    site.cronlock("mark-done", "job", "--at", at(60))
    assert cron.view("status")["jobs"][0]["last"]["slot"] == at(0)
    cron.tick(60)
    assert cron.view("status")["jobs"][0]["last"]["outcome"] == "marked_done"


def test_the_manual_has_every_state_as_the_json_spells_it():
    [sentence] = re.findall(r"A job's `state`.*?\n\n", (DOCS / "reference/results.md").read_text(), re.S)
    assert [state for state in STATES if f"`{state}`" not in sentence] == []


def test_you_were_paged_has_every_event_on_one_screen():
    page = (DOCS / "guide/6-you-were-paged.md").read_text()
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", page, re.M))
    assert [event for event in EVENTS if f"`{event}`" not in first_cells] == ["recovered"]
    assert len(page.splitlines()) <= 32 and len(page.split()) <= 480
