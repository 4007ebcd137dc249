"""The forms that have been sent, so that none acts twice, whichever copy of `serve` it reaches."""

from typing import NamedTuple

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import decode, encode
from cronlock.backend.shapes import as_stored, read_as
from cronlock.stores import Write

# As long as the request that it may lead to.
_TTL = 7 * 86400


class SentForm(NamedTuple):
    # Random. It tells a sender whose reply was lost that the form is its own.
    sender: str = ""
    # A digest of what was typed and chosen.
    answers: str = ""
    # The page that shows what came of it, and what its sender was told. None until it has acted.
    address: str | None = None
    notes: list[str] | None = None


def read_sent_form(backend: Backend, form_id: str) -> SentForm | None:
    [value] = backend.read(_key(backend, form_id))
    return _form_in(value)


def claim_form(backend: Backend, form_id: str, own: SentForm) -> SentForm | None:
    """Notes that the form is about to act, and returns None. If it was sent before, returns that instead."""
    earlier = None

    def change(old: str | None) -> str | None:
        nonlocal earlier
        earlier = _form_in(old)
        return None if earlier else encode(as_stored(own))

    backend.update(Update(_key(backend, form_id), change, _TTL))
    return None if earlier == own else earlier


def note_result(backend: Backend, form_id: str, sent: SentForm) -> None:
    backend.put(_key(backend, form_id), encode(as_stored(sent)), _TTL)


def release_form(backend: Backend, form_id: str, own: SentForm) -> None:
    """Lets a form that changed nothing be sent again."""
    backend.write([Write(_key(backend, form_id), encode(as_stored(own)), None)])


def _key(backend: Backend, form_id: str) -> str:
    return backend.key("form", form_id)


def _form_in(value: str | None) -> SentForm | None:
    return read_as(SentForm, decode(value)) if value else None
