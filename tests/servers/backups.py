"""Backups, each made with its store's own tool. A function takes one, and returns what restores it."""

import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

from tests.servers.base import HOST, find_program, wait_until


def _output_of(program, *arguments, input=None):
    command = [find_program(program), *map(str, arguments)]
    return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True).stdout


def _copy_of_folder(server, folder):
    copy = server.folder / "backup"
    shutil.copytree(folder, copy)

    def restore():
        server.stop()
        shutil.rmtree(folder)
        shutil.copytree(copy, folder)
        server.start()

    return restore


def of_folder(server):
    return _copy_of_folder(server, server.path)


def of_append_only_file(server):
    return _copy_of_folder(server, server.primary.log.parent)


def by_redis_snapshot(server):
    server.call("SAVE")
    return _copy_of_folder(server, server.primary.log.parent)


def by_pg_dump(server):
    login = ["-h", HOST, "-p", server.port, "-U", "admin", "postgres"]
    dump = _output_of("pg_dump", "--clean", *login)
    return lambda: _output_of("psql", "-X", "-v", "ON_ERROR_STOP=1", *login, input=dump)


def by_mysqldump(server):
    login = ["--no-defaults", f"--socket={server.socket}", "--user=root", "shop"]
    # With its transaction ids, MySQL 9 refuses its own dump. "loose" is for MariaDB, which lacks the option.
    dump = _output_of("mysqldump", *login, "--loose-set-gtid-purged=OFF")
    dumped_at = time.time()

    def restore():
        wait_until(lambda: time.time() > dumped_at + 1, "a new second, in which to create the table")
        _output_of("mysql", *login, input=dump)

    return restore


def by_sqlite_backup(server):
    """As `.backup` and `.restore` do."""
    copy = server.folder / "backup.db"

    def transfer(source, target):
        with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
            reader.backup(writer)

    transfer(server.path, copy)
    return lambda: transfer(copy, server.path)


def of_dynamodb_table(server):
    """dynalite has no backups. AWS restores one into a new table, and so does this."""
    with server.client() as client:
        items = client.scan(TableName=server.table)["Items"]
        description = client.describe_table(TableName=server.table)["Table"]
    shape = {name: description[name] for name in ("TableName", "KeySchema", "AttributeDefinitions")}

    def restore():
        with server.client() as client:
            client.delete_table(TableName=server.table)
            wait_until(lambda: not client.list_tables()["TableNames"], "the table to go")
            client.create_table(BillingMode="PAY_PER_REQUEST", **shape)
            wait_until(lambda: _is_active(client, server.table), "the new table")
            for item in items:
                client.put_item(TableName=server.table, Item=item)

    return restore


def _is_active(client, table):
    return client.describe_table(TableName=table)["Table"]["TableStatus"] == "ACTIVE"


# For the kinds of server that can be restored while they are in use.
BY_KIND = {"redis": of_append_only_file, "postgresql": by_pg_dump, "mysql": by_mysqldump}
