"""Replicas, failovers, TLS and rights."""

import signal
import socket
import subprocess
import sys

import pytest
import trustme

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores import Write
from tests.servers import wait_until
from tests.servers.base import HOST
from tests.stores.support import on, refusal, retrying


def test_with_the_replicas_option_a_write_counts_only_once_a_replica_has_it(own_server, connect, key):
    server = own_server("redis-sentinel")
    server.wait_for_replica()
    store = connect(f"redis://{server.primary.address}?replicas=1", timeout=1)
    wait_until(lambda: store.add(key, "mine", 600), "the replica's first answer", ignoring=BackendError)
    assert server.replica.call("GET", key) == "mine"

    server.replica.send_signal(signal.SIGSTOP)
    assert "only 0 of 1 replicas" in refusal(store.add, f"{key}2", "mine", 600)
    assert "only 0 of 1 replicas" in refusal(store.write, [[Write(key + n, None, "mine", 600) for n in "34"]])
    assert store.read([key + n for n in "234"]) == [None] * 3
    # This is how a write whose reply was lost is confirmed.
    assert "only 0 of 1 replicas" in refusal(store.replace, key, "mine", "mine", 600)
    assert "only 0 of 1 replicas" in refusal(store.replace, key, "mine", "new", 600)
    assert store.add(key, "theirs", 600) is False


@pytest.mark.parametrize("kind", ["redis-sentinel", "redis-cluster"])
def test_a_key_is_kept_through_a_failover(own_server, connect, key, kind):
    server = own_server(kind)
    holder, rival = connect(server.url), connect(server.url)
    assert retrying(holder, "add", key, "mine", 600)
    server.wait_for_replica()
    assert any("replicas=1" in risk for risk in holder.risks())

    server.failover()

    with pytest.raises(BackendUnavailable):
        holder.replace(key, "mine", "mine", 600)
    holder.close()
    assert retrying(holder, "replace", key, "mine", "mine", 600)
    assert not retrying(rival, "add", key, "theirs", 600)


def test_a_replica_that_stale_sentinels_name_is_not_used(own_server, connect, key):
    server = own_server("redis-sentinel")
    holder = connect(server.url)
    holder.add(key, "mine", 600)
    server.call("REPLICAOF", HOST, server.reserve_port())
    with pytest.raises(BackendUnavailable, match="failover"):
        holder.replace(key, "mine", "mine", 600)
    with pytest.raises(BackendUnavailable, match="failover"):
        connect(server.url).read([key])


def test_one_sentinel_is_enough_when_the_others_are_dead_or_hung(own_server, connect, key):
    server = own_server("redis-sentinel")
    server.sentinels[0].stop()
    server.sentinels[1].send_signal(signal.SIGSTOP)
    assert connect(server.url).add(key, "mine", 600)


def test_sentinels_have_a_password_and_a_name_of_their_own(own_server, connect, key):
    server = own_server("redis-sentinel")
    assert "no primary called 'mainly'" in refusal(connect(f"{server.url}ly").read, [key])
    for sentinel in server.sentinels:
        sentinel.call("ACL", "SETUSER", "default", "resetpass", ">s3cret")
    for query in ["", "?sentinel_password=s3cret-wrong"]:
        assert "sentinel_password" in refusal(connect(server.url + query).read, [key])
    assert connect(f"{server.url}?sentinel_password=s3cret").add(key, "mine", 600)


def test_keys_exclude_while_their_slot_moves_to_another_node(own_server, connect, key):
    server = own_server("redis-cluster")
    source, target = server.primary, server.others[0]
    source_id, target_id = source.call("CLUSTER", "MYID"), target.call("CLUSTER", "MYID")
    store = connect(server.url)
    moved, staying, _ = keys = [f"{key}:{name}" for name in ["moved", "staying", "new"]]
    assert store.add(moved, "1", 600) and store.add(staying, "2", 600)

    def migrate(name):
        source.call("MIGRATE", HOST, target.port, f"{{cronlock}}{name}", 0, 5000)

    target.call("CLUSTER", "SETSLOT", server.slot, "IMPORTING", source_id)
    source.call("CLUSTER", "SETSLOT", server.slot, "MIGRATING", target_id)
    migrate(moved)
    assert [store.add(each, "3", 600) for each in keys] == [False, False, True]
    assert store.read(keys) == ["1", "2", "3"]
    assert store.read([moved, f"{key}:absent"]) == ["1", None]
    assert store.replace(moved, "1", "1", 600) and store.replace(staying, "2", "2", 600)
    batch = [[Write(staying, "2", "2", 600), Write(moved, "1", "1", 600)]]
    batch += [
        [Write(f"{key}:{name}", None, "4", 600) for name in pair] for pair in [("a", "b"), ("new", "c")]
    ]
    assert store.write(batch) == [2, 2, 0]
    assert store.write([[Write(f"{key}:d", None, "5", 600), Write(staying, None, "5", 600)]]) == [1]
    assert store.read([f"{key}:{name}" for name in "abcd"]) == ["4", "4", None, "5"]

    migrate(staying)
    for node in (target, source):
        node.call("CLUSTER", "SETSLOT", server.slot, "NODE", target_id)
    assert retrying(store, "read", keys) == ["1", "2", "3"]


@on("redis-cluster")
def test_a_cluster_node_under_a_plain_url_names_the_right_scheme(backend, connect, key):
    owned = f"{{cronlock}}{key}"
    store = connect(f"redis://{backend.others[0].address}")
    assert "redis+cluster://" in refusal(store.add, owned, "mine", 60)


