"""What all stores with a connection share: it is made on first use, and its failures are explained."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar

from cronlock.errors import BackendError, BackendUnavailable, CronlockError
from cronlock.stores._base import Store


class _Closable(Protocol):
    def close(self) -> object: ...


Connection = TypeVar("Connection", bound=_Closable)


class ConnectedStore(Store, Generic[Connection]):
    _connection: Connection | None = None

    @abstractmethod
    def _connect(self) -> Connection: ...

    @abstractmethod
    def _explain(self, error: Exception) -> BackendError:
        """The cause and the cure of whatever the driver raised."""

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            if self._connection is None:
                self._connection = self._connect()
            yield self._connection
        except CronlockError:
            raise
        except Exception as error:  # Drivers let the errors of sockets, codecs and parsers through.
            # Not chained, because the driver's own text may hold the password.
            raise self._explain(error) from None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.close()


def unreachable(said: str) -> BackendUnavailable:
    return BackendUnavailable(f"no answer ({said}). Check that the server is up, and the URL's host and port")


def login_refused(said: str) -> BackendError:
    return BackendError(f"the login was refused ({said}). Check the user and the password in the URL")


def read_only(said: str) -> BackendError:
    return BackendError(f"the server is read-only, probably a replica ({said}). Point the URL at the primary")


def full(said: str, cure: str) -> BackendError:
    return BackendError(f"the store is full ({said}). {cure}")
