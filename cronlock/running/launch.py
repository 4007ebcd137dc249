"""Starting a command in a session of its own."""

import os
import pwd
import subprocess
from collections.abc import Sequence
from typing import Any, NamedTuple

from cronlock.errors import Invalid
from cronlock.running.guard import Ticket
from cronlock.text import quoted

_SHELL = ("/bin/sh", "-c")


class Launch(NamedTuple):
    """What all of a run's processes share."""

    cwd: str | None
    env: dict[str, str]
    user: pwd.struct_passwd | None = None
    keep_stdin: bool = False

    def start(
        self, command: Sequence[str], stdout: int | None, stderr: int | None, ticket: Ticket | None
    ) -> subprocess.Popen[bytes]:
        options: dict[str, Any] = {"stdin": None if self.keep_stdin else subprocess.DEVNULL}
        if self.user:
            groups = os.getgrouplist(self.user.pw_name, self.user.pw_gid)
            options |= {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": groups}
        if ticket and tuple(command[:2]) == _SHELL and len(command) == 3 and not self.keep_stdin:
            # A shell can announce itself. That spares a full fork of the runner, which costs five times more.
            command = (*_SHELL, f"echo +{ticket.number}:$$ >&0; exec </dev/null; {command[2]}")
            options["stdin"] = ticket.descriptor
        elif ticket:
            options["preexec_fn"] = lambda: os.write(
                ticket.descriptor, b"+%d:%d\n" % (ticket.number, os.getpid())
            )
        return subprocess.Popen(
            command,
            stdout=stdout,
            stderr=stderr,
            cwd=self.cwd,
            env=self.env,
            start_new_session=True,
            # `exec` is a wrapper, so what its caller opened passes through. cronlock's own never do.
            close_fds=not self.keep_stdin,
            **options,
        )

    def hand_over(self, descriptor: int) -> None:
        """Let the user open this again, as `> /dev/stderr` does."""
        if self.user and os.path.isdir("/proc/self"):
            os.fchown(descriptor, self.user.pw_uid, self.user.pw_gid)


def find_user(name: str) -> pwd.struct_passwd:
    try:
        user = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        raise Invalid(f"there is no user {quoted(name)} on this server") from None
    if os.geteuid() not in (0, user.pw_uid):
        raise Invalid(f"only root can run a job as {quoted(name)}. Start cronlock from root's crontab")
    return user
