"""Several shards behind one address."""

from contextlib import ExitStack

import yaml

from tests.servers.base import HOST, Process, Server, accepts_connections, find_program, wait_until
from tests.servers.memcached import Memcached
from tests.servers.redis import Redis


class _Twemproxy(Server):
    """It sends a script to its first key's shard, and hangs up on commands that it does not know."""

    shard_class = None

    def __init__(self, **shard_options):
        super().__init__()
        self._shard_options = shard_options
        self._stack = ExitStack()

    def prepare(self):
        nutcracker = find_program("nutcracker")
        self.shards = [self._stack.enter_context(self.shard_class(**self._shard_options)) for _ in range(2)]
        self.port = self.reserve_port()
        self.url = f"{self.shard_class.kind}://{HOST}:{self.port}"
        pool = {"listen": f"{HOST}:{self.port}", "redis": self.shard_class is Redis, "hash": "murmur"}
        pool |= {"distribution": "modula", "servers": [f"{HOST}:{shard.port}:1" for shard in self.shards]}
        config = self.folder / "nutcracker.yml"
        config.write_text(yaml.safe_dump({"locks": pool}))
        command = [nutcracker, "-c", config, "-o", self.folder / "log", "-p", self.folder / "pid"]
        command += ["--stats-addr", HOST, "--stats-port", self.reserve_port()]
        self.processes = [Process(command, self.folder / "log", lambda: accepts_connections(self.port))]

    def flush(self):
        for shard in self.shards:
            shard.flush()

    def close(self):
        super().close()
        self._stack.close()


class RedisTwemproxy(_Twemproxy):
    kind = "redis-twemproxy"
    shard_class = Redis


class MemcachedTwemproxy(_Twemproxy):
    kind = "memcached-twemproxy"
    shard_class = Memcached


class RedisCrossslot(Redis):
    """A cluster of one node under a plain URL. Like Redis Enterprise, it refuses keys of two slots."""

    kind = "redis-crossslot"

    def prepare(self):
        self._prepare_primary("cluster-enabled yes", f"cluster-port {self.reserve_port()}")
        self.url = f"redis://{self.primary.address}"

    def initialise(self):
        self.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: "cluster_state:ok" in self.call("CLUSTER", "INFO"), "the cluster to form")
