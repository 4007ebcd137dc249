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

from cronlock.errors import BackendError, BackendUnavailable, Invalid
from cronlock.stores._connected import require_readable
from cronlock.stores._url import Address, Url, parse_url

# This hash tag keeps every key in one slot, so that a cluster is used like a single server.
CLUSTER_PREFIX = "{cronlock}"

_EXAMPLES = {
    "": "redis://:password@host:6379/0",
    "unix": "redis+unix://:password@/run/redis.sock?db=0",
    "sentinel": "redis+sentinel://:password@host1:26379,host2:26379/mymaster/0",
    "cluster": "redis+cluster://:password@host1:6379,host2:6379",
}
_SCHEMES = ["redis", "rediss", "redis+unix"]
_SCHEMES += ["redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster"]
_OPTIONS = {"": ["db"], "unix": ["db"], "sentinel": ["db", "sentinel_username", "sentinel_password"]}
TLS_FILES = ["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"]

Command = Sequence[str | int]


class Node:
    """One connection to one Redis process."""

    def __init__(self, connection_class: Any, **settings: object) -> None:
        self._connection = connection_class(**settings)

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
    def __init__(self, text: str, timeout: float) -> None:
        self._timeout = timeout
        # Shorter, so that a hung sentinel or seed node leaves time to ask the next.
        self._discovery_timeout = timeout / 2
        family, _, self.topology = text.partition("://")[0].lower().partition("+")
        self._tls = family == "rediss"
        options = ["replicas", *_OPTIONS.get(self.topology, [])]
        options += [*TLS_FILES, "ssl_cert_reqs"] if self._tls else []
        self.url = url = parse_url(text, _EXAMPLES.get(self.topology, ""), _SCHEMES, options)
        self.replicas = _whole_number(url, url.options.get("replicas", "0"), "replicas")
        if url.options.get("ssl_cert_reqs", "none") not in ("none", "required"):
            raise Invalid("the backend URL's option 'ssl_cert_reqs' must be 'required' or 'none'")

        database = url.path.strip("/")
        if self.topology == "unix":
            if url.hosts or not database:
                raise url.malformed("needs the socket's absolute path, and no host")
            database = ""
        elif self.topology == "sentinel":
            self._addresses = url.addresses(26379)
            self._service, _, database = database.partition("/")
            if not self._service:
                raise url.malformed("lacks the name under which the sentinels know the primary")
        else:
            self._addresses = url.addresses(6379) if self.topology == "cluster" else [url.address(6379)]
        if database and "db" in url.options:
            raise url.malformed("names its database twice")
        self._database = _whole_number(url, database or url.options.get("db", "0"), "the database")
        if self.topology == "cluster" and self._database:
            raise url.malformed("names a database, but a cluster has only database 0")

    def connect(self) -> Node:
        if self.topology == "sentinel":
            return self._confirm_primary(self.node_at(self._discover(self._ask_sentinel)))
        if self.topology == "cluster":
            return self.node_at(self._discover(self._ask_seed))
        return self.node_at(None if self.topology == "unix" else self._addresses[0])

    def node_at(self, address: Address | None, timeout: float | None = None, **overrides: object) -> Node:
        settings: dict[str, Any] = {
            "username": self.url.user or None,
            "password": self.url.password or None,
            "db": self._database,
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
            return Node(redis.UnixDomainSocketConnection, path=self.url.path, **settings)
        settings["host"], settings["port"] = address
        if not self._tls:
            return Node(redis.Connection, **settings)
        tls = {name: value for name, value in self.url.options.items() if name.startswith("ssl_")}
        require_readable(tls, TLS_FILES)
        return Node(redis.SSLConnection, **settings, **tls)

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
        login = {name: self.url.options.get(f"sentinel_{name}") for name in ("username", "password")}
        with closing(self.node_at(address, self._discovery_timeout, db=0, **login)) as sentinel:
            try:
                primary = sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
            except redis.AuthenticationError as error:
                raise BackendError(
                    f"a sentinel refused the login ({self.url.redact(error)}). "
                    "Check the URL's options sentinel_username and sentinel_password"
                ) from None
        if not primary:
            raise BackendError(
                f"the sentinels know no primary called '{self._service}'. Check the URL's path"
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


def _whole_number(url: Url, text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise url.malformed(f"needs a whole number for {what}")
    return int(text)
