"""What the SQL stores share. Each operation is one request that commits itself.

So a server that freezes, or loses its network, never leaves a row locked.
"""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._base import SWEEP_SECONDS, StoreFacts, Write, Writes
from cronlock.stores._connected import ConnectedStore, Connection

T = TypeVar("T")

_READ_BATCH = 5000
# Small, because an acquire of a row in the batch waits for the whole batch.
SWEEP_BATCH = 500


class Result(NamedTuple):
    rows: Sequence[Sequence[Any]]
    changed: int


class SqlStore(ConnectedStore[Connection]):
    """A subclass gives these statements in its dialect, and the methods that talk to its driver."""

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
            only_write = batch[0][0]
            won = self._with_table(lambda connection: self._execute_write(connection, only_write))
            return [1 if won else 0]
        return self._with_table(lambda connection: self._transact(connection, batch))

    def sweep(self) -> None:
        deadline = time.monotonic() + SWEEP_SECONDS
        while self._sweep_batch() == SWEEP_BATCH and time.monotonic() < deadline:
            pass

    def _execute_write(self, connection: Connection, write: Write) -> bool:
        if write.old is None:
            statement = self.ADD
        elif write.new is None:
            statement = self.DELETE
        else:
            statement = self.REPLACE
        values = {"name": write.key, "old": write.old, "new": write.new, "ttl": write.ttl}
        return self._execute(connection, statement, values).changed > 0

    def _risks_that_apply(self, risks: Mapping[str, str]) -> list[str]:
        """`risks` has a sentence for each SQL condition. Returns those whose conditions hold."""
        (answers,) = self._run(f"SELECT {', '.join(risks)}").rows
        return [risk for risk, applies in zip(risks.values(), answers, strict=True) if applies]

    def _run(self, statement: str, **values: object) -> Result:
        return self._with_table(lambda connection: self._execute(connection, statement, values))

    def _with_table(self, request: Callable[[Connection], T]) -> T:
        """Make the request. If the table is missing, create it and make the request again."""
        with self._connected() as connection:
            try:
                return self._retry_conflicts(connection, request)
            except Exception as error:
                if not self._lacks_table(error):
                    raise
            failure = self._create_table(connection)
            try:
                return self._retry_conflicts(connection, request)
            except Exception as error:
                if failure and self._lacks_table(error):
                    raise failure from None
                raise

    def _create_table(self, connection: Connection) -> Exception | None:
        """Create the table. A refusal is returned, because it counts only if the table is still missing.

        Despite IF NOT EXISTS, creating it at the same moment as another server can fail in many ways.
        """
        try:
            self._retry_conflicts(connection, lambda connection: self._execute(connection, self.CREATE, {}))
        except Exception as error:
            if isinstance(self._explain(error), BackendUnavailable):
                raise
            return error
        return None

    def _retry_conflicts(self, connection: Connection, request: Callable[[Connection], T]) -> T:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return request(connection)
            except Exception as error:
                if not self._was_rolled_back(error) or time.monotonic() > deadline:
                    raise


def facts_from(clock: float, parts_of_identity: Sequence[object]) -> StoreFacts:
    """A part is NULL while there is no table."""
    if None in parts_of_identity:
        return StoreFacts(clock)
    return StoreFacts(clock, " ".join(map(str, parts_of_identity)))


def sorted_keys(batch: Sequence[Writes]) -> list[str]:
    """The order in which every server locks a batch's rows, so that no two wait for each other."""
    return sorted(write.key for writes in batch for write in writes)


def table_is_locked(said: str) -> BackendUnavailable:
    return BackendUnavailable(f"cronlock_locks is locked ({said}). End the transaction that holds it")


def unusable_database(said: str) -> BackendError:
    return BackendError(f"the database cannot be used ({said}). Create it, or check the URL's path")


def bad_options(said: str) -> BackendError:
    return BackendError(f"cannot connect as asked ({said}). Check the URL's options")


def lacks_right(said: str, create: str, grantee: str) -> BackendError:
    return BackendError(
        f"the user lacks a right ({said}). Have an administrator run this in the URL's database:\n"
        f"{create};\nGRANT SELECT, INSERT, UPDATE, DELETE ON cronlock_locks TO {grantee};"
    )
