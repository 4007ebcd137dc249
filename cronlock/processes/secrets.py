"""Which values are secrets, and so are masked in a run's output."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from urllib.parse import SplitResult, unquote

from cronlock.processes.masking import patterns_for
from cronlock.schedule.settings import Schedule

_SECRET_NAME = r"""(?ix) password | passwd | passphrase | secret | token | credential | webhook
    | (api|access|private|license)key | sshpass | _pwd$ | (^|_) (keys?|pass|auth|dsn|salt) (_|$)"""
# PASSWORD_FILE and SSH_AUTH_SOCK only say where a secret is.
_NAME_OF_A_PLACE = r"(?i)_(file|path|dir|sock)$"
_SECRET_FORM = r"""(?x) PRIVATE\ KEY----- | ^eyJ[\w-]+\.eyJ | ^(AKIA|ASIA)[A-Z0-9]{16}$
    | ^(gh[opsur]_|github_pat_|glpat-|xox[a-z]-|[sr]k_(live|test)_|sk-)[\w-]{16,}$
    | ^https://(hooks\.slack\.com|discord\.com/api/webhooks)/"""
_PASSWORD_IN_LOGIN = r"://[^\s:/]*:([^\s/]+)@"
# In a URL's query, or in a connection string such as "host=db password=abc".
_PASSWORD_IN_OPTION = r"(?i)(?:password|passwd|pwd|secret|token|key|sig|signature)=([^\s&;]+)"


def secret_patterns(schedule: Schedule, env: Mapping[str, str]) -> tuple[bytes, ...]:
    """Returns what a `Masker` must look for in the output of a job with these variables."""
    return patterns_for(_in_schedule(schedule).union(_in_variables(env)))


@lru_cache(maxsize=1)
def _in_schedule(schedule: Schedule) -> frozenset[str]:
    secrets = set(schedule.secrets.values())
    for value in [*schedule.secrets.values(), schedule.backend]:
        secrets.update(_passwords_in(value))
    if schedule.smtp:
        secrets.update(_passwords_in(schedule.smtp.geturl()))
    for url in _pings_and_webhooks(schedule):
        secrets.update(_in_secret_url(url.geturl(), f"{url.username or ''}/{url.path}?{url.query}"))
    for alert in schedule.alerts:
        if alert.apprise:
            # Many of these have a token in place of a host.
            secrets.update(_in_secret_url(alert.apprise, alert.apprise.partition("://")[2]))
    return frozenset(secrets)


def _pings_and_webhooks(schedule: Schedule) -> Iterator[SplitResult]:
    for job in schedule.written_jobs:
        if ping := job.ping:
            yield from filter(
                None, [ping.healthcheck, ping.before, ping.after, ping.on_success, ping.on_failure]
            )
    for alert in schedule.alerts:
        if alert.webhook:
            yield alert.webhook


def _in_secret_url(url: str, part_with_tokens: str) -> Iterator[str]:
    """Whoever knows such a URL can use it. Its plain words, such as "services", are no secret alone."""
    yield url
    yield from _passwords_in(url)
    without_run_variables = re.sub(r"\$\{\w+\}", "/", part_with_tokens)
    for word in re.findall(r"[\w%+~-]+", without_run_variables):
        if re.search("[0-9A-Z]|[a-z]{16}", word):
            yield word
            yield unquote(word)


def _in_variables(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if _is_secret_name(name) or re.search(_SECRET_FORM, value):
            yield value
        yield from _passwords_in(value)


def _is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name)) and not re.search(_NAME_OF_A_PLACE, name)


def _passwords_in(text: str) -> Iterator[str]:
    """Both as they are written and decoded."""
    for password in re.findall(_PASSWORD_IN_LOGIN, text) + re.findall(_PASSWORD_IN_OPTION, text):
        yield password
        yield unquote(password)
