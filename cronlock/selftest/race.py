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

RACERS, ROUNDS = 4, 25
_TTL = 300


def race(backend: Backend, prefix: str) -> bool:
    keys = [f"{prefix}:{number}" for number in range(ROUNDS)]
    with ExitStack() as stack:
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        racers = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
            for _ in range(RACERS)
        ]
        # Through a pipe, because anyone can read a process's arguments.
        _ask_all(racers, [backend.url, backend.namespace, backend.patience])
        wins = [sum(_ask_all(racers, key)) for key in keys]
    backend.write(
        *([Write(key, value or "", None)] for key, value in zip(keys, backend.read(*keys), strict=True))
    )
    return wins == [1] * ROUNDS


def _ask_all(racers: list[subprocess.Popen[str]], question: object) -> list[bool]:
    for racer in racers:
        print(json.dumps(question), file=racer.stdin, flush=True)
    answers = [
        json.loads((racer.stdout and racer.stdout.readline()) or '"a racer ended early"') for racer in racers
    ]
    if errors := [answer for answer in answers if isinstance(answer, str)]:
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
