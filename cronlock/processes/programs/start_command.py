"""Waits for a command from the runner, takes on its user and folder, and becomes that command.

The arguments are two descriptors: the pipe that brings the command, and the pipe for "ERRNO NAME" if it
cannot be started. If the runner dies before it has sent the command, nothing runs.
"""

import _signal as signal  # type: ignore[import-not-found]
import errno
import marshal
import posix as os  # The same calls as `os`, which would add a fifth to the cost of this program.
import sys


def main(requests: int, failures: int) -> None:
    # Python set these for itself.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.set_inheritable(failures, False)
    with open(requests, "rb") as pipe:
        try:
            request = marshal.loads(pipe.read())
        except (EOFError, ValueError):
            return
    culprit = request["cwd"]
    try:
        if request["start_folder"] is not None:
            os.fchdir(request["start_folder"])
            os.close(request["start_folder"])
        if request["user"]:
            uid, gid, groups = request["user"]
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
        if request["folder_to_enter"]:
            os.chdir(request["folder_to_enter"])
        culprit = request["arguments"][0]
        raise _become(request["candidates"], request["arguments"], request["env"])
    except OSError as error:
        os.write(failures, b"%d %s" % (error.errno or 0, culprit[:400]))


def _become(candidates: list[bytes], arguments: list[bytes], env: dict[bytes, bytes]) -> OSError:
    """Execute the first candidate that can be run. If none can, returns the error that explains most."""
    errors = []
    for path in candidates:
        try:
            os.execve(path, arguments, env)
        except OSError as error:
            errors.append(error)
    # A program that is there but refused says more than one that is missing.
    refusals = [error for error in errors if error.errno not in (errno.ENOENT, errno.ENOTDIR)]
    return refusals[0] if refusals else errors[-1]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    os._exit(126)
