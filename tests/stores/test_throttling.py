"""DynamoDB with less capacity than a tick could use. Whatever is sent twice is paid for twice."""

import time
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest

from cronlock.backend.client import Backend
from cronlock.errors import BackendUnavailable
from cronlock.stores import Write, dynamodb
from tests.servers.gate import Gate, Throttle
from tests.site import BOTH_LOCKS, job
from tests.stores.support import on

pytestmark = on("dynamodb")


def test_each_write_is_sent_until_it_is_let_in_and_no_more_even_past_the_timeout(backend, store, key):
    pairs = [[Write(f"{key}:{number}{half}", None, "mine", 600) for half in "ab"] for number in range(30)]
    store.write(
        [[Write(pairs[0][0].key, None, "theirs", 600)], [Write(pairs[1][1].key, None, "theirs", 600)]]
    )
    with Throttle(backend.port, 10) as table, closing(Backend(backend.url_through(table), "", 4)) as client:
        assert client.write(*pairs) == [0, 1] + [2] * 28
    assert table.throttled
    assert sorted(table.written) == sorted(
        {write.key for pair in pairs for write in pair} - {pairs[0][1].key}
    )


def test_a_table_that_lets_nothing_more_in_is_an_outage(backend, store, key):
    store.read([key])
    with (
        Throttle(backend.port, 3) as table,
        closing(Backend(backend.url_through(table), "", 2)) as client,
        pytest.raises(BackendUnavailable, match="capacity"),
    ):
        client.write(*([Write(f"{key}:{number}", None, "x" * 100_000, 600)] for number in range(3)))
    assert len(table.written) == 1


def test_a_read_that_is_throttled_halfway_goes_on_from_there(backend, store, connect, key):
    keys = [f"{key}:{number}" for number in range(200)]
    store.add(keys[-1], "mine", 600)
    asked = []

    def refuse_the_second(action, request):
        asked.append(request)
        return len(asked) != 2

    with Gate(backend.port, code="ProvisionedThroughputExceededException") as gate:
        gate.admits = refuse_the_second
        assert connect(backend.url_through(gate)).read(keys) == [None] * 199 + ["mine"]
    assert len(asked) == 3


def test_a_large_read_that_comes_in_parts_takes_no_pause(backend, store, connect, monkeypatch, key):
    keys = [f"{key}:{number}" for number in range(40)]
    store.write([[Write(each, None, "x" * 100_000, 600)] for each in keys])
    parts, pauses = [], []
    with Gate(backend.port) as gate:
        gate.admits = lambda action, request: parts.append(action) or True
        monkeypatch.setattr(dynamodb, "time", SimpleNamespace(time=time.time, sleep=pauses.append))
        assert connect(backend.url_through(gate)).read(keys) == ["x" * 100_000] * 40
    assert (len(parts) > 1, pauses) == (True, [])


def test_sixty_jobs_all_run_on_fifty_units_a_second(fleet, store, key):
    store.read([key])
    names = [f"job {number}" for number in range(60)]
    with Throttle(fleet.server.port, 50) as table:
        jobs = (job(name, run_in_background=True, **BOTH_LOCKS) for name in names)
        fleet.write(*jobs, backend=fleet.server.url_through(table))
        result = fleet.tick(0, "--wait")
    assert (result.status, result.err) == (0, "")
    assert Counter(run.job for run in fleet.runs()) == Counter(names)
    assert sum(":claim:" in written for written in table.written) == 60
