"""The ways to reach a SQL server: TLS, a Unix socket, and a list of hosts."""

import os
import signal
import ssl
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import trustme

from cronlock.stores import Write, open_store
from tests.servers import wait_until
from tests.servers.base import HOST
from tests.stores.support import on, processes, refusal

VERIFY = {"postgresql": "sslmode=verify-full&sslrootcert", "mysql": "ssl_ca"}
# MariaDB has no such option, and "loose" lets it start all the same.
WITHOUT_TLS = {"postgresql": {}, "mysql": {"arguments": ["--loose-auto-generate-certs=OFF"]}}
WANT_TLS = {
    "postgresql": ["sslmode=require", "ssl=true", "sslmode=no-verify", "sslrootcert=system"],
    "mysql": [
        "ssl-mode=REQUIRED",
        "sslMode=VERIFY_IDENTITY",
        "sslaccept=strict",
        "tls=skip-verify",
        "ssl=true",
    ],
}


@pytest.mark.parametrize("kind", VERIFY)
def test_a_private_ca_is_required_to_have_signed_for_the_host(
    own_server, connect, tmp_path, monkeypatch, key, kind
):
    def trusting(name, url):
        return connect(f"{url}?{VERIFY[kind]}={tmp_path / name}")

    server, authority = own_server(kind, **WITHOUT_TLS[kind]), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    assert "Check the URL's options" in refusal(trusting("ca.pem", server.url).read, [key])
    for option in WANT_TLS[kind]:
        assert "Check the URL's options" in refusal(connect(f"{server.url}?{option}").read, [key])

    server.serve_tls(authority.issue_cert(HOST).private_key_and_cert_chain_pem.bytes())

    assert trusting("ca.pem", server.url).add(key, "mine", 60)
    misnamed = server.url.replace(HOST, "localhost")
    for store in [trusting("other.pem", server.url), trusting("ca.pem", misnamed)]:
        assert "certificate is not trusted" in refusal(store.read, [key])
    assert str(tmp_path / "no.pem") in refusal(trusting("no.pem", server.url).read, [key])
    (tmp_path / "junk.pem").write_text("not a certificate")
    assert "URL's option" in refusal(trusting("junk.pem", server.url).read, [key])

    assert connect(f"{misnamed}?{WANT_TLS[kind][0]}").read([key]) == ["mine"]
    if kind == "mysql":
        only_the_ca = f"{misnamed}?ssl-mode=VERIFY_CA&ssl-ca={tmp_path}"
        assert connect(f"{only_the_ca}/ca.pem").read([key]) == ["mine"]
        assert "not trusted" in refusal(connect(f"{only_the_ca}/other.pem").read, [key])

    public = "sslrootcert=system" if kind == "postgresql" else 'ssl={"rejectUnauthorized":true}'
    assert "not trusted" in refusal(connect(f"{server.url}?{public}").read, [key])
    # PostgreSQL's driver has an OpenSSL of its own, and must be led to the CAs that Python's trusts.
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: SimpleNamespace(cafile=f"{tmp_path}/ca.pem"))
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    if kind == "mysql":
        monkeypatch.setenv("SSL_CERT_FILE", f"{tmp_path}/ca.pem")
    assert connect(f"{server.url}?{public}").read([key]) == ["mine"]
    assert "not trusted" in refusal(connect(f"{misnamed}?{public}").read, [key])


def test_ssl_true_verifies_on_postgresql(site, own_server):
    server, authority = own_server("postgresql"), trustme.CA()
    authority.cert_pem.write_to_path(ours := site.root / "ca.pem")
    trustme.CA().cert_pem.write_to_path(other := site.root / "other.pem")
    server.serve_tls(authority.issue_cert(HOST).private_key_and_cert_chain_pem.bytes())

    def status(url, **env):
        return site.cronlock("status", "--backend", url, env=env)

    url = f"{server.url}?ssl=true"
    for refused in [
        status(url, SSL_CERT_FILE=other),
        status(url.replace(HOST, "localhost"), SSL_CERT_FILE=ours),
    ]:
        assert refused.status != 0 and "certificate is not trusted" in refused.err
    assert status(url, SSL_CERT_FILE=ours).status == 0
    assert status(url, PGSSLROOTCERT=ours).status == status(f"{url}&sslrootcert={ours}").status == 0


