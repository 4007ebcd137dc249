"""What the SQL stores share. Each operation is one request that commits itself.

So a server that freezes, or loses its network, never leaves a row locked.
"""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._base import SWEEP_SECONDS, Write, Writes
from cronlock.stores._connected import ConnectedStore, Connection

T = TypeVar("T")

_READ_BATCH = 5000
# Small, because an acquire of a row in the batch waits for the whole batch.
SWEEP_BATCH = 500


class Result(NamedTuple):
    rows: Sequence[Sequence[Any]]
    changed: int


class SqlStore(ConnectedStore[Connection]):
    CREATE: str
    READ: str
    # An upsert whose condition is the expiry. If it read first and wrote later, two servers would win.
    ADD: str
    REPLACE: str
    DELETE: str
    _timeout: float

    @abstractmethod
    def _execute(self, connection: Connection, statement: str, values: Mapping[str, object]) -> Result: ...

    @abstractmethod
    def _transact(self, connection: Connection, batch: Sequence[Writes]) -> list[int]:
        """Make several writes in one transaction, which is rolled back on failure."""

    @abstractmethod
    def _sweep_batch(self) -> int:
        """Remove up to SWEEP_BATCH expired rows, and return how many were found."""

    @abstractmethod
    def _lacks_table(self, error: Exception) -> bool: ...

    def _was_rolled_back(self, error: Exception) -> bool:
        """Whether the server undid the statement to settle a conflict, so that it is safe to send again."""
        return False

    def read(self, keys: Sequence[str]) -> list[str | None]:
        found: dict[str, str] = {}
        for start in range(0, len(keys), _READ_BATCH):
            rows = self._run(self.READ, names=list(keys[start : start + _READ_BATCH])).rows
            found.update((name, value) for name, value in rows)
        return [found.get(key) for key in keys]

    def write(self, batch: Sequence[Writes]) -> list[int]:
        if not batch:
            return []
        if len(batch) == 1 and len(batch[0]) == 1:
            return [self._with_table(lambda connection: self._execute_write(connection, batch[0][0]))]
        return self._with_table(lambda connection: self._transact(connection, batch))

    def sweep(self) -> None:
        deadline = time.monotonic() + SWEEP_SECONDS
        while self._sweep_batch() == SWEEP_BATCH and time.monotonic() < deadline:
            pass

    def _execute_write(self, connection: Connection, write: Write) -> int:
        statement = self.ADD if write.old is None else self.DELETE if write.new is None else self.REPLACE
        values = {"name": write.key, "old": write.old, "new": write.new, "ttl": write.ttl}
        return int(self._execute(connection, statement, values).changed > 0)

    def _run(self, statement: str, **values: object) -> Result:
        return self._with_table(lambda connection: self._execute(connection, statement, values))

    def _with_table(self, request: Callable[[Connection], T]) -> T:
        with self._connected() as connection:
            try:
                return self._settle(connection, request)
            except Exception as error:
                if not self._lacks_table(error):
                    raise
            failure = self._create_table(connection)
            try:
                return self._settle(connection, request)
            except Exception as error:
                raise (failure if failure and self._lacks_table(error) else error) from None

    def _create_table(self, connection: Connection) -> Exception | None:
        """A refusal is returned, because it counts only if the table is still missing afterwards.

        Despite IF NOT EXISTS, creating it at the same moment as another server can fail in many ways.
        """
        try:
            self._settle(connection, lambda connection: self._execute(connection, self.CREATE, {}))
        except Exception as error:
            if isinstance(self._explain(error), BackendUnavailable):
                raise
            return error
        return None

    def _settle(self, connection: Connection, request: Callable[[Connection], T]) -> T:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return request(connection)
            except Exception as error:
                if not self._was_rolled_back(error) or time.monotonic() > deadline:
                    raise


def sorted_keys(batch: Sequence[Writes]) -> list[str]:
    """The order in which every server locks a batch's rows, so that no two wait for each other."""
    return sorted(write.key for writes in batch for write in writes)


def lacks_right(said: str, create: str, grantee: str) -> BackendError:
    return BackendError(
        f"the user lacks a right ({said}). Have an administrator run this in the URL's database:\n"
        f"{create};\nGRANT SELECT, INSERT, UPDATE, DELETE ON cronlock_locks TO {grantee};"
    )
