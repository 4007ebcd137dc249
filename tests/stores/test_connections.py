"""Networks and servers that fail: each failure is worth another try, and the next try connects afresh."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores import TIMEOUT, Write
from tests.servers import PROXIED_KINDS, wait_until
from tests.stores.support import on, processes, retrying

DRIVERS = ["redis", "memcached", "postgresql", "mysql", "dynamodb"]


# The drivers' own defaults wait for a minute or for ever.
@pytest.mark.timeout(45, func_only=True)
@on(*DRIVERS, "rediss")
def test_a_server_that_stops_answering_is_given_up_on(backend, proxy_to, connect, key):
    proxy = proxy_to(backend)
    store = connect(proxy.url, timeout=0.5)
    retrying(store, "add", key, "mine", 600)
    proxy.stall()
    for _while in ["waiting for a reply", "connecting"]:
        with pytest.raises(BackendUnavailable, match="no answer"):
            store.add(key, "theirs", 600)
        store.close()
    proxy.resume()
    assert retrying(store, "replace", key, "mine", "mine", 600)


@on("postgresql")
def test_a_longer_timeout_waits_for_a_database_that_is_slow_to_wake(backend, proxy_to, connect, key):
    proxy = proxy_to(backend, delay=TIMEOUT + 0.5)
    with ThreadPoolExecutor() as pool:
        added = pool.submit(connect(proxy.url, timeout=24).add, key, "mine", 600)
        wait_until(lambda: proxy.round_trips > 1 or added.done(), "the first answer")
        proxy.delay = 0
        assert added.result()


@on(*PROXIED_KINDS)
def test_a_cut_connection_is_made_again(backend, proxy_to, connect, key):
    proxy = proxy_to(backend)
    store = connect(proxy.url)
    store.add(key, "mine", 600)
    proxy.cut()
    assert retrying(store, "replace", key, "mine", "mine", 600)


@on(*DRIVERS)
def test_a_write_whose_reply_is_lost_is_not_reported_as_held_by_another(backend, proxy_to, connect, key):
    proxy = proxy_to(backend)
    store = connect(proxy.url)
    store.read([key])
    proxy.drop_next_reply(containing=key.encode())
    with pytest.raises(BackendUnavailable):
        store.add(key, "mine", 600)
    store.close()
    assert store.replace(key, "mine", "mine", 600)


@pytest.mark.parametrize("kind", DRIVERS)
def test_a_server_that_crashes_is_unavailable_and_returns_with_its_keys(own_server, connect, key, kind):
    server = own_server(kind)
    store = connect(server.url)
    store.add(key, "mine", 600)
    server.stop()
    for _while in ["connected", "connecting"]:
        with pytest.raises(BackendUnavailable, match="Check that the server is up") as failure:
            store.add(key, "theirs", 600)
        assert "s3cret" not in str(failure.value)
        store.close()
    server.start()
    assert retrying(store, "replace", key, "mine", "mine", 600) is not store.volatile


@on("redis", "memcached", "postgresql", "mysql")
def test_a_forked_child_neither_uses_nor_closes_its_parents_connection(backend, proxy_to, connect, key):
    proxy = proxy_to(backend)
    store = connect(proxy.url)
    store.add(key, "parent", 600)

    def child():
        store.replace(key, "parent", "child", 600)
        store.close()

    process = processes.Process(target=child)
    process.start()
    process.join()
    assert store.read([key]) == ["child"]
    assert proxy.connections == 2


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        ("memcached", "redis://127.0.0.1:{port}"),
        ("redis", "memcached://127.0.0.1:{port}"),
        ("mysql", "postgresql://me:s3cret@127.0.0.1:{port}/shop"),
    ],
)
def test_the_port_of_another_service_is_an_error(own_server, connect, key, kind, url):
    store = connect(url.format(port=own_server(kind).port))
    with pytest.raises(BackendError, match="host and port"):
        store.add(key, "mine", 60)


@on("redis", "memcached", "postgresql", "mysql")
def test_a_read_of_many_keys_and_an_add_take_one_round_trip_each(backend, proxy_to, connect, key):
    proxy = proxy_to(backend)
    store = connect(proxy.url)
    store.read([key])
    if backend.kind in ("redis", "memcached"):
        assert proxy.round_trips == 1
    before = proxy.round_trips
    store.read([f"{key}{number}" for number in range(50)])
    store.add(key, "mine", 60)
    assert proxy.round_trips - before == 2


@on("redis", "memcached", "postgresql", "mysql")
def test_a_batch_takes_one_round_trip_or_on_memcached_two(backend, proxy_to, connect, key):
    # With a delay, a request has been sent whole before its first answer comes.
    proxy = proxy_to(backend, delay=0.05)
    store = connect(proxy.url)
    store.read([key])
    names = [f"{key}:{number}" for number in range(60)]
    adds = [[Write(name, None, "mine", 60)] for name in names]
    pairs = [[Write(name + half, None, "mine", 60) for half in "ab"] for name in names]
    changes = [[Write(name, "mine", ["mine", "new", None][n % 3], 60)] for n, name in enumerate(names)]
    for batch, on_memcached in [(adds, 1), (pairs, 2), (changes, 2)]:
        before = proxy.round_trips
        assert store.write(batch) == [len(writes) for writes in batch]
        assert proxy.round_trips - before == (on_memcached if backend.kind == "memcached" else 1)


@on("dynamodb")
def test_dynamodb_has_several_writes_in_flight(backend, proxy_to, connect, key):
    proxy = proxy_to(backend, delay=0.2)
    assert connect(proxy.url).write([[Write(f"{key}{n}", None, "mine", 60)] for n in range(16)]) == [1] * 16
    assert proxy.connections > 4
