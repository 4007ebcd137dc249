"""The variables that `output` and `ping` may have, which are known only when a run begins."""

import re
from collections.abc import Callable, Mapping
from urllib.parse import SplitResult, quote

RUN_VARIABLES = ("CRONLOCK_JOB", "CRONLOCK_ITEM", "CRONLOCK_DATE", "CRONLOCK_SLOT", "CRONLOCK_RUN_ID")
_REFERENCE = r"\$\{(CRONLOCK_\w+)\}"


def names_in(text: str) -> list[str]:
    """The name in each ${CRONLOCK_...} of the text."""
    return re.findall(_REFERENCE, text)


def fill_path(path: str, values: Mapping[str, str]) -> str:
    return _fill(path, values, _escape_for_path)


def fill_url(url: SplitResult, values: Mapping[str, str]) -> SplitResult:
    path = _fill(url.path, values, _escape_for_url)
    query = _fill(url.query, values, _escape_for_url)
    return url._replace(path=path, query=query)


def _fill(text: str, values: Mapping[str, str], escape: Callable[[str], str]) -> str:
    def value_of(reference: re.Match[str]) -> str:
        value = values.get(reference[1])
        if value is None:
            return reference[0]
        if value in (".", ".."):  # These would lead to another folder.
            return value.replace(".", "%2E")
        return escape(value)

    return re.sub(_REFERENCE, value_of, text)


def _escape_for_path(value: str) -> str:
    # The % too, so that no two values give the same name.
    return value.replace("%", "%25").replace("/", "%2F")


def _escape_for_url(value: str) -> str:
    return quote(value, safe="")
