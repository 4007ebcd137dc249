"""Redis, alone or behind Sentinel or Cluster."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from redis import exceptions as failures

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._base import TIMEOUT
from cronlock.stores._connected import (
    ConnectedStore,
    bad_tls_file,
    full,
    is_about_a_tls_file,
    login_refused,
    read_only,
    unreachable,
    untrusted,
)
from cronlock.stores._redis_primary import CLUSTER_PREFIX, TLS_FILES, Locator, Node

# A renewal uses PEXPIRE, which a full server still accepts.
_REPLACE = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if ARGV[1] == ARGV[2] then return redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
"""
_DELETE = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
"""
_REPLICA_WAIT_MS = int(TIMEOUT / 2 * 1000)
_RIGHTS = "+get +mget +set +del +pexpire +eval +wait"
_CLUSTER_RIGHTS = "+cluster|slots +asking"
_FAILOVER_CODES = {"READONLY", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "UNBLOCKED"}


class _TooFewReplicas(BackendError):
    pass


class RedisStore(ConnectedStore[Node]):
    def __init__(self, url: str) -> None:
        self._locator = Locator(url)
        self._clustered = self._locator.topology == "cluster"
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

    def add(self, key: str, value: str, ttl: float) -> bool:
        try:
            return self._write("SET", self._prefix + key, value, "NX", "PX", _milliseconds(ttl))
        except _TooFewReplicas:
            # The caller will not run the job, so the key must not tell other servers that it does.
            with suppress(BackendError):
                self.delete(key, value)
            raise

    def replace(self, key: str, old: str, new: str, ttl: float) -> bool:
        return self._write("EVAL", _REPLACE, 1, self._prefix + key, old, new, _milliseconds(ttl))

    def delete(self, key: str, old: str) -> bool:
        with self._connected() as node:
            return bool(self._call(node, "EVAL", _DELETE, 1, self._prefix + key, old))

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
        if info.get("connected_slaves", "0") != "0" and not self._locator.replicas:
            risks.append("A failover can forget a lock that no replica has yet. Add replicas=1 to the URL.")
        return risks

    def _write(self, *command: str | int) -> bool:
        with self._connected() as node:
            return bool(self._call(node, *command, replicas=self._locator.replicas))

    def _call(self, node: Node, *command: str | int, replicas: int = 0) -> Any:
        try:
            return _call_and_wait(node, command, replicas)
        except failures.AskError as redirect:
            if isinstance(redirect, failures.MovedError) or not self._clustered:
                raise
            # The slot is moving, and this key is already the other node's.
            with closing(self._locator.node_at((redirect.host, redirect.port))) as importer:
                importer.call("ASKING")
                return _call_and_wait(importer, command, replicas)

    def _ask_if_allowed(self, command: str) -> Any:
        with self._connected() as node:
            try:
                return node.call(command)
            except failures.ResponseError:
                return None

    def _connect(self) -> Node:
        return self._locator.connect()

    def _explain(self, error: Exception) -> BackendError:
        said = self._locator.url.redact(error)
        code = getattr(error, "status_code", None)
        if isinstance(error, failures.AuthenticationError | failures.AuthenticationWrongNumberOfArgsError):
            return login_refused(said)
        if code in _FAILOVER_CODES and self._locator.topology in ("sentinel", "cluster"):
            return BackendUnavailable(f"no primary takes writes ({code} {said}). A failover may be under way")
        if code in ("READONLY", "MASTERDOWN"):
            return read_only(said)
        if code in ("MOVED", "ASK", "CROSSSLOT"):
            return BackendError("the server is part of a cluster. Start the URL with redis+cluster://")
        if code == "OOM" or "OOM command not allowed" in str(error):
            return full(said, "Raise maxmemory, or remove keys")
        if code == "NOPERM" or "can't run this command" in str(error):
            rights = (
                f"~{self._prefix}cronlock:* {_RIGHTS} {_CLUSTER_RIGHTS if self._clustered else '+select'}"
            )
            return BackendError(
                f"the user lacks a right ({said}). Have an administrator run this on every node:\n"
                f"ACL SETUSER {self._locator.url.user or 'default'} {rights}"
            )
        if code in ("BUSY", "LOADING"):
            return BackendUnavailable(f"Redis is not ready ({said})")
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return untrusted(said, "ssl_ca_certs")
        if is_about_a_tls_file(said):
            return bad_tls_file(said, TLS_FILES)
        if isinstance(error, failures.InvalidResponse):
            return BackendError(f"the answer is not Redis's ({said}). Check the URL's host and port")
        if isinstance(error, failures.ResponseError):
            return BackendError(f"Redis refused ({said}). Check the URL's scheme and database, and its log")
        return unreachable(said)


def _call_and_wait(node: Node, command: Sequence[str | int], replicas: int) -> Any:
    reply = node.call(*command)
    if reply and replicas and (confirmed := node.call("WAIT", replicas, _REPLICA_WAIT_MS)) < replicas:
        raise _TooFewReplicas(
            f"only {confirmed} of {replicas} replicas confirmed the write. "
            "Bring the replicas back, or lower the URL's option 'replicas'"
        )
    return reply


def _milliseconds(ttl: float) -> int:
    return max(1, math.ceil(ttl * 1000))


STORE = RedisStore
