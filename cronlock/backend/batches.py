"""Sends what several threads ask for at the same time as one request."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class _Question(Generic[Item, Answer]):
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.answers: Sequence[Answer] | Exception | None = None


class Batches(Generic[Item, Answer]):
    """Whatever is asked while one request is under way goes into the next. Nobody waits for company.

    `how_many_fit` says how many of the items, from the first on, may share a request.
    """

    def __init__(
        self,
        send: Callable[[list[Item]], Sequence[Answer]],
        how_many_fit: Callable[[Sequence[Item]], int],
    ) -> None:
        self._send = send
        self._how_many_fit = how_many_fit
        self._waiting: list[_Question[Item, Answer]] = []
        self._is_sending = False
        self._changed = threading.Condition()

    def ask(self, items: Sequence[Item]) -> list[Answer]:
        answers: list[Answer] = []
        while rest := items[len(answers) :]:
            answers += self._ask(_Question(rest[: self._how_many_fit(rest)]))
        return answers

    def _ask(self, question: _Question[Item, Answer]) -> Sequence[Answer]:
        with self._changed:
            self._waiting.append(question)
        while batch := self._next_to_send(question):
            self._send_together(batch)
        if isinstance(question.answers, Exception):
            raise question.answers
        return question.answers or []

    def _next_to_send(self, own: _Question[Item, Answer]) -> list[_Question[Item, Answer]]:
        """Empty once `own` has its answer."""
        with self._changed:
            self._changed.wait_for(lambda: own.answers is not None or not self._is_sending)
            if own.answers is not None:
                return []
            room = self._how_many_fit([item for question in self._waiting for item in question.items])
            batch = [question for question in self._waiting if (room := room - len(question.items)) >= 0]
            del self._waiting[: len(batch)]
            self._is_sending = True
            return batch

    def _send_together(self, batch: list[_Question[Item, Answer]]) -> None:
        try:
            answers = iter(self._send([item for question in batch for item in question.items]))
            for question in batch:
                question.answers = [next(answers) for _ in question.items]
        except Exception as error:
            for question in batch:
                question.answers = error
        finally:
            with self._changed:
                self._is_sending = False
                self._changed.notify_all()
