"""A `start` is no slot. It goes to the server that writes its run's id into the request."""

import time
from contextlib import suppress
from dataclasses import replace

from cronlock.errors import CronlockError
from cronlock.records.requests import StartRequest, change_request
from cronlock.records.run import Outcome
from cronlock.slots.candidates import RequestedRun
from cronlock.slots.decisions import taken_by
from cronlock.tick.acquire.locks import Locks, NotRun


class WonByRequest(Locks):
    is_announced_first = True
    _candidate: RequestedRun
    _may_have_request = False

    @property
    def records_result(self) -> bool:
        """The request ends only after that, so that a runner that is killed in between leaves it open."""
        return True

    def acquire(self) -> None:
        self._take_in_order(self.leases)
        self._take_request()
        self._confirm_if_held_up()

    def give_back(self) -> None:
        super().give_back()
        if self._may_have_request:
            # If this fails, the run counts as dead once its heartbeat has ended.
            with suppress(CronlockError):
                change_request(self._backend, self._candidate.request, self._given_back)

    def _take_request(self) -> None:
        self._may_have_request = True
        stored = change_request(self._backend, self._candidate.request, self._taken)
        if stored is None or stored.run_id != self._run.run_id or stored.state != Outcome.RUNNING:
            self._may_have_request = False
            raise NotRun(taken_by(self._candidate, stored.ran_on if stored else None))

    def _taken(self, stored: StartRequest) -> StartRequest:
        if stored.state != Outcome.WAITING or stored.until < time.time():
            return stored
        # What is run is what was decided, whoever has written to the key since.
        if stored.params != self._candidate.request.params:
            return stored
        run = self._run
        return replace(
            stored, state=Outcome.RUNNING, run_id=run.run_id, ran_on=run.server, began_at=run.started_at
        )

    def _given_back(self, stored: StartRequest) -> StartRequest:
        if stored.run_id != self._run.run_id or stored.has_ended:
            return stored
        return replace(stored, state=Outcome.WAITING, run_id="")
