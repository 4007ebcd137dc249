"""What masking costs a loud job, against the last release that masked nothing."""

import base64
import random
from contextlib import closing

from benchmarks.against_laravel.jobs import job
from benchmarks.against_laravel.measure import compare_warm, fewer, require
from benchmarks.against_laravel.rows import row, time_row
from cronlock.backend.client import Backend
from cronlock.records.outputs import read_outputs
from tests.releases import unpack

GIGABYTE = 10**9
BLOCK = 10**7
_WITHOUT_MASKING = "0.3.0"


def _secrets():
    chance = random.Random(0)
    return [base64.b64encode(chance.randbytes(30)).decode()[: chance.randint(12, 40)] for _ in range(50)]


def block_of_log(secrets):
    """Lines that differ, as a real log's do. One in a thousand has a secret, and so does the end."""
    chance = random.Random(1)
    lines = []
    for number in range(BLOCK // 80):
        key = chance.choice(secrets) if number % 1000 == 0 else chance.randbytes(12).hex()
        lines.append(
            f"2027-03-24T02:00:00Z INFO billed customer {number} for {chance.random():.2f} EUR, key {key}\n"
        )
    end = f" {secrets[0]}\n"
    return "".join(lines)[: BLOCK - len(end)] + end


def masking(sides, rounds, size=GIGABYTE):
    """With `store_output: always`, a reader gets every masked byte."""
    secrets = _secrets()
    files = sides.new_folder()
    (files / "secrets.env").write_text("".join(f"S{number}={each}\n" for number, each in enumerate(secrets)))
    (files / "block").write_text(block_of_log(secrets))
    release = unpack(_WITHOUT_MASKING, sides.new_folder())

    def printing(size, last_word, env):
        loud = job(0) | {
            "command": ["cat", *[str(files / "block")] * (size // BLOCK)],
            "store_output": "always",
        }
        command = sides.cronlock([loud], "run", secrets_file=str(files / "secrets.env"))

        def verify(finished):
            require(finished.output_bytes, size, "bytes")
            with closing(Backend(sides.redis.url, "default")) as backend:
                last_words = [kept.text.split()[-1] for kept in read_outputs(backend, "job-0").values()]
            require(last_words, [last_word], "the end of the stored output")

        return command._replace(env=command.env | env, prepare=sides.redis.flush, verify=verify)

    masked = printing(size, "***", {})
    unmasked = printing(size, secrets[0], release.server()["env"])
    unmasked.run()  # It compiles the release's bytecode.
    short, new, old = (each.measured() for each in (printing(BLOCK, "***", {}), masked, unmasked))
    title = f"a job that prints {size // 10**6:,} MB with 50 secrets to mask"
    yield time_row(
        f"Time of {title}, against {_WITHOUT_MASKING}", compare_warm(masked, unmasked, fewer(rounds)), 2
    )
    yield row("The same in CPU time", [new.cpu_seconds, old.cpu_seconds], "s", 2)
    yield row(f"Memory of {title}, against 10 MB", [new.peak_mib, short.peak_mib], "MiB", 1.1)


CASES = {"masking": masking}
