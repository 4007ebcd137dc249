"""What the SQL stores share. Each operation is one statement that commits itself."""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._base import TIMEOUT
from cronlock.stores._connected import ConnectedStore, Connection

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

    @abstractmethod
    def _execute(self, connection: Connection, statement: str, values: Mapping[str, object]) -> Result: ...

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

    def add(self, key: str, value: str, ttl: float) -> bool:
        return self._run(self.ADD, name=key, new=value, ttl=ttl).changed > 0

    def replace(self, key: str, old: str, new: str, ttl: float) -> bool:
        return self._run(self.REPLACE, name=key, old=old, new=new, ttl=ttl).changed > 0

    def delete(self, key: str, old: str) -> bool:
        return self._run(self.DELETE, name=key, old=old).changed > 0

    def sweep(self) -> None:
        deadline = time.monotonic() + TIMEOUT / 2
        while self._sweep_batch() == SWEEP_BATCH and time.monotonic() < deadline:
            pass

    def _run(self, statement: str, **values: object) -> Result:
        with self._connected() as connection:
            try:
                return self._settle(connection, statement, values)
            except Exception as error:
                if not self._lacks_table(error):
                    raise
            failure = self._create_table(connection)
            try:
                return self._settle(connection, statement, values)
            except Exception as error:
                raise (failure if failure and self._lacks_table(error) else error) from None

    def _create_table(self, connection: Connection) -> Exception | None:
        """A refusal is returned, because it counts only if the table is still missing afterwards.

        Despite IF NOT EXISTS, creating it at the same moment as another server can fail in many ways.
        """
        try:
            self._settle(connection, self.CREATE, {})
        except Exception as error:
            if isinstance(self._explain(error), BackendUnavailable):
                raise
            return error
        return None

    def _settle(self, connection: Connection, statement: str, values: Mapping[str, object]) -> Result:
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                return self._execute(connection, statement, values)
            except Exception as error:
                if not self._was_rolled_back(error) or time.monotonic() > deadline:
                    raise


def lacks_right(said: str, create: str, grantee: str) -> BackendError:
    return BackendError(
        f"the user lacks a right ({said}). Have an administrator run this in the URL's database:\n"
        f"{create};\nGRANT SELECT, INSERT, UPDATE, DELETE ON cronlock_locks TO {grantee};"
    )
