"""A pause that somebody has forgotten."""

import re
import socket
from urllib.parse import unquote, urlsplit

import pytest

from tests.site import job
from tests.tracking.support import ALL, DAY, at, told
from tests.troubles.support import assert_told_as_listed, events


@pytest.mark.parametrize("name", ["job", None])
def test_a_pause_without_an_end_is_told_daily_although_no_job_is_due(site, cron, chat, name):
    site.write(job(every="year"))
    cron.tick(0)
    cron.move_to(5)
    site.cronlock("pause", *filter(None, [name]), "--reason", "deploy")
    for minute in (DAY + 1, DAY + 4):
        cron.tick(minute)
    assert told(chat) == [] and events(cron) == []
    for minute in (DAY + 6, DAY + 7, 2 * DAY):
        cron.tick(minute)
    assert told(chat) == [("paused", name)]
    trouble = assert_told_as_listed(cron, chat.messages[0])
    assert trouble["since"][:16] == at(5)[:16] and "with no end (deploy)" in trouble["reason"]
    cron.tick(2 * DAY + 7)
    assert "] Reminder: " in chat.messages[1]["text"]

    site.cronlock(*trouble["repair"].split()[1:])
    assert events(cron) == []
    for minute in (2 * DAY + 8, 2 * DAY + 9):
        cron.tick(minute)
    assert told(chat)[2:] == [("recovered", name)]


def test_a_pause_with_an_end_and_a_paused_server_are_no_trouble(site, cron, chat):
    site.write(job(cron="0 12 * * *", on_one_server=True, **ALL))
    cron.tick(0)
    site.cronlock("pause", "job", "--for", "60h")
    site.cronlock("pause", "--server", "b")
    for day in (1, 2, 3):
        cron.tick(day * DAY)
        assert events(cron) == []
    assert cron.ran() == [0, DAY, 2 * DAY, 3 * DAY] and told(chat) == []


@pytest.mark.parametrize("ticks", [[DAY, 2 * DAY], []], ids=["seen by ticks", "seen by none"])
def test_a_slot_of_all_whose_window_closes_under_a_pause_is_missed(site, cron, chat, ticks):
    site.write(job(cron="0 12 * * *", on_one_server=True, catch_up={"within": "36h", "slots": "all"}))
    cron.tick(0)
    site.cronlock("pause", "job")
    for minute in [*ticks, 3 * DAY]:
        cron.tick(minute)
    assert sorted(set(told(chat))) == sorted(events(cron)) == [("missed", "job"), ("paused", "job")]
    assert cron.verdict(DAY) == "missed" and cron.owed() == [2 * DAY, 3 * DAY]
    assert any("its window closed under a pause" in message["text"] for message in chat.messages)


def test_a_receiver_hears_of_the_pauses_of_its_own_jobs_and_of_the_fleet(site, cron, chat):
    jobs = [job("ours", every="year", tags=["billing"]), job("theirs", every="year")]
    site.write(*jobs, alerts=[{"webhook": chat.url, "tags": ["billing"]}])
    site.cronlock("pause", "ours", "theirs")
    site.cronlock("pause")
    cron.tick(DAY + 1)
    assert set(told(chat)) == {("paused", "ours"), ("paused", None)}


def test_without_alerts_one_tick_of_the_fleet_prints_it(site, cron):
    site.write(job(), alerts=None)
    site.cronlock("pause", "job")
    ticks = [(DAY + 1, "a"), (DAY + 1, "b"), (DAY + 2, "a")]
    printed = [cron.tick(minute, server).err.count("Next: cronlock resume job") for minute, server in ticks]
    assert printed == [1, 0, 0]


@pytest.mark.slow
def test_bytes_grow_in_proportion_to_the_troubles(site, cron, chat, redis):
    site.using(redis)

    def cost_of(jobs):
        site.write(*(job(f"job{number}", every="year") for number in range(jobs)), namespace=f"n{jobs}")
        cron.move_to(0)
        site.cronlock("pause", "job*")
        chat.messages.clear()
        before = _bytes_moved(redis)
        cron.tick(DAY + 1)
        assert [len(message["jobs"]) for message in chat.messages] == [jobs]
        return _bytes_moved(redis) - before

    assert cost_of(500) < 12 * cost_of(50)


def _bytes_moved(redis):
    address = urlsplit(redis.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        login = f"AUTH {unquote(address.password)}\r\n" if address.password else ""
        connection.sendall(f"{login}INFO stats\r\nQUIT\r\n".encode())
        stats = connection.makefile().read()
    return sum(map(int, re.findall(r"total_net_(?:in|out)put_bytes:(\d+)", stats)))
