"""Whose clock decides that a key has expired, and what becomes of it then."""

import os
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from cronlock.stores import Write
from tests.servers import MissingProgram, wait_until
from tests.servers.base import find_program
from tests.servers.fixtures import missing
from tests.stores.support import DAY, on, race, retrying

WITH_A_CLOCK = ["redis", "memcached", "postgresql", "mysql"]


def with_clock_off_by(seconds, url, expression):
    """The value of an expression over `store`, on a server whose clock is wrong."""
    try:
        faketime = find_program("faketime")
    except MissingProgram as error:
        missing(error)
    code = f"""
import time
from cronlock.stores import open_store
assert abs(time.time() - {time.time() + seconds}) < 120
store = open_store({url!r})
print({expression})"""
    command = [faketime, "-f", f"{seconds:+}", sys.executable, "-c", code]
    environment = {**os.environ, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


@on(*WITH_A_CLOCK)
def test_a_server_whose_clock_is_ahead_cannot_take_a_live_key(backend, store, key):
    store.add(key, "mine", 200)
    attempt = f"store.sweep(), store.add({key!r}, 'theirs', 60), store.read([{key!r}]), store.facts().clock"
    *results, clock = with_clock_off_by(+600, backend.url, attempt).split()
    assert results == ["None", "False", "['mine']"]
    assert float(clock) == pytest.approx(time.time(), abs=120)


@on(*WITH_A_CLOCK)
def test_keys_written_by_a_server_whose_clock_is_years_behind_still_exclude(backend, store, key):
    writes = f"store.add('{key}:lease', 'first', 200), store.add('{key}:yearly', 'first', {366 * DAY})"
    assert with_clock_off_by(-800 * DAY, backend.url, writes).split() == ["True", "True"]
    assert not store.add(f"{key}:lease", "second", 60)
    assert not store.add(f"{key}:yearly", "second", 60)


@on("dynamodb")
def test_dynamodb_goes_by_each_servers_clock_but_tells_its_own(backend, store, key):
    store.add(key, "mine", 200)
    taken, clock = with_clock_off_by(
        +600, backend.url, f"store.add({key!r}, 'theirs', 60), store.facts().clock"
    ).split()
    assert taken == "True"
    assert float(clock) == pytest.approx(time.time(), abs=120)


@on("mysql")
def test_mysql_sessions_in_different_time_zones_agree(backend, store, connect, key):
    store.add(key, "mine", 600)
    backend.sql("SET GLOBAL time_zone = '+09:00'")
    try:
        assert not connect(backend.url).add(key, "theirs", 600)
    finally:
        backend.sql("SET GLOBAL time_zone = DEFAULT")


@on("memcached")
def test_a_yearly_key_on_memcached_expires_in_a_year(backend, store, key):
    store.add(key, "mine", 366 * DAY)
    with backend.client() as client:
        reply = client.raw_command(f"mg {key} t")
    assert int(reply.removeprefix(b"HD t")) == pytest.approx(366 * DAY, abs=120)


@on("dynamodb")
def test_a_dynamodb_item_that_has_expired_but_is_still_there_can_be_taken(backend, store, key):
    store.add(key, "dead", 0.01)
    wait_until(lambda: store.read([key]) == [None], "the expiry")
    assert key in backend.stored_keys()
    assert store.add(key, "next", 60)


def leave_expired_keys(store, prefix, count):
    keys = [f"{prefix}:{number}" for number in range(count)]
    store.write([[Write(each, None, "dead", 0.001)] for each in keys])
    wait_until(lambda: not any(store.read(keys)), "the expiry")


def swept_to(store, stored, expected):
    def sweep():
        store.sweep()
        return stored() == expected

    return wait_until(sweep, "the sweep", seconds=30)


@on("sqlite", "postgresql", "mysql")
def test_sweeps_leave_only_live_rows(backend, store, key):
    backend.flush()
    store.add(key, "live", 600)
    for round_ in range(2):
        leave_expired_keys(store, f"{key}:{round_}", 520)
        assert backend.sql("SELECT count(*) FROM cronlock_locks") == [(521,)]
        assert swept_to(store, lambda: backend.sql("SELECT count(*) FROM cronlock_locks"), [(1,)])
    assert store.read([key]) == ["live"]


def test_sweeps_leave_only_live_files_and_those_of_others(tmp_path, connect, key):
    store = connect(f"file://{tmp_path}")
    (tmp_path / "notes.txt").write_text("not a lock")
    store.add(key, "live", 600)
    for round_ in range(2):
        leave_expired_keys(store, f"{key}:{round_}", 50)
        assert swept_to(store, lambda: len(list(tmp_path.iterdir())), 3)
        os.utime(tmp_path / "last-sweep", (0, 0))
    assert store.read([key]) == ["live"]
    assert (tmp_path / "notes.txt").exists()


@on("dynamodb")
def test_sweeps_leave_only_live_items_where_dynamodb_does_not_expire_them(backend, connect, key):
    table = uuid.uuid4().hex
    store = connect(backend.url_for(table))
    store.add(key, "live", 600)
    leave_expired_keys(store, key, 20)
    assert swept_to(store, lambda: sorted(backend.stored_keys(table)), ["last sweep", key])


@on("sqlite", "postgresql", "mysql")
def test_many_servers_sweep_while_they_take_expired_rows_and_none_fails(backend, store, key):
    backend.flush()
    store.read([key])
    rows = ", ".join(f"('{key}:{number}', 'dead', {{past}})" for number in range(4000))
    past = "0" if backend.kind == "sqlite" else "'2020-01-01'"
    backend.sql(f"INSERT INTO cronlock_locks VALUES {rows.format(past=past)}")
    contested = [f"{key}:{number}" for number in range(0, 4000, 100)]

    def tick(racer, me):
        won = 0
        for number, each in enumerate(contested):
            if number % 6 == me:
                racer.sweep()
            won += racer.add(each, str(me), 600)
        return won

    assert sum(race(backend.url, tick, count=6)) == len(contested)
    assert swept_to(store, lambda: backend.sql("SELECT count(*) FROM cronlock_locks"), [(len(contested),)])


@on("postgresql", "mysql")
def test_a_sweep_spares_an_expired_row_that_is_taken_under_its_hands(backend, store, key):
    def is_deleting():
        return backend.kind == "mysql" and any(
            str(process[7]).strip().startswith("DELETE") for process in backend.sql("SHOW PROCESSLIST")
        )

    leave_expired_keys(store, key, 1)
    with ThreadPoolExecutor() as pool, backend.connect() as taker, taker.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute(f"UPDATE cronlock_locks SET expires_at = '2999-01-01' WHERE name = '{key}:0'")
        sweep = pool.submit(retrying, store, "sweep")
        wait_until(lambda: sweep.done() or is_deleting(), "the sweep to meet the row")
        cursor.execute("COMMIT")
        sweep.result()
    assert store.read([f"{key}:0"]) == ["dead"]
