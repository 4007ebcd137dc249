"""A broken copy of the package, to show that the soak can fail."""

import shutil
from importlib.util import find_spec
from pathlib import Path

BREAKS = {
    # Whoever asks for a slot believes that it has won.
    "claim": (
        "records/holder.py",
        "return Holder.decoded(current)",
        """if ":claim:" in key:
                return None
            return Holder.decoded(current)""",
    ),
    # A holder releases the lease, whoever has it by now.
    "owner": (
        "records/leases.py",
        "store.delete(self._key, self._value)",
        'store.delete(self._key, store.read([self._key])[0] or "")',
    ),
}


def broken_copy(name, folder):
    """Returns the variables under which the command imports the copy."""
    copy = folder / "broken" / "cronlock"
    shutil.copytree(Path(find_spec("cronlock").origin).parent, copy, ignore=lambda *_: ["__pycache__"])
    file, sound, broken = BREAKS[name]
    source = (copy / file).read_text()
    if source.count(sound) != 1:
        raise LookupError(f"{file} no longer has {sound!r} exactly once: bring BREAKS up to date")
    (copy / file).write_text(source.replace(sound, broken))
    return {"PYTHONPATH": str(copy.parent)}
