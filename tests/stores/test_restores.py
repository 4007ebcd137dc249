"""A store's identity stays while its data does, and changes when an older copy is put in its place."""

from contextlib import closing

import pytest

from cronlock.backend.client import Backend
from cronlock.errors import BackendUnavailable
from tests.servers import MAIN_KINDS
from tests.stores.support import on


@on(*MAIN_KINDS)
def test_every_connection_is_told_the_same_whatever_is_written(backend, store, connect, key):
    store.add(key, "mine", 600)
    identity = store.facts().identity
    store.replace(key, "mine", "theirs", 600)
    store.sweep()
    assert connect(backend.url).facts().identity == identity
    assert (identity is None) == store.volatile


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_a_database_keeps_its_identity_over_a_restart(own_server, connect, key, kind):
    server = own_server(kind)
    store = connect(server.url)
    assert store.facts().identity is None
    store.add(key, "mine", 600)
    identity = store.facts().identity
    server.stop()
    server.start()
    assert identity and connect(server.url).facts().identity == identity


@pytest.mark.slow
def test_postgresql_has_another_identity_on_a_new_timeline(own_server, connect, key):
    server = own_server("postgresql")
    store = connect(server.url)
    store.add(key, "mine", 600)
    identity = store.facts().identity
    server.become_standby()
    assert connect(server.url).facts().clock
    server.sql("SELECT pg_promote()")
    assert connect(server.url).facts().identity not in (None, identity)


def test_redis_tells_of_a_restart_even_on_a_connection_from_before(own_server, connect):
    server = own_server("redis")
    store = connect(server.url)
    identity = store.facts().identity
    server.stop()
    server.start()
    assert store.facts().identity not in (None, identity)


def test_a_redis_that_is_down_is_not_taken_for_one_that_cannot_tell(own_server, connect):
    server = own_server("redis")
    store = connect(server.url)
    assert store.facts().identity
    server.stop()
    with pytest.raises(BackendUnavailable):
        store.facts()


@pytest.mark.parametrize("kind", ["redis-sentinel", "redis-cluster"])
def test_the_primary_that_has_the_keys_is_asked(own_server, connect, kind):
    server = own_server(kind)
    assert connect(server.url).facts().identity == server.primary.info()["run_id"]


@pytest.mark.parametrize("kind", ["redis-acl", "redis-twemproxy"])
def test_a_refusal_of_info_costs_no_outage(own_server, key, kind):
    with closing(Backend(own_server(kind).url, "test")) as backend:
        for _ in range(3):
            assert backend.call(lambda store: store.facts()).identity is None
            backend.put(key, "mine", 60)
        assert (backend.outage, backend.read(key)) == (None, ["mine"])
