"""Redis or Valkey, alone or behind Sentinel or Cluster."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from redis import exceptions as failures

from cronlock.errors import BackendError
from cronlock.stores._base import Write, Writes
from cronlock.stores._connected import ConnectedStore
from cronlock.stores._redis_errors import explain
from cronlock.stores._redis_primary import CLUSTER_PREFIX, Command, Locator, Node
from cronlock.stores._redis_url import RedisUrl

# One item of a batch. Each key has four arguments: what to do, the old value, the new one, and milliseconds.
# A renewal uses PEXPIRE, which a full server still accepts.
_WRITE = """
for n, key in ipairs(KEYS) do
  local verb, old, new, ms = unpack(ARGV, 4 * n - 3, 4 * n)
  if verb == 'add' then
    if not redis.call('SET', key, new, 'NX', 'PX', ms) then return n - 1 end
  elseif redis.call('GET', key) ~= old then return n - 1
  elseif verb == 'renew' then redis.call('PEXPIRE', key, ms)
  elseif verb == 'delete' then redis.call('DEL', key)
  else redis.call('SET', key, new, 'PX', ms) end
end
return #KEYS
"""


class RedisStore(ConnectedStore[Node]):
    def __init__(self, url: str, timeout: float) -> None:
        self._url = RedisUrl(url)
        self._locator = Locator(self._url, timeout)
        self._replica_wait_ms = _milliseconds(timeout / 2)
        self._clustered = self._url.topology == "cluster"
        self._prefix = CLUSTER_PREFIX if self._clustered else ""

    def read(self, keys: Sequence[str]) -> list[str | None]:
        if not keys:
            return []
        names = [self._prefix + key for key in keys]
        with self._connected() as node:
            try:
                return list(self._call(node, "MGET", *names))
            except failures.TryAgainError:  # The slot is moving, and its keys are split between two nodes.
                return [self._call(node, "GET", name) for name in names]

    def write(self, batch: Sequence[Writes]) -> list[int]:
        if not batch:
            return []
        with self._connected() as node:
            if len(batch) == 1 and not (self._clustered or self._url.replicas):
                return [_outcome(node.call(*self._command(batch[0])))]
            outcomes = self._send(node, batch)
            for number, outcome in enumerate(outcomes):
                if self._is_slot_moving(outcome):
                    outcomes[number] = self._write_while_slot_moves(node, batch[number])
            made = [outcome for outcome in outcomes if isinstance(outcome, int)]
            if len(made) < len(batch):
                raise next(outcome for outcome in outcomes if isinstance(outcome, Exception))
            return made

    def clock(self) -> float | None:
        now = self._ask_if_allowed("TIME")
        return int(now[0]) + int(now[1]) / 1e6 if now else None

    def risks(self) -> list[str]:
        # INFO, because managed Redis has no CONFIG.
        lines = (self._ask_if_allowed("INFO") or "").splitlines()
        info = dict(line.split(":", 1) for line in lines if ":" in line)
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

    def _send(self, node: Node, batch: Sequence[Writes], asking: bool = False) -> list[int | Exception]:
        """One command for each item, so that a full server's refusal of one does not stop the others."""
        commands: list[Command] = [["ASKING"]] if asking else []
        commands += [self._command(writes) for writes in batch]
        replicas = self._url.replicas if _stores_a_value(batch) else 0
        commands += [["WAIT", replicas, self._replica_wait_ms]] if replicas else []
        replies = node.call_together(commands)
        if asking and isinstance(refusal := replies.pop(0), Exception):
            raise refusal
        confirmed = replies.pop() if replicas else 0
        outcomes = [_outcome(reply) for reply in replies]
        if isinstance(confirmed, Exception) or confirmed < replicas:
            made = [writes[:n] for writes, n in zip(batch, outcomes, strict=True) if isinstance(n, int)]
            if _stores_a_value(made):
                self._take_back_adds(node, made, asking)
                raise confirmed if isinstance(confirmed, Exception) else _too_few(confirmed, replicas)
        return outcomes

    def _command(self, writes: Writes) -> Command:
        key, old, new, ttl = writes[0]
        if len(writes) == 1 and old is None:
            return ["SET", self._prefix + key, new or "", "NX", "PX", _milliseconds(ttl)]
        command: list[str | int] = ["EVAL", _WRITE, len(writes), *(self._prefix + w.key for w in writes)]
        for _, old, new, ttl in writes:
            verb = "add" if old is None else "delete" if new is None else "renew" if new == old else "replace"
            command += [verb, old or "", "" if verb == "renew" else new or "", _milliseconds(ttl)]
        return command

    def _take_back_adds(self, node: Node, made: Sequence[Writes], asking: bool) -> None:
        # The caller will not run these jobs, so the keys must not tell other servers that it does.
        deletes = [[Write(key, new, None)] for writes in made for key, old, new, _ in writes if old is None]
        if deletes:
            with suppress(failures.RedisError):
                self._send(node, deletes, asking)

    def _is_slot_moving(self, outcome: object) -> bool:
        redirected = isinstance(outcome, failures.AskError | failures.TryAgainError)
        return self._clustered and redirected and not isinstance(outcome, failures.MovedError)

    def _write_while_slot_moves(self, node: Node, writes: Writes) -> int | Exception:
        """One key at a time, because each of the two nodes may have one of them."""
        for made, write in enumerate(writes):
            (outcome,) = self._send(node, [[write]])
            if isinstance(outcome, failures.AskError) and self._is_slot_moving(outcome):
                with closing(self._locator.node_at((outcome.host, outcome.port))) as importer:
                    (outcome,) = self._send(importer, [[write]], asking=True)
            if outcome != 1:
                return outcome or made
        return len(writes)

    def _call(self, node: Node, *command: str | int) -> Any:
        try:
            return node.call(*command)
        except failures.AskError as redirect:
            if not self._is_slot_moving(redirect):
                raise
            with closing(self._locator.node_at((redirect.host, redirect.port))) as importer:
                importer.call("ASKING")
                return importer.call(*command)

    def _ask_if_allowed(self, command: str) -> Any:
        with self._connected() as node:
            try:
                return node.call(command)
            except failures.ResponseError:
                return None

    def _connect(self) -> Node:
        return self._locator.connect()

    def _explain(self, error: Exception) -> BackendError:
        return explain(error, self._url)


def _outcome(reply: Any) -> Any:
    """SET answers OK or nothing, where the script counts the writes that it made."""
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
