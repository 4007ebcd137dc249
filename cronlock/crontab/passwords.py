"""Backend URLs that must not be shown."""

import re


def may_hold_password(url: str) -> bool:
    return bool(re.search("@|[?&;][^=]*(password|secret|token)", url, re.IGNORECASE))
