"""The benchmark: python -m benchmarks.against_laravel [--only CASE]...

Needs Linux, and Debian's redis-server, memcached, postgresql, time, php-cli, php-laravel-framework and
php-redis.

It times whole processes: the installed `cronlock`, and `php artisan schedule:run` in the smallest Laravel
application that has a scheduler. Both get the same jobs with both locks, default settings, one Redis on
loopback, the real clock, cron's bare environment and a pipe for their output. They take turns, and swap who
goes first. A ratio is the median of the rounds' own ratios. A case in which a round takes seconds gets a
third of the rounds, and at least two. Claims are deleted before each run; cronlock's history stays. Idle jobs
have a mix of everyday cron expressions, none due in the next minutes.

An idle tick writes the idle-minutes file, which spares the idle ticks of the next hour the parsing. "No
idle-minutes file" is that first tick, and every tick after an edit. For background jobs both clocks run until
the jobs have ended and their locks are released: cronlock gets --wait, and Laravel's descendants,
`schedule:finish` among them, inherit a pipe that is read to its end.

A delay comes from a proxy on loopback that holds each request back, for Laravel as for cronlock. Round trips
are the time that the delay adds to a whole tick, divided by the delay, so requests that are in flight
together count once. "Requests" are Redis's own count of its reads from clients.

The cases about a fleet tick as cron does: plain `run`, on a moved clock, with a state folder for each server.
Their bytes are Redis's own count of what it received and sent. CPU time includes that of the jobs. DynamoDB's
write units are worked out from the items that are sent to dynalite (npm ci --prefix tests). Each job leaves a
mark, and must leave exactly one for each slot. The largest cases run once, whatever --rounds says.

After every run, the claims in Redis must equal the due jobs, no overlap lock may be left, and Laravel must
have announced each job. One untimed run with commands that leave a trace shows that those really ran. The
other cases check their work too, and one that did not do it is shown as INVALID.
Peak memory is that of the largest single process, from GNU time in a run of its own; it leaves out Laravel's
background processes. The status is 1 if a "must" or a limit is missed, or a case is invalid.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import click

from benchmarks.against_laravel import (
    costs,
    crowds,
    deploys,
    everything,
    idle_ticks,
    logs,
    masking,
    network,
    requests,
    rows,
    ticks,
    traffic,
    views,
    waiting,
)
from benchmarks.against_laravel.measure import GNU_TIME, NotComparable
from benchmarks.against_laravel.sides import Sides
from benchmarks.report import machine, table
from tests.servers import MissingProgram

_TABLES = [
    (ticks.HEADERS, {name: case.rows for name, case in ticks.CASES.items()}),
    (network.HEADERS, network.CASES),
    (rows.HEADERS, costs.CASES | masking.CASES | views.CASES | idle_ticks.CASES | waiting.CASES),
    (rows.HEADERS, logs.CASES),
    (rows.HEADERS, traffic.CASES | crowds.CASES | requests.CASES | deploys.CASES),
    (rows.HEADERS, everything.CASES),
]
_NAMES = [name for _, cases in _TABLES for name in cases]


@click.command(help=__doc__, epilog=f"Cases: {', '.join(_NAMES)}.")
@click.option("--only", metavar="CASE", multiple=True, type=click.Choice(_NAMES), help="Measure this case.")
@click.option("--rounds", type=click.IntRange(2), default=7, show_default=True)
@click.option(
    "--without", metavar="CASE", multiple=True, type=click.Choice(_NAMES), help="Leave this case out."
)
def main(only, rounds, without):
    if missing := [program for program in ("php", "redis-server", GNU_TIME) if not shutil.which(program)]:
        raise click.ClickException(f"not installed: {', '.join(missing)}. See --help")
    missed = False
    with ExitStack() as stack:
        sides = Sides(stack)
        print(f"{machine()}, {_peers(sides)}. {rounds} rounds; load {os.getloadavg()[0]:.1f} at the start.")
        for headers, cases in _TABLES:
            chosen = [name for name in cases if name in (only or _NAMES) and name not in without]
            if found := [
                row for name in chosen for row in _measure(name, cases[name], headers, sides, rounds)
            ]:
                print(f"\n{table(headers, found)}", flush=True)
                missed |= any("MISSED" in row or "INVALID" in row for row in found)
    sys.exit(int(missed))


def _measure(name, case, headers, sides, rounds):
    click.echo(f"Measuring {name}", err=True, nl=False)
    began = time.monotonic()
    sides.redis.flush()
    try:
        return list(case(sides, rounds))
    except (NotComparable, MissingProgram, TimeoutError) as error:
        click.echo(f": {error}", err=True, nl=False)
        return [[name, *("INVALID" if header == "Verdict" else "" for header in headers[1:])]]
    finally:
        click.echo(f" ({time.monotonic() - began:.0f} s)", err=True)


def _peers(sides):
    laravel = sides.laravel([], 0)
    php, artisan, _ = laravel.words
    said = [
        subprocess.check_output(words, env=laravel.env, text=True)
        for words in ([php, "--version"], [php, artisan, "--version"])
    ]
    php_version, laravel_version = (re.search(r"\d+\.\d+\.\d+", text)[0] for text in said)
    return (
        f"Laravel {laravel_version}, PHP {php_version}, Redis {sides.redis.primary.info()['redis_version']}"
    )


if __name__ == "__main__":
    main()
