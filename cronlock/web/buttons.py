"""The addresses that change something. Each shows a form, and acts only when that is sent."""

import hashlib
import os
import secrets
import threading
from collections.abc import Callable
from contextlib import closing

from flask import Blueprint, Flask, flash, redirect, render_template, request
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError, CSRFProtect  # type: ignore[import-untyped]

from cronlock.backend.client import Backend
from cronlock.errors import BackendError, Invalid
from cronlock.text import printable
from cronlock.web.cache import Cache
from cronlock.web.forms import FORMS, Done, sent_form_key
from cronlock.web.latest_schedule import LatestSchedule
from cronlock.web.words import url

_FORMS_REMEMBERED = 1000
_LONGEST_NAME = 64


class _SentForms:
    """A form that comes again, by a double click or from the browser's history, gets its first answer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[str, Done] = {}

    def once(self, key: str, act: Callable[[], Done]) -> Done:
        with self._lock:
            if key not in self._answers:
                self._answers[key] = act()
            if len(self._answers) > _FORMS_REMEMBERED:
                oldest = next(iter(self._answers))
                del self._answers[oldest]
            return self._answers[key]


def add_buttons(app: Flask, latest: LatestSchedule, cache: Cache, password: str) -> None:
    _refuse_forged_forms(app, password, latest.get().namespace)
    buttons = Blueprint("buttons", __name__)
    _add_forms(buttons, latest, cache)
    _add_refusals(buttons, latest)

    @buttons.get("/sign-in")
    def sign_in() -> ResponseReturnValue:
        """Whoever gets this far has given the password, and the browser now sends it for every page."""
        return redirect(url(), 303)

    app.register_blueprint(buttons)


def _add_forms(buttons: Blueprint, latest: LatestSchedule, cache: Cache) -> None:
    sent = _SentForms()

    def connect() -> closing[Backend]:
        schedule = latest.get()
        return closing(Backend(schedule.backend, schedule.namespace, schedule.backend_timeout))

    def show(action: str, error: str | None = None) -> str:
        with connect() as backend:
            form = FORMS[action](backend, latest.get())
        return render_template(
            "form.html",
            schedule=latest.get(),
            key=secrets.token_hex(16),
            action=action,
            form=form,
            error=error,
            by=_who(),
            sent=request.form,
            **form.facts,
        )

    def act(action: str) -> Done:
        with connect() as backend:
            form = FORMS[action](backend, latest.get())
            if form.submit is None:
                raise Invalid("things have changed since you opened this page")
            try:
                return form.submit(_who())
            finally:
                cache.forget()

    @buttons.route(f"/<any({', '.join(FORMS)}):action>", methods=["GET", "POST"])
    def form_page(action: str) -> ResponseReturnValue:
        if request.method != "POST":
            return show(action)
        try:
            done = sent.once(sent_form_key(), lambda: act(action))
        except Invalid as error:
            return show(action, str(error)), 400
        for note in done.notes:
            flash(note)
        return redirect(done.address, 303)


def _add_refusals(buttons: Blueprint, latest: LatestSchedule) -> None:
    def refusal(heading: str, cause: str, status: int) -> ResponseReturnValue:
        return render_template("refusal.html", schedule=latest.get(), heading=heading, cause=cause), status

    @buttons.errorhandler(Invalid)
    def cannot_be_done(error: Invalid) -> ResponseReturnValue:
        return refusal("That cannot be done", str(error), 400)

    @buttons.errorhandler(CSRFError)
    def not_our_form(_: CSRFError) -> ResponseReturnValue:
        cause = "the form is over an hour old, its cookie is missing, or another site sent it. Open it again"
        return refusal("Nothing was changed", cause, 400)

    @buttons.errorhandler(BackendError)
    def backend_is_down(error: BackendError) -> ResponseReturnValue:
        cause = str(error)
        if request.method == "POST":
            cause += ". It may have been done all the same, so look before you ask again"
        return refusal("The backend cannot be used", cause, 503)


def _refuse_forged_forms(app: Flask, password: str, namespace: str) -> None:
    # Not random, so that a form outlasts a restart, and several copies can stand behind one address.
    # Slow, because other applications on that host see the cookie, and could test guesses against it.
    key = hashlib.pbkdf2_hmac("sha256", os.fsencode(password), os.fsencode(f"cronlock {namespace}"), 600_000)
    app.config.update(
        SECRET_KEY=key,
        # Two fleets on one host must not overwrite each other's cookie.
        SESSION_COOKIE_NAME=f"cronlock-{hashlib.sha256(key).hexdigest()[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        # That would compare the referrer, which the pages never send.
        WTF_CSRF_SSL_STRICT=False,
    )
    CSRFProtect(app)


def _who() -> str:
    """Who asks, for the record. The password is shared, so the name beside it proves nothing."""
    login = request.authorization
    given = login.username if login and login.username else ""
    name = printable(given.strip()[:_LONGEST_NAME]) or "somebody"
    return f"{name} (web, unverified)"
