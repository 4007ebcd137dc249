"""What MySQL has and MariaDB lacks. Only `scripts/test --more-servers` runs these."""

import pytest

from tests.stores.support import LONG_TIMEOUT, on, refusal

pytestmark = on("mysql")


def test_the_advice_for_the_servers_own_ca_works(backend, connect, key):
    url = f"{backend.url}?ssl_ca={backend.folder}/data/ca.pem"
    assert "add ssl-mode=VERIFY_CA" in refusal(connect(url).read, [key])
    assert connect(f"{url}&ssl-mode=VERIFY_CA", timeout=LONG_TIMEOUT).add(key, "mine", 60)


@pytest.mark.parametrize("query", ["", "?ssl-mode=DISABLED"])
def test_a_login_that_the_server_has_not_cached(backend, connect, key, query):
    backend.sql("FLUSH PRIVILEGES")
    assert connect(backend.url + query, timeout=LONG_TIMEOUT).add(key, "mine", 60)


def test_a_server_that_requires_tls_needs_no_option(backend, store, connect, key):
    backend.sql("SET GLOBAL require_secure_transport = ON")
    try:
        assert store.add(key, "mine", 60)
        assert "requires TLS" in refusal(connect(f"{backend.url}?ssl-mode=DISABLED").read, [key])
    finally:
        backend.sql("SET GLOBAL require_secure_transport = OFF")


def test_the_identity_names_the_server(backend, store, key):
    store.add(key, "mine", 60)
    [(uuid,)] = backend.sql("SELECT @@server_uuid")
    assert uuid in store.facts().identity
