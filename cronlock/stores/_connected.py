"""What all stores with a connection share: it is made on first use, and its failures are explained."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar

from cronlock.errors import BackendError, BackendUnavailable, CronlockError
from cronlock.stores._base import Store


class _Closable(Protocol):
    def close(self) -> object: ...


Connection = TypeVar("Connection", bound=_Closable)
T = TypeVar("T")

# Kept from the garbage collector, which would close a descriptor whose number may have been used again.
_inherited: list[object] = []


class ConnectedStore(Store, Generic[Connection]):
    _connection: Connection | None = None
    _connected_in_process = 0
    # What the driver raises when the other side closes the connection. `_ask_if_known` needs it, and `_ping`.
    _HANG_UPS: tuple[type[Exception], ...] = ()

    @abstractmethod
    def _connect(self) -> Connection: ...

    @abstractmethod
    def _explain(self, error: Exception) -> BackendError:
        """The cause and the cure of whatever the driver raised."""

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        """Yields the connection, made if need be. Whatever fails inside the block is explained."""
        self._leave_parents_connection()
        try:
            if self._connection is None:
                self._connection = self._connect()
                self._connected_in_process = os.getpid()
            yield self._connection
        except CronlockError:
            raise
        except Exception as error:  # Drivers let the errors of sockets, codecs and parsers through.
            # Not chained, because the driver's own text may hold the password.
            raise self._explain(error) from None

    def _ask_if_known(self, question: Callable[[Connection], T]) -> T | None:
        """The answer, or None behind a proxy that hangs up on unknown commands, as twemproxy does."""
        # The first hang-up may be a server that has restarted. The second follows an answer, and so is not.
        for is_second_try in (False, True):
            with self._connected() as connection:
                if is_second_try:
                    self._ping(connection)
                with suppress(*self._HANG_UPS):
                    return question(connection)
            self.close()
        return None

    def _ping(self, connection: Connection) -> None:
        """Ask something that every proxy answers."""
        raise NotImplementedError

    def close(self) -> None:
        self._leave_parents_connection()
        connection = self._connection
        self._connection = None
        if connection is not None:
            with suppress(Exception):
                connection.close()

    def _leave_parents_connection(self) -> None:
        # After a fork, using it could read the parent's "you won", and closing it would log the parent out.
        if self._connection is not None and self._connected_in_process != os.getpid():
            _inherited.append(self._connection)
            self._connection = None


def require_readable(options: Mapping[str, str], names: Iterable[str]) -> None:
    """Check the files that these options name. TLS libraries report a missing one without its name."""
    for name in names:
        if name in options and not os.access(options[name], os.R_OK):
            raise BackendError(f"cannot read {options[name]}. Check the URL's option '{name}'")


# The errors that several stores share. `said` is what the driver or the server said, without any password.


def unreachable(said: str) -> BackendUnavailable:
    return BackendUnavailable(f"no answer ({said}). Check that the server is up, and the URL's host and port")


def login_refused(said: str) -> BackendError:
    return BackendError(f"the login was refused ({said}). Check the user and the password in the URL")


def untrusted(said: str, option: str) -> BackendError:
    return BackendError(
        f"the server's certificate is not trusted ({said}). Use the host name that it was issued for, "
        f"and name a private CA's file in the URL's option {option}"
    )


def is_about_a_tls_file(said: str) -> bool:
    return any(sign in said for sign in ("[X509", "PEM lib"))


def bad_tls_file(said: str, options: Iterable[str]) -> BackendError:
    return BackendError(f"a TLS file cannot be used ({said}). Check the URL's options {', '.join(options)}")


def read_only(said: str) -> BackendError:
    return BackendError(f"the server is read-only, probably a replica ({said}). Point the URL at the primary")


def full(said: str, cure: str) -> BackendError:
    return BackendError(f"the store is full ({said}). {cure}")
