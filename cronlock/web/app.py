"""The addresses of the web view."""

from collections.abc import Callable
from functools import lru_cache
from statistics import median

from flask import Flask, Response, abort, g, get_flashed_messages, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException
from werkzeug.routing import BaseConverter

from cronlock import __version__, text
from cronlock.errors import CronlockError
from cronlock.reports.groups import Group
from cronlock.reports.words import params_in_words
from cronlock.schedule.chain import chain
from cronlock.schedule.describe import schedule_in_words
from cronlock.schedule.settings import Schedule
from cronlock.timeline.marks import mark_of
from cronlock.timeline.page import marks_style, readable, render_page
from cronlock.web import words
from cronlock.web.access import is_password, names_loopback
from cronlock.web.buttons import add_buttons
from cronlock.web.chart import RANGES, Timeline, read_timeline, read_zoomable_chart
from cronlock.web.fleet import Fleet, check_backend, read_fleet, read_metrics
from cronlock.web.job import read_job
from cronlock.web.latest_schedule import LatestSchedule
from cronlock.web.offers import offers
from cronlock.web.readings import Readings
from cronlock.web.request import read_request

_JOBS_ON_A_PAGE = 100
_NO_PAGE = "There is no page at this address. A proxy must take its own part, such as /cron, off the path."
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


class _AnyText(BaseConverter):
    """A job's name may begin with a slash, or have two in a row."""

    regex = ".*"
    part_isolating = False


def create_app(
    schedule: Schedule,
    reload: Callable[[], Schedule],
    *,
    password: str | None,
    action_password: str | None,
    only_loopback_names: bool,
    hide_commands: bool,
) -> Flask:
    app = Flask(__name__)
    app.url_map.merge_slashes = False
    app.url_map.converters["any_text"] = _AnyText
    latest, readings = LatestSchedule(schedule, reload), Readings()
    _prepare_templates(app)
    app.jinja_env.globals |= {"has_buttons": bool(action_password), "hide_commands": hide_commands}
    _guard(app, password, action_password, only_loopback_names)
    _add_pages(app, latest, readings, hide_commands)
    if action_password:
        add_buttons(app, latest, readings, action_password)
    return app


def _prepare_templates(app: Flask) -> None:
    app.jinja_options = {"finalize": words.shown, "undefined": StrictUndefined, "trim_blocks": True}
    app.jinja_options |= {"lstrip_blocks": True}
    helpers = [text.count, text.duration, text.relative, chain, schedule_in_words, median, mark_of, readable]
    helpers += [words.moment, words.state_in_words, words.url, words.job_url, words.request_url]
    helpers += [text.quoted, params_in_words, offers]
    app.jinja_env.globals |= {helper.__name__: helper for helper in helpers}
    app.jinja_env.filters["in_zone"] = words.in_zone
    app.jinja_env.tests["group"] = lambda line: isinstance(line, Group)
    app.jinja_env.globals |= {"version": __version__, "ranges": RANGES}


def _guard(app: Flask, password: str | None, action_password: str | None, only_loopback_names: bool) -> None:
    @app.before_request
    def refuse_strangers() -> Response | None:
        login = request.authorization
        given = login.password if login and login.type == "basic" else None
        g.may_act = bool(action_password and is_password(given, action_password))
        if request.blueprint == "buttons" and not g.may_act:
            return _ask_for("CRONLOCK_SERVE_ACTION_PASSWORD, with your name as the user name")
        if password and not (g.may_act or is_password(given, password)):
            return _ask_for("CRONLOCK_SERVE_PASSWORD, with any user name")
        # Any web site can point a name of its own at 127.0.0.1, and then read this through a browser.
        if only_loopback_names and not names_loopback(request.headers.get("Host", "localhost")):
            return _plain("Use the name localhost, or set CRONLOCK_SERVE_PASSWORD to allow other names.", 403)
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.setdefault("Content-Security-Policy", _POLICY)
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "no-referrer"
        return response


