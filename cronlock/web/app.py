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
from cronlock.logs.finder import LogFinder
from cronlock.records.run import is_run_id, slot_in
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
from cronlock.web.cache import Cache
from cronlock.web.chart import RANGES, Timeline, read_timeline, read_zoomable_chart
from cronlock.web.fleet import Fleet, check_backend, read_fleet, read_metrics
from cronlock.web.job import read_job
from cronlock.web.latest_schedule import LatestSchedule
from cronlock.web.logs import whole_log
from cronlock.web.offers import offers
from cronlock.web.remarks import MOST_CAUSES, last_line
from cronlock.web.request import read_request
from cronlock.web.token_guard import require_token

_JOBS_ON_A_PAGE = 100
# Room for 4 KiB of parameters, escaped, or for some thousands of copies to stop.
_LARGEST_FORM = 128 * 1024
_NO_PAGE = "There is no page at this address. A proxy must take its own part, such as /cron, off the path."
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
# The templates call them by their own names.
_TEMPLATE_FUNCTIONS: list[Callable[..., object]] = [
    chain,
    last_line,
    mark_of,
    median,
    offers,
    params_in_words,
    readable,
    schedule_in_words,
    text.count,
    text.duration,
    text.memory,
    text.quoted,
    text.relative,
    words.job_url,
    words.moment,
    words.request_url,
    words.sentence,
    words.state_in_words,
    words.url,
    words.zone_of,
]


class _AnyText(BaseConverter):
    """Matches the rest of a path. A job's name may begin with a slash, or have two in a row."""

    regex = ".*"
    part_isolating = False


def create_app(
    schedule: Schedule,
    reload: Callable[[], Schedule],
    *,
    password: str | None,
    token: str | None,
    action_password: str | None,
    only_loopback_names: bool,
    hide_commands: bool,
) -> Flask:
    app = Flask(__name__)
    app.config.update(HIDE_COMMANDS=hide_commands, MAX_CONTENT_LENGTH=_LARGEST_FORM)
    app.url_map.merge_slashes = False
    app.url_map.converters["any_text"] = _AnyText
    latest = LatestSchedule(schedule, reload)
    cache = Cache()
    _prepare_templates(app)
    app.jinja_env.globals |= {"has_buttons": bool(action_password), "hide_commands": hide_commands}
    _guard(app, password, action_password, only_loopback_names)
    if token:
        require_token(app, token)
    _add_pages(app, latest, cache, hide_commands)
    _add_monitoring(app, latest, cache)
    _add_error_pages(app, latest)
    if action_password:
        add_buttons(app, latest, cache, action_password)
    return app


