"""One connection to one Redis process. A plain one needs only hiredis, which loads far faster than redis-py.

What goes wrong is a `Refusal`, an `OSError` or hiredis's `ProtocolError`, whichever library is in use.
"""

import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import hiredis

from cronlock.stores._url import Address

Command = Sequence[str | int]


class Refusal(Exception):
    """An error reply."""

    def __init__(self, reply: str) -> None:
        super().__init__(reply)
        self.code = reply.partition(" ")[0]
        self.is_of_login = self.code in ("NOAUTH", "WRONGPASS")
        # The last of these has no code of its own.
        self.is_passing = self.code in ("LOADING", "BUSY") or reply.startswith("ERR max number of clients")

    @property
    def holds_for_any_command(self) -> bool:
        return self.is_of_login or self.is_passing or self.code == "DENIED"


class Login(NamedTuple):
    user: str | None
    password: str | None
    database: int = 0


class Node(ABC):
    """It connects and logs in on first use, and closes on any failure but the refusal of one command."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._is_open = False

    def call(self, *command: str | int) -> Any:
        return unless_refused(self.call_together([command]))[0]

    def call_together(self, commands: Sequence[Command]) -> list[Any]:
        """In one round trip. A refusal is returned in place of its reply, and does not stop the rest."""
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
            (refusal,) = self.call_together([["AUTH", *([user] if user else []), password or ""]])
            if isinstance(refusal, Refusal) and user:  # Before version 6, Redis has no users.
                (refusal,) = self.call_together([["AUTH", password or ""]])
            if isinstance(refusal, Refusal):
                refusal.is_of_login = True
                raise refusal
        # Not in one round trip with what follows, which would go to database 0 if this is refused.
        if database and isinstance(refusal := self.call_together([["SELECT", database]])[0], Refusal):
            raise refusal

    def _next_reply(self) -> Any:
        reply = self._receive()
        if isinstance(reply, Refusal) and reply.holds_for_any_command:
            raise reply
        return reply

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _send(self, commands: Sequence[Command]) -> None: ...

    @abstractmethod
    def _receive(self) -> Any:
        """The next reply, which may be a `Refusal`."""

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
        self._reader = hiredis.Reader(replyError=Refusal, encoding="utf-8", errors="replace")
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
        while (reply := self._reader.gets()) is False:
            if not (data := self._socket.recv(65536)):
                raise ConnectionError("the connection was closed")
            self._reader.feed(data)
        return reply

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()


def packed(commands: Sequence[Command]) -> bytes:
    # hiredis's annotation allows a command only one word.
    return b"".join(hiredis.pack_command(tuple(command)) for command in commands)  # type: ignore[arg-type]


def unless_refused(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Refusal):
            raise reply
    return replies
