"""The settings under which a store can drop a lock."""

import time

import pytest

from tests.stores.support import on


def test_a_redis_without_config_still_tells_its_risks_and_its_clock(own_server, connect):
    settings = ['rename-command CONFIG ""', "maxmemory-policy volatile-lru", "appendonly no"]
    store = connect(own_server("redis", settings=settings).url)
    eviction, crash = store.risks()
    assert "volatile-lru" in eviction and "appendonly" in crash
    assert store.facts().clock == pytest.approx(time.time(), abs=120)


def test_a_redis_without_info_and_time_tells_nothing_and_works(own_server, connect, key):
    settings = ['rename-command INFO ""', 'rename-command TIME ""', "appendonly no"]
    store = connect(own_server("redis", settings=settings).url)
    assert (store.risks(), store.facts().clock) == ([], None)
    assert store.add(key, "mine", 60)


@on("redis", "redis-acl", "memcached")
def test_a_store_that_is_set_up_well_has_no_risks(store):
    assert store.risks() == []


def test_memcached_evicts_by_default(own_server, connect):
    (risk,) = connect(own_server("memcached", arguments=[]).url).risks()
    assert "-M" in risk


@on("postgresql")
def test_postgresql_that_does_not_wait_for_its_disk(backend, store, connect):
    (fsync,) = store.risks()
    assert "fsync" in fsync
    _, commit = connect(f"{backend.url}?options=-csynchronous_commit%3Doff").risks()
    assert "synchronous_commit" in commit


@on("mysql")
def test_mysql_that_does_not_wait_for_its_disk(store):
    (risk,) = store.risks()
    assert "innodb_flush_log_at_trx_commit" in risk
