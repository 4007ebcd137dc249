"""MariaDB, and MySQL, which takes its place under `scripts/test --more-servers`."""

import getpass

from tests.servers.base import HOST, Process, Server, find_program

PASSWORD = "s3cret-of-mysql"


class _MysqlLike(Server):
    kind = "mysql"

    def __init__(self, arguments=()):
        super().__init__()
        self._arguments = arguments

    def install(self, settings):
        """Make the data folder. Returns the server's command, and the options for `Popen`."""
        raise NotImplementedError

    def prepare(self):
        self.port = self.reserve_port()
        self.url = self.url_for("scheduler", PASSWORD)
        self.socket = self.folder / "socket"
        settings = ["--no-defaults", f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        # Without fsync, the log still survives a killed process.
        settings += ["--innodb-flush-log-at-trx-commit=2", "--innodb-buffer-pool-size=32M"]
        command, user = self.install([*settings, "--skip-name-resolve"])
        command += [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self.socket}"]
        command += ["--character-set-server=utf8mb4", *self._arguments]
        self.processes = [Process(command, self.folder / "log", self._answers, **user)]

    def initialise(self):
        with self.connect(database=None) as connection, connection.cursor() as cursor:
            cursor.execute("CREATE DATABASE shop")
            cursor.execute(f"CREATE USER scheduler IDENTIFIED BY '{PASSWORD}'")
            cursor.execute("GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON shop.* TO scheduler")

    def url_for(self, user, password):
        return f"mysql://{user}:{password}@{HOST}:{self.port}/shop"

    def connect(self, database="shop"):
        """An administrator's connection."""
        import pymysql

        options = {"client_flag": pymysql.constants.CLIENT.MULTI_STATEMENTS, "ssl_disabled": True}
        return pymysql.connect(
            unix_socket=str(self.socket), user="root", database=database, autocommit=True, **options
        )

    def sql(self, statement):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def flush(self):
        if self.sql("SHOW TABLES LIKE 'cronlock_locks'"):
            self.sql("DELETE FROM cronlock_locks")

    def serve_tls(self, key_and_certificate):
        file = self.write_private("server.pem", key_and_certificate)
        self.restart_with(f"--ssl-cert={file}", f"--ssl-key={file}")

    def _answers(self):
        import pymysql

        try:
            self.connect(database=None).close()
        except pymysql.OperationalError:
            return False
        return True


class Mariadb(_MysqlLike):
    def install(self, settings):
        mariadbd, install = find_program("mariadbd"), find_program("mariadb-install-db")
        user = self.unprivileged_user()
        settings = [*settings, "--debug-no-sync", "--innodb-log-file-size=8M"]
        self.run([install, *settings, "--auth-root-authentication-method=normal", "--skip-test-db"], user)
        return [mariadbd, *settings], user


class Mysql(_MysqlLike):
    """As it comes, it has TLS with a CA of its own, and logins by caching_sha2_password."""

    def install(self, settings):
        mysqld = find_program("mysqld")
        # Not as nobody, who may be unable to reach a program in the checkout.
        settings = [*settings, f"--user={getpass.getuser()}", "--innodb-redo-log-capacity=8M"]
        settings += ["--performance-schema=OFF", "--sync-binlog=0"]
        self.run([mysqld, *settings, "--initialize-insecure", "--auto-generate-certs=OFF"], {})
        # Its second protocol would listen on a fixed port of every address.
        return [mysqld, *settings, "--mysqlx=OFF"], {}

    def url_through(self, proxy):
        """Without TLS, so that the proxy can read the requests."""
        return f"{super().url_through(proxy)}?ssl-mode=DISABLED"
