"""The soak: python -m benchmarks.soak [KIND[=SLOTS]]...

Each tick starts a real `cronlock run --at TIME` on every server at once, against a real store. A server is
a name, a state folder, cron's bare environment and, with faults, a proxy of its own. Every job is due each
minute. The plain ones have both locks. Most are brief, a fifth of them in the background. A few, which two
of the servers race for, outlast two ticks or more and often the lease, so that later slots must be
skipped. The next tick begins when every slot of this one is decided.

Beside them run jobs whose slots stay owed, brief and long, some in chains that cross servers and some in
pools. Some have `catch_up: {slots: all}` and `rerun_if_died`, and must never lose a slot. Others lack one or
both, or have short windows. After the last fault the servers tick on until nothing is owed or untold.

With --real-clock, two servers run `work` and a third runs plain `run` each minute, for jobs that are due
every second or few. Servers are also stopped and replaced by new containers, and the schedule is edited.
Meanwhile somebody keeps giving `start`, `retry` and `stop --request`. Redis, PostgreSQL and MySQL are once
restored from a copy that is as old as a third of the soak.

Faults come one at a time. The seed fixes their order, but not how the processes interleave. Every schedule
has a webhook. The checkers then judge from the jobs' own marks, the log of faults, the alerts and the output
of `history`. The status is 1 if anything is unexplained, a runner printed a traceback or the time ran out
before each fault was tried. The files are then kept.
"""

import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from benchmarks.report import machine, table
from benchmarks.soak.run import Settings, soak, soak_on_the_real_clock
from benchmarks.soak.sabotage import BREAKS
from tests.servers import KINDS, SERVERS

_DEFAULTS = Settings()
_HARMS = ["silent", "doubled", "begun again", "lost", "overlapped", "early", "overfull", "false", "repeated"]
_FORGETS = """\
On {}, the store may have forgotten writes.
Memcached and an unsaved Redis forget everything in a restart, and a Redis failover can drop the last writes.
Such a store cannot promise that every slot runs: what was owed at that moment is lost. A job that was running
then may also begin again, overlap itself or overfill its pool."""
_PROGRESS_EVERY = 30
_FEW_JOBS, _TICKS = 20, 40


def _parse_kinds(context, parameter, words):
    kinds = {}
    for word in words:
        kind, _, slots = word.partition("=")
        if kind not in [*SERVERS, "all"] or not (slots or "0").isdecimal():
            raise click.BadParameter(f"{word!r} is not KIND or KIND=NUMBER. Kinds: all, {', '.join(SERVERS)}")
        kinds |= dict.fromkeys(KINDS if kind == "all" else [kind], int(slots or 0))
    return kinds


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("kinds", nargs=-1, callback=_parse_kinds)
@click.option(
    "--real-clock",
    metavar="KIND=SECONDS",
    multiple=True,
    callback=_parse_kinds,
    help="Also soak this store on the real clock, beside the others. It must be one that keeps its data.",
)
@click.option("--at-once", type=click.IntRange(1), default=1, help="How many kinds are soaked side by side.")
@click.option("--slots", type=click.IntRange(1), default=_DEFAULTS.slots, help="For a kind without =SLOTS.")
@click.option("--seconds", type=float, default=_DEFAULTS.seconds, help="The time limit for each kind.")
@click.option("--seed", default=_DEFAULTS.seed)
@click.option("--runners", type=click.IntRange(2), default=_DEFAULTS.runners, help="Servers in the race.")
@click.option("--jobs", type=click.IntRange(10), default=_DEFAULTS.jobs, help="The most plain jobs.")
@click.option(
    "--lease", type=click.IntRange(4), default=_DEFAULTS.lease, help="Seconds. A busy machine needs more."
)
@click.option("--faults/--no-faults", "with_faults", default=True)
@click.option("--owed/--no-owed", default=True, help="Add the jobs whose slots stay owed.")
@click.option(
    "--upgrade",
    is_flag=True,
    help="Begin with the last release, and upgrade one server after the other. There are no faults then, "
    "because that release lets a frozen runner's copy overlap the next.",
)
@click.option("--only", type=click.Choice(_DEFAULTS.faults), multiple=True, help="Inject only these faults.")
@click.option(
    "--break",
    "broken",
    type=click.Choice(list(BREAKS)),
    help="Break one of cronlock's guards. 'owner' shows with --only freeze-holder, few jobs and "
    "a long lease. 'rerun' shows with a kill, and 'copy' and 'once' when slots are missed.",
)
def main(kinds, real_clock, at_once, with_faults, only, **options):
    with_faults = with_faults and not options["upgrade"]
    settings = Settings(**options, faults=(only or _DEFAULTS.faults) if with_faults else ())
    if any("memcached" in kind for kind in real_clock):
        raise click.BadParameter("Memcached forgets its data", param_hint="--real-clock")
    # Processes, because each soak's proxies would otherwise wait for another's checker.
    with ProcessPoolExecutor(at_once) as in_turn, ProcessPoolExecutor(len(real_clock) or 1) as beside:
        under_way = {
            kind: in_turn.submit(_soak, kind, soak, kind, _sized(settings, slots))
            for kind, slots in (kinds or ({} if real_clock else {"redis": 0})).items()
        }
        for kind, seconds in real_clock.items():
            name, own = f"{kind}, real clock", settings._replace(seconds=seconds or settings.seconds)
            under_way[name] = beside.submit(_soak, name, soak_on_the_real_clock, kind, own)
        results = {name: each.result() for name, each in under_way.items()}
    size = f"{settings.runners} servers, up to {settings.jobs} plain jobs a tick"
    print(f"Seed {settings.seed}, {size}, leases of {settings.lease} s.")
    print(f"{machine()}.\n\n{_slots(results)}\n\n{_harms_by_backend(results)}")
    if settings.faults:
        print(f"\n{_harms_by_fault(results.values())}")
        print(f"\nReplies dropped: {sum(result.dropped_replies for result in results.values()):,}.")
    if requests := sum((result.requests for result in results.values()), Counter()):
        print(f"\nRequests: {', '.join(f'{count:,} {state}' for state, count in requests.most_common())}.")
    if forgot := [name for name, result in results.items() if any(f.forgets for f in result.faults)]:
        print(f"\n{_FORGETS.format(', '.join(forgot))}")
    sys.exit(0 if all(result.is_sound for result in results.values()) else 1)


