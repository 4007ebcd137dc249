from tests.servers.base import HOST, Process, Server, find_program

PASSWORD = "s3cret-of-mysql"


class Mariadb(Server):
    kind = "mysql"

    def __init__(self, arguments=()):
        super().__init__()
        self._arguments = arguments

    def prepare(self):
        mariadbd, install = find_program("mariadbd"), find_program("mariadb-install-db")
        self.port = self.reserve_port()
        self.url = self.url_for("scheduler", PASSWORD)
        self.socket = self.folder / "socket"
        user = self.unprivileged_user()
        common = ["--no-defaults", f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        # Without fsync, the log still survives a killed process.
        common += ["--innodb-flush-log-at-trx-commit=2", "--debug-no-sync", "--skip-name-resolve"]
        common += ["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"]
        self.run([install, *common, "--auth-root-authentication-method=normal", "--skip-test-db"], user)
        command = [mariadbd, *common, f"--bind-address={HOST}", f"--port={self.port}"]
        command += [f"--socket={self.socket}", "--character-set-server=utf8mb4", *self._arguments]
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
