"""What a job with `user` gets of cronlock's own environment."""

from collections.abc import Mapping

# The last two name the server and its environment, for the job and for any cronlock that it calls.
_PASSED_ON = {"PATH", "TZ", "LANG", "LANGUAGE", "CRONLOCK_SERVER", "CRONLOCK_ENV"}


def is_passed_on(name: str) -> bool:
    return name in _PASSED_ON or name.startswith("LC_")


def cleaned(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if is_passed_on(name)}
