"""Real servers on loopback, with or without pytest: `with SERVERS["redis"]() as server: ...`."""

import os

from tests.servers.base import MissingProgram, Server, wait_until
from tests.servers.dynamodb import Dynalite
from tests.servers.local import Folder, Sqlite
from tests.servers.memcached import Memcached
from tests.servers.mysql import Mariadb, Mysql
from tests.servers.postgresql import Pgbouncer, Postgresql
from tests.servers.proxy import Proxy
from tests.servers.redis import Redis, RedisAcl, RedisTls, RedisUnix
from tests.servers.redis_groups import RedisCluster, RedisSentinel
from tests.servers.s3 import Minio
from tests.servers.shards import MemcachedTwemproxy, RedisCrossslot, RedisTwemproxy

__all__ = [
    "KINDS",
    "MAIN_KINDS",
    "PROXIED_KINDS",
    "QUICK_KINDS",
    "SERVERS",
    "SHARDED_KINDS",
    "MissingProgram",
    "Proxy",
    "Server",
    "wait_until",
]

# `scripts/test --more-servers` sets OTHER_SERVER.
_MYSQL = Mysql if os.environ.get("OTHER_SERVER") == "mysql" else Mariadb
_MAIN = [Folder, Redis, Memcached, Sqlite, Postgresql, _MYSQL, Dynalite]
# These differ only in how the store reaches Redis, so the store's own suite is enough for them.
_REDIS_VARIANTS = [RedisTls, RedisUnix, RedisAcl, RedisSentinel, RedisCluster]
_SHARDED = [RedisTwemproxy, RedisCrossslot, MemcachedTwemproxy]

SERVERS = {server.kind: server for server in [*_MAIN, *_REDIS_VARIANTS, *_SHARDED, Pgbouncer, Minio]}
KINDS = [server.kind for server in [*_MAIN, *_REDIS_VARIANTS, *_SHARDED]]
SHARDED_KINDS = [server.kind for server in _SHARDED]
MAIN_KINDS = [server.kind for server in _MAIN]
QUICK_KINDS = [Folder.kind, Redis.kind]
PROXIED_KINDS = [server.kind for server in _MAIN if server.can_be_proxied]
