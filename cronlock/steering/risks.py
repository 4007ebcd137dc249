"""Warns when a pause or a request may not last."""

from cronlock.backend.client import Backend


def storing_risks(backend: Backend, what: str) -> list[str]:
    """Returns the warnings about keeping a "pause" or a "request" in this backend.

    Ask before storing it: this can fail, and what was stored must never be reported as an error.
    """
    risks = backend.call(lambda store: store.risks())
    if backend.store.volatile and not risks:
        risks = ["It keeps nothing over a restart."]

    if not risks:
        return []
    return [f"the backend may forget this {what}. {' '.join(risks)}"]