@on("redis-cluster")
def test_the_rights_that_a_cluster_user_is_told_to_get_are_enough(backend, connect, key):
    def allow(*rights):
        for node in backend.processes:
            node.call("ACL", "SETUSER", "limited", *rights)

    allow("reset", "on", ">s3cret")
    store = connect(backend.url.replace("://", "://limited:s3cret@"))
    allow(*refusal(store.add, key, "mine", 60).rpartition("ACL SETUSER limited ")[2].split())
    key = f"cronlock:{key}"
    assert store.add(key, "mine", 60) and store.replace(key, "mine", "new", 60) and store.delete(key, "new")


@on("redis")
@pytest.mark.parametrize("withheld", ["resetkeys", "-eval", "-pexpire"])
def test_the_rights_that_a_user_is_told_to_get_are_enough(backend, connect, key, withheld):
    key = f"cronlock:{key}"
    backend.call("SET", key, "mine", "EX", 600)
    backend.call("ACL", "SETUSER", "limited", "reset", "on", ">s3cret", "~*", "+@all", withheld)
    store = connect(backend.url.replace("://", "://limited:s3cret@"))
    rights = refusal(store.replace, key, "mine", "mine", 60).rpartition("ACL SETUSER limited ")[2]
    backend.call("ACL", "SETUSER", "limited", "reset", "on", ">s3cret", *rights.split())
    assert store.replace(key, "mine", "mine", 60) and store.delete(key, "mine") and store.add(key, "mine", 60)
    assert store.read([key]) == ["mine"]


@on("rediss")
def test_a_certificate_must_come_from_the_named_ca_and_be_for_the_host(backend, connect, tmp_path, key):
    bare = backend.url.partition("?")[0]
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    for url in [bare, f"{bare}?ssl_ca_certs={tmp_path}/other.pem", backend.url.replace(HOST, "localhost")]:
        assert "certificate is not trusted" in refusal(connect(url).add, key, "mine", 60)
    assert f"cannot read {tmp_path}/no.pem" in refusal(
        connect(f"{bare}?ssl_ca_certs={tmp_path}/no.pem").read, [key]
    )
    (tmp_path / "junk.pem").write_text("not a certificate")
    assert "ssl_ca_certs" in refusal(connect(f"{bare}?ssl_ca_certs={tmp_path}/junk.pem").read, [key])
    assert connect(f"{bare}?ssl_cert_reqs=none").add(key, "mine", 60)


@on("redis", "rediss")
def test_the_wrong_scheme_for_a_port_is_told_about_tls(backend, connect, key):
    other = "redis" if backend.kind == "rediss" else "rediss"
    with pytest.raises(BackendUnavailable, match=f"TLS, start the URL with {backend.kind}://"):
        connect(f"{other}://{HOST}:{backend.port}", timeout=0.5).read([key])


def test_a_primary_that_lacks_its_replicas_says_so(own_server, connect, key):
    store = connect(own_server("redis", settings=["min-replicas-to-write 1"]).url)
    for writes in [[Write(key, None, "mine", 60)], [Write(key + n, None, "mine", 60) for n in "12"]]:
        with pytest.raises(BackendUnavailable, match="min-replicas-to-write"):
            store.write([writes])


def test_a_cluster_that_announces_addresses_is_checked_against_the_name_in_the_url(own_server, connect, key):
    settings = ["cluster-enabled yes", "tls-cluster yes", f"cluster-announce-ip {HOST}"]
    server = own_server("rediss", settings=settings, certified_name="localhost")
    server.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    url = server.url.replace("rediss://", "rediss+cluster://")
    assert retrying(connect(url.replace(HOST, "localhost")), "add", key, "mine", 60)
    assert "certificate is not trusted" in refusal(connect(url).read, [key])
    assert connect(f"{url}&ssl_check_hostname=False").read([key]) == ["mine"]


@on("redis", "redis-unix", "redis-acl", "rediss", "redis-sentinel", "redis-cluster")
def test_only_tls_sentinel_and_cluster_load_the_slow_modules(backend, key):
    code = f"""
import sys
from cronlock.stores import open_store
assert open_store({backend.url!r}).add({key!r}, "mine", 60)
print(*(name in sys.modules for name in ["redis", "ssl", "encodings.idna"]))"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert said.split() == [str(backend.kind in ("rediss", "redis-sentinel", "redis-cluster"))] * 3


@on("redis", "rediss")
def test_a_database_that_is_refused_leads_to_no_write_in_another(backend, store, connect, key):
    elsewhere = connect(backend.url.replace("/0", "/99"))
    for _ in range(2):
        assert "database" in refusal(elsewhere.add, key, "mine", 60)
    assert store.read([key]) == [None]


@pytest.mark.parametrize("kind", ["redis", "rediss"])
def test_a_server_that_takes_no_command_is_not_taken_for_one_that_refuses_info(
    own_server, connect, key, kind
):
    server = own_server(kind, settings=["appendonly no", "busy-reply-threshold 1"])
    store = connect(server.url)
    with server.client() as client:
        client.config_set("requirepass", "s3cret")
        assert "Check the user and the password" in refusal(store.facts)
        assert "Check the user" in refusal(
            connect(server.url.replace("://", "://:s3cret-wrong@")).read, [key]
        )
        client.config_set("requirepass", "")
    with socket.create_connection((HOST, server.primary.port)) as hog:
        hog.sendall(b'EVAL "while true do end" 0\r\n')
        with pytest.raises(BackendUnavailable, match="not ready"):
            wait_until(lambda: store.facts().identity is None, "the script to begin")
        server.call("SCRIPT", "KILL")
    assert retrying(store, "add", key, "mine", 60)


def test_a_redis_with_too_many_clients_is_worth_another_try(own_server, connect, key):
    server = own_server("redis")
    with server.client() as client:
        client.config_set("maxclients", 1)
        with pytest.raises(BackendUnavailable):
            connect(server.url).add(key, "mine", 60)
