"""Lets in whoever has the token: from the address at first, and from a cookie after that."""

import hashlib
from datetime import timedelta

from flask import Flask, Response, g, request

from cronlock.web.access import is_password

# Scrapers and probes ask for these. They hold no command, output or parameter.
_OPEN_TO_ALL = ("metrics", "healthz")
_REFUSAL = "This needs the token. Open the address that `cronlock serve` printed, which ends in ?token=...\n"


def require_token(app: Flask, token: str) -> None:
    # Two fleets on one host must not overwrite each other's cookie.
    cookie = f"cronlock-token-{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    def is_in_address() -> bool:
        return is_password(request.args.get("token"), token)

    @app.before_request
    def refuse_without_token() -> Response | None:
        has_token = is_in_address() or is_password(request.cookies.get(cookie), token)
        if has_token or g.may_act or request.endpoint in _OPEN_TO_ALL:
            return None
        return Response(_REFUSAL, 401, mimetype="text/plain")

    @app.after_request
    def remember_token(response: Response) -> Response:
        if is_in_address():
            response.set_cookie(cookie, token, max_age=timedelta(days=365), httponly=True, samesite="Lax")
        return response