def _prepare_templates(app: Flask) -> None:
    app.jinja_options = {
        "finalize": words.shown,
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.globals |= {function.__name__: function for function in _TEMPLATE_FUNCTIONS}
    app.jinja_env.globals |= {"version": __version__, "ranges": RANGES, "most_causes": MOST_CAUSES}
    app.jinja_env.filters["in_zone"] = words.in_zone
    app.jinja_env.tests["group"] = lambda line: isinstance(line, Group)


def _guard(app: Flask, password: str | None, action_password: str | None, only_loopback_names: bool) -> None:
    """Checks who asks before any page is made, and gives every answer the headers that protect it."""

    @app.before_request
    def refuse_strangers() -> Response | None:
        login = request.authorization
        given = login.password if login and login.type == "basic" else None
        g.may_act = is_password(given, action_password) if action_password else False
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
        response.headers.setdefault("Content-Security-Policy", _CONTENT_SECURITY_POLICY)
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "no-referrer"
        return response


def _add_pages(app: Flask, latest: LatestSchedule, cache: Cache, hide_commands: bool) -> None:
    @app.get("/")
    def fleet_page() -> str:
        schedule = latest.get()
        since = request.args.get("since", "")
        wanted = request.args.get("q", "")
        first = request.args.get("from", 0, type=int)
        fleet = cache.get(schedule, read_fleet)
        timeline = cache.get(schedule, read_timeline, fleet.jobs_to_draw(wanted), RANGES.get(since))
        reader = (g.may_act, *get_flashed_messages())
        return _render_fleet(schedule, latest.error, fleet, timeline, since, wanted, first, reader)

    @app.get("/jobs/<any_text:name>")
    def job_page(name: str) -> str:
        schedule = latest.get()
        name = name or request.args.get("name", "")
        view = cache.get(schedule, read_job, name, hide_commands)
        if view is None:
            similar = text.suggestion(name, (job.name for job in [*schedule.written_jobs, *schedule.jobs]))
            abort(404, f"There is no job {text.quoted(name)}.{similar}")
        return render_template("job.html", schedule=schedule, schedule_error=latest.error, view=view)

    @app.get("/log")
    def log_page() -> Response:
        job = request.args.get("job", "")
        run_id = request.args.get("run", "")
        if not job or not is_run_id(run_id):
            return _plain("This address needs a job and a run's id. Take it from the job's page.", 404)
        finder = LogFinder(latest.get())
        if log := finder.open(finder.name_of(job, slot_in(run_id), run_id)):
            return Response(whole_log(log), mimetype="text/plain")
        if finder.failure:
            return _plain(text.printable(finder.failure), 503)
        return _plain("This log is too old, or only on the server that ran the job.", 404)

    @app.get("/requests/<request_id>")
    def request_page(request_id: str) -> str:
        schedule = latest.get()
        view = cache.get(schedule, read_request, request_id)
        if view is None:
            cause = f"There is no request {text.quoted(request_id)}. One that has ended is kept for a week."
            abort(404, cause)
        return render_template("request.html", schedule=schedule, schedule_error=latest.error, view=view)

    @app.get("/timeline")
    def timeline_page() -> Response:
        body = _render_timeline(latest.get(), cache)
        # That page states its own policy, all but this part, which only a header can.
        return Response(body, headers={"Content-Security-Policy": "frame-ancestors 'none'"})

    @app.get("/static/marks.css")
    def marks() -> Response:
        return Response(marks_style(), mimetype="text/css")


def _add_monitoring(app: Flask, latest: LatestSchedule, cache: Cache) -> None:
    @app.get("/metrics")
    def metrics() -> Response:
        body = cache.get(latest.get(), read_metrics).encode(errors="replace")
        return Response(body, content_type="text/plain; version=0.0.4; charset=utf-8")

    @app.get("/healthz")
    def healthz() -> Response:
        cache.get(latest.get(), check_backend)
        return _plain("ok", 200)


def _add_error_pages(app: Flask, latest: LatestSchedule) -> None:
    def problem(heading: str, cause: str | None) -> str:
        return render_template(
            "problem.html", schedule=latest.get(), schedule_error=latest.error, heading=heading, cause=cause
        )

    @app.errorhandler(CronlockError)
    def backend_is_down(error: CronlockError) -> ResponseReturnValue:
        if request.endpoint in ("metrics", "healthz"):
            return _plain(text.printable(str(error)), 503)
        return problem("The backend cannot be used", str(error)), 503

    @app.errorhandler(404)
    def not_found(error: HTTPException) -> ResponseReturnValue:
        cause = error.description if request.endpoint in ("job_page", "request_page") else _NO_PAGE
        return problem("Not found", cause), 404

    @app.errorhandler(413)
    def too_large(_: HTTPException) -> ResponseReturnValue:
        lines = ["what you typed is too long. Go back, and shorten it"]
        heading = "Nothing was changed"
        return render_template(
            "refusal.html", schedule=latest.get(), heading=heading, lines=lines, links={}
        ), 413


def _render_timeline(schedule: Schedule, cache: Cache) -> str:
    """The timeline that can be zoomed, of the job that is named or else of those that match the filter."""
    since = request.args.get("since", "")
    wanted = request.args.get("q", "")
    name = request.args.get("job")
    links = {"The fleet": words.url(q=wanted, since=since)}
    note = None
    if name:
        jobs = [job.name for job in schedule.items_of(name)] or [name]
        links[text.printable(name)] = words.job_url(name)
    else:
        jobs = [each.name for each in cache.get(schedule, read_fleet).matching(wanted)]
        note = f"This page holds only the jobs that match {text.quoted(wanted)}." if wanted.strip() else ""
    chart = cache.get(schedule, read_zoomable_chart, tuple(jobs), RANGES.get(since))
    zone = words.zone_of(schedule, name)
    return render_page(chart, zone, schedule.namespace, with_earlier=True, links=links, note=note)


@lru_cache(maxsize=8)
def _render_fleet(
    schedule: Schedule,
    error: str | None,
    fleet: Fleet,
    timeline: Timeline,
    since: str,
    wanted: str,
    first: int,
    _reader: tuple[object, ...],
) -> str:
    """The fleet's page. Open pages that got the same answers share the work of drawing it.

    `_reader` is only there for the cache's key. It has all that is shown to one reader and not to another.
    """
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
