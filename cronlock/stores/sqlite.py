"""A table in a SQLite file. Its journal mode is left alone, so the file may be an application's own."""

import json
import os
import sqlite3
import time
from collections.abc import Mapping, Sequence

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._base import Writes
from cronlock.stores._connected import full
from cronlock.stores._paths import explain_denial, explain_os_error
from cronlock.stores._sql import SWEEP_BATCH, Result, SqlStore
from cronlock.stores._url import parse_local_path

_SWEEP = f"""
    DELETE FROM cronlock_locks
    WHERE name IN (SELECT name FROM cronlock_locks WHERE expires_at <= :now LIMIT {SWEEP_BATCH})"""


class SqliteStore(SqlStore[sqlite3.Connection]):
    shared = False

    CREATE = """
        BEGIN IMMEDIATE;
        CREATE TABLE IF NOT EXISTS cronlock_locks (
            name TEXT PRIMARY KEY, value TEXT NOT NULL, expires_at REAL NOT NULL
        );
        CREATE INDEX IF NOT EXISTS cronlock_locks_expiry ON cronlock_locks (expires_at);
        COMMIT"""
    READ = """
        SELECT name, value FROM cronlock_locks
        WHERE name IN (SELECT value FROM json_each(:names)) AND expires_at > :now"""
    ADD = """
        INSERT INTO cronlock_locks (name, value, expires_at) VALUES (:name, :new, :now + :ttl)
        ON CONFLICT (name) DO UPDATE SET value = :new, expires_at = :now + :ttl WHERE expires_at <= :now"""
    REPLACE = """
        UPDATE cronlock_locks SET value = :new, expires_at = :now + :ttl
        WHERE name = :name AND value = :old AND expires_at > :now"""
    DELETE = "DELETE FROM cronlock_locks WHERE name = :name AND value = :old AND expires_at > :now"

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        self._path = parse_local_path(url, "sqlite", "sqlite:///var/lib/cronlock/locks.db")

    def _sweep_batch(self) -> int:
        return self._run(_SWEEP).changed

    def _connect(self) -> sqlite3.Connection:
        if not os.path.exists(folder := os.path.dirname(self._path)):
            os.makedirs(folder, exist_ok=True)
        return sqlite3.connect(self._path, self._timeout, isolation_level=None, check_same_thread=False)

    def _execute(
        self, connection: sqlite3.Connection, statement: str, values: Mapping[str, object]
    ) -> Result:
        if statement == self.CREATE:
            # Rolled back on failure: a write inside a transaction that never commits would count as won.
            with connection:
                connection.executescript(statement)
            return Result([], 0)
        names = json.dumps(values.get("names"))
        cursor = connection.execute(statement, {**values, "names": names, "now": time.time()})
        return Result(cursor.fetchall(), cursor.rowcount)

    def _transact(self, connection: sqlite3.Connection, batch: Sequence[Writes]) -> list[int]:
        made = []
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for first, *second in batch:
                won = self._execute_write(connection, first)
                made.append(won + self._execute_write(connection, second[0]) if won and second else won)
        return made

    def _lacks_table(self, error: Exception) -> bool:
        return "no such table: cronlock_locks" in str(error)

    def _explain(self, error: Exception) -> BackendError:
        if isinstance(error, OSError):
            return explain_os_error(error, self._path)
        said = f"{self._path}: {error}"
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The higher bits only refine it.
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return BackendUnavailable(f"{said}. Continue or end the process that holds it (lsof names it)")
        if code == sqlite3.SQLITE_FULL:
            return full(said, "Free some room on that disk")
        if code == sqlite3.SQLITE_IOERR:
            return BackendError(f"{said}. Check whether the disk or a quota is full")
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) and not self._is_writable():
            return explain_denial(self._path)
        return BackendError(f"cannot use {said}. Repair it, or point the URL at another file")

    def _is_writable(self) -> bool:
        # The journal is made beside the file.
        needed = [self._path, os.path.dirname(self._path)]
        return all(os.access(path, os.W_OK) for path in needed if os.path.exists(path))


STORE = SqliteStore
