"""Sends what several threads ask for at the same time as one request."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class _Question(Generic[Item, Answer]):
    """What one thread asks for. It fits into one request, and is never split."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.answers: list[Answer] = []
        self.error: Exception | None = None
        self.is_settled = False


class Batches(Generic[Item, Answer]):
    """Gathers questions into requests, of which one is under way at a time.

    Whatever is asked meanwhile goes into the next. Nobody waits for company, and there is no thread for
    sending: one of the threads that ask sends for all.

    `send` returns an answer for each item. `how_many_fit` says how many of the items, from the first on,
    may share a request.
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
        """Returns an answer for each item, in as many requests as it takes. Raises what `send` raised."""
        answers: list[Answer] = []
        while len(answers) < len(items):
            unanswered = items[len(answers) :]
            fitting = unanswered[: self._how_many_fit(unanswered)]
            answers += self._await_answers(_Question(fitting))
        return answers

    def _await_answers(self, question: _Question[Item, Answer]) -> list[Answer]:
        with self._changed:
            self._waiting.append(question)
        while batch := self._next_batch_to_send(question):
            self._send_batch(batch)
        if question.error:
            raise question.error
        return question.answers

    def _next_batch_to_send(self, own: _Question[Item, Answer]) -> list[_Question[Item, Answer]]:
        """Waits until this thread may send, and returns what. Returns nothing once `own` is settled."""
        with self._changed:
            self._changed.wait_for(lambda: own.is_settled or not self._is_sending)
            if own.is_settled:
                return []
            batch = self._first_that_fit()
            del self._waiting[: len(batch)]
            self._is_sending = True
            return batch

    def _first_that_fit(self) -> list[_Question[Item, Answer]]:
        room = self._how_many_fit(_items_of(self._waiting))
        batch = []
        for question in self._waiting:
            room -= len(question.items)
            if room < 0:
                break
            batch.append(question)
        return batch

    def _send_batch(self, batch: list[_Question[Item, Answer]]) -> None:
        try:
            answers = iter(self._send(_items_of(batch)))
            for question in batch:
                question.answers = [next(answers) for _ in question.items]
                question.is_settled = True
        except Exception as error:
            for question in batch:
                question.error = error
                question.is_settled = True
        finally:
            with self._changed:
                self._is_sending = False
                self._changed.notify_all()


def _items_of(questions: list[_Question[Item, Answer]]) -> list[Item]:
    return [item for question in questions for item in question.items]
