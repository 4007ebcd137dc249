"""test-lock must be able to fail. tests/tick/test_every_backend.py shows that it passes."""

import socket
import socketserver
import threading
from contextlib import closing, suppress

import pytest

from cronlock.backend.client import Backend
from cronlock.selftest.steps import prove
from cronlock.stores import redis as redis_store
from tests.site import BOTH_LOCKS, HOLD, job


@pytest.fixture
def spreader(own_server):
    """A load balancer that sends each connection to the next of two unrelated servers."""
    ports = [own_server("redis").port for _ in range(2)]

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            ports.reverse()
            with socket.create_connection(("127.0.0.1", ports[0])) as upstream:
                threading.Thread(target=copy, args=[upstream, self.request], daemon=True).start()
                copy(self.request, upstream)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"redis://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_it_fails_on_a_store_that_does_not_exclude(site, spreader):
    result = site.cronlock("test-lock", "--backend", spreader)
    assert result.status == 1
    assert "ok      A acquires" in result.out and "FAILED  B is refused" in result.out
    assert "cannot be trusted" in result.err


def test_servers_that_share_no_store_do_not_see_each_other(site):
    site.write(backend=None)
    site.cronlock("test-lock")
    said = site.cronlock("test-lock", server="b").out
    assert "No other server seen" in said and "This backend is local" in said


def test_it_warns_of_eviction_and_a_skewed_clock_and_leaves_a_jobs_lease_alone(site, own_server, moved_clock):
    site.using(own_server("redis")).write(job(command=HOLD, run_in_background=True, **BOTH_LOCKS))
    site.server.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    site.tick()
    moved_clock.move(300)
    result = site.cronlock("test-lock", env=moved_clock.env)
    assert (result.status, site.lease_holder()) == (0, "a")
    assert "allkeys-lru" in result.out and "5m ahead of the backend's" in result.out


def test_a_store_that_forbids_the_extra_questions_passes(site, own_server):
    site.using(own_server("redis")).write()
    site.server.call("ACL", "SETUSER", "default", "-info", "-config", "-time")
    assert site.cronlock("test-lock", "--json").json["passed"]


def test_it_fails_if_the_second_write_of_a_pair_lands_on_a_shard_where_nobody_looks(own_server, monkeypatch):
    unguarded = redis_store._PAIR.partition("\n")[2]
    monkeypatch.setattr(redis_store, "_PAIR", unguarded)
    url = own_server("redis-twemproxy").url
    with closing(Backend(url, "test")) as a, closing(Backend(url, "test")) as b:
        assert next(name for name, passed in prove(a, b) if not passed) == "B reads them all back at once"


@pytest.mark.parametrize("withheld", ["-eval", "-pexpire", "-del"])
def test_it_does_not_pass_a_user_who_lacks_a_right_that_a_tick_needs(site, own_server, withheld):
    site.using(own_server("redis")).write()
    site.server.call("ACL", "SETUSER", "default", withheld)
    result = site.cronlock("test-lock")
    assert result.status == 3 and "lacks a right" in result.err


def test_it_does_not_pass_a_store_whose_values_are_too_small_for_a_record(site, own_server):
    site.using(own_server("memcached", arguments=["-I", "64k", "-o", "slab_chunk_max=32"])).write()
    result = site.cronlock("test-lock")
    assert result.status == 3 and "The locks work" not in result.out


def test_it_says_when_a_restore_would_leave_no_sign(site, own_server):
    site.using(own_server("redis")).write()
    site.server.call("ACL", "SETUSER", "default", "-info")
    assert "runs the owed slots since that copy again." in " ".join(site.cronlock("test-lock").out.split())
    site.server.call("ACL", "SETUSER", "default", "+info")
    assert site.cronlock("test-lock", "--json").json["notes"] == []
