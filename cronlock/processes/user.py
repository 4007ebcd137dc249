"""The account that a job's `user` names."""

import os
import pwd
from typing import NamedTuple

from cronlock.errors import Invalid
from cronlock.text import quoted


class User(NamedTuple):
    name: str
    home: str
    uid: int
    gid: int
    groups: list[int]


def find_user(name: str) -> User:
    try:
        entry = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        raise Invalid(f"its user {quoted(name)} does not exist") from None
    if os.geteuid() not in (0, entry.pw_uid):
        raise Invalid(f"only root can run a job as {quoted(name)}. Start cronlock from root's crontab")
    # macOS lists more groups than a process may have.
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)[: os.sysconf("SC_NGROUPS_MAX")]
    return User(entry.pw_name, entry.pw_dir, entry.pw_uid, entry.pw_gid, groups)
