"""A table in PostgreSQL. Nothing is kept in the session, so a transaction pooler may stand in between."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg.sql import Identifier

from cronlock.errors import BackendError
from cronlock.stores._base import TIMEOUT, StoreFacts, Writes
from cronlock.stores._connected import full, login_refused, read_only, unreachable, untrusted
from cronlock.stores._postgresql_url import libpq_settings, parse
from cronlock.stores._sql import (
    SWEEP_BATCH,
    Result,
    SqlStore,
    bad_options,
    facts_from,
    lacks_right,
    sorted_keys,
    table_is_locked,
    unusable_database,
)

_LATER = "now() + make_interval(secs => %(ttl)s)"
# The INSERT locks every row, in one order. Where there is none it makes an expired one, which counts as
# absent. The UPDATE then sees rows that nobody else can change. It deletes a key by letting it expire.
# IS TRUE has the planner hash the subquery, which it would otherwise scan once for each row.
# The answer is short, because the server commits only once it has sent it, and the client may be frozen.
_BATCH = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    INSERT INTO cronlock_locks (name, value, expires_at)
    SELECT name, '', 'epoch' FROM json_array_elements_text(%(names)s) AS name
    ON CONFLICT (name) DO UPDATE SET value = '' WHERE false;
    WITH matching AS (
        SELECT * FROM json_to_recordset(%(writes)s)
            AS asked (key text, expected text, wanted text, ttl float8, needs text, item int)
        WHERE expected IS NOT DISTINCT FROM
            (SELECT value FROM cronlock_locks WHERE name = key AND expires_at > now())
    ), written AS (
        UPDATE cronlock_locks SET
            value = coalesce(wanted, ''),
            expires_at = CASE WHEN wanted IS NULL THEN 'epoch' ELSE now() + make_interval(secs => ttl) END
        FROM matching WHERE name = key AND (needs IN (SELECT key FROM matching)) IS TRUE
        RETURNING item
    )
    SELECT ARRAY(SELECT item FROM written)"""
# A sweep that never waits cannot deadlock. FOR UPDATE checks the expiry again on a row that was just taken.
_SWEEP = f"""
    DELETE FROM cronlock_locks WHERE name = ANY(ARRAY(
        SELECT name FROM cronlock_locks WHERE expires_at <= now() LIMIT {SWEEP_BATCH} FOR UPDATE SKIP LOCKED
    ))"""
# The table gets a new file when a dump is loaded into it, or in its place. It may have none yet.
_FACTS_OF_TABLE = """
    SELECT extract(epoch FROM clock_timestamp()), pg_relation_filenode(to_regclass('cronlock_locks'))"""
# Another cluster may give that file the same number. A recovery to a point in time starts a new timeline,
# which begins the name of each file of the log.
_FACTS = f"""{_FACTS_OF_TABLE},
    (pg_control_system()).system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8)"""
# A standby does not name its log, and a hosted service may not either.
_REFUSALS_OF_FACTS = (
    psycopg.errors.ObjectNotInPrerequisiteState,
    psycopg.errors.FeatureNotSupported,
    psycopg.errors.InsufficientPrivilege,
    psycopg.errors.UndefinedFunction,
)
_RISKS = {
    "current_setting('fsync') = 'off'": "PostgreSQL can lose locks in a power cut: fsync is off. Turn it on.",
    "current_setting('synchronous_commit') = 'off'": (
        "PostgreSQL forgets recent locks when it crashes: synchronous_commit is off. Turn it on."
    ),
    "EXISTS (SELECT FROM pg_stat_replication) AND (current_setting('synchronous_standby_names') = '' "
    "OR current_setting('synchronous_commit') = 'local')": (
        "A failover can forget a lock that no standby has yet. Use synchronous replication."
    ),
}


class _Connection(psycopg.Connection[Any]):
    reply_timeout = TIMEOUT

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        # libpq has no read timeout, and a hung server cannot enforce one of its own.
        return super().wait(gen, interval, timeout or self.reply_timeout)


