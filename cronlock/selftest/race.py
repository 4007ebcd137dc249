"""A race between real processes. Run as a module, this is one racer."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

from cronlock.backend.client import Backend
from cronlock.errors import BackendError, CronlockError
from cronlock.records.holder import Holder
from cronlock.records.leases import Lease
from cronlock.stores import Write

RACERS = 4
ROUNDS = 25
_TTL = 300


def race(backend: Backend, prefix: str) -> bool:
    """Let the racers try for one lease after another. True if each had exactly one winner."""
    keys = [f"{prefix}:{number}" for number in range(ROUNDS)]
    with ExitStack() as stack:
        racers = [stack.enter_context(_start_racer()) for _ in range(RACERS)]
        # Through a pipe, because anyone can read a process's arguments.
        _ask_all(racers, [backend.url, backend.namespace, backend.patience])
        winners = [_ask_all(racers, key).count(True) for key in keys]
    values = backend.read(*keys)
    deletes = [[Write(key, value or "", None)] for key, value in zip(keys, values, strict=True)]
    backend.write(*deletes)
    return all(number == 1 for number in winners)


def _start_racer() -> subprocess.Popen[str]:
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _ask_all(racers: list[subprocess.Popen[str]], question: object) -> list[bool]:
    """Send all of them a line of JSON, and then read their answers. A string is an error's message."""
    for racer in racers:
        print(json.dumps(question), file=racer.stdin, flush=True)
    answers = []
    errors = []
    for racer in racers:
        assert racer.stdout
        line = racer.stdout.readline()
        answer = json.loads(line) if line else "a racer ended early"
        if isinstance(answer, str):
            errors.append(answer)
        else:
            answers.append(answer)
    if errors:
        raise BackendError(errors[0])
    return answers


def _be_a_racer() -> None:
    backend = Backend(*json.loads(input()))
    own = Holder(os.urandom(16).hex()).encoded()
    try:
        backend.read(backend.key("test"))  # Connected, so that all start level.
        print("true", flush=True)
        for line in sys.stdin:
            other = Lease(json.loads(line), own, _TTL).take(backend)
            print(json.dumps(other is None), flush=True)
    except CronlockError as error:
        print(json.dumps(str(error)), flush=True)


if __name__ == "__main__":
    _be_a_racer()
