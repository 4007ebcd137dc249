"""Real servers on loopback, with or without pytest: `with SERVERS["redis"]() as server: ...`."""

from tests.servers.base import MissingProgram, Server, wait_until
from tests.servers.dynamodb import Dynalite
from tests.servers.local import Folder, Sqlite
from tests.servers.memcached import Memcached
from tests.servers.mysql import Mariadb
from tests.servers.postgresql import Pgbouncer, Postgresql
from tests.servers.proxy import Proxy
from tests.servers.redis import Redis, RedisAcl, RedisTls, RedisUnix
from tests.servers.redis_groups import RedisCluster, RedisSentinel

__all__ = ["KINDS", "PROXIED_KINDS", "SERVERS", "MissingProgram", "Proxy", "Server", "wait_until"]

_BACKENDS = [Folder, Redis, Memcached, Sqlite, Postgresql, Mariadb, Dynalite]
_BACKENDS += [RedisTls, RedisUnix, RedisAcl, RedisSentinel, RedisCluster]

SERVERS = {server.kind: server for server in [*_BACKENDS, Pgbouncer]}
KINDS = [server.kind for server in _BACKENDS]
PROXIED_KINDS = [server.kind for server in _BACKENDS if server.can_be_proxied]
