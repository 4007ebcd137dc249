"""Whether a store can tell that it has started from an older copy of its data."""

import time
from contextlib import closing

import pytest

from cronlock.backend.client import Backend
from cronlock.errors import BackendUnavailable
from tests.servers import MAIN_KINDS, wait_until
from tests.stores.support import on


def test_redis_without_its_log_tells_of_a_restart_even_on_a_connection_from_before(own_server, connect, key):
    server = own_server("redis", settings=["appendonly no"])
    store = connect(server.url)
    server.call("SAVE")
    store.add(key, "mine", 600)
    wait_until(lambda: store.restored_ago() >= 1, "the uptime to grow")

    server.stop()
    stopped_at = time.monotonic()
    server.start()

    assert 0 <= store.restored_ago() <= time.monotonic() - stopped_at
    assert store.read([key]) == [None]


def test_a_redis_that_is_down_is_not_taken_for_one_that_cannot_tell(own_server, connect):
    server = own_server("redis", settings=["appendonly no"])
    store = connect(server.url)
    assert store.restored_ago() is not None
    server.stop()
    with pytest.raises(BackendUnavailable):
        store.restored_ago()


@pytest.mark.parametrize("kind", ["redis-sentinel", "redis-cluster"])
def test_the_primary_that_has_the_keys_is_asked(own_server, connect, kind):
    server = own_server(kind)
    store = connect(server.url)
    assert store.restored_ago() is None
    server.primary.call("CONFIG", "SET", "appendonly", "no")
    assert 0 <= store.restored_ago() <= server.primary.info()["uptime_in_seconds"]


@pytest.mark.parametrize("kind", ["redis-acl", "redis-twemproxy"])
def test_a_refusal_of_info_costs_no_outage(own_server, key, kind):
    with closing(Backend(own_server(kind, settings=["appendonly no"]).url, "test")) as backend:
        for _ in range(3):
            assert backend.call(lambda store: store.restored_ago()) is None
            backend.put(key, "mine", 60)
        assert (backend.outage, backend.read(key)) == (None, ["mine"])


@on(*MAIN_KINDS)
def test_the_others_and_redis_with_its_log_cannot_tell(store):
    assert store.restored_ago() is None
