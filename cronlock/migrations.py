"""Reads what versions 0.1 and 0.2 stored. Each function takes an old value and returns today's.

They work one way only: no server of those versions runs beside this release, so nothing is written for them.
A reader imports this module only when it meets an old value, so that other ticks do not pay for the import.
`tests/test_migrations.py` opens data that the real releases wrote.

Claims, leases, pauses, pools, outputs and incidents need no function, since they have only gained or lost
optional fields. Nor does history: a head without pages is read like a new one, and gets them in time.
"""

from cronlock.backend.shapes import Fields


def server_entry_from_0_1(entry: Fields, counts_for: float) -> Fields:
    """Returns an entry of the list of servers that says `until` when it counts.

    Version 0.1 named no schedule file, so there is no telling whether its fleet goes on without it.
    """
    return entry | {"until": entry["seen_at"] + counts_for}
