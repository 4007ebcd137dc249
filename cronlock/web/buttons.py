"""The addresses that change something. Each shows a form, and acts only when that is sent."""

import hashlib
import os
import secrets
from contextlib import closing

from flask import Blueprint, Flask, flash, redirect, render_template, request
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError, CSRFProtect  # type: ignore[import-untyped]

from cronlock.backend.client import Backend
from cronlock.errors import BackendError, Invalid
from cronlock.text import printable
from cronlock.web.cache import Cache
from cronlock.web.forms import FORMS
from cronlock.web.latest_schedule import LatestSchedule
from cronlock.web.sending import FORM_ID, AlreadySent, refuse_if_sent, send
from cronlock.web.words import job_url, request_url, url, zone_of

_LONGEST_NAME = 64


def add_buttons(app: Flask, latest: LatestSchedule, cache: Cache, password: str) -> None:
    _refuse_forged_forms(app, password, latest.get().namespace)
    buttons = Blueprint("buttons", __name__)
    _add_forms(buttons, latest, cache)
    _add_refusals(buttons, latest)

    @buttons.get("/sign-in")
    def sign_in() -> ResponseReturnValue:
        """Whoever gets this far has given the password, and the browser now sends it for every page."""
        return redirect(_page_of_subject(), 303)

    app.register_blueprint(buttons)


def _add_forms(buttons: Blueprint, latest: LatestSchedule, cache: Cache) -> None:
    def connect() -> closing[Backend]:
        schedule = latest.get()
        return closing(Backend(schedule.backend, schedule.namespace, schedule.backend_timeout))

    def show(action: str, error: str | None = None) -> str:
        schedule = latest.get()
        with connect() as backend:
            refuse_if_sent(backend)
            form = FORMS[action](backend, schedule)
        return render_template(
            "form.html",
            schedule=schedule,
            zone=zone_of(schedule, request.args.get("job")),
            action=action,
            form=form,
            error=error,
            by=_who(),
            sent=request.form,
            **form.facts,
        )

    address = f"/<any({', '.join(FORMS)}):action>"

    @buttons.get(address)
    def open_form(action: str) -> ResponseReturnValue:
        if not request.args.get(FORM_ID):
            return redirect(_address_of_form(secrets.token_hex(8)), 303)
        return show(action)

    @buttons.post(address)
    def send_form(action: str) -> ResponseReturnValue:
        try:
            with connect() as backend:
                done = send(backend, lambda: FORMS[action](backend, latest.get()), _who())
        except Invalid as error:
            return show(action, str(error)), 400
        finally:
            cache.forget()
        for note in done.notes:
            flash(note)
        return redirect(done.address, 303)


def _address_of_form(form_id: str | None) -> str:
    """The address that was asked for, with this id. Without one, it leads to a new form."""
    return url(request.path.lstrip("/"), **(request.args.to_dict() | {FORM_ID: form_id}))


def _page_of_subject() -> str:
    """The page of the job or the request that the address names, or else the fleet's."""
    if name := request.args.get("job"):
        return job_url(name)
    if request_id := request.args.get("request"):
        return request_url(request_id)
    return url(q=request.args.get("q"), since=request.args.get("since"))


def _add_refusals(buttons: Blueprint, latest: LatestSchedule) -> None:
    def refusal(heading: str, lines: list[str], links: dict[str, str]) -> str:
        links = links | {"Back": _page_of_subject()}
        return render_template(
            "refusal.html", schedule=latest.get(), heading=heading, lines=lines, links=links
        )

    @buttons.errorhandler(AlreadySent)
    def already_sent(error: AlreadySent) -> ResponseReturnValue:
        sent = error.sent
        lines = sent.notes or ["what came of it is not on record, so look before you ask again"]
        links = {"See what came of it": sent.address} if sent.address else {}
        links["Open a new form"] = _address_of_form(None)
        page = refusal("This form has been sent already", [*lines, "nothing more was done"], links)
        return page, 409 if request.method == "POST" else 200

    @buttons.errorhandler(Invalid)
    def cannot_be_done(error: Invalid) -> ResponseReturnValue:
        return refusal("That cannot be done", [str(error)], {}), 400

    @buttons.errorhandler(CSRFError)
    def not_our_form(_: CSRFError) -> ResponseReturnValue:
        cause = "the form is over an hour old, its cookie is missing, or another site sent it"
        links = {"Open it again": _address_of_form(request.args.get(FORM_ID))}
        return refusal("Nothing was changed", [cause], links), 400

    @buttons.errorhandler(BackendError)
    def backend_is_down(error: BackendError) -> ResponseReturnValue:
        lines = [str(error)]
        if request.method == "POST":
            lines.append("it may have been done all the same, so look before you ask again")
        return refusal("The backend cannot be used", lines, {}), 503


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