def _add_pages(app: Flask, latest: LatestSchedule, readings: Readings, hide_commands: bool) -> None:
    def page(template: str, schedule: Schedule, **values: object) -> str:
        return render_template(template, schedule=schedule, schedule_error=latest.error, **values)

    @app.get("/")
    def fleet_page() -> str:
        schedule, since, wanted = latest.get(), request.args.get("since", ""), request.args.get("q", "")
        fleet = readings.get(schedule, read_fleet)
        timeline = readings.get(schedule, read_timeline, fleet.jobs_to_draw(wanted), RANGES.get(since))
        first = request.args.get("from", 0, type=int)
        reader = g.may_act, *get_flashed_messages()
        return _fleet_page(schedule, latest.error, fleet, timeline, since, wanted, first, reader)

    @app.get("/jobs/<any_text:name>")
    def job_page(name: str) -> str:
        schedule, name = latest.get(), name or request.args.get("name", "")
        if not (view := readings.get(schedule, read_job, name, hide_commands)):
            similar = text.suggestion(name, (job.name for job in [*schedule.written_jobs, *schedule.jobs]))
            abort(404, f"There is no job {text.quoted(name)}.{similar}")
        return page("job.html", schedule, view=view)

    @app.get("/requests/<request_id>")
    def request_page(request_id: str) -> str:
        schedule = latest.get()
        if not (view := readings.get(schedule, read_request, request_id)):
            abort(
                404, f"There is no request {text.quoted(request_id)}. One that has ended is kept for a week."
            )
        return page("request.html", schedule, view=view)

    @app.get("/timeline")
    def timeline_page() -> Response:
        schedule, since, wanted = latest.get(), request.args.get("since", ""), request.args.get("q", "")
        links, note = {"The fleet": words.url(q=wanted, since=since)}, None
        if name := request.args.get("job"):
            jobs = [job.name for job in schedule.items_of(name)] or [name]
            links[text.printable(name)] = words.job_url(name)
        else:
            jobs = [each.name for each in readings.get(schedule, read_fleet).matching(wanted)]
            note = wanted.strip() and f"This page holds only the jobs that match {text.quoted(wanted)}."
        chart = readings.get(schedule, read_zoomable_chart, tuple(jobs), RANGES.get(since))
        body = render_page(
            chart, schedule.timezone, schedule.namespace, with_earlier=True, links=links, note=note
        )
        # That page states its own policy, all but this part, which only a header can.
        policy = {"Content-Security-Policy": "frame-ancestors 'none'"}
        return Response(body, headers=policy)

    @app.get("/metrics")
    def metrics() -> Response:
        body = readings.get(latest.get(), read_metrics).encode(errors="replace")
        return Response(body, content_type="text/plain; version=0.0.4; charset=utf-8")

    @app.get("/healthz")
    def healthz() -> Response:
        readings.get(latest.get(), check_backend)
        return _plain("ok", 200)

    @app.get("/static/marks.css")
    def marks() -> Response:
        return Response(marks_style(), mimetype="text/css")

    @app.errorhandler(CronlockError)
    def backend_is_down(error: CronlockError) -> ResponseReturnValue:
        if request.endpoint in ("metrics", "healthz"):
            return _plain(text.printable(str(error)), 503)
        return page("problem.html", latest.get(), heading="The backend cannot be used", cause=str(error)), 503

    @app.errorhandler(404)
    def not_found(error: HTTPException) -> ResponseReturnValue:
        cause = error.description if request.endpoint in ("job_page", "request_page") else _NO_PAGE
        return page("problem.html", latest.get(), heading="Not found", cause=cause), 404


@lru_cache(maxsize=8)
def _fleet_page(
    schedule: Schedule,
    error: str | None,
    fleet: Fleet,
    timeline: Timeline,
    since: str,
    wanted: str,
    first: int,
    _reader: tuple[object, ...],
) -> str:
    """Open pages that share a reading share the work of drawing it, if their readers are shown the same."""
    lines = fleet.lines_matching(wanted)
    return render_template(
        "fleet.html",
        schedule=schedule,
        schedule_error=error,
        fleet=fleet,
        timeline=timeline,
        since=since if since in RANGES else None,
        wanted=wanted,
        matching=fleet.matching(wanted),
        lines=lines,
        first=first if 0 <= first < len(lines) else 0,
        page_size=_JOBS_ON_A_PAGE,
    )


def _ask_for(password: str) -> Response:
    refusal = _plain(f"This needs the password in {password}.", 401)
    # One realm for both, so that a browser replaces the password for reading with the other.
    refusal.headers["WWW-Authenticate"] = 'Basic realm="cronlock", charset="UTF-8"'
    return refusal


def _plain(line: str, status: int) -> Response:
    return Response(f"{line}\n", status, mimetype="text/plain")
