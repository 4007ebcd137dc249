"""What all the slots of one runner share."""

from cronlock.backend.client import Backend
from cronlock.errors import CronlockError
from cronlock.records.pauses import RecentPauses
from cronlock.records.recorder import Recorder
from cronlock.records.servers import announce_exec, announce_server
from cronlock.running.guard import Guard
from cronlock.running.output import STDOUT
from cronlock.running.shutdown import Shutdown
from cronlock.schedule.settings import Schedule
from cronlock.tick.keeper import Keeper
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Clock

_GUARD = Guard()


class Services:
    """Nothing here connects before it is used.

    `stdout` is where foreground jobs' stdout goes. `wrapped` names the one job of `exec`, which gets the
    caller's own streams.
    """

    def __init__(
        self,
        schedule: Schedule,
        clock: Clock,
        listener: Listener,
        shutdown: Shutdown,
        stdout: int = STDOUT,
        wrapped: str | None = None,
    ) -> None:
        self.schedule = schedule
        self.clock = clock
        self.listener = listener
        self.shutdown = shutdown
        self.stdout = stdout
        self.wrapped = wrapped
        self.guard = _GUARD
        self.backend = Backend(schedule.backend, schedule.namespace)
        self.pauses = RecentPauses(self.backend)
        self.keeper = Keeper(schedule)
        self.recorder = Recorder(Backend(schedule.backend, schedule.namespace), schedule.lease, self._chores)

    def reach_backend(self) -> CronlockError | None:
        """Connect now, and say what went wrong."""
        try:
            self.pauses.read()
        except CronlockError as error:
            return error
        return None

    def close(self) -> None:
        self.keeper.close()
        # The tick has waited for a dead backend once already.
        self.recorder.close(wait=not self.backend.outage)
        self.backend.close()

    def _chores(self, backend: Backend) -> None:
        if self.wrapped:
            announce_exec(backend, self.wrapped)
        announce_server(backend, None if self.wrapped else self.schedule.digest)
        backend.call(lambda store: store.sweep())
