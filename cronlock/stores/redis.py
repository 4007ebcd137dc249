"""Redis or Valkey: alone, behind Sentinel or Cluster, or as several shards behind one address."""

import math
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from cronlock.errors import BackendError
from cronlock.stores._base import Write, Writes
from cronlock.stores._connected import ConnectedStore
from cronlock.stores._redis_errors import explain
from cronlock.stores._redis_node import Command, Node, PlainNode, Refusal, unless_refused
from cronlock.stores._redis_url import CLUSTER_PREFIX, RedisUrl

_IF_HOLDS = """if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3)) return 1"""
# A proxy sends a script to its first key's shard, where a write to a second key may be one that nobody reads.
# So _MARK goes ahead to the second key's shard, and _PAIR does nothing unless it finds that mark.
_MARK = "return redis.call('SET', KEYS[2], '', 'PX', 10000)"
# Each write's arguments are the old value after a = or else nothing, the length of its change, and that.
_PAIR = """if redis.call('DEL', KEYS[3]) == 0 then return -1 end
local at = 1
for n = 1, 2 do
local held, last = redis.call('GET', KEYS[n]), at + 1 + ARGV[at + 1]
if (held and '=' .. held or '') ~= ARGV[at] then return n - 1 end
redis.call(ARGV[at + 2], KEYS[n], unpack(ARGV, at + 3, last))
at = last + 1
end
return 2"""
_NOT_TRIED = -1


