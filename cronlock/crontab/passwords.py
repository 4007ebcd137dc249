"""Backend URLs that must not be shown."""

import re


def may_hold_password(url: str) -> bool:
    return bool(re.search("@|[?&;][^=]*(password|secret|token)", url, re.IGNORECASE))


def masked(url: str) -> str:
    # Only the scheme stays: in a malformed URL any other part may be the password.
    return f"{url.partition('://')[0]}://***" if may_hold_password(url) else url
