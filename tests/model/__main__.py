"""Plays more seeds than the suite has time for. Each seed picks its own scenario.

python -m tests.model 0 10000                   the seeds from 0 to 9999
python -m tests.model 0 500 --only pool         all of them with this scenario
python -m tests.model 17 --only pool            what happened with one seed
"""

import argparse
import gc
import sys
import time
from collections import Counter

from tests.model.promises import play
from tests.model.scenarios import SCENARIOS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?")
    parser.add_argument("--only", choices=SCENARIOS, action="append", metavar="SCENARIO")
    arguments = parser.parse_args()
    names, counts = arguments.only or list(SCENARIOS), Counter()
    if arguments.end is None:
        print("\n".join(play(SCENARIOS[names[arguments.first % len(names)]], arguments.first).told()))
        return 0
    gc.set_threshold(100_000)
    for seed in range(arguments.first, arguments.end):
        name = names[seed % len(names)]
        try:
            fleet = play(SCENARIOS[name], seed)
            counts.update(
                seeds=1, ticks=len(fleet.ticks), commands=len(fleet.commands), alerts=len(fleet.alerts)
            )
        except Exception as error:
            counts.update(seeds=1, failures=1)
            print(f"{seed} --only '{name}': {error!r}", flush=True)
    figures = (f"{counts[each]:,} {each}" for each in ("seeds", "failures", "ticks", "commands", "alerts"))
    print(f"{', '.join(figures)}, {time.process_time():.0f} s")
    return int(counts["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
