"""A store that says no is an error with a cure, and never "another server has it"."""

import resource
import signal

import pytest

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores import Write
from tests.servers.base import HOST
from tests.servers.gate import Gate
from tests.stores.support import on, race, refusal

LARGE = "x" * 100_000


def fill(store):
    for number in range(1000):
        assert store.add(f"filler:{number}", LARGE, 600)


@on("redis-acl", "postgresql", "pgbouncer", "mysql")
def test_a_wrong_password(backend, connect, key):
    store = connect(backend.url.replace("s3cret", "s3cret-wrong"))
    assert "Check the user and the password" in refusal(store.add, key, "mine", 60)


@on("redis-acl", "postgresql", "mysql")
def test_a_missing_password(backend, connect, key):
    scheme, _, rest = backend.url.partition("://")
    store = connect(f"{scheme}://scheduler@{rest.partition('@')[2]}")
    assert "Check the user and the password" in refusal(store.add, key, "mine", 60)


@on("mysql")
@pytest.mark.parametrize(
    ("state", "said"), [("PASSWORD EXPIRE", "Set a new one"), ("ACCOUNT LOCK", "UNLOCK")]
)
def test_an_account_that_cannot_be_used(backend, connect, key, state, said):
    backend.sql("DROP USER IF EXISTS former")
    backend.sql(f"CREATE USER former IDENTIFIED BY 's3cret' {state}")
    backend.sql("GRANT ALL ON shop.* TO former")
    assert said in refusal(connect(backend.url_for("former", "s3cret")).add, key, "mine", 60)


@on("mysql")
@pytest.mark.parametrize(
    ("code", "said", "is_temporary"),
    [
        (1862, "Set a new one", False),
        (3118, "UNLOCK", False),
        (3955, "UNLOCK", False),
        (3032, "offline", True),
    ],
)
def test_the_refusals_that_only_mysql_8_has(backend, store, key, code, said, is_temporary):
    """The tests' server is MariaDB, so a trigger raises the codes that MySQL 8.4 gives."""
    store.read([key])
    signal = f"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {code}"
    backend.sql(f"CREATE TRIGGER refuse BEFORE INSERT ON cronlock_locks FOR EACH ROW {signal}")
    try:
        with pytest.raises(BackendError, match=said) as caught:
            store.add(key, "mine", 60)
    finally:
        backend.sql("DROP TRIGGER refuse")
    assert isinstance(caught.value, BackendUnavailable) == is_temporary


@on("redis")
def test_a_password_that_redis_does_not_want(backend, connect, key):
    store = connect(backend.url.replace("://", "://:s3cret@"))
    assert "Check the user and the password" in refusal(store.add, key, "mine", 60)


@on("postgresql", "pgbouncer", "mysql", "redis")
def test_a_database_that_is_not_there(backend, connect, key):
    store = connect(backend.url.rpartition("/")[0] + "/99")
    assert "URL's" in refusal(store.add, key, "mine", 60).partition("\n")[0]


@on("dynamodb")
def test_wrong_or_missing_aws_keys_and_throttling(backend, connect, monkeypatch, key):
    with Gate(backend.port, code="UnrecognizedClientException") as gate:
        store = connect(backend.url_through(gate))
        assert "Check the AWS keys" in refusal(store.add, key, "mine", 60)
        gate.code = "ProvisionedThroughputExceededException"
        with pytest.raises(BackendUnavailable, match="capacity"):
            store.add(key, "mine", 60)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "under cron too" in refusal(connect(backend.url).add, key, "mine", 60)
    assert "?region=" in refusal(connect(backend.url.replace("region=eu-west-1&", "")).add, key, "mine", 60)


@on("dynamodb")
def test_keys_that_dynamodb_leaves_unread_are_asked_for_again_but_not_for_ever(backend, store, connect, key):
    store.add(key, "mine", 60)
    with Gate(backend.port, allowed={"BatchGetItem"}) as gate:
        throttled = connect(backend.url_through(gate), timeout=1)
        gate.reads_to_put_off = 2
        assert throttled.read([key]) == ["mine"]
        gate.reads_to_put_off = 20
        with pytest.raises(BackendUnavailable, match="capacity"):
            throttled.read([key])


@pytest.mark.parametrize("kind", ["redis", "postgresql", "mysql"])
def test_a_read_only_replica_even_for_a_key_that_is_held(own_server, connect, key, kind):
    server = own_server(kind)
    store = connect(server.url)
    store.add(key, "mine", 600)
    store.close()
    if kind == "redis":
        server.call("REPLICAOF", HOST, server.reserve_port())
    elif kind == "mysql":
        server.sql("SET GLOBAL read_only = 1")
        assert any("read-only" in risk for risk in store.risks())
    else:
        server.become_standby()

    for write in [
        (store.add, key, "theirs"),
        (store.add, f"{key}2", "x"),
        (store.replace, key, "mine", "mine"),
    ]:
        assert "Point the URL at the primary" in refusal(*write, 60)
        store.close()


def test_a_full_redis_still_renews_and_releases(own_server, connect, key):
    server = own_server("redis")
    store = connect(server.url)
    store.write([[Write(name, None, "mine", 600)] for name in [key, "renewed", "released"]])
    server.call("CONFIG", "SET", "maxmemory", 1)
    assert "the store is full" in refusal(fill, store)
    assert store.replace(key, "mine", "mine", 600)
    assert store.delete(key, "mine")

    pair = [Write("claim", None, "mine", 60), Write("lease", None, "mine", 60)]
    batch = [pair, [Write("renewed", "mine", "mine", 6000)], [Write("released", "mine", None)]]
    assert "the store is full" in refusal(store.write, batch)
    assert store.read(["claim", "lease", "released"]) == [None] * 3
    assert server.call("TTL", "renewed") > 600


def test_a_full_memcached_that_may_not_evict(own_server, connect, key):
    store = connect(own_server("memcached", arguments=["-M", "-m", "4"]).url)
    store.add(key, "mine", 600)
    assert "the store is full" in refusal(fill, store)
    store.close()
    assert store.read([key]) == ["mine"]


def test_a_memcached_without_compare_and_swap(own_server, connect, key):
    store = connect(own_server("memcached", arguments=["-C"]).url)
    store.add(key, "mine", 600)
    assert "without -C" in refusal(store.replace, key, "mine", "mine", 600)


@on("file", "sqlite")
def test_a_file_that_cannot_grow_keeps_the_old_value(backend, store, key):
    def write(limited, _):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        return [refusal(limited.add, f"{key}2", LARGE, 60), refusal(limited.replace, key, "mine", LARGE, 60)]

    store.add(key, "mine", 600)
    for message in race(backend.url, write, count=1)[0]:
        assert "is full" in message and str(backend.path) in message
    assert store.read([key, f"{key}2"]) == ["mine", None]


@on("postgresql", "mysql")
def test_a_full_database(backend, store, key):
    backend.flush()
    store.read([key])
    try:
        if backend.kind == "mysql":
            backend.sql("ALTER TABLE cronlock_locks ENGINE=MyISAM MAX_ROWS=1 AVG_ROW_LENGTH=1")
        else:
            # PostgreSQL has no quotas, so a trigger raises the error of a full disk.
            backend.sql("""
                CREATE OR REPLACE FUNCTION no_room() RETURNS trigger AS 'BEGIN RAISE disk_full; END'
                LANGUAGE plpgsql;
                CREATE TRIGGER no_room BEFORE INSERT ON cronlock_locks EXECUTE FUNCTION no_room()""")
        assert "the store is full" in refusal(fill, store)
    finally:
        backend.sql("DROP TABLE cronlock_locks")