class PostgresqlStore(SqlStore[_Connection]):
    CREATE = """\
CREATE TABLE IF NOT EXISTS cronlock_locks (
    name text COLLATE "C" PRIMARY KEY,
    value text NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS cronlock_locks_expiry ON cronlock_locks (expires_at)"""
    READ = "SELECT name, value FROM cronlock_locks WHERE name = ANY(%(names)s) AND expires_at > now()"
    ADD = f"""
        INSERT INTO cronlock_locks AS held (name, value, expires_at) VALUES (%(name)s, %(new)s, {_LATER})
        ON CONFLICT (name) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
        WHERE held.expires_at <= now()"""
    REPLACE = f"""
        UPDATE cronlock_locks SET value = %(new)s, expires_at = {_LATER}
        WHERE name = %(name)s AND value = %(old)s AND expires_at > now()"""
    DELETE = "DELETE FROM cronlock_locks WHERE name = %(name)s AND value = %(old)s AND expires_at > now()"

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        self._url = parse(url)
        self._settings: dict[str, Any] = {
            "connect_timeout": math.ceil(timeout),
            "fallback_application_name": "cronlock",
            **libpq_settings(self._url),
            "client_encoding": "utf8",
        }
        # Without it, each attempt that gave up on a locked row would leave a server process waiting there.
        lock_timeout_ms = math.ceil(timeout * 750)  # Three quarters of the driver's own.
        self._preamble = f"SET LOCAL lock_timeout = {lock_timeout_ms};"
        self._schema = _quoted(self._url.options.get("schema"))
        if self._schema:
            self._preamble += f"SET LOCAL search_path = {self._schema.replace('%', '%%')};"

    def facts(self) -> StoreFacts:
        with self._connected() as connection:
            try:
                [(clock, *identity)] = self._execute(connection, _FACTS, {}).rows
            except _REFUSALS_OF_FACTS:
                [(clock, *identity)] = self._execute(connection, _FACTS_OF_TABLE, {}).rows
        return facts_from(float(clock), identity)

    def risks(self) -> list[str]:
        return self._risks_that_apply(_RISKS)

    def _sweep_batch(self) -> int:
        return self._run(_SWEEP).changed

    def _connect(self) -> _Connection:
        connection = _Connection.connect(
            autocommit=True,
            # It prepares nothing, and can send several statements as one transaction in one round trip.
            cursor_factory=psycopg.ClientCursor,
            **self._settings,
        )
        connection.reply_timeout = self._timeout
        return connection

    def _execute(self, connection: _Connection, statement: str, values: Mapping[str, object]) -> Result:
        cursor = connection.execute(self._preamble + statement, values)
        while cursor.nextset():  # Only the last statement's result counts.
            pass
        return Result(cursor.fetchall() if cursor.description else [], cursor.rowcount)

    def _transact(self, connection: _Connection, batch: Sequence[Writes]) -> list[int]:
        asked = [
            {"key": key, "expected": old, "wanted": new, "ttl": ttl, "needs": writes[0].key, "item": item}
            for item, writes in enumerate(batch)
            for key, old, new, ttl in writes
        ]
        values = {"names": json.dumps(sorted_keys(batch)), "writes": json.dumps(asked)}
        # An item's number comes back once for each of its writes that was made.
        written_items = self._execute(connection, _BATCH, values).rows[0][0]
        made = Counter(written_items)
        return [made[item] for item in range(len(batch))]

    def _lacks_table(self, error: Exception) -> bool:
        return isinstance(error, psycopg.errors.UndefinedTable)

    def _was_rolled_back(self, error: Exception) -> bool:
        return isinstance(error, psycopg.errors.SerializationFailure | psycopg.errors.DeadlockDetected)

    def _explain(self, error: Exception) -> BackendError:
        answer = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        said = self._url.redact(answer or error)
        errors = psycopg.errors
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName):
            return self._lacks_right(said)
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return read_only(said)
        if isinstance(error, errors.DiskFull):
            return full(said, "Free some room on the database's disk")
        if isinstance(error, errors.LockNotAvailable):
            return table_is_locked(said)
        if isinstance(error, psycopg.ProgrammingError) and not error.sqlstate:
            return bad_options(said)
        if isinstance(error, psycopg.OperationalError | OSError):
            return _explain_connection_failure(said)
        return BackendError(f"PostgreSQL refused ({said}). Check the table cronlock_locks, and the log")

    def _lacks_right(self, said: str) -> BackendError:
        user = _quoted(self._settings.get("user", "USER"))
        create = self.CREATE
        if schema := self._schema:
            create = (
                f"CREATE SCHEMA IF NOT EXISTS {schema};\nGRANT USAGE ON SCHEMA {schema} TO {user};\n"
                f"SET search_path = {schema};\n{create}"
            )
        return lacks_right(said, create, user)


def _explain_connection_failure(said: str) -> BackendError:
    """A failure to connect has no SQLSTATE, only its text."""
    if re.search(r'authentication failed|no password supplied|pg_hba|role ".*" does not exist', said):
        return login_refused(said)
    if re.search(r'database ".*" does not exist|no such database|permission denied for database', said):
        return unusable_database(said)
    if "unsupported startup parameter" in said:
        return BackendError(
            f"a connection pooler such as PgBouncer refused a setting ({said}). Take 'options' out of "
            "the URL. To choose a schema, write schema=NAME; set anything else with ALTER ROLE"
        )
    if "certificate" in said:
        return untrusted(said, "sslrootcert, or write sslrootcert=system for a public CA")
    if re.search(
        r"invalid (\S+ value|port)|SSL was required|SSL required|weak sslmode|channel binding", said
    ):
        return bad_options(said)
    return unreachable(said)


def _quoted(name: str | None) -> str:
    return Identifier(name).as_string() if name else ""


STORE = PostgresqlStore
