"""One connection to one Redis process. A plain one needs only hiredis, which loads far faster than redis-py.

What goes wrong is an `ErrorReply`, an `OSError` or hiredis's `ProtocolError`, whichever library is in use.
"""

import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import hiredis

from cronlock.stores._url import Address

Command = Sequence[str | int]


class ErrorReply(Exception):
    """Redis's refusal of a command."""

    def __init__(self, reply: str) -> None:
        super().__init__(reply)
        self.code = reply.partition(" ")[0]
        self.is_about_login = self.code in ("NOAUTH", "WRONGPASS")
        # The last of these has no code of its own.
        self.is_temporary = self.code in ("LOADING", "BUSY") or reply.startswith("ERR max number of clients")

    @property
    def applies_to_every_command(self) -> bool:
        return self.is_about_login or self.is_temporary or self.code == "DENIED"


class Login(NamedTuple):
    user: str | None
    password: str | None
    database: int = 0


class Node(ABC):
    """A connection that opens and logs in on first use.

    It closes on any failure but the refusal of one command.
    """

    def __init__(self, login: Login) -> None:
        self._login = login
        self._is_open = False

    def call(self, *command: str | int) -> Any:
        """The reply to one command. An `ErrorReply` is raised."""
        reply = self.try_call(*command)
        if isinstance(reply, ErrorReply):
            raise reply
        return reply

    def try_call(self, *command: str | int) -> Any:
        """The reply to one command, which may be an `ErrorReply`."""
        (reply,) = self.pipeline([command])
        return reply

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """The replies to these commands, in one round trip. An `ErrorReply` does not stop the rest."""
        try:
            if not self._is_open:
                self._is_open = True
                self._open()
                self._log_in()
            self._send(commands)
            return [self._next_reply() for _ in commands]
        except BaseException:
            self.close()  # The replies that are still on their way would answer the next commands.
            raise

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._disconnect()

    def _log_in(self) -> None:
        user, password, database = self._login
        if user or password:
            self._authenticate(user, password or "")
        if database:
            # Not in one round trip with what follows, which would go to database 0 if this is refused.
            self.call("SELECT", database)

    def _authenticate(self, user: str | None, password: str) -> None:
        if user and not isinstance(self.try_call("AUTH", user, password), ErrorReply):
            return
        # Also if the user was refused: before version 6, Redis has no users.
        reply = self.try_call("AUTH", password)
        if isinstance(reply, ErrorReply):
            reply.is_about_login = True
            raise reply

    def _next_reply(self) -> Any:
        reply = self._receive()
        if isinstance(reply, ErrorReply) and reply.applies_to_every_command:
            raise reply
        return reply

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _send(self, commands: Sequence[Command]) -> None: ...

    @abstractmethod
    def _receive(self) -> Any:
        """The next reply, which may be an `ErrorReply`."""

    @abstractmethod
    def _disconnect(self) -> None: ...


class PlainNode(Node):
    """Over TCP without TLS, or over the Unix socket with this path."""

    _socket: socket.socket | None = None

    def __init__(self, place: Address | str, login: Login, timeout: float) -> None:
        super().__init__(login)
        self._place = place
        self._timeout = timeout

    def _open(self) -> None:
        self._reader = hiredis.Reader(replyError=ErrorReply, encoding="utf-8", errors="replace")
        if isinstance(self._place, str):
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(self._timeout)
            self._socket.connect(self._place)
        else:
            host, port = self._place
            # Given as text, even an ASCII name makes Python load the codec for international ones.
            name: Any = host.encode() if host.isascii() else host
            self._socket = socket.create_connection((name, port), self._timeout)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _send(self, commands: Sequence[Command]) -> None:
        assert self._socket
        self._socket.sendall(packed(commands))

    def _receive(self) -> Any:
        assert self._socket
        while (reply := self._reader.gets()) is False:  # No whole reply has come yet.
            data = self._socket.recv(65536)
            if not data:
                raise ConnectionError("the connection was closed")
            self._reader.feed(data)
        return reply

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()


def packed(commands: Sequence[Command]) -> bytes:
    # hiredis's annotation allows a command only one word.
    return b"".join(hiredis.pack_command(tuple(command)) for command in commands)  # type: ignore[arg-type]


def raise_any_error(replies: list[Any]) -> None:
    for reply in replies:
        if isinstance(reply, ErrorReply):
            raise reply
