"""Redis with a replica that can take over: under Sentinel, and in a Cluster."""

import redis
from redis.crc import key_slot

from tests.servers.base import HOST, Server, wait_until
from tests.servers.redis import DATA_SETTINGS, RedisProcess


class _Replicated(Server):
    """Has a `primary`, which holds cronlock's keys, and its `replica`."""

    # The nodes tell clients the primary's real address.
    can_be_proxied = False

    def call(self, *command):
        return self.primary.call(*command)

    def flush(self):
        self.call("FLUSHALL")

    def wait_for_replica(self):
        def caught_up():
            written = self.primary.info()["master_repl_offset"]
            replica = self.replica.info()
            linked = replica.get("master_link_status") == "up"
            return linked and replica["slave_repl_offset"] >= written

        wait_until(caught_up, "the replica to catch up", ignoring=redis.RedisError)

    def failover(self):
        """Kill the primary and wait until the replica has taken over. `start` brings it back as a replica."""
        self.wait_for_replica()
        self._prepare_failover()
        self.primary.stop()
        self.primary, self.replica = self.replica, self.primary
        wait_until(self._has_failed_over, "the failover", ignoring=redis.RedisError)


class RedisSentinel(_Replicated):
    kind = "redis-sentinel"

    def prepare(self):
        self.primary = RedisProcess(self, DATA_SETTINGS)
        self.replica = RedisProcess(self, [*DATA_SETTINGS, f"replicaof {HOST} {self.primary.port}"])
        watch = [
            f"sentinel monitor main {HOST} {self.primary.port} 2",
            f"sentinel known-replica main {HOST} {self.replica.port}",
            "sentinel failover-timeout main 3000",
        ]
        self.sentinels = [RedisProcess(self, watch, ["--sentinel"]) for _ in range(3)]
        self.processes = [self.primary, self.replica, *self.sentinels]
        self.port = self.sentinels[0].port
        self.url = f"redis+sentinel://{','.join(sentinel.address for sentinel in self.sentinels)}/main"

    def _prepare_failover(self):
        def ready(sentinel):
            peers, replicas = (sentinel.call("SENTINEL", what, "main") for what in ("SENTINELS", "REPLICAS"))
            return len(peers) == 2 and any("slave" in replica for replica in replicas)

        wait_until(lambda: all(map(ready, self.sentinels)), "the sentinels to meet")
        # Only now: on a busy machine so short a time would cause failovers that nobody asked for.
        for sentinel in self.sentinels:
            sentinel.call("SENTINEL", "SET", "main", "down-after-milliseconds", 1000)

    def _has_failed_over(self):
        named = [sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main") for sentinel in self.sentinels]
        return all(int(port) == self.primary.port for _, port in named)


class RedisCluster(_Replicated):
    kind = "redis-cluster"
    slot = key_slot(b"{cronlock}")

    def prepare(self):
        self._bus_ports = [self.reserve_port() for _ in range(4)]
        settings = [*DATA_SETTINGS, "cluster-enabled yes", "cluster-replica-validity-factor 0"]
        self.processes = [RedisProcess(self, [*settings, f"cluster-port {bus}"]) for bus in self._bus_ports]
        self._owners = self.processes[:3]
        self.primary, self.replica = self._owners[self.slot * 3 // 16384], self.processes[3]
        self.others = [node for node in self._owners if node is not self.primary]
        self.port = self.primary.port
        self.url = f"redis+cluster://{self.primary.address},{self.others[0].address}"

    def initialise(self):
        for number, node in enumerate(self._owners):
            slots = [slot for slot in range(16384) if slot * 3 // 16384 == number]
            node.call("CLUSTER", "ADDSLOTSRANGE", slots[0], slots[-1])
        for number, node in enumerate(self.processes):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, node in enumerate(self.processes):
            for other, bus_port in zip(self.processes[:number], self._bus_ports, strict=False):
                node.call("CLUSTER", "MEET", HOST, other.port, bus_port)
        primary_id = self.primary.call("CLUSTER", "MYID")
        wait_until(
            lambda: self.replica.call("CLUSTER", "REPLICATE", primary_id),
            "the nodes to meet",
            ignoring=redis.ResponseError,
        )
        wait_until(self._is_up, "the cluster to form")

    def _running(self):
        return [node for node in self.processes if node.running]

    def _is_up(self):
        return all("cluster_state:ok" in node.call("CLUSTER", "INFO") for node in self._running())

    def _ports_for_slot(self, node):
        """The primary's port and then its replicas', as this node sees them."""
        ranges = node.call("CLUSTER", "SLOTS")
        return [owner[1] for first, last, *owners in ranges if first <= self.slot <= last for owner in owners]

    def _prepare_failover(self):
        # Only now: on a busy machine so short a time would cause failovers that nobody asked for.
        for node in self._running():
            node.call("CONFIG", "SET", "cluster-node-timeout", 1000)
        primary_id = self.primary.call("CLUSTER", "MYID")
        wait_until(
            lambda: all(node.call("CLUSTER", "REPLICAS", primary_id) for node in self.others),
            "the voters to know the replica",
            ignoring=redis.ResponseError,
        )

    def _has_failed_over(self):
        agreed = all(self._ports_for_slot(node)[:1] == [self.primary.port] for node in self._running())
        return agreed and self._is_up()
