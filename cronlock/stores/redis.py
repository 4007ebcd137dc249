"""Redis or Valkey: alone, behind Sentinel or Cluster, or as several shards behind one address."""

import math
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from cronlock.errors import BackendError
from cronlock.stores._base import StoreFacts, Write, Writes
from cronlock.stores._connected import ConnectedStore
from cronlock.stores._redis_errors import explain
from cronlock.stores._redis_node import Command, ErrorReply, Node, PlainNode, raise_any_error
from cronlock.stores._redis_url import CLUSTER_PREFIX, RedisUrl

# If the key holds the first argument, the other arguments are the command that changes it.
_IF_HOLDS = """if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3)) return 1"""
# A proxy sends a script to its first key's shard, where a write to a second key may be one that nobody reads.
# So _MARK goes ahead to the second key's shard, and _PAIR does nothing unless it finds that mark.
_MARK = "return redis.call('SET', KEYS[2], '', 'PX', 10000)"
# Makes two writes, the second only if the first was made, and returns how many it made.
# The keys are those of the two writes, and the mark. Each write then has these arguments:
# "=" and the old value, or "" for an absent key; the number of words in its command; and those words.
_PAIR = """if redis.call('DEL', KEYS[3]) == 0 then return -1 end
local at = 1
for n = 1, 2 do
local held, last = redis.call('GET', KEYS[n]), at + 1 + ARGV[at + 1]
if (held and '=' .. held or '') ~= ARGV[at] then return n - 1 end
redis.call(ARGV[at + 2], KEYS[n], unpack(ARGV, at + 3, last))
at = last + 1
end
return 2"""
# What _PAIR returns without its mark. The two writes must then be sent one after the other.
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
        # Each is given up, until the next connection, if the keys turn out to lie on several shards.
        self._can_mget = True
        self._can_write_pairs = True

    def read(self, keys: Sequence[str]) -> list[str | None]:
        if not keys:
            return []
        names = [self._prefix + key for key in keys]
        with self._connected() as node:
            if self._can_mget:
                found = node.try_call("MGET", *names)
                if isinstance(found, list):
                    return found
                # The keys are in several hash slots, or theirs is moving. Any other refusal will come again.
                self._can_mget = False
            return self._get_each(node, names)

    def _get_each(self, node: Node, names: list[str]) -> list[str | None]:
        values = node.pipeline([["GET", name] for name in names])
        for number, value in enumerate(values):
            if new_node := self._redirected_to(value):
                with closing(new_node):
                    _, values[number] = new_node.pipeline([["ASKING"], ["GET", names[number]]])
        raise_any_error(values)
        return values

    def write(self, batch: Sequence[Writes]) -> list[int]:
        if not batch:
            return []
        with self._connected() as node:
            if not self._can_write_pairs:
                return super().write(batch)
            made = self._send(node, batch)
            not_tried = [number for number, outcome in enumerate(made) if outcome == _NOT_TRIED]
            if not_tried:
                self._can_write_pairs = False
                outcomes = super().write([batch[number] for number in not_tried])
                for number, outcome in zip(not_tried, outcomes, strict=True):
                    made[number] = outcome
            return made

    def facts(self) -> StoreFacts:
        now, server = self._ask_if_allowed(["TIME"], ["INFO", "server"])
        clock = int(now[0]) + int(now[1]) / 1e6 if now else None
        # Only a start loads a file, and nothing tells how old that was. The replication ids do not help:
        # they come back with an old snapshot, and pass on to a replica that has long been out of touch.
        return StoreFacts(clock, _fields_of(server).get("run_id"))

    def risks(self) -> list[str]:
        [reply] = self._ask_if_allowed(["INFO"])  # Managed Redis has no CONFIG.
        info = _fields_of(reply)
        risks = []
        policy = info.get("maxmemory_policy", "noeviction")
        if policy != "noeviction":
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
        """For each item, how many of its writes were made, or `_NOT_TRIED`. Follows a cluster's redirects."""
        outcomes = self._exchange(node, batch)
        for number, writes in enumerate(batch):
            if len(writes) > 1:
                continue
            if new_node := self._redirected_to(outcomes[number]):
                with closing(new_node):
                    (outcomes[number],) = self._exchange(new_node, [writes], asking=True)
        raise_any_error(outcomes)
        return outcomes

    def _exchange(self, node: Node, batch: Sequence[Writes], asking: bool = False) -> list[Any]:
        """Send the batch in one round trip. Returns each item's `_outcome`.

        Each item has its own commands, so that a full server's refusal of one does not stop the others.
        `asking` is for the node that a cluster has redirected to.
        """
        needs_replicas = self._url.replicas > 0 and _stores_a_value(batch)
        commands: list[Command] = []
        if asking:
            commands.append(["ASKING"])
        for writes in batch:
            commands.extend(self._commands(writes))
        if needs_replicas:
            commands.append(["WAIT", self._url.replicas, self._replica_wait_ms])

        replies = iter(node.pipeline(commands))
        if asking:
            raise_any_error([next(replies)])
        outcomes = []
        for writes in batch:
            own_replies = [next(replies) for _ in writes]
            outcomes.append(_outcome(own_replies))
        if needs_replicas:
            self._require_replicas(node, next(replies), _writes_made(batch, outcomes), asking)
        return outcomes

    def _commands(self, writes: Writes) -> list[Command]:
        """The commands for one item. There are as many as it has writes."""
        if len(writes) > 1:
            return self._commands_for_pair(writes)
        (write,) = writes
        key = self._prefix + write.key
        verb, *arguments = _change(write)
        if write.old is None:
            return [[verb, key, *arguments, "NX"]]
        return [["EVAL", _IF_HOLDS, 1, key, write.old, verb, *arguments]]

    def _commands_for_pair(self, writes: Writes) -> list[Command]:
        first_key, second_key = (self._prefix + write.key for write in writes)
        mark = f"{second_key}:{os.urandom(8).hex()}"
        pair: list[str | int] = ["EVAL", _PAIR, 3, first_key, second_key, mark]
        for write in writes:
            expected = "" if write.old is None else f"={write.old}"
            change = _change(write)
            pair += [expected, len(change), *change]
        return [["EVAL", _MARK, 2, second_key, mark], pair]

    def _require_replicas(
        self, node: Node, confirmed: int | ErrorReply, made: Sequence[Writes], asking: bool
    ) -> None:
        """Raise if a value was stored and too few replicas have it. `confirmed` is the reply to WAIT."""
        if isinstance(confirmed, int) and confirmed >= self._url.replicas:
            return
        if not _stores_a_value(made):
            return
        self._take_back_adds(node, made, asking)
        if isinstance(confirmed, ErrorReply):
            raise confirmed
        raise _too_few(confirmed, self._url.replicas)

    def _take_back_adds(self, node: Node, made: Sequence[Writes], asking: bool) -> None:
        # The caller will not run these jobs, so the keys must not tell other servers that it does.
        adds = [write for writes in made for write in writes if write.old is None]
        deletes = [[Write(add.key, add.new, None)] for add in adds]
        with suppress(ErrorReply, OSError):
            self._exchange(node, deletes, asking)

    def _redirected_to(self, reply: object) -> Node | None:
        """The node that has the key, if the reply says that its hash slot is moving there."""
        is_redirect = isinstance(reply, ErrorReply) and reply.code == "ASK"
        if not is_redirect or not self._clustered or not self._locator:
            return None
        host, _, port = str(reply).split()[-1].rpartition(":")
        return self._locator.node_at((host, int(port)))

    def _ask_if_allowed(self, *commands: Command) -> list[Any]:
        """Each reply, or None if the user may not ask or a proxy does not know the command."""
        replies = self._ask_if_known(lambda node: node.pipeline(commands)) or [None] * len(commands)
        return [None if isinstance(reply, ErrorReply) else reply for reply in replies]

    def _ping(self, connection: Node) -> None:
        connection.try_call("PING")

    def _connect(self) -> Node:
        self._can_mget = True
        self._can_write_pairs = True
        if self._locator:
            return self._locator.connect()
        place = self._url.parts.path if self._url.topology == "unix" else self._url.addresses[0]
        return PlainNode(place, self._url.login, self._timeout)

    def _explain(self, error: Exception) -> BackendError:
        return explain(error, self._url)


def _fields_of(info: str | None) -> dict[str, str]:
    lines = (info or "").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def _change(write: Write) -> Command:
    """The command that makes the write, without its key."""
    if write.new is None:
        return ["DEL"]
    if write.new == write.old:
        return ["PEXPIRE", _milliseconds(write.ttl)]  # A full server still accepts this.
    return ["SET", write.new, "PX", _milliseconds(write.ttl)]


def _outcome(replies: list[Any]) -> Any:
    """What the replies for one item say: how many writes were made, `_NOT_TRIED`, or an `ErrorReply`."""
    is_pair = len(replies) > 1
    if is_pair and isinstance(replies[0], ErrorReply):  # Its mark was refused.
        return _NOT_TRIED
    reply = replies[-1]
    # SET answers OK or nothing, where a script counts the writes that it made.
    if reply == "OK":
        return 1
    return reply or 0


def _writes_made(batch: Sequence[Writes], outcomes: list[Any]) -> list[Writes]:
    made = []
    for writes, outcome in zip(batch, outcomes, strict=True):
        if isinstance(outcome, int) and outcome > 0:
            made.append(writes[:outcome])
    return made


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
