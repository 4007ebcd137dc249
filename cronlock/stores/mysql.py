"""A table in MySQL or MariaDB."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pymysql
from pymysql.constants import CLIENT, ER

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._base import StoreFacts, Write, Writes
from cronlock.stores._connected import (
    bad_tls_file,
    full,
    is_about_a_tls_file,
    login_refused,
    read_only,
    unreachable,
    untrusted,
)
from cronlock.stores._mysql_url import TLS_FILES, parse, tls_mode, tls_settings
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

# NOW() is in the session's zone, which differs between clients and jumps twice a year.
_NOW = "UTC_TIMESTAMP(6)"
_LATER = f"{_NOW} + INTERVAL CEIL(%(ttl)s * 1000000) MICROSECOND"
_LONG_AGO = "'1970-01-01'"
# A batch first locks every row, in one order. Where there is none it makes an expired one, which counts as
# absent. It then notes which rows hold what is expected, and changes those. It deletes by letting expire.
# However many writes it has, only four short replies precede the COMMIT. A server waits, with the rows
# locked, once the replies that a frozen client does not read have filled the socket.
_BATCH = """
    START TRANSACTION;
    INSERT INTO cronlock_locks (name, value, expires_at) VALUES {absent} ON DUPLICATE KEY UPDATE name = name;
    SELECT {tests} INTO {flags} FROM cronlock_locks FORCE INDEX (PRIMARY) WHERE name IN ({names}) FOR UPDATE;
    UPDATE cronlock_locks FORCE INDEX (PRIMARY)
    SET value = CASE name {values} END, expires_at = CASE name {expiries} END WHERE name IN ({chosen});
    COMMIT;
    SELECT CONCAT({counts})"""
_FIND_EXPIRED = f"SELECT name FROM cronlock_locks WHERE expires_at <= {_NOW} LIMIT {SWEEP_BATCH}"
# Through the expiry's index it would take its locks in the opposite order to an acquire, and deadlock.
_REMOVE_EXPIRED = f"""
    DELETE cronlock_locks FROM cronlock_locks FORCE INDEX (PRIMARY)
    WHERE name IN %(names)s AND expires_at <= {_NOW}"""
# A dump makes the table anew. MariaDB has no `server_uuid`, and passes over a comment with that version.
_FACTS = f"""
    SELECT TIMESTAMPDIFF(MICROSECOND, {_LONG_AGO}, {_NOW}), (
        SELECT UNIX_TIMESTAMP(create_time) FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name = 'cronlock_locks'
    ) /*!50700 , @@server_uuid */"""
_RISKS = {
    "@@innodb_flush_log_at_trx_commit IN (0, 2)": (
        "The database can forget recent locks in a crash. Set innodb_flush_log_at_trx_commit to 1."
    ),
    "@@read_only NOT IN ('0', 'OFF')": (
        "The server is read-only, probably a replica: locks that a privileged user writes there "
        "never reach the primary. Point the URL at the primary."
    ),
}
_LOGIN_CODES = {ER.ACCESS_DENIED_ERROR, ER.HOST_NOT_PRIVILEGED, 1698}  # The last: a login by socket only.
_EXPIRED_PASSWORD_CODES = {1820, 1862}
# By hand on MySQL, after failed logins on MySQL, and by hand on MariaDB.
_LOCKED_ACCOUNT_CODES = {3118, 3955, 4151}
_READ_ONLY_CODES = {ER.OPTION_PREVENTS_STATEMENT, ER.OPEN_AS_READONLY, 1792, 1836}
# Too many connections, a Galera node that is not ready, a shutdown, and a statement or connection killed.
_TEMPORARY_CODES = {1040, 1203, 1047, 1053, 1317, 1927, 4031}
_INSECURE_TRANSPORT = 3159
_OFFLINE_MODE = 3032
_CLIENT_CODES = range(2000, 3000)


class MysqlStore(SqlStore["pymysql.Connection[Any]"]):
    # Binary, because the default collation makes `Backup` and `backup` one key.
    CREATE = """\