def unix_socket_url(backend):
    if backend.kind == "mysql":
        return backend.url.replace(f"{HOST}:{backend.port}", "") + f"?unix_socket={backend.socket}"
    return backend.url.replace(HOST, quote(str(backend.folder), safe=""))


@on("postgresql", "mysql")
def test_a_unix_socket_leads_to_the_same_keys(backend, store, connect, key):
    assert connect(unix_socket_url(backend)).add(key, "mine", 60)
    assert store.read([key]) == ["mine"]


@on("postgresql")
def test_the_host_option_names_the_folder_of_postgresqls_usual_socket(backend, connect, key):
    (backend.folder / ".s.PGSQL.5432").symlink_to(f".s.PGSQL.{backend.port}")
    url = backend.url.replace(f"{HOST}:{backend.port}", "") + f"?host={backend.folder}"
    assert connect(url).add(key, "mine", 60)


@on("postgresql")
def test_of_several_postgresql_hosts_the_one_that_takes_writes_is_used(
    backend, own_server, store, connect, key
):
    standby = own_server("postgresql")
    standby.become_standby()
    others = f"{HOST}:{standby.reserve_port()},{HOST}:{standby.port}"
    assert connect(backend.url.replace("@", f"@{others},")).add(key, "mine", 60)
    assert store.read([key]) == ["mine"]


@on("postgresql", "pgbouncer")
def test_the_schema_option_chooses_the_table_also_behind_a_pooler(backend, store, connect, key):
    in_schema = connect(f"{backend.url}?schema=My%25%20app&pgbouncer=true")
    backend.sql(refusal(in_schema.add, key, "mine", 60).split("\n", 1)[1])
    assert in_schema.add(key, "mine", 60)
    assert backend.sql('SELECT name FROM "My% app".cronlock_locks') == [(key,)]
    assert store.read([key]) == [None]


@on("pgbouncer")
def test_a_pooler_that_refuses_options_is_named(backend, connect, key):
    assert "PgBouncer" in refusal(connect(f"{backend.url}?options=-csearch_path%3Dapp").read, [key])


@on("postgresql", "mysql")
def test_a_client_that_freezes_once_it_has_sent_a_batch_keeps_no_row_locked(backend, store, key):
    # A Unix socket has the least room for replies, and a server that cannot send them does not commit.
    pairs = [[f"{key}:{number}{half}".ljust(250, "x") for half in "ab"] for number in range(500)]
    store.read([key])

    def freeze(**_):
        os.kill(os.getpid(), signal.SIGSTOP)

    def send_and_freeze():
        frozen = open_store(unix_socket_url(backend))
        frozen.read([key])
        if backend.kind == "mysql":
            frozen._connection._read_query_result = freeze
        else:
            connection = frozen._connection
            connection.pgconn.nonblocking = 0

            def send(statement, values):
                connection.pgconn.send_query(connection.cursor().mogrify(statement, values).encode())
                freeze()

            connection.execute = send
        frozen.write([[Write(name, None, "frozen", 600) for name in pair] for pair in pairs])

    client = processes.Process(target=send_and_freeze)
    client.start()
    try:
        wait_until(lambda: store.read(pairs[-1]) == ["frozen"] * 2, "the batch to be committed", seconds=20)
        assert store.delete(pairs[0][0], "frozen")
        assert os.WIFSTOPPED(os.waitpid(client.pid, os.WUNTRACED)[1])
    finally:
        client.kill()
        client.join()
