"""How each store keeps a key. Servers of two versions exclude each other only while this stays the same."""

import hashlib
import json
import time
from pathlib import Path

import pytest

from tests.stores.support import on


@pytest.fixture
def expiry(store, key):
    store.add(key, "mine", 3600)
    return pytest.approx(time.time() + 3600, abs=120)


@on("file")
def test_file(backend, key, expiry):
    file = backend.path / f"{hashlib.sha256(key.encode()).hexdigest()}.cronlock"
    assert json.loads(file.read_text()) == {"key": key, "value": "mine", "expires_at": expiry}
    assert file.stat().st_mtime == expiry


@on("redis", "redis-sentinel", "redis-cluster")
def test_redis(backend, key, expiry):
    name = f"{{cronlock}}{key}" if backend.kind == "redis-cluster" else key
    assert backend.call("GET", name) == "mine"
    assert time.time() + backend.call("TTL", name) == expiry


@on("memcached")
def test_memcached(backend, key, expiry):
    with backend.client() as client:
        assert client.get(key) == b"mine"


@on("sqlite", "postgresql", "mysql")
def test_sql(backend, key, expiry):
    seconds = {
        "sqlite": "expires_at",
        "postgresql": "extract(epoch FROM expires_at)::float",
        "mysql": "TIMESTAMPDIFF(SECOND, '1970-01-01', expires_at)",
    }[backend.kind]
    rows = backend.sql(f"SELECT {seconds} FROM cronlock_locks WHERE name = '{key}' AND value = 'mine'")
    assert rows == [(expiry,)]


@on("dynamodb")
def test_dynamodb(backend, key, expiry):
    with backend.client() as client:
        item = client.get_item(TableName=backend.table, Key={"cronlock_key": {"S": key}})["Item"]
    assert int(item.pop("expires_at")["N"]) == expiry
    assert item == {"cronlock_key": {"S": key}, "lock_value": {"S": "mine"}}


@on("postgresql", "mysql")
def test_the_manual_gives_the_table_that_is_made(store):
    assert f"{store.CREATE};" in (Path(__file__).parents[2] / "docs/reference/backends.md").read_text()
