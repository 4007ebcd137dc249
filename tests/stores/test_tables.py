"""The table: made on first use or by an administrator, and shared with other transactions."""

import json
import shlex
import uuid

import pytest

from cronlock.errors import BackendUnavailable
from cronlock.stores import Write
from tests.servers.gate import Gate
from tests.stores.support import on, race, refusal, retrying


@pytest.fixture
def without_table(backend):
    backend.sql("DROP TABLE IF EXISTS cronlock_locks")
    yield
    backend.sql("DROP TABLE IF EXISTS cronlock_locks")


@on("sqlite", "postgresql", "pgbouncer", "mysql")
def test_servers_that_all_find_no_table_make_it_and_one_wins(backend, key):
    def take(racer, me):
        writes = [Write(key, None, str(me), 60), Write(f"{key}:lease", None, str(me), 60)]
        return retrying(racer, "write", [writes[: 1 + me % 2]]) != [0]

    for _ in range(3):
        backend.sql("DROP TABLE IF EXISTS cronlock_locks")
        assert sum(race(backend.url, take, count=6)) == 1


@on("dynamodb")
def test_servers_that_all_find_no_dynamodb_table_make_it_and_one_wins(backend, key):
    url = backend.url_for(uuid.uuid4().hex)
    assert sum(race(url, lambda racer, me: retrying(racer, "add", key, str(me), 60))) == 1


def test_a_dynamodb_table_that_is_slow_to_appear_is_worth_another_try(own_server, connect, key):
    store = connect(own_server("dynamodb", creation_ms=600_000).url, timeout=1)
    with pytest.raises(BackendUnavailable, match="still being made"):
        store.add(key, "mine", 60)


@on("postgresql", "mysql")
@pytest.mark.parametrize("table_exists", [False, True])
def test_a_user_without_rights_gets_statements_that_are_all_it_needs(
    backend, without_table, store, connect, key, table_exists
):
    user = f"user_{uuid.uuid4().hex[:8]}"
    with_password = "PASSWORD" if backend.kind == "postgresql" else "IDENTIFIED BY"
    backend.sql(f"CREATE USER {user} {with_password} 's3cret'")
    if table_exists:
        store.read([key])
    limited = connect(backend.url_for(user, "s3cret"))

    explanation, statements = refusal(limited.add, key, "mine", 60).split("\n", 1)
    assert "administrator" in explanation
    backend.sql(statements)

    limited.close()
    assert limited.add(key, "mine", 60)
    assert limited.replace(key, "mine", "new", 0.001)
    limited.sweep()
    assert limited.add(f"{key}2", "mine", 60) and limited.delete(f"{key}2", "mine")
    assert limited.write([[Write(f"{key}3", None, "mine", 60), Write(f"{key}4", None, "mine", 60)]]) == [2]
    assert limited.facts().clock
    assert limited.risks() == connect(backend.url).risks()


@on("dynamodb")
def test_a_role_that_may_not_create_the_table_gets_its_definition(backend, connect, key):
    table = uuid.uuid4().hex
    with Gate(backend.port, allowed={"BatchGetItem", "PutItem", "DeleteItem"}) as gate:
        store = connect(backend.url_for(table).replace(f":{backend.port}", f":{gate.port}"))
        message = refusal(store.add, key, "mine", 60)
        (command,) = (line for line in message.splitlines() if line.startswith("aws dynamodb create-table"))
        with backend.client() as client:
            client.create_table(**json.loads(shlex.split(command)[-1]))
            client.get_waiter("table_exists").wait(TableName=table, WaiterConfig={"Delay": 1})

        assert store.add(key, "mine", 60)
        assert store.replace(key, "mine", "new", 60)
        store.sweep()
        assert store.delete(key, "new")


@on("postgresql", "mysql")
def test_a_row_that_a_transaction_holds_is_reported_and_not_waited_for(backend, store, connect, key):
    store.add(key, "mine", 60)
    renewal = Write(key, "mine", "mine", 60)
    with backend.connect() as other, other.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute(f"SELECT 1 FROM cronlock_locks WHERE name = '{key}' FOR UPDATE")
        for batch in [[[renewal]], [[Write(f"{key}2", None, "mine", 60)], [renewal]]]:
            with pytest.raises(BackendUnavailable):
                connect(backend.url, timeout=0.4).write(batch)
        cursor.execute("ROLLBACK")
    store.close()
    assert store.replace(key, "mine", "mine", 60)


@on("postgresql")
def test_a_serializable_database_has_one_winner_and_no_errors(backend, key):
    url = f"{backend.url}?options=-cdefault_transaction_isolation%3Dserializable"
    wins = race(url, lambda racer, me: sum(racer.add(f"{key}{n}", str(me), 60) for n in range(100)))
    assert sum(wins) == 100
    wins = race(
        url, lambda racer, _: sum(racer.write([[Write(f"{key}:{n}", None, "", 60)] for n in range(100)]))
    )
    assert sum(wins) == 100
