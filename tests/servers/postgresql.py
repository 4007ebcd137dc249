"""PostgreSQL, and pgbouncer in front of it."""

import glob
import signal

from tests.servers.base import HOST, Process, Server, accepts_connections, find_program

PASSWORD = "s3cret-of-postgres"


def _program(name):
    return find_program(name, *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True))


class Postgresql(Server):
    kind = "postgresql"

    def __init__(self, settings=()):
        """`settings` are further lines for postgresql.conf."""
        super().__init__()
        self._settings = settings

    def prepare(self):
        initdb, postgres = _program("initdb"), _program("postgres")
        self.port = self.reserve_port()
        self.url = self.url_for("scheduler", PASSWORD)
        self.data = self.folder / "data"
        self._user = self.unprivileged_user()
        self.run(
            [initdb, "-D", self.data, "-U", "admin", "--no-sync", "--no-locale", "-E", "UTF8"], self._user
        )
        rules = ["host all admin 127.0.0.1/32 trust", "host all all 127.0.0.1/32 scram-sha-256"]
        (self.data / "pg_hba.conf").write_text("\n".join([*rules, "local all all scram-sha-256", ""]))
        settings = [f"listen_addresses = '{HOST}'", f"port = {self.port}", "shared_buffers = 16MB"]
        # Without fsync, the log still survives a killed process.
        settings += [f"unix_socket_directories = '{self.folder}'", "fsync = off", *self._settings]
        (self.data / "postgresql.conf").write_text("\n".join([*settings, ""]))
        # SIGQUIT is a crash that takes the children along, which SIGKILL would leave behind.
        command = [postgres, "-D", self.data]
        self.processes = [Process(command, self.folder / "log", self._answers, signal.SIGQUIT, **self._user)]

    def initialise(self):
        self.sql(f"CREATE USER scheduler PASSWORD '{PASSWORD}'")
        self.sql("GRANT CREATE ON SCHEMA public TO scheduler")

    def url_for(self, user, password):
        return f"postgresql://{user}:{password}@{HOST}:{self.port}/postgres"

    def connect(self):
        """An administrator's connection."""
        import psycopg

        return psycopg.connect(host=HOST, port=self.port, user="admin", dbname="postgres", autocommit=True)

    def sql(self, statement):
        with self.connect() as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def flush(self):
        if self.sql("SELECT to_regclass('cronlock_locks')") != [(None,)]:
            self.sql("DELETE FROM cronlock_locks")

    def become_standby(self):
        self.stop()
        (self.data / "standby.signal").touch()
        self.start()

    def serve_tls(self, key_and_certificate):
        file = self.write_private("server.pem", key_and_certificate)
        self.restart_with("-c", "ssl=on", "-c", f"ssl_cert_file={file}", "-c", f"ssl_key_file={file}")

    def _answers(self):
        import psycopg

        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return False


class Pgbouncer(Postgresql):
    """Pools by transaction, with fewer server connections than a race has clients."""

    kind = "pgbouncer"

    def prepare(self):
        pgbouncer = find_program("pgbouncer")
        super().prepare()
        port = self.reserve_port()
        (self.folder / "users").write_text(f'"scheduler" "{PASSWORD}"\n')
        lines = ["[databases]", f"postgres = host={HOST} port={self.port}", "[pgbouncer]"]
        lines += [f"listen_addr = {HOST}", f"listen_port = {port}", "unix_socket_dir ="]
        lines += ["auth_type = scram-sha-256", "auth_file = users", "pool_mode = transaction"]
        # The reset wipes whatever a client left in the session.
        lines += ["default_pool_size = 2", "server_reset_query_always = 1"]
        (self.folder / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        command, log = [pgbouncer, "pgbouncer.ini"], self.folder / "pgbouncer.log"
        self.processes.append(Process(command, log, lambda: accepts_connections(port), **self._user))
        self.url = self.url.replace(f":{self.port}/", f":{port}/")
