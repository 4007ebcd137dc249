"""Through TLS, sentinels or a cluster to the one node that takes cronlock's writes. Only this loads redis-py.

These are bare connections, not redis-py's pooled clients: a pool reconnects and retries unseen, and
`WAIT` speaks only for writes on its own connection.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import redis
from hiredis import ProtocolError
from redis.crc import key_slot

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._connected import require_readable
from cronlock.stores._redis_node import Command, ErrorReply, Login, Node, packed
from cronlock.stores._redis_url import CLUSTER_PREFIX, TLS_FILES, RedisUrl
from cronlock.stores._url import Address


class _TlsConnection(redis.SSLConnection):
    """redis-py can check a certificate only against the address that it connects to."""

    def __init__(self, certified_name: str, **settings: Any) -> None:
        super().__init__(**settings)
        self._certified_name = certified_name

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        address = self.host
        self.host = self._certified_name
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = address


class _RedisPyNode(Node):
    def __init__(self, connection: Any, login: Login) -> None:
        super().__init__(login)
        self._connection = connection

    def _open(self) -> None:
        with _as_plain_errors():
            self._connection.connect()

    def _send(self, commands: Sequence[Command]) -> None:
        with _as_plain_errors():
            self._connection.send_packed_command([packed(commands)])

    def _receive(self) -> Any:
        with _as_plain_errors():
            try:
                return self._connection.read_response()
            except redis.ResponseError as error:
                return _as_error_reply(error)
            except redis.RedisError as error:
                if not error.status_code:
                    raise
                # An error reply too, but one after which redis-py has closed the connection.
                raise _as_error_reply(error) from None

    def _disconnect(self) -> None:
        self._connection.disconnect()


def _as_error_reply(error: redis.RedisError) -> ErrorReply:
    """The reply as Redis sent it. redis-py takes the codes that it knows off the text."""
    code = error.status_code
    if not code:
        return ErrorReply(str(error))
    words = str(error).removeprefix(f"{code} ")
    return ErrorReply(f"{code} {words}")


@contextmanager
def _as_plain_errors() -> Iterator[None]:
    try:
        yield
    except redis.InvalidResponse as error:
        raise ProtocolError(str(error)) from None
    except redis.TimeoutError as error:
        raise TimeoutError(str(error)) from None
    except redis.RedisError as error:
        raise ConnectionError(str(error)) from None


class Locator:
    """Finds the node that takes writes, and connects to it."""

    def __init__(self, url: RedisUrl, timeout: float) -> None:
        self._url = url
        self._addresses = url.addresses
        self._timeout = timeout
        # Shorter, so that a hung sentinel or seed node leaves time to ask the next.
        self._discovery_timeout = timeout / 2

    def connect(self) -> Node:
        if self._url.topology == "sentinel":
            node = self.node_at(self._discover(self._ask_sentinel))
            _confirm_primary(node)
            return node
        if self._url.topology == "cluster":
            return self.node_at(self._discover(self._ask_seed))
        return self.node_at(self._addresses[0])

    def node_at(self, address: Address, timeout: float | None = None, login: Login | None = None) -> Node:
        settings: dict[str, Any] = {
            "host": address[0],
            "port": address[1],
            "socket_timeout": timeout or self._timeout,
            "socket_connect_timeout": timeout or self._timeout,
            "decode_responses": True,
            "encoding_errors": "replace",
            # These two save the handshake's round trips, which old servers and proxies refuse anyway.
            "protocol": 2,
            "driver_info": None,
        }
        if self._url.tls is None:
            connection = redis.Connection(**settings)  # type: ignore[no-untyped-call]
            return _RedisPyNode(connection, login or self._url.login)
        require_readable(self._url.tls, TLS_FILES)
        return _RedisPyNode(self._tls_connection(settings | self._url.tls), login or self._url.login)

    def _tls_connection(self, settings: dict[str, Any]) -> _TlsConnection:
        # A cluster may announce its nodes by IP address, while their certificate has the name in the URL.
        host = settings["host"]
        names_in_url = list(dict.fromkeys(name for name, _ in self._url.addresses))
        candidates = [host] if host in names_in_url else [host, *names_in_url]
        for name in candidates[:-1]:
            connection = _TlsConnection(name, **settings)
            try:
                with _as_plain_errors():
                    connection.connect()  # type: ignore[no-untyped-call]
                return connection
            except ConnectionError as error:
                if "mismatch" not in str(error):
                    raise
        return _TlsConnection(candidates[-1], **settings)

    def _discover(self, ask: Callable[[Address], Address]) -> Address:
        """Ask the URL's nodes for the primary's address, until one gives it."""
        failures: list[Exception] = []
        for _ in range(len(self._addresses)):
            address = self._addresses[0]
            # Every attempt starts with another node, so that one with a stale view cannot mislead them all.
            self._addresses = [*self._addresses[1:], address]
            try:
                return ask(address)
            except (ErrorReply, OSError, ProtocolError, BackendError) as error:
                failures.append(error)
        # A node that answered and refused says more than one that is down.
        refusals = [failure for failure in failures if not isinstance(failure, OSError)]
        raise refusals[0] if refusals else failures[0]

    def _ask_sentinel(self, address: Address) -> Address:
        options = self._url.parts.options
        login = Login(options.get("sentinel_username"), options.get("sentinel_password"))
        with closing(self.node_at(address, self._discovery_timeout, login)) as sentinel:
            try:
                primary = sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._url.service)
            except ErrorReply as error:
                if not error.is_about_login:
                    raise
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
        hash_slot = key_slot(CLUSTER_PREFIX.encode())
        with closing(self.node_at(address, self._discovery_timeout)) as seed:
            for first, last, primary, *_replicas in seed.call("CLUSTER", "SLOTS"):
                if first <= hash_slot <= last:
                    host, port = primary[:2]
                    return host or address[0], port
        raise BackendUnavailable(
            f"no node serves slot {hash_slot}. Check the cluster: redis-cli --cluster check"
        )


def _confirm_primary(node: Node) -> None:
    # A sentinel that has missed a failover names a replica, whose reads would be stale.
    role = node.try_call("ROLE")
    if not isinstance(role, ErrorReply) and role[0] != "master":
        node.close()
        raise BackendUnavailable("the sentinels name a replica as primary: a failover is under way")
