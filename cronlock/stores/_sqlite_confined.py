"""SQLite in a process of its own, for root, when another user can change the file's folder or its path.

SQLite opens, creates and removes its journal by path, for every write, so no check beforehand could keep
that user from leading it elsewhere. This process sees nothing but the one folder, and if the file is a
user's, it has only that user's rights. It is run as a script, so it imports nothing of cronlock.
"""

import json
import os
import pwd
import sqlite3
import stat
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_NO_GROUP = 65534


class ConfinedConnection:
    """Starts that process, and exchanges one line of JSON with it for each statement."""

    def __init__(self, folder: int, name: str, path: str, timeout: float) -> None:
        owner = os.lstat(name, dir_fd=folder).st_uid
        arguments = json.dumps([folder, name, path, timeout, owner, _groups_of(owner)])
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[folder],
            env={name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")},
            start_new_session=True,  # Ctrl-C must leave it there to release the leases.
        )
        try:
            self._reply()
        except sqlite3.Error:
            self.close()
            raise

    def run(self, statement: str, values: Mapping[str, object]) -> tuple[list[Any], int]:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([statement, values]).encode() + b"\n")
            self._process.stdin.flush()
        reply = self._reply()
        return reply["rows"], reply["changed"]

    def close(self) -> None:
        self._process.kill()  # A forked child may keep its pipe open.
        self._process.communicate()

    def _reply(self) -> Any:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if line:
            reply = json.loads(line)
        else:
            reply = {"error": "the process that had it open has ended", "code": sqlite3.SQLITE_INTERRUPT}
        if "error" in reply:
            error = sqlite3.OperationalError(reply["error"])
            error.sqlite_errorcode = reply["code"]
            raise error
        return reply


def _groups_of(uid: int) -> list[int]:
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return [_NO_GROUP]
    return [user.pw_gid, *os.getgrouplist(user.pw_name, user.pw_gid)]


def _confine(folder: int, name: str, path: str, owner: int, groups: list[int]) -> str:
    """Shut this process into the folder, with the owner's rights. Returns the file's path from then on."""
    sys.meta_path.clear()  # An import would now find the other user's files.
    os.fchdir(folder)
    try:
        os.chroot(".")
        path = f"/{name}"
    except PermissionError:
        # Some containers forbid it. In root's sticky folder, nobody else can replace root's file.
        here = os.stat(".")
        is_roots_sticky_folder = here.st_uid == 0 and bool(here.st_mode & stat.S_ISVTX)
        if owner == 0 and not is_roots_sticky_folder:
            raise sqlite3.OperationalError(
                "it is root's, another user can change its path, and chroot is not allowed here. "
                "Keep it in a folder that only root can change, or give it to that user"
            ) from None
    if owner != 0:
        os.setgroups(groups)
        os.setgid(groups[0])
        os.setuid(owner)
    return path


def _serve(folder: int, name: str, path: str, timeout: float, owner: int, groups: list[int]) -> None:
    def answer(**reply: object) -> None:
        print(json.dumps(reply), flush=True)

    try:
        path = _confine(folder, name, path, owner, groups)
        connection = sqlite3.connect(path, timeout=timeout, isolation_level=None)
    except (sqlite3.Error, OSError) as error:
        answer(error=str(error), code=getattr(error, "sqlite_errorcode", sqlite3.SQLITE_PERM))
        return
    answer()
    for line in sys.stdin:
        try:
            cursor = connection.execute(*json.loads(line))
            answer(rows=cursor.fetchall(), changed=cursor.rowcount)
        except sqlite3.Error as error:
            answer(error=str(error), code=getattr(error, "sqlite_errorcode", 0))


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
