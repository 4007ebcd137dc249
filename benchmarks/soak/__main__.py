"""The soak: python -m benchmarks.soak [KIND[=SLOTS]]...

Each tick starts a real `cronlock run --at TIME` on every server at once, against a real store. A server is
a name, a state folder, cron's bare environment and, with faults, a proxy of its own. Every job is due each
minute. The plain ones have both locks. Most are brief, a fifth of them in the background. A few, which two
of the servers race for, outlast two ticks or more and often the lease, so that later slots must be
skipped. The next tick begins when every slot of this one is decided.

Beside them run jobs with `catch_up: {slots: all}` and `rerun_if_died`, brief and long, some in chains that
cross servers and some in pools. After the last fault the servers tick on until these are owed nothing.

Faults come one at a time, in the middle of a tick. The seed fixes their order and how far into a tick each
comes, but not how the processes interleave. checker.py and owed_checker.py then judge from the jobs' own
marks and the log of faults. The status is 1 if anything is unexplained, a runner printed a traceback or the
time ran out before each fault was tried. The files are then kept.
"""

import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from benchmarks.report import machine, table
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.run import Settings, soak
from benchmarks.soak.sabotage import BREAKS
from tests.servers import KINDS, SERVERS

_DEFAULTS = Settings()
_HARMS = ["doubled", "lost", "overlapped"]
_OWED_HARMS = {"lost": "Lost", "doubled": "Begun again", "overlapped": "Overlapped"}
_OWED_HARMS |= {"early": "Early", "overfull": "Pool overfull"}
_FORGETS = """\
On {}, the store may have forgotten writes.
Memcached and an unsaved Redis forget everything in a restart, and a Redis failover can drop the last writes.
Such a store cannot promise that every slot runs: what was owed at that moment is lost. A job that was running
then may also begin again, overlap itself or overfill its pool."""
_PROGRESS_EVERY = 5


def _parse_kinds(context, parameter, words):
    kinds = {}
    for word in words or ["redis"]:
        kind, _, slots = word.partition("=")
        if kind not in [*SERVERS, "all"] or not (slots or "0").isdecimal():
            raise click.BadParameter(f"{word!r} is not KIND or KIND=SLOTS. Kinds: all, {', '.join(SERVERS)}")
        kinds |= dict.fromkeys(KINDS if kind == "all" else [kind], int(slots or 0))
    return kinds


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("kinds", nargs=-1, callback=_parse_kinds)
@click.option("--slots", type=click.IntRange(1), default=_DEFAULTS.slots, help="For a kind without =SLOTS.")
@click.option("--seconds", type=float, default=_DEFAULTS.seconds, help="The time limit for each kind.")
@click.option("--seed", default=_DEFAULTS.seed)
@click.option("--runners", type=click.IntRange(2), default=_DEFAULTS.runners, help="Servers in the race.")
@click.option("--jobs", type=click.IntRange(10), default=_DEFAULTS.jobs, help="Slots in each tick.")
@click.option(
    "--lease", type=click.IntRange(4), default=_DEFAULTS.lease, help="Seconds. A busy machine needs more."
)
@click.option("--faults/--no-faults", "with_faults", default=True)
@click.option("--owed/--no-owed", default=True, help="Add the jobs whose slots stay owed.")
@click.option("--only", type=click.Choice(list(FAULTS)), multiple=True, help="Inject only these faults.")
@click.option(
    "--break",
    "broken",
    type=click.Choice(list(BREAKS)),
    help="Break one of cronlock's guards. 'owner' shows with --only freeze-holder, few jobs and "
    "a long lease. 'rerun' shows with a kill.",
)
def main(kinds, with_faults, only, **options):
    settings = Settings(**options, faults=(only or tuple(FAULTS)) if with_faults else ())
    results = {
        kind: _soak(kind, settings._replace(slots=slots or settings.slots)) for kind, slots in kinds.items()
    }
    size = f"{settings.runners} servers, {settings.jobs} plain jobs a tick"
    print(f"Seed {settings.seed}, {size}, leases of {settings.lease} s.")
    print(f"{machine()}.\n")
    print(f"Plain jobs:\n\n{_by_backend(results)}")
    if settings.faults:
        harms = {what: what.title() for what in _HARMS}
        print(f"\n{_by_fault([result.verdict for result in results.values()], harms)}")
    if settings.owed:
        _print_owed({kind: result.owed for kind, result in results.items()})
    if settings.faults:
        print(f"\nReplies dropped: {sum(result.dropped_replies for result in results.values()):,}.")
    sys.exit(0 if all(result.is_sound for result in results.values()) else 1)


def _soak(kind, settings):
    shown_at = 0

    def show_progress(slots, seconds):
        nonlocal shown_at
        if seconds >= shown_at + _PROGRESS_EVERY:
            shown_at = seconds
            click.echo(f"{kind}: {slots:,} slots in {seconds:.0f} s", err=True)

    folder = Path(tempfile.mkdtemp(prefix="cronlock-soak-"))
    result = soak(kind, settings, folder, show_progress)
    unexplained = result.unexplained
    click.echo(f"{kind}: {len(unexplained)} unexplained, {result.tracebacks} tracebacks", err=True)
    for finding in unexplained[:10]:
        click.echo(f"  {finding.what}: {finding.job} at {finding.slot}", err=True)
    if result.untried:
        click.echo(f"  The time ran out before these faults: {', '.join(result.untried)}", err=True)
    if result.is_sound:
        shutil.rmtree(folder)
    else:
        click.echo(f"  See marks, log and output in {folder}", err=True)
    return result


def _by_backend(results):
    rows = []
    for kind, (verdict, _, seconds, *_) in results.items():
        counts = [verdict.slots, verdict.ran, verdict.skipped, len(verdict.faults)]
        rows.append([kind, *counts, *map(verdict.count, _HARMS), len(verdict.unexplained), round(seconds)])
    if len(rows) > 1:
        rows.append(["all", *map(sum, list(zip(*rows, strict=True))[1:])])
    headers = ["Backend", "Slots", "Ran", "Skipped (still running)", "Faults", *map(str.title, _HARMS)]
    return table([*headers, "Unexplained", "Seconds"], map(_with_commas, rows))


def _print_owed(verdicts):
    rows = [
        [kind, verdict.slots, verdict.ran, *map(verdict.count, _OWED_HARMS), len(verdict.unexplained)]
        for kind, verdict in verdicts.items()
    ]
    print("\nJobs with `catch_up: {slots: all}` and `rerun_if_died`:\n")
    print(table(["Backend", "Slots", "Ran", *_OWED_HARMS.values(), "Unexplained"], map(_with_commas, rows)))
    if any(verdict.faults for verdict in verdicts.values()):
        print(f"\n{_by_fault(verdicts.values(), _OWED_HARMS)}")
    if forgot := [
        kind for kind, verdict in verdicts.items() if any(fault.forgets for fault in verdict.faults)
    ]:
        print(f"\n{_FORGETS.format(', '.join(forgot))}")


def _by_fault(verdicts, harms):
    times = Counter(fault.name for verdict in verdicts for fault in verdict.faults)
    findings = (finding for verdict in verdicts for finding in verdict.findings if finding.cause)
    harm = Counter((finding.cause.name, finding.what) for finding in findings)
    rows = ([name, times[name], *(harm[name, what] for what in harms)] for name in sorted(times))
    return table(["Fault", "Injected", *harms.values()], map(_with_commas, rows))


def _with_commas(row):
    return [row[0], *(f"{count:,}" for count in row[1:])]


if __name__ == "__main__":
    main()
