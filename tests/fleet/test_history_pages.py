"""History's head and pages, under races, lost replies and crashes."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from cronlock.backend.client import Update
from cronlock.records.history import OWED, RUNS, SKIPS, read_heads, read_runs, write_history
from cronlock.records.journal import Journal
from cronlock.records.leases import heartbeat
from cronlock.records.run import Run
from cronlock.stores import Write
from tests.fleet.support import START, connect, move_clock


@pytest.fixture
def client(redis_fleet):
    with connect(redis_fleet) as backend:
        yield backend


def run(number, outcome="succeeded", **facts):
    usual = {"run_id": f"{number:032}", "started_at": START + number, "pid": 1}
    usual |= {} if outcome == "running" else {"seconds": 0.5}
    return Run("job", START + number, outcome, **usual | facts)


def write_each(backend, numbers):
    for number in numbers:
        write_history(backend, [run(number)])


def found(backend, **limits):
    return sorted(each.slot - START for each in read_runs(backend, ["job"], **limits))


def head(backend, kind=RUNS):
    return next(read_heads(backend, kind, ["job"]))


def everything_stored(site):
    keys = site.server.call("KEYS", f"cronlock:1:{site.settings['namespace']}:*")
    return {key: site.server.call("GET", key) for key in keys}


def test_the_head_stays_short_the_store_bounded_and_both_say_what_they_lack(redis_fleet, client):
    for number in range(1100):
        write_history(client, [run(number)])
        slots = [each.slot for each in head(client).entries()]
        assert slots[0] == START + number and len(slots) <= 8
        assert head(client).dropped_through == (slots[-1] - 1 if number >= 8 else 0)
    kept = found(client)
    assert kept == list(range(kept[0], 1100)) and 1000 <= len(kept) <= 1016
    assert head(client).forgotten_through == START + kept[0] - 1
    assert head(client).counts == {"succeeded": 1100}
    assert len(everything_stored(redis_fleet)) == 127


@pytest.mark.usually_on("file", "redis", "memcached", "postgresql")
def test_racing_servers_lose_no_entry_and_store_none_twice(fleet):
    def serve(server):
        with connect(fleet) as backend:
            for number in range(server, 240, 6):
                write_history(backend, [run(number, "running")])
                # Each run comes from two servers, and some come in a heap.
                heap = range(240, 300) if number in (98, 99) else []
                write_history(backend, map(run, [number, number ^ 1, *heap]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(serve, range(6)))
    with connect(fleet) as backend:
        values = backend.read(
            backend.key(RUNS, "job"), *(backend.key(RUNS, "job", str(n)) for n in range(126))
        )
        assert sorted(each.slot - START for value in values for each in Journal(value).entries()) == list(
            range(300)
        )
        assert found(backend) == list(range(300)) and head(backend).counts == {"succeeded": 300}


def test_a_run_that_comes_again_changes_nothing_however_far_back_it_lies(redis_fleet, client):
    def missed(number):
        return Run("job", START + number, "missed", reason="no server began it").once_in_the_fleet()

    write_history(client, [each for number in range(100) for each in (run(number), missed(number))])
    before = everything_stored(redis_fleet)
    for number in (0, 50, 95, 99):
        write_history(client, [run(number), missed(number)])
        write_history(client, [run(number, "running")])
    assert everything_stored(redis_fleet) == before
    assert head(client, OWED).counts == {"missed": 100}


def test_a_lost_reply_to_the_write_of_a_page_doubles_nothing(redis_fleet, client, proxy_to):
    write_each(client, range(8))
    proxy = proxy_to(redis_fleet.server)
    proxy.drop_next_reply(containing=b"succeeded")
    with connect(redis_fleet, proxy.url) as unlucky:
        write_each(unlucky, [8])
    assert proxy.dropped_replies == 1
    assert found(client) == list(range(9)) and head(client).counts == {"succeeded": 9}


def test_a_page_whose_writer_crashed_before_the_head_is_used_and_not_written_again(client):
    write_each(client, range(8))
    key, page_key = client.key(RUNS, "job"), client.key(RUNS, "job", "0")
    [before] = client.read(key)
    write_each(client, [8])
    [page] = client.read(page_key)
    client.put(key, before, 60)
    assert page and found(client) == list(range(8))
    # By itself, this writer would put the run that comes late into the first page, and keep the seventh.
    write_history(client, [run(-1)])
    write_each(client, range(8, 30))
    assert found(client) == list(range(-1, 30)) and client.read(page_key) == [page]


def test_the_pages_of_a_head_that_the_store_lost_are_not_taken_for_the_new_ones(client):
    write_each(client, range(30))
    key = client.key(RUNS, "job")
    client.write([Write(key, client.read(key)[0], None)])
    write_each(client, range(30, 50))
    assert found(client) == list(range(30, 50))


def test_a_running_entry_leaves_the_head_only_when_it_has_surely_died_and_its_result_still_counts(
    client, monkeypatch
):
    alive, cut_off, dead = (run(number, "running") for number in range(3))
    client.write([heartbeat(client, alive.run_id, 60).taking()])
    write_history(client, [alive, cut_off, dead])
    write_each(client, range(3, 30))
    assert len(list(head(client).entries("running"))) == 3
    client.write([heartbeat(client, cut_off.run_id, 60).taking()])
    move_clock(monkeypatch, 700)
    write_each(client, range(30, 60))
    assert [each.slot - START for each in head(client).entries("running")] == [1, 0]
    assert head(client).counts == {"succeeded": 57, "died": 1}
    assert Counter(each.outcome for each in read_runs(client, ["job"]))["died"] == 1

    write_history(client, [run(2, "failed")])
    write_each(client, range(60, 80))
    assert [each.outcome for each in read_runs(client, ["job"]) if each.run_id == dead.run_id] == ["failed"]
    assert head(client).counts == {"succeeded": 77, "died": 0, "failed": 1}


def test_an_entry_gives_way_only_to_one_that_knows_more(client):
    stages = [run(0, "running", pid=None), run(0, "running"), run(0, "died", seconds=None), run(0)]
    for number, stage in enumerate(stages):
        write_history(client, [stage, *stages[:number]])
        assert list(head(client).entries()) == [stage]
    assert head(client).counts == {"died": 0, "succeeded": 1}


def test_more_running_copies_than_a_value_can_hold_are_all_kept(client):
    write_history(client, [run(number, "running") for number in range(900)])
    assert found(client) == list(range(900)) and len(client.read(client.key(RUNS, "job"))[0]) < 128 * 1024


def test_the_head_keeps_the_latest_slot_and_the_latest_end_through_a_backfill(client):
    write_history(client, [run(500, started_at=START), run(1, seconds=9000)])
    write_each(client, range(2, 40))
    assert {500, 1, 39} <= {each.slot - START for each in head(client).entries()}


def test_a_reader_goes_back_only_as_far_as_it_must(client):
    write_each(client, range(400))
    assert found(client, newest=1) == found(client, slot=START + 399) == list(range(392, 400))
    assert found(client, newest=41) == list(range(352, 400))
    assert found(client, slot=START + 390) == list(range(384, 400))
    assert 3 in found(client, slot=START + 3)
    write_each(client, range(-40, 0))
    assert set(range(380, 400)) <= set(found(client, newest=20))


def test_runs_in_pages_leave_after_400_days(client, monkeypatch):
    write_each(client, range(20))
    move_clock(monkeypatch, 401 * 86400)
    write_history(client, [run(401 * 86400)])
    assert found(client) == [401 * 86400] and head(client).forgotten_through == START + 19


def test_many_jobs_share_two_round_trips_and_other_updates_are_written_after_them(redis_fleet, proxy_to):
    proxy = proxy_to(redis_fleet.server, delay=0.02)
    with connect(redis_fleet, proxy.url) as backend:
        backend.read("connect")
        before = proxy.round_trips
        runs = [Run(f"job-{n}", START, outcome) for n in range(5) for outcome in ("failed", "skipped_late")]
        write_history(backend, runs, also=[Update(backend.key("other"), lambda _: "1", 60)])
        assert proxy.round_trips - before == 3
        assert backend.read(backend.key("other")) == ["1"]
        assert len(list(read_runs(backend, [f"job-{n}" for n in range(5)], [RUNS, SKIPS]))) == 10
