"""A run that has gone silent may still be running, so what people ask for waits until it has ended."""

import signal

import pytest

from tests.servers import wait_until
from tests.site import BOTH_LOCKS, HOLD, job
from tests.tracking.support import HOURLY, at
from tests.tracking.test_late_results import wait_for_silence
from tests.web.forms import Form
from tests.web.support import PASSWORDS, View

FIRST_HOLDS = f'[ "$CRONLOCK_TRIGGER" = schedule ] || touch "go-$$"; {HOLD}'


def freeze_a_run(cron, **keys):
    """Server a begins the slot of noon, and goes silent. Server b calls it dead."""
    site = cron.site
    site.write(job(command=FIRST_HOLDS, **HOURLY, on_request=True, **BOTH_LOCKS | keys), lease="3s")
    runner = cron.start_tick(0)
    site.wait_for_runs(1)
    wait_until_recorded(site)
    runner.send_signal(signal.SIGSTOP)
    wait_for_silence(site)
    cron.tick(1, "b")
    return runner


def wait_until_recorded(site):
    wait_until(lambda: '"runs"' in (site.stored("slots", "job") or ""), "the run to be recorded")


@pytest.fixture
def site_on_redis(cron, redis):
    return cron.site.using(redis)


def test_the_retry_of_a_run_that_is_cut_off_waits_and_then_finds_nothing_to_do(
    cron, chat, site_on_redis, redis, proxy_to
):
    site, proxy = site_on_redis, proxy_to(redis)
    site.write(job(command=HOLD, **HOURLY, on_request=True, on_one_server=True), lease="3s")
    runner = cron.start_tick(0, "a", "--backend", proxy.url)
    site.wait_for_runs(1)
    wait_until_recorded(site)
    proxy.stall()
    wait_for_silence(site)
    cron.tick(1, "b")
    [alert] = chat.messages
    assert "may still be running" in alert["text"] and f"retry job --at {at(0)}" in alert["text"]

    asked = site.cronlock("retry", "job", "--at", at(0), server="laptop")
    assert asked.status == 0 and "may still be running" in asked.err and "unlock job" in asked.err
    cron.tick(2, "b")
    cron.tick(3, "a")
    proxy.resume()
    site.let_go()
    runner.finish()
    cron.tick(4, "b")
    assert (cron.ran(), cron.history()) == ([0], {0: "succeeded"})


def test_a_retry_goes_ahead_once_the_server_has_ticked_without_the_run(cron, site_on_redis):
    runner = freeze_a_run(cron, without_overlapping=False)
    runner.kill()
    cron.view("retry", "job")
    cron.tick(2, "b")
    assert cron.ran() == [0]
    cron.tick(3, "a")
    assert cron.ran() == [0, 0]


def test_a_start_waits_for_the_lease_of_a_silent_run_until_its_deadline(cron, site_on_redis):
    freeze_a_run(cron).kill()
    cron.view("start", "job")
    cron.tick(59, "b")
    assert cron.ran() == [0]
    site_on_redis.let_go()
    cron.tick(61, "b")
    assert cron.ran() == [0, 1]


@pytest.mark.parametrize("words", [["retry", "--yes"], ["start", "--yes"], ["unlock", "--yes"]], ids=" ".join)
def test_a_person_can_say_that_the_server_is_down(cron, site_on_redis, words):
    freeze_a_run(cron)
    if "unlock" in words:
        cron.view("retry", "job")
    said = site_on_redis.cronlock(*words, "job", server="laptop")
    assert (said.status, "now counts as ended" in said.err) == (0, True)
    cron.tick(2, "b")
    assert len(cron.ran()) == 2


def test_backfill_asks_and_pause_names_it(cron, site_on_redis):
    site = site_on_redis
    freeze_a_run(cron)
    paused = site.cronlock("pause", "job", "--wait", server="b")
    assert "job on a has gone silent" in paused.err and "Nothing that it covers" not in paused.out
    site.cronlock("resume", "job", server="b")
    backfill = ["backfill", "job", "--from", at(0)]
    refused = site.cronlock(*backfill, server="b")
    assert (refused.status, "Is that server down?" in refused.err, cron.ran()) == (2, True, [0])
    assert (site.cronlock(*backfill, server="b", input="y\n").status, cron.ran()) == (0, [0, 0])


def test_the_form_has_a_box_for_it(cron, site_on_redis):
    freeze_a_run(cron)
    view = View(site_on_redis, env=PASSWORDS)
    form = Form(view, "/start?job=job")
    assert "job on a has gone silent" in form.page.text
    form.send()
    cron.tick(2, "b")
    assert cron.ran() == [0]
    Form(view, "/start?job=job").send({"server-is-down": "on"})
    cron.tick(3, "b")
    assert len(cron.ran()) > 1
