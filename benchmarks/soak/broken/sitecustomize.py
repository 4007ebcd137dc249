"""Python imports this as it starts, in a soak with --break. See sabotage.py."""

import os
import traceback

try:
    from benchmarks.soak.sabotage import VARIABLE, apply

    apply(os.environ[VARIABLE])
except Exception:
    # Python would only print a line, and go on with the sound code.
    traceback.print_exc()
    os._exit(70)
