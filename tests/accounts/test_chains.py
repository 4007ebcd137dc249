"""A slot that needs another job runs, or somebody hears why it cannot."""

import shlex

import pytest

from tests.accounts.support import DAY, told
from tests.site import job

DAILY = {"every": "day", "at": "13:00", "on_one_server": True}


@pytest.mark.xfail(strict=True, reason="nothing is sent")
def test_a_team_hears_at_once_that_its_job_is_blocked_by_one_that_its_alert_does_not_cover(site, cron, chat):
    site.write(
        job("extract", "false", **DAILY),
        job("bill", every=None, needs="extract", tags=["billing"]),
        alerts=[{"webhook": chat.url, "tags": ["billing"], "repeat": "30d"}],
    )
    cron.tick(60)
    assert told(chat) == [("blocked", "bill")]
    assert "extract" in chat.messages[0]["text"]
    assert cron.verdict(60, "bill") == "skipped_needs"
    cron.tick(DAY + 60)
    cron.tick_for_alerts(2 * DAY + 60)
    assert (told(chat), cron.ran("bill")) == ([("blocked", "bill")], [])
    assert (cron.metrics("bill")["missed_slots"], cron.owed("bill")) == (2, [2 * DAY + 60])


@pytest.mark.xfail(strict=True, reason="nobody is told")
def test_a_job_that_needs_a_slot_from_before_it_was_installed_is_blocked_and_the_alert_frees_it(
    site, cron, chat
):
    site.write(job("monthly", every="month", on_one_server=True), job("daily", **DAILY, needs="monthly"))
    for minute in (0, 60):
        cron.tick(minute)
    assert told(chat) == [("blocked", "daily")]
    assert (cron.ran("daily"), cron.verdict(60, "daily")) == ([], "skipped_needs")
    program, *arguments = shlex.split(chat.messages[0]["text"].rpartition("Next: ")[2])
    assert (program, site.cronlock(*arguments).status) == ("cronlock", 0)
    cron.tick(61)
    cron.assert_accounts("daily", succeeded=[60])


@pytest.mark.xfail(strict=True, reason="its window has closed by the next tick")
def test_each_slot_runs_although_its_server_always_ticks_just_before_the_one_that_it_needs(site, cron, chat):
    site.write(job("extract", hosts=["a"], on_one_server=True), job("load", hosts=["b"], needs="extract"))
    for minute in range(5):
        for server in "ba":
            cron.tick(minute, server)
    cron.assert_accounts("load", succeeded=[0, 1, 2, 3], owed=[4])
    assert told(chat) == []
