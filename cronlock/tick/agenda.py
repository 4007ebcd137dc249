"""What a runner still has to do: the things to check, each from its own time on, and its threads."""

import heapq
import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Literal, NamedTuple, TypeVar

from cronlock.processes.shutdown import Shutdown
from cronlock.threads import in_thread
from cronlock.tick.plan import Clock

Item = TypeVar("Item")
# A thread calls it once it has something to report, such as that its job has started.
Report = Callable[[], None]
# - awaited: `run` stays for it.
# - later: the runner stays for it, but `run` does not wait for a supervisor that has only such items.
# - unhurried: as later, and it is brought forward once nothing else is left to do.
# - spare: it is dropped once nothing else is left to do.
Urgency = Literal["awaited", "later", "unhurried", "spare"]
_READ_CLOCK_EVERY = 0.25


class _Entry(NamedTuple, Generic[Item]):
    at: float
    number: int
    urgency: Urgency
    item: Item


class Agenda(Generic[Item]):
    """`attend` gets the items whose time has come, in one thread and so one batch after another."""

    def __init__(
        self,
        clock: Clock,
        shutdown: Shutdown,
        attend: Callable[[list[Item]], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._clock = clock
        self._shutdown = shutdown
        self._attend = attend
        self._on_error = on_error
        self._entries: list[_Entry[Item]] = []
        self._numbers = itertools.count()
        self._has_loop = False
        self._is_attending = False
        self._threads: set[object] = set()
        # The threads that have not reported yet, and whether that is to be expected at once.
        self._silent: dict[object, bool] = {}
        self._changed = threading.Condition()

    @property
    def threads(self) -> int:
        return len(self._threads)

    def add(self, item: Item, at: float = 0, urgency: Urgency = "awaited") -> None:
        with self._changed:
            heapq.heappush(self._entries, _Entry(at, next(self._numbers), urgency, item))
            self._changed.notify_all()
            needs_loop = not self._has_loop
            self._has_loop = True
        if needs_loop:
            self._in_thread(self._loop)

    def start(self, work: Callable[[Report], object], *, is_prompt: bool = False) -> None:
        """Does the work in a thread. `is_prompt` says that its report is to be expected at once."""
        thread = object()

        def report() -> None:
            with self._changed:
                self._silent.pop(thread, None)
                self._changed.notify_all()

        def work_then_leave() -> None:
            self._guarded(lambda: work(report))
            self._threads.discard(thread)
            report()

        with self._changed:
            self._threads.add(thread)
            self._silent[thread] = is_prompt
        self._in_thread(work_then_leave)

    def wait_for_prompt_reports(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not any(self._silent.values()), seconds)

    def wait_for_reports(self) -> None:
        self._wait_until(lambda: not self._silent, "awaited")

    def wait_for_end(self) -> None:
        self._wait_until(lambda: not self._threads, "awaited", "later", "unhurried")

    def _wait_until(self, condition: Callable[[], bool], *urgencies: Urgency) -> None:
        def is_done() -> bool:
            if self._is_attending or not condition():
                return False
            return not any(entry.urgency in urgencies for entry in self._entries)

        with self._changed:
            # A second at a time: signal handlers run only while the main thread does.
            while not self._changed.wait_for(is_done, 1):
                pass

    def _loop(self) -> None:
        while items := self._next_items():
            self._guarded(lambda: self._attend(items))

    def _next_items(self) -> list[Item]:
        with self._changed:
            self._is_attending = False
            self._changed.notify_all()
            items = self._take_due()
            while not items and self._entries:
                self._changed.wait(min(self._entries[0].at - self._clock.now(), _READ_CLOCK_EVERY))
                items = self._take_due()
            self._has_loop = bool(items)
            self._is_attending = bool(items)
            return items

    def _take_due(self) -> list[Item]:
        entries = self._entries
        due = []
        while entries and (entries[0].at <= self._clock.now() or self._shutdown.cause):
            due.append(heapq.heappop(entries))
        if not due and not self._threads:
            due = [each for each in entries if each.urgency == "unhurried"]
            entries[:] = sorted(each for each in entries if each.urgency != "unhurried")
        return [each.item for each in due]

    def _guarded(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:
            with suppress(Exception):
                self._on_error(error)

    def _in_thread(self, work: Callable[[], None]) -> None:
        try:
            in_thread(work)
        except RuntimeError:  # The system allows no more threads. Late is better than lost.
            work()
