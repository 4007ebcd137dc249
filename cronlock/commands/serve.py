"""`cronlock serve`: shows the fleet in a browser."""

import gc
import os

import click

from cronlock.cli import options
from cronlock.cli.fleet import connect, source_in_words
from cronlock.cli.terminal import complain
from cronlock.errors import Invalid
from cronlock.machine import is_loopback
from cronlock.schedule.settings import Schedule
from cronlock.web.access import Address, listen_on, parse_address
from cronlock.web.token import lasting_token


@click.command("serve")
@click.option(
    "--listen",
    "address",
    type=options.Parsed("address", parse_address),
    metavar="HOST:PORT",
    default="127.0.0.1:8642",
    show_default=True,
    help="Where to listen. Port 0 picks a free one.",
)
@click.option(
    "--no-password",
    is_flag=True,
    help="Ask for neither a token nor a password, for example behind a proxy that asks for a login.",
)
@click.option(
    "--hide-commands",
    is_flag=True,
    help="Show no job's command, hooks, `when` or `unless`, and no parameter's value. Without this the "
    "pages hide what looks like a password in a command, but no list of patterns is complete. What a job "
    "printed is shown either way.",
)
@options.with_schedule(required=False)
def command(schedule: Schedule, address: Address, no_password: bool, hide_commands: bool) -> None:
    """Show the fleet in a browser.

    Open the address that it prints: the pages need the token in it. /metrics is for Prometheus, /healthz says
    whether the backend answers, and these two need no token. To let other machines in, put a password in
    CRONLOCK_SERVE_PASSWORD; the browser then asks for that instead, with any user name. It needs the extra
    `web`.

    The pages change nothing, unless you put another password in CRONLOCK_SERVE_ACTION_PASSWORD. Whoever
    signs in with that one gets buttons for retry, start, stop, pause and resume. Their user name is
    recorded, and marked as unverified. The fleet does the work: `serve` runs no job.

    Behind a proxy it works under any path, such as /cron/, if the proxy takes that part off.

    \b
    Examples:
      cronlock serve
      CRONLOCK_SERVE_PASSWORD=... cronlock serve --listen 0.0.0.0:8642
    """
    password = os.environ.get("CRONLOCK_SERVE_PASSWORD")
    action_password = os.environ.get("CRONLOCK_SERVE_ACTION_PASSWORD")
    _check_passwords(address, password, action_password, no_password)

    try:
        from cronlock.web.app import create_app
        from cronlock.web.server import serve
    except ModuleNotFoundError as error:
        raise Invalid(
            f"`serve` needs the package {error.name}. "
            "Install cronlock with its 'web' extra: pip install '.[web]' in its source folder"
        ) from None

    source = source_in_words(schedule, connect(schedule))
    token = None if password or no_password else lasting_token(complain)
    app = create_app(
        schedule,
        options.schedule_loader(schedule.path),
        password=password,
        token=token,
        action_password=action_password,
        only_loopback_names=is_loopback(address.host) and not password,
        hide_commands=hide_commands,
    )
    listening = listen_on(address)

    # Start-up put off collecting garbage. A process that lives for months cannot.
    gc.freeze()
    gc.set_threshold(10_000)
    bound_address = address._replace(port=listening.getsockname()[1])
    query = f"?token={token}" if token else ""
    complain(f"showing {source} at http://{bound_address}/{query}")
    serve(app, listening)


def _check_passwords(
    address: Address, password: str | None, action_password: str | None, no_password: bool
) -> None:
    if password and password == action_password:
        raise Invalid(
            "CRONLOCK_SERVE_ACTION_PASSWORD is the same as CRONLOCK_SERVE_PASSWORD, so whoever may read "
            "could also start and stop jobs. Choose another"
        )
    if password and no_password:
        raise Invalid("--no-password is given, but CRONLOCK_SERVE_PASSWORD is set. Leave out one of them")
    if not (is_loopback(address.host) or password or no_password):
        raise Invalid(
            f"on {address}, other machines could connect, and no token guards /metrics. Put a password in "
            "CRONLOCK_SERVE_PASSWORD, or give --no-password if something else keeps strangers out"
        )
