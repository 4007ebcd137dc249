"""Plays one seed and holds it to the promises. Each failure's message starts with the one that was broken."""

import os
import tempfile

from tests.model.accounts import check_nothing_is_lost, check_views
from tests.model.alerts import check_alerts, check_all_is_told
from tests.model.edits import check_exact_slots
from tests.model.fleet import Fleet
from tests.model.jobs import MINUTE
from tests.model.marked_done import check_markings
from tests.model.requests import check_requests
from tests.model.safety import check_commands
from tests.model.stand_ins import simulated
from tests.model.troubles import check_troubles
from tests.model.truth import Truth, require
from tests.model.views import Views

_TIME_TO_FINISH = 15 * MINUTE
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def play(scenario, seed):
    """Returns the fleet, or raises `AssertionError` with the whole story as a note."""
    with (
        tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder,
        simulated(fleet := Fleet(scenario, seed, folder)),
    ):
        try:
            _play(fleet)
        except Exception as error:
            error.add_note("\n".join([f"seed {seed}:", *fleet.told()]))
            raise
    return fleet


def _play(fleet):
    simulation = fleet.simulation
    # Beside a server that leaves only claims, each slot must still run once, and no alert be false.
    all_keep_records = all(server.kind != "claims only" for server in fleet.servers)
    fleet.prepare()
    if all_keep_records and fleet.random.random() < 0.3:
        simulation.run_until(fleet.random.uniform(fleet.trouble_begins, fleet.calm_ends - MINUTE))
        check_views(Truth(fleet), Views(fleet))
    simulation.run_until(fleet.end)
    truth, views = Truth(fleet), Views(fleet)
    check_commands(truth)
    check_alerts(truth)
    if all_keep_records:
        check_nothing_is_lost(truth, views.file)
        check_views(truth, views)
        check_all_is_told(truth, views)
        check_requests(truth, views)
        check_troubles(truth, views)
        check_markings(truth, views)
        check_exact_slots(truth, views)

    for server in fleet.servers:
        if server.worker and not server.worker.has_ended:
            server.worker.stop()
    for second in range(0, _TIME_TO_FINISH, 5):
        if all(process.has_ended for process in fleet.processes):
            break
        simulation.run_until(fleet.end + second)
    for process in fleet.processes:
        require(process.has_ended, "all come to rest", process.name)
