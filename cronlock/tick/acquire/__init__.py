"""Takes what a run needs before its command may begin, so that no other server runs it too.

`decide` goes by a snapshot, which is out of date at once. What is taken here is what counts, because each
step is a compare-and-swap in the backend. Of several servers, or of one that was frozen and another that
has gone ahead, only one can succeed.
"""

from cronlock.records.run import Run
from cronlock.slots.candidates import PlainSlot, RecordedSlot, RequestedRun
from cronlock.slots.decisions import Start
from cronlock.slots.snapshot import Snapshot
from cronlock.tick.acquire.by_claim import WonByClaim, WonByClaimAndAnnounced
from cronlock.tick.acquire.by_record import WonByRecord
from cronlock.tick.acquire.locks import Locks
from cronlock.tick.connections import Connections


def locks_for(start: Start, snapshot: Snapshot, run: Run, connections: Connections) -> Locks:
    """Chooses how the run is won. Nothing is taken yet."""
    match start.candidate:
        case RecordedSlot():
            return WonByRecord(start, snapshot, run, connections)
        case PlainSlot(is_for_one_server=True, job=job) if job.when or job.unless:
            return WonByClaimAndAnnounced(start, snapshot, run, connections)
        case PlainSlot(is_for_one_server=True):
            return WonByClaim(start, snapshot, run, connections)
        case RequestedRun():
            from cronlock.tick.acquire.by_request import WonByRequest  # Most ticks meet no request.

            return WonByRequest(start, snapshot, run, connections)
        case _:
            return Locks(start, snapshot, run, connections)
