"""From a Redis URL to a connection to the one node that takes cronlock's writes.

These are bare connections, not redis-py's pooled clients: a pool reconnects and retries unseen, and
`WAIT` speaks only for writes on its own connection.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

import redis
from redis.crc import key_slot
from redis.exceptions import NoPermissionError

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._connected import require_readable
from cronlock.stores._redis_url import TLS_FILES, RedisUrl
from cronlock.stores._url import Address

# This hash tag keeps every key in one slot, so that a cluster is used like a single server.
CLUSTER_PREFIX = "{cronlock}"


Command = Sequence[str | int]


class _TlsConnection(redis.SSLConnection):
    """redis-py can check a certificate only against the address that it connects to."""

    def __init__(self, certified_name: str, **settings: Any) -> None:
        super().__init__(**settings)
        self._certified_name = certified_name

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        address, self.host = self.host, self._certified_name
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = address


class Node:
    """One connection to one Redis process."""

    def __init__(self, connection_class: Any, **settings: object) -> None:
        self._connection = connection_class(**settings)

    def connect(self) -> None:
        self._connection.connect()

    def call(self, *command: str | int) -> Any:
        self._connection.send_command(*command)
        return self._connection.read_response()

    def call_together(self, commands: Sequence[Command]) -> list[Any]:
        """In one round trip. A refusal is returned in place of its reply, and does not stop the rest."""
        self._connection.send_packed_command([b"".join(self._connection.pack_commands(commands))])
        replies = []
        for _ in commands:
            try:
                replies.append(self._connection.read_response())
            except redis.ResponseError as refusal:
                replies.append(refusal)
        return replies

    def close(self) -> None:
        self._connection.disconnect()


class Locator:
    def __init__(self, url: RedisUrl, timeout: float) -> None:
        self._url = url
        self._addresses = url.addresses
        self._timeout = timeout
        # Shorter, so that a hung sentinel or seed node leaves time to ask the next.
        self._discovery_timeout = timeout / 2

    def connect(self) -> Node:
        if self._url.topology == "sentinel":
            return self._confirm_primary(self.node_at(self._discover(self._ask_sentinel)))
        if self._url.topology == "cluster":
            return self.node_at(self._discover(self._ask_seed))
        return self.node_at(None if self._url.topology == "unix" else self._addresses[0])

    def node_at(self, address: Address | None, timeout: float | None = None, **overrides: object) -> Node:
        settings: dict[str, Any] = {
            "username": self._url.user,
            "password": self._url.password,
            "db": self._url.database,
            "socket_timeout": timeout or self._timeout,
            "socket_connect_timeout": timeout or self._timeout,
            "decode_responses": True,
            "encoding_errors": "replace",
            # These two save the handshake's round trips, which old servers and proxies refuse anyway.
            "protocol": 2,
            "driver_info": None,
            **overrides,
        }
        if address is None:
            return Node(redis.UnixDomainSocketConnection, path=self._url.parts.path, **settings)
        settings["host"], settings["port"] = address
        if self._url.tls is None:
            return Node(redis.Connection, **settings)
        require_readable(self._url.tls, TLS_FILES)
        return self._tls_node(address[0], {**settings, **self._url.tls})

    def _tls_node(self, host: str, settings: dict[str, Any]) -> Node:
        # A cluster may announce its nodes by IP address, while their certificate has the name in the URL.
        named = [name for name, _ in self._url.addresses]
        *first, last = [host] if host in named else dict.fromkeys([host, *named])
        for name in first:
            node = Node(_TlsConnection, certified_name=name, **settings)
            try:
                node.connect()
                return node
            except redis.ConnectionError as error:
                if "mismatch" not in str(error):
                    raise
        return Node(_TlsConnection, certified_name=last, **settings)

    def _discover(self, ask: Callable[[Address], Address]) -> Address:
        failures: list[Exception] = []
        for _ in range(len(self._addresses)):
            address = self._addresses[0]
            # Every attempt starts with another node, so that one with a stale view cannot mislead them all.
            self._addresses = [*self._addresses[1:], address]
            try:
                return ask(address)
            except (redis.RedisError, BackendError) as error:
                failures.append(error)
        # A node that answered and refused says more than one that is down.
        down = (redis.ConnectionError, redis.TimeoutError)
        raise next((failure for failure in failures if type(failure) not in down), failures[0])

    def _ask_sentinel(self, address: Address) -> Address:
        login = {name: self._url.parts.options.get(f"sentinel_{name}") for name in ("username", "password")}
        with closing(self.node_at(address, self._discovery_timeout, db=0, **login)) as sentinel:
            try:
                primary = sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._url.service)
            except redis.AuthenticationError as error:
                raise BackendError(
                    f"a sentinel refused the login ({self._url.parts.redact(error)}). "
                    "Check the URL's options sentinel_username and sentinel_password"
                ) from None
        if not primary:
            raise BackendError(
                f"the sentinels know no primary called '{self._url.service}'. Check the URL's path"
            )
        return primary[0], int(primary[1])

    def _ask_seed(self, address: Address) -> Address:
        slot = key_slot(CLUSTER_PREFIX.encode())
        with closing(self.node_at(address, self._discovery_timeout)) as seed:
            for first, last, (host, port, *_), *_ in seed.call("CLUSTER", "SLOTS"):
                if first <= slot <= last:
                    return host or address[0], port
        raise BackendUnavailable(f"no node serves slot {slot}. Check the cluster: redis-cli --cluster check")

    @staticmethod
    def _confirm_primary(node: Node) -> Node:
        # A sentinel that has missed a failover names a replica, whose reads would be stale.
        with suppress(NoPermissionError):
            if node.call("ROLE")[0] != "master":
                node.close()
                raise BackendUnavailable("the sentinels name a replica as primary: a failover is under way")
        return node
