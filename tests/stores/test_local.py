"""The stores in files, with other users, stuck writers and damage."""

import fcntl
import os
import pwd
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from cronlock.errors import BackendUnavailable
from tests.servers import wait_until
from tests.stores.support import as_nobody, refusal

only_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")


def give_to_nobody(path):
    user = pwd.getpwnam("nobody")
    os.chown(path, user.pw_uid, user.pw_gid)


def run_once_as_root(store, key, umask):
    umask = os.umask(umask)
    try:
        store.add(f"{key}:live", "root's", 600)
        store.add(key, "root's", 0.001)
        store.sweep()
        store.add(key, "root's", 0.001)
    finally:
        os.umask(umask)
    wait_until(lambda: store.read([key]) == [None], "the expiry")
    store.close()


@only_root
@pytest.mark.parametrize("kind", ["file", "sqlite"])
def test_after_root_has_used_a_users_folder_the_user_goes_on(own_server, connect, key, kind):
    server = own_server(kind)
    give_to_nobody(server.folder)
    if kind == "file":
        server.path.mkdir(0o700)
        give_to_nobody(server.path)
    run_once_as_root(connect(server.url), key, umask=0o077)

    def work(store):
        store.sweep()
        return store.add(key, "mine", 60), store.add(f"{key}:live", "mine", 60)

    assert as_nobody(server.url, work) == (True, False)


@only_root
@pytest.mark.parametrize("kind", ["file", "sqlite"])
def test_a_store_that_root_made_is_named_with_its_owner(own_server, connect, key, kind):
    server = own_server(kind)
    give_to_nobody(server.folder)
    if kind == "sqlite":
        server.path.touch(0o644)
    run_once_as_root(connect(server.url), key, umask=0o022)

    message = as_nobody(server.url, lambda store: refusal(store.add, key, "mine", 60))
    assert f"{server.path}, which belongs to root" in message
    subprocess.run(re.search(r"\((chown .*)\)", message)[1], shell=True, check=True)
    assert as_nobody(server.url, lambda store: store.add(key, "mine", 60))


@only_root
def test_roots_file_in_a_sticky_folder_is_named_with_its_owner(own_server, connect, key):
    server = own_server("file")
    server.folder.chmod(0o755)
    server.path.mkdir()
    server.path.chmod(0o1777)
    connect(server.url).add(key, "root's", 600)
    (file,) = server.path.iterdir()
    file.chmod(0o644)
    message = as_nobody(server.url, lambda store: refusal(store.replace, key, "root's", "mine", 60))
    assert f"{file}, which belongs to root" in message


def test_a_file_that_a_stuck_writer_holds_is_reported_and_can_still_be_read(tmp_path, connect, key):
    store = connect(f"file://{tmp_path}", timeout=0.3)
    store.add(key, "mine", 600)
    (file,) = tmp_path.iterdir()
    with file.open() as stuck:
        fcntl.flock(stuck, fcntl.LOCK_EX)
        assert store.read([key]) == ["mine"]
        with pytest.raises(BackendUnavailable, match=file.name):
            store.replace(key, "mine", "new", 600)
    assert store.replace(key, "mine", "new", 600)


def test_a_database_that_a_stuck_writer_holds_is_reported(tmp_path, connect, key):
    store = connect(f"sqlite://{tmp_path}/locks.db", timeout=0.3)
    store.read([key])
    with closing(sqlite3.connect(tmp_path / "locks.db")) as stuck:
        stuck.execute("BEGIN IMMEDIATE")
        with pytest.raises(BackendUnavailable, match=r"locks\.db"):
            store.add(key, "mine", 600)
    assert store.add(key, "mine", 600)


@pytest.mark.parametrize("damage", [b"", b'{"key": "cut sho', b"\0\xff" * 20, b"[]"])
def test_a_file_that_a_power_cut_damaged_does_not_block_its_key(tmp_path, connect, key, damage):
    store = connect(f"file://{tmp_path}")
    store.add(key, "lost", 600)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage)
    file.with_name(f"{file.name}.new").write_bytes(damage)
    assert store.add(key, "mine", 600)
    assert store.read([key]) == ["mine"]


@pytest.mark.parametrize("scheme", ["file", "sqlite"])
def test_a_path_that_holds_something_else_is_named_and_left_alone(tmp_path, connect, key, scheme):
    (other := tmp_path / "notes.txt").write_text("not a store\n" * 100)
    assert str(other) in refusal(connect(f"{scheme}://{other}").add, key, "mine", 60)
    assert other.read_text() == "not a store\n" * 100
