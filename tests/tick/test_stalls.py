"""The backend is down only if a fresh attempt has failed. A runner's own stall proves nothing."""

import signal
import threading
import time
from contextlib import closing

import pytest

from cronlock.backend.client import Backend, may_write_late
from tests.servers import wait_until
from tests.site import job


@pytest.mark.parametrize("in_flight", [b"MGET", b"EVAL"], ids=["a read", "a write"])
def test_a_runner_that_is_stopped_for_its_whole_patience_runs_every_job(redis_fleet, proxy_to, in_flight):
    site = redis_fleet
    proxy = proxy_to(site.server)
    locks = {"on_one_server": True, "without_overlapping": True}
    site.write(*(job(f"job{number}", **locks) for number in range(10)), backend_timeout="2s")
    with proxy.holding_replies(in_flight):
        tick = site.start_tick(0, "--backend", proxy.url)
        wait_until(lambda: proxy.held_replies, "a request to be in flight")
        tick.send_signal(signal.SIGSTOP)
        time.sleep(2.3)
        proxy.cut()
    tick.send_signal(signal.SIGCONT)
    assert tick.finish().outcomes == ["succeeded"] * 10


def test_one_attempt_that_hangs_is_followed_by_a_fresh_one(redis):
    first = threading.Lock()
    is_over = threading.Event()

    def read(store):
        if first.acquire(blocking=False):
            is_over.wait()
        return store.read(["absent"])

    with closing(Backend(redis.url, "test", patience=2)) as backend:
        try:
            assert (backend.call(read), backend.outage) == ([None], None)
        finally:
            is_over.set()
    wait_until(lambda: not may_write_late(), "the first attempt to end")
