"""The soak: python -m benchmarks.soak [KIND[=SLOTS]]...

Each tick starts a real `cronlock run --at TIME` on every server at once, against a real store. A server is
a name, a state folder, cron's bare environment and, with faults, a proxy of its own. Every job has both
locks and is due every minute. Most are brief, a fifth of them in the background. A few, which two of the
servers race for, outlast two ticks or more and often the lease of 4 s, so that later slots must be skipped.
The next tick begins when every slot of this one is decided.

Faults come one at a time, in the middle of a tick. The seed fixes their order and how far into a tick each
comes, but not how the processes interleave. benchmarks/soak/checker.py then judges from the jobs' own marks
and the log of faults. The status is 1 if anything is unexplained or a runner printed a traceback, and the
files are then kept.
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
@click.option("--faults/--no-faults", "with_faults", default=True)
@click.option("--only", type=click.Choice(list(FAULTS)), multiple=True, help="Inject only these faults.")
@click.option(
    "--break",
    "broken",
    type=click.Choice(list(BREAKS)),
    help="Break one of cronlock's guards. 'owner' shows with --only freeze-holder.",
)
def main(kinds, with_faults, only, **options):
    settings = Settings(**options, faults=(only or tuple(FAULTS)) if with_faults else ())
    results = {
        kind: _soak(kind, settings._replace(slots=slots or settings.slots)) for kind, slots in kinds.items()
    }
    print(f"Seed {settings.seed}, {settings.runners} servers, {settings.jobs} jobs a tick. {machine()}.\n")
    print(_by_backend(results))
    if settings.faults:
        print(f"\n{_by_fault([result.verdict for result in results.values()])}")
        print(f"\nReplies dropped: {sum(result.dropped_replies for result in results.values()):,}.")
    sys.exit(0 if all(result.is_sound for result in results.values()) else 1)


def _soak(kind, settings):
    shown_at = 0

    def show_progress(slots, seconds):
        nonlocal shown_at
        if seconds >= shown_at + _PROGRESS_EVERY:
            shown_at = seconds
            click.echo(f"{kind}: {slots:,} of {settings.slots:,} slots in {seconds:.0f} s", err=True)

    folder = Path(tempfile.mkdtemp(prefix="cronlock-soak-"))
    result = soak(kind, settings, folder, show_progress)
    unexplained = result.verdict.unexplained
    harms = ", ".join(f"{result.verdict.count(what):,} {what}" for what in _HARMS)
    click.echo(f"{kind}: {harms}; {len(unexplained)} unexplained, {result.tracebacks} tracebacks", err=True)
    for finding in unexplained[:10]:
        click.echo(f"  {finding.what}: {finding.job} at {finding.slot}", err=True)
    if result.is_sound:
        shutil.rmtree(folder)
    else:
        click.echo(f"  See marks, log and output in {folder}", err=True)
    return result


def _by_backend(results):
    rows = []
    for kind, (verdict, seconds, *_) in results.items():
        counts = [verdict.slots, verdict.ran, verdict.skipped, len(verdict.faults)]
        rows.append([kind, *counts, *map(verdict.count, _HARMS), len(verdict.unexplained), round(seconds)])
    if len(rows) > 1:
        rows.append(["all", *map(sum, list(zip(*rows, strict=True))[1:])])
    headers = ["Backend", "Slots", "Ran", "Skipped (still running)", "Faults", *map(str.title, _HARMS)]
    return table([*headers, "Unexplained", "Seconds"], map(_with_commas, rows))


def _by_fault(verdicts):
    times = Counter(fault.name for verdict in verdicts for fault in verdict.faults)
    findings = (finding for verdict in verdicts for finding in verdict.findings if finding.cause)
    harm = Counter((finding.cause.name, finding.what) for finding in findings)
    rows = ([name, times[name], *(harm[name, what] for what in _HARMS)] for name in sorted(times))
    return table(["Fault", "Injected", *map(str.title, _HARMS)], map(_with_commas, rows))


def _with_commas(row):
    return [row[0], *(f"{count:,}" for count in row[1:])]


if __name__ == "__main__":
    main()
