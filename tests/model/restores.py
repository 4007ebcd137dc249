"""Restores, restarts and failovers, which change the store's identity, and stalls that look like outages."""

from tests.model import events
from tests.model.faults import at_random, freeze, lost_message
from tests.model.fleet import Pause
from tests.model.jobs import DAY, HOUR, MINUTE, NOON, File, Job

_BILLING = Job("billing", within=DAY, all_slots=True, on_request=True)
_BACKUP = Job("backup", period=60, within=HOUR, on_request=True)


def _containers(fleet):
    return [{"is_container": True}] * 2


def _with_state_folders(fleet):
    return [{}, {"kind": fleet.random.choice(["cron", "work"])}]


def _of_both_kinds(fleet):
    return [{"is_container": fleet.random.random() < 0.5} for _ in range(2)]


def _move(fleet):
    fleet.tell("THE STORE RESTARTS, OR FAILS OVER, WITH ALL ITS DATA")
    fleet.keys.identity += 1


def _failover_during_a_pause(fleet):
    """Nothing runs for minutes, so only the ticks that find the slot owed can vouch for the copy."""
    since, until = NOON - 20, fleet.trouble_ends - 20
    fleet.pauses.append(Pause(None, None, since, until))
    fleet.simulation.at(since, lambda: fleet.type(fleet.laptop, "pause"))
    fleet.simulation.at(fleet.random.uniform(NOON + 2 * MINUTE, until), lambda: _move(fleet))
    fleet.simulation.at(until, lambda: fleet.type(fleet.laptop, "resume"))


def _failover_at_any_time(fleet):
    fleet.simulation.at(fleet.random.uniform(NOON, fleet.trouble_ends), lambda: _move(fleet))


def _restart_while_no_server_ticks(fleet):
    def stop_ticking():
        for server in fleet.servers:
            server.down_until = fleet.trouble_ends
            if server.worker:
                server.worker.stop()

    fleet.simulation.at(NOON + 30, stop_ticking)
    fleet.simulation.at(fleet.random.uniform(NOON + 40, fleet.trouble_ends), lambda: _move(fleet))


def _restore(fleet):
    """Of a copy that is over two minutes old. faults.md says that a newer one passes for a failover."""
    copy = {}
    copied_at = NOON + fleet.random.choice([fleet.random.uniform(0, 110), MINUTE + 0.05])
    restored_at = fleet.trouble_ends - fleet.random.choice([30, 58.9, 58.95, 58.99])
    fleet.simulation.at(copied_at, lambda: copy.update(fleet.keys.entries))
    fleet.simulation.at(restored_at, lambda: events.lose_data(fleet, copy, copied_at, can_tell=True))


def _stall(fleet, process, until):
    """For a little longer than a tick waits for the backend."""
    freeze(fleet, process, fleet.simulation.now + 5.3)


def _scenario(jobs, happenings, servers, fault=lost_message):
    faults = at_random([fault])
    ticks = {"troubled_ticks": 5, "calm_ticks": 4, "lonely_ticks": 1}
    return {"file": File(jobs), "events": happenings, "faults": faults, "servers": servers, **ticks}


SCENARIOS = {
    "failover under containers": _scenario([_BACKUP], [_failover_during_a_pause], _containers),
    "failover with requests": _scenario([_BILLING], [_failover_at_any_time, events.start], _of_both_kinds),
    "restart while no server ticks": _scenario(
        [_BILLING], [_restart_while_no_server_ticks, events.start], _with_state_folders
    ),
    "restore with requests": _scenario([_BILLING], [_restore, events.start, events.start], _of_both_kinds),
    "stalls": _scenario([_BILLING], [], _with_state_folders, _stall),
}
