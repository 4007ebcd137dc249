"""The stores that need no process."""

import sqlite3
from contextlib import closing
from urllib.parse import quote

from tests.servers.base import Server


class Folder(Server):
    kind = "file"
    can_be_proxied = False

    def prepare(self):
        self.path = self.folder / "locks"
        self.url = f"file://{quote(str(self.path))}"

    def flush(self):
        for file in self.path.glob("*.cronlock"):
            file.unlink(missing_ok=True)


class Sqlite(Server):
    kind = "sqlite"
    can_be_proxied = False

    def prepare(self):
        self.path = self.folder / "locks.db"
        self.url = f"sqlite://{quote(str(self.path))}"

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    def flush(self):
        if self.sql("SELECT 1 FROM sqlite_master WHERE name = 'cronlock_locks'"):
            self.sql("DELETE FROM cronlock_locks")
