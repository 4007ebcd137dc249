"""A table in a SQLite file. Its journal mode is left alone, so the file may be an application's own."""

import json
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._base import StoreFacts, Writes, write_in_order
from cronlock.stores._connected import full
from cronlock.stores._folder import open_folder_of, others_can_write
from cronlock.stores._paths import explain_denial, explain_os_error
from cronlock.stores._sql import SWEEP_BATCH, Result, SqlStore
from cronlock.stores._url import parse_local_path

_SWEEP = f"""
    DELETE FROM cronlock_locks
    WHERE name IN (SELECT name FROM cronlock_locks WHERE expires_at <= :now LIMIT {SWEEP_BATCH})"""
# Closing a new file would drop any lock that another thread had just taken on it.
_creating = threading.Lock()


class _Connection(Protocol):
    def run(self, statement: str, values: Mapping[str, object]) -> tuple[list[Any], int]: ...

    def close(self) -> None: ...


class _DirectConnection(sqlite3.Connection):
    def run(self, statement: str, values: Mapping[str, object]) -> tuple[list[Any], int]:
        cursor = self.execute(statement, values)
        return cursor.fetchall(), cursor.rowcount


class SqliteStore(SqlStore[_Connection]):
    shared = False

    CREATE = """
        CREATE TABLE IF NOT EXISTS cronlock_locks (
            name TEXT PRIMARY KEY, value TEXT NOT NULL, expires_at REAL NOT NULL
        );
        CREATE INDEX IF NOT EXISTS cronlock_locks_expiry ON cronlock_locks (expires_at)"""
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

    def facts(self) -> StoreFacts:
        # `.restore` raises the schema's version, and a file that is moved into place has another inode.
        [(version,)] = self._run("PRAGMA schema_version").rows
        with self._connected():
            inode = os.stat(self._path).st_ino
        has_tables = version > 0
        return StoreFacts(identity=f"{inode} {version}" if has_tables else None)

    def _sweep_batch(self) -> int:
        return self._run(_SWEEP).changed

    def _connect(self) -> _Connection:
        folder, name = open_folder_of(self._path)
        with closing(folder):
            facts = os.fstat(folder.descriptor)
            with _creating, suppress(FileExistsError):
                _create(folder.descriptor, name, facts)
            others_can_interfere = folder.exposed or facts.st_uid != 0 or others_can_write(facts)
            if os.geteuid() == 0 and others_can_interfere:
                from cronlock.stores._sqlite_confined import ConfinedConnection

                return ConfinedConnection(folder.descriptor, name, self._path, self._timeout)
        return _DirectConnection(
            self._path, timeout=self._timeout, isolation_level=None, check_same_thread=False
        )

    def _execute(self, connection: _Connection, statement: str, values: Mapping[str, object]) -> Result:
        if statement == self.CREATE:
            with _transaction(connection):
                for part in statement.split(";"):
                    connection.run(part, {})
            return Result([], 0)
        names = json.dumps(values.get("names"))
        return Result(*connection.run(statement, {**values, "names": names, "now": time.time()}))

    def _transact(self, connection: _Connection, batch: Sequence[Writes]) -> list[int]:
        write_one = partial(self._execute_write, connection)
        with _transaction(connection):
            return [write_in_order(writes, write_one) for writes in batch]

    def _lacks_table(self, error: Exception) -> bool:
        return "no such table: cronlock_locks" in str(error)

    def _explain(self, error: Exception) -> BackendError:
        if isinstance(error, OSError):
            return explain_os_error(error, os.path.dirname(self._path))
        said = f"{self._path}: {error}"
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The higher bits only refine it.
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return BackendUnavailable(f"{said}. Continue or end the process that holds it (lsof names it)")
        if code == sqlite3.SQLITE_INTERRUPT:
            return BackendUnavailable(said)
        if code == sqlite3.SQLITE_PERM:
            return BackendError(f"cannot use {said}")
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


def _create(folder: int, name: str, folder_facts: os.stat_result) -> None:
    """Make the empty file: private, unless its folder is shared. SQLite gives the journal the same mode."""
    for_everyone = folder_facts.st_mode & stat.S_IWOTH
    mode = 0o666 if for_everyone else 0o600
    file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    with suppress(OSError):
        if os.geteuid() == 0:
            # One run by root must not lock the folder's usual user out.
            os.fchown(file, folder_facts.st_uid, folder_facts.st_gid)
        if others_can_write(folder_facts) and not for_everyone:
            os.fchown(file, -1, folder_facts.st_gid)
            os.fchmod(file, 0o660)
    os.close(file)


@contextmanager
def _transaction(connection: _Connection) -> Iterator[None]:
    connection.run("BEGIN IMMEDIATE", {})
    try:
        yield
        connection.run("COMMIT", {})
    except Exception:
        # A later write, inside a transaction that never commits, would count as won.
        with suppress(sqlite3.Error):
            connection.run("ROLLBACK", {})
        raise


STORE = SqliteStore
