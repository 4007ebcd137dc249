"""Real servers on loopback, with or without pytest: `with SERVERS["redis"]() as server: ...`."""

from tests.servers.base import MissingProgram, Server, wait_until
from tests.servers.local import Folder
from tests.servers.memcached import Memcached
from tests.servers.proxy import Proxy
from tests.servers.redis import Redis, RedisAcl, RedisTls, RedisUnix
from tests.servers.redis_groups import RedisCluster, RedisSentinel

__all__ = ["SERVERS", "MissingProgram", "Proxy", "Server", "wait_until"]

SERVERS = {
    server.kind: server
    for server in [Folder, Redis, Memcached, RedisTls, RedisUnix, RedisAcl, RedisSentinel, RedisCluster]
}
