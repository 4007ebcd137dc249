"""A server that has gone, and those that come and go on purpose."""

import pytest

from tests.servers import wait_until
from tests.site import job
from tests.tracking.support import DAY, at, told
from tests.troubles.support import assert_told_as_listed, events, listed
from tests.web.support import View

NIGHTLY = {"cron": "0 12 * * *"}


def settle(cron, servers="ab"):
    for day in range(3):
        for server in servers:
            cron.tick(day * DAY, server)


@pytest.mark.parametrize("end", ["it is back", "it is given up", "a week"])
def test_a_server_with_a_backup_of_its_own_is_missed_until(site, cron, chat, end):
    site.write(
        job("backup", **NIGHTLY), alerts=[{"webhook": chat.url, "on": ["server_gone"], "repeat": "30d"}]
    )
    settle(cron)
    for minute in (3 * DAY, 3 * DAY + 9):
        cron.tick(minute)
    assert told(chat) == [] and events(cron) == []
    for minute in (3 * DAY + 11, 3 * DAY + 12):
        cron.tick(minute)
    [message] = chat.messages
    trouble = assert_told_as_listed(cron, message)
    assert (trouble["event"], trouble["server"], trouble["since"][:16]) == (
        "server_gone",
        "b",
        at(2 * DAY)[:16],
    )
    assert "b no longer runs its own backup" in trouble["reason"]
    assert "The ticks have stopped on b" in View(site, server="laptop").get().text

    if end == "it is back":
        cron.tick(3 * DAY + 30, "b")
    elif end == "it is given up":
        assert site.cronlock(*trouble["repair"].split()[1:]).status == 0
    cron.tick(11 * DAY if end == "a week" else 4 * DAY)
    assert chat.events == ["server_gone", "recovered"]
    assert ("server_gone", None) not in events(cron)


def test_with_no_server_left_the_list_is_not_empty(site, cron):
    site.write(job(on_one_server=True, catch_up="1d"))
    cron.tick(0)
    assert events(cron) == []
    cron.move_to(10)
    assert "no server is ticking" in listed(cron)[0]["reason"]


def test_without_alerts_the_first_tick_after_an_outage_says_that_it_ticks(site, cron, redis, proxy_to):
    proxy = proxy_to(redis)
    hourly = job(every="hour", on_one_server=True, pool="db")
    site.using(redis).write(hourly, alerts=None, pools={"db": 1}, backend=proxy.url, backend_timeout="1s")
    cron.tick(0)
    proxy.stall()
    cron.tick(60)
    proxy.resume()
    cron.tick(80)
    assert [server["seen_at"][:16] for server in cron.view("status")["servers"]] == [at(80)[:16]]


def test_containers_that_come_and_go_are_not_missed(site, cron, chat):
    site.write(job("own", **NIGHTLY))
    for day in range(4):
        cron.tick(day * DAY, f"pod-{day}")
        cron.tick(day * DAY + 30, f"other-{day}")
    assert told(chat) == [] and events(cron) == []


def test_a_server_whose_jobs_any_other_runs_is_not_missed(site, cron, chat):
    site.write(job(on_one_server=True, **NIGHTLY))
    settle(cron)
    for minute in (3 * DAY, 3 * DAY + 30):
        cron.tick(minute)
    assert told(chat) == [] and events(cron) == []


def test_a_work_that_ends_in_order_is_not_missed(site, cron, chat):
    site.write(job(**NIGHTLY))
    settle(cron)
    cron.move_to(2 * DAY + 5)
    worker = site.start("work", server="b")
    wait_until(
        lambda: at(2 * DAY + 5)[:16] in cron.view("status")["servers"][-1]["seen_at"], "it to announce itself"
    )
    worker.terminate()
    worker.finish()
    for minute in (3 * DAY, 3 * DAY + 30):
        cron.tick(minute)
    assert told(chat) == [] and events(cron) == []


@pytest.mark.parametrize("settings", [{}, {"alerts": None}])
def test_an_edit_that_puts_the_next_slot_off_makes_no_server_seem_gone(site, cron, chat, settings):
    site.write(job(**NIGHTLY), **settings)
    settle(cron)
    site.write(job(cron="0 12 1 * *"), **settings)
    for minute in (2 * DAY + 10, 3 * DAY + 30):
        assert [cron.tick(minute, server).err for server in "ab"] == ["", ""]
    assert told(chat) == [] and events(cron) == []
