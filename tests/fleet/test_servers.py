"""Servers that come and go."""

import json
import time

import pytest

from cronlock.records.lists import read_entries
from cronlock.records.schedule_files import announcing_file, name_clashes
from cronlock.records.servers import announcing_server, read_servers, signing_off, still_ticking
from cronlock.schedule.load import load
from tests.fleet.support import connect, move_clock
from tests.servers import wait_until
from tests.site import HOLD, job


@pytest.fixture
def client(site):
    with connect(site) as backend:
        yield backend


@pytest.fixture
def schedule(site):
    site.write(job(on_one_server=True))
    return load(str(site.path))


@pytest.fixture
def announce(client, schedule, monkeypatch):
    def as_server(name, due_in=60, schedule=schedule):
        monkeypatch.setenv("CRONLOCK_SERVER", name)
        client.update(announcing_server(client, schedule, None, time.time() + due_in))

    return as_server


def ticking(client):
    return [server.name for server in still_ticking(read_servers(client), time.time())]


def status(site, **options):
    shown = site.cronlock("status", "--json", **options).json
    return [server["name"] for server in shown["servers"]], shown["warnings"]


@pytest.mark.parametrize(("options", "most"), [({}, 4), ({"schedule": None}, 5)], ids=["run", "exec"])
def test_a_container_with_a_new_name_every_minute_leaves_nothing_behind(
    client, announce, monkeypatch, options, most
):
    for number in range(30):
        announce(f"pod-{number}", **options)
        move_clock(monkeypatch, 60)
    assert [server.name for server in read_servers(client)] == [f"pod-{n}" for n in range(30 - most, 30)]


def test_a_server_counts_until_it_lets_a_tick_go_by_or_signs_off(client, announce, monkeypatch):
    announce("weekly", due_in=7 * 86400)
    announce("dead")
    move_clock(monkeypatch, 120)
    assert ticking(client) == ["dead", "weekly"]
    move_clock(monkeypatch, 6 * 86400)
    announce("worker")
    assert ticking(client) == ["weekly", "worker"]
    client.update(signing_off(client))
    assert ticking(client) == ["weekly"]
    announce("worker")
    assert ticking(client) == ["weekly", "worker"]


def test_an_entry_of_an_earlier_release_counts_until_others_tick_without_it(client, announce, monkeypatch):
    now = time.time()
    old = {"seen_at": now, "schedule": "abc"}
    entries = {"first": old, "second": old | {"file": "schedule.yaml"}, "other": old | {"file": "daily.yaml"}}
    entries |= {"downgraded": entries["second"] | {"until": now - 9000}}
    client.put(client.key("servers"), json.dumps({"entries": entries}), 86400)
    assert ticking(client) == sorted(entries)
    move_clock(monkeypatch, 3600)
    # The first release named no file, so it counts for one tick.
    assert ticking(client) == ["downgraded", "other", "second"]
    announce("new")
    assert [server.name for server in read_servers(client)] == ["new", "other"]


def test_a_wrong_clock_drops_nobody(redis_fleet, moved_clock):
    redis_fleet.write(job())
    redis_fleet.tick(server="right")
    for name, seconds in [("behind", -3600), ("ahead", 7200)]:
        moved_clock.move(seconds)
        redis_fleet.tick(server=name, env=moved_clock.env)
    names, warnings = status(redis_fleet)
    assert names == ["ahead", "behind", "right"] and len(warnings) == 2


def test_the_schedules_differ_only_until_the_old_server_has_missed_its_ticks(site, moved_clock):
    site.write(job())
    site.tick(server="before")
    site.write(job(), job("added"))
    site.tick(1, server="after")
    assert "schedules differ" in status(site)[1][0]
    moved_clock.move(300)
    site.tick(2, server="after", env=moved_clock.env)
    assert status(site, env=moved_clock.env) == (["after"], [])


def test_work_signs_off(site):
    site.write(job(cron="0 0 1 1 *"))
    worker = site.start("work")
    wait_until(lambda: site.stored("servers"), "the announcement")
    assert status(site)[0] == ["a"]
    worker.terminate()
    worker.finish()
    assert status(site)[0] == []


def test_the_lease_of_a_server_that_has_left_the_list_is_still_found(redis_fleet):
    site = redis_fleet
    site.write(job(command=HOLD, without_overlapping=True, overlap_scope="server"))
    site.start_tick(server="pod")
    wait_until(lambda: site.stored("runs", "job") and site.stored("servers"), "the run to be recorded")
    site.server.call("DEL", f"cronlock:1:{site.settings['namespace']}:servers")
    assert "pod" in site.cronlock("unlock", "job", "--yes").out
    assert site.stored("lease", "job", "pod") is None


def test_the_paths_of_earlier_deploys_leave_and_a_clash_is_still_noticed(client, schedule, monkeypatch):
    def tick(path):
        client.update(announcing_file(client, path, schedule.jobs, {}))
        move_clock(monkeypatch, 60)

    for number in range(30):
        tick(f"/releases/{number}/schedule.yaml")
    assert len(read_entries(client, "files")) == 3 and not any(name_clashes(read_entries(client, "files")))
    tick("/other/schedule.yaml")
    tick("/releases/29/schedule.yaml")
    assert len(list(name_clashes(read_entries(client, "files")))) == 1
