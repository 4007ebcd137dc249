"""Under journald, the runner's stdout is a socket."""

import os
import socket
import subprocess

import pytest

from tests.site import CRONLOCK, job, minute


@pytest.mark.parametrize("user", [None, "nobody"])
def test_output_can_name_a_stdout_that_is_a_socket(site, user):
    if user and os.geteuid():
        pytest.skip("only root can run a job as another user")
    site.write(job(command="echo out; echo err >&2", output="/dev/stdout", user=user, cwd="/"))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        options = {"cwd": site.folder, "env": site.environment(), "stderr": subprocess.PIPE}
        done = subprocess.run([CRONLOCK, "run", "--at", minute(0)], stdout=theirs, timeout=200, **options)
        assert (done.returncode, done.stderr) == (0, b"")
        assert ours.recv(100, socket.MSG_DONTWAIT) == b"out\nerr\n"
