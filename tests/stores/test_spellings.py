"""URLs as drivers, hosting providers and frameworks hand them out. Each must lead to the same keys."""

from urllib.parse import urlsplit

from tests.stores.support import LONG_TIMEOUT, on

SPELLINGS = {
    "postgresql": [
        "postgresql+psycopg://{login}@{address}/postgres?connect_timeout=10&application_name=shop",
        "postgres://{address}/postgres?user={user}&password={password}&target_session_attrs=read-write",
        "postgresql://{login}@{address}/postgres?schema=public&pgbouncer=true&connection_limit=1",
        "postgresql://{login}@{address}/postgres?serverVersion=16&charset=utf8&keepalives=1",
        "postgresql://{login}@/postgres?host={folder}&port={port}",
        "postgresql://{login}@:{port}/postgres?host={folder}",
        "postgresql://{login}@localhost:{port}?host={folder}&dbname=postgres",
    ],
    "mysql": [
        "mysql2://{login}@{address}/shop?reconnect=true&encoding=utf8mb4&pool=5",
        "mysql+pymysql://{login}@{address}/shop?charset=utf8mb4",
        "mysql://{address}/shop?user={user}&password={password}&ssl-mode=DISABLED",
        "mysql://{login}@localhost/shop?socket={folder}/socket",
    ],
    "redis-acl": [
        "valkey://{login}@{address}/1?decode_responses=True&socket_timeout=5&protocol=3",
        "redis://{address}?db=1&username={user}&password={password}",
    ],
    "rediss": [
        "valkeys://{address}/0?ssl_cert_reqs=CERT_REQUIRED&ssl_check_hostname=true&{query}",
        "rediss://{address}?ssl_cert_reqs=CERT_NONE",
        "redis://{address}?ssl=true&{query}",
    ],
    "redis-unix": ["unix://{path}?db=2", "redis+socket://{path}?db=2", "valkey+unix://{path}?db=2"],
    "memcached": ["memcache://{address}", "pymemcache://{address}/"],
}


@on(*SPELLINGS)
def test_other_spellings_of_a_url_lead_to_the_same_keys(backend, store, connect, key):
    url = urlsplit(backend.url)
    login, _, address = url.netloc.rpartition("@")
    parts = {"login": login, "address": address, "user": url.username, "password": url.password}
    parts |= {"port": url.port, "folder": backend.folder, "path": url.path, "query": url.query}
    store.add(key, "mine", 60)
    for spelling in SPELLINGS[backend.kind]:
        assert connect(spelling.format(**parts), timeout=LONG_TIMEOUT).read([key]) == ["mine"], spelling
