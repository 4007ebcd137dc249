"""Ways to use a store as its callers do: with retries, and from other processes."""

import multiprocessing
import os
import pwd
import traceback
from contextlib import closing

import pytest

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores import open_store
from tests.servers import wait_until
from tests.servers.fixtures import kinds

DAY = 24 * 3600
# For tests that are not about timeouts. On a busy machine an answer can take longer than the usual 2 seconds.
LONG_TIMEOUT = 30

# Forked, so that each process need not import its driver again.
processes = multiprocessing.get_context("fork")


def on(*names):
    """Run a test that takes `backend` or `store` on these kinds of server."""
    return pytest.mark.parametrize("backend", kinds(*names), indirect=True)


def retrying(store, operation, *arguments):
    def attempt():
        try:
            return [getattr(store, operation)(*arguments)]
        except BackendUnavailable:
            store.close()
            raise

    return wait_until(attempt, operation, seconds=30, ignoring=BackendUnavailable)[0]


def race(url, work, count=4):
    """The results of `work(store, number)` in processes that start at the same moment."""
    start, results = processes.Barrier(count), processes.Queue()

    def run(number):
        try:
            with closing(open_store(url, LONG_TIMEOUT)) as store:
                start.wait(60)
                results.put((number, work(store, number)))
        except Exception as error:
            results.put((number, AssertionError(repr(error))))

    racers = [processes.Process(target=run, args=[number]) for number in range(count)]
    for racer in racers:
        racer.start()
    try:
        outcomes = dict(results.get(timeout=120) for _ in racers)
    finally:
        for racer in racers:
            racer.kill()
            racer.join()
    for outcome in outcomes.values():
        if isinstance(outcome, AssertionError):
            raise outcome
    return [outcomes[number] for number in range(count)]


def as_nobody(url, work):
    if os.geteuid() != 0:
        pytest.skip("only root can act as two users")

    def demoted(store, _):
        user = pwd.getpwnam("nobody")
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        return work(store)

    return race(url, demoted, count=1)[0]


def refusal(operation, *arguments):
    """The message of a failure that another attempt would not cure. It must hold no password."""
    try:
        result = operation(*arguments)
    except BackendUnavailable as error:
        raise AssertionError(f"reported as worth another try: {error}") from None
    except BackendError as error:
        assert "s3cret" not in "".join(traceback.format_exception(error, limit=0))
        return str(error)
    raise AssertionError(f"not refused: it returned {result!r}")
