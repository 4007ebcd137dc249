"""A store behind a hard deadline. Drivers' own timeouts miss name lookups, slow drips and hung disks."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from cronlock.errors import BackendUnavailable
from cronlock.stores import Store, open_store

T = TypeVar("T")
_Reply = SimpleQueue[tuple[Any, Exception | None]]


class Connection:
    def __init__(self, url: str) -> None:
        self.store = open_store(url)
        self.closed = False
        self._requests: SimpleQueue[tuple[Callable[[Store], Any], _Reply] | None] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def call(self, operation: Callable[[Store], T], seconds: float) -> T:
        reply: _Reply = SimpleQueue()
        self._requests.put((operation, reply))
        result: T
        try:
            result, error = reply.get(timeout=seconds)
        except Empty:
            self.close()
            raise BackendUnavailable("no answer in time. Check that it is up and can be reached") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self.closed = True
        self._requests.put(None)

    def _serve(self) -> None:
        while request := self._requests.get():
            operation, reply = request
            try:
                reply.put((operation(self.store), None))
            except Exception as error:
                self.store.close()
                reply.put((None, error))
        self.store.close()
