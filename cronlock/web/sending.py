"""The rule for every form: it does exactly what it showed, once, and then says what it did."""

import hashlib
import secrets
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from flask import request

from cronlock.backend.client import Backend
from cronlock.errors import BackendError, Invalid
from cronlock.records.sent_forms import SentForm, claim_form, note_result, read_sent_form, release_form
from cronlock.text import listed

# The part of a form's address that tells it from every other. In a hidden field it would not do:
# after Back, a browser may fetch the same address anew, and would get a new field.
FORM_ID = "form"
# The second half of a double click waits here, and so learns what the first did.
_ONE_AT_A_TIME = threading.Lock()


class Done(NamedTuple):
    """The answer to a form that was sent."""

    # The page that shows what comes of it.
    address: str
    # What was done, and then any warnings.
    notes: list[str]


class Form(NamedTuple):
    """What a button asks before it acts."""

    # What it is about, in words, and the address of that thing's page.
    subject: str
    back: str
    # For the template.
    facts: Mapping[str, object]
    # What its reader agrees to, under names that fit "... has changed". If any has, it does not act.
    shown: Mapping[str, object]
    # Does it, given who asks. It raises `Invalid` only if it changed nothing. None if there is nothing to do.
    submit: Callable[[str], Done] | None

    @property
    def seals(self) -> dict[str, str]:
        """The hidden fields that bring back what it showed."""
        return {_field(name): digest(value) for name, value in self.shown.items()}


class AlreadySent(Exception):
    """The form at this address is used up."""

    def __init__(self, sent: SentForm) -> None:
        self.sent = sent


def refuse_if_sent(backend: Backend) -> None:
    if sent := read_sent_form(backend, _form_id()):
        raise AlreadySent(sent)


def send(backend: Backend, build: Callable[[], Form], by: str) -> Done:
    """Has the form of this request act, unless it has before. Raises `Invalid` or `AlreadySent`."""
    form_id = _form_id()
    own = SentForm(sender=secrets.token_hex(8), answers=_answers())
    with _ONE_AT_A_TIME:
        if earlier := claim_form(backend, form_id, own):
            return _repeat(earlier, own.answers)
        try:
            done = _act_as_shown(build(), by)
        except Invalid:
            release_form(backend, form_id, own)
            raise
        with suppress(BackendError):  # It is done, and its sender must hear that.
            note_result(backend, form_id, own._replace(address=done.address, notes=done.notes))
        return done


def _act_as_shown(form: Form, by: str) -> Done:
    changed = [name for name, value in form.shown.items() if request.form.get(_field(name)) != digest(value)]
    if changed:
        verb = "has" if len(changed) == 1 else "have"
        raise Invalid(f"{listed(changed)} {verb} changed since you opened this page. This is how it is now")
    if form.submit is None:
        raise Invalid("there is no longer anything to do")
    return form.submit(by)


def _field(name: str) -> str:
    return f"shown_{digest(name)}"


def _repeat(earlier: SentForm, answers: str) -> Done:
    """The first answer again. Whoever has typed something else since must not take it for theirs."""
    if earlier.address is None or earlier.answers != answers:
        raise AlreadySent(earlier)
    return Done(earlier.address, ["this form was sent twice, and acted only once", *(earlier.notes or [])])


def _form_id() -> str:
    """It covers the whole address, so one that is edited to name another job is another form."""
    if not request.args.get(FORM_ID):
        raise Invalid("this is not the address at which the form was opened")
    return digest([request.path, sorted(request.args.items())], length=32)


def _answers() -> str:
    return digest(sorted(field for field in request.form.items() if field[0] != "csrf_token"))


def digest(value: object, length: int = 12) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:length]
