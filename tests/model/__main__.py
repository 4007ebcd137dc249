"""Plays more seeds than the suite has time for.

python -m tests.model 500                   every scenario, with 500 seeds each
python -m tests.model 500 'fan-in' pool     only these
python -m tests.model 17 pool --story       what happened with seed 17
"""

import argparse
import sys
import time

from tests.model.promises import play
from tests.model.scenarios import SCENARIOS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", type=int)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--story", action="store_true")
    arguments = parser.parse_args()
    if arguments.story:
        print("\n".join(play(SCENARIOS[arguments.scenarios[0]], arguments.seeds).story))
        return 0
    return max(_play_seeds(name, arguments.seeds) for name in arguments.scenarios)


def _play_seeds(name, seeds):
    failures, commands, began = 0, 0, time.process_time()
    for seed in range(seeds):
        try:
            commands += len(play(SCENARIOS[name], seed).commands)
        except AssertionError as error:
            failures += 1
            print(f"{name}, seed {seed}: {error}")
    print(f"{name}: {failures} of {seeds} failed, {commands} commands, {time.process_time() - began:.1f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