def _sized(settings, slots):
    """It takes some thirty ticks to try each fault, so a kind with few slots gets fewer jobs in each."""
    slots = slots or settings.slots
    jobs = min(settings.jobs, max(_FEW_JOBS, slots // _TICKS)) if settings.faults else settings.jobs
    return settings._replace(slots=slots, jobs=jobs)


def _soak(name, how, kind, settings):
    shown_at = 0

    def show_progress(slots, seconds):
        nonlocal shown_at
        if seconds >= shown_at + _PROGRESS_EVERY:
            shown_at = seconds
            click.echo(f"{name}: {f'{slots:,} slots in ' if slots else ''}{seconds:.0f} s", err=True)

    folder = Path(tempfile.mkdtemp(prefix="cronlock-soak-"))
    result = how(kind, settings, folder, show_progress)
    unexplained = result.unexplained
    click.echo(f"{name}: {len(unexplained)} unexplained, {result.tracebacks} tracebacks", err=True)
    for finding in unexplained[:10]:
        click.echo(f"  {finding.what}: {finding.job} at {finding.slot}", err=True)
    if result.untried:
        click.echo(f"  The time ran out before these faults: {', '.join(result.untried)}", err=True)
    if result.is_sound:
        shutil.rmtree(folder)
    else:
        click.echo(f"  See marks, log, history and output in {folder}", err=True)
    return result


def _slots(results):
    def row(result):
        told = result.verdicts.told
        ends = [told.ran, len(told.held_back), told.told, told.count("silent"), result.count("doubled")]
        return [len(result.faults), told.slots, *ends, round(result.seconds)]

    headers = ["Faults", "Slots", "Ran", "Held back", "Told", "Silent", "Doubled", "Seconds"]
    return _by_backend(headers, {name: row(result) for name, result in results.items()})


def _harms_by_backend(results):
    def row(result):
        return [*map(result.count, _HARMS[2:]), result.verdicts.alerts.slots, len(result.unexplained)]

    headers = [*map(str.capitalize, _HARMS[2:]), "Alerts", "Unexplained"]
    return _by_backend(headers, {name: row(result) for name, result in results.items()})


def _by_backend(headers, rows):
    if len(rows) > 1:
        rows = rows | {"all": list(map(sum, zip(*rows.values(), strict=True)))}
    return table(["Backend", *headers], (_with_commas([name, *row]) for name, row in rows.items()))


def _harms_by_fault(results):
    times = Counter(fault.name for result in results for fault in result.faults)
    findings = (finding for result in results for finding in result.findings if finding.cause)
    harm = Counter((finding.cause.name, finding.what) for finding in findings)
    rows = ([name, times[name], *(harm[name, what] for what in _HARMS)] for name in sorted(times))
    return table(["Fault", "Injected", *map(str.capitalize, _HARMS)], map(_with_commas, rows))


def _with_commas(row):
    return [row[0], *(f"{count:,}" for count in row[1:])]


if __name__ == "__main__":
    main()
