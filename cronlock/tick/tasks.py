"""A runner's threads, and the two things that it waits for: their first news, and their end."""

import threading
from collections.abc import Callable
from contextlib import suppress

from cronlock.threads import in_thread

# It is called once the task has something to report, such as that its job has started.
HasNews = Callable[[], None]


class Tasks:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._unfinished: set[object] = set()
        self._without_news: dict[object, bool] = {}
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._unfinished)

    def start(self, work: Callable[[HasNews], object], *, is_prompt: bool = False) -> None:
        """`is_prompt`: its first news does not wait for a time to come."""
        task = object()

        def has_news() -> None:
            with self._changed:
                self._without_news.pop(task, None)
                self._changed.notify_all()

        def work_then_leave() -> None:
            try:
                work(has_news)
            except Exception as error:
                with suppress(Exception):
                    self._on_error(error)
            finally:
                self._unfinished.discard(task)
                has_news()

        with self._changed:
            self._unfinished.add(task)
            self._without_news[task] = is_prompt
        try:
            in_thread(work_then_leave)
        except RuntimeError:  # The system allows no more threads. Late is better than lost.
            work_then_leave()

    def wait_for_prompt_news(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not any(self._without_news.values()), seconds)

    def wait_for_news(self) -> None:
        self._wait_until(lambda: not self._without_news)

    def wait_for_end(self) -> None:
        self._wait_until(lambda: not self._unfinished)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            # A second at a time: signal handlers run only while the main thread does.
            while not self._changed.wait_for(condition, 1):
                pass
