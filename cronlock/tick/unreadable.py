"""The tick of a file that cannot be read. It runs nothing, and tells the receivers of its stand-in."""

import sys
from contextlib import closing

from cronlock.errors import CronlockError
from cronlock.idle import forget_idle_minutes
from cronlock.processes.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.tick.connections import Connections
from cronlock.tick.fleet_watch import keys_to_watch, watch_fleet
from cronlock.tick.listener import Listener, Process
from cronlock.tick.plan import Clock
from cronlock.tracking.memory import THE_FILE


def tell_of_unreadable(stand_in: Schedule, listener: Listener) -> None:
    if not stand_in.alerts:
        return
    # The file may be put back just as it was. Its first tick must then tell of that, and not be idle.
    forget_idle_minutes(sys.argv[1:])
    with closing(Connections(stand_in, Process(Clock(), listener, Shutdown(), None))) as connections:
        connections.memory.check_at(THE_FILE, 0)
        connections.announce_regular_tick()
        backend = connections.backend
        try:
            watch_fleet(connections, stand_in, listener, backend.read(*keys_to_watch(backend, stand_in)))
        except CronlockError as error:
            connections.tell_of_backend(str(error))
