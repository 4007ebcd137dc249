"""The token that the pages ask for when `serve` has no password. Every user of a machine can connect."""

import os
import secrets
from collections.abc import Callable

from cronlock.machine import state_dir
from cronlock.records.state_files import read_state_file, write_state_file


def lasting_token(warn: Callable[[str], None]) -> str:
    """Returns the token in the state folder, which it makes if there is none."""
    path = os.path.join(state_dir(), "serve", "token")
    if token := (read_state_file(path) or "").strip():
        return token
    token = secrets.token_hex(24)
    try:
        write_state_file(path, token)
    except OSError as error:
        warn(f"the token cannot be kept in {path} ({error.strerror or error}), so the next start has another")
    return token