class RedisStore(ConnectedStore[Node]):
    _HANG_UPS = (ConnectionError,)

    def __init__(self, url: str, timeout: float) -> None:
        self._url = RedisUrl(url)
        self._timeout = timeout
        self._locator = None
        if self._url.tls is not None or self._url.topology in ("sentinel", "cluster"):
            from cronlock.stores._redis_primary import Locator

            self._locator = Locator(self._url, timeout)
        self._replica_wait_ms = _milliseconds(timeout / 2)
        self._clustered = self._url.topology == "cluster"
        self._prefix = CLUSTER_PREFIX if self._clustered else ""
        self._reads_together = self._writes_pairs = True

    def read(self, keys: Sequence[str]) -> list[str | None]:
        if not keys:
            return []
        names = [self._prefix + key for key in keys]
        with self._connected() as node:
            if self._reads_together:
                if isinstance(found := node.call_together([["MGET", *names]])[0], list):
                    return found
                # The keys are in several slots, or their slot is moving. Any other refusal will come again.
                self._reads_together = False
            values = node.call_together([["GET", name] for name in names])
            for number, value in enumerate(values):
                if importer := self._importer(value):
                    with closing(importer):
                        _, values[number] = importer.call_together([["ASKING"], ["GET", names[number]]])
            return unless_refused(values)

    def write(self, batch: Sequence[Writes]) -> list[int]:
        if not batch:
            return []
        with self._connected() as node:
            made = self._send(node, batch) if self._writes_pairs else [_NOT_TRIED] * len(batch)
            if left := [number for number, outcome in enumerate(made) if outcome == _NOT_TRIED]:
                self._writes_pairs = False
                for number, outcome in zip(left, super().write([batch[n] for n in left]), strict=True):
                    made[number] = outcome
            return made

    def clock(self) -> float | None:
        now = self._ask_if_allowed("TIME")
        return int(now[0]) + int(now[1]) / 1e6 if now else None

    def restored_ago(self) -> float | None:
        # Nothing tells how old the snapshot was, or whether the shutdown saved one: rdb_last_save_time is
        # set afresh at each start. In a cluster, this node is the only one that has cronlock's keys.
        info = self._info()
        if info.get("aof_enabled") == "1" or not info.get("uptime_in_seconds", "").isdecimal():
            return None
        # The uptime is the difference of two times in whole seconds, so it can be almost one too long.
        return max(0, int(info["uptime_in_seconds"]) - 1)

    def risks(self) -> list[str]:
        info = self._info()  # Managed Redis has no CONFIG.
        risks = []
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            risks.append(
                f"Redis may evict a lock when its memory runs out: maxmemory-policy is {policy}. "
                "Set it to noeviction."
            )
        if info.get("aof_enabled") == "0":
            risks.append("Redis forgets recent locks when it crashes: appendonly is off. Turn it on.")
        if info.get("connected_slaves", "0") != "0" and not self._url.replicas:
            risks.append("A failover can forget a lock that no replica has yet. Add replicas=1 to the URL.")
        return risks

    def _write_each(self, writes: Sequence[Write]) -> list[bool]:
        with self._connected() as node:
            return [made == 1 for made in self._send(node, [[write] for write in writes])]

    def _send(self, node: Node, batch: Sequence[Writes]) -> list[int]:
        outcomes = self._exchange(node, batch)
        for number, outcome in enumerate(outcomes):
            if len(batch[number]) == 1 and (importer := self._importer(outcome)):
                with closing(importer):
                    (outcomes[number],) = self._exchange(importer, [batch[number]], asking=True)
        return unless_refused(outcomes)

    def _exchange(self, node: Node, batch: Sequence[Writes], asking: bool = False) -> list[Any]:
        """Each item has its own commands, so that a full server's refusal of one does not stop the others."""
        commands: list[Command] = [["ASKING"]] if asking else []
        commands += [command for writes in batch for command in self._commands(writes)]
        replicas = self._url.replicas if _stores_a_value(batch) else 0
        commands += [["WAIT", replicas, self._replica_wait_ms]] if replicas else []
        replies = iter(node.call_together(commands))
        if asking:
            unless_refused([next(replies)])
        outcomes = [_outcome(*(next(replies) for _ in writes)) for writes in batch]
        confirmed = next(replies, 0)
        if isinstance(confirmed, Refusal) or confirmed < replicas:
            made = [ws[:n] for ws, n in zip(batch, outcomes, strict=True) if isinstance(n, int) and n > 0]
            if _stores_a_value(made):
                self._take_back_adds(node, made, asking)
                raise confirmed if isinstance(confirmed, Refusal) else _too_few(confirmed, replicas)
        return outcomes

    def _commands(self, writes: Writes) -> list[Command]:
        """As many as there are writes."""
        first, *second = (self._prefix + write.key for write in writes)
        if second:
            mark = f"{second[0]}:{os.urandom(8).hex()}"
            pair: list[str | int] = ["EVAL", _PAIR, 3, first, *second, mark]
            for write in writes:
                change = _change(write)
                pair += ["" if write.old is None else f"={write.old}", len(change), *change]
            return [["EVAL", _MARK, 2, *second, mark], pair]
        verb, *arguments = _change(writes[0])
        if writes[0].old is None:
            return [[verb, first, *arguments, "NX"]]
        return [["EVAL", _IF_HOLDS, 1, first, writes[0].old, verb, *arguments]]

    def _take_back_adds(self, node: Node, made: Sequence[Writes], asking: bool) -> None:
        # The caller will not run these jobs, so the keys must not tell other servers that it does.
        deletes = [[Write(key, new, None)] for writes in made for key, old, new, _ in writes if old is None]
        with suppress(Refusal, OSError):
            self._exchange(node, deletes, asking)

    def _importer(self, reply: object) -> Node | None:
        """The node that has the key, if the reply says that its slot is moving there."""
        if not (self._locator and isinstance(reply, Refusal) and reply.code == "ASK" and self._clustered):
            return None
        host, _, port = str(reply).split()[-1].rpartition(":")
        return self._locator.node_at((host, int(port)))

    def _info(self) -> dict[str, str]:
        lines = (self._ask_if_allowed("INFO") or "").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def _ask_if_allowed(self, command: str) -> Any:
        reply = self._ask_if_known(lambda node: node.call_together([[command]])[0])
        return None if isinstance(reply, Refusal) else reply

    def _ping(self, connection: Node) -> None:
        connection.call_together([["PING"]])

    def _connect(self) -> Node:
        self._reads_together = self._writes_pairs = True
        if self._locator:
            return self._locator.connect()
        place = self._url.parts.path if self._url.topology == "unix" else self._url.addresses[0]
        return PlainNode(place, self._url.login, self._timeout)

    def _explain(self, error: Exception) -> BackendError:
        return explain(error, self._url)


def _change(write: Write) -> Command:
    """The command that makes the write, without its key. A full server still accepts PEXPIRE."""
    if write.new is None:
        return ["DEL"]
    ms = _milliseconds(write.ttl)
    return ["PEXPIRE", ms] if write.new == write.old else ["SET", write.new, "PX", ms]


def _outcome(*replies: Any) -> Any:
    """SET answers OK or nothing, where a script counts the writes that it made."""
    *mark, reply = replies
    if mark and isinstance(mark[0], Refusal):
        return _NOT_TRIED
    return 1 if reply == "OK" else reply or 0


def _stores_a_value(batch: Sequence[Writes]) -> bool:
    return any(write.new is not None for writes in batch for write in writes)


def _too_few(confirmed: int, replicas: int) -> BackendError:
    return BackendError(
        f"only {confirmed} of {replicas} replicas confirmed the write. "
        "Bring the replicas back, or lower the URL's option 'replicas'"
    )


def _milliseconds(ttl: float) -> int:
    return max(1, math.ceil(ttl * 1000))


STORE = RedisStore