CREATE TABLE IF NOT EXISTS cronlock_locks (
    name VARBINARY(250) PRIMARY KEY,
    value MEDIUMBLOB NOT NULL,
    expires_at DATETIME(6) NOT NULL,
    INDEX cronlock_locks_expiry (expires_at)
) ENGINE=InnoDB"""
    READ = f"SELECT name, value FROM cronlock_locks WHERE name IN %(names)s AND expires_at > {_NOW}"
    # The expiry is assigned last, because each assignment sees those before it. A loser changes no row.
    ADD = f"""
        INSERT INTO cronlock_locks (name, value, expires_at) VALUES (%(name)s, %(new)s, {_LATER})
        ON DUPLICATE KEY UPDATE
            value = IF(expires_at <= {_NOW}, %(new)s, value),
            expires_at = IF(expires_at <= {_NOW}, {_LATER}, expires_at)"""
    # Only a row that changes is counted, so a second renewal at the same instant adds a microsecond.
    REPLACE = f"""
        UPDATE cronlock_locks
        SET value = %(new)s, expires_at = {_LATER} + INTERVAL (expires_at = {_LATER}) MICROSECOND
        WHERE name = %(name)s AND value = %(old)s AND expires_at > {_NOW}"""
    DELETE = f"DELETE FROM cronlock_locks WHERE name = %(name)s AND value = %(old)s AND expires_at > {_NOW}"

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        parts = parse(url)
        self._url = parts
        self._tls_mode = tls_mode(parts)
        host, port = (None, 0) if "unix_socket" in parts.options else parts.address(3306)
        self._settings: dict[str, Any] = {
            "host": host,
            "port": port,
            "unix_socket": parts.options.get("unix_socket"),
            "database": parts.database(),
            "user": parts.user or parts.options.get("user", ""),
            # PyMySQL would encode it as Latin-1.
            "password": (parts.password or parts.options.get("password", "")).encode(),
        }

    def facts(self) -> StoreFacts:
        [(microseconds, *identity)] = self._run(_FACTS).rows
        return facts_from(float(microseconds) / 1e6, identity)

    def risks(self) -> list[str]:
        return self._risks_that_apply(_RISKS)

    def _sweep_batch(self) -> int:
        names = [name for (name,) in self._run(_FIND_EXPIRED).rows]
        if names:
            self._run(_REMOVE_EXPIRED, names=names)
        return len(names)

    def _connect(self) -> "pymysql.Connection[Any]":
        return pymysql.Connection(
            # FOUND_ROWS must stay off: with it, an upsert that loses is counted like an insert.
            client_flag=CLIENT.MULTI_STATEMENTS,
            autocommit=True,
            connect_timeout=self._timeout,
            read_timeout=self._timeout,
            write_timeout=self._timeout,
            **self._settings,
            **tls_settings(self._url, self._tls_mode),
        )

    def _execute(
        self, connection: "pymysql.Connection[Any]", statement: str, values: Mapping[str, object]
    ) -> Result:
        with connection.cursor() as cursor:
            changed = cursor.execute(statement, values)
            return Result([[_decoded(cell) for cell in row] for row in cursor.fetchall()], changed)

    def _transact(self, connection: "pymysql.Connection[Any]", batch: Sequence[Writes]) -> list[int]:
        cursor = connection.cursor()
        try:
            cursor.execute(_batch_request(batch, connection.escape))
            # Only the last statement returns a row.
            while cursor.nextset() and not cursor.description:
                pass
            ((counts,),) = cursor.fetchall()
        except Exception:
            # The server stops at an error, and the next START TRANSACTION would commit the first half.
            with suppress(pymysql.Error):
                connection.rollback()
            raise
        return [int(count) for count in str(_decoded(counts))]

    def _lacks_table(self, error: Exception) -> bool:
        return _code(error) == ER.NO_SUCH_TABLE

    def _was_rolled_back(self, error: Exception) -> bool:
        return _code(error) in (ER.LOCK_DEADLOCK, ER.CHECKREAD)

    def _explain(self, error: Exception) -> BackendError:
        code = _code(error)
        said = self._url.redact(error.args[-1] if code else error)
        explained = self._explain_code(code, said) or _explain_tls_failure(said)
        if explained:
            return explained
        if not code or code in _CLIENT_CODES or code in _TEMPORARY_CODES:
            return unreachable(said)
        return BackendError(f"the database refused ({said}). Check the table cronlock_locks, and the log")

    def _explain_code(self, code: int, said: str) -> BackendError | None:
        """The error for a code that has a cure of its own."""
        if code == _INSECURE_TRANSPORT:
            return BackendError(f"the server requires TLS ({said}). Put ssl-mode=REQUIRED in the URL")
        if code in _LOGIN_CODES:
            return login_refused(said)
        if code in _EXPIRED_PASSWORD_CODES:
            cure = "Set a new one with ALTER USER, and put it in the URL"
            return BackendError(f"the user's password has expired ({said}). {cure}")
        if code in _LOCKED_ACCOUNT_CODES:
            cure = "Check the password in the URL, and run ALTER USER with ACCOUNT UNLOCK"
            return BackendError(f"the user's account is locked ({said}). {cure}")
        if code == _OFFLINE_MODE:
            cure = "If its maintenance is over, turn offline_mode off"
            return BackendUnavailable(f"the server takes no clients for now ({said}). {cure}")
        if code in (ER.TABLEACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR):
            escaped_user = self._settings["user"].replace("'", "''")
            return lacks_right(said, self.CREATE, f"'{escaped_user}'")
        if code == ER.BAD_DB_ERROR:
            return unusable_database(said)
        if code in _READ_ONLY_CODES:
            return read_only(said)
        if code in (ER.RECORD_FILE_FULL, ER.DISK_FULL):
            return full(said, "Free some room on the database's disk")
        if code in (ER.LOCK_DEADLOCK, ER.CHECKREAD, ER.LOCK_WAIT_TIMEOUT):
            return table_is_locked(said)
        return None


def _explain_tls_failure(said: str) -> BackendError | None:
    """These have no codes of their own, only their texts."""
    if "CERTIFICATE_VERIFY_FAILED" in said:
        return untrusted(said, "ssl_ca. With MySQL's own ca.pem, which names no host, add ssl-mode=VERIFY_CA")
    if is_about_a_tls_file(said):
        return bad_tls_file(said, TLS_FILES)
    if "SSL is required" in said:
        return bad_options(said)
    return None


def _batch_request(batch: Sequence[Writes], quoted: Callable[[str], str]) -> str:
    """`_BATCH`, filled in. Its answer has a digit for each item: how many of its writes were made."""
    # One of each for every write.
    tests = []  # Whether the row holds what the write expects.
    flags: list[str] = []  # The variable that keeps that answer.
    chosen = []  # The row's name if the write is to be made, and otherwise NULL.
    values = []
    expiries = []
    # One for every item.
    counts = []
    for writes in batch:
        item_flags = []
        conditions = []
        for write in writes:
            name = quoted(write.key)
            flag = f"@holds{len(flags)}"
            flags.append(flag)
            tests.append(f"MAX(name = {name} AND {_holds_old(write, quoted)})")
            # An item's second write needs the first one's flag as well as its own.
            item_flags.append(flag)
            condition = f"({' AND '.join(item_flags)})"
            conditions.append(condition)
            chosen.append(f"IF({condition}, {name}, NULL)")
            values.append(f"WHEN {name} THEN {quoted(write.new or '')}")
            expiries.append(f"WHEN {name} THEN {_expiry(write)}")
        counts.append(" + ".join(conditions))
    names = [quoted(key) for key in sorted_keys(batch)]
    return _BATCH.format(
        absent=", ".join(f"({name}, '', {_LONG_AGO})" for name in names),
        names=", ".join(names),
        tests=", ".join(tests),
        flags=", ".join(flags),
        values=" ".join(values),
        expiries=" ".join(expiries),
        chosen=", ".join(chosen),
        counts=", ".join(counts),
    )


def _holds_old(write: Write, quoted: Callable[[str], str]) -> str:
    if write.old is None:
        return f"expires_at <= {_NOW}"
    return f"value = {quoted(write.old)} AND expires_at > {_NOW}"


def _expiry(write: Write) -> str:
    if write.new is None:
        return _LONG_AGO
    return f"{_NOW} + INTERVAL {math.ceil(write.ttl * 1e6)} MICROSECOND"


def _code(error: Exception) -> int:
    """MySQL's number for the error, or 0 if it has none."""
    if isinstance(error, pymysql.Error) and error.args and isinstance(error.args[0], int):
        return error.args[0]
    return 0


def _decoded(cell: object) -> object:
    return cell.decode("ascii", "replace") if isinstance(cell, bytes) else cell


STORE = MysqlStore
