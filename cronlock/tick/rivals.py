"""The slots that a tick has lost to a server with another project's schedule."""

from collections.abc import Iterator

from cronlock.records.run import Outcome, Run
from cronlock.records.schedule_versions import Version, clashes, version_id
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule


class Rivals:
    def __init__(self) -> None:
        # The announcement of this server fills them in, maybe after a slot has been lost.
        self.versions: list[Version] = []
        # By the job's id, the latest slot that went to another server.
        self._lost: dict[str, Run] = {}

    def note(self, job: Job, run: Run) -> None:
        if run.outcome == Outcome.SKIPPED_OTHER_SERVER:
            self._lost[job.group_id or job.id] = run

    def warnings(self, schedule: Schedule) -> Iterator[str]:
        if not self._lost:
            return
        own_id = version_id(schedule)
        for clash in clashes(self.versions):
            if own_id not in (clash.one.id, clash.other.id):
                continue
            own, rival = (clash.one, clash.other) if clash.one.id == own_id else (clash.other, clash.one)
            for run in filter(None, map(self._lost.get, clash.jobs)):
                # A container that has just won may not have announced itself yet.
                if run.holder in rival.servers or run.holder not in own.servers:
                    yield f"{run.job}: its slot went to another schedule: {clash.reason}"
